"""Element types. Naming one imports nothing: ml_dtypes is loaded only when an array of a narrow type is made."""

from __future__ import annotations

from enum import StrEnum
from typing import Any

import numpy as np

from simaccel.errors import UnsupportedError


class DType(StrEnum):
    """An element type, equal to its NumPy name. Types under 8 bits are packed in simulated memory, low bits first."""

    bits: int
    kind: str  # "b", "i", "u" or "f", as in NumPy
    code: int  # the position in this list, for kernels

    def __new__(cls, name: str, bits: int = 0, kind: str = "") -> DType:
        member = str.__new__(cls, name)
        member._value_ = name
        member.bits, member.kind, member.code = bits, kind, len(cls.__members__)
        return member

    BOOL = "bool", 8, "b"
    INT2 = "int2", 2, "i"
    INT4 = "int4", 4, "i"
    INT8 = "int8", 8, "i"
    INT16 = "int16", 16, "i"
    INT32 = "int32", 32, "i"
    INT64 = "int64", 64, "i"
    UINT2 = "uint2", 2, "u"
    UINT4 = "uint4", 4, "u"
    UINT8 = "uint8", 8, "u"
    UINT16 = "uint16", 16, "u"
    UINT32 = "uint32", 32, "u"
    UINT64 = "uint64", 64, "u"
    FLOAT16 = "float16", 16, "f"
    BFLOAT16 = "bfloat16", 16, "f"
    FLOAT32 = "float32", 32, "f"
    FLOAT64 = "float64", 64, "f"
    FLOAT8_E4M3FN = "float8_e4m3fn", 8, "f"
    FLOAT8_E4M3FNUZ = "float8_e4m3fnuz", 8, "f"
    FLOAT8_E5M2 = "float8_e5m2", 8, "f"
    FLOAT8_E5M2FNUZ = "float8_e5m2fnuz", 8, "f"
    FLOAT8_E8M0FNU = "float8_e8m0fnu", 8, "f"
    FLOAT6_E2M3FN = "float6_e2m3fn", 6, "f"
    FLOAT6_E3M2FN = "float6_e3m2fn", 6, "f"
    FLOAT4_E2M1FN = "float4_e2m1fn", 4, "f"

    def __repr__(self) -> str:
        return self.value

    @property
    def is_float(self) -> bool:
        return self.kind == "f"

    @property
    def is_integer(self) -> bool:
        return self.kind in "iu"

    @property
    def numpy(self) -> np.dtype:
        if self.bits >= 8 and hasattr(np, self.value):
            return np.dtype(self.value)
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, self.value))

    @property
    def accumulator(self) -> DType:
        """The type in which sums of this type are kept."""
        if self.bits >= 32:
            return self
        return DType.FLOAT32 if self.is_float else DType.INT32

    @property
    def limits(self) -> tuple[Any, Any]:
        """The least and the greatest finite value."""
        if not self.is_float:
            lowest = -(2 ** (self.bits - 1)) if self.kind == "i" else 0
            return lowest, 1 if self is DType.BOOL else lowest + 2**self.bits - 1
        import ml_dtypes

        limits = ml_dtypes.finfo(self.numpy)
        return float(limits.min), float(limits.max)

    def bytes(self, elements: Any) -> Any:
        """Whole bytes taken by a count of elements, or by each in an array of counts."""
        return (elements * self.bits + 7) // 8 if self.bits % 8 else elements * (self.bits // 8)


_ALIASES = {
    "fp64": "float64",
    "fp32": "float32",
    "fp16": "float16",
    "bf16": "bfloat16",
    "fp8": "float8_e4m3fn",
    "float8": "float8_e4m3fn",
    "fp4": "float4_e2m1fn",
}


def as_dtype(spec: Any) -> DType:
    """The element type for a name such as `bf16`, a NumPy dtype or a NumPy scalar type."""
    if isinstance(spec, DType):
        return spec
    try:
        name = spec.strip().lower() if isinstance(spec, str) else np.dtype(spec).name
        return DType(_ALIASES.get(name, name))
    except (TypeError, ValueError):
        raise UnsupportedError(f"unknown element type {spec!r}; the types are {', '.join(DType)}") from None
