"""Convolutions, pooling and quantised operators with random attributes, against onnxruntime."""

import numpy as np
import pytest

import simaccel as sa
from simaccel.frontends.onnx import load_onnx
from simaccel.graph.primitives import Contract
from tests.onnx.models import assert_agrees, one_node, ours, parse, theirs

SEEDS = range(40)


def normal(random, *shape):
    return random.standard_normal(shape, np.float32)


def geometry(random, dilated=True):
    """The space axes of an input, and attributes whose windows fit them."""
    rank = int(random.integers(1, 4))
    kernel, strides = random.integers(1, 4, (2, rank))
    dilations = random.integers(1, 3 if dilated else 2, rank)
    space = (kernel - 1) * dilations + random.integers(1, 6, rank)
    attributes = {"kernel_shape": kernel.tolist(), "strides": strides.tolist(), "dilations": dilations.tolist()}
    if dilations.max() == 1 and (strides <= kernel).all() and random.random() < 0.4:
        attributes["auto_pad"] = str(random.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))
    else:
        attributes["pads"] = random.integers(0, np.tile(kernel, 2)).tolist()
    return space.tolist(), attributes


def operand_types(model, feed):
    nodes = load_onnx(model, inputs=feed).nodes()
    return [tuple(x.dtype for x in node.inputs) for node in nodes if isinstance(node.primitive, Contract)]


@pytest.mark.parametrize("seed", SEEDS)
def test_conv(seed):
    random = np.random.default_rng(seed)
    (space, attributes), (groups, channels, filters) = geometry(random), random.integers(1, 4, 3).tolist()
    weights = normal(random, groups * filters, channels, *attributes["kernel_shape"]), normal(random, groups * filters)
    assert_agrees(
        *one_node("Conv", [normal(random, 2, groups * channels, *space)], weights, group=groups, **attributes)
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_conv_transpose(seed):
    random = np.random.default_rng(seed)
    (space, attributes), (groups, channels, filters) = geometry(random), random.integers(1, 4, 3).tolist()
    if "pads" in attributes:
        attributes["output_padding"] = random.integers(0, attributes["strides"]).tolist()
    weights = normal(random, groups * channels, filters, *attributes["kernel_shape"]), normal(random, groups * filters)
    x = normal(random, 2, groups * channels, *space)
    assert_agrees(*one_node("ConvTranspose", [x], weights, group=groups, **attributes))


@pytest.mark.parametrize("seed", SEEDS)
def test_max_pool_and_its_indices(seed):
    random = np.random.default_rng(seed)
    space, attributes = geometry(random)
    if "pads" in attributes:
        attributes["ceil_mode"] = seed % 2
    x = random.integers(-3, 1, (2, 3, *space)).astype(np.float32)  # full of ties, also with the padding's zeros
    assert_agrees(*one_node("MaxPool", [x], outputs=2, storage_order=seed // 2 % 2, **attributes))


@pytest.mark.parametrize("seed", SEEDS)
def test_average_pool(seed):
    random = np.random.default_rng(seed)
    space, attributes = geometry(random, dilated=seed % 4 != 3)
    if "pads" in attributes:
        attributes["ceil_mode"] = seed % 2
    x = normal(random, 2, 3, *space)
    assert_agrees(*one_node("AveragePool", [x], count_include_pad=seed // 2 % 2, **attributes))


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax", "Hardmax"])
def test_rows_before_opset_13_take_all_later_axes(op_type, axis):
    assert_agrees(*one_node(op_type, [normal(np.random.default_rng(0), 2, 3, 4)], opset=11, axis=axis))


@pytest.mark.parametrize("seed", range(12))
def test_qdq_conv_multiplies_bytes(seed):
    random = np.random.default_rng(seed)
    groups = 1 + seed % 2
    model = parse(
        f"""g (uint8[1, 4, 6, 5] x{", uint8 xz" if seed % 3 == 0 else ""}) => (float[N, C, H, W] y) {{
            xr = DequantizeLinear(x, xs, xz)
            wr = DequantizeLinear<axis = 0>(w, ws, wz)
            y = Conv<group = {groups}, pads = [1, 0, 2, 1], strides = [2, 1]>(xr, wr, bias)
        }}""",
        xs=np.float32(0.02),
        w=random.integers(-127, 128, (6, 4 // groups, 3, 2), np.int8),
        ws=random.uniform(0.001, 0.01, 6).astype(np.float32),
        wz=random.integers(-5, 5, 6, np.int8) * np.int8(seed % 4 > 1),
        bias=normal(random, 6),
        **({} if seed % 3 == 0 else {"xz": np.uint8(97)}),
    )
    feed = {"x": random.integers(0, 256, (1, 4, 6, 5), np.uint8)}
    feed |= {"xz": np.array(97, np.uint8)} if seed % 3 == 0 else {}
    assert_agrees(model, feed)
    assert operand_types(model, feed) == [("uint8", "int8")]


@pytest.mark.parametrize(("axis", "types"), [(0, ("int8", "int8")), (1, ("float32", "float32"))])
def test_qdq_matmul_multiplies_bytes_unless_scales_vary_along_the_sum(axis, types):
    random = np.random.default_rng(0)
    model = parse(
        f"""g (int8[2, 3, 5] x) => (float[2, 3, 5] y) {{
            xr = DequantizeLinear(x, xs, xz)
            wr = DequantizeLinear<axis = {axis}>(w, ws)
            wt = Transpose(wr)
            y = MatMul(xr, wt)
        }}""",
        xs=np.float32(0.02),
        xz=np.int8(-7),
        w=random.integers(-127, 128, (5, 5), np.int8),
        ws=random.uniform(0.001, 0.01, 5).astype(np.float32),
    )
    feed = {"x": random.integers(-128, 128, (2, 3, 5), np.int8)}
    assert_agrees(model, feed)
    assert operand_types(model, feed) == [types]


def test_integer_forms_are_exact():
    random = np.random.default_rng(0)
    a, b = random.integers(0, 256, (2, 3, 700), np.uint8), random.integers(0, 256, (700, 4), np.uint8)
    x, w = random.integers(0, 256, (1, 3, 5, 5), np.uint8), random.integers(0, 256, (2, 3, 3, 3), np.uint8)
    for model, feed in (
        one_node("MatMulInteger", [a, b], [np.uint8(3), np.arange(4, dtype=np.uint8)]),
        one_node("ConvInteger", [x, w, np.array(9, np.uint8)], [np.uint8(200)], pads=[1, 2, 0, 1]),
    ):
        assert_agrees(model, feed, atol=0)
        assert operand_types(model, feed) == [("uint8", "uint8")]


def test_operators_of_onnxruntimes_quantiser():
    random = np.random.default_rng(0)
    a, b = random.integers(0, 256, (2, 1, 3, 4, 6), np.uint8)
    one, two = (np.float32(0.03), np.uint8(120)), (np.float32(0.05), np.uint8(100))
    weight, bias = random.integers(0, 256, (5, 6), np.uint8), random.integers(-900, 900, 5, np.int32)
    for op_type, x, rest, attributes in (
        ("QLinearAdd", a, [*one, b, *two, *two], {}),
        ("QLinearMul", a, [*one, b, *two, *two], {}),
        ("QLinearSigmoid", a, [*one, np.float32(1 / 256), np.uint8(0)], {}),
        ("QLinearLeakyRelu", a, [*one, *two], {"alpha": 0.2}),
        ("QLinearGlobalAveragePool", a, [*two, *one], {"channels_last": 0}),
        ("QGemm", a[0, 0], [*one, weight, *two, bias, np.float32(0.4), np.uint8(128)], {"transB": 1, "alpha": 0.5}),
        ("QLinearConcat", np.array(0.04, np.float32), [np.uint8(90), a, *one, b, *two], {"axis": 1}),
    ):
        assert_agrees(*one_node(op_type, [x], rest, domain="com.microsoft", **attributes), atol=1)


@pytest.mark.parametrize("has_zero_points", [False, True])
def test_four_bit_weights_stay_four_bits_wide(has_zero_points):
    random = np.random.default_rng(0)
    packed, scales = random.integers(0, 256, (5, 3, 8), np.uint8), random.uniform(0.1, 1, 15).astype(np.float32)
    zeros = [random.integers(0, 256, 10, np.uint8)] * has_zero_points
    model, feed = one_node(
        "MatMulNBits",
        [normal(random, 2, 48)],
        [packed, scales, *zeros],
        domain="com.microsoft",
        K=48,
        N=5,
        block_size=16,
    )
    assert_agrees(model, feed)
    stored = [node.outputs[0] for node in load_onnx(model).nodes() if node.outputs[0].is_constant]
    assert max(tensor.nbytes for tensor in stored) == 5 * 48 // 2


@pytest.mark.parametrize("form", ["plain", "causal", "masked", "grouped"])
def test_attention_keeps_its_scores_on_chip(form):
    random, length = np.random.default_rng(0), 512
    query, key, value = (normal(random, 1, heads, length, 16) for heads in (4, *[2 if form == "grouped" else 4] * 2))
    masks = [random.random((length, length)) < 0.8] * (form == "masked")
    model, feed = one_node("Attention", [query, key, value, *masks], opset=23, is_causal=int(form == "causal"))
    result = sa.simulate(model, "edge", inputs=feed)
    np.testing.assert_allclose(result.outputs["y0"], theirs(model, feed)[0], atol=1e-5)
    assert result.timing.dram_write_bytes < 4 * length**2


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize("coordinates", ["asymmetric", "half_pixel"])
@pytest.mark.parametrize("scale", [0.3, 0.7, 1.2, 5 / 3, 2.4])
def test_nearest_pixels_at_scales_that_float32_cannot_hold(scale, coordinates, rounding):
    attributes = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    assert_agrees(*one_node("Resize", [np.arange(70, dtype=np.float32)], [None, np.float32([scale])], **attributes))


@pytest.mark.parametrize("op_type", ["AveragePool", "MaxPool", "LpPool"])
def test_a_kernel_far_larger_than_the_image_costs_no_more_than_one_that_fits(op_type):
    x = normal(np.random.default_rng(0), 1, 8, 7, 7)
    huge, feed = one_node(op_type, [x], kernel_shape=[640, 640], strides=[640, 640], ceil_mode=1)
    assert_agrees(huge, feed)
    assert (
        sa.simulate(huge, "edge").cycles == sa.simulate(one_node(op_type, [x], kernel_shape=[7, 7])[0], "edge").cycles
    )


@pytest.mark.parametrize(("opset", "quotient_type"), [(21, np.float32), (23, np.float16)])
def test_the_opset_decides_how_float16_is_divided_by_its_scale(opset, quotient_type):
    x, scale = normal(np.random.default_rng(0), 2000).astype(np.float16), np.float16(0.04)
    (codes,) = ours(*one_node("QuantizeLinear", [x], [scale, np.int8(0)], opset=opset))
    np.testing.assert_array_equal(codes, np.rint(x.astype(quotient_type) / scale))


def test_celu_keeps_a_scalar_a_scalar():
    assert_agrees(*one_node("Celu", [np.array(-1, np.float32)], alpha=2.0))
