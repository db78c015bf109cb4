"""Narrower types and sparse weights: their values against direct formulas, and their bytes against shapes."""

import ml_dtypes
import numpy as np
import pytest

import simaccel as sa
from simaccel.frontends import load_workload, sample_inputs
from simaccel.frontends.models.transformers import bert_block
from simaccel.frontends.weights import Weights
from simaccel.graph import Graph, evaluate, lazy_constant
from simaccel.graph.primitives import Contract

RANDOM = np.random.default_rng(0)
PRECISIONS = {  # and the error that a few layers stay under
    "fp16": 0.003,
    "bf16": 0.02,
    "int8": 0.08,
    "fp8": 0.25,
    "weights=int8": 0.03,
    "int4,group=8": 0.35,
    "weights=int4,activations=int8,group=8": 0.35,
}


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def graph_of(function, **shapes):
    graph = Graph()
    graph.output("y", function(*(graph.input(name, shape) for name, shape in shapes.items())))
    return graph


def values(graph, **given):
    inputs = sample_inputs(graph, given)
    return evaluate([graph.outputs["y"]], {graph.inputs[name]: array for name, array in inputs.items()})[0]


def rounded(x, largest, axis=None):
    scale = np.abs(x).max(axis, keepdims=True) / np.float32(largest)
    return np.rint(x / scale) * scale


def test_int8_has_one_scale_for_an_activation_and_one_for_each_output_of_a_weight():
    x, first, bias, second = normal(5, 16), normal(16, 12), normal(12), normal(12, 4)
    graph = load_workload(graph_of(lambda x: sa.ops.relu(x @ first + bias) @ second, x=x.shape), precision="int8")
    step = np.maximum(x @ first + bias, 0).max() / 127  # calibrated on the float model
    hidden = np.clip(np.rint((rounded(x, 127) @ rounded(first, 127, 0) + bias) / step), 0, 127) * step
    np.testing.assert_allclose(values(graph, x=x), hidden @ rounded(second, 127, 0), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("rows", [1, 300])
def test_int4_has_a_scale_for_each_group(rows):
    x, weight = normal(rows, 256), normal(256, 6)
    graph = load_workload(graph_of(lambda x: x @ weight, x=x.shape), precision="weights=int4")
    groups = weight.reshape(2, 128, 6)
    scales = (np.abs(groups).max(1, keepdims=True) / 7).astype(np.float16).astype(np.float32)
    np.testing.assert_allclose(values(graph, x=x), x @ (np.rint(groups / scales) * scales).reshape(256, 6), atol=1e-4)


def test_bfloat16_rounds_what_is_stored_and_sums_in_float32():
    def stored(array):
        return array.astype(ml_dtypes.bfloat16).astype(np.float32)

    x, first, second = normal(3, 8), normal(8, 8), normal(8, 2)
    graph = load_workload(graph_of(lambda x: sa.ops.tanh(x @ first) @ second, x=x.shape), precision="bf16")
    np.testing.assert_allclose(values(graph, x=x), stored(np.tanh(stored(x) @ stored(first))) @ stored(second), 1e-5)


def test_sparsity_keeps_the_largest_weights_of_each_block():
    weight = np.array([[1, -5, 3, 2, 9, 0, 0, -1]], np.float32).T
    graph = load_workload(graph_of(lambda x: x @ weight, x=(8, 8)), precision="sparsity=2:4")
    assert values(graph, x=np.eye(8)).ravel().tolist() == [0, -5, 3, 0, 9, 0, 0, -1]


@pytest.mark.parametrize("types, error", [("float32", 0), ("int8", 0.1), ("int4", 0.7)])
def test_experts_that_are_chosen_at_run_time_are_pruned_as_well(types, error):
    experts = np.array([[[1], [-5], [3], [2]], [[9], [1], [1], [-4]]], np.float32)

    def chosen(x):
        return x @ sa.ops.gather(experts, (x[0, :1] > 0).astype("int32"))

    graph = load_workload(graph_of(chosen, x=(4, 4)), precision=f"{types},sparsity=2:4")
    assert values(graph, x=np.eye(4)).ravel() == pytest.approx([9, 0, 0, -4], abs=error)


def small_cnn(x):
    weights = Weights()
    x = sa.ops.conv(x, weights.matrix("a", (16, 4, 3, 3), 36), weights.random("b", (16,)), padding=1)
    x = sa.ops.batch_norm(x, *(weights.random(name, (16,), mean=1) for name in "cdef"))
    x = sa.ops.max_pool(sa.ops.relu6(x), 3, 2, 1)
    y = sa.ops.conv(x, weights.matrix("g", (16, 4, 3, 3), 36), padding=1, groups=4)
    x = sa.ops.concat([sa.ops.relu(y * weights.random("h", (16, 1, 1), 1) + x), x], 1)
    return sa.ops.flatten(sa.ops.global_avg_pool(x)) @ weights.matrix("i", (32, 10), 32)


def recurrent(x):
    weight = Weights().matrix("w", (16, 16), 16)
    return sa.ops.repeat_loop(lambda state: sa.ops.tanh(state @ weight + x), x, times=3)


MODELS = {
    "cnn": lambda: graph_of(small_cnn, x=(1, 4, 9, 9)),
    "block": lambda: graph_of(lambda x: bert_block(Weights(), "block", x, 2), x=(1, 6, 16)),
    "loop": lambda: graph_of(recurrent, x=(4, 16)),
    "weights first": lambda: graph_of(lambda x: Weights().matrix("w", (8, 32), 32) @ x, x=(32, 5)),
}


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("precision", "most"), PRECISIONS.items())
def test_values_pass_through_the_types_and_their_error_is_reported(model, precision, most):
    result = sa.simulate(MODELS[model](), "edge", precision=precision, check=True)
    reference = values(MODELS[model]())
    error = np.linalg.norm(result.outputs["y"] - reference) / np.linalg.norm(reference)
    assert result.check.passed, result.check.message
    assert most / 100 < error < most
    assert result.precision_error == pytest.approx(error, rel=1e-3)
    assert result.layers[-1].precision_error == pytest.approx(error, rel=1e-3)


@pytest.mark.parametrize("name", ["resnet50", "mobilenet_v2", "bert_base"])
def test_in_int8_every_product_is_of_int8(name):
    products = [node for node in load_workload(name, precision="int8").nodes() if isinstance(node.primitive, Contract)]
    assert {x.dtype for node in products for x in node.inputs} == {"int8"}


@pytest.mark.parametrize(
    ("precision", "weights", "scales"),
    [("fp16", 2 * 256 * 64, 0), ("int8", 256 * 64, 4 * 64), ("int4", 256 * 64 // 2, 2 * 2 * 64)],
)
def test_bytes_follow_the_type_and_timing_loads_no_weight(precision, weights, scales):
    weight = lazy_constant((256, 64), "float32", lambda: pytest.fail("a weight was loaded"))
    by_role = sa.simulate(graph_of(lambda x: x @ weight, x=(1, 256)), "edge", precision=precision).dram.bytes_by_role
    assert (by_role["weights"], by_role.get("scales", 0)) == (weights, scales)


@pytest.mark.parametrize("precision", ["int8", "int4,group=8"])
def test_asking_for_values_changes_no_cycle(precision):
    timed, checked = (sa.simulate(MODELS["cnn"](), "tiny", precision=precision, check=check) for check in (False, True))
    assert timed.cycles == checked.cycles


def test_sparse_weights_are_compressed_only_where_the_matrix_unit_takes_them():
    def run(ratios):
        hw = sa.load_config("edge", overrides={"matrix.sparsity": ratios})
        return sa.simulate("gemm:m=64,n=64,k=256,dtype=int8,sparsity=2:4", hw, check=True)

    sparse, dense = run(["2:4"]), run(None)
    assert sparse.check.passed and np.array_equal(sparse.outputs["c"], dense.outputs["c"])
    # Half of the weights, with two bits each for their places.
    assert (dense.dram_read_bytes, sparse.dram_read_bytes) == (2 * 64 * 256, 64 * 256 + 64 * 128 * 10 // 8)
    assert sparse.cycles < dense.cycles


@pytest.mark.parametrize("types", ["int4", "weights=int4,activations=int8", "weights=int8", "weights=bf16"])
def test_sparse_weights_that_are_narrower_than_their_partner_are_compressed_too(types):
    dense = sa.simulate("gemm:m=2,n=64,k=512", "server", precision=types)
    sparse = sa.simulate("gemm:m=2,n=64,k=512", "server", precision=f"{types},sparsity=2:4", check=True)
    assert sparse.check.passed
    assert sparse.dram_read_bytes < dense.dram_read_bytes and sparse.dram_write_bytes == 2 * 64 * 4


def test_the_first_inputs_fix_the_scales():
    graph = load_workload(graph_of(lambda x: x + 0, x=(2,)), precision="int8")
    assert values(graph, x=[1, -0.5]) == pytest.approx([1, -64 / 127])
    assert values(graph, x=[5, -5]) == pytest.approx([1, -1])


def test_an_additive_mask_still_hides_its_keys_in_int8():
    graph = graph_of(sa.ops.attention, q=(1, 4), k=(2, 4), v=(2, 1), mask=(1, 2))
    given = {"v": [[1], [-1]], "mask": [[0, -np.inf]]}
    assert values(load_workload(graph, precision="int8"), **given) == pytest.approx(1)


@pytest.mark.parametrize(("precision", "read"), [("int8", 2 * 128), ("fp16", 4 * 128), ("weights=int4", 128 + 64 + 4)])
def test_the_roles_of_a_layer_table_are_int8_unless_given(tmp_path, precision, read):
    (tmp_path / "table.csv").write_text("Layer,M,N,K\ndot,1,1,128\n")
    assert sa.simulate(tmp_path / "table.csv", "edge", precision=precision).dram_read_bytes == read


def test_a_narrow_model_can_be_widened():
    graph = Graph()
    graph.output("y", graph.input("x", (1,), "float16") * 1000 / 1000)
    assert values(graph, x=[100]) == np.inf
    assert values(load_workload(graph, precision="float32"), x=[100]) == 100


@pytest.mark.parametrize(
    ("precision", "message"),
    [
        ("int3", "'int3'"),
        ("activations=int4", "activations cannot be 'int4'"),
        ("wieghts=int8", "did you mean 'weights'"),
        ("int8,group=32", "int4 weights only"),
        ("int8,bf16", "'bf16'"),
        ("kv=fp8,kv=int8", "kv twice"),
    ],
)
def test_refusals(precision, message):
    with pytest.raises(sa.SimaccelError, match=message):
        load_workload("gemm:m=1,n=1,k=1", precision=precision)
