"""How kernels hold each element type, and convert one to another.

Outside simulated memory an element has whole bytes. Types that the host lacks are held as their bits, and are
decoded to a working type for arithmetic.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from simaccel.dtypes import DType
from simaccel.elementwise import apply
from simaccel.functional.native import helper

_LOWEST = np.int64(-(2**63))


def working(dtype: DType) -> DType:
    """The type in which arithmetic is done, as in `elementwise.widen`."""
    return dtype.accumulator if dtype.is_float or dtype.bits < 8 else dtype


def held_bytes(dtype: DType) -> int:
    return dtype.bytes(1)


@functools.cache
def held(dtype: DType) -> Any:
    """The NumPy scalar type that holds an element."""
    is_native = working(dtype) is dtype and dtype is not DType.BOOL
    return np.dtype(dtype.value if is_native else f"u{held_bytes(dtype)}").type


def bits_of(value: float, dtype: DType) -> int:
    """A number as it is held, in the low bytes of an int64."""
    return _bits_of(repr(value), value, dtype)


@functools.lru_cache(maxsize=4096)
def _bits_of(spelling: str, value: float, dtype: DType) -> int:
    """`spelling` keeps 0.0 and -0.0 apart."""
    number = np.array(value)
    if number.dtype == object:
        number = np.array(float(value) if dtype.is_float else value % 2**64)
    return int(apply("cast", dtype, number).view(f"i{held_bytes(dtype)}"))


def _format(dtype: DType) -> tuple[int, int, int]:
    """A narrow float's mantissa bits, the exponent of its least normal number, and the code of its largest."""
    import ml_dtypes

    info = ml_dtypes.finfo(dtype.numpy)
    return info.nmant, info.minexp, _code(float(info.max), dtype)


def _code(value: float, dtype: DType) -> int:
    return bits_of(value, dtype) % 2**dtype.bits


@functools.cache
def decoder(dtype: DType) -> Any:
    """From how an element is held to its working type."""
    if dtype is DType.BOOL:
        return helper(lambda x: np.uint8(x != 0), dtype)
    if working(dtype) is dtype:
        return helper(lambda x: x, dtype)
    if dtype.is_integer:
        mask, sign = 2**dtype.bits - 1, 2 ** (dtype.bits - 1) * (dtype.kind == "i")
        return helper(lambda x: np.int32(((x & mask) ^ sign) - sign), dtype)
    if dtype is DType.BFLOAT16:
        return helper(lambda x: np.int32(np.int32(x) << 16).view(np.float32), dtype)
    mantissa, least, largest = _format(dtype)
    sign = 0 if dtype is DType.FLOAT8_E8M0FNU else 2 ** (dtype.bits - 1)
    mask, shift, first_normal = (sign or 256) - 1, 23 - mantissa, 2**mantissa
    rebias, unit = (126 + least if sign else 0) << 23, np.float32(2.0 ** (least - mantissa))
    values = np.arange(2**dtype.bits, dtype=held(dtype)).view(dtype.numpy).astype(np.float32)
    infinite = _code(np.inf, dtype) if np.isinf(values).any() else -1
    lone_nan = sign if np.isnan(values[sign]) else -1
    zero = values[0]

    def decode(x: int) -> np.float32:
        code = np.int32(x & mask)
        value = np.int32((code << shift) + rebias).view(np.float32)
        if code < first_normal:
            value = np.float32(code) * unit + zero
        if code > largest or x == lone_nan:
            value = np.float32(np.inf) if code == infinite else np.float32(np.nan)
        return -value if x & sign else value

    return helper(decode, dtype)


@functools.cache
def _rounder(source: DType, dtype: DType) -> Any:
    """From float32 or float64 to the nearest narrow float, ties to even. What does not fit goes as in ml_dtypes."""
    real, word = held(source), np.dtype(f"i{source.bits // 8}").type
    wide, (mantissa, least, largest) = np.finfo(real), _format(dtype)
    shift, magnitudes = wide.nmant - mantissa, word(2 ** (source.bits - 1) - 1)
    half, rebias = 2 ** (shift - 1), (least - wide.minexp) << mantissa
    overflow, nan, negative_nan = (_code(value, dtype) for value in (np.inf, np.nan, -np.nan))
    sign, negative_zero = 2 ** (dtype.bits - 1), _code(-0.0, dtype)
    normal, magic = real(2.0**least), real(2.0 ** (least + shift))

    def round_float(x: Any) -> Any:
        signed = real(x).view(word)
        bits = word(signed & magnitudes)
        code = word((word(bits + half - 1 + ((bits >> shift) & 1)) >> shift) - rebias)
        if abs(x) < normal:  # adding `magic` leaves the rounded code in the low bits
            code = word(real(abs(x) + magic).view(word) - real(magic).view(word))
        if code > largest:
            code = word(overflow)
        if signed < 0:
            code = word(code | sign) if code else word(negative_zero)
        if x != x:
            code = word(negative_nan) if signed < 0 else word(nan)
        return code

    def round_exponent(x: Any) -> Any:
        code = ((real(x).view(word) + half) >> shift) - rebias - 1
        if x < 2 * normal:
            code = np.int64(x >= 1.5 * normal)
        return code if x > 0 and 0 <= code <= largest else nan

    return helper(round_exponent if dtype is DType.FLOAT8_E8M0FNU else round_float, source, dtype)


@functools.cache
def encoder(source: DType, dtype: DType) -> Any:
    """From the working type `source` to how `dtype` is held, with the meaning of `cast`."""
    hold, mask = held(dtype), 2**dtype.bits - 1 if dtype.bits < 8 else -1
    if dtype is DType.BOOL:
        return helper(lambda x: hold(x != 0), source, dtype)
    if dtype.is_float and working(dtype) is not dtype:
        through = source if source.is_float else DType.FLOAT32
        real, nearest = held(through), _rounder(through, dtype)
        return helper(lambda x: hold(nearest(real(x))), source, dtype)
    if dtype.is_float:
        return helper(lambda x: hold(x), source, dtype)
    if not source.is_float:
        return helper(lambda x: hold(np.int64(x) & mask), source, dtype)
    limit, takes_more = held(source)(2.0**63), dtype is DType.UINT64

    def truncate(x: Any) -> Any:
        """What no int64 can hold becomes the lowest, as in NumPy on x86."""
        whole = np.int64(x) if abs(x) < limit else _LOWEST
        if takes_more and x >= limit:
            whole = np.int64(np.uint64(x)) if x < 2 * limit else np.int64(0)
        return hold(whole & mask)

    return helper(truncate, source, dtype)
