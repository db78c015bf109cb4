"""The operators that compute, against direct formulas. ONNX's own cases cover the rest, in tests/onnx."""

import math
import operator

import numpy as np
import pytest

from simaccel import ops
from simaccel.errors import WorkloadError
from simaccel.graph import evaluate
from simaccel.graph.primitives import Contract
from simaccel.graph.tensor import topological
from tests.ops.through_commands import assert_same, run, simulate
from tests.support import softmax

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def value(tensor):
    return evaluate([tensor])[0]


@pytest.mark.parametrize(
    ("operator", "formula"),
    [
        (ops.relu6, lambda x: np.clip(x, 0, 6)),
        (ops.hard_tanh, lambda x: np.clip(x, -1, 1)),
        (ops.silu, lambda x: x * (1 + np.tanh(x / 2)) / 2),
        (ops.softplus, lambda x: np.logaddexp(0, x)),
        (ops.gelu, lambda x: x * np.array([1 + math.erf(one / math.sqrt(2)) for one in x]) / 2),
        (ops.softmax, softmax),
        (ops.logsumexp, np.logaddexp.reduce),
    ],
)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("float16", 6e-4)])
def test_activations_neither_overflow_nor_round_twice(operator, formula, dtype, tolerance):
    x = np.array([-200, -3, -0.25, 0, 0.5, 2, 7, 199, 200], dtype)
    got = value(operator(x))
    assert got.dtype == dtype
    np.testing.assert_allclose(got, formula(x.astype(np.float64)), rtol=tolerance, atol=1e-6)


def test_argmax_takes_the_first_of_equals_and_a_nan_before_all():
    x = np.float32([[1, 5, 5], [2, np.nan, 9], [-np.inf, -np.inf, -np.inf]])
    np.testing.assert_array_equal(value(ops.argmax(x)), np.argmax(x, -1))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk,kl", [(2, 3), (3, 4), (4, 5)]),
        ("...ij,...jk->...ki", [(2, 1, 3, 4), (5, 4, 2)]),
        ("iij,k->j", [(3, 3, 2), (4,)]),
        ("iii", [(3, 3, 3)]),
        ("bi,bj,b->", [(2, 3), (2, 4), (2,)]),
        ("ij,ij->ji", [(1, 3), (2, 3)]),
        (",Ba", [(), (2, 3)]),
    ],
)
def test_einsum(equation, shapes):
    arrays = [normal(*shape) for shape in shapes]
    np.testing.assert_allclose(
        value(ops.einsum(equation, *arrays)), np.einsum(equation, *arrays), atol=1e-5, strict=True
    )


@pytest.mark.parametrize("equation", ["ij,jk->ii", "ijk,jk", "ij", "ij,jk->z", "ij,ij"])
def test_an_einsum_that_makes_no_sense_is_refused(equation):
    with pytest.raises(WorkloadError):
        ops.einsum(equation, normal(2, 3), normal(3, 4))


@pytest.mark.parametrize(("a", "b"), [((4,), (4,)), ((4,), (2, 4, 3)), ((2, 1, 3, 4), (5, 4, 1)), ((3, 0), (0, 2))])
def test_matmul(a, b):
    a, b = normal(*a), normal(*b)
    np.testing.assert_allclose(value(ops.matmul(a, b)), a @ b, atol=1e-5, strict=True)


def test_bytes_give_exact_int32_sums():
    x, weight = np.full((2, 1000), -128, np.int8), np.full((3, 1000), 127, np.int8)
    np.testing.assert_array_equal(value(ops.linear(x, weight)), np.full((2, 3), -16_256_000, np.int32), strict=True)


def test_a_transposed_convolution_multiplies_no_inserted_zeros():
    nodes = topological([ops.conv_transpose(normal(1, 3, 5, 5), normal(3, 4, 2, 2), stride=2)])
    (node,) = (node for node in nodes if isinstance(node.primitive, Contract))
    assert math.prod(node.primitive.extents(*(x.shape for x in node.inputs)).values()) == 3 * 5 * 5 * 4 * 2 * 2


@pytest.mark.parametrize("shared_heads", [1, 2, 4])
@pytest.mark.parametrize("window", [None, 2])
def test_attention(shared_heads, window):
    query, key, values = normal(2, 4, 3, 8), normal(2, shared_heads, 5, 8), normal(2, shared_heads, 5, 6)
    bias = normal(4, 3, 5)
    keys_each, values_each = (np.repeat(x, 4 // shared_heads, 1) for x in (key, values))
    age = np.arange(2, 5)[:, None] - np.arange(5)
    scores = query @ keys_each.swapaxes(-1, -2) / math.sqrt(8) + bias
    expected = softmax(np.where((age >= 0) & (age < (window or 5)), scores, -np.inf)) @ values_each
    got = ops.attention(query, key, values, bias, causal=True, window=window)
    np.testing.assert_allclose(value(got), expected, atol=1e-5)


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_is_a_complex_product(interleaved):
    x, angles = normal(2, 5, 8), normal(5, 3)
    first, second = (slice(0, 6, 2), slice(1, 6, 2)) if interleaved else (slice(0, 3), slice(3, 6))
    turned, expected = (x[..., first] + 1j * x[..., second]) * np.exp(1j * angles), x.copy()
    expected[..., first], expected[..., second] = turned.real, turned.imag
    got = ops.rotary(x, np.cos(angles), np.sin(angles), interleaved=interleaved)
    np.testing.assert_allclose(value(got), expected, atol=1e-6)


@pytest.mark.parametrize("length", [6, 5])
def test_block_scales(length):
    x, scales = 5 * normal(2, length), np.float32([[1, 2, 4], [0.5, 0.25, 8]])
    steps = np.repeat(scales, 2, 1)[:, :length]
    stored = ops.quantize(x, scales, dtype="int4", axis=1, block_size=2)
    got = ops.dequantize(stored, scales, axis=1, block_size=2)
    np.testing.assert_array_equal(value(got), np.clip(np.rint(x / steps), -8, 7) * steps)


@pytest.mark.parametrize("shape", [(24, 5), (4, 6, 5), (2, 2, 6, 5), (8, 3, 5), (2, 12, 5), (3, 8, 5), (6, 4, 5)])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_reshaped_quantised_operand_keeps_its_scales(shape, axis):
    stored, weight = RANDOM.integers(-99, 99, (4, 6, 5), np.int8), RANDOM.integers(-99, 99, (5, 2), np.int8)
    scales = RANDOM.uniform(0.1, 1, stored.shape[axis]).astype(np.float32)
    real = (stored - 3) * np.expand_dims(scales, (1 - axis, 2))
    got = ops.matmul(ops.dequantize(stored, scales, 3, axis=axis).reshape(shape), ops.dequantize(weight, 0.5))
    np.testing.assert_allclose(value(got), real.reshape(shape) @ (weight * 0.5), rtol=1e-5, atol=1e-2)


@pytest.mark.parametrize("name", ["add", "mul", "floordiv", "mod", "pow", "lshift", "rshift"])
def test_arithmetic_on_bools_is_numpys(name):
    a, b = np.array([False, True, False, True]), np.array([False, False, True, True])
    with np.errstate(divide="ignore"):
        assert_same(run(getattr(operator, name), a, b), getattr(operator, name)(a, b))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64])
def test_floor_division_holds_at_the_ends_of_a_type(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    a = np.array([low, low + 1, 0, 7, high - 1, high], dtype)[:, None]
    b = np.array([3, 5, high, *([-3, -5, low] if low else [])], dtype)
    assert_same(run(operator.floordiv, a, b), a // b)


def test_the_matmul_sign_multiplies_dequantised_operands_as_stored():
    a, b = np.arange(-6, 6, dtype=np.int8).reshape(3, 4), np.arange(8, dtype=np.int8).reshape(4, 2)
    result = simulate(lambda a, b: ops.dequantize(a, 0.5) @ ops.dequantize(b, 0.25), a, b)
    assert result.timing.matrix_macs == {("int8", "int8"): 24}
    assert_same(result.outputs["y0"], (a * 0.5) @ (b * 0.25), np.float32)


@pytest.mark.parametrize("other", [[[1, 2], [3]], 1j, "a", None])
def test_what_is_no_array_of_real_numbers_is_refused(other):
    with pytest.raises(WorkloadError, match="numbers"):
        ops.add(1.0, other)


def test_a_tensor_unpacks_along_its_first_axis():
    assert_same(run(lambda x: operator.sub(*x), np.int32([[5, 7], [1, 2]])), [4, 5], np.int32)
