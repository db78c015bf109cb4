"""The operations of `elementwise.py` on one element, for loops that the compiler can vectorise.

Most are NumPy's own, which Numba knows. Here are those that it gets wrong, or that would trap or call the C library.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from simaccel.dtypes import DType
from simaccel.elementwise import OPERATIONS
from simaccel.functional.native import helper
from simaccel.functional.numbers import held

_f = np.float32
_fused = functools.partial(helper, fastmath={"contract"})
_LN2_HIGH = _f(355 / 512)  # few bits, so that its multiples are exact
_LN2_LOW = _f(math.log(2) - 355 / 512)


def _polynomial(function: Callable[[float], float], low: float, high: float, degree: int) -> tuple[np.float32, ...]:
    """The coefficients, highest power first, of the polynomial that equals `function` at Chebyshev's points."""
    points = low + (high - low) * (1 + np.cos(np.pi * (np.arange(degree + 1) + 0.5) / (degree + 1))) / 2
    return tuple(np.linalg.solve(np.vander(points), list(map(function, points))).astype(np.float32))


_EXP = _polynomial(lambda r: (math.expm1(r) - r) / r**2, -0.35, 0.35, 5)
_EXPM1 = _polynomial(lambda r: (math.expm1(r) - r) / r**2, -1, 1, 7)
_TANH = _polynomial(lambda s: (math.tanh(s**0.5) / s**0.5 - 1) / s, 0, 0.6**2, 4)
_ERF = _polynomial(lambda s: math.erf(s**0.5) / s**0.5 - 1, 0, 1, 6)
_LOG_ERFC = _polynomial(lambda u: math.log(math.erfc(u + 1)), 0, 3, 8)
_ATANH = _polynomial(lambda s: (math.atanh(s**0.5) / s**0.5 - 1) / s, 0, 0.03, 2)
_STEEP = _f(0.7)
_ASIN = _polynomial(lambda s: (math.asin(s**0.5) / s**0.5 - 1) / s, 0, _STEEP.item() ** 2, 8)
_ATAN = _polynomial(lambda s: (math.atan(s**0.5) / s**0.5 - 1) / s, 0, 1, 8)
_HALF_PI, _HALF_PI_LOW = _f(math.pi / 2), _f(math.pi / 2 - float(_f(math.pi / 2)))


@_fused
def _horner(x: Any, coefficients: tuple[np.float32, ...]) -> Any:
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


@_fused
def _exp(x: Any) -> Any:
    vanishes = x < _f(-104)
    bounded = _f(0) if vanishes else (x if x < _f(89) else _f(89))
    whole = np.rint(bounded * _f(1 / math.log(2)))
    rest = bounded - whole * _LN2_HIGH - whole * _LN2_LOW
    value = _horner(rest, _EXP) * (rest * rest) + rest + _f(1)
    half = np.int32(np.int32(whole) >> 1)  # two factors reach both infinity and the subnormal numbers
    value *= np.int32((half + 127) << 23).view(np.float32)
    value *= np.int32((np.int32(whole) - half + 127) << 23).view(np.float32)
    return _f(0) if vanishes else (value if x == x else x)


@_fused
def _tanh(x: Any) -> Any:
    far = _f(1) - _f(2) / (_exp(_f(2) * abs(x)) + _f(1))
    near = _horner(x * x, _TANH) * (x * x) * x + x
    return np.copysign(near if abs(x) < _f(0.6) else far, x)


@_fused
def _erf(x: Any) -> Any:
    far = _f(1) - _exp(_horner(_f(3) if abs(x) > _f(4) else abs(x) - _f(1), _LOG_ERFC))
    near = _horner(x * x, _ERF) * x + x
    return near if abs(x) < _f(1) else np.copysign(far, x)


@_fused
def _log(x: Any) -> Any:
    tiny = x < _f(2.0**-126)
    bits = _f(x * _f(2.0**24) if tiny else x).view(np.int32)
    exponent = np.int32(np.int32(bits - _f(0.5**0.5).view(np.int32)) >> 23)
    rest = np.int32(bits - (exponent << 23)).view(np.float32) - _f(1)
    ratio = rest / (rest + _f(2))
    whole = _f(exponent) - (_f(24) if tiny else _f(0))
    small = ratio * (_f(2) * ratio * ratio * _horner(ratio * ratio, _ATANH) - rest) + whole * _LN2_LOW
    value = small + rest + whole * _LN2_HIGH
    special = _f(-np.inf) if x == _f(0) else (x if x > _f(0) else _f(np.nan))
    return value if _f(0) < x < _f(np.inf) else special


@_fused
def _expm1(x: Any) -> Any:
    near = _horner(x, _EXPM1) * (x * x) + x
    return np.copysign(near if abs(x) < _f(1) else _exp(x) - _f(1), x)


@_fused
def _log1p(x: Any) -> Any:
    rounded = x + _f(1)
    lost = (x - (rounded - _f(1))) / rounded if _f(0) < rounded < _f(np.inf) else _f(0)
    return _log(rounded) + lost if x else x


@_fused
def _small_asin(x: Any) -> Any:
    """The arcsine, but where that is steep it gives half the angle whose cosine is `abs(x)`."""
    is_near = abs(x) <= _STEEP
    square = x * x if is_near else (_f(1) - abs(x)) * _f(0.5)
    sine = x if is_near else np.sqrt(square)
    return _horner(square, _ASIN) * square * sine + sine


@_fused
def _asin(x: Any) -> Any:
    angle = _small_asin(x)
    return np.copysign(angle if abs(x) <= _STEEP else _HALF_PI - (_f(2) * angle - _HALF_PI_LOW), x)


@_fused
def _acos(x: Any) -> Any:
    angle = _small_asin(x)
    rest = _HALF_PI - (angle - _HALF_PI_LOW)
    return rest if abs(x) <= _STEEP else _f(2) * (angle if x > _f(0) else rest)


@_fused
def _atan(x: Any) -> Any:
    is_near = abs(x) <= _f(1)
    tangent = abs(x) if is_near else _f(1) / abs(x)
    angle = _horner(tangent * tangent, _ATAN) * (tangent * tangent) * tangent + tangent
    return np.copysign(angle if is_near else _HALF_PI - (angle - _HALF_PI_LOW), x)


@helper
def _float_modulo(a: Any, b: Any) -> Any:
    rest = np.fmod(a, b)
    return np.copysign(rest, b) if rest == 0 else (rest + b if (rest < 0) != (b < 0) else rest)


def _integer_operations(dtype: DType) -> dict[str, Callable[..., Any]]:
    """Results are wrapped to `dtype` when they are stored."""
    signed, bits = dtype.kind == "i", np.uint64(dtype.bits)
    wide = np.int64 if signed else np.uint64
    zero, one = wide(0), wide(1)

    def quotient(a: Any, b: Any) -> Any:
        """Of magnitudes, since dividing the lowest integer by -1 traps."""
        whole = wide(np.uint64(abs(wide(a))) // np.uint64(abs(wide(b)))) if b else zero
        return zero - whole if (a < zero) != (b < zero) else whole

    divide = helper(quotient, dtype)

    def modulo(a: Any, b: Any) -> Any:
        rest = wide(a) - divide(a, b) * wide(b) if b else zero
        return rest + wide(b) if rest != zero and (rest < zero) != (b < zero) else rest

    def power(a: Any, b: Any) -> Any:
        result, base, exponent = one, wide(a), wide(b)
        if exponent < zero:
            result, exponent = one if abs(base) == one else zero, exponent & one
        while exponent:
            result, base, exponent = result * base if exponent & one else result, base * base, exponent >> one
        return result

    return {
        "sign": lambda x: one if x > zero else (zero - one if x < zero else zero),
        "div": lambda a, b: divide(a, b),
        "fmod": lambda a, b: wide(a) - divide(a, b) * wide(b) if b else zero,
        "mod": modulo,
        "pow": power,
        "shl": lambda a, b: wide(a) << wide(b) if np.uint64(b) < bits else zero,
        "shr": lambda a, b: wide(a) >> wide(b) if np.uint64(b) < bits else (zero - one if a < zero else zero),
    }


@functools.cache
def operation(name: str, dtype: DType) -> Any:
    """An operation on elements of a working type. It always takes three arguments, and ignores the extra ones."""
    own: dict[str, Any] = {
        "where": lambda condition, a, b: a if condition else b,
        "max": lambda a, b: a if (a > b) | (a != a) else b,
        "min": lambda a, b: a if (a < b) | (a != a) else b,
    }
    if dtype is DType.BOOL:
        own["not"] = lambda x: x == 0
    elif dtype.is_integer:
        own |= _integer_operations(dtype)
    else:
        own |= {"div": lambda a, b: a / b, "pow": lambda a, b: a**b, "mod": lambda a, b: _float_modulo(a, b)}
        own["erf"] = lambda x: math.erf(x)
    if dtype is DType.FLOAT32 and name in _VECTORISED:
        function = _VECTORISED[name]
    else:
        function = helper(own[name], name, dtype) if name in own else OPERATIONS[name].meaning
    result = held(DType.BOOL if OPERATIONS[name].gives_bool else dtype)
    by_arity = (
        lambda a, b, c: result(function(a)),
        lambda a, b, c: result(function(a, b)),
        lambda a, b, c: result(function(a, b, c)),
    )
    return helper(by_arity[OPERATIONS[name].arity - 1], "padded", name, dtype)


_VECTORISED = {"exp": _exp, "tanh": _tanh, "erf": _erf, "log": _log, "expm1": _expm1, "log1p": _log1p}
_VECTORISED |= {"asin": _asin, "acos": _acos, "atan": _atan}
