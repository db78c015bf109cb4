"""SMAUG's operator types, with its layouts and defaults. `OPERATORS` has all 29 under its names.

Images and their weights are laid out alike: NCHW or NHWC. An `activation` is a function, such as `relu`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from simaccel.errors import expect
from simaccel.graph import Tensor, as_tensor
from simaccel.ops import activations, math, pooling, shapes
from simaccel.ops.assembling import pad, repeat
from simaccel.ops.convolution import conv
from simaccel.ops.linear import linear
from simaccel.ops.normalization import per_channel
from simaccel.ops.switching import merge, switch

Activation = Callable[[Tensor], Tensor] | None

lrelu = functools.partial(activations.leaky_relu, slope=0.2)
elu = functools.partial(activations.elu, alpha=0.1)
selu = functools.partial(activations.selu, alpha=1.6733, scale=1.0507)


def _activated(x: Tensor, activation: Activation) -> Tensor:
    return x if activation is None else activation(x)


def convolution(
    x: Any,
    weights: Any,
    stride: int | Sequence[int] = 1,
    padding: str = "same",
    activation: Activation = None,
    layout: str = "NCHW",
    groups: int = 1,
) -> Tensor:
    """A 2-D convolution. `same` padding totals the kernel less one at any stride, the larger half first."""
    expect(padding in ("same", "valid"), f"padding is same or valid, not {padding!r}")
    x, weights = shapes.reorder(x, layout, "NCHW"), shapes.reorder(weights, layout, "NCHW")
    widths = [(size // 2, (size - 1) // 2) if padding == "same" else (0, 0) for size in weights.shape[2:]]
    result = _activated(conv(x, weights, stride=stride, padding=widths, groups=groups), activation)
    return shapes.reorder(result, "NCHW", layout)


def depthwise_convolution(
    x: Any,
    weights: Any,
    stride: int | Sequence[int] = 1,
    padding: str = "same",
    activation: Activation = None,
    layout: str = "NCHW",
) -> Tensor:
    """`convolution` of each channel with its own kernel. The weights are one image, with as many channels as `x`."""
    kernels = shapes.reorder(weights, layout, "NCHW")
    expect(kernels.shape[0] == 1, f"depthwise weights are one image, not {as_tensor(weights)}")
    filters = shapes.reorder(kernels.transpose(1, 0, 2, 3), "NCHW", layout)
    return convolution(x, filters, stride, padding, activation, layout, groups=kernels.shape[1])


def inner_product(x: Any, weights: Any, activation: Activation = None, weights_layout: str = "NC") -> Tensor:
    """`x`, flattened after its first axis, times weights of (outputs, inputs) or, as `CN`, (inputs, outputs)."""
    return _activated(linear(shapes.flatten(x), shapes.reorder(weights, weights_layout, "NC")), activation)


def max_pooling(x: Any, size: int | Sequence[int], stride: int | Sequence[int], layout: str = "NCHW") -> Tensor:
    """The greatest element of each window, with no padding."""
    return shapes.reorder(pooling.max_pool(shapes.reorder(x, layout, "NCHW"), size, stride), "NCHW", layout)


def average_pooling(x: Any, size: int | Sequence[int], stride: int | Sequence[int], layout: str = "NCHW") -> Tensor:
    """The mean of each window, with no padding."""
    return shapes.reorder(pooling.avg_pool(shapes.reorder(x, layout, "NCHW"), size, stride), "NCHW", layout)


def batch_norm(
    x: Any,
    mean: Any,
    inverse_deviation: Any,
    gamma: Any,
    beta: Any,
    activation: Activation = None,
    layout: str = "NCHW",
) -> Tensor:
    """Batch normalisation of an image or a matrix, given `1 / sqrt(variance + epsilon)`."""
    x = as_tensor(x)
    source, target = ("NC", "NC") if x.ndim == 2 else (layout, "NCHW")
    x = shapes.reorder(x, source, target)
    mean, inverse_deviation, gamma, beta = (per_channel(values, x) for values in (mean, inverse_deviation, gamma, beta))
    result = ((math.widen(x) - mean) * inverse_deviation * gamma + beta).astype(x.dtype)
    return shapes.reorder(_activated(result, activation), target, source)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Data": as_tensor,
    "Convolution3d": convolution,
    "ConvolutionDepthwise": depthwise_convolution,
    "InnerProduct": inner_product,
    "MaxPooling": max_pooling,
    "AveragePooling": average_pooling,
    "BatchNorm": batch_norm,
    "ReLU": activations.relu,
    "LReLU": lrelu,
    "ELU": elu,
    "SELU": selu,
    "Tanh": math.tanh,
    "HardTanh": activations.hard_tanh,
    "Sigmoid": activations.sigmoid,
    "Softmax": activations.softmax,
    "EltwiseAdd": math.add,
    "EltwiseMul": math.multiply,
    "Less": math.less,
    "LessEqual": math.less_equal,
    "Greater": math.greater,
    "GreaterEqual": math.greater_equal,
    "Reorder": shapes.reorder,
    "Concat": shapes.concat,
    "Split": shapes.split,
    "Reshape": shapes.reshape,
    "Repeat": repeat,
    "Padding": pad,
    "Switch": switch,
    "Merge": merge,
}
