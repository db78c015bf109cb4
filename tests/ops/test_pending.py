import numpy as np
import pytest

import simaccel as sa
from simaccel import ops
from tests.ops.through_commands import assert_same, int32, normal, run


def filled_by_input():
    graph = sa.Graph()
    graph.output("y", ops.fill(graph.input("shape", (2,), "int32"), 7))
    return graph


def test_one_graph_is_specialised_to_each_shape_given():
    graph = filled_by_input()
    for shape in [2, 3], [40, 50], [0, 4]:
        result = sa.testing.assert_correct(graph, "tiny", inputs={"shape": int32(shape)})
        assert_same(result.outputs["y"], np.full(shape, 7, np.int32))
        assert any("'shape'" in note for note in result.notes)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [({}, "must be given"), ({"shape": int32([2, -1])}, "0 or more"), ({"shape": int32([2])}, "shape")],
)
def test_a_missing_or_bad_shape_is_refused(inputs, message):
    with pytest.raises(sa.SimaccelError, match=message):
        sa.simulate(filled_by_input(), "tiny", inputs=inputs)


def test_a_pending_tensor_goes_through_other_operators():
    def build(shape, x):
        twos = ops.fill(shape + 1, 2.0)
        padded, lengths = ops.add_padding(ops.relu(x * twos - twos).T[1:])
        return ops.repeat_loop(lambda state: state + 1, padded, times=2), lengths

    x = normal(2, 3)
    got, lengths = run(build, int32([1, 2]), x)
    assert_same(got, np.pad(np.maximum(x * 2 - 2, 0).T[1:], [(1, 1), (0, 0)]) + 1 + 1)
    assert_same(lengths, int32([4]))


def test_asking_for_a_pending_shape_says_why_there_is_none():
    with pytest.raises(sa.SimaccelError, match="until the input that decides its shape is given"):
        print(filled_by_input().outputs["y"].shape)


def test_bodies_see_their_variables_as_they_were_when_the_loop_was_written():
    def build(shape):
        x = ops.fill(shape, 1.0)
        for factor in 2, 3:
            x = ops.repeat_loop(lambda state: state * factor + x, x, times=2)  # noqa: B023
        return x

    assert_same(run(build, int32([2])), np.float32([91, 91]))  # 1, 3, 7, and then 7, 28, 91


def test_bodies_may_make_pending_tensors_and_use_those_from_outside():
    def build(shape, x):
        twos = ops.fill(shape, 2.0)

        def outer(state):
            inner = ops.repeat_loop(lambda own: own + state * ops.fill(shape, 1.0), state, times=2)
            return ops.cond(inner > 5, lambda: inner - twos, lambda: inner)

        looped = ops.repeat_loop(outer, x, times=9, until=lambda state: state > 9 * twos)
        return looped, ops.scan(lambda total, item: (total + item * twos, total), x, x)[1]

    looped, scanned = run(build, int32([2]), np.float32([1, 1]))
    assert_same(looped, np.float32([19, 19]))  # 1, 3, 9 - 2, 21 - 2
    assert_same(scanned, np.float32([[1, 1], [3, 3]]))


def test_lists_are_taken_as_they_were():
    def build(shape):
        parts = [ops.fill(shape, 1)]
        first = ops.concat(parts)
        parts.append(ops.fill(shape, 2))
        return first.astype(dtype="int8")

    assert_same(run(build, int32([2])), np.int8([1, 1]))
