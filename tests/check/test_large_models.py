"""What keeps the check of a large model in step with its size."""

import numpy as np
import pytest

import simaccel as sa
from simaccel.check import runtime, verdicts
from simaccel.frontends.onnx import load_onnx
from simaccel.graph import primitives
from tests.onnx.models import parse

X = np.array([1, -2, 3], np.float32)
WEIGHTS = np.array([2, 3, 4], np.float32)
UNSORTED = """g (float[3] x, bool flag) => (float[3] y, float[3] early, float[3] w, float[3] x) {
    y = Add(chosen, early)
    dead = Neg(x)
    early = Mul(x, w)
    narrow = Cast<to = 16>(early)
    doubled = Add(early, early)
    wide = Cast<to = 1>(narrow)
    chosen = If(flag) <
        then_branch = a () => (float[3] sum) { sum = Add(wide, doubled) },
        else_branch = b () => (float[3] same) { same = Identity(w) }
    >
}"""


@pytest.mark.parametrize("nodes", [1, 2, 3, 100])
def test_onnxruntime_gives_the_same_in_pieces(monkeypatch, nodes):
    monkeypatch.setattr(runtime, "_PIECE_NODES", nodes)
    graph, inputs = load_onnx(parse(UNSORTED, w=WEIGHTS)), {"x": X, "flag": np.array(True)}
    values = runtime.run_cut(graph, inputs, {})
    expected = {"y": 4 * X * WEIGHTS, "early": X * WEIGHTS, "w": WEIGHTS, "x": X}
    np.testing.assert_equal(values, expected)
    values = runtime.run_cut(graph, inputs, {"doubled": X})
    np.testing.assert_equal(values, expected | {"doubled": 2 * X * WEIGHTS, "y": 2 * X * WEIGHTS + X})


def test_a_later_piece_still_knows_the_shapes_that_constants_decide(monkeypatch):
    monkeypatch.setattr(runtime, "_PIECE_NODES", 1)
    model = parse(
        """g (float[2, 3] x) => (float[2, 3, 1] y) {
            shape = Constant<value = int64[2] {3, 1}>()
            y = Scan<num_scan_inputs = 1, body = b (row) => (column) { column = Reshape(row, shape) }>(x)
        }"""
    )
    x = np.stack([X, WEIGHTS])
    np.testing.assert_equal(runtime.run_cut(load_onnx(model), {"x": x}, {}), {"y": x[..., None]})


def test_many_outputs_are_evaluated_together(monkeypatch):
    graph = sa.Graph()
    x = graph.input("x", (4, 4))
    for layer in range(30):
        x = x @ np.eye(4, dtype=np.float32)
        graph.output(f"y{layer}", x)
    evaluated, evaluate = [], verdicts.evaluate

    def counting(results, known):
        evaluated.extend(verdicts.topological(results, known))
        return evaluate(results, known)

    monkeypatch.setattr(verdicts, "evaluate", counting)
    assert sa.simulate(graph, "tiny", check=True).check.passed
    assert len(evaluated) <= 2 * len(list(graph.nodes()))  # layer by layer, and from end to end


def test_large_weights_reach_onnxruntime():
    weights, x = np.arange(3 * 2000, dtype=np.float32).reshape(3, 2000), np.ones((1, 3), np.float32)
    graph = load_onnx(parse("g (float[1, 3] x) => (float[1, 2000] y) { y = MatMul(x, w) }", w=weights))
    np.testing.assert_array_equal(runtime.run_cut(graph, {"x": x}, {})["y"], weights.sum(0, keepdims=True))


def test_numpy_multiplies_a_large_operand_in_pieces(monkeypatch):
    monkeypatch.setattr(primitives, "_PRODUCT_PIECE", 10)
    a, b = np.arange(2 * 3 * 5 * 4, dtype=np.int8).reshape(2, 3, 5, 4), np.arange(48, dtype=np.int8).reshape(2, 4, 6)
    expected = np.einsum("gmpk,gkn->pngm", a.astype(np.int32), b.astype(np.int32))
    np.testing.assert_array_equal(primitives.Contract("gmpk", "gkn", "pngm").compute(a, b), expected, strict=True)
