"""Control flow."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from simaccel.errors import expect
from simaccel.graph import Node, Tensor, as_tensor, branch, constant, loop, operator
from simaccel.graph.primitives import Input, Spec
from simaccel.ops.assembling import counts
from simaccel.ops.indexing import as_type_of, gather, scatter
from simaccel.ops.pending import calls_back
from simaccel.ops.requirements import any_true
from simaccel.ops.trees import leaves, map_leaves, with_leaves

__all__ = ["cond", "repeat_loop", "scan"]


def _rounds_over(over: Any, axis: int) -> int:
    extents = {tensor.shape[tensor.axis(axis)] for tensor in leaves(over)}
    expect(len(extents) == 1, f"cannot step through axis {axis} of {over} together")
    return extents.pop()


def _slices(over: Any, index: Tensor, axis: int) -> Any:
    return map_leaves(lambda tensor: gather(tensor, index, axis), over)


def _like(state: Any, following: Any) -> Any:
    """What a body returned, arranged as `state` is. Plain values take its types."""

    def typed(old: Tensor, new: Any) -> Tensor:
        expect(new is not None and len(leaves(new)) == 1, f"expected one tensor like {old}, not {type(new).__name__}")
        return as_type_of(old, leaves(new)[0])

    return map_leaves(typed, state, following)


def _state_and_slices(given: Mapping[str, Any]) -> tuple[Any, ...]:
    return tuple(given[name] for name in ("state", "over") if given.get(name) is not None)


def _operands(given: Mapping[str, Any]) -> tuple[Any, ...]:
    return given.get("operands", ())


@calls_back(body=_state_and_slices, until=lambda given: (given["state"],))
@operator
def repeat_loop(
    body: Callable[..., Any],
    state: Any,
    *,
    times: Any = None,
    until: Callable[[Any], Any] | None = None,
    over: Any = None,
    axis: int = 0,
) -> Any:
    """The last state of `state = body(state)`: a tensor, or a tuple, list or dict of them.

    It runs at most `times` rounds, and ends after one where `until(state)` has any element that is not zero.
    With `over`, there is a round for each slice along `axis`, as `body(state, slice)`.
    """
    state = map_leaves(as_tensor, state)
    count = times if isinstance(times, Tensor) else None
    limits: list[int] = []
    if times is not None and count is None:
        expect(np.size(times) == 1, f"times must be one number, not {times}")
        limits += counts(np.asarray(times), "times")
    if over is not None:
        over = map_leaves(as_tensor, over)
        limits.append(_rounds_over(over, axis))
    if 0 in limits:
        return state

    def one_round(index: Tensor, carried: list[Tensor]) -> tuple[list[Tensor], Tensor | None]:
        own = [] if over is None else [_slices(over, index, axis)]
        following = _like(state, body(with_leaves(state, carried), *own))
        flag = None if until is None else as_tensor(until(following))
        return leaves(following), any_true(flag) if flag is not None and flag.size else None

    return with_leaves(state, loop(one_round, leaves(state), limit=min(limits, default=None), count=count))


@calls_back(body=_state_and_slices)
@operator
def scan(
    body: Callable[[Any, Any], tuple[Any, Any]], state: Any, over: Any, *, axis: int = 0, reverse: bool = False
) -> tuple[Any, Any]:
    """Runs `state, output = body(state, slice)` along `axis`. Gives the last state, and the outputs stacked on axis 0.

    In `reverse` it starts from the last slice, and each output still lies at its slice's place.
    """
    state, over = map_leaves(as_tensor, state), map_leaves(as_tensor, over)
    rounds = _rounds_over(over, axis)
    some_slices = _slices(over, constant(0), axis)
    stacks = empty_stacks(body(*map_leaves(stand_in, (state, some_slices)))[1], rounds)

    def one_round(index: Tensor, carried: list[Tensor]) -> tuple[list[Tensor], None]:
        current, stacked = with_leaves((state, stacks), carried)
        step = rounds - 1 - index if reverse else index
        following, outputs = body(current, _slices(over, step, axis))
        stacked = map_leaves(lambda stack, output: scatter(stack, step, output), stacked, outputs)
        return leaves((_like(state, following), stacked)), None

    if not rounds:
        return state, stacks
    return with_leaves((state, stacks), loop(one_round, leaves((state, stacks)), limit=rounds))


def stand_in(like: Tensor) -> Tensor:
    """A tensor without a value, for tracing a body only to learn the shapes of its outputs."""
    return Node(Input("state"), (), [Spec(like.shape, like.dtype)]).outputs[0]


def empty_stacks(outputs: Any, rounds: int) -> Any:
    """Zeros with room for `outputs` from each round."""
    return map_leaves(lambda x: constant(0, x.dtype).broadcast_to((rounds, *x.shape)), map_leaves(as_tensor, outputs))


@calls_back(if_true=_operands, if_false=_operands)
@operator
def cond(flag: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any) -> Any:
    """`if_true(*operands)` if any element of `flag` is not zero, or else `if_false(*operands)`. Only that side runs."""
    arrangement = None

    def true_side() -> list[Tensor]:
        nonlocal arrangement
        arrangement = map_leaves(as_tensor, if_true(*operands))
        return leaves(arrangement)

    def false_side() -> list[Tensor]:
        return leaves(_like(arrangement, if_false(*operands)))

    results = branch(any_true(as_tensor(flag)), true_side, false_side)
    return with_leaves(arrangement, results)
