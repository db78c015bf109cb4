"""Matmul commands on narrow integers, two summed steps at a time: twice as fast where the host has the instruction."""

from __future__ import annotations

import functools

import numpy as np

from simaccel.dtypes import DType
from simaccel.functional.job import EXTENT, JOB, Plan, arrange, claim
from simaccel.functional.matmul import COLUMNS, A, B, C, matmul_plan, summing_type
from simaccel.functional.native import at, call, fields, fixed_routine, stack, table
from simaccel.functional.panels import TWIN_PRODUCT
from simaccel.functional.staging import ROUTE, ROUTE_SIZE, lay_out, route

_TWINS = fields("routine", "plain_plan", "twin_plan", a=ROUTE, b=ROUTE)


@functools.cache
def dense_plan(a: DType, b: DType, target: DType) -> Plan:
    plain = matmul_plan(a, b, target)
    narrow = all(dtype.bits <= 8 or dtype is DType.INT16 for dtype in (a, b))
    if not (TWIN_PRODUCT and narrow and summing_type(a, b, target) is DType.INT32):
        return plain
    twins = matmul_plan(DType.INT32, DType.INT32, target, True)
    values = route(a, DType.INT16), route(b, DType.INT16), plain.routine, plain.address, twins.address
    return Plan(fixed_routine(_pair_up), _TWINS, values)


def _pair_up(job_address: int) -> None:
    """Widen both operands to int16, with neighbours on the innermost summed axis side by side."""
    job = at(job_address, JOB)
    plan, axes = at(job.plan, _TWINS), job.rows
    nest, addresses = table(job.nest, axes, COLUMNS), at(job.addresses, np.int64)
    step, lane = arrange(nest, axes, False) - 1, -1
    for axis in range(step):
        lane = axis if nest[axis, C] else lane
    has_steps = nest[step, C] == 0 and nest[step, A] != 0 and nest[step, B] != 0
    if lane < 0 or not has_steps or (nest[lane, A] == 0) == (nest[lane, B] == 0):
        job.plan = plan.plain_plan
        call(plan.routine, job_address)
        return

    wide = B if nest[lane, B] else A  # the operand that varies along the lanes
    steps, lanes, dense = nest[step, EXTENT], nest[lane, EXTENT], at(stack(axes), np.int64)
    twins = (steps + 1) // 2
    for column in range(A, C):
        way = job.plan + (column - A) * ROUTE_SIZE
        inner, second = (lane, step) if column == wide else (step, -1)
        count = lay_out(nest, column, at(way, ROUTE).bits, inner, second, dense)
        room = claim(job, 2 * count)
        call(plan.a.routine, job_address, way, column, dense, count, room)
        if column == wide:
            single, groups = room, count // (steps * lanes)
            room = claim(job, 4 * groups * twins * lanes)
            for twin in range(groups * twins):
                first = 2 * (twin % twins)
                low = at(single + 2 * lanes * (twin // twins * steps + first), np.uint16)
                # An odd step's twin is zero here, so what lies in its place in the other operand does not matter.
                out, mask = at(room + 4 * lanes * twin, np.uint32), 0xFFFF if first + 1 < steps else 0
                for i in range(lanes):
                    out[i] = low[i] | (low[i + (lanes if mask else 0)] & mask) << 16
            for axis in range(axes):
                dense[axis] = dense[axis] // steps * 2 * twins if axis != step else lanes
            dense[lane] = 2
        dense[step] *= 2
        addresses[column] = 8 * room
        for axis in range(axes):
            nest[axis, column] = 16 * dense[axis]
    nest[step, EXTENT], job.plan = twins, plan.twin_plan
    call(plan.routine, job_address)
