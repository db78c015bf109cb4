"""Brings an operand into the workspace, dense and in another type, and takes it back."""

from __future__ import annotations

import functools

import numpy as np

from simaccel.dtypes import DType
from simaccel.functional import steps
from simaccel.functional.job import EXTENT, JOB, claim
from simaccel.functional.moves import COPY_COLUMNS, SOURCE, TARGET, copy, mover
from simaccel.functional.native import at, call, fields, fixed_routine, stack, table

# `cast` is 0 where the types are the same. Sizes are in bytes, as held before and after the cast.
ROUTE = fields("routine", "copy", "move", "cast", "bits", "size", "staged_size", "outward")


@functools.cache
def route(dtype: DType, staged: DType, outward: bool = False) -> tuple[int, ...]:
    """The ROUTE from elements of `dtype` in memory to elements of `staged` in the workspace, or back."""
    order = -1 if outward else 1
    move = mover(*(dtype.bits, 8 * dtype.bytes(1))[::order])
    cast = 0 if dtype is staged else steps.cast(*(dtype, staged)[::order])
    routines = fixed_routine(_stage), fixed_routine(copy), move, cast
    return *routines, dtype.bits, dtype.bytes(1), staged.bytes(1), outward


def _stage(job_address: int, route_address: int, column: int, dense: int, count: int, room: int) -> None:
    """Move the job's operand in `column` to or from `count` elements at `room`, whose strides are at `dense`."""
    job, way = at(job_address, JOB), at(route_address, ROUTE)
    nest, address = table(job.nest, job.rows, job.columns), at(job.addresses, np.int64)[column]
    free = job.free
    raw = claim(job, count * way.size) if way.cast else room
    job.free = free
    moves_address, sources = stack(job.rows * COPY_COLUMNS), at(stack(1), np.int64)
    moves, strides = table(moves_address, job.rows, COPY_COLUMNS), at(dense, np.int64)
    far, near = (TARGET, SOURCE) if way.outward else (SOURCE, TARGET)
    for axis in range(job.rows):
        moves[axis, EXTENT] = nest[axis, EXTENT] if strides[axis] else 1
        moves[axis, far], moves[axis, near] = nest[axis, column], strides[axis] * 8 * way.size
    sources[0] = room if way.outward else raw
    if way.outward and way.cast:
        call(way.cast, 1, count, raw, sources, 0)
    source, target = (8 * raw, address) if way.outward else (address, 8 * raw)
    call(way.copy, way.move, moves_address, job.rows, source, target)
    if way.cast and not way.outward:
        call(way.cast, 1, count, room, sources, 0)
