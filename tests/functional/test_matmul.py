import numpy as np
import pytest

from simaccel.errors import WorkloadError
from simaccel.program.commands import Access, Matmul

TYPES = [
    ("float32", "float32", "float32"),
    ("int8", "int8", "int32"),
    ("uint8", "int4", "int32"),
    ("bfloat16", "int4", "float32"),
    ("float32", "float32", "float16"),
    ("float64", "float64", "float64"),
    ("int64", "int64", "int64"),
]


def summed(product, target):
    return product.sum(tuple(np.flatnonzero(np.array(target.strides) == 0)), keepdims=True)


@pytest.mark.parametrize(("left", "right", "result"), TYPES)
def test_any_mix_of_rows_columns_batches_and_sums(benches, left, right, result):
    for seed, bench in enumerate(benches(150)):
        shape, tidy = bench.shape(60_000), seed % 3 == 0
        roles = bench.rng.choice(list("mmnnkkkbbx"), len(shape))
        a, b, target = (
            bench.scrambled(dtype, shape, np.flatnonzero(np.isin(roles, list(absent))), tidy)
            for dtype, absent in ((left, "nx"), (right, "mx"), (result, "k"))
        )
        bench.run(Matmul(shape=shape, a=a, b=b, target=target, accumulate=seed % 2))
        product = bench.view(a, shape).astype(np.int64) * bench.view(b, shape).astype(np.int64)
        bench.expect(target, shape, summed(product, target) + seed % 2 * bench.view(target, shape).astype(np.int64))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_every_ragged_edge_of_a_register_block(bench, dtype):
    commands = []
    for m, n, k in [(m, n, 3 + m) for m in range(1, 18) for n in (1, 15, 16, 17, 32, 40, 48, 63, 64, 65)]:
        a, b = bench.whole(bench.values(dtype, (m, k))), bench.whole(bench.values(dtype, (k, n)))
        target = bench.whole(np.zeros((m, n), a.buffer.dtype.accumulator))
        a, b, target = a._replace(strides=(k, 0, 1)), b._replace(strides=(0, 1, n)), target._replace(strides=(n, 1, 0))
        commands.append(Matmul(shape=(m, n, k), a=a, b=b, target=target))
    bench.run(*commands)
    for command in commands:
        a, b = (bench.arrays[access.buffer.name].astype(int) for access in command.reads)
        np.testing.assert_array_equal(bench.result(command.target), a @ b)


@pytest.mark.parametrize("dtype", ["float32", "int8", "bfloat16"])
@pytest.mark.parametrize("channels", [3, 8])
def test_a_convolution_reads_its_windows_in_place(bench, dtype, channels):
    image, weights = bench.values(dtype, (9, 9, channels)), bench.values(dtype, (3, 3, channels, 20))
    a = Access(bench.buffer(image), 0, (18 * channels, 2 * channels, 0, 9 * channels, channels, 1))
    b = Access(bench.buffer(weights), 0, (0, 0, 1, 60 * channels, 20 * channels, 20))
    target = Access(bench.buffer(np.zeros((4, 4, 20), a.buffer.dtype.accumulator)), 0, (80, 20, 1, 0, 0, 0))
    bench.run(Matmul(shape=(4, 4, 20, 3, 3, channels), a=a, b=b, target=target))
    windows = np.lib.stride_tricks.sliding_window_view(image.astype(int), (3, 3), (0, 1))[::2, ::2]
    np.testing.assert_array_equal(bench.result(target), np.einsum("hwcij,ijcn->hwn", windows, weights.astype(int)))


@pytest.mark.parametrize("left", ["int8", "uint8", "int16", "uint16"])
@pytest.mark.parametrize("right", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("by_rows", [True, False])
def test_integer_sums_are_exact_and_wrap_at_the_extremes(bench, left, right, by_rows):
    m, n, k = 9, 33, 601
    x, y = (
        bench.rng.choice([np.iinfo(dtype).min, np.iinfo(dtype).max, 1], shape).astype(dtype)
        for dtype, shape in ((left, (m, k)), (right, (k, n)))
    )
    target = Access(bench.buffer(np.zeros((m, n), np.int32)), 0, (n, 1, 0) if by_rows else (1, m, 0))
    a, b = Access(bench.buffer(x), 0, (k, 0, 1)), Access(bench.buffer(y), 0, (0, 1, n))
    bench.run(Matmul(shape=(m, n, k), a=a, b=b, target=target))
    bench.expect(target, (m, n, 1), (x.astype(np.int64) @ y)[..., None])


def sparse_command(bench, dtype, places):
    n, groups, kept = places.shape
    x, weights = bench.values(dtype, (5, groups, 4)), bench.values(dtype, places.shape)
    a = Access(bench.buffer(x), 0, (4 * groups, 0, 4, 1))
    b, positions = (Access(bench.buffer(array), 0, (0, groups * kept, kept, 1)) for array in (weights, places))
    target = Access(bench.buffer(np.zeros((5, n), a.buffer.dtype.accumulator)), 0, (n, 1, 0, 0))
    return Matmul(shape=(5, n, groups, 4), a=a, b=b, positions=positions, target=target, sparsity=(kept, 4)), x, weights


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("kept", [1, 2, 3])
def test_sparse_weights_meet_the_inputs_at_their_positions(bench, dtype, kept):
    import ml_dtypes

    places = bench.rng.random((19, 6, 4)).argsort()[..., :kept]
    command, x, weights = sparse_command(bench, dtype, places.astype(ml_dtypes.uint2))
    expected = np.einsum("mngj,ngj->mn", x[:, np.arange(6)[:, None], places].astype(int), weights.astype(int))
    np.testing.assert_array_equal(bench.run(command).result(command.target), expected)


def test_a_position_outside_its_group_refuses_the_run(bench):
    command, _, _ = sparse_command(bench, "float32", np.full((2, 2, 2), 4, np.uint8))
    with pytest.raises(WorkloadError, match="index 4 is out of range for size 4"):
        bench.run(command)
