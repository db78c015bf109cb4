"""`--precision`: the same model in other types, or with sparse weights, as a graph of its own."""

from __future__ import annotations

from simaccel.errors import expect
from simaccel.frontends.precision.narrowed import Accuracy, NarrowedGraph
from simaccel.frontends.precision.narrower import Narrower
from simaccel.frontends.precision.sparsity import Pruner
from simaccel.frontends.precision.spec import Precision, parse_precision
from simaccel.graph import Graph
from simaccel.graph.primitives import Contract
from simaccel.graph.rewrite import all_nodes

__all__ = ["Accuracy", "NarrowedGraph", "Precision", "apply_precision", "parse_precision"]


def apply_precision(source: Graph, precision: Precision) -> Graph:
    """A `NarrowedGraph`, or `source` itself if it has the types that are asked for. No weight is loaded."""
    nodes = list(all_nodes(source.nodes()))
    tensors = [*source.inputs.values(), *(tensor for node in nodes for tensor in node.outputs)]
    asked = {precision.weights, precision.activations, precision.kv} - {None}
    floats = {tensor.dtype for tensor in tensors if tensor.dtype.is_float}
    if not precision.sparsity and (not asked or (len(asked) == 1 and asked == floats)):
        return source
    expect(not isinstance(source, NarrowedGraph), f"{source.name} has had a precision applied already")
    graph = NarrowedGraph(source)
    originals = {tensor: tensor for tensor in tensors}
    if precision.sparsity:
        pruner = Pruner(precision.sparsity)
        graph.measured = pruner.rewrite(source)
        originals = {new: old for old, new in pruner.new.items()}
    Narrower(graph, precision, originals).rewrite(graph.measured, graph)
    if precision.changes_types:
        graph.notes.append(
            f"Precision {precision}: inputs arrive in DRAM in the narrow type, layers compute on 32-bit sums, and "
            "outputs keep the model's types."
        )
        integer = sum(isinstance(node.primitive, Contract) and not node.outputs[0].dtype.is_float for node in nodes)
        if integer:
            graph.notes.append(f"{integer} layer(s) run on integers in the model itself, and keep their types.")
        if precision.kv and not any(tensor.role == "kv" for tensor in tensors):
            graph.notes.append(
                f"kv={precision.kv} changes nothing: no tensor of {source.name} is marked as a KV cache."
            )
    return graph
