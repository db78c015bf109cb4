"""Matmul commands: chooses the axis that runs along the host's vector lanes, stages what does not suit it, and
calls the panel kernel."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from simaccel.dtypes import DType
from simaccel.functional.job import EXTENT, JOB, SPARE_AXES, BadIndex, Plan, advance, arrange, claim
from simaccel.functional.native import at, call, fields, fixed_routine, helper, routine, stack, table
from simaccel.functional.panels import PANEL_BYTES, TALLEST, VECTOR_BYTES, panel
from simaccel.functional.staging import ROUTE, route

_A, _B, _C, _COLUMNS = 1, 2, 3, 4
_POSITIONS, _SPARSE_C = 3, 4
_DEPTH = 256  # summed steps at a time, so that a panel of `b` stays in the host's cache
_ROUTE_SIZE = ROUTE.itemsize

# Both start with routes, in the order of the nest's columns.
_MATMUL = fields("offsets", "shared", "paired", "size", a=ROUTE, b=ROUTE, c=ROUTE, back=ROUTE)
_SPARSE = fields("kept", "routine", "plan", b=ROUTE, positions=ROUTE)


@functools.cache
def matmul_plan(a: DType, b: DType, target: DType) -> Plan:
    wide = _summing_type(a, b, target)
    routes = route(a, wide), route(b, wide), route(target, wide), route(target, wide, True)
    return Plan(
        fixed_routine(_matmul),
        _MATMUL,
        (*routes, fixed_routine(_offsets), panel(wide, False), panel(wide, True), wide.bytes(1)),
    )


def _summing_type(*dtypes: DType) -> DType:
    return max((dtype.accumulator for dtype in dtypes), key=lambda dtype: (dtype.is_float, dtype.bits))


@helper
def _choose_lanes(nest: np.ndarray, rank: int, plan: Any) -> int:
    """The kept axis that makes for the fewest vector instructions and moved elements."""
    lanes, best, least = VECTOR_BYTES // plan.size, len(nest) - 1, np.inf
    for axis in range(rank):
        extent = nest[axis, EXTENT]
        if nest[axis, _C] == 0:
            continue
        paired = nest[axis, _A] != 0 and nest[axis, _B] != 0
        cost = -(-extent // lanes) * (1.0 if paired else 0.5)
        for other in range(rank):
            cost *= 1 if other == axis else nest[other, EXTENT]
        for column in range(_A, _COLUMNS):
            if nest[axis, column] != 0 and nest[axis, column] != (plan.a.bits, plan.b.bits, plan.c.bits)[column - _A]:
                moved = 1.0
                for other in range(rank):
                    moved *= nest[other, EXTENT] if nest[other, column] else 1
                cost += moved
        if cost <= least:
            best, least = axis, cost
    return best


@helper
def _lay_out(nest: np.ndarray, column: int, inner: int, dense: Any) -> int:
    """Dense strides for an operand, in the order of its own but with axis `inner` first. Returns its elements."""
    for axis in range(len(nest)):
        dense[axis] = 0
    count, axis = 1, inner
    while axis >= 0:
        dense[axis] = count
        count *= nest[axis, EXTENT]
        axis = -1
        for other in range(len(nest)):
            stride = abs(nest[other, column])
            if stride and not dense[other] and (axis < 0 or stride < abs(nest[axis, column])):
                axis = other
    return count


def _offsets(nest_address: int, axes: int, column: int, chosen: int, target: int) -> None:
    """Write an operand's offset in bytes at each position on the axes that `chosen` has the extents of."""
    nest, extents, offsets = table(nest_address, axes, _COLUMNS), at(chosen, np.int64), at(target, np.int64)
    count = 1
    offsets[0] = 0
    for axis in range(axes - 1, -1, -1):
        stride = nest[axis, column] >> 3
        if count == 1:
            for step in range(extents[axis]):
                offsets[step] = step * stride
        else:
            for step in range(1, extents[axis]):
                for i in range(count):
                    offsets[step * count + i] = offsets[i] + step * stride
        count *= extents[axis]


def _matmul(job_address: int) -> None:
    job = at(job_address, JOB)
    plan, axes = at(job.plan, _MATMUL), job.rows
    nest, addresses, size = table(job.nest, axes, _COLUMNS), at(job.addresses, np.int64), plan.size
    rank = arrange(nest, axes, False)
    lane = _choose_lanes(nest, rank, plan)
    a, b = (_B, _A) if nest[lane, _B] == 0 and nest[lane, _A] != 0 else (_A, _B)
    paired = nest[lane, a] != 0

    # The nest and the addresses that the panels use: those of staged operands point into the workspace.
    staged_address, places = stack(axes * _COLUMNS), at(stack(_COLUMNS), np.int64)
    staged, dense, count, room = table(staged_address, axes, _COLUMNS), at(stack(axes), np.int64), 0, 0
    for column in range(_A, _COLUMNS):
        way_address = job.plan + (column - _A) * _ROUTE_SIZE
        way, has_lanes = at(way_address, ROUTE), column != a or paired
        room, places[column] = 0, addresses[column]
        if way.cast or (has_lanes and nest[lane, column] != way.bits and nest[lane, EXTENT] > 1):
            count = _lay_out(nest, column, lane if has_lanes else axes - 2, dense)
            room = claim(job, count * size)
            places[column] = 8 * room
            if column != _C or job.accumulate:
                call(way.routine, job_address, way_address, column, dense, count, room)
        for axis in range(axes):
            staged[axis, column] = 8 * size * dense[axis] if room else nest[axis, column]

    row_extents, step_extents, rows, steps = at(stack(axes), np.int64), at(stack(axes), np.int64), 1, 1
    for axis in range(axes):
        extent = nest[axis, EXTENT] if axis != lane else 1
        step_extents[axis] = extent if nest[axis, _C] == 0 else 1
        row_extents[axis] = extent if nest[axis, _C] != 0 and nest[axis, b] == 0 else 1
        staged[axis, EXTENT] = extent // (step_extents[axis] * row_extents[axis])
        rows, steps = rows * row_extents[axis], steps * step_extents[axis]
    a_rows, c_rows = claim(job, 8 * (rows + TALLEST)), claim(job, 8 * rows)
    a_steps, b_steps = claim(job, 8 * steps), claim(job, 8 * steps)
    call(plan.offsets, staged_address, axes, a, row_extents, a_rows)
    call(plan.offsets, staged_address, axes, _C, row_extents, c_rows)
    call(plan.offsets, staged_address, axes, a, step_extents, a_steps)
    call(plan.offsets, staged_address, axes, b, step_extents, b_steps)
    for row in range(rows, rows + TALLEST):
        at(a_rows, np.int64)[row] = 0

    multiply, lane_bytes, position = (
        plan.paired if paired else plan.shared,
        nest[lane, EXTENT] * size,
        at(stack(axes), np.int64),
    )
    while True:
        for step in range(0, steps, _DEPTH):
            for first in range(0, lane_bytes, PANEL_BYTES):
                call(
                    multiply,
                    (places[a] >> 3) + (first if paired else 0),
                    a_rows,
                    a_steps + 8 * step,
                    (places[b] >> 3) + first,
                    b_steps + 8 * step,
                    (places[_C] >> 3) + first,
                    c_rows,
                    rows,
                    min(PANEL_BYTES, lane_bytes - first) // size,
                    min(_DEPTH, steps - step),
                    job.accumulate + step,
                )
        if not advance(staged, rank, position, places):
            break
    if room:
        call(plan.back.routine, job_address, job.plan + 3 * _ROUTE_SIZE, _C, dense, count, room)


@functools.cache
def sparse_plan(a: DType, b: DType, positions: DType, target: DType, kept: int) -> Plan:
    wide = _summing_type(a, b, target)
    dense = matmul_plan(a, wide, target)
    values = route(b, wide), route(positions, DType.INT64), kept, dense.routine, dense.address
    return Plan(_expander(wide), _SPARSE, values)


@functools.cache
def _expander(dtype: DType) -> int:
    element, size = dtype.numpy, dtype.bytes(1)

    def expand(job_address: int) -> None:
        """Put each kept weight in its place among zeros, and go on as a dense product."""
        job = at(job_address, JOB)
        plan, axes, last = at(job.plan, _SPARSE), job.rows, job.rows - SPARE_AXES - 1
        nest, addresses = table(job.nest, axes, job.columns), at(job.addresses, np.int64)
        dense, groups, places = at(stack(axes), np.int64), 1, nest[last, EXTENT]
        for axis in range(last - 1, -1, -1):
            if nest[axis, _B] or nest[axis, _POSITIONS]:
                dense[axis] = groups
                groups *= nest[axis, EXTENT]
        dense[last], nest[last, EXTENT], count = groups, plan.kept, groups * plan.kept
        weights, positions, room = claim(job, count * size), claim(job, count * 8), claim(job, groups * places * size)
        call(plan.b.routine, job_address, job.plan, _B, dense, count, weights)
        call(plan.b.routine, job_address, job.plan + _ROUTE_SIZE, _POSITIONS, dense, count, positions)
        expanded = at(room, element)
        for i in range(groups * places):
            expanded[i] = 0
        for first in range(0, count, groups):
            for group in range(groups):
                place = at(positions, np.int64)[first + group]
                if not 0 <= place < places:
                    job.culprit = place
                    raise BadIndex
                expanded[place * groups + group] += at(weights, element)[first + group]

        plain_address = stack(axes * _COLUMNS)
        plain = table(plain_address, axes, _COLUMNS)
        nest[last, EXTENT] = places
        for axis in range(axes):
            plain[axis, EXTENT], plain[axis, _A] = nest[axis, EXTENT], nest[axis, _A]
            plain[axis, _B], plain[axis, _C] = 8 * size * dense[axis], nest[axis, _SPARSE_C]
        addresses[_B], addresses[_C] = 8 * room, addresses[_SPARSE_C]
        job.nest, job.columns, job.plan = plain_address, _COLUMNS, plan.plan
        call(plan.routine, job_address)

    return routine(expand, dtype)
