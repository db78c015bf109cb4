"""What a command's kernel is given, and the loop nest that it walks.

A nest is a table with a row for each axis: its extent, then each operand's stride. Strides and the addresses of
operands count bits, so that packed types need no case of their own. The last two rows are spare axes of extent one.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from simaccel.functional.native import LINE, fields, helper

EXTENT = 0  # the first column of a nest
SPARE_AXES = 2

JOB = fields(
    "plan",  # the address of what Python has prepared for the command
    "nest",
    "rows",
    "columns",
    "addresses",  # of the operands, by column
    "accumulate",
    "before",  # addresses of a copy's border widths
    "after",
    "record",  # where a gather or a scatter notes its indices
    "culprit",  # the value that a BadIndex is about
    "step",  # where the thread is in its chunk
    "share",  # the one that it has claimed, or -1
    "run",
    "free",  # the thread's workspace, from here
    "end",  # to here
)


class BadIndex(Exception):
    """An index read from simulated memory is out of range."""


class WorkspaceFull(Exception):
    """Kernels claim all their workspace before they write, so the job can start again with more."""


class Plan:
    """A command's kernel, and the structure that tells it what does not change from run to run."""

    def __init__(self, routine: int, layout: np.dtype, values: tuple[Any, ...], keep: object = None) -> None:
        self.data, self.keep = np.array(values, layout), keep
        self.routine, self.address = routine, self.data.ctypes.data


@helper
def claim(job: Any, size: int) -> int:
    """The address of that many bytes of workspace, until the job ends."""
    start = job.free
    job.free = start + (size // LINE + 2) * LINE
    if job.free > job.end:
        raise WorkspaceFull
    return start


@helper
def arrange(nest: np.ndarray, count: int, keep_order: bool) -> int:
    """Of the first `count` axes, drop unit ones, sort the rest and merge neighbours. Returns how many are left.

    They are sorted by the last operand's stride, largest first. Those that it does not move along come last, by the
    first operand's stride unless `keep_order`.
    """
    last = nest.shape[1] - 1
    for unsorted in range(count):
        for axis in range(unsorted, 0, -1):
            outer, inner = abs(nest[axis - 1, last]), abs(nest[axis, last])
            if outer == 0 and inner == 0 and not keep_order:
                outer, inner = abs(nest[axis - 1, 1]), abs(nest[axis, 1])
            if outer >= inner:
                break
            for column in range(last + 1):
                nest[axis - 1, column], nest[axis, column] = nest[axis, column], nest[axis - 1, column]
    rank = 0
    for axis in range(count):
        extent = nest[axis, EXTENT]
        if extent > 1:
            merges = rank > 0
            for column in range(1, last + 1):
                merges = merges and nest[rank - 1, column] == extent * nest[axis, column]
            if merges:
                rank -= 1
                extent *= nest[rank, EXTENT]
            for column in range(1, last + 1):
                nest[rank, column] = nest[axis, column]
            nest[rank, EXTENT] = extent
            rank += 1
    for axis in range(rank, count):
        for column in range(last + 1):
            nest[axis, column] = column == EXTENT
    return rank


@helper
def advance(nest: np.ndarray, rank: int, position: Any, addresses: Any) -> bool:
    """Step to the next position on the first `rank` axes. False when that was the last, and all is as at first."""
    for axis in range(rank - 1, -1, -1):
        steps = 1 if position[axis] + 1 < nest[axis, EXTENT] else -position[axis]
        position[axis] += steps
        if steps:
            for column in range(1, nest.shape[1]):
                addresses[column] += steps * nest[axis, column]
        if steps > 0:
            return True
    return False
