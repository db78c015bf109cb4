"""Copying a graph node by node, as the base of passes that change some nodes on the way."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from simaccel.graph.graph import Graph
from simaccel.graph.origin import Call, current_origin
from simaccel.graph.primitives import Input, Spec
from simaccel.graph.regions import Branch, Loop, Region, branch, loop
from simaccel.graph.tensor import Node, Tensor


def all_nodes(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes and those inside their regions, producers first."""
    for node in nodes:
        match node.primitive:
            case Loop(body=body):
                yield from all_nodes(body.nodes)
            case Branch(if_true=yes, if_false=no):
                yield from all_nodes(yes.nodes + no.nodes)
        yield node


@contextmanager
def origin_of(node: Node) -> Iterator[None]:
    """Attribute the primitives made inside the block to the source node that `node` has."""
    token = current_origin.set(node.origin)
    try:
        yield
    finally:
        current_origin.reset(token)


class Rewriter:
    """Makes an equal graph, with the same names, origins and operator calls. Subclasses override its steps."""

    def __init__(self) -> None:
        self.new: dict[Tensor, Tensor] = {}  # by the old tensor
        self.depth = 0  # of the region being copied

    def rewrite(self, source: Graph, graph: Graph | None = None) -> Graph:
        graph = graph or Graph(source.name)
        graph.notes += source.notes
        for name, tensor in source.inputs.items():
            self.declare(graph, name, tensor)
        self._visit_all(node for node in source.nodes() if node.outputs[0] not in self.new)
        for name, tensor in source.outputs.items():
            overwrites = self.new[source.overwrites[name]] if name in source.overwrites else None
            with origin_of(tensor.node):
                value = self.result(tensor)
            graph.output(name, value, overwrites=overwrites)
        return graph

    def declare(self, graph: Graph, name: str, tensor: Tensor) -> None:
        primitive = tensor.node.primitive
        assert isinstance(primitive, Input)
        self.bind(tensor, graph.input(name, tensor.shape, tensor.dtype, sample=primitive.sample))

    def result(self, tensor: Tensor) -> Tensor:
        """What the new graph gives for an output."""
        return self.get(tensor)

    def get(self, tensor: Tensor) -> Tensor:
        """What a copied node reads in place of an old tensor."""
        return self.new[tensor]

    def bind(self, old: Tensor, new: Tensor) -> None:
        self.new[old] = new
        new.name, new.role = new.name or old.name, new.role or old.role
        for name, call in old.calls.items():
            given = [*call.args, *call.kwargs.values()]
            if all(value in self.new for value in given if isinstance(value, Tensor)):
                arguments = {key: self._argument(value) for key, value in call.kwargs.items()}
                new.calls[name] = Call(call.function, tuple(map(self._argument, call.args)), arguments)

    def _argument(self, value: Any) -> Any:
        return self.get(value) if isinstance(value, Tensor) else value

    def visit(self, node: Node) -> None:
        """Bind the outputs of one node."""
        match node.primitive:
            case Loop() as primitive:
                outputs = self._loop(primitive, node.inputs)
            case Branch(if_true=yes, if_false=no):
                outputs = branch(self.get(node.inputs[0]), lambda: self._region(yes), lambda: self._region(no))
            case primitive:
                specs = [Spec(tensor.shape, tensor.dtype) for tensor in node.outputs]
                inputs = [self.get(tensor) for tensor in node.inputs]
                outputs = list(Node(primitive, inputs, [primitive.infer(*inputs)] if inputs else specs).outputs)
        for old, new in zip(node.outputs, outputs):
            self.bind(old, new)

    def _visit_all(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            with origin_of(node):
                self.visit(node)

    def _region(self, region: Region, parameters: Iterable[tuple[Tensor, Tensor]] = ()) -> list[Tensor]:
        self.depth += 1
        for old, new in parameters:
            self.bind(old, new)
        self._visit_all(region.nodes)
        results = [self.get(tensor) for tensor in region.results]
        self.depth -= 1
        return results

    def _loop(self, old: Loop, inputs: Sequence[Tensor]) -> list[Tensor]:
        carried = len(old.state)

        def body(index: Tensor, state: list[Tensor]) -> tuple[list[Tensor], Tensor | None]:
            results = self._region(old.body, zip((old.index, *old.state), (index, *state)))
            return results[:carried], results[carried] if old.stops else None

        count = self.get(inputs[carried]) if old.counted else None
        return loop(body, [self.get(tensor) for tensor in inputs[:carried]], limit=old.limit, count=count)
