"""Runs a function of tensors on `tiny`, with each array as an input of the graph."""

import numpy as np

import simaccel as sa
from simaccel.dtypes import as_dtype
from simaccel.ops.trees import leaves


def simulate(build, *arrays, config="tiny"):
    graph = sa.Graph()
    inputs = {f"x{position}": np.asarray(array) for position, array in enumerate(arrays)}
    results = build(*(graph.input(name, array.shape, array.dtype) for name, array in inputs.items()))
    for position, result in enumerate(leaves(results)):
        graph.output(f"y{position}", result)
    return sa.testing.assert_correct(graph, config, inputs=inputs)


def run(build, *arrays):
    outputs = simulate(build, *arrays).outputs
    return outputs["y0"] if len(outputs) == 1 else [outputs[f"y{position}"] for position in range(len(outputs))]


def assert_same(got, expected, dtype=None):
    expected = np.asarray(expected, dtype)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    assert got.tolist() == expected.tolist()


def assert_close(got, expected, tolerance=1e-4):
    assert got.shape == np.shape(expected)
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def any_values(shape, dtype):
    """Varied elements of any type."""
    dtype = as_dtype(dtype)
    numbers = np.random.default_rng(0).integers(1, 100, shape)
    return np.asarray(numbers % 2 if dtype.kind == "b" or dtype.bits < 8 else numbers).astype(dtype.numpy)


def int32(values):
    return np.array(values, np.int32)
