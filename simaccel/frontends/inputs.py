"""A graph's input values: those given, checked, and seeded ones for the rest."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from simaccel.dtypes import DType
from simaccel.elementwise import widen
from simaccel.errors import WorkloadError
from simaccel.frontends.precision import NarrowedGraph
from simaccel.frontends.weights import any_integers, generator
from simaccel.graph import Graph, Node, Tensor
from simaccel.graph.primitives import Gather, Input, Map, Require, Scatter, View
from simaccel.graph.rewrite import all_nodes
from simaccel.graph.tensor import as_array
from simaccel.suggestions import has_no


def sample_inputs(graph: Graph, given: Mapping[str, Any] | None = None, seed: int = 0) -> dict[str, np.ndarray]:
    """A value for every input, in its type. A graph in narrower types is calibrated on them."""
    if isinstance(graph, NarrowedGraph):
        return graph.calibrate(sample_inputs(graph.source, given, seed))
    given = given or {}
    for name in given:
        if name not in graph.inputs:
            raise WorkloadError(has_no(graph.name, "input", name, graph.inputs))
    limits = _index_limits(graph)
    return {
        name: _convert(name, given[name], tensor)
        if name in given
        else _draw(generator(seed, f"input {name}"), tensor, limits.get(tensor))
        for name, tensor in graph.inputs.items()
    }


def _convert(name: str, value: Any, tensor: Tensor) -> np.ndarray:
    """Floats may round. Nothing else may change."""
    array = as_array(value, f"input {name!r}")
    if array.shape != tensor.shape:
        raise WorkloadError(f"input {name!r} must have the shape {tensor.shape}, not {array.shape}")
    if array.dtype == tensor.dtype.numpy:
        return array
    array = widen(array)
    if array.dtype.kind not in "biuf":
        raise WorkloadError(f"input {name!r} must hold {tensor.dtype} numbers, not {array.dtype}")
    with np.errstate(all="ignore"):
        converted = array.astype(tensor.dtype.numpy)
    back = widen(converted)
    lost = np.isfinite(array) & ~np.isfinite(back) if tensor.dtype.is_float else back != array
    if lost.any():
        raise WorkloadError(f"input {name!r} is {tensor.dtype}, which cannot hold the given {array[lost].flat[0]}")
    return converted


def _index_limits(graph: Graph) -> dict[Tensor, int]:
    """For each tensor that is used as indices, the shortest axis that it indexes."""
    limits: dict[Tensor, int] = {}
    for node in all_nodes(graph.nodes()):
        if isinstance(node.primitive, Gather | Scatter):
            table, indices = node.inputs[:2]
            while _keeps_values(indices.node):
                indices = indices.node.inputs[0]
            extent = table.shape[node.primitive.axis]
            limits[indices] = min(extent, limits.get(indices, extent))
    return limits


def _keeps_values(node: Node) -> bool:
    primitive = node.primitive
    return isinstance(primitive, View | Require) or (isinstance(primitive, Map) and primitive.operation == "cast")


def _draw(random: np.random.Generator, tensor: Tensor, limit: int | None) -> np.ndarray:
    source, dtype = tensor.node.primitive, tensor.dtype
    values: Any
    if isinstance(source, Input) and source.sample:
        values = source.sample(random)
    elif limit or dtype is DType.BOOL:
        values = random.integers(0, min(limit or 2, 2 ** (dtype.bits - 1)), tensor.shape)
    elif dtype.is_float:
        values = random.standard_normal(tensor.shape, np.float32)
    elif dtype.bits <= 8:
        values = any_integers(random, tensor.shape, dtype)
    else:
        values = random.integers(1, 10, tensor.shape)  # wide integers are mostly counts and divisors
    return np.asarray(values).astype(dtype.numpy, copy=False)
