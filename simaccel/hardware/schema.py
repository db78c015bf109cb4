"""A whole hardware file."""

from __future__ import annotations

import copy
import math
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PlainValidator, PrivateAttr, StringConstraints, model_validator

from simaccel.hardware.dram import BankedDram
from simaccel.hardware.energy import EnergyTable
from simaccel.hardware.memory import ROLES, Cache, Dma, Dram, FixedDram, IdealDram, Interconnect, Scratchpad
from simaccel.hardware.quantities import Bandwidth, Count, Duration, Frequency, Rate
from simaccel.hardware.section import BadKey, Section, one_of
from simaccel.hardware.units import Host, Matrix, Unit, Vector
from simaccel.limits import MAX_CORES

QUEUES = ("load", "store", "matrix", "vector")
FUSIONS = ("batch_norm", "epilogue", "elementwise", "rows", "attention", "chain", "residency", "prefetch")

Dram.kinds["banked"] = BankedDram
Name = Annotated[str, StringConstraints(pattern=r"^[^\W\d][\w-]*$", max_length=64)]


class Issue(Section):
    """Each core hands its commands to their queues one at a time, in program order."""

    cost: Duration = 0
    axis_cost: Duration = 0
    queue: Count | None = None
    queues: dict[Name, Count] = {}  # noqa: RUF012


class Software(Section):
    """What belongs to a vendor's compiler and runtime, and not to the chip."""

    startup: Duration = 0
    launch: Duration = 0
    narrow_penalty: Rate = 1
    unfused: tuple[Annotated[str, one_of(*FUSIONS)], ...] = ()


class Links(Section):
    """Between chips. `bandwidth` is that of one chip's link in each direction."""

    bandwidth: Bandwidth = math.inf
    latency: Duration = 0
    topology: Annotated[str, one_of("ring", "switch")] = "ring"


class Hardware(Section):
    """A chip, as `load_config` gives it. Sizes are in bytes, times in core cycles, bandwidths in bytes a cycle."""

    name: Annotated[str, BeforeValidator(str)]
    description: str = ""
    notes: tuple[str, ...] = ()
    clock: Frequency
    cores: Annotated[Count, Field(le=MAX_CORES)] = 1
    dram: Annotated[FixedDram | IdealDram | BankedDram, PlainValidator(Dram.of_its_kind)]
    cache: Cache | None = None
    scratchpads: dict[Name, Scratchpad]
    dma: Dma = Field({}, validate_default=True)
    interconnect: Annotated[Interconnect, PlainValidator(Interconnect.of_its_kind)] = Field({}, validate_default=True)
    matrix: Annotated[Matrix, PlainValidator(Matrix.of_its_kind)]
    vector: Annotated[Vector, PlainValidator(Vector.of_its_kind)]
    units: dict[Name, Annotated[Unit, PlainValidator(Unit.of_its_kind)]] = {}  # noqa: RUF012
    host: Host | None = None
    issue: Issue = Field({}, validate_default=True)
    software: Software = Field({}, validate_default=True)
    links: Links | None = None
    energy: EnergyTable = Field({}, validate_default=True)

    _source: dict[str, Any] = PrivateAttr()

    def __hash__(self) -> int:
        return hash((self.name, self.clock, self.cores))

    @property
    def multicast(self) -> bool:
        return self.interconnect.multicast

    def resolved(self) -> dict[str, Any]:
        """The keys as they were written, after `extends` and overrides. `load_config` takes them back."""
        return copy.deepcopy(self._source)

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if "dram" in self.scratchpads:
            raise BadKey("scratchpads.dram", "has the name of the DRAM; choose another")
        for role in ROLES:
            if not any(role in pad.holds and not pad.shared for pad in self.scratchpads.values()):
                raise BadKey("scratchpads", f"has none of a core's own that holds {role!r}; add it to a `holds`")
        for name in self.units.keys() & {*QUEUES, "host", "dram", "dma", "interconnect"}:
            raise BadKey(f"units.{name}", "has the name of a built-in part; choose another")
        for name in self.issue.queues.keys() - {*QUEUES, *self.units}:
            raise BadKey(f"issue.queues.{name}", f"is not a queue; choose from {', '.join([*QUEUES, *self.units])}")
        if self.vector.lacks and self.host is None:
            raise BadKey("vector.lacks", "leaves operations that nothing can run; add a `host` section")
        return self
