"""Matmul commands: chooses the axis that runs along the host's vector lanes, stages what does not suit it, and
calls the panel kernel."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from simaccel.dtypes import DType
from simaccel.functional.job import EXTENT, JOB, Plan, advance, arrange, claim
from simaccel.functional.native import at, call, fields, fixed_routine, helper, stack, table
from simaccel.functional.panels import PANEL_BYTES, TALLEST, VECTOR_BYTES, Parts, panel
from simaccel.functional.staging import ROUTE, ROUTE_SIZE, lay_out, route
from simaccel.jit import keep_loops_rolled

A, B, C, COLUMNS = 1, 2, 3, 4
_DEPTH = 256  # summed steps at a time, so that a panel of `b` stays in the host's cache

# It starts with routes, in the order of the nest's columns.
_MATMUL = fields("offsets", "shared", "paired", "size", a=ROUTE, b=ROUTE, c=ROUTE, back=ROUTE)


@functools.cache
def matmul_plan(a: DType, b: DType, target: DType, parts: Parts | None = None) -> Plan:
    """With `parts`, the operands are words, and the lanes must be the target's innermost axis."""
    wide = summing_type(a, b, target)
    panels = panel(wide, False, parts), 0 if parts else panel(wide, True, None)
    routes = route(a, wide), route(b, wide), route(target, wide), route(target, wide, True)
    return Plan(
        fixed_routine(_matmul),
        _MATMUL,
        (*routes, fixed_routine(_offsets), *panels, wide.bytes(1)),
    )


def summing_type(*dtypes: DType) -> DType:
    return max((dtype.accumulator for dtype in dtypes), key=lambda dtype: (dtype.is_float, dtype.bits))


@helper
def _choose_lanes(nest: np.ndarray, rank: int, plan: Any) -> int:
    """The kept axis that makes for the fewest vector instructions and moved elements."""
    lanes, best, least = VECTOR_BYTES // plan.size, len(nest) - 1, np.inf
    for axis in range(rank):
        extent = nest[axis, EXTENT]
        if nest[axis, C] == 0:
            continue
        paired = nest[axis, A] != 0 and nest[axis, B] != 0
        cost = -(-extent // lanes) * (1.0 if paired else 0.5)
        for other in range(rank):
            cost *= 1 if other == axis else nest[other, EXTENT]
        for column in range(A, COLUMNS):
            if nest[axis, column] != 0 and nest[axis, column] != (plan.a.bits, plan.b.bits, plan.c.bits)[column - A]:
                moved = 1.0
                for other in range(rank):
                    moved *= nest[other, EXTENT] if nest[other, column] else 1
                cost += moved
        if cost <= least or not plan.paired:
            best, least = axis, cost
    return best


def _offsets(nest_address: int, axes: int, column: int, chosen: int, target: int) -> None:
    """Write an operand's offset in bytes at each position on the axes that `chosen` has the extents of."""
    nest, extents, offsets = table(nest_address, axes, COLUMNS), at(chosen, np.int64), at(target, np.int64)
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
    keep_loops_rolled()
    job = at(job_address, JOB)
    plan, axes = at(job.plan, _MATMUL), job.rows
    nest, addresses, size = table(job.nest, axes, COLUMNS), at(job.addresses, np.int64), plan.size
    rank = arrange(nest, axes, False)
    lane = _choose_lanes(nest, rank, plan)
    a, b = (B, A) if nest[lane, B] == 0 and nest[lane, A] != 0 else (A, B)
    paired = nest[lane, a] != 0

    # The nest and the addresses that the panels use: those of staged operands point into the workspace.
    staged_address, places = stack(axes * COLUMNS), at(stack(COLUMNS), np.int64)
    staged, dense, count, room = table(staged_address, axes, COLUMNS), at(stack(axes), np.int64), 0, 0
    for column in range(A, COLUMNS):
        way_address = job.plan + (column - A) * ROUTE_SIZE
        way, has_lanes = at(way_address, ROUTE), column != a or paired
        room, places[column] = 0, addresses[column]
        if way.cast or (has_lanes and nest[lane, column] != way.bits and nest[lane, EXTENT] > 1):
            count = lay_out(nest, column, way.bits, lane if has_lanes else axes - 2, -1, dense)
            room = claim(job, count * size)
            places[column] = 8 * room
            if column != C or job.accumulate:
                call(way.routine, job_address, way_address, column, dense, count, room)
        for axis in range(axes):
            staged[axis, column] = 8 * size * dense[axis] if room else nest[axis, column]

    row_extents, step_extents, rows, steps = at(stack(axes), np.int64), at(stack(axes), np.int64), 1, 1
    for axis in range(axes):
        extent = nest[axis, EXTENT] if axis != lane else 1
        step_extents[axis] = extent if nest[axis, C] == 0 else 1
        row_extents[axis] = extent if nest[axis, C] != 0 and nest[axis, b] == 0 else 1
        staged[axis, EXTENT] = extent // (step_extents[axis] * row_extents[axis])
        rows, steps = rows * row_extents[axis], steps * step_extents[axis]
    a_rows, c_rows = claim(job, 8 * (rows + TALLEST)), claim(job, 8 * rows)
    a_steps, b_steps = claim(job, 8 * steps), claim(job, 8 * steps)
    call(plan.offsets, staged_address, axes, a, row_extents, a_rows)
    call(plan.offsets, staged_address, axes, C, row_extents, c_rows)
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
                    (places[C] >> 3) + first,
                    c_rows,
                    rows,
                    min(PANEL_BYTES, lane_bytes - first) // size,
                    min(_DEPTH, steps - step),
                    job.accumulate + step,
                )
        if not advance(staged, rank, position, places):
            break
    if room:
        call(plan.back.routine, job_address, job.plan + 3 * ROUTE_SIZE, C, dense, count, room)
