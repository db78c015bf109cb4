"""Stored tensors, loaded only when their values are needed, and the folding of what is computed from them alone."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from simaccel.dtypes import DType
from simaccel.errors import WorkloadError, expect
from simaccel.frontends.onnx.protos import TensorProto
from simaccel.frontends.onnx.types import onnx_dtype
from simaccel.graph import Tensor, constant, evaluate, lazy_constant, topological

_LISTED = {DType.FLOAT32: "float_data", DType.INT64: "int64_data"}  # common enough to spare the import of onnx
_INDEX_LIST = 4096  # elements: longer than any shape or list of zero points


def _is_small(shape: Sequence[int], dtype: DType) -> bool:
    """Whether operators may want to look at a constant: scalars, shapes, zero points."""
    return math.prod(shape) <= (_INDEX_LIST if len(shape) <= 1 and not dtype.is_float else 64)


class Storage:
    """Reads the tensors of one model. External data must lie in the model's folder."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.files: dict[str, Path] = {}

    def tensor(self, proto: TensorProto) -> Tensor:
        shape, dtype = tuple(proto.dims), onnx_dtype(proto.data_type)
        expect(min(shape, default=0) >= 0, f"tensor {proto.name!r} has the impossible shape {shape}")
        if proto.data_location == TensorProto.EXTERNAL:
            entries = {entry.key: entry.value for entry in proto.external_data}
            file, offset = self._file(entries.get("location", "")), entries.get("offset", "0")
            expect(offset.isdecimal(), f"tensor {proto.name!r} has the impossible offset {offset!r}")
            size = dtype.bytes(math.prod(shape))
            stated = entries.get("length", str(size))
            expect(stated == str(size), f"tensor {proto.name!r} takes {size} bytes, but its length is {stated!r}")
            return lazy_constant(shape, dtype, functools.partial(_read, proto, file, int(offset), size))
        if _is_small(shape, dtype):
            return constant(_decode(proto))
        return lazy_constant(shape, dtype, functools.partial(_decode, proto))

    def _file(self, location: str) -> Path:
        if self.path is None:
            raise WorkloadError(f"the model keeps data in {location!r}: give its path, so that this can be found")
        if location not in self.files:
            file = (self.path.parent / location.replace("\0", "")).resolve()
            # A download cache links both the model and its data into one other folder.
            inside = file.is_relative_to(self.path.parent.resolve()) or file.parent == self.path.resolve().parent
            plain = not Path(location).is_absolute() and ".." not in Path(location).parts
            expect(inside and plain, f"the external data {location!r} lies outside the model's folder")
            self.files[location] = file
        return self.files[location]


def _decode(proto: TensorProto) -> np.ndarray:
    dtype = onnx_dtype(proto.data_type)
    try:
        if dtype.bits >= 8 and proto.HasField("raw_data"):
            return np.frombuffer(proto.raw_data, dtype.numpy).reshape(proto.dims)
        if dtype in _LISTED:
            return np.array(getattr(proto, _LISTED[dtype]), dtype.numpy).reshape(proto.dims)
        from onnx import numpy_helper

        return numpy_helper.to_array(proto)
    except ValueError as error:
        raise WorkloadError(f"the data of tensor {proto.name!r} is damaged: {error}") from None


def _read(proto: TensorProto, file: Path, offset: int, size: int) -> np.ndarray:
    expect(file.is_file(), f"the value of {proto.name!r} is needed, but its file {file} is missing")
    expect(offset + size <= file.stat().st_size, f"{file} ends before the data of {proto.name!r} does")
    try:
        data = np.fromfile(file, np.uint8, size, offset=offset)
    except OSError as error:
        raise WorkloadError(f"cannot read {file}: {error.strerror}") from None
    dtype = onnx_dtype(proto.data_type)
    if dtype.bits >= 8:
        return data.view(dtype.numpy).reshape(proto.dims)
    return _decode(TensorProto(name=proto.name, dims=proto.dims, data_type=proto.data_type, raw_data=data.tobytes()))


def folding_keeps_traffic(inputs: Sequence[Tensor], result: Tensor) -> bool:
    """Whether a result of constants may be stored in their place. One that is larger than they are may not."""
    is_index_list = result.dtype in (DType.INT64, DType.BOOL) and result.ndim <= 1 and result.size <= _INDEX_LIST
    return is_index_list or result.size <= 1 or result.nbytes <= sum(tensor.nbytes for tensor in set(inputs))


class Folder:
    """Makes constants of expressions over constants. A chain of any length is loaded in one pass, without recursion."""

    def __init__(self) -> None:
        self._recipes: dict[Tensor, tuple[Tensor, list[Tensor]]] = {}  # the expression, and the constants in it

    def fold(self, expression: Tensor) -> Tensor:
        if expression.is_constant:
            return expression
        leaves = [node.outputs[0] for node in topological([expression]) if node.outputs[0].is_constant]
        at_hand = not any(leaf.node.primitive.lazy for leaf in leaves)  # type: ignore[attr-defined]
        if at_hand and _is_small(expression.shape, expression.dtype):
            return constant(evaluate([expression])[0])
        folded = lazy_constant(expression.shape, expression.dtype, lambda: self._load(folded))
        self._recipes[folded] = expression, leaves
        return folded

    def _load(self, target: Tensor) -> np.ndarray:
        needed, pending = set(), [target]
        while pending:
            if (tensor := pending.pop()) in self._recipes and tensor not in needed:
                needed.add(tensor)
                pending.extend(self._recipes[tensor][1])
        values: dict[Tensor, np.ndarray] = {}
        for tensor in sorted(needed, key=lambda tensor: tensor.node.serial):
            expression, leaves = self._recipes[tensor]
            (values[tensor],) = evaluate([expression], {leaf: values[leaf] for leaf in leaves if leaf in values})
        return values[target]
