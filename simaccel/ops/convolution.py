"""Convolutions over (batch, channels, *space), as contractions over windows.

Narrow integers give their int32 sums, and two dequantised operands are multiplied as stored.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from simaccel.errors import expect
from simaccel.graph import Tensor, as_tensor, operator
from simaccel.graph.primitives import Pad
from simaccel.graph.tensor import apply, finish, product, promote
from simaccel.integers import ceil_div
from simaccel.ops.normalization import per_channel
from simaccel.ops.pooling import Padding, Sizes, padding_pairs, per_axis, slide, sweeps

__all__ = ["conv", "conv_transpose"]

_SPACE, _TAPS, _PHASES = "xyzuv", "rstij", "opqef"


def _operands(x: Any, weight: Any, groups: int) -> tuple[Tensor, Tensor]:
    x = as_tensor(x)
    weight = promote(x, weight)[1] if x.dtype.is_float and not isinstance(weight, Tensor) else as_tensor(weight)
    expect(2 < x.ndim == weight.ndim <= 2 + len(_SPACE), f"cannot convolve {x} with {weight}")
    expect(groups > 0 and weight.shape[0] % groups == 0, f"the weight {weight} does not have {groups} groups")
    return x, weight


def _split(x: Tensor, axis: int, groups: int) -> Tensor:
    return x if groups == 1 else x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])


@operator
def conv(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """A convolution with a weight of (filters, channels / groups, *kernel).

    `padding` is a number, one or a (before, after) for each space axis, "valid", "same" or "same_lower".
    """
    x, weight = _operands(x, weight, groups)
    expect(x.shape[1] == weight.shape[1] * groups, f"{x} lacks the channels for {groups} group(s) of weight {weight}")
    rank = x.ndim - 2
    along = sweeps(x.shape[2:], weight.shape[2:], stride, padding, dilation)
    g, space, taps = "g" * (groups > 1), _SPACE[:rank], _TAPS[:rank]
    windows = slide(_split(x, 1, groups), along, first_axis=2 + len(g))
    total = product(f"b{g}c{space}{taps},{g}nc{taps}->b{g}n{space}", windows, _split(weight, 0, groups))
    if bias is not None:
        bias = _split(per_channel(bias, x), 0, groups)
    return finish(total, bias, x, weight).reshape(x.shape[0], weight.shape[0], *total.shape[-rank:])


def _resized(x: Tensor, widths: Sequence[tuple[int, int]]) -> Tensor:
    """Pad the last axes with zeros, or crop them where a width is negative."""
    added = ((0, 0),) * (x.ndim - len(widths)) + tuple((max(before, 0), max(after, 0)) for before, after in widths)
    if any(map(any, added)):
        x = apply(Pad(added), x)
    return x[(..., *(slice(max(-before, 0), after if after < 0 else None) for before, after in widths))]


def _dilated(weight: Tensor, dilations: Sequence[int]) -> Tensor:
    """A kernel with zeros between its taps."""
    outer, kernel = weight.shape[:2], weight.shape[2:]
    apart = weight.reshape(*outer, *(extent for size in kernel for extent in (size, 1)))
    filled = _resized(apart, [(0, gap) for dilation in dilations for gap in (0, dilation - 1)])
    whole = filled.reshape(*outer, *(size * dilation for size, dilation in zip(kernel, dilations)))
    return _resized(whole, [(0, 1 - dilation) for dilation in dilations])


@operator
def conv_transpose(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: Sizes = 1,
    padding: Sizes | Sequence[Sequence[int]] = 0,
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """A transposed convolution with a weight of (channels, filters / groups, *kernel). `padding` crops the result.

    Each phase of the stride is an ordinary convolution with its share of the taps, so no zeros are put into `x`.
    """
    x, weight = _operands(x, weight, groups)
    expect(x.shape[1] == weight.shape[0], f"{x} lacks the channels for the weight {weight}")
    rank = x.ndim - 2
    _, _, strides, dilations, *_ = zip(*sweeps(x.shape[2:], weight.shape[2:], stride, 0, dilation))
    kernel = _dilated(weight, dilations) if max(dilations) > 1 else weight
    counts = [ceil_div(size, step) for size, step in zip(kernel.shape[2:], strides)]
    margins, crops = [], []
    extras = per_axis(output_padding, rank, "output_padding")
    for extent, size, step, count, (before, after), extra in zip(
        x.shape[2:], kernel.shape[2:], strides, counts, padding_pairs(padding, rank), extras
    ):
        end = (extent - 1) * step + size + extra - after
        expect(end > before, f"padding {padding} leaves nothing of the transposed convolution of {x}")
        margins.append((count - 1 - before // step, ceil_div(end, step) - extent))
        crops.append((-(before % step), -(-end % step)))
    kernel = _resized(kernel, [(0, -size % step) for size, step in zip(kernel.shape[2:], strides)])
    phased = kernel.reshape(*kernel.shape[:2], *(extent for pair in zip(counts, strides) for extent in pair))
    flipped = phased[(..., *[slice(None, None, -1), slice(None)] * rank)]
    g, space, taps = "g" * (groups > 1), _SPACE[:rank], _TAPS[:rank]
    padded = _resized(_split(x, 1, groups), margins)
    windows = slide(padded, sweeps(padded.shape[-rank:], counts, 1, 0, 1), first_axis=2 + len(g))
    kernel_axes, result_axes = ("".join(map("".join, zip(letters, _PHASES))) for letters in (taps, space))
    equation = f"b{g}c{space}{taps},{g}cn{kernel_axes}->b{g}n{result_axes}"
    total = product(equation, windows, _split(flipped, 0, groups))
    if bias is not None:
        bias = _split(as_tensor(bias).reshape(-1, *[1] * 2 * rank), 0, groups)
    extents = [count * step for count, step in zip(total.shape[-2 * rank :: 2], strides)]
    return _resized(finish(total, bias, x, weight).reshape(x.shape[0], weight.shape[1] * groups, *extents), crops)
