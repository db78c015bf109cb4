"""Naming a workload: built-ins, one-liners and Python files, and the inputs that they get."""

import contextlib
import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simaccel as sa
from simaccel.frontends import load_workload, sample_inputs
from simaccel.graph import evaluate
from simaccel.graph.primitives import Contract


def macs(graph):
    products = [node for node in graph.nodes() if isinstance(node.primitive, Contract)]
    return sum(math.prod(node.primitive.extents(*(x.shape for x in node.inputs)).values()) for node in products)


def encoder_macs(tokens):
    """Twelve blocks of four projections, an MLP four times as wide, and two products of every two tokens."""
    return 12 * (12 * tokens * 768**2 + 2 * tokens**2 * 768)


@pytest.mark.parametrize(("name", "published"), [("resnet18", 1.814), ("resnet50", 4.089), ("mobilenet_v2", 0.301)])
def test_convolutional_models_have_the_gigamacs_that_torchvision_lists(name, published):
    assert round(macs(load_workload(name)) / 1e9, 3) == published
    assert macs(load_workload(name, dims={"batch": 3})) == 3 * macs(load_workload(name))


def test_transformers_have_their_textbook_macs():
    assert macs(load_workload("bert_base", dims={"sequence": 384, "batch": 2})) == 2 * (encoder_macs(384) + 768**2)
    assert macs(load_workload("vit_base")) == encoder_macs(197) + 196 * 768 * 3 * 16**2 + 768 * 1000


@pytest.mark.parametrize("name", ["resnet50", "mobilenet_v2"])
def test_seeded_weights_keep_every_layer_well_scaled(name):
    graph = load_workload(name, dims={"size": 64})
    sums = [node.outputs[0] for node in graph.nodes() if isinstance(node.primitive, Contract)]
    image = {graph.inputs["image"]: sample_inputs(graph)["image"]}
    assert all(0.1 < values.std() < 10 for values in evaluate(sums, image))


def test_the_seed_decides_weights_and_inputs():
    def product(seed):
        graph = load_workload("gemm:m=2,n=3,k=4", seed=seed)
        return evaluate([graph.outputs["c"]], {graph.inputs["a"]: sample_inputs(graph, seed=seed)["a"]})[0]

    assert np.array_equal(product(1), product(1))
    assert not np.array_equal(product(1), product(2))


def test_listing_built_ins_imports_nothing_heavy():
    code = "import sys, simaccel.frontends as f; assert f.BUILT_INS and not {'numba', 'onnx'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("types", "read", "written"),
    [("dtype=int8", 8192, 4), ("dtype=fp16", 16384, 2), ("", 32768, 4), ("dtype=int8,weights=int4", 6144, 4)],
)
def test_a_gemm_reads_exactly_its_operands(types, read, written):
    result = sa.simulate(f"gemm:m=64,n=64,k=64,{types}", "edge", check=True)
    assert (result.macs, result.dram_read_bytes, result.dram_write_bytes) == (64**3, read, written * 64 * 64)
    assert result.check.passed


def test_both_operands_of_a_one_liner_can_be_given():
    a, b = np.arange(6).reshape(2, 3), np.arange(12).reshape(3, 4)
    result = sa.simulate("gemm:m=2,n=4,k=3,dtype=int8", "tiny", inputs={"a": a, "b": b})
    assert np.array_equal(result.outputs["c"], a @ b)


@pytest.mark.parametrize(
    ("spec", "shape", "expected"),
    [
        ("conv:h=10,cin=8,cout=8,kernel=3,groups=8", (1, 8, 8, 8), 4608),
        ("conv:h=8,w=8,cin=4,cout=4,kernel=3,pad=1", (1, 4, 8, 8), 9216),
        (" CONV: height=9, Width=7, channels=2, filters=5, kernel=3x1, stride=2, layout=NHWC,", (1, 4, 4, 5), 480),
        ("conv:h=8,cin=1,cout=1,kernel=3,dilation=2,pad=same,batch=2", (2, 1, 8, 8), 1152),
    ],
)
def test_convolutions(spec, shape, expected):
    graph = load_workload(spec)
    assert (graph.outputs["y"].shape, macs(graph)) == (shape, expected)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("resnet5O", "did you mean 'resnet50'"),
        ("gemm:m=8,n=8", "needs k"),
        ("gemm:m=8,n=8,k=-8", "k must be a whole number.*'-8'"),
        ("gemm:m=8,n=8,k=8,m=9", "m twice"),
        ("gemm:8,8,8", "key=value.*'8'"),
        ("gemm:m=8,n=8,k=8,dtyp=int8", "did you mean 'dtype'"),
        ("gemm:m=8,n=8,k=8,dtype=int7", "'int7'"),
        ("gemm:m=8,n=8,k=8,weights=int4", "--precision"),
        ("gemm:m=8,n=8,k=8,sparsity=4:2", "'4:2'"),
        ("gemm:m=2000000000,n=2000000000,k=1", "tensor of over"),
        ("conv:h=8,cin=4,cout=6,kernel=3,groups=4", "groups=4"),
        ("conv:h=2,cin=1,cout=1,kernel=3", "3"),
        ("missing.py:build", "missing.py"),
    ],
)
def test_refusals_quote_the_fault(spec, message):
    with pytest.raises(sa.SimaccelError, match=message):
        load_workload(spec)


KEYS = ["m", "n", "k", "h", "w", "cin", "cout", "kernel", "pad", "stride", "groups", "dtype", "weights", "sparsity"]
VALUES = st.sampled_from(["0", "1", "4", "3x2", "x", "same", "int8", "bool", "fp8", "2:4", "9" * 40, "²"]) | st.text()


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.booleans(), st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=3), st.none() | VALUES)
def test_any_one_liner_loads_or_is_refused(is_gemm, changes, precision):
    pairs = dict.fromkeys("mnk" if is_gemm else ["h", "cin", "cout", "kernel"], "4") | changes
    spec = ("gemm:" if is_gemm else "conv:") + ",".join(map("=".join, pairs.items()))
    with contextlib.suppress(sa.SimaccelError):
        assert macs(load_workload(spec, precision=precision)) > 0


def test_dimensions_are_checked():
    with pytest.raises(sa.SimaccelError, match="did you mean 'sequence'"):
        load_workload("bert_base", dims={"sequenc": 8})
    with pytest.raises(sa.SimaccelError, match=r"batch must be.*not 0"):
        load_workload("resnet18", dims={"batch": 0})


def test_a_python_function_takes_dimensions_and_its_faults_name_the_line(tmp_path):
    script = tmp_path / "net.py"
    script.write_text(
        "import simaccel as sa\n"
        "def build(rows):\n"
        "    g = sa.Graph()\n"
        "    g.output('y', g.input('x', (12 // rows,)) + 1)\n"
        "    return g\n"
    )
    assert load_workload(f"{script}:build", dims={"rows": 3}).outputs["y"].shape == (4,)
    for function, dims, message in [
        ("build", {}, "--dim rows"),
        ("build", {"rows": 0}, "line 4: ZeroDivisionError"),
        ("other", {}, "no function 'other'"),
    ]:
        with pytest.raises(sa.SimaccelError, match=message):
            load_workload(f"{script}:{function}", dims=dims)


def test_drawn_indices_suit_their_table_and_given_values_are_not_changed():
    graph = sa.Graph()
    graph.output("y", sa.ops.gather(np.zeros((3, 2)), graph.input("ids", (99,), "int8")))
    assert set(sample_inputs(graph)["ids"]) == {0, 1, 2}
    for inputs, message in [
        ({"ids": np.full(99, 300)}, "cannot hold the given 300"),
        ({"ids": np.full(99, 0.5)}, "cannot hold the given 0.5"),
        ({"ids": np.zeros(9)}, r"\(99,\), not \(9,\)"),
        ({"id": np.zeros(99)}, "did you mean 'ids'"),
    ]:
        with pytest.raises(sa.SimaccelError, match=message):
            sample_inputs(graph, inputs)
