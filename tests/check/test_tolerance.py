"""The check on values made by hand: it lets rounding through, and nothing else."""

import ml_dtypes
import numpy as np
import pytest

from simaccel import ops
from simaccel.check import check_values
from simaccel.frontends.onnx import bindings, load_onnx, registry
from simaccel.graph import Graph, evaluate
from simaccel.program.commands import Layer
from tests.onnx.models import parse

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def judge(build, got, **inputs):
    graph = Graph()
    y = graph.output("y", build(*(graph.input(name, x.shape, x.dtype) for name, x in inputs.items())))
    got = np.asarray(got).astype(y.dtype.numpy)
    return check_values(graph, inputs, {y: got}, {y: Layer("only", "op")}, {"y": got})


def sequential(a, b):
    """The least accurate order that hardware might use: term by term, in float32."""
    return np.add.accumulate(a.astype(np.float32)[:, :, None] * b.astype(np.float32), 1)[:, -1]


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("terms", [16, 4608])
def test_one_missing_term_of_a_sum_is_caught_and_its_order_is_not(dtype, terms):
    a, b = normal(8, terms).astype(dtype), normal(terms, 8).astype(dtype)
    assert judge(ops.matmul, sequential(a, b), a=a, b=b).passed
    check = judge(ops.matmul, sequential(a[:, 1:], b[1:]), a=a, b=b)
    assert (check.passed, check.failed_layer) == (False, "only")


def test_cancellation_raises_no_alarm():
    a, b = normal(4, 300) * 1e4, normal(300, 4)
    a, b = np.hstack([a, -a]), np.vstack([b, b])
    assert sequential(a, b).any()
    assert judge(ops.matmul, sequential(a, b), a=a, b=b).passed
    assert not judge(ops.matmul, sequential(a[:, 1:], b[1:]), a=a, b=b).passed


def test_equal_terms_that_all_round_one_way_raise_no_alarm():
    a, b = np.full((2, 25088), 0.37, np.float32), np.full((25088, 2), 0.02, np.float32)
    assert judge(ops.matmul, sequential(a, b), a=a, b=b).passed
    assert not judge(ops.matmul, sequential(a[:, 16:], b[16:]), a=a, b=b).passed


def test_normalising_a_large_offset_raises_no_alarm():
    x = normal(3, 768) + 1e4
    centred = x - np.add.accumulate(x, 1)[:, -1:] / np.float32(768)
    got = centred / np.sqrt((centred**2).mean(1, keepdims=True) + 1e-5)
    assert judge(ops.layer_norm, got, x=x).passed
    assert not judge(ops.layer_norm, np.roll(got, 1, 0), x=x).passed


def test_a_wrong_padding_row_is_caught():
    x, weight = normal(1, 16, 8, 8), normal(4, 16, 3, 3)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    padded[0, 5, 0] = 0.01
    check = judge(lambda x: ops.conv(x, weight, padding=1), evaluate([ops.conv(padded, weight)])[0], x=x)
    assert "the first, at [0, 0, 0, 0]" in check.message


@pytest.mark.parametrize("poison", [np.nan, np.inf, 0, 1.001])
def test_poison_and_small_errors_are_caught_beside_huge_values(poison):
    x = np.float32([[1, -3e38, -3e38, -np.inf, np.nan]])
    assert judge(lambda x: x + 0, x, x=x).passed
    check = judge(lambda x: x + 0, np.float32([[poison, *x[0, 1:]]]), x=x)
    assert not check.passed
    assert 0 < check.max_error <= 1


def test_integer_sums_are_exact():
    a, b = np.full((1, 4000), 127, np.int8), np.full((4000, 1), 127, np.int8)
    assert judge(ops.matmul, [[4000 * 127 * 127]], a=a, b=b).max_error == 0
    assert not judge(ops.matmul, [[4000 * 127 * 127 + 1]], a=a, b=b).passed
    assert not judge(lambda x: -x, [-(2**60) - 1], x=np.int64([2**60])).passed


@pytest.mark.parametrize(("got", "passed"), [([2, 2], True), ([3, 2], True), ([4, 2], False), ([2, 3], False)])
def test_a_quantiser_may_differ_by_one_step_at_a_tie_only(got, passed):
    assert judge(lambda x: ops.quantize(x, 0.1), got, x=np.float32([0.25, 0.24])).passed == passed


def test_a_zero_point_does_not_make_every_value_a_tie():
    assert not judge(lambda x: ops.quantize(x, 0.1, np.int8(5)), [6], x=np.float32([0.21])).passed


def test_a_mask_of_huge_values_does_not_blunt_the_check():
    x, mask = normal(4, 6), np.float32([1, 1, 1, 1, 0, 0])

    def build(x, mask):
        return ops.softmax(x + (1 - mask) * np.finfo(np.float32).min)

    right = np.exp(x) * mask / (np.exp(x) @ mask)[:, None]
    assert judge(build, right, x=x, mask=mask).passed
    assert not judge(build, right * 1.001, x=x, mask=mask).passed


def test_argmax_may_differ_only_among_near_equals():
    a, b = np.float32([[1, 1e-8], [1, 0.5]]), np.float32([[1, 1], [0, 1]])
    for got, passed in (([0, 1], True), ([1, 1], True), ([0, 0], False)):
        assert judge(lambda a, b: ops.argmax(a @ b), got, a=a, b=b).passed == passed


def test_a_loop_is_held_tightly_after_many_rounds():
    x, weight = normal(4, 32), normal(32, 32) / 8
    states = [x]
    for _ in range(60):
        states.append(np.tanh(sequential(states[-1], weight) + x))

    def build(x):
        return ops.repeat_loop(lambda state: ops.tanh(state @ weight + x), x, times=60)

    assert judge(build, states[-1], x=x).passed
    assert not judge(build, states[-1] + 0.01, x=x).passed


def test_rounding_may_pass_from_one_part_of_a_loops_state_to_another():
    a, b = normal(4, 300) * 1e2, normal(300, 300)

    def delayed(a):
        return ops.repeat_loop(lambda state: (state[1], a @ b), (a, a), times=2)[0]

    assert judge(delayed, sequential(a, b) * np.float32(1 + 3e-5), a=a).passed
    assert not judge(delayed, sequential(a[:, 1:], b[1:]), a=a).passed


@pytest.fixture
def network():
    """Three layers, the second of which is stored in another shape than the model gives it."""
    model = parse(
        """g (float[2, 6] x) => (float[2, 6] y) {
            a = MatMul(x, w) b = Sigmoid(a) c = Transpose(b) d = Transpose(c) y = Add(d, x)
        }""",
        w=normal(6, 6),
    )

    def run(spoil=lambda name, value: value):
        graph, known, layers = load_onnx(model), {}, {}
        inputs = {"x": normal(2, 6)}
        for name, tensor in (("a", graph.values["a"]), ("b", graph.values["b"].reshape(12)), ("y", graph.values["y"])):
            known[tensor] = spoil(name, evaluate([tensor], {graph.inputs["x"]: inputs["x"], **known})[0])
            layers[tensor] = Layer(name, "op")
        return check_values(graph, inputs, known, layers, {"y": known[tensor]})

    return run


def test_onnxruntime_is_the_reference_and_the_first_wrong_layer_is_named(network):
    check = network()
    assert (check.passed, check.reference, list(check.layers)) == (True, "onnxruntime", ["a", "b", "y"])
    check = network(lambda name, value: value * np.float32(1.01) if name in "ab" else value)
    assert (check.passed, check.failed_layer) == (False, "a")
    assert check.layers["b"] == pytest.approx(0.01, rel=0.02)


def test_onnxruntime_catches_an_operator_that_we_misread(network, monkeypatch):
    monkeypatch.setitem(bindings(), ("", "Sigmoid"), registry.Binding(ops.hard_sigmoid))
    assert network().failed_layer == "b"


def test_numpy_stands_in_where_onnxruntime_cannot_run():
    graph = load_onnx(parse("g (bfloat16[2] x) => (bfloat16[2] y) { y = Neg(x) }"))
    x = np.array([1, 2], ml_dtypes.bfloat16)
    check = check_values(graph, {"x": x}, {}, {}, {"y": -x})
    assert (check.passed, check.reference) == (True, "numpy")
    assert "onnxruntime cannot run" in check.notes[0]
    assert not check_values(graph, {"x": x}, {}, {}, {"y": x}).passed


def test_an_output_must_be_what_its_label_showed():
    graph, x = Graph(), normal(3)
    y = graph.output("y", -graph.input("x", (3,)))
    assert "output 'y'" in check_values(graph, {"x": x}, {y: -x}, {}, {"y": x}).message


def check_model(text, x, spoil=lambda y: y, **constants):
    graph = load_onnx(parse(text, **constants))
    y = spoil(evaluate([graph.outputs["y"]], {graph.inputs["x"]: x})[0])
    check = check_values(graph, {"x": x}, {}, {}, {"y": y})
    assert check.reference == "onnxruntime"
    return check


def test_onnxruntime_may_keep_float32_between_steps_on_float16():
    text = "g (float16[4000] x) => (float16[4000] y) { q = Div(x, step) y = Floor(q) }"
    x, step = normal(4000).astype(np.float16), np.float16(0.0297)
    assert check_model(text, x, step=step).passed
    assert not check_model(text, x, lambda y: y + 1, step=step).passed


def test_onnxruntime_may_give_a_nan_any_code():
    text = """g (float[2] x) => (int8[2] y) {
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) y = QuantizeLinear(d, s, z)
    }"""
    assert check_model(text, np.float32([np.nan, 1]), s=np.float32(0.1), z=np.int8(0)).passed


def test_onnxruntime_checks_products_of_unsigned_bytes_on_any_processor():
    text, x = "g (uint8[4, 64] x) => (int32[4, 4] y) { y = MatMulInteger(x, w) }", np.full((4, 64), 255, np.uint8)
    assert check_model(text, x, w=x.T).passed
