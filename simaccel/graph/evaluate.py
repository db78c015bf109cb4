"""A graph's meaning in plain, untiled NumPy: the reference for checks, and the way constants are folded."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from simaccel.errors import WorkloadError
from simaccel.graph.primitives import Constant, Input
from simaccel.graph.regions import Branch, Loop
from simaccel.graph.tensor import Node, Tensor, constant, lazy_constant, topological
from simaccel.limits import MAX_OPEN_ROUNDS

_SMALL = 4096  # elements: folded constants up to this size are worth keeping in memory


def evaluate(results: Sequence[Tensor], known: Mapping[Tensor, np.ndarray] | None = None) -> list[np.ndarray]:
    """The values of `results`. Nothing behind a `known` tensor is computed."""
    values = dict(known or {})
    nodes = topological(results, values)
    uses = Counter([*results, *(tensor for node in nodes for tensor in node.inputs)])
    for node in nodes:
        for tensor, array in zip(node.outputs, _compute(node, values)):
            values.setdefault(tensor, array)
        for tensor in node.inputs:
            uses[tensor] -= 1
            if not uses[tensor]:
                del values[tensor]
    return [values[tensor] for tensor in results]


def _compute(node: Node, values: Mapping[Tensor, np.ndarray]) -> list[np.ndarray]:
    primitive, arrays = node.primitive, [values[tensor] for tensor in node.inputs]
    if isinstance(primitive, Input):
        raise WorkloadError(f"the value of input {primitive.name!r} is needed, but was not given")
    if isinstance(primitive, Branch):
        side = primitive.if_true if arrays[0].item() else primitive.if_false
        return evaluate(side.results, dict(zip(node.inputs, arrays)))
    if isinstance(primitive, Loop):
        return _run_loop(primitive, arrays, dict(zip(node.inputs, arrays)))
    return [np.asarray(primitive.compute(*arrays))]


def _run_loop(loop: Loop, arrays: list[np.ndarray], outside: dict[Tensor, np.ndarray]) -> list[np.ndarray]:
    state = arrays[: len(loop.state)]
    bounds = [loop.limit, arrays[len(state)].item() if loop.counted else None]
    rounds = min((bound for bound in bounds if bound is not None), default=None)
    for index in range(MAX_OPEN_ROUNDS if rounds is None else rounds):
        own = {loop.index: np.array(index, np.int64), **dict(zip(loop.state, state))}
        state = evaluate(loop.body.results, outside | own)
        if loop.stops and state.pop().item():
            return state
    if rounds is None:
        raise WorkloadError(f"a loop did not stop within {MAX_OPEN_ROUNDS:,} rounds")
    return state


def fold(tensor: Tensor) -> Tensor:
    """A constant with the value of `tensor`, which must depend on constants alone. It costs no cycles."""
    if tensor.is_constant:
        return tensor
    sources = [node.primitive for node in topological([tensor])]
    waits_for_data = any(isinstance(source, Constant) and source.lazy for source in sources)
    if tensor.size <= _SMALL and not waits_for_data:
        return constant(evaluate([tensor])[0])

    def load() -> np.ndarray:
        return evaluate([tensor])[0]

    return lazy_constant(tensor.shape, tensor.dtype, functools.cache(load) if tensor.size <= _SMALL else load)
