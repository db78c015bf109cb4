"""Which tensors take the narrow type: those that pass from one layer to another. A layer computes in float32.

A layer starts at a contraction or a reduction, and goes on through the elementwise operations that follow it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from simaccel.frontends.precision.scaling import unbroadcast
from simaccel.graph import Graph, Node, Tensor
from simaccel.graph import primitives as p
from simaccel.graph.regions import Loop
from simaccel.graph.rewrite import all_nodes

_MOVES = (p.Slice, p.Window, p.Pad, p.Concat, p.Repeat, p.Gather)  # they need their input in memory


def _downstream(nodes: Iterable[Node], sources: set[Tensor]) -> set[Tensor]:
    for node in nodes:
        if not sources.isdisjoint(node.inputs):
            sources.update(node.outputs)
    return sources


def varying_tensors(graph: Graph) -> set[Tensor]:
    """Those that are not known ahead of time."""
    nodes = list(all_nodes(graph.nodes()))
    loops = [node.primitive for node in nodes if isinstance(node.primitive, Loop)]
    return _downstream(nodes, {*graph.inputs.values(), *(t for loop in loops for t in (loop.index, *loop.state))})


def is_matrix(tensor: Tensor) -> bool:
    return sum(extent > 1 for extent in tensor.shape) > 1


def viewed(tensor: Tensor) -> Tensor:
    """The tensor that this is a view of, or itself."""
    while isinstance(tensor.node.primitive, p.View):
        tensor = tensor.node.inputs[0]
    return tensor


def gathered_table(tensor: Tensor, axes: p.Shape) -> Tensor | None:
    """The table that a tensor gathers whole slices of, along `axes`."""
    if not isinstance(tensor.node.primitive, p.Gather) or tensor.node.primitive.axis in axes:
        return None
    table, indices = tensor.node.inputs
    whole = all(unbroadcast(indices).shape[axis] == 1 and tensor.shape[axis] == table.shape[axis] for axis in axes)
    return table if whole else None


def is_weight(tensor: Tensor, summed: p.Shape, varying: set[Tensor]) -> bool:
    """Whether an operand is known ahead of time, or is chosen from such, as an expert's weights are."""
    table = gathered_table(tensor, summed)
    return (tensor if table is None else table) not in varying


def _masks(scores: Tensor) -> set[Tensor]:
    """The inputs that join a product of two matrices on its way to a softmax."""
    pending, seen = [scores], set()
    while pending:
        if (tensor := pending.pop()) not in seen:
            seen.add(tensor)
            pending += tensor.node.inputs if isinstance(tensor.node.primitive, p.Map | p.View) else ()
    has_product = any(isinstance(tensor.node.primitive, p.Contract) for tensor in seen)
    return {tensor for tensor in seen if has_product and isinstance(tensor.node.primitive, p.Input)}


class Storage:
    def __init__(self, graph: Graph) -> None:
        self.nodes = list(all_nodes(graph.nodes()))
        self.varying = varying_tensors(graph)
        self.uses = Counter([*graph.outputs.values(), *(t for node in self.nodes for t in set(node.inputs))])
        # Scores hold -inf where they are masked, and need not reach memory. Outputs keep their own type.
        calls = [call for node in self.nodes if (call := node.outputs[0].calls.get("softmax"))]
        scores = [call.arguments["x"] for call in calls if isinstance(call.arguments["x"], Tensor)]
        self._kept_wide = set(map(viewed, [*scores, *graph.outputs.values()]))
        self.masks = {mask for tensor in scores for mask in _masks(tensor)}
        # Masks are not activations, and nor are floats made from integers, such as angles.
        seeds = {tensor for tensor in graph.inputs.values() if tensor.dtype.is_float} - self.masks
        self.activations = _downstream(self.nodes, seeds | {n.outputs[0] for n in self.nodes if self._uses_weights(n)})
        self.stored: set[Tensor] = set()
        self.shares_scale = {graph.overwrites[name]: graph.outputs[name] for name in graph.overwrites}
        self.shares_scale |= {viewed(t): t for t in graph.outputs.values() if t.role and viewed(t) is not t}
        for node in self.nodes:
            self._store_operands(node)
        self._follow_layers(store_at_reductions=True)
        self._follow_layers(store_at_reductions=False)

    def _uses_weights(self, node: Node) -> bool:
        if isinstance(node.primitive, p.Gather):
            return node.inputs[0].dtype.is_float and node.inputs[0] not in self.varying and is_matrix(node.inputs[0])
        if isinstance(node.primitive, p.Contract):  # an outer product, as of positions and frequencies, has no sum
            extents = node.primitive.extents(*(tensor.shape for tensor in node.inputs))
            return any(extents[letter] > 1 for letter in node.primitive.summed)
        return False

    def _store(self, tensor: Tensor) -> None:
        tensor = viewed(tensor)
        if tensor in self.activations and tensor not in self._kept_wide:
            self.stored.add(tensor)

    def _store_operands(self, node: Node) -> None:
        result = node.outputs[0]
        if isinstance(node.primitive, p.Contract) and result in self.activations:
            self.stored.update(map(viewed, node.inputs))
        elif isinstance(node.primitive, _MOVES):
            for tensor in node.inputs:
                self._store(tensor)
        if isinstance(node.primitive, p.Concat):
            self.shares_scale |= dict.fromkeys(map(viewed, node.inputs), result)

    def _follow_layers(self, store_at_reductions: bool) -> None:
        """Store results where they leave their layer: at a reduction after a contraction, or where two layers meet."""
        layers: dict[Tensor, Node] = {}  # of each tensor that is not yet narrowed, the node that starts its layer
        for node in self.nodes:
            open_ = {tensor: layers[tensor] for tensor in node.inputs if tensor in layers and tensor not in self.stored}
            start = max(open_.values(), key=lambda start: start.serial, default=None)
            if isinstance(node.primitive, p.Contract):
                start = node
            elif isinstance(node.primitive, p.Reduce | p.Running):
                if start is None or isinstance(start.primitive, p.Contract):
                    if start and store_at_reductions:
                        self._store(self._first_fork(node.inputs[0], layers))
                    start = node
            elif start and not store_at_reductions:
                for tensor, other in open_.items():
                    if other is not start and p.Contract in (type(start.primitive), type(other.primitive)):
                        self._store(tensor)
            if start:
                layers |= dict.fromkeys(node.outputs, start)

    def _first_fork(self, reduced: Tensor, layers: dict[Tensor, Node]) -> Tensor:
        """Where a reduction's layer begins: at `x` in `x / sum(x * x)`, and else at what it reduces."""
        tensor = reduced
        while self.uses[tensor] == 1:
            earlier = {one for one in tensor.node.inputs if layers.get(one) is layers[tensor]}
            if len(earlier) != 1:
                return reduced
            (tensor,) = earlier
        return tensor
