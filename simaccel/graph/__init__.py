"""Tensors, the few primitives that every operator is made of, and their plain NumPy meaning."""

from simaccel.graph.evaluate import evaluate, fold
from simaccel.graph.graph import Graph
from simaccel.graph.origin import Call, Origin, operator, origin
from simaccel.graph.regions import branch, loop
from simaccel.graph.tensor import (
    Node,
    Tensor,
    as_tensor,
    constant,
    elementwise,
    inputs_behind,
    lazy_constant,
    topological,
)

__all__ = [
    "Call",
    "Graph",
    "Node",
    "Origin",
    "Tensor",
    "as_tensor",
    "branch",
    "constant",
    "elementwise",
    "evaluate",
    "fold",
    "inputs_behind",
    "lazy_constant",
    "loop",
    "operator",
    "origin",
    "topological",
]
