"""The inner kernel of matrix multiplication: a block of sums that stays in the host's vector registers.

It is written with LLVM's vector types, which compile for any processor. Rows and summed steps are reached through
tables of offsets, so a convolution reads its windows in place.
"""

from __future__ import annotations

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from simaccel.dtypes import DType
from simaccel.functional.native import routine
from simaccel.jit import intrinsic, keep_loops_rolled

_TRIPLE, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
VECTOR_BYTES = 64 if "+avx512bw" in _FEATURES else 32 if "+avx" in _FEATURES else 16
# The heights of blocks that are 1, 2, ... vectors wide. The tallest leave a few registers for the operands.
_HEIGHTS: tuple[tuple[int, ...], ...] = ((1, 8), (1, 4, 8), (2, 8), (1, 3, 6))
if _TRIPLE.startswith("x86") and VECTOR_BYTES < 64:
    _HEIGHTS = ((1, 8), (1, 3, 6))
PANEL_BYTES = VECTOR_BYTES * len(_HEIGHTS)
TALLEST = 8
# The host's instructions, if it has them, that multiply the halves or the bytes of two words and add the products.
HALF_PRODUCT = "avx512.pmaddw.d.512" if VECTOR_BYTES == 64 else "avx2.pmadd.wd" if "+avx2" in _FEATURES else None
_VNNI = "+avx512vnni" if VECTOR_BYTES == 64 else "+avxvnni"
BYTE_PRODUCT = f"avx512.vpdpbusd.{8 * VECTOR_BYTES}" if _VNNI in _FEATURES.split(",") else None

Parts = tuple[DType, DType]  # the narrow types that the words of `a` and `b` hold

_WORD, _INDEX = ir.IntType(64), ir.IntType(32)


def _flips(parts: Parts | None) -> bool:
    """BYTE_PRODUCT takes one signed operand and one unsigned. If both are alike, flipping the top bits of `a` makes it
    the other kind and moves it by 128. What that adds to the sums is worked out as one more row."""
    return parts is not None and parts[0] is parts[1] and parts[0].bits == 8


class _Block:
    """Emits the code of one block."""

    def __init__(self, builder: ir.IRBuilder, dtype: DType, parts: Parts | None) -> None:
        self.builder, self.dtype, self.parts, self.lanes = builder, dtype, parts, 8 * VECTOR_BYTES // dtype.bits
        floats = {32: ir.FloatType(), 64: ir.DoubleType()}
        self.element = floats[dtype.bits] if dtype.is_float else ir.IntType(dtype.bits)
        self.vector = ir.VectorType(self.element, self.lanes)
        self.suffix = f"v{self.lanes}{'f' if dtype.is_float else 'i'}{dtype.bits}"

    def call(self, name: str, result: ir.Type, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), arguments)

    def pointer(self, base: Any, offset: Any, kind: ir.Type) -> Any:
        return self.builder.bitcast(self.builder.gep(base, [offset]), kind.as_pointer())

    def load(self, base: Any, offset: Any, kind: ir.Type) -> Any:
        return self.builder.load(self.pointer(base, offset, kind), align=1)

    def entry(self, offsets: Any, index: Any) -> Any:
        return self.load(offsets, self.builder.shl(index, _WORD(3)), _WORD)

    def repeat(self, scalar: Any) -> Any:
        empty = ir.Constant(ir.VectorType(scalar.type, self.lanes), ir.Undefined)
        first = ir.Constant(ir.VectorType(_INDEX, self.lanes), None)
        return self.builder.shuffle_vector(self.builder.insert_element(empty, scalar, _INDEX(0)), empty, first)

    def multiply_add(self, a: Any, b: Any, total: Any) -> Any:
        if self.dtype.is_float:
            return self.call(f"llvm.fmuladd.{self.suffix}", self.vector, a, b, total)
        if self.parts and self.parts[1].bits == 8:
            unsigned, signed = (a, b) if self.parts[1] is DType.INT8 else (b, a)
            return self.call(f"llvm.x86.{BYTE_PRODUCT}", self.vector, total, unsigned, signed)
        if self.parts:
            halves = (self.builder.bitcast(x, ir.VectorType(ir.IntType(16), 2 * self.lanes)) for x in (a, b))
            return self.builder.add(total, self.call(f"llvm.x86.{HALF_PRODUCT}", self.vector, *halves))
        return self.builder.add(total, self.builder.mul(a, b))

    def emit(self, height: int, width: int, paired: bool, arguments: list[Any]) -> None:
        builder, zero = self.builder, ir.Constant(self.vector, None)
        a, a_rows, a_steps, b, b_steps, c, c_rows = (builder.inttoptr(x, cgutils.voidptr_t) for x in arguments[:7])
        rows, lanes, steps, accumulate = arguments[7:]
        starts = [builder.gep(a, [self.entry(a_rows, _WORD(row))]) for row in range(height)]
        offsets = [_WORD(VECTOR_BYTES * column) for column in range(width)]
        sums = [[cgutils.alloca_once_value(builder, zero) for _ in offsets] for _ in starts]
        # 0x80 in each byte. Adding what is always zero hides the constant, on which LLVM 22 never stops optimising.
        top_bits = builder.add(builder.trunc(builder.lshr(accumulate, _WORD(60)), _INDEX), _INDEX(-0x7F7F7F80))
        flip = self.repeat(top_bits) if _flips(self.parts) else None
        excess = [cgutils.alloca_once_value(builder, zero) for _ in offsets] if flip else []
        with cgutils.for_range(builder, steps) as loop:
            a_step, b_row = self.entry(a_steps, loop.index), builder.gep(b, [self.entry(b_steps, loop.index)])
            rights = [self.load(b_row, offset, self.vector) for offset in offsets]
            for right, total in zip(rights, excess):
                builder.store(self.multiply_add(flip, right, builder.load(total)), total)
            for start, totals in zip(starts, sums):
                if paired:
                    lefts = [self.load(builder.gep(start, [a_step]), offset, self.vector) for offset in offsets]
                else:
                    shared = self.repeat(self.load(start, a_step, self.element))
                    lefts = [builder.xor(shared, flip) if flip else shared] * width
                for left, right, total in zip(lefts, rights, totals):
                    builder.store(self.multiply_add(left, right, builder.load(total)), total)
        for totals in sums:
            for total, extra in zip(totals, excess):
                builder.store(builder.sub(builder.load(total), builder.load(extra)), total)

        last_lanes = range((width - 1) * self.lanes, width * self.lanes)
        numbers = ir.Constant(ir.VectorType(_INDEX, self.lanes), list(last_lanes))
        ragged = builder.icmp_signed("<", numbers, self.repeat(builder.trunc(lanes, _INDEX)))
        masks = [ir.Constant(ragged.type, [1] * self.lanes)] * (width - 1) + [ragged]
        resumes = builder.icmp_signed("!=", accumulate, _WORD(0))
        add = builder.fadd if self.dtype.is_float else builder.add
        for row, totals in enumerate(sums):
            with builder.if_then(builder.icmp_signed("<", _WORD(row), rows), likely=True):
                c_row = builder.gep(c, [self.entry(c_rows, _WORD(row))])
                places = [self.pointer(c_row, offset, self.vector) for offset in offsets]
                with builder.if_then(resumes):
                    for place, mask, total in zip(places, masks, totals):
                        old = self.call(f"llvm.masked.load.{self.suffix}.p0", self.vector, place, _INDEX(1), mask, zero)
                        builder.store(add(old, builder.load(total)), total)
                for place, mask, total in zip(places, masks, totals):
                    name = f"llvm.masked.store.{self.suffix}.p0"
                    self.call(name, ir.VoidType(), builder.load(total), place, _INDEX(1), mask)


def _block(dtype: DType, paired: bool, parts: Parts | None) -> Any:
    @intrinsic
    def block(typing: Any, arguments: Any) -> Any:
        """Multiplies with the block that suits the rows and lanes left, and returns its height."""

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            words, writer = cgutils.unpack_tuple(builder, values[0]), _Block(builder, dtype, parts)
            rows, lanes = words[7:9]
            done = cgutils.alloca_once_value(builder, _WORD(0))
            vectors = builder.udiv(builder.add(lanes, _WORD(writer.lanes - 1)), _WORD(writer.lanes))
            for width, (*lower_heights, tallest) in enumerate(_HEIGHTS, 1):
                heights = *lower_heights, tallest - (_flips(parts) and width > len(_HEIGHTS) // 2)
                for lower, height in zip((0, *heights), heights):
                    enough = builder.icmp_signed("<=", rows, _WORD(height if height < heights[-1] else 2**62))
                    suits = builder.and_(enough, builder.icmp_signed(">", rows, _WORD(lower)))
                    with builder.if_then(builder.and_(suits, builder.icmp_signed("==", vectors, _WORD(width)))):
                        writer.emit(height, width, paired, words)
                        builder.store(_WORD(height), done)
            return builder.load(done)

        return types.int64(arguments), emit

    return block


@functools.cache
def panel(dtype: DType, paired: bool, parts: Parts | None) -> int:
    """A kernel for all rows of up to PANEL_BYTES of lanes. Addresses and offsets are in bytes.

    Lanes are adjacent in `b` and `c`. In `a` they are adjacent too if `paired`, and otherwise share one element.
    The table `a_rows` must go on for TALLEST entries past the last row.
    """
    block = _block(dtype, paired, parts)

    def multiply(
        a: int,
        a_rows: int,
        a_steps: int,
        b: int,
        b_steps: int,
        c: int,
        c_rows: int,
        rows: int,
        lanes: int,
        steps: int,
        accumulate: int,
    ) -> None:
        keep_loops_rolled()
        row = 0
        while row < rows:
            row += block(
                (a, a_rows + 8 * row, a_steps, b, b_steps, c, c_rows + 8 * row, rows - row, lanes, steps, accumulate)
            )

    return routine(multiply, dtype, paired, *(parts or ()))
