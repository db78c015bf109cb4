"""Layers that several built-in models have, each with its weights and its name."""

from __future__ import annotations

from simaccel import ops
from simaccel.frontends.weights import Weights
from simaccel.graph import Tensor, origin

CLASSES = 1000  # ImageNet's


def dense(weights: Weights, name: str, x: Tensor, features: int, biased: bool = True) -> Tensor:
    weight = weights.matrix(f"{name}.weight", (features, x.shape[-1]), x.shape[-1])
    with origin("linear", name):
        return ops.linear(x, weight, weights.random(f"{name}.bias", (features,)) if biased else None)


def layer_norm(weights: Weights, name: str, x: Tensor, epsilon: float = 1e-12) -> Tensor:
    scale, bias = weights.random(f"{name}.weight", x.shape[-1:], mean=1), weights.random(f"{name}.bias", x.shape[-1:])
    with origin("layer_norm", name):
        return ops.layer_norm(x, scale, bias, epsilon=epsilon)


def add(name: str, a: Tensor, b: Tensor) -> Tensor:
    with origin("add", name):
        return a + b


def split_heads(x: Tensor, heads: int) -> Tensor:
    """From (batch, positions, features) to (batch, heads, positions, features of a head)."""
    return x.reshape(*x.shape[:2], heads, -1).transpose(0, 2, 1, 3)


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(0, 2, 1, 3).reshape(x.shape[0], x.shape[2], -1)
