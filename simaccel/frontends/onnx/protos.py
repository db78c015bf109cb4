"""ONNX's protobuf classes, without the rest of its package, which takes longer to import than a model does to time."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnx import onnx_ml_pb2 as _generated
elif (_generated := sys.modules.get("onnx.onnx_ml_pb2")) is None:
    _folders = importlib.util.find_spec("onnx").submodule_search_locations
    _spec = importlib.machinery.PathFinder.find_spec("onnx.onnx_ml_pb2", _folders)
    _generated = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(_generated)  # protobuf gives the same classes when onnx itself is imported later

AttributeProto = _generated.AttributeProto
FunctionProto = _generated.FunctionProto
GraphProto = _generated.GraphProto
ModelProto = _generated.ModelProto
NodeProto = _generated.NodeProto
TensorProto = _generated.TensorProto
ValueInfoProto = _generated.ValueInfoProto
