import numpy as np
import pytest

import simaccel as sa
from simaccel import ops
from tests.ops.through_commands import assert_close, assert_same, int32, normal, run, simulate

X = normal(6, 20, 30)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("indices", [3, [[5, -1], [0, 5]], []])
def test_gather(axis, indices):
    assert_same(run(lambda x, i: ops.gather(x, i, axis), X, int32(indices)), np.take(X, int32(indices), axis))


def test_gather_reads_only_the_rows_that_it_takes():
    result = simulate(ops.gather, normal(500, 64), int32([7, 400, 7]))
    assert result.dram_read_bytes == 3 * (64 * 4 + 4)


@pytest.mark.parametrize(("combine", "merge"), [("add", np.add), ("max", np.maximum)])
def test_scatter_merges_repeated_indices(combine, merge):
    indices, updates, expected = int32([4, -2, 0, 4]), normal(4, 20, 30), X.copy()
    merge.at(expected, indices, updates)
    assert_close(run(lambda *x: ops.scatter(*x, combine=combine), X, indices, updates), expected)


def test_coordinates():
    at, updates, expected = int32([[1, -1], [5, 3]]), normal(2, 30), X.copy()
    expected[[1, 5], [-1, 3]] = updates
    taken, updated = run(lambda x, at, new: (ops.gather_nd(x, at), ops.scatter_nd(x, at, new)), X, at, updates)
    assert_same(taken, X[[1, 5], [-1, 3]])
    assert_same(updated, expected)


@pytest.mark.parametrize(("operator", "indices"), [(ops.gather, [6]), (ops.gather, [-7]), (ops.gather_nd, [[0, 20]])])
def test_an_index_outside_is_refused(operator, indices):
    with pytest.raises(sa.SimaccelError, match=r"outside|out of range"):
        run(operator, X, int32(indices))


def test_dynamic_slice_and_update():
    starts, update, expected = int32([0, 17, 3, 3, 9, 1]), normal(6, 3, 30), X.copy()
    for row, start in enumerate(starts):
        expected[row, start : start + 3] = update[row]
    assert_same(run(lambda x, new, at: ops.dynamic_update(x, new, at, 1), X, update, starts), expected)
    assert_same(run(lambda x, at: ops.dynamic_slice(x, at, 4, -1), X, int32(26)), X[..., 26:])


def test_one_hot_and_reverse_sequence():
    assert_same(run(lambda i: ops.one_hot(i, 3), int32([2, -3, 3])), [[0, 0, 1], [1, 0, 0], [0, 0, 0]], np.float32)
    got = run(lambda x, n: ops.reverse_sequence(x, n, 1, 0), int32([[1, 2, 3], [4, 5, 6]]), int32([2, 3]))
    assert_same(got, int32([[2, 1, 3], [6, 5, 4]]))


@pytest.mark.parametrize(
    ("count", "k"),
    [(5, 0), (700, 1), (40, 3), (40, 40), (1001, 5), (1101, 33), (260, 257)],
)
@pytest.mark.parametrize("largest", [True, False])
def test_top_k_is_a_stable_sort(count, k, largest):
    x = (normal(count, 2) * 4).round()
    order = np.argsort(-x if largest else x, 0, stable=True)[:k]
    values, indices = run(lambda x: ops.top_k(x, k, 0, largest), x)
    assert_same(indices, order)
    assert_same(values, np.take_along_axis(x, order, 0))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "uint64", "float16", "float64"])
@pytest.mark.parametrize("k", [3, 33])
@pytest.mark.parametrize("largest", [True, False])
def test_top_k_of_extremes_never_picks_padding(dtype, k, largest):
    ends = (-np.inf, np.inf) if "float" in dtype else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    x = np.full(1101, ends[not largest], dtype)
    x[-1] = ends[largest]
    assert run(lambda x: ops.top_k(x, k, 0, largest)[1], x).tolist() == [1100, *range(k - 1)]


def test_top_k_orders_every_float():
    x = np.float16([-0.0, -np.inf, np.nan, 0.0, np.inf, -1])
    assert run(lambda x: ops.top_k(x, 6)[1], x).tolist() == [2, 4, 0, 3, 5, 1]
