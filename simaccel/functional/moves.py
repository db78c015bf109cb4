"""Kernels that move elements: a mover takes two axes, and `copy` gives one any number.

A mover's signature is (rows, cols, target, target_row, target_col, source, source_row, source_col), all in bits.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from simaccel.dtypes import DType
from simaccel.functional.arithmetic import operation
from simaccel.functional.job import EXTENT, advance, arrange
from simaccel.functional.native import at, call, helper, move_bytes, routine, stack, table
from simaccel.functional.numbers import decoder, encoder, held, working
from simaccel.jit import intrinsic, keep_loops_rolled

SOURCE, TARGET, COPY_COLUMNS = 1, 2, 3
_SIDE = 8
_STRIP = 32  # strided columns done at once, so that their cache lines stay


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


@intrinsic(prefer_literal=True)
def _transpose_square(typing: Any, bits: Any, target: Any, target_pitch: Any, source: Any, source_pitch: Any) -> Any:
    """Transposes _SIDE by _SIDE elements in vector registers. Addresses and pitches are in bits."""
    if not isinstance(bits, types.IntegerLiteral):
        return None
    vector, half = ir.VectorType(ir.IntType(bits.literal_value), _SIDE), _SIDE // 2

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def lines(start: Any, pitch: Any) -> list[Any]:
            addresses = (builder.add(start, builder.mul(pitch, pitch.type(line))) for line in range(_SIDE))
            return [
                builder.inttoptr(builder.lshr(address, pitch.type(3)), vector.as_pointer()) for address in addresses
            ]

        zips = [[first + i // 2 + i % 2 * _SIDE for i in range(_SIDE)] for first in (0, half)]
        masks = [ir.Constant(ir.VectorType(ir.IntType(32), _SIDE), order) for order in zips]
        rows = [builder.load(line, align=1) for line in lines(*values[3:])]
        for _ in range(half.bit_length()):
            rows = [builder.shuffle_vector(rows[i], rows[i + half], mask) for i in range(half) for mask in masks]
        for row, line in zip(rows, lines(*values[1:3])):
            builder.store(row, line, align=1)

    return types.none(bits, *[types.int64] * 4), emit


@functools.cache
def mover(source_bits: int, bits: int) -> int:
    """The widths differ to pack or unpack a type of under 8 bits."""
    load, store = _accessors(source_bits)[0], _accessors(bits)[1]
    element, narrowest = np.dtype(f"u{-(-bits // 8)}").type, min(source_bits, bits)
    per_byte, mask, whole = max(8 // narrowest, 1), 2 ** min(narrowest, 8) - 1, narrowest >= 8
    same, packs, unpacks = source_bits == bits, bits in (2, 4), source_bits in (2, 4)

    def move(rows: int, cols: int, to: int, to_row: int, to_col: int, start: int, from_row: int, from_col: int) -> None:
        in_bytes = (to | to_row | start | from_row | cols * narrowest) & 7 == 0
        if to_col == bits and from_col == source_bits and in_bytes and (same or packs or unpacks):
            for row in range(rows):
                target, source = (to + row * to_row) >> 3, (start + row * from_row) >> 3
                if same:
                    move_bytes(target, source, cols * bits >> 3)
                    continue
                out, values = at(target, np.uint8), at(source, np.uint8)
                for i in range(cols // per_byte):
                    byte = 0 if packs else np.int64(values[i])
                    for part in range(per_byte):
                        if packs:
                            byte |= (values[i * per_byte + part] & mask) << part * bits
                        else:
                            out[i * per_byte + part] = (byte >> part * source_bits) & mask
                    if packs:
                        out[i] = byte
        elif whole and to_col == bits and from_col == 0:
            for row in range(rows):
                repeated, value = at((to + row * to_row) >> 3, element), load(start + row * from_row)
                for i in range(cols):
                    repeated[i] = value
        elif whole and min(rows, cols) >= _SIDE and (to_col == bits == from_row or to_row == bits == from_col):
            to_pitch, from_pitch = (to_row, from_col) if to_col == bits == from_row else (to_col, from_row)
            for row in range(0, rows, _SIDE):
                for col in range(0, cols, _SIDE):
                    i, j = min(row, rows - _SIDE), min(col, cols - _SIDE)  # the last squares overlap
                    target, source = to + i * to_row + j * to_col, start + i * from_row + j * from_col
                    _transpose_square(bits, target, to_pitch, source, from_pitch)
        else:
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
    keep_loops_rolled()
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
