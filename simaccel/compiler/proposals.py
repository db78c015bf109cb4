"""Ways to cut a graph into layers that only sometimes pay, and so are tried against their cost."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from simaccel.compiler.affinity import is_short_sum
from simaccel.compiler.fusion import Policy
from simaccel.compiler.indexing import volume
from simaccel.compiler.mapper import Mapped
from simaccel.compiler.nest import Kind, Nest, Task, Value, own_storages
from simaccel.compiler.pricing import product_of
from simaccel.graph import Node
from simaccel.graph.primitives import Contract
from simaccel.hardware import Hardware, costs

_WORTH_TRYING = 0.15  # of the layers' cycles: the most that could be saved must be more than this
_PASSES = 5  # over a tensor in DRAM, that a norm takes if its rows are not kept whole


class Proposal(NamedTuple):
    """Contractions to run as a chain, tile by tile; one whose sum is to be shared by `parts` groups of cores; or a
    layer that is to do without some fusions."""

    nodes: tuple[Node, ...]
    parts: int = 1
    without: frozenset[tuple[str, Node]] = frozenset()

    @property
    def is_chain(self) -> bool:
        return self.parts == 1 and not self.without

    def adopt(self, policy: Policy) -> None:
        if self.without:
            policy.refused |= self.without
        elif self.parts > 1:
            policy.shared_sums[self.nodes[0]] = self.parts
        else:
            policy.chained.add(self.nodes[-1])

    def withdraw(self, policy: Policy) -> None:
        policy.refused -= self.without
        policy.shared_sums.pop(self.nodes[0], None)
        policy.chained.discard(self.nodes[-1])


def _only_product(nest: Nest) -> bool:
    is_product = nest.anchor is not None and isinstance(nest.anchor.primitive, Contract)
    return is_product and sum(value.kind is Kind.CONTRACT for value in nest.values()) == 1


def _array_cycles(mapped: Mapped, hardware: Hardware) -> float:
    """What a layer would take if the arrays of all cores never waited."""
    plan = mapped.plan
    if plan.product is None:
        return 0.0
    work = product_of(plan, plan.product, plan.extents)
    return min(costs.matrix_cost(hardware, *work).occupancy / hardware.cores, mapped.tiling.cycles)


def propose(tasks: Sequence[Task], hardware: Hardware, mapped: Callable[[Nest], Mapped | None]) -> list[Proposal]:
    """No two proposals have a node in common."""
    products = [task for task in tasks if isinstance(task, Nest) and _only_product(task)]
    proposals: list[Proposal] = []
    taken: set[Node] = set()
    chains, passes = _chains(tasks, products, hardware, mapped), _passes(tasks, hardware, mapped)
    for proposal in (*_shared_sums(products, hardware), *chains, *passes):
        if taken.isdisjoint(proposal.nodes):
            proposals.append(proposal)
            taken.update(proposal.nodes)
    return proposals


def _shared_sums(products: Sequence[Nest], hardware: Hardware) -> Iterator[Proposal]:
    """Where there are too few results to give each core a full array's worth."""
    rows, columns = hardware.matrix.rows, hardware.matrix.cols
    for nest in products if hardware.cores > 1 else ():
        node, product = nest.anchor, next(value for value in nest.values() if value.kind is Kind.CONTRACT)
        assert node is not None and isinstance(node.primitive, Contract)
        left, right = (operand.axes for operand in product.arguments)
        m, n = (volume(axis for axis in product.axes if axis not in other) for other in (right, left))
        shares = max(volume(product.axes) // (m * n), 1) * math.ceil(m / rows) * math.ceil(n / columns)
        most = min(hardware.cores // shares, volume(product.over) // rows)
        if most > 1 and not node.primitive.sparsity:
            length = node.inputs[0].shape[node.primitive.left.index(node.primitive.summed[0])]
            parts = max(count for count in range(1, most + 1) if length % count == 0)
            yield from [Proposal((node,), parts)] * (parts > 1)


def _passes(tasks: Sequence[Task], hardware: Hardware, mapped: Callable[[Nest], Mapped | None]) -> Iterator[Proposal]:
    """Where whole rows lie across the tensor and leave only slivers of its bursts, several passes may be faster."""
    for nest in (task for task in tasks if isinstance(task, Nest)):
        rows = frozenset(fusion for fusion in nest.fusions if fusion[0] == "rows")
        if rows and (layer := mapped(nest)):
            passes = _PASSES * nest.target.nbytes / costs.dram_bandwidth(hardware)
            if layer.tiling.memory > max(passes, layer.tiling.cycles / 2):
                yield Proposal(tuple(nest.nodes), without=rows)


def _chains(
    tasks: Sequence[Task], products: Sequence[Nest], hardware: Hardware, mapped: Callable[[Nest], Mapped | None]
) -> Iterator[Proposal]:
    """Where a product's result is too large to stay on chip, and goes to the next, perhaps by way of a softmax."""
    room = max(pad.size for pad in hardware.scratchpads.values() if not pad.shared) / 2
    nests = [task for task in tasks if isinstance(task, Nest)]
    makers = {nest.target.home: nest for nest in nests if not nest.target.home.external}
    users = Counter(storage for nest in nests for storage in own_storages(nest))
    is_product = set(products).__contains__

    def maker(value: Value) -> Nest | None:
        """The nest that stores a tensor for this load alone, which reads each element once."""
        storage = value.storage.home if value.kind is Kind.LOAD and value.storage else None
        once = (
            storage and users[storage] == 2 and value.index.is_plain and volume(value.axes) == math.prod(storage.shape)
        )
        return makers.get(storage) if storage and once else None

    for last in products:
        chain = [maker(next(value for value in last.values() if value.kind is Kind.CONTRACT).arguments[0]), last]
        if chain[0] is not None and any(fusion == "rows" for fusion, _ in chain[0].fusions):
            scores = next(filter(is_product, map(maker, chain[0].values())), None)
            chain.insert(0, scores if scores and scores.anchor and is_short_sum(scores.anchor) else None)
        links = [nest for nest in chain if nest is not None and nest.anchor is not None]
        if links != chain or not is_product(links[0]) or links[0].target.nbytes <= room:
            continue
        layers = [layer for layer in map(mapped, links) if layer is not None]
        cycles = sum(layer.tiling.cycles for layer in layers)
        idle = cycles - sum(_array_cycles(layer, hardware) for layer in layers)
        moved = 2 * sum(nest.target.nbytes for nest in links[:-1]) / costs.dram_bandwidth(hardware)
        if min(idle, moved) > _WORTH_TRYING * cycles:
            yield Proposal(tuple(nest.anchor for nest in links if nest.anchor))
