"""What a run gives. Each field has the name that it has in JSON."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from simaccel.analysis import summary, text
from simaccel.errors import CheckError, SimaccelError
from simaccel.files import StrPath

if TYPE_CHECKING:
    import numpy as np

    from simaccel.hardware import Hardware
    from simaccel.program.commands import Program
    from simaccel.timing.result import Timing

FORMAT_VERSION = 1
PYTHON_ONLY = {"python_only": True}  # marks a field that JSON leaves out


class _Record:
    """A dataclass that also reads as its JSON does: `layer.cycles` is `layer["cycles"]`."""

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {key.name: _plain(getattr(value, key.name)) for key in dataclasses.fields(value) if not key.metadata}
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value


class Tabular:
    """A result with a headline and a table, as a terminal, a notebook and pandas take them."""

    def headline(self) -> dict[str, str]:
        raise NotImplementedError

    def rows(self) -> list[text.Row]:
        """The table for people."""
        raise NotImplementedError

    def records(self) -> list[dict[str, Any]]:
        """The table for programs: what `--csv` writes."""
        raise NotImplementedError

    def to_text(self, width: int = 1000) -> str:
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {"format_version": FORMAT_VERSION, **_plain(self)}

    def to_dataframe(self) -> Any:
        try:
            import pandas
        except ModuleNotFoundError:
            raise SimaccelError("a data frame needs pandas: pip install 'simaccel[all]'") from None
        return pandas.DataFrame(self.records())

    def __str__(self) -> str:
        return self.to_text(120)

    def __repr__(self) -> str:
        figures = ", ".join(f"{label} {value}" for label, value in self.headline().items())
        return f"<{type(self).__name__}: {figures}>"

    def _repr_html_(self) -> str:
        from simaccel.analysis.report import page

        return page.table([self.headline()]) + page.table(self.rows())


@dataclass(kw_only=True)
class LayerResult(_Record):
    name: str
    op: str
    nodes: list[str]  # of the source model
    start: int
    end: int
    cycles: int  # how far it moves the latest finish so far
    macs: int
    utilization: float
    dram_read_bytes: int
    dram_write_bytes: int
    commands: int
    bound_by: str
    attribution: dict[str, int]
    energy_joules: float
    energy_breakdown: dict[str, float]
    scratchpad_bytes: dict[str, int]
    tiling: dict[str, Any]
    check_error: float | None = None
    precision_error: float | None = None


@dataclass
class UnitResult(_Record):
    busy: int
    stalled: int
    idle: int


@dataclass(kw_only=True)
class DramResult(_Record):
    peak_bytes: int
    capacity_bytes: int | None
    bytes_by_role: dict[str, int]
    achieved_bandwidth: float  # bytes a second
    peak_bandwidth: float | None
    row_hits: int | None
    row_misses: int | None
    cache_hit_bytes: int | None
    cache_miss_bytes: int | None


@dataclass
class ScratchpadResult(_Record):
    size_bytes: int
    peak_bytes: int
    traffic_bytes: int


@dataclass
class CheckResult(_Record):
    passed: bool
    max_error: float
    reference: str
    failed_layer: str | None = None
    message: str = ""


class _NoValues(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        raise KeyError(f"{name!r}: this run was timing only; ask for values with inputs= (even {{}}) or check=True")


@dataclass(kw_only=True, repr=False, eq=False)
class Result(_Record, Tabular):
    """docs/results.md describes each field."""

    workload: str
    config: str
    cycles: int
    seconds: float
    macs: int
    utilization: float
    dram_read_bytes: int
    dram_write_bytes: int
    commands: int
    energy_joules: float
    area_mm2: float
    watts: float
    bound_by: str
    attribution: dict[str, int]
    energy_breakdown: dict[str, float]
    area_breakdown: dict[str, float]
    dram: DramResult
    scratchpads: dict[str, ScratchpadResult]
    units: dict[str, UnitResult]
    layers: list[LayerResult]
    check: CheckResult | None = None
    precision_error: float | None = None
    notes: list[str]
    host_seconds: dict[str, float] = field(default_factory=dict)

    outputs: dict[str, np.ndarray] = field(default_factory=_NoValues, metadata=PYTHON_ONLY)
    hardware: Hardware = field(metadata=PYTHON_ONLY)
    program: Program = field(metadata=PYTHON_ONLY)
    timing: Timing = field(metadata=PYTHON_ONLY)

    @property
    def title(self) -> str:
        return f"{self.workload} on {self.config}"

    def __getstate__(self) -> dict[str, Any]:
        """The commands stay behind, since they load their weights from this process's copy of the model."""
        return vars(self) | {
            "program": type(self.program)(self.program.name),
            "timing": dataclasses.replace(self.timing, runs=None),
        }

    def raise_if_failed(self) -> None:
        __tracebackhide__ = True  # pytest then blames the caller's line
        if self.check and not self.check.passed:
            raise CheckError(f"the check of {self.title} failed: {self.check.message}")

    def totals(self) -> dict[str, Any]:
        """The figures that a sweep keeps."""
        return _scalars(self, ("workload", "config", "check", "precision_error"))

    def headline(self) -> dict[str, str]:
        return summary.headline(self)

    def rows(self) -> list[text.Row]:
        return [summary.layer_row(self, layer) for layer in self.layers]

    def records(self) -> list[dict[str, Any]]:
        return [
            _scalars(layer)
            | {f"{cause}_cycles": layer.attribution[cause] for cause in self.attribution}
            | {"nodes": " ".join(layer.nodes), "tiling": summary.tiling(layer)}
            for layer in self.layers
        ]

    def to_text(self, width: int = 1000, all_layers: bool = False) -> str:
        return summary.to_text(self, width, all_layers)

    def write_report(self, path: StrPath) -> None:
        """What `--report` writes. It has a timeline if the run was simulated with `keep_runs`."""
        from simaccel.analysis.report.run import write_report

        write_report(path, self.title, {"": self})


def _scalars(record: _Record, but: tuple[str, ...] = ()) -> dict[str, Any]:
    return {k: v for k, v in vars(record).items() if isinstance(v, int | float | str | None) and k not in but}
