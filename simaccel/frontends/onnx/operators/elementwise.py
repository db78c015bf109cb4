"""Constants, casts, arithmetic, logic and activations."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from simaccel import ops
from simaccel.dtypes import DType
from simaccel.errors import UnsupportedError, expect
from simaccel.frontends.onnx.registry import OnnxNode, known, onnx_operator
from simaccel.frontends.onnx.types import onnx_dtype
from simaccel.graph import Tensor, constant, elementwise, operator
from simaccel.ops.math import value_at_hand, widen
from simaccel.ops.shapes import positions

_SAME_MEANING: dict[str, Callable[..., Tensor]] = {
    "Abs": ops.absolute, "Acos": ops.acos, "Acosh": ops.acosh, "Add": ops.add, "Asin": ops.asin, "Asinh": ops.asinh,
    "Atan": ops.atan, "Atanh": ops.atanh, "Ceil": ops.ceil, "Cos": ops.cos, "Cosh": ops.cosh, "Elu": ops.elu,
    "Equal": ops.equal, "Erf": ops.erf, "Exp": ops.exp, "Expm1": ops.expm1, "Floor": ops.floor, "Greater": ops.greater,
    "GreaterOrEqual": ops.greater_equal, "HardSwish": ops.hard_swish, "IsNaN": ops.isnan, "Less": ops.less,
    "LessOrEqual": ops.less_equal, "Log": ops.log, "Log1p": ops.log1p, "Mish": ops.mish, "Mul": ops.multiply,
    "Neg": ops.negative, "PRelu": ops.leaky_relu, "Reciprocal": ops.reciprocal, "Relu": ops.relu, "Round": ops.rint,
    "Sigmoid": ops.sigmoid, "Sign": ops.sign, "Sin": ops.sin, "Sinh": ops.sinh, "Softplus": ops.softplus,
    "Sqrt": ops.sqrt, "Sub": ops.subtract, "Tan": ops.tan, "Tanh": ops.tanh, "Where": ops.where,
}  # fmt: skip
for _op_type, _function in _SAME_MEANING.items():
    onnx_operator(_op_type)(_function)


@onnx_operator("Constant")
def constant_node(
    *,
    value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Tensor:
    for given, dtype in (
        (value_float, "float32"),
        (value_floats, "float32"),
        (value_int, "int64"),
        (value_ints, "int64"),
    ):
        if given is not None:
            return constant(given, dtype)
    return value


@onnx_operator("Identity")
def identity(x: Tensor) -> Tensor:
    return x


@onnx_operator("Dropout")
def dropout(x: Tensor, ratio: Any = 0.5, training_mode: Any = False, *, seed: int = 0, node: OnnxNode) -> list[Tensor]:
    if known(training_mode).any() and (ratio is None or known(ratio).any()):
        raise UnsupportedError("dropout in training mode needs random numbers")
    return [x, constant(1, DType.BOOL if node.opset >= 10 else x.dtype).broadcast_to(x.shape)]


def _to_power_of_two(x: Tensor, saturate: bool, round_mode: str) -> Tensor:
    """A float8_e8m0 is the exponent field of a float32, so rounding is adding to the fraction's bits."""
    bits = ops.bitcast(abs(x.astype(DType.FLOAT32)), DType.UINT32)
    exponent = (bits + {"up": 0x7FFFFF, "nearest": 0x400000, "down": 0}[round_mode]) >> 23
    exponent = ops.where(ops.isnan(x), 255, ops.minimum(exponent, 254 if saturate else 255))
    return ops.bitcast(exponent.astype(DType.UINT8), DType.FLOAT8_E8M0FNU)


@onnx_operator("Cast", "CastLike")
def cast(x: Tensor, to: Tensor | int, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    dtype = to.dtype if isinstance(to, Tensor) else onnx_dtype(to)
    if dtype is DType.FLOAT8_E8M0FNU and x.dtype is not dtype:
        return _to_power_of_two(x, bool(saturate), round_mode)
    if x.dtype.is_float and dtype.is_integer and dtype.bits < 8:
        # The standard leaves values out of range undefined, and its reference makes them zero.
        x, (low, high) = widen(x), dtype.limits
        x = ops.where((x > low - 1) & (x < high + 1), x, 0)
    return ops.cast(x, dtype, saturate=bool(saturate) and dtype.is_float and dtype.bits == 8)


@onnx_operator("BitCast")
def bitcast(x: Tensor, *, to: int) -> Tensor:
    return ops.bitcast(x, onnx_dtype(to))


@onnx_operator("Div")
def divide(a: Tensor, b: Tensor) -> Tensor:
    return elementwise("div", a, b)


@onnx_operator("Mod")
def modulo(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return elementwise("fmod" if fmod else "mod", a, b)


@onnx_operator("Pow")
def power(base: Tensor, exponent: Tensor) -> Tensor:
    value = value_at_hand(exponent) if exponent.size == 1 and exponent.ndim <= base.ndim else None
    if base.dtype.is_float:
        return ops.power(base, exponent if value is None else float(value.item())).astype(base.dtype)
    return ops.power(base.astype(DType.FLOAT64) if exponent.dtype.is_float else base, exponent).astype(base.dtype)


@onnx_operator("And", "Or", "Xor", "Not", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitwiseNot", "Max", "Min")
def combine(*inputs: Tensor, node: OnnxNode) -> Tensor:
    operation = functools.partial(elementwise, node.op_type.removeprefix("Bitwise").lower())
    return operation(*inputs) if node.op_type.endswith("Not") else functools.reduce(operation, inputs)


@onnx_operator("Sum", "Mean")
def add_all(*inputs: Tensor, node: OnnxNode) -> Tensor:
    total = functools.reduce(ops.add, map(widen, inputs))
    return (total / len(inputs) if node.op_type == "Mean" else total).astype(inputs[0].dtype)


@onnx_operator("BitShift")
def shift(x: Tensor, bits: Tensor, *, direction: str) -> Tensor:
    return elementwise({"LEFT": "shl", "RIGHT": "shr"}[direction], x, bits)


@onnx_operator("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    if detect_negative and detect_positive:
        return ops.isinf(x)
    return widen(x) == (math.inf if detect_positive else -math.inf if detect_negative else math.nan)


@onnx_operator("Clip")
def clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    return ops.clip(x, min, max)


@onnx_operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return ops.leaky_relu(x, alpha)


@onnx_operator("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    """The standard's function body turns a scalar into a vector."""
    return (alpha * ops.elu(widen(x) / alpha)).astype(x.dtype)


@onnx_operator("Selu")
def selu(x: Tensor, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Tensor:
    return ops.selu(x, alpha, gamma)


@onnx_operator("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return ops.hard_sigmoid(x, alpha, beta)


@onnx_operator("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    expect(approximate in ("none", "tanh"), f"unknown approximation {approximate!r}")
    return ops.gelu(x, approximate == "tanh")


@operator
def softmax(x: Tensor, axis: int) -> Tensor:
    """In float16, the standard's definition rounds the exponentials and their sum. The sum must not overflow."""
    if x.dtype is not DType.FLOAT16 or x.shape[x.axis(axis)] > 2**15:
        return ops.softmax(x, axis)
    powers = ops.exp(widen(x) - ops.reduce_max(widen(x), axis, keepdims=True)).astype(x.dtype)
    return powers / ops.reduce_sum(powers, axis, keepdims=True)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    return (positions(x.shape, axis) == ops.argmax(x, axis, keepdims=True)).astype(x.dtype)


@onnx_operator("Softmax", "LogSoftmax", "Hardmax")
def along_rows(x: Tensor, *, axis: int | None = None, node: OnnxNode) -> Tensor:
    function: Any = {"Softmax": softmax, "LogSoftmax": ops.log_softmax, "Hardmax": _hardmax}[node.op_type]
    if not x.size:
        return x
    if node.opset >= 13:
        return function(x, -1 if axis is None else axis)
    # Before opset 13, a row is all the axes from `axis` on.
    outer = x.shape[: x.axis(1 if axis is None else axis)]
    return function(x.reshape(*outer, -1), -1).reshape(x.shape)
