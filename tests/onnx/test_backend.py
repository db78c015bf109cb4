from collections import Counter

import numpy as np
import onnx
import pytest

from benchmarks.onnx_nodes import node_tests, outcome
from simaccel import SimaccelError, onnx_backend
from tests.onnx.models import parse


@pytest.mark.parametrize("step", [23, pytest.param(1, marks=pytest.mark.slow)])
def test_node_tests_pass_or_are_refused(step):
    outcomes = {case.name: outcome(case) for case in node_tests()[::step]}
    assert [name for name, result in outcomes.items() if result == "differs"] == []
    assert Counter(outcomes.values())["passed"] >= 0.85 * len(outcomes)


def test_inputs_by_position_or_name_and_outputs_likewise():
    prepared = onnx_backend.prepare(
        parse("g (float[N] a, float[N] b) => (float[N] y) { y = Sub(a, b) }"), config="tiny"
    )
    a, b = np.float32([5, 7]), np.float32([1, 2])
    assert prepared.run([a, b])[0].tolist() == prepared.run({"b": b, "a": a})["y"].tolist() == [4, 5]
    assert prepared.run([a[:1], b[:1]])[0].tolist() == [4]
    for incomplete in ([a], {"a": a}):
        with pytest.raises(SimaccelError):
            prepared.run(incomplete)


def test_one_node():
    (y,) = onnx_backend.run_node(onnx.helper.make_node("Relu", ["x"], ["y"]), [np.float32([-1, 2])])
    assert y.tolist() == [0, 2]
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("CUDA")
