"""A program that stands by itself: with the chip it was written for, its inputs, and what it must give."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from simaccel.collector import uncollected
from simaccel.dtypes import DType
from simaccel.elementwise import widen
from simaccel.program.commands import Program

FORMAT_KEY, FORMAT_VERSION = "simaccel_trace", 1
Values = Callable[[], np.ndarray]  # loaded only when values are asked for


@dataclass
class Trace:
    """`config` is for `load_config`. `expected` holds for the `inputs` stored here, and for no others."""

    program: Program
    config: Any = None
    stored_inputs: dict[str, Values] = field(default_factory=dict)
    stored_outputs: dict[str, Values] = field(default_factory=dict)
    tolerance: float | None = None  # of floats, as a share of the largest expected magnitude
    fixed: set[str] = field(default_factory=set)  # stored inputs for whose values alone the program holds

    @property
    def inputs(self) -> dict[str, np.ndarray]:
        return {name: load() for name, load in self.stored_inputs.items()}

    @property
    def expected(self) -> dict[str, np.ndarray]:
        return {name: load() for name, load in self.stored_outputs.items()}

    def compare(self, outputs: Mapping[str, np.ndarray]) -> dict[str, tuple[bool, float]]:
        """For each output that has an expected value: whether it passes, and its largest error, relative to scale."""
        verdicts = {}
        for name, expected in self.expected.items():
            dtype = self.program.outputs[name].dtype
            wanted, got = widen(expected), widen(outputs[name])
            differs = (wanted != got) & ~(np.isnan(wanted) & np.isnan(got))
            scale = float(np.abs(wanted[np.isfinite(wanted)].astype(float)).max(initial=0)) or 1.0
            errors = np.abs(wanted[differs].astype(float) - got[differs].astype(float)) / scale
            error = float(np.nan_to_num(errors, nan=np.finfo(float).max).max(initial=0))
            tolerance = _default_tolerance(dtype) if self.tolerance is None else self.tolerance
            verdicts[name] = (error <= tolerance if dtype.is_float else not differs.any(), error)
        return verdicts


def _default_tolerance(dtype: DType) -> float:
    """Room for another order of summation, or for rounding the other way in a narrow type."""
    if dtype.bits >= 32 or not dtype.is_float:
        return 1e-5
    import ml_dtypes

    return float(ml_dtypes.finfo(dtype.numpy).eps)


def read_trace(path: str | Path) -> Trace:
    """Read a trace file. What it holds is parsed and never run."""
    from simaccel.program.trace_reader import TraceReader

    with uncollected():
        return TraceReader(Path(path)).trace()


def data_path(path: Path) -> Path:
    return path.with_suffix(".data.npz")


def write_trace(trace: Trace | Program, path: str | Path) -> list[Path]:
    """Write a trace file and, if it has large arrays, a data file beside it. Returns the files written."""
    from simaccel.program.trace_writer import TraceWriter

    return TraceWriter(trace if isinstance(trace, Trace) else Trace(trace), Path(path)).write()
