"""Sliding windows, and pooling over them. Tensors are (batch, channels, *space), with any number of space axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from simaccel.elementwise import identity
from simaccel.errors import expect
from simaccel.graph import Tensor, as_tensor, operator
from simaccel.graph.primitives import Pad, Window
from simaccel.graph.tensor import apply
from simaccel.integers import ceil_div
from simaccel.ops.math import widen
from simaccel.ops.reductions import reduce_max, reduce_mean, reduce_sum

__all__ = ["avg_pool", "global_avg_pool", "global_max_pool", "max_pool"]

Sizes = int | Sequence[int]  # one for all space axes, or one for each
Padding = int | str | Sequence[int | Sequence[int]]  # also (before, after) for each; "valid", "same" or "same_lower"


def per_axis(sizes: Any, rank: int, what: str) -> tuple[Any, ...]:
    sizes = (sizes,) * rank if isinstance(sizes, int | np.integer) else tuple(sizes)
    expect(len(sizes) == rank, f"{what} {sizes} does not suit {rank} space axes")
    return sizes


def padding_pairs(padding: Padding, rank: int) -> list[tuple[int, int]]:
    return [per_axis(pair, 2, "padding") for pair in per_axis(padding, rank, "padding")]  # type: ignore[misc]


class Sweep(NamedTuple):
    """How windows move along one axis."""

    extent: int
    size: int
    stride: int
    dilation: int
    before: int
    after: int
    overhang: int  # of a last window that only `ceil_mode` keeps

    def taps(self) -> np.ndarray:
        """The position that each tap of each window reads."""
        end = self.extent + self.after + self.overhang - (self.size - 1) * self.dilation
        return np.arange(-self.before, end, self.stride)[:, None] + np.arange(self.size) * self.dilation

    def trimmed(self) -> Sweep:
        """Without the last taps, where every window has only padding: some models pool globally by a huge kernel."""
        beyond = self.after + self.overhang
        reaching = max(ceil_div(self.before + self.extent, self.dilation), 1)
        idle = max(min(self.size - reaching, beyond // self.dilation), 0)
        return self._replace(size=self.size - idle, after=beyond - idle * self.dilation, overhang=0)


def sweeps(
    space: Sequence[int], kernel: Sizes, stride: Sizes, padding: Padding, dilation: Sizes, ceil_mode: bool = False
) -> list[Sweep]:
    rank = len(space)
    steps = per_axis(kernel, rank, "kernel"), per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
    expect(min(sum(steps, ()), default=1) > 0, f"kernel, stride and dilation must be positive, not {steps}")
    named = isinstance(padding, str)
    expect(not named or padding in ("valid", "same", "same_lower"), f"unknown padding {padding!r}")
    result = []
    for extent, size, step, gap, (before, after) in zip(space, *steps, padding_pairs(0 if named else padding, rank)):
        span, overhang = (size - 1) * gap + 1, 0
        if named and padding != "valid":
            total = max((extent - 1) // step * step + span - extent, 0)
            before = total // 2 if padding == "same" else total - total // 2
            after = total - before
        elif ceil_mode:
            last_start = -((span - extent - before - after) // step) * step
            if last_start < extent + before:
                overhang = last_start + span - extent - before - after
        result.append(Sweep(extent, size, step, gap, before, after, overhang))
    return result


def slide(x: Tensor, along: Sequence[Sweep], fill: Any = 0, first_axis: int = 2) -> Tensor:
    """A view of `x` in which the swept axes count windows, with an axis of taps appended for each."""
    if not along:
        return x
    axes = tuple(range(first_axis, first_axis + len(along)))
    widths = [(0, 0)] * x.ndim
    widths[first_axis : axes[-1] + 1] = [(sweep.before, sweep.after + sweep.overhang) for sweep in along]
    if any(map(any, widths)):
        x = apply(Pad(tuple(widths), fill), x)
    _, sizes, strides, dilations, *_ = zip(*along)
    return apply(Window(axes, sizes, strides, dilations), x)


def _pooling(x: Tensor, kernel: Sizes, stride: Sizes | None, *rest: Any) -> list[Sweep]:
    expect(x.ndim > 2, f"pooling takes (batch, channels, *space), not {x}")
    return sweeps(x.shape[2:], kernel, kernel if stride is None else stride, *rest)


@operator
def max_pool(
    x: Any,
    kernel: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The greatest element of each window. The stride is the kernel's size unless given."""
    x = as_tensor(x)
    along = _pooling(x, kernel, stride, padding, dilation, ceil_mode)
    taps = slide(x, [sweep.trimmed() for sweep in along], identity("max", x.dtype))
    return reduce_max(taps, range(x.ndim, taps.ndim))


@operator
def avg_pool(
    x: Any,
    kernel: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    count_padding: bool = False,
) -> Tensor:
    """The mean of each window. Padding counts among its elements only with `count_padding`."""
    x = as_tensor(x)
    along = _pooling(x, kernel, stride, padding, dilation, ceil_mode)
    taps = slide(x, [sweep.trimmed() for sweep in along])
    total = reduce_sum(widen(taps), range(x.ndim, taps.ndim))
    count = np.ones((), np.float32)
    for sweep in along:
        low, high = (-sweep.before, sweep.extent + sweep.after) if count_padding else (0, sweep.extent)
        counts = ((sweep.taps() >= low) & (sweep.taps() < high)).sum(1, dtype=np.float32)
        count = np.multiply.outer(count, counts[:1] if np.ptp(counts) == 0 else counts)
    mean = total / count
    return mean.astype(x.dtype) if x.dtype.is_float else mean


@operator
def global_avg_pool(x: Any) -> Tensor:
    """The mean over all space axes, which stay, with extent one."""
    x = as_tensor(x)
    return reduce_mean(x, range(2, x.ndim), keepdims=True)


@operator
def global_max_pool(x: Any) -> Tensor:
    """The maximum over all space axes, which stay, with extent one."""
    x = as_tensor(x)
    return reduce_max(x, range(2, x.ndim), keepdims=True)
