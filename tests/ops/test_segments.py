import numpy as np
import pytest

import simaccel as sa
from simaccel import ops
from tests.ops.through_commands import any_values, assert_same, int32, normal, run, simulate

PADDED = int32([[-1, -2], [3, 5], [9, 9], [9, 9], [-1, -2], [6, 8], [9, 9], [9, 9]])
WIDTHS = {"padding_width": 1, "end_padding_width": 2}


@pytest.fixture(params=["known", "given at run time"])
def segmented(request):
    """Runs `build(data, lengths)`."""

    def run_with(build, data, lengths):
        if request.param == "known":
            return run(lambda data: build(data, list(lengths)), data)
        return run(build, data, int32(lengths))

    return run_with


def test_add_padding_examples(segmented):
    padded, lengths = segmented(ops.add_padding, int32([4, 7, 9]), [2, 0, 1])
    assert_same(padded, int32([0, 4, 7, 0, 0, 0, 0, 9, 0]))
    assert_same(lengths, int32([4, 2, 3]))
    padded, _ = segmented(lambda *x: ops.add_padding(*x, 5, padding_width=0, end_padding_width=2), int32([4, 7]), [2])
    assert_same(padded, int32([4, 7, 5, 5]))
    padded, lengths = segmented(
        lambda *x: ops.add_padding(*x, [-1, -2], [9, 9], **WIDTHS), int32([[3, 5], [6, 8]]), [1, 1]
    )
    assert_same(padded, PADDED)
    assert_same(lengths, int32([4, 4]))


def test_without_lengths_there_is_one_segment():
    padded, lengths = run(lambda x: ops.add_padding(x, padding_width=2, end_padding_width=-1), int32([4, 7]))
    assert_same(padded, int32([0, 0, 4, 7, 0, 0]))
    assert_same(lengths, int32([6]))


def test_remove_and_gather_padding_examples(segmented):
    bare, lengths = segmented(lambda *x: ops.remove_padding(*x, **WIDTHS), PADDED, [4, 4])
    assert_same(bare, int32([[3, 5], [6, 8]]))
    assert_same(lengths, int32([1, 1]))
    starts, ends = segmented(lambda *x: ops.gather_padding(*x, **WIDTHS), PADDED, [4, 4])
    assert (starts.tolist(), ends.tolist()) == ([-2, -4], [36, 36])
    assert_same(segmented(lambda *x: ops.gather_padding(*x, **WIDTHS, total=True), PADDED, [4, 4]), int32([34, 32]))
    assert_same(segmented(lambda *x: ops.gather_padding(*x, padding_width=0, total=True), PADDED, [8]), int32([0, 0]))


def test_pad_empty_samples_example(segmented):
    lengths, first, second = segmented(
        lambda x, n: ops.pad_empty_samples(n, x, x[:, None] * 2), int32([4, 7, 9]), [2, 0, 1]
    )
    assert_same(lengths, int32([2, 1, 1]))
    assert_same(first, int32([4, 7, 0, 9]))
    assert_same(second, int32([[8], [14], [0], [18]]))


@pytest.mark.parametrize(
    ("dtype", "row", "lengths", "start", "end"),
    [
        ("float32", (40,), [90, 0, 0, 31, 200], 2, 1),
        ("float64", (2, 3), [0, 5], 0, 3),
        ("bool", (), [3, 1, 0] * 15, 1, 0),
        ("int4", (3,), [2, 3], 1, 1),
        ("float16", (2000,), [2, 1], 1, 1),
        ("int64", (2,), [0, 0], 1, 2),
        ("int8", (2,), [], 1, 1),
        ("bfloat16", (0,), [1, 2], 1, 1),
        ("uint8", (2,), [1, 2], 0, 0),
    ],
)
def test_padding_and_removing_it_again(segmented, dtype, row, lengths, start, end):
    data, (first, last) = any_values((sum(lengths), *row), dtype), any_values((2, *row), dtype)
    widths = {"padding_width": start, "end_padding_width": end}

    def build(data, lengths):
        padded = ops.add_padding(data, lengths, first, last, **widths)
        return padded, ops.remove_padding(*padded, **widths)

    padded, padded_lengths, bare, bare_lengths = segmented(build, data, lengths)
    rows = iter(data)
    expected = [r for n in lengths for r in [first] * start + [next(rows) for _ in range(n)] + [last] * end]
    assert_same(padded, np.array(expected, data.dtype).reshape(len(expected), *row))
    assert_same(padded_lengths, int32(lengths) + start + end)
    assert_same(bare, data)
    assert_same(bare_lengths, int32(lengths))


@pytest.mark.parametrize("lengths", [[1, 1], [2, 2], [4, -1]])
@pytest.mark.parametrize("width", [0, 1])
def test_bad_lengths_are_refused(segmented, lengths, width):
    with pytest.raises(sa.SimaccelError, match="sum to the 3 rows"):
        segmented(lambda *x: ops.add_padding(*x, padding_width=width)[0], int32([4, 7, 9]), lengths)


def test_a_segment_must_hold_its_pads(segmented):
    with pytest.raises(sa.SimaccelError, match="3 or more"):
        segmented(lambda *x: ops.remove_padding(*x, **WIDTHS), PADDED, [6, 2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.add_padding(1.0), "scalar"),
        (lambda: ops.add_padding(PADDED, padding_width=-1), "0 or more"),
        (lambda: ops.add_padding(normal(2, 2, 3), [2], normal(3, 2)), "one row"),
        (lambda: ops.add_padding(PADDED, [8], normal(2), padding_width=0), "one row"),
        (lambda: ops.add_padding(PADDED, [8], [0.5, 1]), "not int32"),
        (lambda: ops.gather_padding(PADDED > 0), "bool"),
        (lambda: ops.pad_empty_samples([1, 0], PADDED), "sum to 1"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(sa.SimaccelError, match=message):
        call()


@pytest.mark.parametrize("operator", [ops.add_padding, ops.remove_padding])
def test_lengths_that_are_not_given_are_sampled_valid(operator):
    graph = sa.Graph()
    rows, lengths = operator(graph.input("data", (30, 2)), graph.input("lengths", (7,), "int32"))
    graph.output("rows", rows)
    graph.output("lengths", lengths)
    assert sa.testing.assert_correct(graph, "tiny").outputs["lengths"].sum() == rows.shape[0]


def test_work_is_linear_in_data_and_segments():
    small, large = (simulate(ops.add_padding, normal(5 * count, 8), int32([5] * count)).cycles for count in (100, 800))
    assert large < 9 * small
