"""Kernels for the steps of a vector expression, each on a block of `rows` by `cols` adjacent elements.

All have one signature, which the kernels of added units share: (rows, cols, target, sources, detail). `sources`
points to the addresses of the arguments, and `detail` is the step's own.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from simaccel.dtypes import DType
from simaccel.elementwise import OPERATIONS
from simaccel.functional.arithmetic import operation
from simaccel.functional.native import at, helper, routine
from simaccel.functional.numbers import decoder, encoder, held, working

KEEPS_ROWS, KEEPS_COLS = 1, 2  # the detail of a reduction


@functools.cache
def compute(name: str, dtype: DType) -> int:
    """An operation on arguments of a working type."""
    function, element, arity = operation(name, dtype), held(dtype), OPERATIONS[name].arity
    first = np.uint8 if name == "where" else element
    result = np.uint8 if OPERATIONS[name].gives_bool else element
    second, third = min(1, arity - 1), arity - 1

    def step(rows: int, cols: int, target: int, sources: int, detail: int) -> None:
        arguments, out = at(sources, np.int64), at(target, result)
        a, b, c = at(arguments[0], first), at(arguments[second], element), at(arguments[third], element)
        for i in range(rows * cols):
            out[i] = function(a[i], b[i], c[i])

    return routine(step, name, dtype)


@functools.cache
def cast(source: DType, dtype: DType) -> int:
    decode, encode, before, after = decoder(source), encoder(working(source), dtype), held(source), held(dtype)

    def step(rows: int, cols: int, target: int, sources: int, detail: int) -> None:
        values, out = at(at(sources, np.int64)[0], before), at(target, after)
        for i in range(rows * cols):
            out[i] = encode(decode(values[i]))

    return routine(step, source, dtype)


@functools.cache
def splat(size: int) -> int:
    """Repeats the low `size` bytes of the detail."""
    element = np.dtype(f"i{size}").type

    def step(rows: int, cols: int, target: int, sources: int, detail: int) -> None:
        out = at(target, element)
        for i in range(rows * cols):
            out[i] = detail

    return routine(step, size)


def _row_reducer(name: str, dtype: DType) -> Any:
    """Combines `total` with adjacent elements, in a loop that vectorises."""
    combine, element, word = operation(name, dtype), held(dtype), np.dtype(f"i{dtype.bytes(1)}").type
    highest = word(np.iinfo(word).max)
    is_max, sign = name == "max", dtype.bits - 1
    nan, start = (highest, ~highest) if is_max else (~highest, highest)

    def by_bits(total: Any, address: int, count: int) -> Any:
        """Floats that may be NaN do not vectorise as a maximum, but integers in the same order do."""
        values, bits, best = at(address, element), at(address, word), start
        for i in range(count):
            key = word(bits[i] ^ ((bits[i] >> sign) & highest)) if values[i] == values[i] else nan
            best = max(best, key) if is_max else min(best, key)
        return combine(total, word(best ^ ((best >> sign) & highest)).view(element), total)

    def in_any_order(total: Any, address: int, count: int) -> Any:
        values = at(address, element)
        for i in range(count):
            total = total + values[i] if is_sum else total * values[i]
        return total

    def plainly(total: Any, address: int, count: int) -> Any:
        values = at(address, element)
        for i in range(count):
            total = combine(total, values[i], total)
        return total

    is_sum = name == "add"
    if dtype.is_float and name in ("add", "mul"):
        return helper(in_any_order, name, dtype, fastmath={"reassoc"})
    return helper(by_bits if dtype.is_float else plainly, name, dtype)


@functools.cache
def reduce(name: str, dtype: DType) -> int:
    """Combines a block into the totals at `target`, which have only the axes that are kept."""
    combine, reduce_row, element, size = operation(name, dtype), _row_reducer(name, dtype), held(dtype), dtype.bytes(1)

    def step(rows: int, cols: int, target: int, sources: int, detail: int) -> None:
        if detail == 0 or detail == KEEPS_ROWS | KEEPS_COLS:
            rows, cols = 1, rows * cols
        source, totals = at(sources, np.int64)[0], at(target, element)
        for row in range(rows):
            if detail & KEEPS_COLS:
                values = at(source + row * cols * size, element)
                for i in range(cols):
                    totals[i] = combine(totals[i], values[i], values[i])
            else:
                totals[row] = reduce_row(totals[row], source + row * cols * size, cols)

    return routine(step, name, dtype)


@functools.cache
def run_along(name: str, dtype: DType) -> int:
    """Like `reduce`, but in order. The totals are the second source, and `target` gets each partial result."""
    combine, element, size = operation(name, dtype), held(dtype), dtype.bytes(1)

    def step(rows: int, cols: int, target: int, sources: int, detail: int) -> None:
        arguments = at(sources, np.int64)
        pitch = (cols if detail & KEEPS_COLS else 1) if detail & KEEPS_ROWS else 0
        for row in range(rows):
            values, out = at(arguments[0] + row * cols * size, element), at(target + row * cols * size, element)
            totals = at(arguments[1] + row * pitch * size, element)
            if detail & KEEPS_COLS:
                for i in range(cols):
                    totals[i] = out[i] = combine(totals[i], values[i], values[i])
            else:
                total = totals[0]
                for i in range(cols):
                    total = out[i] = combine(total, values[i], total)
                totals[0] = total

    return routine(step, name, dtype)
