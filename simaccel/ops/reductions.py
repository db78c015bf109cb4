"""Reductions. `axis` is one axis, several, or None for all. Narrow types are summed in float32 or int32."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from simaccel.dtypes import DType
from simaccel.elementwise import identity
from simaccel.errors import expect
from simaccel.graph import Tensor, as_tensor, operator
from simaccel.graph.primitives import Pad, Reduce, Running
from simaccel.graph.tensor import apply
from simaccel.ops.math import exp, float_operator, isinf, isnan, log, where, widen
from simaccel.ops.shapes import positions

__all__ = [
    "argmax", "argmin", "cumprod", "cumsum", "logsumexp", "reduce_max", "reduce_mean", "reduce_min", "reduce_prod",
    "reduce_sum",
]  # fmt: skip

Axes = int | Sequence[int] | None


def axes_of(x: Tensor, axis: Axes) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(x.ndim))
    return tuple(sorted({x.axis(one) for one in (axis if isinstance(axis, Sequence) else [axis])}))


def _dropped(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    return x if keepdims else x.reshape([extent for axis, extent in enumerate(x.shape) if axis not in axes])


def _reduce(operation: str, x: Any, axis: Axes, keepdims: bool) -> Tensor:
    x = as_tensor(x)
    axes = axes_of(x, axis)
    stays_exact = operation in ("max", "min") and not x.dtype.is_float
    result = x if stays_exact else widen(x)
    if any(x.shape[axis] != 1 for axis in axes):
        result = apply(Reduce(operation, axes), result)
    return _dropped(result.astype(x.dtype) if x.dtype.is_float else result, axes, keepdims)


@operator
def reduce_sum(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The sum. That of narrow integers is int32."""
    return _reduce("add", x, axis, keepdims)


@operator
def reduce_prod(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The product. That of narrow integers is int32."""
    return _reduce("mul", x, axis, keepdims)


@operator
def reduce_max(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The greatest element; of bools, whether any is true."""
    return _reduce("max", x, axis, keepdims)


@operator
def reduce_min(x: Any, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The least element; of bools, whether all are true."""
    return _reduce("min", x, axis, keepdims)


@float_operator
def reduce_mean(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The mean, which is a float even for integers."""
    return reduce_sum(x, axis, keepdims) / math.prod(x.shape[one] for one in axes_of(x, axis))


@float_operator
def logsumexp(x: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))`, without overflow."""
    peak = reduce_max(x, axis, keepdims=True)
    peak = where(isinf(peak), 0, peak)
    return _dropped(log(reduce_sum(exp(x - peak), axis, keepdims=True)) + peak, axes_of(x, axis), keepdims)


def _position_of(operation: str, x: Tensor, axis: int, keepdims: bool, last: bool) -> Tensor:
    length = x.shape[x.axis(axis)]
    expect(length, f"axis {axis} of {x} is empty, so it has no {operation}imum")
    hit = x == _reduce(operation, x, axis, keepdims=True)
    if x.dtype.is_float:
        hit = hit | isnan(x)
    index = positions(x.shape, axis).astype(DType.INT32 if length < 2**31 else DType.INT64)
    candidates = where(hit, index, 0 if last else length - 1)
    return _reduce("max" if last else "min", candidates, axis, keepdims).astype(DType.INT64)


@operator
def argmax(x: Any, axis: int = -1, keepdims: bool = False, *, last: bool = False) -> Tensor:
    """Where the greatest element is, as int64: the first of equals, or the `last`."""
    return _position_of("max", as_tensor(x), axis, keepdims, last)


@operator
def argmin(x: Any, axis: int = -1, keepdims: bool = False, *, last: bool = False) -> Tensor:
    """Where the least element is, as int64: the first of equals, or the `last`."""
    return _position_of("min", as_tensor(x), axis, keepdims, last)


def _running(operation: str, x: Tensor, axis: int, exclusive: bool, reverse: bool) -> Tensor:
    axis = x.axis(axis)
    before = (slice(None),) * axis
    direction = (*before, slice(None, None, -1 if reverse else 1))
    terms = x[direction]
    if exclusive and x.shape[axis]:
        widths = tuple((int(one == axis), 0) for one in range(x.ndim))
        terms = apply(Pad(widths, identity(operation, x.dtype)), terms[(*before, slice(-1))])
    result = apply(Running(operation, axis), widen(terms))
    return (result.astype(x.dtype) if x.dtype.is_float else result)[direction]


@operator
def cumsum(x: Any, axis: int = -1, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """Running sums. An `exclusive` one leaves out the element at its own place."""
    return _running("add", as_tensor(x), axis, exclusive, reverse)


@operator
def cumprod(x: Any, axis: int = -1, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """Running products. An `exclusive` one leaves out the element at its own place."""
    return _running("mul", as_tensor(x), axis, exclusive, reverse)
