"""Work on weights ahead of time: folding batch norm into them, and compressing sparse ones."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from simaccel.compiler.indexing import Axis
from simaccel.compiler.layout import aligned
from simaccel.compiler.nest import Kind, Nest, Value
from simaccel.dtypes import DType


def _combined(operation: np.ufunc, larger: Value, smaller: Value) -> Value:
    first, second, axes, own = larger.data, smaller.data, larger.axes, smaller.axes
    assert first is not None and second is not None
    return replace(larger, data=lambda: operation(first(), aligned(second, own, axes)))


def fold_scales(nest: Nest) -> None:
    """Move constant factors after a contraction into its weights, and gather constant terms into one bias."""
    values = nest.values()
    readers = Counter(argument for value in values for argument in value.arguments)

    def split(value: Value, operation: str) -> tuple[Value, Value] | None:
        """The other argument and the constant of `x + constant` or `x * constant`."""
        if value.kind is not Kind.MAP or value.operation != operation or value.dtype is not DType.FLOAT32:
            return None
        x, constant = (argument.resolved for argument in value.arguments)
        x, constant = (constant, x) if x.kind is Kind.PACKED else (x, constant)
        return (x, constant) if constant.kind is Kind.PACKED and readers[x] == 1 else None

    def covers(constant: Value, other: Value) -> bool:
        return constant.kind is Kind.PACKED and constant.dtype is other.dtype and {*other.axes} <= {*constant.axes}

    for value in values:
        if scaled := split(value, "mul"):
            x, factor = scaled
            biased = split(x, "add")
            product = biased[0] if biased else x
            if product.kind is not Kind.CONTRACT or not covers(product.arguments[1], factor):
                continue
            if any(axis in factor.axes for axis in product.over) or (biased and not covers(biased[1], factor)):
                continue
            product.arguments[1] = _combined(np.multiply, product.arguments[1], factor)
            if biased:
                x.arguments = [product, _combined(np.multiply, biased[1], factor)]
        elif (shifted := split(value, "add")) and (biased := split(shifted[0], "add")):
            x, term = shifted
            if biased[0].kind is not Kind.CONTRACT or not covers(biased[1], term):
                continue
            x.arguments = [biased[0], _combined(np.add, biased[1], term)]
        else:
            continue
        value.become(Kind.SAME, "", x)
        readers[x] = readers[value]


def drop_widening(nest: Nest) -> None:
    """The matrix unit widens its operands as it reads them, so an exact cast before it needs no vector work."""
    for product in (value for value in nest.values() if value.kind is Kind.CONTRACT):
        for side, operand in enumerate(product.arguments):
            if operand.kind is Kind.MAP and operand.operation == "cast":
                narrow, wide, other = operand.arguments[0], operand.dtype, product.arguments[1 - side].dtype
                exact = narrow.dtype.bits <= 8 < wide.bits if wide.is_float else narrow.dtype.bits < 8 <= wide.bits
                exact &= narrow.dtype is not DType.BOOL and (wide.is_float or narrow.dtype.kind == wide.kind)
                exact |= wide is DType.FLOAT32 and narrow.dtype in (DType.FLOAT16, DType.BFLOAT16)
                # The other operand keeps the rate that of the wide type.
                if exact and other is wide and narrow.dtype is not DType.FLOAT8_E8M0FNU:
                    product.arguments[side] = narrow


def group_sparse_axis(nest: Nest, supported: Sequence[tuple[int, int]]) -> bool:
    """Split off each sparse contraction's groups as an axis. Tells whether any must run dense instead."""
    dense = False
    for product in (value for value in nest.values() if value.kind is Kind.CONTRACT and value.sparsity):
        assert product.sparsity is not None
        weights, size = product.arguments[1], product.sparsity[1]
        last = product.over[-1].leaves()[-1] if product.over else Axis(1)
        stored = weights.kind is Kind.LOAD and weights.storage and weights.storage.data and weights.index.is_plain
        if product.sparsity not in supported or not stored or last.extent % size or last not in weights.index.axes:
            product.sparsity, dense = None, True
            continue
        group = last if last.extent == size else last.split(size)[1]
        group.whole = group.ordered = True
    return dense


def compress(weights: Value, group: Axis, kept: Axis) -> tuple[Value, Value]:
    """The weights that are kept in each group, and their places in it, over `kept` in place of `group`."""
    data, own = weights.data, weights.axes
    assert data is not None
    axis = own.index(group)

    def places(dense: np.ndarray) -> np.ndarray:
        return np.sort(np.argsort(dense == 0, axis, kind="stable").take(range(kept.extent), axis), axis)

    def values() -> np.ndarray:
        dense = aligned(data, own, own)
        return np.take_along_axis(dense, places(dense), axis)

    dtype = next(dtype for dtype in (DType.UINT2, DType.UINT4, DType.UINT8) if group.extent <= 2**dtype.bits)
    axes = [kept if other is group else other for other in own]
    metadata = replace(
        weights, axes=axes, dtype=dtype, data=lambda: places(aligned(data, own, own)).astype(dtype.numpy)
    )
    return replace(weights, axes=axes, data=values), metadata
