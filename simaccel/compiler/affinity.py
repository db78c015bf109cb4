"""Looks forward through a graph for what each tensor is best computed with, before fusion walks it backward."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from simaccel.graph import Node, Tensor
from simaccel.graph import primitives as p

_SHORT_CHAIN = 4  # operations that are cheaper to repeat than to store the result of


class Softmax(NamedTuple):
    scores: Tensor
    axis: int
    guarded: bool  # a row that is all masked gives zeros


def rearranges(node: Node) -> bool:
    """Whether a node passes on each element of its input exactly once."""
    return isinstance(node.primitive, p.Reshape | p.Permute)


class Affinity:
    def __init__(self, nodes: Sequence[Node], results: Sequence[Tensor]) -> None:
        self.readers: dict[Tensor, list[Node]] = defaultdict(list)
        for node in nodes:
            for tensor in node.inputs:
                self.readers[tensor].append(node)
        self._results = set(results)
        # The contraction or reduction whose epilogue a tensor can be.
        self.anchor: dict[Tensor, Node] = {}
        # For tensors that are short elementwise chains: their length, and the bytes that they read.
        self._chain: dict[Tensor, tuple[int, int]] = {}
        self._fixed: set[Tensor] = set()
        needed_whole = self._needed_whole(nodes)
        for node in nodes:
            primitive, result = node.primitive, node.outputs[0] if node.outputs else None
            if result is None:
                continue
            if isinstance(primitive, p.Contract | p.Reduce):
                self.anchor[result] = node
            elif isinstance(primitive, p.Map | p.Broadcast) or rearranges(node):
                self._inherit(node, result, needed_whole)
            if isinstance(primitive, p.Constant) or (node.inputs and self._fixed.issuperset(node.inputs)):
                self._fixed.add(result)
            if isinstance(primitive, p.Map | p.View):
                chains = [self._chain.get(tensor, (0, tensor.nbytes)) for tensor in dict.fromkeys(node.inputs)]
                length, read = map(sum, zip(*chains))
                if isinstance(primitive, p.Slice):
                    read = read * result.size // max(node.inputs[0].size, 1)
                self._chain[result] = length + isinstance(primitive, p.Map), read

    def _needed_whole(self, nodes: Sequence[Node]) -> set[Tensor]:
        """Tensors that something other than an elementwise operation reads, and that so end an epilogue."""
        needed = set(self._results)
        for node in reversed(nodes):
            passes_on = rearranges(node) or isinstance(node.primitive, p.Broadcast)
            if not isinstance(node.primitive, p.Map) and not (passes_on and node.outputs[0] not in needed):
                needed.update(node.inputs)
        return needed

    def _inherit(self, node: Node, result: Tensor, needed_whole: set[Tensor]) -> None:
        anchors = [
            self.anchor[tensor]
            for tensor in node.inputs
            if tensor in self.anchor and not (isinstance(node.primitive, p.Map) and tensor in needed_whole)
        ]
        if isinstance(node.primitive, p.Broadcast):
            anchors = [anchor for anchor in anchors if isinstance(anchor.primitive, p.Reduce)]
        if anchors:
            self.anchor[result] = max(anchors, key=lambda a: (isinstance(a.primitive, p.Contract), a.serial))

    def is_unpacked(self, tensor: Tensor) -> bool:
        """Whether a tensor is a cheap expansion of less data, or of weights, best redone wherever it is read."""
        length, read = self._chain.get(tensor, (0, tensor.nbytes))
        smaller = read < tensor.nbytes and length <= _SHORT_CHAIN
        return tensor not in self.anchor and (smaller or (tensor in self._fixed and length <= 2 * _SHORT_CHAIN))

    def softmax_behind(self, tensor: Tensor, readers: int = 0, guarded: bool = False) -> Softmax | None:
        """The softmax that made a tensor, perhaps before a change of float type or a guard against NaN."""
        if readers and (len(set(self.readers[tensor])) != readers or tensor in self._results):
            return None
        if call := tensor.calls.get("softmax"):
            scores, axis = call.arguments["x"], call.arguments["axis"]
            suits = isinstance(scores, Tensor) and isinstance(axis, int) and scores.dtype.bits <= 32
            return Softmax(scores, scores.axis(axis), guarded) if suits else None
        inputs = tensor.node.inputs
        if _is_map(tensor, "cast") and tensor.dtype.is_float and tensor.dtype.bits >= 16:
            return self.softmax_behind(inputs[0], 1, guarded)
        if _is_map(tensor, "where") and _is_map(inputs[0], "ne") and _is_zero(inputs[1]):
            tests_itself = all(x is inputs[2] for x in inputs[0].node.inputs)
            return self.softmax_behind(inputs[2], 2, guarded=True) if tests_itself else None
        return None


def _is_map(tensor: Tensor, operation: str) -> bool:
    return isinstance(tensor.node.primitive, p.Map) and tensor.node.primitive.operation == operation


def _is_zero(tensor: Tensor) -> bool:
    while isinstance(tensor.node.primitive, p.Reshape | p.Broadcast):
        tensor = tensor.node.inputs[0]
    source = tensor.node.primitive
    return isinstance(source, p.Constant) and not source.lazy and not source.compute().any()
