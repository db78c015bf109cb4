"""Quantised tensors, and the contraction that multiplies two of them as they are stored."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

from simaccel.dtypes import DType, as_dtype
from simaccel.errors import expect
from simaccel.graph import Tensor, as_tensor, constant, fold, operator
from simaccel.graph import primitives as p
from simaccel.graph.primitives import Shape
from simaccel.graph.tensor import PRODUCT_FORMS, apply
from simaccel.integers import ceil_div
from simaccel.ops.math import cast, positive, rint, value_at_hand, where, widen
from simaccel.ops.reductions import reduce_sum

__all__ = ["dequantize", "quantize"]


class Quantized(NamedTuple):
    """Stands for `(values - zero_point) * scale`. All have the same rank; None is a zero point of 0 or a scale of 1."""

    values: Tensor
    scale: Tensor | None
    zero_point: Tensor | None


def _aligned(x: Any, scale: Any, zero_point: Any, axis: int | None = None, block_size: int = 0) -> Quantized:
    """Shape the parameters to broadcast against `x`, in which whole blocks get an axis of their own."""
    x = as_tensor(x)
    parameters = [None if values is None else as_tensor(values) for values in (scale, zero_point)]
    if parameters[1] is not None and (zeros := value_at_hand(parameters[1])) is not None and not zeros.any():
        parameters[1] = None
    shape = x.shape
    if block_size:
        axis = x.axis(-1 if axis is None else axis)
        blocks = ceil_div(shape[axis], block_size)
        if shape[axis] % block_size == 0:
            shape = (*shape[:axis], blocks, block_size, *shape[axis + 1 :])

    def align(values: Tensor) -> Tensor:
        if values.size == 1:
            return values.reshape((1,) * len(shape))
        if axis is None:
            return values.reshape((1,) * (x.ndim - values.ndim) + values.shape)
        if not block_size:
            return values.reshape([values.size if one == x.axis(axis) else 1 for one in range(x.ndim)])
        expect(values.ndim == x.ndim and values.shape[axis] == blocks, f"{values} is not one for each block of {x}")
        outer, inner = values.shape[:axis], values.shape[axis + 1 :]
        values = values.reshape(*outer, blocks, 1, *inner)
        if shape != x.shape:
            return values
        repeated = values.broadcast_to((*outer, blocks, block_size, *inner)).reshape(*outer, -1, *inner)
        return repeated[(slice(None),) * axis + (slice(shape[axis]),)]

    return Quantized(x.reshape(shape), *(None if values is None else align(values) for values in parameters))


def _converted(parameter: Tensor, dtype: DType) -> Tensor:
    """One known number is converted ahead of time, and becomes part of the command."""
    converted = parameter.astype(dtype)
    return fold(converted) if parameter.size == 1 and value_at_hand(parameter) is not None else converted


def _is_rounded(x: Tensor) -> bool:
    """Whether `x` is a float32 sum or product, clipped or reshaped at most."""
    while isinstance(step := x.node.primitive, p.Reshape) or step in (p.Map("max", x.dtype), p.Map("min", x.dtype)):
        x = x.node.inputs[0]
    return step in (p.Map("add", DType.FLOAT32), p.Map("mul", DType.FLOAT32))


@operator
def quantize(
    x: Any,
    scale: Any,
    zero_point: Any = None,
    dtype: Any = "int8",
    *,
    axis: int | None = None,
    block_size: int = 0,
    saturate: bool = True,
) -> Tensor:
    """`x / scale`, rounded to even, plus `zero_point`, in `dtype`.

    The parameters broadcast against `x`; or they have one element for each index, or each block, of `axis`.
    """
    x, scale, dtype = as_tensor(x), positive(scale), as_dtype(dtype)
    values, scale, zero_point = _aligned(x, scale, zero_point, axis, block_size)
    if _is_rounded(x) and scale.dtype is DType.FLOAT32 and scale.size == 1 and value_at_hand(scale) is not None:
        steps = values * fold(1 / scale)  # as hardware requantises; only a tie can tell, and `x` has moved those
    else:
        steps = widen(values / scale)
    if dtype.is_integer:
        steps = rint(steps)
    if zero_point is not None:
        steps = steps + _converted(zero_point, steps.dtype)
    return cast(steps, dtype, saturate=saturate).reshape(x.shape)


@operator
def dequantize(
    x: Any, scale: Any, zero_point: Any = None, dtype: Any = None, *, axis: int | None = None, block_size: int = 0
) -> Tensor:
    """The inverse of `quantize`, in `dtype` or else the type of `scale`.

    A matmul or convolution of two such results multiplies the stored values, and scales their sums.
    """
    x, scale = as_tensor(x), positive(scale)
    dtype = scale.dtype if dtype is None else as_dtype(dtype)
    values, scale, zero_point = _aligned(x, scale, zero_point, axis, block_size)
    values = values.astype(dtype.accumulator)
    if zero_point is not None:
        values = values - _converted(zero_point, values.dtype)
    return (values * _converted(scale, values.dtype)).astype(dtype).reshape(x.shape)


@operator
def subtract_zero_point(x: Any, zero_point: Any = None, *, axis: int | None = None) -> Tensor:
    """`x - zero_point` in int32: `dequantize` with no scale, whose products are exact sums."""
    values, _, zero_point = _aligned(x, None, zero_point, axis)
    return widen(values) if zero_point is None else widen(values) - _converted(zero_point, values.dtype.accumulator)


def reshaped_parameter(parameter: Tensor, old: Shape, new: Shape) -> Tensor | None:
    """A parameter that varies along a run of axes, for its tensor in a new shape; None if no run of axes matches."""
    varying = [axis for axis, extent in enumerate(parameter.shape) if extent > 1]
    outer = math.prod(old[: min(varying, default=0)])
    shape, passed = [], 1
    for extent in new:
        shape.append(extent if outer <= passed < outer * parameter.size else 1)
        passed *= extent
    is_run = not varying or parameter.size == math.prod(old[varying[0] : varying[-1] + 1])
    starts_well = not varying or math.prod(new[: next((i for i, n in enumerate(shape) if n > 1), 0)]) == outer
    return parameter.reshape(shape) if is_run and starts_well and math.prod(shape) == parameter.size else None


def _viewed_parameter(view: p.View, parameter: Tensor, shape: Shape) -> Tensor | None:
    varying = {axis for axis, extent in enumerate(parameter.shape) if extent != 1}
    match view:
        case p.Reshape():
            return reshaped_parameter(parameter, shape, view.shape)
        case p.Permute():
            return parameter.transpose(view.order)
        case p.Slice() if varying:
            return apply(p.Slice(tuple(r if i in varying else range(1) for i, r in enumerate(view.ranges))), parameter)
        case p.Window():
            return None if varying & set(view.axes) else parameter.reshape(parameter.shape + (1,) * len(view.axes))
        case p.Pad() if view.value != 0 or any(any(view.widths[axis]) for axis in varying):
            return None
    return parameter


def _padded(pad: p.Pad, values: Tensor, zero_point: Tensor | None) -> Tensor:
    """Real zeros are stored as the zero point, which the DMA can write only if it is one known number."""
    if zero_point is None:
        return apply(pad, values)
    known = value_at_hand(zero_point)
    if known is not None and (known == known.flat[0]).all():
        return apply(p.Pad(pad.widths, known.flat[0].item()), values)
    inside = constant(True).broadcast_to([extent if any(pair) else 1 for extent, pair in zip(values.shape, pad.widths)])
    return where(apply(pad, inside), apply(pad, values), zero_point.astype(values.dtype))


def _as_quantized(x: Tensor) -> Quantized | None:
    """The stored form of a tensor that is dequantised, or is a view of one that is."""
    views = []
    while not (call := x.calls.get("dequantize") or x.calls.get("subtract_zero_point")):
        if not isinstance(x.node.primitive, p.View):
            return None
        views.append(x.node.primitive)
        x = x.node.inputs[0]
    given = call.arguments
    if given.get("block_size"):
        return None
    values, *parameters = _aligned(given["x"], given.get("scale"), given["zero_point"], given["axis"])
    for view in reversed(views):
        viewed = [None if one is None else _viewed_parameter(view, one, values.shape) for one in parameters]
        if any((before is None) != (after is None) for before, after in zip(parameters, viewed)):
            return None
        values = _padded(view, values, parameters[1]) if isinstance(view, p.Pad) else apply(view, values)
        parameters = viewed
    return Quantized(values, *parameters)


def _suit_each_other(a: Quantized, b: Quantized, contraction: p.Contract) -> bool:
    """Whether the stored values can be multiplied first, and the parameters applied to their sums."""
    for (values, *parameters), letters in ((a, contraction.left), (b, contraction.right)):
        if values.dtype.bits > 8 or (values.dtype.is_float and parameters[1] is not None):
            return False
        summed = [axis for axis, letter in enumerate(letters) if letter not in contraction.result]
        if any(parameter is not None and parameter.shape[axis] != 1 for parameter in parameters for axis in summed):
            return False
    return a.values.dtype.accumulator is b.values.dtype.accumulator


def onto_result(x: Tensor, letters: str, result: str) -> Tensor:
    """From the axes of a product's operand, in which the summed ones have extent one, to those of its result."""
    order = sorted(range(x.ndim), key=lambda axis: result.find(letters[axis]))
    return x.transpose(order).reshape([x.shape[letters.index(c)] if c in letters else 1 for c in result])


def _quantized_product(a: Quantized, b: Quantized, contraction: p.Contract) -> Tensor:
    """sum((a - za) * (b - zb)) = sum(a * b) - za * sum(b - zb) - zb * sum(a), and then the scales."""
    left, right, result = contraction.left, contraction.right, contraction.result

    spread = functools.partial(onto_result, result=result)

    def sums(x: Tensor, letters: str) -> Tensor:
        return reduce_sum(x, [axis for axis, letter in enumerate(letters) if letter not in result], keepdims=True)

    def ahead_of_time(x: Tensor) -> Tensor:
        return fold(x) if _is_from_constants(x) else x

    total = apply(contraction, a.values, b.values)
    if a.zero_point is not None:
        centred = widen(b.values) if b.zero_point is None else widen(b.values) - widen(b.zero_point)
        weights = ahead_of_time(spread(sums(centred, right), right))
        total = total - ahead_of_time(spread(widen(a.zero_point), left) * weights)
    if b.zero_point is not None:
        total = total - spread(_converted(b.zero_point, total.dtype), right) * ahead_of_time(
            spread(sums(a.values, left), left)
        )
    scales = [spread(widen(x.scale), letters) for x, letters in ((a, left), (b, right)) if x.scale is not None]
    if not scales:
        return total
    return total.astype(scales[0].dtype) * ahead_of_time(scales[0] if len(scales) == 1 else scales[0] * scales[1])


def _is_from_constants(x: Tensor) -> bool:
    """Looks a few steps back only, so that asking at every layer stays linear in the size of the graph."""
    pending = [x]
    for _ in range(64):
        node = pending.pop().node
        if isinstance(node.primitive, p.Input):
            return False
        pending.extend(node.inputs)
        if not pending:
            return True
    return False


def _product_as_stored(contraction: p.Contract, a: Tensor, b: Tensor) -> Tensor | None:
    stored_a, stored_b = _as_quantized(a), _as_quantized(b)
    if stored_a and stored_b and _suit_each_other(stored_a, stored_b, contraction):
        return _quantized_product(stored_a, stored_b, contraction).astype(a.dtype.accumulator)
    return None


PRODUCT_FORMS.append(_product_as_stored)
