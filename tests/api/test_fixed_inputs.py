"""A program that an input's value has shaped never runs on another value."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import simaccel as sa
from simaccel.lowering import lower


def in_python():
    graph = sa.Graph()
    shape = graph.input("shape", (2,), "int64")
    graph.output("y", sa.ops.fill(shape, 0.0) + graph.input("x", (1,)))
    graph.output("echo", shape)
    return graph


def in_onnx():
    nodes = [helper.make_node("Expand", ["x", "shape"], ["y"]), helper.make_node("Identity", ["shape"], ["echo"])]
    declare = helper.make_tensor_value_info
    inputs = [declare("shape", TensorProto.INT64, [2]), declare("x", TensorProto.FLOAT, [1])]
    outputs = [declare("y", TensorProto.FLOAT, None), declare("echo", TensorProto.INT64, None)]
    return helper.make_model(helper.make_graph(nodes, "expand", inputs, outputs))


@pytest.mark.parametrize("build", [in_python, in_onnx])
@pytest.mark.parametrize("form", ["graph", "narrowed", "trace"])
def test_the_value_is_the_default_and_no_other_is_taken(build, form, tmp_path):
    precision = "bf16" if form == "narrowed" else None
    workload = sa.load_workload(build(), inputs={"shape": [20, 3]}, precision=precision)
    if form == "trace":
        workload = sa.write_trace(lower(workload, "tiny"), tmp_path / "trace.yaml")[0]
    for inputs in {}, {"shape": np.int32([20, 3])}:
        outputs = sa.testing.assert_correct(workload, "tiny", inputs=inputs).outputs
        assert outputs["y"].shape == (20, 3) and outputs["echo"].tolist() == [20, 3]
    with pytest.raises(sa.WorkloadError, match=r"'shape'.*specialised to the value \[20  3\]"):
        sa.simulate(workload, "tiny", inputs={"shape": [3, 20]})
