"""onnxruntime as a reference: one session on the model, cut at every value that the simulation showed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper

from simaccel.frontends.onnx import OnnxGraph
from simaccel.frontends.onnx.importer import subgraphs
from simaccel.frontends.onnx.types import declaration

_FED = "/simulated"  # ends the name of the input that stands for a value where the model is cut
_BYTE_PRODUCTS = {"MatMulInteger", "QLinearMatMul", "QLinearConv", "QGemm"}


class Unavailable(Exception):
    """onnxruntime cannot be the reference for this model. The message says why."""


def run_cut(
    graph: OnnxGraph, inputs: Mapping[str, np.ndarray], cuts: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """The model's outputs and each value in `cuts`, all computed from the given values of the cuts before them."""
    if any(node.op_type in _BYTE_PRODUCTS for node in graph.model.graph.node) and _saturates():
        raise Unavailable("its int8 products saturate on this processor")
    if any(map(_is_dilated_same_pool, graph.model.graph.node)):
        raise Unavailable("it ignores the dilations of a pool with automatic padding")
    model = onnx.ModelProto()
    model.CopyFrom(graph.model)
    body = model.graph
    _read_fed_values(body, set(cuts))
    for position in reversed(range(len(body.initializer))):
        if body.initializer[position].name in inputs:
            del body.initializer[position]
    feed = {**inputs, **{name + _FED: array for name, array in cuts.items()}}
    wanted = list(dict.fromkeys([*cuts, *graph.outputs]))
    stored = [info for info in body.input if info.name not in inputs]
    # Declared shapes go, as exporters often leave stale ones.
    for field in ("input", "output", "value_info"):
        body.ClearField(field)
    body.input.extend([*stored, *(declaration(name, array) for name, array in feed.items())])
    body.output.extend(onnx.ValueInfoProto(name=name) for name in wanted)
    return dict(zip(wanted, _run(model, feed, wanted, str(graph.folder or ""))))


def _read_fed_values(graph: onnx.GraphProto, names: set[str]) -> None:
    for node in graph.node:
        node.input[:] = [name + _FED if name in names else name for name in node.input]
        for inner in subgraphs(node):
            own = {value.name for value in [*inner.input, *inner.initializer]}
            _read_fed_values(inner, names - own if own & names else names)


def _run(
    model: onnx.ModelProto, feed: Mapping[str, np.ndarray], wanted: Iterable[str], folder: str
) -> list[np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # rewrites change values
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return session.run(list(wanted), {name: np.asarray(array, order="C") for name, array in feed.items()})
    except Exception as error:  # its exceptions have no common base
        raise Unavailable(" ".join(str(error).split())[:300]) from None


def _is_dilated_same_pool(node: onnx.NodeProto) -> bool:
    same = any(attribute.name == "auto_pad" and attribute.s.startswith(b"SAME") for attribute in node.attribute)
    dilated = any(attribute.name == "dilations" and set(attribute.ints) - {1} for attribute in node.attribute)
    return node.op_type.endswith("Pool") and same and dilated


def _saturates() -> bool:
    """On x86 without VNNI, onnxruntime adds pairs of uint8-by-int8 products in 16 bits."""
    feed = {"a": np.full((4, 64), 255, np.uint8), "b": np.full((64, 16), 127, np.int8)}
    node = helper.make_node("MatMulInteger", ["a", "b"], ["sums"])
    result = helper.make_tensor_value_info("sums", TensorProto.INT32, None)
    probe = helper.make_graph([node], "probe", [declaration(*item) for item in feed.items()], [result])
    model = helper.make_model_gen_version(probe, opset_imports=[helper.make_opsetid("", 13)])
    return bool((_run(model, feed, ["sums"], "")[0] != 255 * 127 * 64).any())
