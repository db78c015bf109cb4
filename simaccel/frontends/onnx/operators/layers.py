"""Matrix products, convolutions, pooling and normalisations."""

from __future__ import annotations

import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from simaccel import ops
from simaccel.errors import UnsupportedError, expect
from simaccel.frontends.onnx.registry import OnnxNode, onnx_operator
from simaccel.frontends.onnx.types import onnx_dtype
from simaccel.graph import Tensor
from simaccel.graph.tensor import product
from simaccel.ops.math import widen
from simaccel.ops.pooling import Sweep, slide, sweeps
from simaccel.ops.shapes import positions


@onnx_operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@onnx_operator("Gemm")
def gemm(
    a: Tensor, b: Tensor, c: Any = None, *, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Tensor:
    rows = string.ascii_uppercase[: a.ndim - 1]
    left = f"{rows[:-1]}k{rows[-1:]}" if transA else f"{rows}k"
    total = product(f"{left},{'nk' if transB else 'kn'}->{rows}n", a, b)
    total = total if alpha == 1 else total * alpha
    if c is not None and beta:
        total = total + (c if beta == 1 else widen(c) * beta).broadcast_to(total.shape)
    return total.astype(a.dtype)


@onnx_operator("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return ops.einsum(equation, *operands).astype(operands[0].dtype)


def padding_of(pads: Sequence[int] | None, auto_pad: str = "NOTSET") -> Any:
    if auto_pad not in ("NOTSET", ""):
        return {"VALID": "valid", "SAME_UPPER": "same"}.get(auto_pad, auto_pad.lower())
    return list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True)) if pads else 0


def _expect_kernel(weight: Tensor, kernel_shape: Sequence[int] | None) -> None:
    fits = not kernel_shape or tuple(kernel_shape) == weight.shape[2:]
    expect(fits, f"kernel_shape {kernel_shape} is not that of the weight {weight}")


@onnx_operator("Conv")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = 1,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = 1,
) -> Tensor:
    _expect_kernel(weight, kernel_shape)
    return ops.conv(
        x, weight, bias, stride=strides, padding=padding_of(pads, auto_pad), dilation=dilations, groups=group
    )


@onnx_operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = 1,
    group: int = 1,
    kernel_shape: Any = None,
    output_padding: Any = 0,
    output_shape: Any = None,
    pads: Any = None,
    strides: Any = 1,
) -> Tensor:
    _expect_kernel(weight, kernel_shape)
    padding = padding_of(pads, auto_pad)
    if output_shape or auto_pad.startswith("SAME"):
        space, kernel = np.array(x.shape[2:]), np.array(weight.shape[2:])
        whole = (space - 1) * strides + (kernel - 1) * dilations + 1 + output_padding
        excess = whole - (output_shape[-len(space) :] if output_shape else np.minimum(space * strides, whole))
        before = np.maximum(excess // 2 if auto_pad == "SAME_UPPER" else excess - excess // 2, 0)
        padding = list(zip(before.tolist(), (excess - before).tolist()))
    return ops.conv_transpose(
        x,
        weight,
        bias,
        stride=strides,
        padding=0 if padding == "valid" else padding,
        output_padding=output_padding,
        dilation=dilations,
        groups=group,
    )


def _indices_of_maxima(x: Tensor, along: list[Sweep], maxima: Tensor, column_major: bool) -> Tensor:
    """Where each window's first maximum lies in the flattened `x`."""
    inside = slide(x, along)
    taps = range(x.ndim, inside.ndim)
    hit = inside == maxima.reshape(maxima.shape + (1,) * len(along))
    place: Any = 0
    for axis, sweep in enumerate(along, 2):
        own = positions(inside.shape, axis) * sweep.stride + positions(inside.shape, axis + len(along)) * sweep.dilation
        own = own - sweep.before
        hit, place = hit & (own >= 0) & (own < sweep.extent), place * sweep.extent + own
    space = x.shape[2:]
    first: Any = ops.reduce_min(ops.where(hit, place, math.prod(space) - 1), taps)
    if column_major:
        first = sum(first // math.prod(space[i + 1 :]) % space[i] * math.prod(space[:i]) for i in range(len(space)))
    return (positions(first.shape, 0) * x.shape[1] + positions(first.shape, 1)) * math.prod(space) + first


@onnx_operator("MaxPool", "AveragePool", "LpPool")
def pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Any = 1,
    p: int = 2,
    pads: Any = None,
    storage_order: int = 0,
    strides: Any = 1,
    node: OnnxNode,
) -> list[Tensor]:
    geometry = kernel_shape, strides, padding_of(pads, auto_pad), dilations, bool(ceil_mode)
    along = sweeps(x.shape[2:], *geometry)
    if node.op_type == "AveragePool":
        # PyTorch, which has no dilated average, and onnxruntime leave the overhang out; ONNX's own reference counts it.
        if count_include_pad and any(sweep.overhang and sweep.dilation > 1 for sweep in along):
            raise UnsupportedError("runtimes differ on the divisor of a dilated window that overhangs the padding")
        return [ops.avg_pool(x, *geometry, count_padding=bool(count_include_pad))]
    if node.op_type == "LpPool":
        taps = slide(x, [sweep.trimmed() for sweep in along])
        return [_norm(taps, p, range(-len(along), 0), keepdims=False).astype(x.dtype)]
    maxima = ops.max_pool(x, *geometry)
    return [maxima, _indices_of_maxima(x, along, maxima, bool(storage_order))] if any(node.outputs[1:]) else [maxima]


onnx_operator("GlobalAveragePool")(ops.global_avg_pool)
onnx_operator("GlobalMaxPool")(ops.global_max_pool)


def _norm(x: Tensor, p: int, axis: Any, keepdims: bool = True) -> Tensor:
    if p == 1:
        return ops.reduce_sum(abs(widen(x)), axis, keepdims)
    return ops.power(ops.reduce_sum(ops.power(abs(widen(x)), p), axis, keepdims), 1 / p)


@onnx_operator("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return _norm(x, p, range(2, x.ndim)).astype(x.dtype)


@onnx_operator("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    norm = _norm(x, p, axis)
    return (x / ops.where(norm == 0, 1, norm)).astype(x.dtype)


@onnx_operator("BatchNormalization")
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Tensor:
    if training_mode or not spatial:
        raise UnsupportedError("only inference, with statistics for each channel, is supported")
    return ops.batch_norm(x, scale, bias, mean, variance, epsilon)


onnx_operator("InstanceNormalization")(ops.instance_norm)
onnx_operator("LRN")(ops.local_response_norm)


@onnx_operator("GroupNormalization")
def group_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    # Before opset 21 there is one scale and bias for each group.
    scale, bias = (v[:, None].broadcast_to((v.size, x.shape[1] // v.size)).reshape(-1) for v in (scale, bias))
    return ops.group_norm(x, num_groups, scale, bias, epsilon)


@onnx_operator("LayerNormalization")
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    node: OnnxNode,
) -> list[Tensor]:
    axes = range(x.axis(axis), x.ndim)
    results = [ops.layer_norm(x, scale, bias, axes, epsilon)]
    if any(node.outputs[1:]):
        mean = ops.reduce_mean(widen(x), axes, keepdims=True)
        inverse_deviation = ops.rsqrt(ops.reduce_mean(ops.power(x - mean, 2), axes, keepdims=True) + epsilon)
        results += [statistic.astype(onnx_dtype(stash_type)) for statistic in (mean, inverse_deviation)]
    return results


@onnx_operator("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return ops.rms_norm(x, scale, range(x.axis(axis), x.ndim), epsilon).astype(scale.dtype)
