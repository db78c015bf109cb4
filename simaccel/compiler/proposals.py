"""Ways to cut a graph into layers that only sometimes pay, and so are tried against their cost."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from simaccel.compiler.fusion import Policy
from simaccel.compiler.indexing import volume
from simaccel.compiler.mapper import Mapped
from simaccel.compiler.nest import Kind, Nest, Storage, Task, own_storages
from simaccel.compiler.pricing import product_of
from simaccel.graph import Node
from simaccel.graph.primitives import Contract
from simaccel.hardware import Hardware, costs

_WORTH_TRYING = 0.15  # of the layers' cycles: the most that could be saved must be more than this


class Proposal(NamedTuple):
    """Contractions to run as a chain, tile by tile, or one whose sum is to be shared by `parts` groups of cores."""

    nodes: tuple[Node, ...]
    parts: int = 1

    def adopt(self, policy: Policy) -> None:
        if self.parts > 1:
            policy.shared_sums[self.nodes[0]] = self.parts
        else:
            policy.chained.add(self.nodes[1])

    def withdraw(self, policy: Policy) -> None:
        policy.shared_sums.pop(self.nodes[0], None)
        policy.chained.discard(self.nodes[-1])


def _only_product(nest: Nest) -> bool:
    is_product = nest.anchor is not None and isinstance(nest.anchor.primitive, Contract)
    return is_product and sum(value.kind is Kind.CONTRACT for value in nest.values()) == 1


def _array_cycles(mapped: Mapped, hardware: Hardware) -> float:
    """What a layer would take if the arrays of all cores never waited."""
    plan = mapped.plan
    assert plan.product is not None
    work = product_of(plan, plan.product, plan.extents)
    return min(costs.matrix_cost(hardware, *work).occupancy / hardware.cores, mapped.tiling.cycles)


def propose(tasks: Sequence[Task], hardware: Hardware, mapped: Callable[[Nest], Mapped | None]) -> list[Proposal]:
    """No two proposals have a node in common."""
    products = [task for task in tasks if isinstance(task, Nest) and _only_product(task)]
    proposals: list[Proposal] = []
    taken: set[Node] = set()
    for proposal in (*_shared_sums(products, hardware), *_chains(tasks, products, hardware, mapped)):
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


def _chains(
    tasks: Sequence[Task], products: Sequence[Nest], hardware: Hardware, mapped: Callable[[Nest], Mapped | None]
) -> Iterator[Proposal]:
    """Where a product's result is too large to stay on chip, and the next reads each element of it once."""
    room = max(pad.size for pad in hardware.scratchpads.values()) / 2
    makers = {nest.target.home: nest for nest in products if nest.target.nbytes > room}
    users: dict[Storage, int] = defaultdict(int)
    for task in tasks if makers else ():
        for storage in own_storages(task) if isinstance(task, Nest) else ():
            users[storage] += 1
    for second in products:
        left = next(value for value in second.values() if value.kind is Kind.CONTRACT).arguments[0]
        between = left.storage.home if left.kind is Kind.LOAD and left.storage else None
        if between not in makers or between is None or between.external or users[between] != 2:
            continue
        if not left.index.is_plain or volume(left.axes) != math.prod(between.shape):
            continue
        first = makers[between]
        pair = [layer for layer in map(mapped, (first, second)) if layer is not None]
        cycles = sum(layer.tiling.cycles for layer in pair)
        idle = cycles - sum(_array_cycles(layer, hardware) for layer in pair)
        if min(idle, 2 * between.nbytes / costs.dram_bandwidth(hardware)) > _WORTH_TRYING * cycles:
            assert first.anchor is not None and second.anchor is not None
            yield Proposal((first.anchor, second.anchor))
