"""Mixtures of experts: sending each token's row to its experts, and mixing what comes back."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from simaccel import ops
from simaccel.dtypes import DType
from simaccel.graph import Tensor, constant, origin
from simaccel.integers import ceil_div
from simaccel.llm.config import Experts

# Runs rows of (groups, rows, hidden) through the experts with the given numbers, or through each in turn.
RunExperts = Callable[[Tensor, Tensor | None], Tensor]


def _slots(chosen: Tensor, experts: int, capacity: int) -> Tensor:
    """For each choice, its row among those of all experts, who take theirs in order."""
    is_chosen = (chosen[:, None] == ops.arange(experts, dtype=DType.INT32)).astype(DType.INT32)
    return chosen * capacity + ops.reduce_sum(ops.cumsum(is_chosen, 0) * is_chosen, 1) - 1


def mix_experts(name: str, x: Tensor, scores: Tensor, experts: Experts, run: RunExperts, even: bool) -> Tensor:
    """The experts' results for rows `x`, weighted by the router's `scores`.

    While there are no more choices than experts, each choice fetches its expert's weights. With more, each expert
    is read once and has room for every row or, if the routing is taken to be `even`, for its share.
    """
    rows, hidden = x.shape
    choices = rows * experts.active
    owners = constant(np.arange(choices, dtype=np.int32) // experts.active)
    with origin("top_k", f"{name}.route"):
        best, numbers = ops.top_k(scores, experts.active)
        shares = ops.softmax(best) if experts.normalised else ops.gather_elements(ops.softmax(scores), numbers, -1)
        chosen = numbers.astype(DType.INT32).reshape(choices)
    if choices <= experts.total:
        with origin("gather", f"{name}.dispatch"):
            sent = ops.gather(x, owners)[:, None]
        results = run(sent, chosen)
    else:
        capacity = ceil_div(choices, experts.total) if even else rows
        with origin("gather", f"{name}.dispatch"):
            slots = _slots(chosen, experts.total, capacity)
            senders = ops.scatter(constant(0).broadcast_to((experts.total * capacity,)), slots, owners)
            sent = ops.gather(x, senders).reshape(experts.total, capacity, hidden)
        results = run(sent, None)
        with origin("gather", f"{name}.collect"):
            results = ops.gather(results.reshape(-1, hidden), slots)
    with origin("reduce_sum", f"{name}.mix"):
        return ops.reduce_sum(results.reshape(rows, experts.active, hidden) * shares[..., None], 1)
