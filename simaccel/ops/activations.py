"""Activation functions."""

from __future__ import annotations

import math
from typing import Any

from simaccel.graph import Tensor, as_tensor, operator
from simaccel.ops.math import clip, erf, exp, expm1, float_operator, log1p, maximum, tanh, where
from simaccel.ops.reductions import reduce_max, reduce_sum

__all__ = [
    "elu", "gelu", "hard_sigmoid", "hard_swish", "hard_tanh", "leaky_relu", "log_softmax", "mish", "relu", "relu6",
    "selu", "sigmoid", "silu", "softmax", "softplus",
]  # fmt: skip


@operator
def relu(x: Any) -> Tensor:
    """`max(x, 0)`."""
    return maximum(x, 0)


@operator
def relu6(x: Any) -> Tensor:
    """`x`, clipped to 0..6."""
    return clip(x, 0, 6)


@operator
def hard_tanh(x: Any, low: float = -1, high: float = 1) -> Tensor:
    """`x`, clipped to `low`..`high`."""
    return clip(x, low, high)


@operator
def leaky_relu(x: Any, slope: Any = 0.01) -> Tensor:
    """`x`, times `slope` where it is negative. With a tensor of slopes, this is PReLU."""
    x = as_tensor(x)
    return where(x < 0, x * slope, x)


@float_operator
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """`x`, or `alpha * (exp(x) - 1)` where it is negative."""
    return where(x < 0, alpha * expm1(x), x)


@float_operator
def selu(x: Tensor, alpha: float = 1.6732632423543772, scale: float = 1.0507009873554805) -> Tensor:
    """`scale * elu(x, alpha)`."""
    return scale * elu(x, alpha)


@float_operator
def sigmoid(x: Tensor) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return 1 / (1 + exp(-x))


@float_operator
def hard_sigmoid(x: Tensor, alpha: float = 1 / 6, beta: float = 0.5) -> Tensor:
    """`alpha * x + beta`, clipped to 0..1."""
    return clip(x * alpha + beta, 0, 1)


@float_operator
def hard_swish(x: Tensor) -> Tensor:
    """`x * hard_sigmoid(x)`."""
    return x * hard_sigmoid(x)


@float_operator
def silu(x: Tensor) -> Tensor:
    """`x * sigmoid(x)`, also called swish."""
    return x / (1 + exp(-x))


@float_operator
def gelu(x: Tensor, approximate: bool = False) -> Tensor:
    """`x` times its normal probability, or the `approximate` form with tanh."""
    if approximate:
        factor = math.sqrt(2 / math.pi)
        return 0.5 * x * (1 + tanh(x * (factor + factor * 0.044715 * (x * x))))
    return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))


@float_operator
def softplus(x: Tensor) -> Tensor:
    """`log(1 + exp(x))`, without overflow."""
    return relu(x) + log1p(exp(-abs(x)))


@float_operator
def mish(x: Tensor) -> Tensor:
    """`x * tanh(softplus(x))`."""
    return x * tanh(softplus(x))


@float_operator
def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """`exp(x)`, scaled to sum to one along `axis`."""
    powers = exp(x - reduce_max(x, axis, keepdims=True))
    return powers / reduce_sum(powers, axis, keepdims=True)


@float_operator
def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """`log(softmax(x))`, without underflow, and precise even where one probability is nearly one."""
    shifted = x - reduce_max(x, axis, keepdims=True)
    is_peak = shifted == 0
    other_peaks = reduce_sum(is_peak.astype(x.dtype), axis, keepdims=True) - 1
    return shifted - log1p(reduce_sum(where(is_peak, 0, exp(shifted)), axis, keepdims=True) + other_peaks)
