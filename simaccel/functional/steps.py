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
from simaccel.functional.numbers import bits_of, decoder, encoder, held, working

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


def _extreme_of_floats(name: str, dtype: DType) -> Any:
    """A maximum of floats that may be NaN does not vectorise, but one of integers in the same order does."""
    combine, element, word = operation(name, dtype), held(dtype), np.dtype(f"i{dtype.bytes(1)}").type
    magnitudes, infinity, sign = np.iinfo(word).max, bits_of(np.inf, dtype), dtype.bits - 1
    flip = 0 if name == "max" else -1

    def extreme(total: Any, address: int, count: int) -> Any:
        values, best, largest = at(address, word), word(~magnitudes), word(0)
        for i in range(count):
            best = max(best, word(values[i] ^ ((values[i] >> sign) & magnitudes) ^ flip))
            largest = max(largest, word(values[i] & magnitudes))
        best = word(best ^ flip)
        bits = largest if largest > infinity else word(best ^ ((best >> sign) & magnitudes))
        return combine(total, word(bits).view(element), total)

    return helper(extreme, name, dtype)


def _row_reducer(name: str, dtype: DType) -> Any:
    """Combines `total` with adjacent elements, in a loop that vectorises."""
    if dtype.is_float and name in ("max", "min"):
        return _extreme_of_floats(name, dtype)
    combine, element = operation(name, dtype), held(dtype)
    adds, multiplies = name == "add" and dtype.is_float, name == "mul" and dtype.is_float

    def in_any_order(total: Any, address: int, count: int) -> Any:
        values = at(address, element)
        for i in range(count):
            x = values[i]
            total = element(total + x) if adds else element(total * x) if multiplies else combine(total, x, x)
        return total

    return helper(in_any_order, name, dtype, fastmath={"reassoc"})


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
