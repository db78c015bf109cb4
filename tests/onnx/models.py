"""Small ONNX models for tests, and the two ways to compute them."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from simaccel.frontends.onnx import load_onnx
from simaccel.graph import evaluate


def parse(text, opset=21, **initializers):
    """A model from ONNX's text form of a graph and its functions."""
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "local": 1, "com.microsoft": 1]> {text}'
    )
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in initializers.items())
    return model


def one_node(op_type, inputs, constants=(), outputs=1, opset=21, domain="", **attributes):
    """A node on `inputs`, then `constants`, as a model and its feed. None skips an input."""
    feed = {f"x{i}": array for i, array in enumerate(inputs)}
    names = [*feed, *("" if array is None else f"c{i}" for i, array in enumerate(constants))]
    results = [f"y{i}" for i in range(outputs)]
    model = parse("g () => () {}", opset, **{f"c{i}": v for i, v in enumerate(constants) if v is not None})
    model.graph.node.append(onnx.helper.make_node(op_type, names, results, domain=domain, **attributes))
    for name, array in feed.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, element, array.shape))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in results)
    return model, feed


def ours(model, feed):
    graph = load_onnx(model, inputs=feed)
    return evaluate(list(graph.outputs.values()), {graph.inputs[name]: array for name, array in feed.items()})


def theirs(model, feed):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


def assert_agrees(model, feed, atol=1e-4):
    for got, expected in zip(ours(model, feed), theirs(model, feed), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-4 * (got.dtype.kind == "f"), atol=atol, strict=True)
