"""ONNX's numbers for element types."""

from __future__ import annotations

from simaccel.dtypes import DType
from simaccel.errors import UnsupportedError


def onnx_dtype(number: int) -> DType:
    from onnx import TensorProto, helper

    try:
        return DType(helper.tensor_dtype_to_np_dtype(number).name)
    except (KeyError, ValueError):
        name = TensorProto.DataType.Name(number).lower() if number in TensorProto.DataType.values() else number
        raise UnsupportedError(f"the element type {name} is not supported") from None
