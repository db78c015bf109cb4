"""Names layers after the nodes of the user's model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from simaccel.compiler.nest import Checkpoint, Nest, Task
from simaccel.graph import Node, Origin
from simaccel.graph import primitives as p
from simaccel.graph.regions import Branch, Loop
from simaccel.program.commands import Layer


def every_node(nodes: Sequence[Node]) -> Iterator[Node]:
    for node in nodes:
        yield node
        if isinstance(node.primitive, Loop):
            yield from every_node(node.primitive.body.nodes)
        elif isinstance(node.primitive, Branch):
            yield from every_node(node.primitive.if_true.nodes + node.primitive.if_false.nodes)


def _operator(node: Node) -> str:
    if node.origin is not None:
        return node.origin.op
    return node.primitive.operation if isinstance(node.primitive, p.Map) else type(node.primitive).__name__.lower()


class Names:
    """Nodes without a name are numbered by operator, whatever is fused, so that two runs' layers can be aligned."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.of_node: dict[Node, str] = {}
        self._computing: set[Origin | Node] = set()
        sources: dict[Origin | Node, str] = {}
        counts = Counter[str]()
        for node in every_node(nodes):
            source = node.origin or node
            if source not in sources:
                counts[_operator(node)] += 1
                sources[source] = (node.origin and node.origin.name) or f"{_operator(node)}_{counts[_operator(node)]}"
            self.of_node[node] = sources[source]
            if not isinstance(node.primitive, p.View | p.Constant | p.Iota):
                self._computing.add(source)

    def layers(self, tasks: Sequence[Task]) -> dict[Task, Layer]:
        """A layer is named after its contraction, if it has one. The second that one node gives is `name#2`."""
        counts, layers = Counter[str](), dict[Task, Layer]()
        for task in tasks:
            if isinstance(task, Checkpoint):
                continue
            nodes = sorted(set(task.nodes), key=lambda node: node.serial) if isinstance(task, Nest) else [task.node]
            working = [node for node in nodes if not isinstance(node.primitive, p.View)]
            anchors = [task.anchor] if isinstance(task, Nest) and task.anchor else []
            products = [node for node in (*anchors, *nodes) if isinstance(node.primitive, p.Contract)]
            main = (products or anchors or working or nodes)[0]
            name = self.of_node.get(main) or _operator(main)
            counts[name] += 1
            # A view that only ends another node's work belongs with that work, and not with its reader.
            own = [node for node in nodes if node in working or (node.origin and node.origin not in self._computing)]
            listed = own or nodes
            sources = tuple(dict.fromkeys(self.of_node.get(node, name) for node in listed))
            layers[task] = Layer(name + f"#{counts[name]}" * (counts[name] > 1), _operator(main), sources)
        return layers
