"""RNN, GRU and LSTM."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from simaccel import ops
from simaccel.errors import expect
from simaccel.frontends.onnx.registry import OnnxNode, onnx_operator
from simaccel.graph import Tensor, fold

# Each with the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (ops.relu, ()),
    "tanh": (ops.tanh, ()),
    "sigmoid": (ops.sigmoid, ()),
    "softplus": (ops.softplus, ()),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "elu": (ops.elu, (1.0,)),
    "leakyrelu": (ops.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, alpha: ops.where(x > alpha, x, 0), (1.0,)),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: alpha * ops.tanh(beta * x), (1.0, 1.0)),
    "hardsigmoid": (ops.hard_sigmoid, (0.2, 0.5)),
}
_USUAL = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Callable[..., Tensor]]:
    """Each activation uses up as many of the alphas and betas as it needs."""
    supplies = iter(alphas), iter(betas)

    def activation(name: str) -> Callable[..., Tensor]:
        expect(name.lower() in _ACTIVATIONS, f"unknown activation {name!r}")
        function, defaults = _ACTIVATIONS[name.lower()]
        values = [next(supply, default) for supply, default in zip(supplies, defaults)]
        return lambda x: function(x, *values)

    return list(map(activation, names))


def _clipped(function: Callable[..., Tensor], bound: float | None) -> Callable[..., Tensor]:
    return function if bound is None else lambda x: function(ops.clip(x, -bound, bound))


@onnx_operator("RNN", "GRU", "LSTM")
def recurrent(
    x: Tensor,
    weights: Tensor,
    recurrents: Tensor,
    biases: Tensor | None = None,
    lengths: Tensor | None = None,
    first_hidden: Tensor | None = None,
    first_cell: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
    node: OnnxNode,
) -> list[Tensor]:
    expect(direction in _REVERSED, f"unknown direction {direction!r}")
    ways, usual, hidden = _REVERSED[direction], _USUAL[node.op_type], recurrents.shape[-1]
    expect(hidden_size in (None, hidden), f"the recurrent weight {recurrents} does not have {hidden_size} units")
    functions = _activations(activations or usual * len(ways), activation_alpha, activation_beta)
    expect(len(functions) >= len(usual) * len(ways), f"the activations {activations} are too few")
    runs = []
    for way, reverse in enumerate(ways):
        own = functions[way * len(usual) :]
        h, c = (None if first is None else ops.unstack(first, layout)[way] for first in (first_hidden, first_cell))
        options: dict[str, Any] = {"initial": h, "activation": _clipped(own[len(usual) > 1], clip)}
        bias = None
        if biases is not None:
            bias, recurrent_bias = ops.split(biases[way], 2)
            if node.op_type == "GRU" and linear_before_reset:
                options["candidate_bias"] = recurrent_bias[2 * hidden :]
                recurrent_bias = ops.pad(recurrent_bias[: 2 * hidden], [0, hidden])
            bias = fold(bias + recurrent_bias) if biases.is_constant else bias + recurrent_bias
        if node.op_type == "GRU":
            options.update(gate=_clipped(own[0], clip), reset_after=bool(linear_before_reset))
        if node.op_type == "LSTM":
            options.update(gate=_clipped(own[0], clip), output_activation=own[2], initial=(h, c))
            options.update(order="iofc", coupled=bool(input_forget))
            if peepholes is not None:
                to_input, to_output, to_forget = ops.split(peepholes[way], 3)
                options["peepholes"] = to_input, to_forget, to_output
        layer = getattr(ops, node.op_type.lower())
        steps = x if layout else ops.moveaxis(x, 0, 1)
        every, last = layer(steps, weights[way], recurrents[way], bias, lengths=lengths, reverse=reverse, **options)
        last = last if node.op_type == "LSTM" else [last]
        if lengths is not None:  # as in onnxruntime, an empty sequence ends in zeros
            last = [ops.where(lengths[:, None] > 0, part, 0) for part in last]
        runs.append([every if layout else ops.moveaxis(every, 1, 0), *last])
    every, *lasts = zip(*runs)
    return [ops.stack(every, 1 + layout), *(ops.stack(last, layout) for last in lasts)]
