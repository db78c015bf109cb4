"""Switch and Merge. What lies between the two becomes the sides of a branch, so a dead side costs nothing."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from simaccel.dtypes import DType
from simaccel.errors import expect
from simaccel.graph import Node, Tensor, as_tensor, branch, operator, topological
from simaccel.graph.primitives import Require
from simaccel.graph.rewrite import Rewriter, origin_of
from simaccel.graph.tensor import apply

__all__ = ["merge", "switch"]

# Until a merge takes them away, these refuse a run that uses a dead value.
_GATES = (
    Require("the false output of a switch is used without a merge, but its flag is true"),
    Require("the true output of a switch is used without a merge, but its flag is false"),
)

Condition = tuple[Tensor, bool]  # a flag, and the value that it must have


@operator
def switch(x: Any, flag: Any) -> tuple[Tensor, Tensor]:
    """`x` twice: live if `flag` is false, and live if it is true. What is made from a dead value is dead."""
    x, flag = as_tensor(x), as_tensor(flag)
    expect(flag.dtype is DType.BOOL and flag.size == 1, f"the flag of a switch is one bool, not {flag}")
    return apply(_GATES[False], x, ~flag), apply(_GATES[True], x, flag)


@operator
def merge(values: Sequence[Any]) -> Tensor:
    """The first of `values` that is live."""
    expect(len(values), "there is nothing to merge")
    first, *rest = tensors = [as_tensor(value) for value in values]
    conditions = [dict.fromkeys(filter(None, map(_condition, topological([tensor])))) for tensor in tensors]
    outer = set.intersection(*map(set, conditions))  # these are left for a later merge
    own = [condition for condition in conditions[0] if condition not in outer]
    if not own:
        return first
    live = functools.reduce(Tensor.__and__, (flag if wanted else ~flag for flag, wanted in own))
    others = set().union(*conditions[1:]) - outer
    implied = {(own[0][0], not own[0][1])} if len(own) == 1 else set()

    def otherwise() -> list[Tensor]:
        return [merge([_moved_inside(tensor, others, implied) for tensor in rest])]

    return branch(live, lambda: [_moved_inside(first, set(own), set(own))], otherwise)[0]


def _condition(node: Node) -> Condition | None:
    if node.primitive == _GATES[True]:
        return node.inputs[1], True
    return (node.inputs[1].node.inputs[0], False) if node.primitive == _GATES[False] else None


def _moved_inside(tensor: Tensor, conditions: set[Condition], holding: set[Condition]) -> Tensor:
    """Makes anew all that depends on `conditions`, without the gates of those that are `holding`."""
    copier = Rewriter()
    for node in topological([tensor]):
        condition = _condition(node)
        if condition in holding:
            copier.new[node.outputs[0]] = copier.get(node.inputs[0])
        elif condition in conditions or any(copier.get(source) is not source for source in node.inputs):
            with origin_of(node):
                copier.visit(node)
        else:
            copier.new.update({output: output for output in node.outputs})
    return copier.get(tensor)
