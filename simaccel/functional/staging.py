"""Brings an operand into the workspace, dense and in another type, and takes it back."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from simaccel.dtypes import DType
from simaccel.functional import steps
from simaccel.functional.job import EXTENT, JOB, claim
from simaccel.functional.moves import COPY_COLUMNS, SOURCE, TARGET, copy, mover
from simaccel.functional.native import at, call, fields, fixed_routine, helper, stack, table
from simaccel.jit import keep_loops_rolled

# `cast` is 0 where the types are the same. Sizes are in bytes, as held before and after the cast.
ROUTE = fields("routine", "copy", "move", "cast", "bits", "size", "staged_size", "outward")
ROUTE_SIZE = ROUTE.itemsize


@functools.cache
def route(dtype: DType, staged: DType, outward: bool = False) -> tuple[int, ...]:
    """The ROUTE from elements of `dtype` in memory to elements of `staged` in the workspace, or back."""
    order = -1 if outward else 1
    move = mover(*(dtype.bits, 8 * dtype.bytes(1))[::order])
    cast = 0 if dtype is staged else steps.cast(*(dtype, staged)[::order])
    routines = fixed_routine(_stage), fixed_routine(copy), move, cast
    return *routines, dtype.bits, dtype.bytes(1), staged.bytes(1), outward


@helper
def lay_out(nest: np.ndarray, column: int, bits: int, inner: int, second: int, dense: Any) -> int:
    """Strides for an operand in the workspace, adjacent along `inner` and then `second`. Returns its elements.

    Without a `second` (-1) it keeps its own strides if they are no less compact, as a convolution's windows are.
    """
    for axis in range(len(nest)):
        dense[axis] = 0
    count, axis = 1, inner
    span, keeps = 1, second < 0 and (nest[inner, EXTENT] == 1 or nest[inner, column] == bits)
    while axis >= 0:
        dense[axis] = count
        count *= nest[axis, EXTENT]
        span += (nest[axis, EXTENT] - 1) * (nest[axis, column] // bits)
        keeps &= nest[axis, column] >= 0
        axis = -1
        for other in range(len(nest)):
            stride = abs(nest[other, column])
            if stride and not dense[other] and (axis < 0 or stride < abs(nest[axis, column])):
                axis = other
        if second >= 0 and not dense[second]:
            axis = second
    if not keeps or span > count:
        return count
    for axis in range(len(nest)):
        dense[axis] = nest[axis, column] // bits
    return span


def _stage(job_address: int, route_address: int, column: int, dense: int, count: int, room: int) -> None:
    """Move the job's operand in `column` to or from `count` elements at `room`, whose strides are at `dense`."""
    keep_loops_rolled()
    job, way = at(job_address, JOB), at(route_address, ROUTE)
    nest, address = table(job.nest, job.rows, job.columns), at(job.addresses, np.int64)[column]
    moves_address, sources = stack(job.rows * COPY_COLUMNS), at(stack(1), np.int64)
    moves, strides = table(moves_address, job.rows, COPY_COLUMNS), at(dense, np.int64)
    far, near = (TARGET, SOURCE) if way.outward else (SOURCE, TARGET)
    alike = True
    for axis in range(job.rows):
        moves[axis, EXTENT] = nest[axis, EXTENT] if strides[axis] else 1
        moves[axis, far], moves[axis, near] = nest[axis, column], strides[axis] * 8 * way.size
        alike &= moves[axis, EXTENT] == 1 or nest[axis, column] == strides[axis] * way.bits
    if alike:
        moves[0, EXTENT], moves[0, far], moves[0, near] = count, way.bits, 8 * way.size
        moves[1, EXTENT] = 1
    in_place = alike and way.cast != 0 and way.bits >= 8
    free = job.free
    raw = address >> 3 if in_place else (claim(job, count * way.size) if way.cast else room)
    job.free = free
    sources[0] = room if way.outward else raw
    if way.outward and way.cast:
        call(way.cast, 1, count, raw, sources, 0)
    if not in_place:
        source, target = (8 * raw, address) if way.outward else (address, 8 * raw)
        call(way.copy, way.move, moves_address, 2 if alike else job.rows, source, target)
    if way.cast and not way.outward:
        call(way.cast, 1, count, room, sources, 0)
