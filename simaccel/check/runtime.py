"""onnxruntime as a reference: the model, cut at every value that the simulation showed."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Set
from types import ModuleType

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from simaccel.check.cuts import is_exchangeable
from simaccel.dtypes import DType
from simaccel.frontends.onnx import OnnxGraph
from simaccel.frontends.onnx.importer import names_read, subgraphs
from simaccel.frontends.onnx.types import declaration

_FED = "/simulated"  # ends the name of the input that stands for a value where the model is cut
_PIECE_NODES = 2000  # the time to make a session grows faster than its nodes, so a large model runs in pieces
_LARGE = 4096  # elements: more than any constant has that decides a shape
_BYTE_PRODUCTS = {
    "MatMulInteger",
    "QLinearMatMul",
    "QLinearConv",
    "QGemm",
    "MatMulIntegerToFloat",
    "DynamicQuantizeMatMul",
}


class Unavailable(Exception):
    """onnxruntime cannot be the reference for this model. The message says why."""


def run_cut(
    graph: OnnxGraph, inputs: Mapping[str, np.ndarray], cuts: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """The model's outputs and each value in `cuts`, all computed from the given values of the cuts before them."""
    if any(_is_signed_product(graph, node) for node in graph.model.graph.node) and _saturates():
        raise Unavailable("its int8 products saturate on this processor")
    if any(map(_is_dilated_same_pool, graph.model.graph.node)):
        raise Unavailable("it ignores the dilations of a pool with automatic padding")
    whole = graph.model.graph
    constants = {proto.name: proto for proto in whole.initializer if proto.name not in inputs}
    listed = {info.name: info for info in whole.input}
    fed = {name + _FED: array for name, array in cuts.items()}
    known, wanted = dict(inputs), {*cuts, *graph.outputs}
    stored_outputs = [name for name in graph.outputs if name in constants]
    for nodes, read_later in _pieces(graph):
        model = onnx.ModelProto(
            ir_version=graph.model.ir_version, opset_import=graph.model.opset_import, functions=graph.model.functions
        )
        body = model.graph
        body.node.extend(nodes)
        _read_fed_values(body, cuts.keys())
        results = [name for node in nodes for name in node.output if name in wanted or name in read_later]
        results += [name for name in stored_outputs if name not in known]
        read = dict.fromkeys([*(name for node in body.node for name in names_read(node)), *results])
        feed = {name: values[name] for values in (known, fed) for name in read if name in values}
        for name in filter(constants.__contains__, read):
            if _is_large(constants[name]):
                feed[name] = numpy_helper.to_array(constants[name])
                continue
            feed.pop(name, None)
            body.initializer.append(constants[name])
            body.input.extend([listed[name]] if name in listed else [])
        # No declared shape is kept, as exporters often leave stale ones.
        body.input.extend(declaration(name, array) for name, array in feed.items())
        body.output.extend(onnx.ValueInfoProto(name=name) for name in results)
        if results:
            known.update(zip(results, _run(model, feed, results, str(graph.folder or ""))))
        # Constants stay so, as onnxruntime cannot run some nodes unless it can infer their shapes.
        stated = [node.output[0] for node in nodes if node.op_type == "Constant" and node.output[0] in read_later]
        constants |= {name: numpy_helper.from_array(known[name], name) for name in stated}
    return {name: known[name] for name in wanted}


def _is_large(constant: TensorProto) -> bool:
    """Such weights are fed as inputs. Inside the model they would be copied four times more."""
    is_plain = constant.data_type == TensorProto.FLOAT and constant.data_location != TensorProto.EXTERNAL
    return is_plain and math.prod(constant.dims) > _LARGE


def _pieces(graph: OnnxGraph) -> Iterator[tuple[list[onnx.NodeProto], set[str]]]:
    """The nodes that were imported, producers first, in runs; and which of each run's results a later one reads."""
    producers = {name: number for number, node in enumerate(graph.model.graph.node) for name in node.output}
    numbers = dict.fromkeys(producers[name] for name in graph.imported if name in producers)
    nodes = [graph.model.graph.node[number] for number in numbers]
    last_read = {name: place for place, node in enumerate(nodes) for name in names_read(node)}
    first = held_until = 0
    for place, node in enumerate(nodes):
        for name in node.output:
            if name not in graph.values or not is_exchangeable(graph.values[name]):
                held_until = max(held_until, last_read.get(name, 0))
        if place >= max(first + _PIECE_NODES - 1, held_until):
            piece, first = nodes[first : place + 1], place + 1
            yield piece, {name for one in piece for name in one.output if last_read.get(name, 0) > place}
    yield nodes[first:], set()


def _read_fed_values(graph: onnx.GraphProto, names: Set[str]) -> None:
    for node in graph.node:
        node.input[:] = [name + _FED if name in names else name for name in node.input]
        for inner in subgraphs(node):
            own = {value.name for value in [*inner.input, *inner.initializer]}
            _read_fed_values(inner, names - own if own & names else names)


@functools.cache
def _onnxruntime() -> ModuleType:
    """With its telemetry off: by default it reports the host and each model that it runs to Microsoft."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # if it was imported before, it has not seen the variable
    return onnxruntime


def _run(
    model: onnx.ModelProto, feed: Mapping[str, np.ndarray], wanted: Iterable[str], folder: str
) -> list[np.ndarray]:
    onnxruntime = _onnxruntime()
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


def _is_signed_product(graph: OnnxGraph, node: onnx.NodeProto) -> bool:
    operands = (graph.values[name] for name in node.input if name in graph.values)
    return node.op_type in _BYTE_PRODUCTS and any(operand.dtype is DType.INT8 for operand in operands)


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
