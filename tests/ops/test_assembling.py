import numpy as np
import pytest

import simaccel as sa
from simaccel import ops
from simaccel.dtypes import DType
from tests.ops.through_commands import any_values, assert_same, int32, normal, run, simulate


@pytest.mark.parametrize(
    ("x", "sizes", "expected"),
    [
        ([4, 6], [2, 1], [0, 0, 4, 6, 0]),
        ([[3, 5], [7, 9]], [1, 0, 0, 2], [[0, 0, 0, 0], [3, 5, 0, 0], [7, 9, 0, 0]]),
        ([4, 6], [0, 0], [4, 6]),
        ([], [1, 2], [0, 0, 0]),
        (5, [], 5),
    ],
)
def test_pad_examples(x, sizes, expected):
    assert_same(run(lambda x: ops.pad(x, sizes), int32(x)), int32(expected))


def test_pad_reads_and_writes_each_element_once():
    x = normal(3, 50, 70)
    result = simulate(lambda x: ops.pad(x, [1, 0, 2, 3, 4, 5]), x)
    expected = np.pad(x, [(1, 0), (2, 3), (4, 5)])
    assert_same(result.outputs["y0"], expected)
    assert (result.dram_read_bytes, result.dram_write_bytes) == (x.nbytes, expected.nbytes)


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
@pytest.mark.parametrize("widths", [[(1, 2), (0, 1), (2, 0)], [(7, 5), (2, 2), (0, 9)]])
def test_pad_modes(mode, widths):
    x = normal(3, 1, 4)
    assert_same(run(lambda x: ops.pad(x, widths, mode=mode), x), np.pad(x, widths, mode))


def test_a_border_can_be_an_input():
    x = normal(5, 3)
    got = run(lambda x, value: ops.pad(x, [1, 1, 0, 2], value), x, np.float32(7))
    assert_same(got, np.pad(x, [(1, 1), (0, 2)], constant_values=7))


@pytest.mark.parametrize(
    ("shape", "value", "expected"),
    [
        ([2, 3], 7, np.full((2, 3), 7, np.int32)),
        ([], 2.5, np.float32(2.5)),
        ([3, 0, 2], np.float16(1.5), np.empty((3, 0, 2), np.float16)),
        ([[2, 1, 2]], True, np.ones((2, 1, 2), bool)),
        ([2], 2**62 + 1, np.full(2, 2**62 + 1)),
    ],
)
def test_fill_examples(shape, value, expected):
    assert_same(run(lambda: ops.fill(shape, value)), expected)


def test_fill_is_written_by_commands_and_reads_nothing():
    result = simulate(lambda: ops.fill([100, 300], 1.5))
    assert (result.dram_read_bytes, result.dram_write_bytes) == (0, 100 * 300 * 4)


@pytest.mark.parametrize(
    ("x", "multiples", "expected"),
    [
        ([4, 9], [5], [4, 9] * 5),
        ([[2, 7]], [2, 3], [[2, 7] * 3] * 2),
        ([[2, 7]], [2], [[2, 7], [2, 7]]),
        ([], [3], []),
        (4, [], 4),
    ],
)
def test_repeat_examples(x, multiples, expected):
    assert_same(run(lambda x: ops.repeat(x, multiples), int32(x)), int32(expected))


@pytest.mark.parametrize("dma", [{}, {"dma.stride_zero": False}, {"dma.dimensions": 1}, {"dma.dimensions": 2}])
def test_repeat_is_right_and_writes_once_on_any_dma(dma):
    x = normal(3, 20, 30)
    result = simulate(lambda x: ops.repeat(x, [2, 3, 5]), x, config=sa.load_config("tiny", overrides=dma))
    assert_same(result.outputs["y0"], np.tile(x, [2, 3, 5]))
    assert result.dram_write_bytes == 30 * x.nbytes


@pytest.mark.parametrize("dtype", DType)
def test_every_element_type(dtype):
    x, one = any_values((2, 3, 1, 5), dtype), np.ones((), dtype.numpy)
    padded, repeated, filled = run(
        lambda x, one: (ops.pad(x, [1, 0, 0, 1, 1, 1, 0, 2], 1), ops.repeat(x, [2, 1, 3, 3]), ops.fill([3, 5], one)),
        x,
        one,
    )
    expected = np.ones((3, 4, 3, 7), dtype.numpy)
    expected[1:, :3, 1:2, :5] = x
    assert_same(padded, expected)
    assert_same(repeated, np.tile(x, [2, 1, 3, 3]))
    assert_same(filled, np.ones((3, 5), dtype.numpy))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.pad([1, 2], [1]), "takes 2 padding sizes"),
        (lambda: ops.pad([1, 2], [1, -1]), "0 or more"),
        (lambda: ops.pad([1, 2], [1, 0.5]), "must be integers"),
        (lambda: ops.pad([1, 2], [1, 0], 0.5), "not int32"),
        (lambda: ops.fill([-2, -3], 1), "0 or more"),
        (lambda: ops.fill([0], None), "needs a value"),
        (lambda: ops.fill([2], [1, 2]), "one value"),
        (lambda: ops.repeat([1, 2], [0]), "1 or more"),
        (lambda: ops.repeat([1, 2], [2, 2]), "too few axes"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(sa.SimaccelError, match=message):
        call()
