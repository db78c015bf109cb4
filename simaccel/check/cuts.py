"""Which values of an ONNX model the simulation showed, as they are or in another shape."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from simaccel.frontends.onnx import OnnxGraph
from simaccel.graph import Tensor, evaluate
from simaccel.graph.primitives import Input, Permute, Reshape


class Cut(NamedTuple):
    name: str
    tensor: Tensor
    value: np.ndarray


def is_exchangeable(tensor: Tensor) -> bool:
    """onnxruntime cannot exchange the types of ml_dtypes with NumPy."""
    return tensor.dtype.numpy.isbuiltin == 1


def _origin(tensor: Tensor, value: np.ndarray | None = None) -> tuple[Tensor, np.ndarray | None]:
    """Undo reshapes and transposes."""
    while isinstance(view := tensor.node.primitive, Reshape | Permute):
        tensor = tensor.node.inputs[0]
        if value is not None:
            value = (
                value.reshape(tensor.shape) if isinstance(view, Reshape) else value.transpose(np.argsort(view.order))
            )
    return tensor, value


def find_cuts(graph: OnnxGraph, labelled: Mapping[Tensor, np.ndarray]) -> dict[Tensor, Cut]:
    """For each labelled tensor that has one, the model's value with the same elements."""
    names: dict[Tensor, str] = {}
    for name, tensor in graph.values.items():
        computed = not tensor.is_constant and not isinstance(tensor.node.primitive, Input)
        if computed and is_exchangeable(tensor):
            names.setdefault(tensor, name)
    views = defaultdict(list)
    for tensor in names:
        if tensor not in labelled:
            views[_origin(tensor)[0]].append(tensor)
    cuts = {}
    for tensor, value in labelled.items():
        if tensor in names:
            cuts[tensor] = Cut(names[tensor], tensor, value)
            continue
        source, undone = _origin(tensor, value)
        if views[source] and undone is not None:
            view = views[source].pop(0)
            cuts[tensor] = Cut(names[view], view, evaluate([view], {source: undone})[0])
    return cuts
