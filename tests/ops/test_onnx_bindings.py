"""Forms of the data-movement, sampling and control operators that ONNX's own cases leave out, against onnxruntime."""

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from onnx import helper

import simaccel as sa
from simaccel import onnx_backend
from tests.ops.through_commands import assert_close, int32, normal, simulate


def assert_agrees(model, inputs):
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    got = onnx_backend.prepare(model, config="tiny").run(list(inputs.values()))
    for ours, theirs in zip(got, expected, strict=True):
        assert ours.dtype == theirs.dtype
        assert_close(ours, theirs)


def assert_node_agrees(op_type, *arrays, opset=21, outputs=1, **attributes):
    inputs = {f"x{position}": np.asarray(x) for position, x in enumerate(arrays) if x is not None}
    names = ["" if x is None else f"x{position}" for position, x in enumerate(arrays)]
    node = helper.make_node(op_type, names, [f"y{position}" for position in range(outputs)], **attributes)
    declared = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in inputs.items()
    ]
    graph = helper.make_graph([node], "node", declared, list(map(helper.make_empty_tensor_value_info, node.output)))
    assert_agrees(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10), inputs)


IMAGE = normal(1, 2, 6, 8)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("size", [(12, 32), (3, 13), (9, 2)])
def test_resize(mode, coordinates, size):
    assert_node_agrees(
        "Resize", IMAGE, None, None, [1, 2, *size], mode=mode, coordinate_transformation_mode=coordinates
    )


@pytest.mark.parametrize(("op_type", "opset"), [("Upsample", 9), ("Resize", 10)])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_resize(op_type, opset, mode):
    assert_node_agrees(op_type, IMAGE, np.float32([1, 1, 2, 1.7]), mode=mode, opset=opset)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_an_infinite_pixel_reaches_only_its_neighbours(mode):
    x = np.zeros(40, np.float32)
    x[20] = np.inf
    got = simulate(lambda x: sa.ops.resize(x, [71], mode), x).outputs["y0"]
    distance = abs((np.arange(71) + 0.5) * 40 / 71 - 0.5 - 20)
    assert got.tolist() == np.where(distance < (1 if mode == "linear" else 0.5), np.inf, 0).tolist()


def test_nearest_upsampling_moves_each_element_once():
    x = normal(1, 4, 20, 20)
    result = simulate(lambda x: sa.ops.resize(x, (1, 4, 40, 40)), x)
    assert_close(result.outputs["y0"], x.repeat(2, 2).repeat(2, 3))
    assert (result.dram_read_bytes, result.dram_write_bytes) == (x.nbytes, 4 * x.nbytes)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [0, 1])
def test_grid_sample(mode, padding, corners):
    grid = normal(2, 3, 5, 2) * 2
    assert_node_agrees("GridSample", normal(2, 3, 4, 6), grid, mode=mode, padding_mode=padding, align_corners=corners)


@pytest.mark.parametrize(("opset", "samples"), [(10, 0), (16, 0), (16, 2)])
def test_roi_align(opset, samples):
    boxes = np.float32([[0, 0, 15, 11], [3, 2, 4, 2.5], [-5, 4, 21, 17]])
    attributes = {"output_height": 2, "output_width": 3, "sampling_ratio": samples, "spatial_scale": 0.5}
    assert_node_agrees("RoiAlign", normal(2, 3, 6, 8), boxes, [1, 0, 1], opset=opset, **attributes)


@pytest.mark.parametrize(("strides", "blocks"), [([1, 1], 8 * 8), ([2, 5], 4 * 2), ([3, 2], 3 * 4)])
def test_col2im(strides, blocks):
    attributes = {"strides": strides, "pads": [1, 0, 2, 1], "dilations": [1, 2]}
    assert_node_agrees("Col2Im", normal(2, 12, blocks), [7, 9], [3, 2], **attributes)


def test_deform_conv():
    arrays = normal(2, 4, 6, 5), normal(6, 2, 3, 2), normal(2, 24, 3, 4), normal(6), normal(2, 12, 3, 4)
    attributes = {"group": 2, "offset_group": 2, "strides": [2, 1], "pads": [1, 0, 0, 1], "dilations": [1, 2]}
    assert_node_agrees("DeformConv", *arrays, opset=22, **attributes)


@pytest.mark.parametrize(
    ("op_type", "gates", "attributes"),
    [
        (
            "RNN",
            1,
            {"activations": ["LeakyRelu", "Tanh"], "activation_alpha": [0.3, 0.3], "activation_beta": [0.0, 0.0]},
        ),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1, "clip": 0.7}),
        ("LSTM", 4, {"input_forget": 1}),
        ("LSTM", 4, {"clip": 0.7, "activations": ["HardSigmoid", "Softsign", "Relu"] * 2}),
    ],
)
def test_recurrent_layers(op_type, gates, attributes):
    arrays = [normal(4, 3, 6), normal(2, gates * 5, 6), normal(2, gates * 5, 5), normal(2, gates * 10)]
    arrays += [int32([4, 0, 3]), normal(2, 3, 5)] + [-normal(2, 3, 5), normal(2, 15)] * (gates == 4)
    assert_node_agrees(
        op_type, *arrays, outputs=2 + (gates == 4), direction="bidirectional", hidden_size=5, **attributes
    )


@pytest.mark.parametrize(
    ("op_type", "arrays", "attributes"),
    [
        ("Slice", [], {"opset": 9, "starts": [1, -3], "ends": [99, -1], "axes": [2, 3]}),
        ("Slice", [[-99, 9], [-999, -99], [2, 3], [-1, -3]], {}),
        ("Pad", [], {"opset": 10, "pads": [0, 0, 1, -2, 0, 0, -1, 3], "value": 1.5}),
        ("Pad", [[0, 0, 2, -2, 0, 0, -1, 3]], {"mode": "reflect"}),
        ("Split", [], {"opset": 11, "split": [5, 0, 3], "axis": -1, "outputs": 3}),
        ("Squeeze", [], {"opset": 11, "axes": [0]}),
        ("TopK", [], {"opset": 9, "k": 3, "outputs": 2}),
        ("Tile", [[1, 0, 2, 1]], {}),
    ],
)
def test_old_and_odd_forms(op_type, arrays, attributes):
    assert_node_agrees(op_type, IMAGE, *arrays, **attributes)


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')


def doubling_loop(stacked):
    return parsed(f"""main (int64 trips, bool go, float[1] x) => (float[1] y {", float[N, 1] all" * stacked}) {{
        y {", all" * stacked} = Loop(trips, go, x) <body = body (int64 i, bool c, float[1] a)
            => (bool again, float[1] b {", float[1] row" * stacked}) {{
            limit = Constant<value = float {{20}}>()
            b = Add(a, a)
            row = Neg(b)
            again = Less(b, limit)
        }}>
    }}""")


@pytest.mark.parametrize(
    ("trips", "go", "stacked"), [(3, True, 0), (9, True, 0), (9, False, 0), (0, True, 0), (4, True, 1)]
)
def test_loop(trips, go, stacked):
    assert_agrees(doubling_loop(stacked), {"trips": np.array(trips), "go": np.array(go), "x": np.float32([1])})


def test_a_loop_whose_stacked_output_ends_early_is_refused():
    with pytest.raises(sa.SimaccelError, match="stopped before its 9 trips"):
        onnx_backend.prepare(doubling_loop(1), config="tiny").run([np.array(9), np.array(True), np.float32([1])])


def test_scan_in_any_direction_on_any_axis():
    model = parsed("""main (float[3] s, float[3, 4] x, float[4, 3] z) => (float[3] last, float[3, 4] all) {
        last, all = Scan(s, x, z) <num_scan_inputs = 2, scan_input_axes = [1, 0], scan_input_directions = [1, 0],
            scan_output_axes = [-1], scan_output_directions = [1],
            body = body (float[3] a, float[3] b, float[3] c) => (float[3] next, float[3] row) {
                row = Mul(a, b)
                next = Add(row, c)
            }>
    }""")
    assert_agrees(model, {"s": normal(3), "x": normal(3, 4), "z": normal(4, 3)})
