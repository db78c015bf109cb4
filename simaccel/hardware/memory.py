"""The parts that hold and move data: each one's YAML keys beside its cost. Counts may be NumPy arrays."""

from __future__ import annotations

import math
from typing import Annotated, Self

from pydantic import model_validator

from simaccel.hardware.quantities import Bandwidth, Count, Duration, Size, ceil
from simaccel.hardware.section import BadKey, Counts, Kind, Section, one_of
from simaccel.limits import MAX_CACHE_LINES

ROLES = ("input", "weight", "output")


class Dram(Kind):
    kinds = {}  # noqa: RUF012
    default_kind = "fixed"

    capacity: Size | None = None


class IdealDram(Dram, kind="ideal"):
    pass


class FixedDram(Dram, kind="fixed"):
    """One pipe that reads and writes share."""

    bandwidth: Bandwidth
    latency: Duration = 0
    burst: Size = 1


class Scratchpad(Section):
    """Each port moves `bandwidth`, as one word from each bank. Words are dealt to the banks in turn."""

    size: Size
    holds: tuple[Annotated[str, one_of(*ROLES)], ...] = ROLES
    shared: bool = False
    bandwidth: Bandwidth = math.inf
    ports: Count = 1
    banks: Count | None = None

    @model_validator(mode="after")
    def _holds_something(self) -> Self:
        if not self.holds:
            raise BadKey("holds", f"is empty; choose from {', '.join(ROLES)}")
        return self


class Dma(Section):
    """A core's DMA. `bandwidth` and `outstanding` are each channel's, and a transfer is striped over all."""

    channels: Count = 1
    bandwidth: Bandwidth = math.inf
    width: Size | None = None
    setup: Duration = 0
    row_setup: Duration = 0
    outstanding: Count | None = None
    request: Size = 64
    dimensions: Count | None = None
    stride_zero: bool = True

    @property
    def in_flight(self) -> int | None:
        """The most requests that one queue has in flight."""
        return self.outstanding and self.outstanding * self.channels

    def cycles(self, runs: Counts, run_bytes: Counts) -> Counts:
        """To move contiguous runs, each of which takes whole beats."""
        if self.width is None:
            each = ceil(run_bytes / self.bandwidth)
        else:
            each = ceil(run_bytes / self.width) * self.width / self.bandwidth
        return runs * (each + self.row_setup) / self.channels


class Cache(Section):
    """A last-level cache, write-back and least-recently-used. With it, the DMA reaches DRAM by a coherent port."""

    size: Size
    line: Size = 64
    ways: Count = 8
    bandwidth: Bandwidth = math.inf
    latency: Duration = 0
    warm: bool = False

    @model_validator(mode="after")
    def _has_sets(self) -> Self:
        if not self.ways <= self.size // self.line <= MAX_CACHE_LINES:
            raise BadKey("size", f"must hold from {self.ways} (the ways) to {MAX_CACHE_LINES:,} lines of {self.line} B")
        return self


class Interconnect(Kind):
    """Joins the cores to each other and to the memory side: DRAM and the shared scratchpads."""

    kinds = {}  # noqa: RUF012
    default_kind = "crossbar"

    bandwidth: Bandwidth = math.inf
    latency: Duration = 0
    multicast: bool = False

    def route(self, source: int | None, target: int | None, cores: int) -> list[str]:
        """Names the links between two different cores. None is the memory side."""
        raise NotImplementedError

    def delay(self, source: int | None, target: int | None, cores: int) -> float:
        return self.latency


class Bus(Interconnect, kind="bus"):
    def route(self, source: int | None, target: int | None, cores: int) -> list[str]:
        return ["bus"]


class Crossbar(Interconnect, kind="crossbar"):
    """Each core has a link in and a link out. The memory side is as wide as its memories."""

    def route(self, source: int | None, target: int | None, cores: int) -> list[str]:
        return [f"{way} {core}" for way, core in (("from", source), ("to", target)) if core is not None]


class Mesh(Interconnect, kind="mesh"):
    """A grid with a link each way between neighbours, routed along the row first. Memory lies before each row."""

    columns: Count | None = None

    def route(self, source: int | None, target: int | None, cores: int) -> list[str]:
        columns = self.columns or math.ceil(math.sqrt(cores))
        edge = ((source or target or 0) // columns, -1)
        (y, x), (last_y, last_x) = (edge if core is None else divmod(core, columns) for core in (source, target))
        along = [f"{y},{i} {'east' if last_x > x else 'west'}" for i in range(min(x, last_x), max(x, last_x))]
        return along + [f"{i},{last_x} {'south' if last_y > y else 'north'}" for i in range(*sorted((y, last_y)))]

    def delay(self, source: int | None, target: int | None, cores: int) -> float:
        return self.latency * len(self.route(source, target, cores))
