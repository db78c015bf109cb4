"""ONNX's numbers for element types."""

from __future__ import annotations

from typing import Any

from simaccel.dtypes import DType, as_dtype
from simaccel.errors import UnsupportedError
from simaccel.frontends.onnx.protos import TensorProto, ValueInfoProto

_IRREGULAR = {DType.FLOAT32: "FLOAT", DType.FLOAT64: "DOUBLE", DType.FLOAT8_E8M0FNU: "FLOAT8E8M0"}
_NAMES = {dtype: dtype.upper().replace("_", "") for dtype in DType} | _IRREGULAR
_NAMES |= {dtype: name.removesuffix("FN") for dtype, name in _NAMES.items() if dtype.bits < 8}
_NUMBERS = dict(TensorProto.DataType.items())
_DTYPES = {_NUMBERS[name]: dtype for dtype, name in _NAMES.items() if name in _NUMBERS}


def onnx_dtype(number: int) -> DType:
    if number not in _DTYPES:
        name = next((name.lower() for name, value in _NUMBERS.items() if value == number), number)
        raise UnsupportedError(f"the element type {name} is not supported")
    return _DTYPES[number]


def declaration(name: str, like: Any) -> ValueInfoProto:
    """Declares a value of the type and shape of an array or a tensor."""
    shape = {"dim": [{"dim_value": extent} for extent in like.shape]}
    element = _NUMBERS[_NAMES[as_dtype(like.dtype)]]
    return ValueInfoProto(name=name, type={"tensor_type": {"elem_type": element, "shape": shape}})  # type: ignore[arg-type]
