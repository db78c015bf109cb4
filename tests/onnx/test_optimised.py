"""The operators that onnxruntime's optimiser and quantiser leave in the files that they save."""

import numpy as np
import pytest
from onnx import helper

from tests.onnx.models import assert_agrees, one_node

RANDOM = np.random.default_rng(0)
CODES = RANDOM.integers(0, 256, (2, 3, 4, 6), np.uint8)
ONE, TWO = (np.float32(0.03), np.uint8(120)), (np.float32(0.05), np.uint8(100))
IMAGE, KERNEL = (1, 3, 5, 5), (4, 3, 3, 3)


@pytest.mark.parametrize(
    ("op_type", "shapes", "attributes"),
    [
        ("FusedConv", [IMAGE, KERNEL], {"activation": "Clip", "activation_params": [-1.0, 2.0], "strides": [2, 1]}),
        ("FusedConv", [IMAGE, KERNEL, (4,)], {"activation": "HardSigmoid", "activation_params": [0.1, 0.4]}),
        ("FusedConv", [IMAGE, KERNEL, (4,), (1, 4, 3, 3)], {"activation": "Relu"}),
        ("FusedGemm", [(3, 4), (5, 4), (5,)], {"transB": 1, "activation": "LeakyRelu", "activation_alpha": 0.3}),
        ("FusedMatMul", [(2, 4, 3), (5, 4)], {"transA": 1, "transB": 1, "alpha": 0.5}),
        ("FusedMatMul", [(3, 2, 6, 4), (5, 2, 6, 4)], {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
        ("Gelu", [(3, 8)], {}),
        ("BiasGelu", [(3, 8), (8,)], {}),
        ("FastGelu", [(3, 8), (8,)], {}),
        ("QuickGelu", [(3, 8)], {}),
        ("QuickGelu", [(3, 8)], {"alpha": 1.0}),
        ("SkipLayerNormalization", [(2, 3, 8), (2, 3, 8), (8,), (8,), (8,)], {"epsilon": 0.1}),
        ("SkipSimplifiedLayerNormalization", [(2, 3, 8), (2, 3, 8), (8,), (8,)], {"epsilon": 0.1}),
    ],
)
def test_fused_operators(op_type, shapes, attributes):
    inputs = [RANDOM.standard_normal(shape, np.float32) for shape in shapes]
    model, feed = one_node(op_type, inputs, domain="com.microsoft", **attributes)
    if op_type.startswith("Skip"):
        model.graph.node[0].output.extend(["", "", "total"])
        model.graph.output.add(name="total")
    assert_agrees(model, feed)


@pytest.mark.parametrize(
    ("op_type", "x", "rest", "attributes"),
    [
        ("QLinearSoftmax", CODES, [*ONE, np.float32(1 / 256), np.uint8(0)], {"axis": 1, "opset": 13}),
        ("QLinearSoftmax", CODES, [*ONE, np.float32(1 / 256), np.uint8(0)], {"axis": 2, "opset": 11}),
        ("QLinearAveragePool", CODES, [*ONE, *TWO], {"kernel_shape": [2, 3], "pads": [1, 0, 0, 1]}),
        ("QLinearWhere", CODES > 99, [CODES, *ONE, CODES[0], *TWO, *TWO], {}),
        ("MatMulIntegerToFloat", CODES, [CODES[0, 0].T, ONE[0], TWO[0], ONE[1], TWO[1], np.float32([1, 2, 3, 4])], {}),
        ("DynamicQuantizeMatMul", CODES / np.float32(9) - 5, [CODES[0, 0].T, *TWO, np.float32([1, 2, 3, 4])], {}),
    ],
)
def test_quantised_operators(op_type, x, rest, attributes):
    model, feed = one_node(op_type, [x], rest, domain="com.microsoft", **attributes)
    if "opset" in attributes:  # an attribute of the node, and not only the model's version
        model.graph.node[0].attribute.append(helper.make_attribute("opset", attributes["opset"]))
    assert_agrees(model, feed, atol=1 if op_type.startswith("QLinear") else 1e-4)
