"""Copy, fill, gather and scatter."""

from __future__ import annotations

import functools

import numpy as np

from simaccel.dtypes import DType
from simaccel.functional.job import EXTENT, JOB, BadIndex, Plan, advance, arrange
from simaccel.functional.moves import COPY_COLUMNS, SOURCE, TARGET, combiner, copy, mover
from simaccel.functional.native import at, call, fields, fixed_routine, move_bytes, stack, table
from simaccel.functional.staging import ROUTE, route
from simaccel.jit import keep_loops_rolled

_COPY = fields("value", "copy", "move")
# `plain_size` is the bytes of an element, or 0 if moving one takes the mover. Steps are in bits.
_INDEXED = fields("copy", "move", "plain_size", "source_step", "target_step", "lowest", "limit", indices=ROUTE)
_INDICES, _INDEXED_TARGET = 2, 3


@functools.lru_cache(maxsize=256)
def copy_plan(bits: int, value: int) -> Plan:
    """For a copy or a fill. `value` is the bits of the border, or of the filling."""
    return Plan(fixed_routine(_copy), _COPY, (value, fixed_routine(copy), mover(bits, bits)))


def _copy(job_address: int) -> None:
    keep_loops_rolled()
    job = at(job_address, JOB)
    plan, axes, last = at(job.plan, _COPY), job.rows, job.columns - 1
    nest, addresses = table(job.nest, axes, job.columns), at(job.addresses, np.int64)
    target, value = addresses[last], 8 * job.plan
    part_address = stack(axes * COPY_COLUMNS)
    part = table(part_address, axes, COPY_COLUMNS)
    # Each side of the border is filled and cut off in turn. The inside comes last.
    sides = 2 * (axes - 2) if job.before else 0
    for side in range(sides + 1):
        axis, inside = side // 2, side == sides
        width = nest[axis, EXTENT] if inside else at(job.after if side % 2 else job.before, np.int64)[axis]
        if width == 0:
            continue
        reads = inside and last == TARGET
        for other in range(axes):
            part[other, EXTENT], part[other, TARGET] = nest[other, EXTENT], nest[other, last]
            part[other, SOURCE] = nest[other, SOURCE] if reads else 0
        part[axis, EXTENT] = width
        nest[axis, EXTENT] -= width
        start = target + side % 2 * nest[axis, EXTENT] * nest[axis, last]
        call(plan.copy, plan.move, part_address, axes, addresses[SOURCE] if reads else value, start)
        target += (1 - side % 2) * width * nest[axis, last]
        if nest[axis, EXTENT] == 0:
            return


@functools.lru_cache(maxsize=256)
def indexed_plan(dtype: DType, index_type: DType, gathers: bool, step: int, limit: int, combine: str | None) -> Plan:
    move = combiner(combine, dtype) if combine else mover(dtype.bits, dtype.bits)
    plain_size = 0 if combine else dtype.bits // 8
    jump = step * dtype.bits if limit > 1 else 0
    steps = (jump, 0) if gathers else (0, jump)
    lowest = 0 if index_type.kind == "u" else -limit
    values = route(index_type, DType.INT64), fixed_routine(copy), move, plain_size, *steps, lowest, limit
    return Plan(fixed_routine(_indexed), _INDEXED, values)


def _indexed(job_address: int) -> None:
    keep_loops_rolled()
    job = at(job_address, JOB)
    plan, axes = at(job.plan, _INDEXED), job.rows
    nest, addresses = table(job.nest, axes, job.columns), at(job.addresses, np.int64)
    dense, count = at(stack(axes), np.int64), 1
    piece_address, used_address = stack(axes * COPY_COLUMNS), stack(axes * COPY_COLUMNS)
    piece, inner = table(piece_address, axes, COPY_COLUMNS), axes - 1
    for axis in range(axes - 1, -1, -1):
        piece[axis, SOURCE], piece[axis, TARGET] = nest[axis, SOURCE], nest[axis, _INDEXED_TARGET]
        piece[axis, EXTENT] = 1
        if nest[axis, _INDICES] == 0:
            piece[axis, EXTENT], nest[axis, EXTENT] = nest[axis, EXTENT], 1
        elif nest[axis, EXTENT] > 1:
            inner = axis if count == 1 else inner
            dense[axis] = count
            count *= nest[axis, EXTENT]
    call(plan.indices.routine, job_address, job.plan, _INDICES, dense, count, job.record)
    indices, lowest, limit = at(job.record, np.int64), plan.lowest, plan.limit
    for i in range(count):
        if not lowest <= indices[i] < limit:
            job.culprit = indices[i]
            raise BadIndex
        indices[i] += limit if indices[i] < 0 else 0

    # Each index moves one piece: the axes that it does not vary along.
    rank = arrange(piece, axes, True)
    size = plan.plain_size if rank == 0 else 0
    length, source_stride, target_stride = nest[inner, EXTENT], nest[inner, SOURCE], nest[inner, _INDEXED_TARGET]
    source_step, target_step, position = plan.source_step, plan.target_step, at(stack(axes), np.int64)
    nest[inner, EXTENT] = 1
    for first in range(0, count, length):
        for i in range(length):
            source = addresses[SOURCE] + i * source_stride + indices[first + i] * source_step
            target = addresses[_INDEXED_TARGET] + i * target_stride + indices[first + i] * target_step
            if size == 4:
                move_bytes(target >> 3, source >> 3, 4)
            elif size:
                move_bytes(target >> 3, source >> 3, size)
            elif rank <= 1:
                call(plan.move, 1, piece[0, EXTENT], target, 0, piece[0, TARGET], source, 0, piece[0, SOURCE])
            else:
                move_bytes(used_address, piece_address, 8 * axes * COPY_COLUMNS)
                call(plan.copy, plan.move, used_address, axes, source, target)
        advance(nest, inner, position, addresses)
