import numpy as np
import pytest

from simaccel.elementwise import REDUCTIONS
from simaccel.errors import WorkloadError
from simaccel.program.commands import Access, Copy, Fill, Gather, Scatter

WIDTHS = ["int2", "uint4", "float6_e2m3fn", "int8", "bfloat16", "float32", "int64"]


@pytest.mark.parametrize("dtype", WIDTHS)
def test_copy_follows_any_strides(benches, dtype):
    for seed, bench in enumerate(benches(60)):
        shape, tidy = bench.shape(), seed % 3 == 0
        source = bench.scrambled(dtype, shape, bench.some_axes(shape), tidy)
        target = bench.scrambled(dtype, shape, tidy=tidy)
        bench.run(Copy(shape=shape, source=source, target=target)).expect(target, shape, bench.view(source, shape))


@pytest.mark.parametrize("dtype", WIDTHS)
def test_a_border_surrounds_the_source(benches, dtype):
    for bench in benches(40):
        shape = bench.shape() or (4,)
        before = tuple(int(bench.rng.integers(min(extent, 2) + 1)) for extent in shape)
        after = tuple(int(bench.rng.integers(min(extent - b, 2) + 1)) for extent, b in zip(shape, before))
        inside = tuple(np.subtract(shape, before) - after)
        source, target = bench.scrambled(dtype, shape), bench.scrambled(dtype, shape)
        bench.run(Copy(shape=shape, source=source, target=target, before=before, after=after, value=1))
        padded = np.pad(bench.view(source, inside).astype(float), list(zip(before, after)), constant_values=1)
        bench.expect(target, shape, padded)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("int4", -3), ("bool", 1), ("float16", -np.inf), ("float32", 0.1), ("int64", 2**62 + 1), ("uint64", 2**64 - 1)],
)
def test_fill(benches, dtype, value):
    for bench in benches(10):
        shape = bench.shape()
        target = bench.scrambled(dtype, shape)
        bench.run(Fill(shape=shape, target=target, value=value)).expect(target, shape, value)


def test_zero_and_minus_zero_are_different_fillings(bench):
    plus, minus = bench.whole(np.ones(2, np.float32)), bench.whole(np.ones(2, np.float32))
    bench.run(Fill(shape=(2,), target=plus, value=0.0), Fill(shape=(2,), target=minus, value=-0.0))
    assert np.signbit([bench.result(plus), bench.result(minus)]).tolist() == [[False] * 2, [True] * 2]


def indexed_operands(bench, dtype, limit):
    """A shape, a table of `limit` entries, indices into it, the other side, and where in the table each goes."""
    shape = bench.shape(3000)
    repeats = bench.some_axes(shape)
    indices = bench.scrambled(bench.rng.choice(["int32", "int64"]), shape, repeats)
    bench.arrays[indices.buffer.name][:] = bench.rng.integers(-limit, limit, indices.buffer.shape)
    along = [axis for axis in range(len(shape)) if axis not in repeats and bench.rng.random() < 0.7]
    entry = bench.scrambled(dtype, shape, along)
    step = entry.buffer.shape[0]
    table = entry._replace(buffer=bench.buffer(bench.values(dtype, limit * step)))
    chosen = bench.view(indices, shape) % limit
    noted = chosen[tuple(0 if axis in repeats else slice(None) for axis in range(len(shape)))]
    command = {"shape": shape, "indices": indices, "step": step, "limit": limit}
    return command, table, bench.scrambled(dtype, shape), bench.positions(table, shape) + chosen * step, noted


@pytest.mark.parametrize("dtype", ["uint4", "int8", "float32"])
def test_gather_takes_entries_and_records_their_indices(benches, dtype):
    for bench in benches(50):
        command, table, target, places, noted = indexed_operands(bench, dtype, 7)
        bench.run(Gather(source=table, target=target, **command))
        bench.expect(target, command["shape"], bench.flat(table)[places])
        np.testing.assert_array_equal(bench.execution.record.indices, np.ravel(noted))


@pytest.mark.parametrize(
    ("dtype", "combine"), [("float32", None), ("int4", None), ("float32", "add"), ("int4", "add"), ("bfloat16", "max")]
)
def test_scatter_merges_or_lets_the_last_win(benches, dtype, combine):
    for bench in benches(40):
        command, table, source, places, _ = indexed_operands(bench, dtype, 5)
        bench.run(Scatter(source=source, target=table, combine=combine, **command))
        expected, updates = bench.flat(table).astype(np.int64), bench.view(source, command["shape"]).astype(np.int64)
        if combine:
            REDUCTIONS[combine].at(expected, places, updates)
        else:
            expected[np.ravel(places)] = np.ravel(updates)
        bench.expect(Access(table.buffer, 0, (1,)), expected.shape, expected)


@pytest.mark.parametrize("index", [np.int64(4), np.int32(-5), np.uint64(2**64 - 1)])
def test_an_index_out_of_range_refuses_the_run(bench, index):
    table, target = bench.whole(np.zeros(4, np.float32))._replace(strides=(0,)), bench.whole(np.zeros(2, np.float32))
    indices = bench.whole(np.array([0, index], index.dtype))
    with pytest.raises(
        WorkloadError, match=rf"gather 'rows'.* index {index.astype(np.int64)} is out of range for size 4"
    ):
        bench.run(Gather(shape=(2,), source=table, indices=indices, target=target, step=1, limit=4, name="rows"))
