"""A value that several commands of a layer read must outlast those that work in place."""

import random

import numpy as np
import pytest

import simaccel as sa
from benchmarks.random_cases import random_hardware
from simaccel import ops
from simaccel.errors import MappingError
from simaccel.testing import assert_correct
from tests.compiler.chips import chip, graph_of


def test_a_norm_is_still_there_to_add_after_a_softmax_of_it():
    x = np.random.default_rng(0).standard_normal((5, 12)).astype(np.float32)
    graph = graph_of(lambda x: (y := ops.layer_norm(x)) + ops.log_softmax(y), x.shape)
    y = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    expected = y + y - np.log(np.exp(y).sum(1, keepdims=True))
    np.testing.assert_allclose(sa.simulate(graph, chip(), inputs={"x0": x}).outputs["y"], expected, atol=1e-5)


def tangle(rng):
    """Tensors of one shape, each made from any of the few before it."""
    graph, shape = sa.Graph("tangle"), (rng.choice([1, 2, 3]), *[rng.choice([2, 5, 12])] * 2)
    made = [graph.input("x", shape)]
    weights = np.random.default_rng(0).standard_normal(shape[1:]).astype(np.float32) / shape[1]
    moves = [
        *[lambda x, y, axis: x + y, lambda x, y, axis: ops.tanh(x) * y, lambda x, y, axis: ops.maximum(x, -y)] * 2,
        lambda x, y, axis: x - ops.reduce_mean(y, axis, keepdims=True),
        lambda x, y, axis: x - ops.reduce_max(x, axis, keepdims=True),
        lambda x, y, axis: ops.layer_norm(x, axis=axis, epsilon=0.1),
        lambda x, y, axis: ops.softmax(x, axis),
        lambda x, y, axis: ops.log_softmax(x, axis),
        lambda x, y, axis: ops.cumsum(x, axis) / shape[1],
        lambda x, y, axis: x * weights[0] + weights[1],
        lambda x, y, axis: x.transpose(0, 2, 1),
        lambda x, y, axis: ops.flip(x, axis),
        lambda x, y, axis: x @ weights,
        lambda x, y, axis: ops.softmax(ops.tanh(x) @ y) @ y,
    ]
    for _ in range(rng.randint(2, 8)):
        made.append(rng.choice(moves)(rng.choice(made[-2:]), rng.choice(made[-4:]), rng.choice([1, 2, 2])))
    graph.output("y", made[-1] + rng.choice(made[-4:]))
    return graph


@pytest.mark.parametrize("first", range(0, 100, 20))
def test_random_tangles_on_random_hardware(first):
    for rng in map(random.Random, range(first, first + 20)):
        graph = tangle(rng)
        try:
            assert_correct(graph, random_hardware(rng))
        except MappingError:
            assert_correct(graph, chip())
