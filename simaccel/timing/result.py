"""What timing a program gives."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from simaccel.dtypes import DType
from simaccel.program.commands import Layer

# What a cycle on the critical path can be spent on. Added units follow, under their own names.
CAUSES = (
    "matrix",
    "vector",
    "dram_bandwidth",
    "dram_latency",
    "bank_conflicts",
    "interconnect",
    "command_issue",
    "dma",
    "host",
)


@dataclass(kw_only=True)
class Work:
    """Cycles and counted activity. The counts are exact even where cycles are extrapolated."""

    cycles: int = 0
    causes: dict[str, int] = field(default_factory=dict)  # cycles on the critical path; they sum to `cycles`
    commands: int = 0
    macs: int = 0  # those on the vector unit too
    matrix_macs: dict[tuple[DType, DType], int] = field(default_factory=dict)  # done by the PEs: no skipped zeros
    ideal_matrix_cycles: float = 0.0  # what `macs` would take at the peak of all cores; at most `cycles` in total
    vector_operations: int = 0  # one for each element and operation; added units count one an element
    dram_read_bytes: int = 0
    dram_write_bytes: int = 0
    dram_bytes_by_role: dict[str, int] = field(default_factory=dict)
    scratchpad_bytes: dict[str, int] = field(default_factory=dict)  # read and written
    interconnect_bytes: int = 0  # counted on each link that they cross


@dataclass(kw_only=True)
class LayerTiming(Work):
    """`cycles` is how far the layer moves the latest finish so far. Commands of no layer have `layer` None."""

    layer: Layer | None
    start: int
    end: int


class EngineTiming(NamedTuple):
    """Cycles at work, waiting with a command still to run, and before its first command or after its last."""

    busy: int
    stalled: int
    idle: int


class Runs(NamedTuple):
    """Each run that was timed, in program order. Where a loop is extrapolated, its sample is stretched over it."""

    command: np.ndarray  # its place in `program.commands()`
    core: np.ndarray
    start: np.ndarray
    released: np.ndarray  # when its engine could start the next
    end: np.ndarray  # when dependants could start
    cause: np.ndarray  # the run that it waited for last, or -1
    empty: np.ndarray
    dram_bytes: np.ndarray
    weight: np.ndarray  # how many runs it stands for


@dataclass(kw_only=True)
class Timing(Work):
    layers: list[LayerTiming] = field(default_factory=list)
    engines: dict[str, EngineTiming] = field(default_factory=dict)  # "load", or "core0.load" if there are several
    row_hits: int | None = None  # with banked DRAM
    row_misses: int | None = None
    cache_hit_bytes: int | None = None  # with a cache
    cache_miss_bytes: int | None = None
    extrapolated: bool = False
    doubt: float = 0.0  # the standard error of extrapolating, as a share of `cycles`
    notes: list[str] = field(default_factory=list)
    runs: Runs | None = None
