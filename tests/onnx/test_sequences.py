"""Sequences, and loops whose rounds differ in their shapes."""

import numpy as np
import pytest

import simaccel as sa
from simaccel.check import runtime
from simaccel.errors import UnsupportedError
from simaccel.frontends.onnx import load_onnx
from tests.onnx.models import assert_agrees, parse

X = np.arange(14, dtype=np.float32).reshape(7, 2)
INTEGERS = {"zero": 0, "one": 1, "three": 3, "first_axis": [0], "sizes": [2, 5]}


def model_of(nodes):
    return parse(f"g (float[7, 2] x) => (float[?, ?] y) {{ {nodes} }}", offsets=[0, 3, 3, 7], **INTEGERS)


@pytest.mark.parametrize(
    "nodes",
    [
        "s = SplitToSequence<axis = 1, keepdims = 0>(x) y = ConcatFromSequence<axis = 0, new_axis = 1>(s)",
        "s = SplitToSequence(x, three) n = SequenceLength(s) last = Sub(n, one) y = SequenceAt(s, last)",
        "s = SplitToSequence(x, sizes) t = SequenceInsert(s, x, one) y = ConcatFromSequence<axis = 0>(t)",
        "n = Neg(x) s = SequenceConstruct(x, n, x) t = SequenceErase(s, zero) y = ConcatFromSequence<axis = -1>(t)",
    ],
)
def test_sequences_inside_a_model(nodes, monkeypatch):
    monkeypatch.setattr(runtime, "_PIECE_NODES", 1)
    assert_agrees(model_of(nodes), {"x": X})
    assert sa.testing.assert_correct(model_of(nodes), "tiny").check.reference == "onnxruntime"


BAG = """at = Unsqueeze(i, first_axis) next = Add(at, one) start = Gather(offsets, at) end = Gather(offsets, next)
    rows = Slice(x, start, end) bag = ReduceSum<keepdims = 0>(rows, first_axis)"""


@pytest.mark.parametrize(
    "nodes",
    [
        f"""y = Loop(three, "") <body = b (int64 i, bool go) => (bool again, float[2] bag) {{
            {BAG} again = Identity(go) }}>""",
        f"""none = SequenceEmpty() yes = Less(zero, one)
        all = Loop("", yes, none) <body = b (int64 i, bool go, seq(float[2]) s) => (bool again, seq(float[2]) t) {{
            {BAG} t = SequenceInsert(s, bag) done = Add(i, one) again = Less(done, three) }}>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(all)""",
    ],
)
def test_embedding_bags_as_pytorch_exports_them(nodes):
    result = sa.testing.assert_correct(model_of(nodes), "tiny", inputs={"x": X})
    np.testing.assert_array_equal(result.outputs["y"], [X[:3].sum(0), [0, 0], X[3:].sum(0)])


GROWING = """y = Loop(three, "", x) <body = b (int64 i, bool go, float[?, 2] s) => (bool again, float[?, 2] t) {{
    t = Concat<axis = 0>(s, x) {} }}>"""


def test_a_state_may_grow_only_for_a_known_number_of_rounds():
    result = sa.simulate(model_of(GROWING.format("again = Identity(go)")), "tiny", inputs={"x": X})
    np.testing.assert_array_equal(result.outputs["y"], np.tile(X, (4, 1)))
    with pytest.raises(sa.SimaccelError, match="must keep its state"):
        load_onnx(model_of(GROWING.format("m = ReduceMax<keepdims = 0>(t) again = Cast<to = 9>(m)")), inputs={"x": X})


def test_a_sequence_cannot_be_an_output():
    with pytest.raises(UnsupportedError, match="output 'y' is a sequence"):
        load_onnx(model_of("y = SequenceConstruct(x)"))
