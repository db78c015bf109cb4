"""N:M structured sparsity: of every M weights along a sum, the N largest are kept."""

from __future__ import annotations

import numpy as np

from simaccel.elementwise import widen
from simaccel.frontends.precision.storage import gathered_table, is_weight, varying_tensors
from simaccel.graph import Graph, Node, Tensor, evaluate, lazy_constant
from simaccel.graph.primitives import Contract
from simaccel.graph.rewrite import Rewriter
from simaccel.graph.tensor import apply


def prune(weight: Tensor, axis: int, sparsity: tuple[int, int]) -> Tensor:
    """Weights with only the largest n in each m along `axis`, whose extent is a multiple of m. None is loaded."""
    if (table := gathered_table(weight, (axis,))) is not None:
        return apply(weight.node.primitive, prune(table, axis, sparsity), weight.node.inputs[1])
    kept, block = sparsity

    def load() -> np.ndarray:
        values = np.moveaxis(evaluate([weight])[0], axis, -1)
        blocks = values.copy().reshape(-1, block)
        smallest_first = np.argsort(np.abs(widen(blocks).astype(np.float32)), axis=1, kind="stable")
        np.put_along_axis(blocks, smallest_first[:, : block - kept], 0, axis=1)
        return np.moveaxis(blocks.reshape(values.shape), -1, axis)

    pruned = lazy_constant(weight.shape, weight.dtype, load)
    pruned.name = weight.name
    return pruned


def sparse_contract(contraction: Contract, a: Tensor, weight: Tensor, sparsity: tuple[int, int]) -> Tensor | None:
    """The contraction with `weight` pruned along its longest summed axis of whole blocks. None if it has none."""
    left, right = contraction.left, contraction.right
    extents = contraction.extents(a.shape, weight.shape)
    suitable = [letter for letter in contraction.summed if extents[letter] and extents[letter] % sparsity[1] == 0]
    if not suitable:
        return None
    letter = max(suitable, key=extents.__getitem__)
    order = left if contraction.summed.endswith(letter) else left.replace(letter, "") + letter
    sparse = Contract(order, right, contraction.result, sparsity)
    return apply(sparse, a.transpose([left.index(c) for c in order]), prune(weight, right.index(letter), sparsity))


class Pruner(Rewriter):
    """Prunes the weights of every matmul and convolution."""

    def __init__(self, sparsity: tuple[int, int]) -> None:
        super().__init__()
        self.sparsity = sparsity
        self.pruned = self.dense = 0

    def rewrite(self, source: Graph, graph: Graph | None = None) -> Graph:
        self.varying = varying_tensors(source)
        graph = super().rewrite(source, graph)
        note = "The weights of {} layer(s) are pruned to {}:{} by magnitude.".format(self.pruned, *self.sparsity)
        if self.dense:
            note += f" {self.dense} stay dense: they have no constant operand with whole blocks along its sum."
        graph.notes.append(note)
        return graph

    def _has_weights(self, contraction: Contract, right: Tensor) -> bool:
        return is_weight(right, tuple(map(contraction.right.index, contraction.summed)), self.varying)

    def visit(self, node: Node) -> None:
        if isinstance(contraction := node.primitive, Contract) and not contraction.sparsity:
            a, b = node.inputs
            if b in self.varying and (a not in self.varying or not self._has_weights(contraction, b)):
                a, b, contraction = b, a, Contract(contraction.right, contraction.left, contraction.result)
            sums = None
            if self._has_weights(contraction, b):
                sums = sparse_contract(contraction, self.get(a), self.get(b), self.sparsity)
            if sums is not None:
                self.pruned += 1
                self.bind(node.outputs[0], sums)
                return
            self.dense += 1
        super().visit(node)
