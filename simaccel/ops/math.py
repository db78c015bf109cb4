"""Elementwise arithmetic, comparisons and selection. Arguments broadcast, and may be arrays or scalars."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from simaccel.dtypes import DType, as_dtype
from simaccel.graph import Tensor, as_tensor, elementwise, operator
from simaccel.graph.primitives import Constant, Map, Reshape
from simaccel.graph.tensor import apply
from simaccel.ops.requirements import sample_with

__all__ = [
    "absolute", "acos", "acosh", "add", "asin", "asinh", "atan", "atanh", "bitcast", "cast", "ceil", "clip", "cos",
    "cosh", "divide", "equal", "erf", "exp", "expm1", "floor", "greater", "greater_equal", "isinf", "isnan", "less",
    "less_equal", "log", "log1p", "maximum", "minimum", "multiply", "negative", "not_equal", "power", "reciprocal",
    "rint", "rsqrt", "sign", "sin", "sinh", "sqrt", "subtract", "tan", "tanh", "where",
]  # fmt: skip


def widen(x: Any) -> Tensor:
    """A tensor in the type that sums of its elements are kept in."""
    x = as_tensor(x)
    return x.astype(x.dtype.accumulator)


def value_at_hand(tensor: Tensor) -> np.ndarray | None:
    """The value of a constant that needs no weight file."""
    source = tensor.node.primitive
    if isinstance(source, Reshape):
        return value_at_hand(tensor.node.inputs[0])
    return source.load() if isinstance(source, Constant) and not source.lazy else None


def positive(x: Any) -> Tensor:
    """`x`, which is drawn above zero if it is an input that is not given."""
    x = as_tensor(x)
    sample_with(x, lambda random: random.uniform(0.5, 1.5, x.shape))
    return x


def float_operator(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """An operator that computes on its first argument in float32 or wider, and rounds to a narrow type just once."""

    @functools.wraps(function)
    def widened(x: Any, *args: Any, **kwargs: Any) -> Tensor:
        x = as_tensor(x)
        dtype = x.dtype if x.dtype.is_float else DType.FLOAT32
        return function(x.astype(dtype.accumulator), *args, **kwargs).astype(dtype)

    return operator(widened)


def _named(name: str, summary: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = summary
    return operator(function)


def _unary(operation: str, name: str | None = None) -> Callable[..., Tensor]:
    name, prepare = name or operation, positive if operation in ("sqrt", "log", "log1p") else as_tensor
    return _named(name, f"NumPy's `{name}` of each element.", lambda x: elementwise(operation, prepare(x)))


def _binary(operation: str, name: str, swap: bool = False) -> Callable[..., Tensor]:
    def function(a: Any, b: Any) -> Tensor:
        return elementwise(operation, b, a) if swap else elementwise(operation, a, b)

    return _named(name, f"NumPy's `{name}` of each pair of elements.", function)


absolute, negative, rint = _unary("abs", "absolute"), _unary("neg", "negative"), _unary("round", "rint")
sign, floor, ceil, sqrt, exp, expm1, log, log1p = map(
    _unary, ("sign", "floor", "ceil", "sqrt", "exp", "expm1", "log", "log1p")
)
sin, cos, tan, asin, acos, atan = map(_unary, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh, asinh, acosh, atanh = map(_unary, ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"))
add, subtract, multiply = _binary("add", "add"), _binary("sub", "subtract"), _binary("mul", "multiply")
minimum, maximum = _binary("min", "minimum"), _binary("max", "maximum")
equal, not_equal = _binary("eq", "equal"), _binary("ne", "not_equal")
less, greater = _binary("lt", "less"), _binary("lt", "greater", swap=True)
less_equal, greater_equal = _binary("le", "less_equal"), _binary("le", "greater_equal", swap=True)


@operator
def erf(x: Any) -> Tensor:
    """The error function."""
    return elementwise("erf", x)


@operator
def divide(a: Any, b: Any) -> Tensor:
    """`a / b`, which is a float even for integers."""
    return a / b if isinstance(b, Tensor) else as_tensor(a) / b


@operator
def power(base: Any, exponent: Any) -> Tensor:
    """`base ** exponent`. A square is a product, and a half power a root."""
    base = as_tensor(base)
    if isinstance(exponent, int | float) and base.dtype.is_float:
        if exponent == 0.5:
            return sqrt(base)
        if exponent in (2, 3):
            wide = widen(base)
            return (wide * wide if exponent == 2 else wide * wide * wide).astype(base.dtype)
    return base**exponent


@operator
def reciprocal(x: Any) -> Tensor:
    """`1 / x`."""
    return 1 / as_tensor(x)


@float_operator
def rsqrt(x: Tensor) -> Tensor:
    """`1 / sqrt(x)`."""
    return 1 / sqrt(x)


@operator
def where(condition: Any, if_true: Any, if_false: Any) -> Tensor:
    """Elements of one tensor or the other. Both are computed: `cond` runs only one side."""
    return elementwise("where", condition, if_true, if_false)


@operator
def clip(x: Any, low: Any = None, high: Any = None) -> Tensor:
    """`x`, brought within the bounds that are given."""
    x = as_tensor(x) if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


@operator
def isnan(x: Any) -> Tensor:
    """Which elements are not a number."""
    x = as_tensor(x)
    return x != x


@operator
def isinf(x: Any) -> Tensor:
    """Which elements are infinite."""
    return abs(widen(x)) == math.inf


@operator
def cast(x: Any, dtype: Any, *, saturate: bool = False) -> Tensor:
    """`x` in another type. Values out of its range wrap or overflow, or with `saturate` take the nearest in range."""
    x, dtype = as_tensor(x), as_dtype(dtype)
    if saturate and dtype is not x.dtype:
        x = clip(widen(x), *dtype.limits)
    return x.astype(dtype)


@operator
def bitcast(x: Any, dtype: Any) -> Tensor:
    """The bits of `x`, read as another type of the same width."""
    return apply(Map("bitcast", as_dtype(dtype)), as_tensor(x))
