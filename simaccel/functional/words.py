"""Matmul commands on narrow integers, with several summed steps in each 32-bit word, where the host can multiply so."""

from __future__ import annotations

import functools

import numpy as np

from simaccel.dtypes import DType
from simaccel.functional.job import EXTENT, JOB, Plan, arrange, claim
from simaccel.functional.matmul import COLUMNS, A, B, C, matmul_plan, summing_type
from simaccel.functional.native import at, call, fields, fixed_routine, routine, stack, table
from simaccel.functional.panels import BYTE_PRODUCT, HALF_PRODUCT
from simaccel.functional.staging import ROUTE, ROUTE_SIZE, lay_out, route
from simaccel.jit import keep_loops_rolled

# `size` is the bytes of a part of a word. The plans are for lanes along `a`, along `b`, and for no words at all.
_WORDS = fields("size", "interleave", "routine", "along_a", "along_b", "plain", a=ROUTE, b=ROUTE)


@functools.cache
def dense_plan(a: DType, b: DType, target: DType) -> Plan:
    plain = matmul_plan(a, b, target)
    if summing_type(a, b, target) is not DType.INT32:
        return plain
    if BYTE_PRODUCT and max(a.bits, b.bits) <= 8:
        left, right = (DType.INT8 if dtype.kind == "i" else DType.UINT8 for dtype in (a, b))
    elif HALF_PRODUCT and all(dtype.bits <= 8 or dtype is DType.INT16 for dtype in (a, b)):
        left = right = DType.INT16
    else:
        return plain
    plans = (matmul_plan(DType.INT32, DType.INT32, target, parts).address for parts in ((right, left), (left, right)))
    size = left.bytes(1)
    values = route(a, left), route(b, right), size, _interleaver(size), plain.routine, *plans, plain.address
    return Plan(fixed_routine(_make_words), _WORDS, values)


@functools.cache
def _interleaver(size: int) -> int:
    element, parts = np.dtype(f"u{size}").type, 4 // size

    def interleave(target: int, source: int, groups: int, steps: int, lanes: int) -> None:
        """From [groups, steps, lanes] to words of neighbouring steps. The last of a group is filled up with zeros."""
        for group in range(groups):
            for first in range(0, steps, parts):
                rows, out = at(source + (group * steps + first) * lanes * size, element), at(target, np.uint32)
                last = min(parts, steps - first) - 1
                mask = np.uint32((1 << 8 * size * (last + 1)) - 1)
                for i in range(lanes):
                    word = np.uint32(0)
                    for part in range(parts):
                        word = np.uint32(word | rows[min(part, last) * lanes + i] << 8 * size * part)
                    out[i] = word & mask
                target += 4 * lanes

    return routine(interleave, size)


def _make_words(job_address: int) -> None:
    """Stage both operands so that neighbours on the innermost summed axis share a word."""
    keep_loops_rolled()
    job = at(job_address, JOB)
    plan, axes = at(job.plan, _WORDS), job.rows
    nest, addresses = table(job.nest, axes, COLUMNS), at(job.addresses, np.int64)
    step, lane = arrange(nest, axes, False) - 1, -1
    for axis in range(step):
        lane = axis if nest[axis, C] else lane
    has_steps = nest[step, C] == 0 and nest[step, A] != 0 and nest[step, B] != 0
    if lane < 0 or not has_steps or (nest[lane, A] == 0) == (nest[lane, B] == 0):
        job.plan = plan.plain
        call(plan.routine, job_address)
        return

    along = B if nest[lane, B] else A
    steps, lanes, dense, parts = nest[step, EXTENT], nest[lane, EXTENT], at(stack(axes), np.int64), 4 // plan.size
    words = -(-steps // parts)
    for column in range(A, C):
        way = job.plan + (column - A) * ROUTE_SIZE
        inner, second = (lane, step) if column == along else (step, -1)
        count = lay_out(nest, column, at(way, ROUTE).bits, inner, second, dense)
        room = claim(job, plan.size * count)
        call(plan.a.routine, job_address, way, column, dense, count, room)
        # The other operand is read past its last step, which does no harm since this one has zeros there.
        if column == along:
            apart, groups = room, count // (steps * lanes)
            room = claim(job, 4 * groups * words * lanes)
            call(plan.interleave, room, apart, groups, steps, lanes)
            for axis in range(axes):
                dense[axis] = dense[axis] // steps * parts * words
            dense[step], dense[lane] = lanes, parts
        dense[step] *= parts
        addresses[column] = 8 * room
        for axis in range(axes):
            nest[axis, column] = 8 * plan.size * dense[axis]
    nest[step, EXTENT], job.plan = words, plan.along_a if along == A else plan.along_b
    call(plan.routine, job_address)
