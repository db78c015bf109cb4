"""Kernels that move elements: a mover takes two axes, and `copy` gives one any number.

A mover's signature is (rows, cols, target, target_row, target_col, source, source_row, source_col), all in bits.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from simaccel.dtypes import DType
from simaccel.functional.arithmetic import operation
from simaccel.functional.job import EXTENT, advance, arrange
from simaccel.functional.native import at, call, helper, move_bytes, routine, stack, table
from simaccel.functional.numbers import decoder, encoder, held, working

SOURCE, TARGET, COPY_COLUMNS = 1, 2, 3
_STRIP = 32  # columns of a transpose done at once, so that their cache lines stay


@functools.cache
def _accessors(bits: int) -> tuple[Any, Any]:
    """Functions that load and store the bits of one element."""
    element, mask = np.dtype(f"u{-(-bits // 8)}").type, 2**bits - 1

    def load(address: int) -> Any:
        return at(address >> 3, element)[0]

    def store(address: int, value: Any) -> None:
        at(address >> 3, element)[0] = value

    def load_packed(address: int) -> Any:
        return np.uint8((np.int64(at(address >> 3, np.uint16)[0]) >> (address & 7)) & mask)

    def store_packed(address: int, value: Any) -> None:
        pair, shift = at(address >> 3, np.uint8), address & 7
        kept, new = ~(mask << shift), (np.int64(value) & mask) << shift
        pair[0] = pair[0] & kept | new
        if shift + bits > 8:
            pair[1] = pair[1] & (kept >> 8) | (new >> 8)

    return (
        (helper(load, bits), helper(store, bits))
        if bits >= 8
        else (helper(load_packed, bits), helper(store_packed, bits))
    )


@functools.cache
def mover(source_bits: int, bits: int) -> int:
    """The widths differ to pack or unpack a type of under 8 bits."""
    load, store = _accessors(source_bits)[0], _accessors(bits)[1]
    element, per_byte = np.dtype(f"u{-(-bits // 8)}").type, max(8 // source_bits, 1)
    unpacks, mask = source_bits in (2, 4) and bits == 8, 2 ** min(source_bits, 8) - 1

    def move(rows: int, cols: int, to: int, to_row: int, to_col: int, start: int, from_row: int, from_col: int) -> None:
        adjacent = to_col == bits and from_col == source_bits
        if adjacent and (to | to_row | start | from_row | cols * source_bits) & 7 == 0:
            if source_bits == bits:
                for row in range(rows):
                    move_bytes((to + row * to_row) >> 3, (start + row * from_row) >> 3, cols * bits >> 3)
                return
            if unpacks:
                for row in range(rows):
                    out, packed = at((to + row * to_row) >> 3, np.uint8), at((start + row * from_row) >> 3, np.uint8)
                    for i in range(cols // per_byte):
                        byte = packed[i]
                        for part in range(per_byte):
                            out[i * per_byte + part] = (byte >> part * source_bits) & mask
                return
        if bits >= 8 and to_col == bits and from_col == 0:
            for row in range(rows):
                repeated, value = at((to + row * to_row) >> 3, element), load(start + row * from_row)
                for i in range(cols):
                    repeated[i] = value
            return
        for first in range(0, cols, _STRIP):
            for row in range(rows):
                target, source = to + row * to_row, start + row * from_row
                for i in range(first, min(first + _STRIP, cols)):
                    store(target + i * to_col, load(source + i * from_col))

    return routine(move, source_bits, bits)


@functools.cache
def combiner(name: str, dtype: DType) -> int:
    """A mover that merges each element with the one that it would replace."""
    (load, store), element, raw = _accessors(dtype.bits), held(dtype), np.dtype(f"u{dtype.bytes(1)}").type
    decode, encode, combine = decoder(dtype), encoder(working(dtype), dtype), operation(name, working(dtype))

    def move(rows: int, cols: int, to: int, to_row: int, to_col: int, start: int, from_row: int, from_col: int) -> None:
        for row in range(rows):
            for i in range(cols):
                target = to + row * to_row + i * to_col
                old = decode(raw(load(target)).view(element))
                new = decode(raw(load(start + row * from_row + i * from_col)).view(element))
                store(target, element(encode(combine(old, new, new))).view(raw))

    return routine(move, name, dtype)


def count_up(rows: int, cols: int, to: int, to_row: int, to_col: int, start: int, from_row: int, from_col: int) -> None:
    """A mover for positions: each element is its own address."""
    for row in range(rows):
        out = at((to + row * to_row) >> 3, np.int64)
        for i in range(cols):
            out[i] = start + row * from_row + i * from_col


def copy(move: int, nest_address: int, axes: int, source: int, target: int) -> None:
    """Run a mover over a nest of SOURCE and TARGET strides, which is used up."""
    nest = table(nest_address, axes, COPY_COLUMNS)
    rank = arrange(nest, axes, True)
    col, row = (rank - 1) % axes, (rank - 2) % axes
    for axis in range(rank - 2):
        if 0 < abs(nest[axis, SOURCE]) < min(abs(nest[col, SOURCE]), abs(nest[row, SOURCE])):
            row = axis
    if nest[col, EXTENT] < min(4, nest[row, EXTENT]):
        row, col = col, row
    rows, cols = nest[row, EXTENT], nest[col, EXTENT]
    nest[row, EXTENT] = nest[col, EXTENT] = 1
    position, addresses = at(stack(axes), np.int64), at(stack(COPY_COLUMNS), np.int64)
    addresses[SOURCE], addresses[TARGET] = source, target
    to_row, to_col, from_row, from_col = nest[row, TARGET], nest[col, TARGET], nest[row, SOURCE], nest[col, SOURCE]
    while True:
        call(move, rows, cols, addresses[TARGET], to_row, to_col, addresses[SOURCE], from_row, from_col)
        if not advance(nest, rank - 1, position, addresses):
            return
