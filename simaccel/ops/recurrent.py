"""Recurrent layers, as real loops. Sequences are (batch, time, features), and weights (outputs, inputs)."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from simaccel.errors import expect
from simaccel.graph import Tensor, as_tensor, constant, operator
from simaccel.ops.activations import sigmoid, softmax
from simaccel.ops.control import scan
from simaccel.ops.indexing import as_type_of, sequence_lengths
from simaccel.ops.linear import einsum, linear
from simaccel.ops.math import tanh, where, widen
from simaccel.ops.shapes import arange, concat, moveaxis, split

__all__ = ["bahdanau_attention", "bidirectional_lstm", "gru", "lstm", "lstm_cell", "rnn"]

Activation = Callable[[Tensor], Tensor]
State = tuple[Tensor, ...]


def _prepare(x: Any, weight: Any, recurrent: Any, bias: Any, gates: int) -> tuple[Tensor, Tensor]:
    """The inputs' share of every step's gates, as one large product, and the recurrent weight."""
    x = as_tensor(x)
    weight, recurrent = as_type_of(x, weight), as_type_of(x, recurrent)
    fits = x.ndim == 3 and recurrent.ndim == 2 and recurrent.shape[0] == gates * recurrent.shape[1]
    fits = fits and weight.shape == (recurrent.shape[0], x.shape[2])
    expect(fits, f"{weight} and {recurrent} are not the weights of {gates} gate(s) on {x}")
    return linear(moveaxis(x, 1, 0), weight, bias), recurrent


def _recur(
    cell: Callable[[Tensor, State], State],
    steps: Tensor,
    hidden: int,
    first: Sequence[Any],
    lengths: Any,
    reverse: bool,
) -> tuple[Tensor, State]:
    """Runs a cell over time-major steps. Past its length, a sequence keeps its state and gives zeros."""
    time, batch, _ = steps.shape
    state = tuple(as_type_of(steps, 0 if given is None else given).broadcast_to((batch, hidden)) for given in first)
    ends = None if lengths is None else sequence_lengths(lengths, batch, time)[:, None]

    def step(state: State, own: tuple[Tensor, ...]) -> tuple[State, Tensor]:
        following = tuple(part.astype(steps.dtype) for part in cell(own[0], state))
        if ends is None:
            return following, following[0]
        alive = own[1] < ends
        return tuple(where(alive, new, old) for new, old in zip(following, state)), where(alive, following[0], 0)

    state, outputs = scan(step, state, (steps,) if ends is None else (steps, arange(time)), reverse=reverse)
    return moveaxis(outputs, 0, 1), state


@operator
def rnn(
    x: Any,
    weight: Any,
    recurrent: Any,
    bias: Any = None,
    *,
    initial: Any = None,
    lengths: Any = None,
    reverse: bool = False,
    activation: Activation = tanh,
) -> tuple[Tensor, Tensor]:
    """`h = activation(x @ weight.T + h @ recurrent.T + bias)` at each step. Gives every `h`, and the last."""
    steps, recurrent = _prepare(x, weight, recurrent, bias, gates=1)

    def cell(step: Tensor, state: State) -> State:
        return (activation(linear(state[0], recurrent, step)),)

    outputs, (last,) = _recur(cell, steps, recurrent.shape[1], [initial], lengths, reverse)
    return outputs, last


@operator
def gru(
    x: Any,
    weight: Any,
    recurrent: Any,
    bias: Any = None,
    *,
    initial: Any = None,
    lengths: Any = None,
    reverse: bool = False,
    activation: Activation = tanh,
    gate: Activation = sigmoid,
    reset_after: bool = False,
    candidate_bias: Any = None,
) -> tuple[Tensor, Tensor]:
    """A GRU with gates in the order update, reset, candidate. Gives every hidden state, and the last.

    The reset gate scales the state before its product or, with `reset_after`, the product plus `candidate_bias`.
    """
    steps, recurrent = _prepare(x, weight, recurrent, bias, gates=3)
    hidden = recurrent.shape[1]
    for_gates, for_candidate = split(recurrent, [2 * hidden, hidden])

    def cell(step: Tensor, state: State) -> State:
        (h,) = state
        update, reset = split(gate(widen(linear(h, for_gates, step[:, : 2 * hidden]))), 2, -1)
        if reset_after:
            recalled = reset * linear(h, for_candidate, candidate_bias)
        else:
            recalled = linear((reset * h).astype(h.dtype), for_candidate, candidate_bias)
        return ((1 - update) * activation(widen(recalled) + step[:, 2 * hidden :]) + update * h,)

    outputs, (last,) = _recur(cell, steps, hidden, [initial], lengths, reverse)
    return outputs, last


@operator
def lstm_cell(
    projected: Any,
    state: Sequence[Any],
    recurrent: Any,
    *,
    activation: Activation = tanh,
    output_activation: Activation | None = None,
    gate: Activation = sigmoid,
    order: str = "ifco",
    peepholes: Sequence[Any] | None = None,
    coupled: bool = False,
) -> tuple[Tensor, Tensor]:
    """The next (hidden, cell) state, from an input that is already multiplied by its weight.

    Gates lie in `order`: input, forget, candidate, output. `peepholes` weight the cell state into the input, forget
    and output gates. If `coupled`, the forget gate is one minus the input gate.
    """
    expect(sorted(order) == sorted("ifco"), f"the order of gates must have i, f, c and o, not {order!r}")
    h, c = map(as_tensor, state)
    sums = dict(zip(order, split(widen(linear(h, recurrent, projected)), 4, -1)))

    def opened(name: str, seen: Tensor) -> Tensor:
        return gate(sums[name] if peepholes is None else sums[name] + seen * peepholes["ifo".index(name)])

    admitted = opened("i", c)
    cell = (1 - admitted if coupled else opened("f", c)) * c + admitted * activation(sums["c"])
    return (opened("o", cell) * (output_activation or activation)(cell)).astype(h.dtype), cell.astype(c.dtype)


@operator
def lstm(
    x: Any,
    weight: Any,
    recurrent: Any,
    bias: Any = None,
    *,
    initial: Sequence[Any] = (None, None),
    lengths: Any = None,
    reverse: bool = False,
    **cell_options: Any,
) -> tuple[Tensor, State]:
    """Runs `lstm_cell` over time, from zeros by default. Gives every hidden state, and the last (hidden, cell)."""
    steps, recurrent = _prepare(x, weight, recurrent, bias, gates=4)

    def cell(step: Tensor, state: State) -> State:
        return lstm_cell(step, state, recurrent, **cell_options)

    return _recur(cell, steps, recurrent.shape[1], initial, lengths, reverse)


@operator
def bidirectional_lstm(x: Any, forward: Sequence[Any], backward: Sequence[Any], **options: Any) -> tuple[Tensor, State]:
    """An `lstm` each way, given (weight, recurrent[, bias]) for each, with features side by side in time order."""
    ahead, last_ahead = lstm(x, *forward, **options)
    behind, last_behind = lstm(x, *backward, reverse=True, **options)
    return concat([ahead, behind], -1), tuple(concat(pair, -1) for pair in zip(last_ahead, last_behind))


@operator
def bahdanau_attention(
    query: Any,
    memory: Any,
    key_weight: Any,
    query_weight: Any,
    score_weight: Any,
    *,
    mask: Any = None,
    keys: Any = None,
) -> Tensor:
    """A sum of `memory` over time, weighted by the softmax of `tanh(keys + projected query) @ score_weight`.

    `mask` (batch, time) tells which steps count. A decoder passes `keys = linear(memory, key_weight)`, made once.
    """
    keys = linear(memory, key_weight) if keys is None else keys
    scores = tanh(keys + linear(query, query_weight)[:, None]) @ score_weight.reshape(-1)
    if mask is not None:
        scores = where(mask, scores, constant(-math.inf, scores.dtype))
    return einsum("bt,btd->bd", softmax(scores), memory)
