"""Quantised operators: the QDQ pair, the QOperator and Integer forms, and those that onnxruntime's quantiser adds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from simaccel import ops
from simaccel.dtypes import DType
from simaccel.errors import expect
from simaccel.frontends.onnx.operators import layers
from simaccel.frontends.onnx.registry import CONTRIB, OnnxNode, bindings, onnx_operator
from simaccel.frontends.onnx.types import onnx_dtype
from simaccel.graph import Tensor, fold
from simaccel.ops.math import widen
from simaccel.ops.quantization import subtract_zero_point


@onnx_operator("QuantizeLinear")
@onnx_operator("QuantizeLinear", domain=CONTRIB)
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
    node: OnnxNode,
) -> Tensor:
    dtype = onnx_dtype(output_dtype) if output_dtype else DType.UINT8 if zero_point is None else zero_point.dtype
    if precision:
        x, scale = x.astype(onnx_dtype(precision)), scale.astype(onnx_dtype(precision))
    elif node.opset < 23:  # from then on, the standard rounds the quotient to the scale's type
        scale = fold(widen(scale)) if scale.is_constant and scale.size == 1 else widen(scale)
    clips = bool(saturate) or not dtype.is_float
    return ops.quantize(x, scale, zero_point, dtype, axis=axis, block_size=block_size, saturate=clips)


@onnx_operator("DequantizeLinear")
@onnx_operator("DequantizeLinear", domain=CONTRIB)
def dequantize_linear(
    x: Tensor, scale: Tensor, zero_point: Any = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Tensor:
    dtype = onnx_dtype(output_dtype) if output_dtype else None
    return ops.dequantize(x, scale, zero_point, dtype, axis=axis, block_size=block_size)


@onnx_operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> list[Tensor]:
    low, high = ops.minimum(ops.reduce_min(x), 0), ops.maximum(ops.reduce_max(x), 0)
    scale = ops.where(high == low, 1, (high - low) / 255)
    zero_point = ops.quantize(-low, scale, dtype=DType.UINT8)
    return [ops.quantize(x, scale, zero_point, DType.UINT8), scale, zero_point]


def _rows(parameter: Tensor | None) -> Tensor | None:
    """A vector that belongs to a left operand has an element for each row."""
    return parameter[:, None] if parameter is not None and parameter.ndim == 1 and parameter.size > 1 else parameter


def _requantize(real: Tensor, scale: Tensor, zero_point: Tensor | None, like: Tensor) -> Tensor:
    return ops.quantize(real, widen(scale), zero_point, like.dtype if zero_point is None else zero_point.dtype)


@onnx_operator("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    return ops.matmul(subtract_zero_point(a, _rows(a_zero)), subtract_zero_point(b, b_zero))


@onnx_operator("MatMulIntegerToFloat", domain=CONTRIB)
def matmul_integer_to_float(
    a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor, a_zero: Any = None, b_zero: Any = None, bias: Any = None
) -> Tensor:
    return ops.matmul(ops.dequantize(a, a_scale, a_zero), ops.dequantize(b, b_scale, b_zero), bias)


@onnx_operator("DynamicQuantizeMatMul", domain=CONTRIB)
def dynamic_quantize_matmul(a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Any = None, bias: Any = None) -> Tensor:
    codes, scale, zero = dynamic_quantize_linear(a)
    return matmul_integer_to_float(codes, b, scale, b_scale, zero, b_zero, bias)


@onnx_operator("ConvInteger")
def conv_integer(x: Tensor, w: Tensor, x_zero: Any = None, w_zero: Any = None, **attributes: Any) -> Tensor:
    return layers.conv(subtract_zero_point(x, x_zero), subtract_zero_point(w, w_zero, axis=0), **attributes)


@onnx_operator("QLinearMatMul")
def qlinear_matmul(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    left = ops.dequantize(a, _rows(a_scale), _rows(a_zero), DType.FLOAT32)
    return _requantize(ops.matmul(left, ops.dequantize(b, b_scale, b_zero, DType.FLOAT32)), scale, zero, a)


@onnx_operator("QLinearConv")
def qlinear_conv(*inputs: Tensor, **attributes: Any) -> Tensor:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = inputs
    real = ops.dequantize(x, x_scale, x_zero), ops.dequantize(w, w_scale, w_zero, axis=0)
    total = layers.conv(*real, *(ops.dequantize(values, x_scale * w_scale) for values in bias), **attributes)
    return _requantize(total, scale, zero, x)


@onnx_operator("QGemm", domain=CONTRIB)
def qgemm(*inputs: Any, alpha: float = 1, transA: int = 0, transB: int = 0) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, c, scale, zero = inputs + (None,) * (9 - len(inputs))
    real = ops.dequantize(a, a_scale, a_zero), ops.dequantize(b, b_scale, b_zero, axis=1 - transB)
    bias = None if c is None else ops.dequantize(c, a_scale * b_scale)
    total = layers.gemm(*real, bias, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return total if scale is None else _requantize(total, scale, zero, a)


def _float_form(node: OnnxNode, opset: int = 13) -> Callable[..., Tensor]:
    """The standard operator that a QLinear one stands for."""
    plain = replace(node, op_type=node.op_type.removeprefix("QLinear"), opset=opset)
    return lambda *inputs, **attributes: bindings()["", plain.op_type].call(inputs, attributes, plain)[0]


@onnx_operator("QLinearAdd", "QLinearMul", domain=CONTRIB)
def qlinear_binary(*inputs: Any, node: OnnxNode) -> Tensor:
    real = _float_form(node)(ops.dequantize(*inputs[:3]), ops.dequantize(*inputs[3:6]))
    return _requantize(real, inputs[6], inputs[7] if inputs[7:] else None, inputs[0])


@onnx_operator(
    "QLinearSigmoid",
    "QLinearLeakyRelu",
    "QLinearSoftmax",
    "QLinearAveragePool",
    "QLinearGlobalAveragePool",
    domain=CONTRIB,
)
def qlinear_unary(
    x: Tensor, x_scale: Tensor, x_zero: Any, scale: Tensor, zero: Any = None, *, node: OnnxNode, **attributes: Any
) -> Tensor:
    expect(not attributes.pop("channels_last", 0), "channels_last is not supported")
    form = _float_form(node, attributes.pop("opset", 13))
    return _requantize(form(ops.dequantize(x, x_scale, x_zero), **attributes), scale, zero, x)


@onnx_operator("QLinearWhere", domain=CONTRIB)
def qlinear_where(condition: Tensor, *inputs: Tensor) -> Tensor:
    scale, zero = inputs[6:]
    return _requantize(
        ops.where(condition, ops.dequantize(*inputs[:3]), ops.dequantize(*inputs[3:6])), scale, zero, zero
    )


@onnx_operator("QLinearConcat", domain=CONTRIB)
def qlinear_concat(scale: Tensor, zero: Tensor, *inputs: Tensor, axis: int, node: OnnxNode) -> Tensor:
    parts = (ops.dequantize(*inputs[first : first + 3]) for first in range(0, len(inputs), 3))
    return _float_form(node)(*(_requantize(part, scale, zero, zero) for part in parts), axis=axis)


@onnx_operator("MatMulNBits", domain=CONTRIB)
def matmul_n_bits(
    a: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    order: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Tensor:
    expect(bits in (2, 4, 8) and order is None, "only weights of 2, 4 or 8 bits, in their own order, are supported")

    def unpacked(x: Tensor, length: int) -> Tensor:
        fields = x.reshape(N, -1, 1) >> list(range(0, 8, bits))
        narrow = (fields & (2**bits - 1)).reshape(N, -1)[:, :length].astype(f"uint{bits}")
        return fold(narrow) if x.is_constant else narrow

    scales = scales.reshape(N, -1)
    if zeros is not None:
        zeros = unpacked(zeros, scales.shape[1]) if zeros.dtype is DType.UINT8 else zeros.reshape(N, -1)
    zero_point = 2 ** (bits - 1) if zeros is None else zeros
    return ops.linear(a, ops.dequantize(unpacked(packed, K), scales, zero_point, axis=1, block_size=block_size), bias)
