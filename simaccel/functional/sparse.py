"""Matmul commands with N:M sparse weights."""

from __future__ import annotations

import functools

import numpy as np

from simaccel.dtypes import DType
from simaccel.functional.job import EXTENT, JOB, SPARE_AXES, BadIndex, Plan, claim
from simaccel.functional.matmul import COLUMNS, A, B, C, matmul_plan, summing_type
from simaccel.functional.native import at, call, fields, routine, stack, table
from simaccel.functional.staging import ROUTE, ROUTE_SIZE, route

_POSITIONS, _SPARSE_C = 3, 4
_SPARSE = fields("kept", "routine", "plan", b=ROUTE, positions=ROUTE)


@functools.cache
def sparse_plan(a: DType, b: DType, positions: DType, target: DType, kept: int) -> Plan:
    wide = summing_type(a, b, target)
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
            if nest[axis, B] or nest[axis, _POSITIONS]:
                dense[axis] = groups
                groups *= nest[axis, EXTENT]
        dense[last], nest[last, EXTENT], count = groups, plan.kept, groups * plan.kept
        weights, positions, room = claim(job, count * size), claim(job, count * 8), claim(job, groups * places * size)
        call(plan.b.routine, job_address, job.plan, B, dense, count, weights)
        call(plan.b.routine, job_address, job.plan + ROUTE_SIZE, _POSITIONS, dense, count, positions)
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

        plain_address = stack(axes * COLUMNS)
        plain = table(plain_address, axes, COLUMNS)
        nest[last, EXTENT] = places
        for axis in range(axes):
            plain[axis, EXTENT], plain[axis, A] = nest[axis, EXTENT], nest[axis, A]
            plain[axis, B], plain[axis, C] = 8 * size * dense[axis], nest[axis, _SPARSE_C]
        addresses[B], addresses[C] = 8 * room, addresses[_SPARSE_C]
        job.nest, job.columns, job.plan = plain_address, COLUMNS, plan.plan
        call(plan.routine, job_address)

    return routine(expand, dtype)
