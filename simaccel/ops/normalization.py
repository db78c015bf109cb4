"""Normalisations. Where there are channels, they are axis 1."""

from __future__ import annotations

from typing import Any

from simaccel.errors import expect
from simaccel.graph import Tensor, as_tensor, fold
from simaccel.ops.math import float_operator, positive, rsqrt
from simaccel.ops.pooling import slide, sweeps
from simaccel.ops.reductions import Axes, reduce_mean, reduce_sum

__all__ = ["batch_norm", "group_norm", "instance_norm", "layer_norm", "local_response_norm", "rms_norm"]


def per_channel(values: Any, x: Tensor) -> Any:
    """A vector in the shape that broadcasts along the channels of `x`."""
    return None if values is None else as_tensor(values).reshape(-1, *[1] * (x.ndim - 2))


def _affine(x: Tensor, scale: Any, bias: Any) -> Tensor:
    x = x if scale is None else x * scale
    return x if bias is None else x + bias


@float_operator
def batch_norm(x: Tensor, scale: Any, bias: Any, mean: Any, variance: Any, epsilon: float = 1e-5) -> Tensor:
    """Batch normalisation with stored statistics. Constant ones are combined ahead of time."""
    scale, bias, mean, variance = parameters = [as_tensor(values) for values in (scale, bias, mean, variance)]
    factor = scale.astype(x.dtype) * rsqrt(positive(variance).astype(x.dtype) + epsilon)
    shift = bias.astype(x.dtype) - mean.astype(x.dtype) * factor
    factor, shift = per_channel(factor, x), per_channel(shift, x)
    if all(values.is_constant for values in parameters):
        factor, shift = fold(factor), fold(shift)
    return x * factor + shift


@float_operator
def rms_norm(x: Tensor, scale: Any = None, axis: Axes = -1, epsilon: float = 1e-5) -> Tensor:
    """`x` over its root mean square along `axis`, times `scale`."""
    return _affine(x * rsqrt(reduce_mean(x * x, axis, keepdims=True) + epsilon), scale, None)


@float_operator
def layer_norm(x: Tensor, scale: Any = None, bias: Any = None, axis: Axes = -1, epsilon: float = 1e-5) -> Tensor:
    """`x` with mean 0 and variance 1 along `axis`, times `scale`, plus `bias`."""
    centred = x - reduce_mean(x, axis, keepdims=True)
    return _affine(centred * rsqrt(reduce_mean(centred * centred, axis, keepdims=True) + epsilon), scale, bias)


@float_operator
def group_norm(x: Tensor, groups: int, scale: Any = None, bias: Any = None, epsilon: float = 1e-5) -> Tensor:
    """Normalises each of `groups` of channels in each sample; then a `scale` and `bias` for each channel."""
    expect(x.ndim > 1 and groups > 0 and x.shape[1] % groups == 0, f"{x} does not have {groups} groups of channels")
    grouped = x.reshape(x.shape[0], groups, x.shape[1] // groups, *x.shape[2:])
    scale, bias = (
        None if v is None else per_channel(v, x).reshape(groups, -1, *[1] * (x.ndim - 2)) for v in (scale, bias)
    )
    axes = range(2, grouped.ndim)
    mean = reduce_mean(grouped, axes, keepdims=True)
    centred = grouped - mean
    factor = _affine(rsqrt(reduce_mean(centred * centred, axes, keepdims=True) + epsilon), scale, None)
    # A group seldom fits on chip, and subtracting again costs less than storing `centred`.
    return _affine(grouped - mean, factor, bias).reshape(x.shape)


@float_operator
def instance_norm(x: Tensor, scale: Any = None, bias: Any = None, epsilon: float = 1e-5) -> Tensor:
    """Normalises each channel of each sample; then a `scale` and `bias` for each channel."""
    expect(x.ndim > 1, f"{x} has no channels")
    return group_norm(x, max(x.shape[1], 1), scale, bias, epsilon)


@float_operator
def local_response_norm(x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    """`x / (bias + alpha * mean(x ** 2)) ** beta`, with the mean over `size` neighbouring channels."""
    near = slide(x, sweeps(x.shape[1:2], size, 1, "same", 1), first_axis=1)
    return x * (bias + alpha / size * reduce_sum(near * near, -1)) ** -beta
