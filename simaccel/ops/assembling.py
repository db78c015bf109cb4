"""Fill, pad and repeat."""

from __future__ import annotations

from typing import Any

import numpy as np

from simaccel.dtypes import DType
from simaccel.errors import WorkloadError, expect
from simaccel.graph import Tensor, as_tensor, constant, elementwise, evaluate, inputs_behind, operator
from simaccel.graph.primitives import Pad, Repeat
from simaccel.graph.tensor import apply
from simaccel.integers import ceil_div
from simaccel.ops.indexing import as_type_of
from simaccel.ops.pending import with_value
from simaccel.ops.shapes import concat, flip, slice_axis

__all__ = ["fill", "pad", "repeat"]

_PAD_MODES = ("constant", "edge", "reflect", "wrap")


def counts(values: np.ndarray, what: str, least: int = 0) -> tuple[int, ...]:
    """Whole numbers, read flat."""
    listed = values.ravel().tolist()
    if values.dtype.kind == "b" or not all(isinstance(number, int) and number >= least for number in listed):
        raise WorkloadError(f"{what} must be integers, each {least} or more, not {values}")
    return tuple(listed)


def _scalar(value: Any, what: str) -> Tensor:
    tensor = as_tensor(value)
    expect(tensor.size == 1, f"{what} must be one value, not {tensor}")
    return tensor.reshape(())


@operator
def fill(shape: Any, value: Any, dtype: Any = None) -> Tensor:
    """`value` everywhere, in its own type. The elements of `shape`, read flat, are the extents."""
    expect(value is not None, "fill needs a value")
    typed = value if dtype is None else value.astype(dtype) if isinstance(value, Tensor) else constant(value, dtype)
    scalar = _scalar(typed, "what fills a tensor")
    return with_value(shape, lambda extents: scalar.broadcast_to(counts(extents, "the extents of a shape")))


@operator
def repeat(x: Any, multiples: Any) -> Tensor:
    """NumPy's `tile`, but too few `multiples` apply to the leading axes."""
    x = as_tensor(x)

    def build(given: np.ndarray) -> Tensor:
        times = counts(given, "multiples", least=1)
        expect(len(times) <= x.ndim, f"{x} has too few axes for the multiples {list(times)}")
        return apply(Repeat(times + (1,) * (x.ndim - len(times))), x) if set(times) - {1} else x

    return with_value(multiples, build)


@operator
def pad(x: Any, sizes: Any, value: Any = 0, mode: str = "constant") -> Tensor:
    """A border; `sizes` has before and after for each axis in turn. Other modes are `edge`, `reflect` and `wrap`."""
    x = as_tensor(x)
    expect(mode in _PAD_MODES, f"the modes of padding are {', '.join(_PAD_MODES)}, not {mode!r}")

    def build(given: np.ndarray) -> Tensor:
        flat = counts(given, "padding sizes")
        expect(len(flat) == 2 * x.ndim, f"{x} takes {2 * x.ndim} padding sizes, not {list(flat)}")
        widths = tuple(zip(flat[::2], flat[1::2]))
        if mode == "constant":
            border = _scalar(as_type_of(x, value), "a border")
            return _bordered(x, widths, border.astype(x.dtype)) if any(flat) else x
        padded = x
        for axis in reversed(range(x.ndim)):
            padded = _extended(padded, axis, *widths[axis], mode)
        return padded

    return with_value(sizes, build)


def _bordered(x: Tensor, widths: tuple[tuple[int, int], ...], value: Tensor) -> Tensor:
    if not inputs_behind(value):
        return apply(Pad(widths, evaluate([value])[0].item()), x)
    inside = apply(Pad(widths), constant(True, DType.BOOL).broadcast_to(x.shape))
    return elementwise("where", inside, apply(Pad(widths), x), value)


def _extended(x: Tensor, axis: int, before: int, after: int, mode: str) -> Tensor:
    extent = x.shape[axis]
    if not before + after:
        return x
    expect(extent, f"axis {axis} of {x} has nothing to extend")

    def border(period: Tensor, width: int, leading: bool) -> Tensor:
        """`width` slices of `period` repeated, the repeats starting or ending at the tensor."""
        times = [ceil_div(max(width, 1), period.shape[axis]) if other == axis else 1 for other in range(x.ndim)]
        run = repeat(period, times)
        return slice_axis(run, axis, run.shape[axis] - width, None) if leading else slice_axis(run, axis, 0, width)

    if mode == "wrap":
        left = right = x
    elif mode == "edge" or extent == 1:
        left, right = slice_axis(x, axis, 0, 1), slice_axis(x, axis, -1, None)
    else:
        head, tail = slice_axis(x, axis, 0, -1), slice_axis(x, axis, 1, None)
        left, right = flip(tail, axis), flip(head, axis)
        if max(before, after) >= extent:  # far enough to reflect again
            left, right = concat([head, left], axis), concat([right, tail], axis)
    return concat([border(left, before, leading=True), x, border(right, after, leading=False)], axis)
