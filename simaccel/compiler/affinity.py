"""Looks forward through a graph for what each tensor is best computed with, before fusion walks it backward."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from simaccel.graph import Node, Tensor
from simaccel.graph import primitives as p

_SHORT_SUM = 256
_SHORT_CHAIN = 4  # operations that are cheaper to repeat than to store the result of


class Softmax(NamedTuple):
    scores: Tensor
    axis: int
    guarded: bool  # a row that is all masked gives zeros


def is_short_sum(node: Node) -> bool:
    """Whether a node is a contraction that can be done in one go, inside another reduction."""
    if not isinstance(node.primitive, p.Contract):
        return False
    extents = node.primitive.extents(*(tensor.shape for tensor in node.inputs))
    return 0 < math.prod(extents[letter] for letter in node.primitive.summed) <= _SHORT_SUM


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
        # Contractions, and reductions that finish a short one's sum. A nest has at most one.
        self.products: set[Node] = set()
        self._fixed: set[Tensor] = set()
        self._widened = _widenings(nodes)
        needed_whole = self._needed_whole(nodes)
        for node in nodes:
            primitive, result = node.primitive, node.outputs[0] if node.outputs else None
            if result is None:
                continue
            if isinstance(primitive, p.Contract | p.Reduce):
                self.anchor[result] = node
                source = self.anchor.get(node.inputs[0])
                if isinstance(primitive, p.Contract) or (source in self.products and self._sums_alone(node, source)):
                    self.products.add(node)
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
        needed, summed = set(self._results), set[Tensor]()
        for node in reversed(nodes):
            passes_on = rearranges(node) or isinstance(node.primitive, p.Broadcast)
            needed.update(tensor for tensor in node.outputs if tensor.role)
            if isinstance(node.primitive, p.Reduce | p.Contract) or (passes_on and node.outputs[0] in summed):
                summed.update(node.inputs)
            elif node.outputs and node.outputs[0] in summed and node.outputs[0] in self._widened:
                # It is the narrow tensor that is stored, and its reader widens it.
                summed.add(self._widened[node.outputs[0]][0])
                needed.add(self._widened[node.outputs[0]][0])
            if not isinstance(node.primitive, p.Map) and not (passes_on and node.outputs[0] not in needed):
                needed.update(node.inputs)
        return needed

    def _sums_alone(self, reduction: Node, source: Node | None) -> bool:
        return source is not None and is_short_sum(source) and len(self.readers[reduction.inputs[0]]) == 1

    def _inherit(self, node: Node, result: Tensor, needed_whole: set[Tensor]) -> None:
        anchors = [
            self.anchor[tensor]
            for tensor in node.inputs
            if tensor in self.anchor and not (isinstance(node.primitive, p.Map) and tensor in needed_whole)
        ]
        if isinstance(node.primitive, p.Broadcast):
            anchors = [anchor for anchor in anchors if anchor not in self.products]
        if anchors:
            self.anchor[result] = max(anchors, key=lambda a: (a in self.products, a.serial))

    def is_unpacked(self, tensor: Tensor) -> bool:
        """Whether a tensor is a cheap expansion of less data, or of weights, best redone wherever it is read."""
        length, read = self._chain.get(tensor, (0, tensor.nbytes))
        smaller = tensor in self._widened or (read < tensor.nbytes and length <= _SHORT_CHAIN)
        return tensor not in self.anchor and (smaller or (tensor in self._fixed and length <= 2 * _SHORT_CHAIN))

    def detach_widening(self, tensor: Tensor) -> bool:
        """Leave a widening to its readers, so that the narrow tensor is stored. Tells whether `tensor` is one."""
        found = tensor in self._widened
        while tensor in self._widened:
            self.anchor.pop(tensor, None)
            tensor = self._widened[tensor][0]
        return found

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


def _widenings(nodes: Sequence[Node]) -> dict[Tensor, tuple[Tensor, int]]:
    """Casts to a wider type, and the offset and scale that may follow: each one's main input, and its step."""
    widened: dict[Tensor, tuple[Tensor, int]] = {}
    for node in (node for node in nodes if isinstance(node.primitive, p.Map)):
        result = node.outputs[0]
        full = [x for x in node.inputs if not isinstance(x.node.primitive, p.Broadcast)]
        if _is_map(result, "cast") and result.dtype.bits > node.inputs[0].dtype.bits:
            widened[result] = node.inputs[0], 1
        elif len(full) == 1 and full[0] in widened and any(_is_map(result, name) for name in ("cast", "sub", "mul")):
            step = widened[full[0]][1]
            if step < _SHORT_CHAIN and result.dtype.bits >= full[0].dtype.bits:
                widened[result] = full[0], step + 1
    return widened


def _is_map(tensor: Tensor, operation: str) -> bool:
    return isinstance(tensor.node.primitive, p.Map) and tensor.node.primitive.operation == operation


def _is_zero(tensor: Tensor) -> bool:
    while isinstance(tensor.node.primitive, p.Reshape | p.Broadcast):
        tensor = tensor.node.inputs[0]
    source = tensor.node.primitive
    return isinstance(source, p.Constant) and not source.lazy and not source.compute().any()
