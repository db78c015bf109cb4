import math

import numpy as np
import pytest

from simaccel.dtypes import DType
from simaccel.elementwise import OPERATIONS, REDUCTIONS, apply
from simaccel.program.commands import Access, Step, Vector

F32 = DType.FLOAT32
NARROW_FLOATS = [dtype for dtype in DType if dtype.is_float and dtype.bits < 32]


def elementwise(bench, name, dtype, *arrays):
    inputs = tuple(bench.whole(array) for array in arrays)
    steps = [Step("input", access.buffer.dtype, value=number) for number, access in enumerate(inputs)]
    target = bench.whole(np.zeros(arrays[0].shape, dtype.numpy))
    expression = (*steps, Step(name, dtype, tuple(range(len(steps)))))
    return bench.run(Vector(shape=arrays[0].shape, inputs=inputs, expression=expression, target=target)).result(target)


def awkward(dtype):
    """Zeros, extremes, ties, and what is not a number."""
    if dtype.is_float:
        values = [0.0, 1e-40, 1e-9, 0.3, 0.5, 1, 1.5, 2, 2.5, 3, 7.25, 100, 300, 3e9, 1e19, 1e30, np.inf, np.nan]
        return apply("cast", dtype, np.array(values + [-value for value in values]))
    top = 2 ** (dtype.bits - 1)
    values = [0, 1, 2, 3, 7, dtype.bits - 1, dtype.bits, 100, -1, -2, -3, -7, top - 1, -top]
    return apply("cast", dtype, np.array(values))


def assert_same(actual, expected, tolerance=0.0):
    assert actual.dtype == expected.dtype
    if "float" in actual.dtype.name:
        np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), tolerance, tolerance * 1e-38)
    else:
        np.testing.assert_array_equal(actual.astype(np.int64), expected.astype(np.int64))


def quick_for(quick, cases):
    """Each pair of operation and type is a kernel to compile, so most are left to the slow tests."""
    return [pytest.param(*case, marks=() if quick(*case) else pytest.mark.slow) for case in cases]


@pytest.mark.parametrize(
    ("name", "dtype"),
    quick_for(
        lambda name, dtype: dtype in (F32, DType.INT32, DType.UINT8, DType.INT4, DType.BFLOAT16, DType.BOOL),
        [(n, t) for n, operation in OPERATIONS.items() for t in DType if t.kind in operation.kinds and "cast" not in n],
    ),
)
def test_operations_have_their_numpy_meaning(bench, name, dtype):
    operation = OPERATIONS[name]
    kinds = [DType.BOOL, dtype, dtype] if name == "where" else [dtype] * operation.arity
    arrays = [grid.ravel() for grid in np.meshgrid(*map(awkward, kinds))]
    result = DType.BOOL if operation.gives_bool else dtype
    tolerance = 0.0 if operation.rate_class != "special" else 5e-7 if dtype.bits <= 32 else 1e-14
    assert_same(elementwise(bench, name, result, *arrays), apply(name, result, *arrays), tolerance)


@pytest.mark.parametrize(
    ("source", "dtype"), quick_for(lambda *pair: F32 in pair, [(a, b) for a in DType for b in DType if a is not b])
)
def test_casts(bench, source, dtype):
    values = awkward(source)
    if source.is_float and dtype.is_integer:  # beyond this, NumPy's answer depends on the processor
        wide = values.astype(np.float64)
        values = values[(abs(wide) < 2.0**63) & ((wide > -1) | (dtype is not DType.UINT64))]
    assert_same(elementwise(bench, "cast", dtype, values), apply("cast", dtype, values))


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
@pytest.mark.parametrize("wide", [F32, pytest.param(DType.FLOAT64, marks=pytest.mark.slow)])
def test_narrow_floats_widen_exactly_and_round_to_even(bench, dtype, wide):
    every = np.arange(2**dtype.bits, dtype=f"u{dtype.bytes(1)}").view(dtype.numpy)
    with np.errstate(all="ignore"):
        exact = every.astype(wide.numpy)
        assert_same(elementwise(bench, "cast", wide, every), exact)
        finite = np.unique(exact[np.isfinite(exact)])
        ties = np.append(finite[:-1] / 2 + finite[1:] / 2, finite[-1] + (finite[-1] - finite[-2]) / 2)
        values = np.concatenate([exact, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
        expected = values.astype(dtype.numpy)
    rounded, numbers = elementwise(bench, "cast", dtype, values), ~np.isnan(values)
    assert_same(rounded, expected)
    assert rounded[numbers].tobytes() == expected[numbers].tobytes()


@pytest.mark.parametrize(
    ("name", "reference", "reach"),
    [
        ("exp", np.exp, 87),
        ("tanh", np.tanh, 12),
        ("erf", np.vectorize(math.erf), 6),
        ("log", np.log, 1e38),
        ("expm1", np.expm1, 87),
        ("log1p", np.log1p, 0.999),
        ("asin", np.arcsin, 1),
        ("acos", np.arccos, 1),
        ("atan", np.arctan, 3),
        ("atan", np.arctan, 1e38),
    ],
)
def test_our_own_functions_are_within_two_units_in_the_last_place(bench, name, reference, reach):
    x = np.concatenate([np.geomspace(1e-37, reach, 20_000), np.linspace(0.01, min(reach, 90), 50_000)])
    x = (x if name == "log" else np.append(x, -x)).astype(np.float32)
    exact = reference(x.astype(np.float64))
    assert np.max(abs(elementwise(bench, name, F32, x) - exact) / np.spacing(abs(exact).astype(np.float32))) <= 2


def test_bitcast_keeps_the_bits(bench):
    assert elementwise(bench, "bitcast", DType.INT32, np.float32([1, -2])).tolist() == [0x3F800000, -0x40000000]


@pytest.mark.parametrize("dtype", [F32, DType.INT4, DType.BFLOAT16])
def test_an_expression_over_any_strides(benches, dtype):
    for seed, bench in enumerate(benches(100)):
        shape, tidy = bench.shape(), seed % 3 == 0
        x, y = (bench.scrambled(dtype, shape, bench.some_axes(shape), tidy) for _ in range(2))
        target = bench.scrambled(dtype, shape, tidy=tidy)
        expression = (
            *(Step("input", dtype, value=number) for number in range(3)),
            Step("mul", dtype, (0, 1)),
            Step("constant", dtype, value=1),
            Step("sub", dtype, (3, 4)),
            Step("max", dtype, (5, 0)),
            Step("add", dtype, (6, 2)),
            Step("sub", dtype, (7, 3)),
        )
        bench.run(Vector(shape=shape, inputs=(x, y, target), expression=expression, target=target))
        a, b, old = (bench.view(access, shape).astype(int) for access in (x, y, target))
        bench.expect(target, shape, np.maximum(a * b - 1, a) + old - a * b)


def test_an_operand_without_a_buffer_is_its_position(benches):
    for bench in benches(20):
        shape = bench.shape()
        position = Access(None, -7, tuple(bench.rng.integers(-2, 3, len(shape)).tolist()))
        target = bench.scrambled("int64", shape)
        bench.run(Vector(shape=shape, inputs=(position,), expression=(Step("input", DType.INT64),), target=target))
        bench.expect(target, shape, bench.positions(position, shape))


@pytest.mark.parametrize(
    ("reduce", "dtype"), [("add", F32), ("max", F32), ("min", F32), ("add", DType.FLOAT16), ("mul", DType.INT64)]
)
@pytest.mark.parametrize("runs", [False, True])
def test_reductions_over_any_axes(benches, reduce, dtype, runs):
    for seed, bench in enumerate(benches(80)):
        shape, tidy, resumes = bench.shape(), seed % 3 == 0, seed % 2
        axes = bench.some_axes(shape)
        x, target = bench.scrambled(dtype, shape, tidy=tidy), bench.scrambled(dtype, shape, axes, tidy)
        running = bench.scrambled(dtype, shape, tidy=tidy) if runs else None
        operands = {"inputs": (x,), "target": target, "running": running}
        bench.run(
            Vector(shape=shape, expression=(Step("input", dtype),), reduce=reduce, accumulate=resumes, **operands)
        )
        order = [axis for axis in range(len(shape)) if axis not in axes] + list(axes)
        values = np.asarray(bench.view(x, shape)).astype(np.int64).transpose(order)
        rows = values.reshape(*values.shape[: len(shape) - len(axes)], -1)
        partial = REDUCTIONS[reduce].accumulate(rows, axis=-1)
        total = np.broadcast_to(partial[..., -1:], rows.shape)
        for access, expected in [(target, total), (running, partial)][: 1 + runs]:
            expected = expected.reshape(values.shape).transpose(np.argsort(order))
            old = bench.view(target, shape).astype(np.int64)
            bench.expect(access, shape, REDUCTIONS[reduce](expected, old) if resumes else expected)


@pytest.mark.parametrize("reduce", ["max", "min"])
@pytest.mark.parametrize("strides", [(1, 0), (0, 1)])
def test_a_nan_survives_a_reduction(bench, reduce, strides):
    x = bench.rng.normal(size=(100, 100)).astype(np.float32)
    x[3, 5], x[7, 99], x[9, 1], x[11, 2] = np.nan, -np.nan, np.inf, -np.inf
    target = Access(bench.buffer(np.zeros(100, np.float32)), 0, strides)
    bench.run(
        Vector(shape=x.shape, inputs=(bench.whole(x),), expression=(Step("input", F32),), target=target, reduce=reduce)
    )
    np.testing.assert_array_equal(bench.result(target), REDUCTIONS[reduce].reduce(x, strides.index(0)))


@pytest.mark.parametrize(("dtype", "wide"), [(F32, F32), (DType.INT8, DType.INT32), (DType.INT8, DType.INT8)])
def test_a_contraction_sums_its_products(benches, dtype, wide):
    for bench in benches(20):
        shape = bench.shape()
        a, b, target = (bench.scrambled(t, shape, bench.some_axes(shape)) for t in (dtype, dtype, wide))
        inputs = Step("input", dtype), Step("input", dtype, value=1)
        expression = (*inputs, Step("cast", wide, (0,)), Step("cast", wide, (1,)), Step("mul", wide, (2, 3)))
        bench.run(
            Vector(shape=shape, inputs=(a, b), expression=expression, target=target, reduce="add", counts_macs=True)
        )
        products = np.asarray(bench.view(a, shape).astype(int) * bench.view(b, shape).astype(int))
        bench.expect(target, shape, products.sum(tuple(np.flatnonzero(np.array(target.strides) == 0)), keepdims=True))
