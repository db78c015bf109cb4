from pathlib import Path

import numpy as np
import onnx
import pytest

from simaccel import ops
from simaccel.errors import UnsupportedError, WorkloadError
from simaccel.frontends import sample_inputs
from simaccel.frontends.onnx import bindings, load_onnx, onnx_operator
from simaccel.graph import evaluate
from tests.onnx.models import assert_agrees, ours, parse

WEIGHT = np.arange(600, dtype=np.float32).reshape(20, 30)
LIGHT = sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))


def dense(weight=WEIGHT):
    return parse("g (float[N, 20] x) => (float[N, 30] y) { [fc] y = MatMul(x, w) }", w=weight)


def constants(graph):
    return [node.outputs[0] for node in graph.nodes() if node.outputs[0].is_constant]


def stored_bytes(model):
    return sum(tensor.nbytes for tensor in constants(load_onnx(model)))


@pytest.fixture
def external(tmp_path):
    (tmp_path / "model").mkdir()
    onnx.save(dense(), tmp_path / "model/m.onnx", save_as_external_data=True, location="m.data")
    return tmp_path / "model/m.onnx"


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())


def test_external_data_is_read_only_for_values(external):
    np.testing.assert_array_equal(evaluate(constants(load_onnx(external)))[0], WEIGHT)
    data = external.with_name("m.data")
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(WorkloadError, match="ends before"):
        evaluate(constants(load_onnx(external)))
    data.unlink()
    graph = load_onnx(external)
    assert (graph.outputs["y"].shape, graph.data_files) == ((1, 30), [data])
    with pytest.raises(WorkloadError, match=r"m\.data is missing"):
        evaluate(constants(graph))


@pytest.mark.parametrize("location", ["../other", "ABSOLUTE", "link", "sub/../../other"])
def test_external_data_cannot_leave_the_folder(external, tmp_path, location):
    (tmp_path / "other").write_bytes(WEIGHT.tobytes())
    external.with_name("link").symlink_to(tmp_path / "other")
    relocate(external, location.replace("ABSOLUTE", str(tmp_path / "other")))
    with pytest.raises(WorkloadError, match="outside the model's folder"):
        load_onnx(external)


def test_a_download_cache_may_link_model_and_data(external, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for name in ("m.onnx", "m.data"):
        (tmp_path / "snapshot" / name).symlink_to(external.with_name(name))
    np.testing.assert_array_equal(evaluate(constants(load_onnx(tmp_path / "snapshot/m.onnx")))[0], WEIGHT)


@pytest.mark.parametrize(
    "content", [b"", b"version https://git-lfs.github.com/spec/v1\n", dense().SerializeToString()[:99]]
)
def test_a_file_that_is_no_model_is_named(tmp_path, content):
    (tmp_path / "bad.onnx").write_bytes(content)
    with pytest.raises(WorkloadError, match=r"bad\.onnx: this is not an ONNX file"):
        load_onnx(tmp_path / "bad.onnx")


def test_symbolic_dimensions():
    model = parse("g (float[batch, length, ?] x) => (float[A, B, C] y) { y = Relu(x) }")
    assert load_onnx(model, inputs={"x": np.zeros((2, 3, 4))}).outputs["y"].shape == (2, 3, 4)
    graph = load_onnx(model, {"length": 7, "x.2": 5})
    assert graph.outputs["y"].shape == (1, 7, 5)
    assert "'batch' was taken as 1" in graph.notes[0]
    for dims, inputs, message in (
        ({}, {}, "--dim length=N --dim x.2=N"),
        ({"lenght": 3}, {}, "no symbolic dimension 'lenght'"),
        ({"length": -1}, {}, "cannot be -1"),
        ({"length": 9}, {"x": np.zeros((2, 3, 4))}, "length=9"),
        ({}, {"z": np.zeros(1)}, "no input 'z'"),
    ):
        with pytest.raises(WorkloadError, match=message):
            load_onnx(model, dims, inputs)


def test_only_an_input_that_decides_a_shape_is_folded():
    model = parse("g (float[6] x, int64[2] shape) => (float[A, B] y) { e = Exp(x) y = Reshape(e, shape) }")
    with pytest.raises(WorkloadError, match="input 'shape' decides a shape"):
        load_onnx(model)
    graph = load_onnx(model, inputs={"x": np.zeros(6, np.float32), "shape": np.array([3, 2])})
    assert (graph.outputs["y"].shape, constants(graph)) == ((3, 2), [])
    assert graph.notes == ["The program is specialised to the given value of input 'shape'."]


def test_an_input_with_an_initializer_is_a_constant_unless_given():
    model = parse("g (float[1, 20] x, float[20, 30] w) => (float[1, 30] y) { y = MatMul(x, w) }", w=WEIGHT)
    assert list(load_onnx(model).inputs) == ["x"]
    assert not ours(model, {"x": WEIGHT[:1, :20], "w": 0 * WEIGHT})[0].any()


@pytest.mark.parametrize(
    ("nodes", "arrays", "size"),
    [
        ("w = Transpose(v)", {"v": WEIGHT.T}, 2400),
        ("w = Mul(v, u)", {"v": WEIGHT, "u": WEIGHT}, 2400),
        ("w = Cast<to = 1>(v)", {"v": WEIGHT.astype(np.float16)}, 1200),
        ("w = DequantizeLinear(v, s)", {"v": WEIGHT.astype(np.int8), "s": np.float32(2)}, 604),
        ("q = QuantizeLinear(v, s) w = DequantizeLinear(q, s)", {"v": WEIGHT, "s": np.float32(2)}, 604),
        ("w = Expand(v, shape)", {"v": WEIGHT[0], "shape": [20, 30]}, 120),
        ("w = ConstantOfShape(shape)", {"shape": [20, 30]}, 2400),
    ],
)
def test_folding_keeps_the_bytes_of_weights(nodes, arrays, size):
    model = parse(f"g (float[1, 20] x) => (float[1, 30] y) {{ {nodes} y = MatMul(x, w) }}", **arrays)
    assert stored_bytes(model) == size
    assert_agrees(model, {"x": WEIGHT[:1, :20]})


def test_a_long_chain_of_constants_is_folded_without_recursion():
    chain = " ".join(f"w{i + 1} = Max(w{i}, w{i})" for i in range(1500))
    model = parse(f"g () => (float[20, 30] w1500) {{ {chain} }}", w0=WEIGHT)
    np.testing.assert_array_equal(ours(model, {})[0], WEIGHT)


def test_all_that_cannot_run_is_refused_at_once():
    model = parse("""g (float[4] x, bool flag) => (float[4] y, float[4] z, float[4] u) {
        [first] a = local.Mystery(x)
        [second] y = RandomNormalLike(a)
        [third] z = Relu<bogus = 1>(x)
        u = If(flag) <then_branch = t () => (float[4] p) { [inner] p = local.Other(x) },
                      else_branch = e () => (float[4] q) { q = Neg(x) }>
    }""")
    with pytest.raises(UnsupportedError) as refusal:
        load_onnx(model)
    for part in (
        "local.Mystery 'first'",
        "RandomNormalLike 'second'",
        "Relu 'third'",
        "'bogus'",
        "local.Other 'inner'",
    ):
        assert part in str(refusal.value)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Add(x, nowhere)", "nothing makes the value 'nowhere'"),
        ("y = Add(x)", "Add 'y'"),
        ("y = Neg(z) z = Neg(y)", "depends on its own result"),
        ("z = Neg(x)", "nothing makes the value 'y'"),
        ("y = MatMul(x, w)", r"cannot multiply matrices of shapes \(4,\) and \(20, 30\)"),
    ],
)
def test_malformed_nodes(nodes, message):
    with pytest.raises(WorkloadError, match=message):
        load_onnx(parse(f"g (float[4] x) => (float[4] y) {{ {nodes} }}", w=WEIGHT))


def test_unsorted_and_dead_nodes():
    model = parse("g (float[2] x) => (float[2] y) { y = Neg(a) a = Abs(x) unused = local.Mystery(x) }")
    np.testing.assert_array_equal(ours(model, {"x": np.float32([1, -2])})[0], [-1, -2])


def test_local_functions_nest_and_pass_attributes_on():
    model = parse("""g (float[3] x) => (float[3] y) { [call] a = local.Twice<slope = 0.5>(x) y = local.Leak(a) }
        <domain: "local", opset_import: ["": 21, "local": 1]>
        Twice <slope> (x) => (y) { [one] h = local.Leak<rate: float = @slope>(x) [two] y = Add(h, h) }
        <domain: "local", opset_import: ["": 21]>
        Leak <rate: float = 0.25> (x) => (y) { [leak] y = LeakyRelu<alpha: float = @rate>(x) }""")
    np.testing.assert_array_equal(ours(model, {"x": np.float32([-8, 0, 3])})[0], [-2, 0, 6])
    assert {"call/one/leak", "call/two"} <= {node.origin.name for node in load_onnx(model).nodes() if node.origin}


def test_a_function_that_calls_itself_is_refused():
    model = parse("""g (float[3] x) => (float[3] y) { y = local.Again(x) }
        <domain: "local", opset_import: ["local": 1]> Again (x) => (y) { y = local.Again(x) }""")
    with pytest.raises(WorkloadError, match="nest more than"):
        load_onnx(model)


def test_functions_that_double_at_each_level_are_refused_without_expanding_them():
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    levels = [f"{header} F{i} (x) => (y) {{ h = local.F{i + 1}(x) y = local.F{i + 1}(h) }}" for i in range(30)]
    with pytest.raises(WorkloadError, match="expands to more than"):
        load_onnx(parse(f"g (float[3] x) => (float[3] y) {{ y = local.F0(x) }} {' '.join(levels)}"))


def test_a_standard_body_stays_one_node():
    model = parse("g (float[3] x) => (float[3] y) { [soft] y = Softsign(x) }")
    assert {(node.origin.op, node.origin.name) for node in load_onnx(model).nodes() if node.origin} == {
        ("Softsign", "soft")
    }


def test_a_plugin_binds_an_operator_of_its_own_domain(request):
    request.addfinalizer(lambda: bindings().pop(("local", "ScaledTanh")))

    @onnx_operator("ScaledTanh", domain="local")
    def scaled_tanh(x, *, gain=1.0):
        return gain * ops.tanh(x)

    model = parse("g (float[1] x) => (float[1] y) { y = local.ScaledTanh<gain = 3.0>(x) }")
    np.testing.assert_allclose(ours(model, {"x": np.float32([0.5])})[0], 3 * np.tanh([0.5]), rtol=1e-6)


def test_sampled_tokens_and_masks_are_valid():
    model = parse(
        """g (int64[8, 16] ids, int64[8, 16] attention_mask) => (float[8, 16, 30] y, int64[8, 16] m) {
            y = Gather(table, ids)
            m = Neg(attention_mask)
        }""",
        table=WEIGHT,
    )
    inputs = sample_inputs(load_onnx(model), {}, 0)
    assert 10 < inputs["ids"].max() < 20
    assert set(inputs["attention_mask"].ravel()) == {0, 1}
    assert inputs["attention_mask"][:, :8].all()


def test_sampled_variances_and_scales_are_positive():
    model = parse("""g (float[1, 64] x, float[64] p, float[64] variance, float[64] scale) => (uint8[1, 64] y) {
        n = BatchNormalization(x, p, p, p, variance)
        y = QuantizeLinear(n, scale)
    }""")
    inputs = sample_inputs(load_onnx(model), {}, 0)
    assert inputs["p"].min() < 0 < min(inputs["variance"].min(), inputs["scale"].min())


@pytest.mark.parametrize("path", LIGHT, ids=lambda path: path.stem)
def test_the_light_networks_load_with_their_weights_in_dram(path):
    graph = load_onnx(path)
    expected = onnx.numpy_helper.to_array(onnx.load_tensor(path.with_name(f"{path.stem}_output_0.pb")))
    assert [tensor.shape for tensor in graph.outputs.values()] == [expected.shape]
    assert sum(tensor.size for tensor in constants(graph)) > 1_000_000


def test_a_vector_with_one_length_for_each_sample_does_not_hide_the_batch():
    model = parse("g (float[batch, 4] x, int64[batch] lengths, float[n] z) => (float[batch, 4] y) { y = Relu(x) }")
    assert load_onnx(model, {"n": 2}).inputs["lengths"].shape == (1,)
    with pytest.raises(WorkloadError, match=r"dimension: --dim n=N$"):
        load_onnx(model)


@pytest.mark.parametrize(("last", "is_noted"), [("Identity(counted)", True), ("Add(counted, best)", False)])
def test_work_that_only_decides_a_shape_is_not_dropped_silently(last, is_noted):
    text = f"""g (float[20] x) => (int64[?] y) {{
        [scores] s = MatMul(x, w) best = ArgMax<keepdims = 0>(s) counted = Range(zero, best, one) y = {last}
    }}"""
    graph = load_onnx(parse(text, w=WEIGHT, zero=0, one=1), inputs={"x": np.ones(20)})
    assert graph.outputs["y"].shape == (29,)
    assert any("cost no cycles: 'scores', 'best'" in note for note in graph.notes) == is_noted
