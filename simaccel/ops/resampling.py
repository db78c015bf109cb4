"""Resizing."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from simaccel.dtypes import DType
from simaccel.errors import expect
from simaccel.graph import Tensor, as_tensor, constant, evaluate, operator
from simaccel.graph.primitives import Window
from simaccel.graph.tensor import apply
from simaccel.integers import ceil_div
from simaccel.limits import MAX_RESIZED_EXTENT
from simaccel.ops.assembling import pad
from simaccel.ops.indexing import gather
from simaccel.ops.math import cast, ceil, clip, floor, rint, where, widen
from simaccel.ops.reductions import reduce_sum
from simaccel.ops.shapes import along, arange, expand_dims, resized, slice_axis

__all__ = ["resize"]

_REACH = {"linear": 1, "cubic": 2}  # of each kernel, in pixels either way
_SHORT_ROW = 16  # elements: the DMA gathers shorter rows so slowly that a wide band of products is quicker
_WIDEST_BAND = 64
_HALF = 0.5 + 1e-6  # a position this close to halfway is a tie that rounding has moved
_ROUNDINGS = {
    "round_prefer_floor": lambda position: ceil(position - _HALF),
    "round_prefer_ceil": lambda position: floor(position + _HALF),
    "floor": floor,
    "ceil": ceil,
}


class Taps(NamedTuple):
    """The pixels on one axis that each sample mixes, along a last axis. They are floats, and may lie outside."""

    pixels: Tensor
    weights: Tensor


def taps_around(position: Tensor, mode: str, cubic: float = -0.75, narrowing: float = 1) -> Taps:
    """The taps of a linear or cubic kernel, which is `1 / narrowing` times as wide as usual."""
    expect(mode in _REACH, f"the modes of interpolation are nearest, linear and cubic, not {mode!r}")
    reach = math.ceil(_REACH[mode] / narrowing)
    pixels = floor(position)[..., None] + arange(1 - reach, 1 + reach, dtype=position.dtype)
    distance = abs(pixels - position[..., None])
    distance = clip(distance * narrowing, high=_REACH[mode]) if narrowing != 1 else distance
    if mode == "linear":
        return Taps(pixels, 1 - distance)
    near = ((cubic + 2) * distance - (cubic + 3)) * distance * distance + 1
    return Taps(pixels, where(distance <= 1, near, cubic * (distance - 1) * (distance - 2) * (distance - 2)))


def _source_positions(
    extent: int, size: int, scale: float, coordinates: str, region: Sequence[Tensor], dtype: DType
) -> Tensor:
    """Where each pixel of the result lies in the source."""
    pixel = arange(size, dtype=region[0].dtype if region else dtype)
    if region:
        start, span = region[0] * (extent - 1), (region[1] - region[0]) * (extent - 1)
        return start + (pixel * span / (size - 1) if size > 1 else (pixel + span) / 2)
    centred = (pixel + 0.5) / scale - 0.5
    positions = {
        "half_pixel": centred,
        "half_pixel_symmetric": centred + (extent - size / scale) / 2,
        "pytorch_half_pixel": centred if size > 1 else pixel,
        "tf_half_pixel_for_nn": (pixel + 0.5) / scale,
        "align_corners": pixel * (extent - 1) / max(size - 1, 1),
        "asymmetric": pixel / scale,
    }
    expect(coordinates in positions, f"the kinds of coordinates are {', '.join(positions)}, not {coordinates!r}")
    return positions[coordinates]


@operator
def resize(
    x: Any,
    shape: Sequence[int],
    mode: str = "nearest",
    *,
    scales: Sequence[float] | None = None,
    coordinates: str = "half_pixel",
    rounding: str = "round_prefer_floor",
    cubic: float = -0.75,
    antialias: bool = False,
    exclude_outside: bool = False,
    regions: Mapping[int, Sequence[Any]] | None = None,
    outside: float = 0,
) -> Tensor:
    """`x` at another shape, by `nearest`, `linear` or `cubic` interpolation. The options are those of ONNX's Resize.

    `regions` crops axes to (start, end), as fractions; what then falls beyond `x` is `outside`.
    """
    x, regions = as_tensor(x), regions or {}
    expect(len(shape) == x.ndim and min(shape, default=0) >= 0, f"cannot resize {x} to {list(shape)}")
    expect(max(shape, default=0) <= MAX_RESIZED_EXTENT, f"{list(shape)} has an extent above {MAX_RESIZED_EXTENT:,}")
    expect(rounding in _ROUNDINGS, f"the kinds of rounding are {', '.join(_ROUNDINGS)}, not {rounding!r}")
    if not math.prod(shape):
        return constant(0, x.dtype).broadcast_to(shape)
    expect(x.size, f"cannot resize the empty {x} to {list(shape)}")
    working = DType.FLOAT64 if x.dtype.bits == 64 or x.dtype in (DType.INT32, DType.UINT32) else DType.FLOAT32
    # A scale of 1.2 is stored a little larger. Only in float32, as runtimes divide, is 6 / 1.2 still pixel 5.
    position_type = DType.FLOAT32 if mode == "nearest" else DType.FLOAT64
    result, masks = x, []
    # Axes that shrink go first and, of those that grow, inner ones, so that the largest pass moves whole rows.
    for axis in sorted(range(x.ndim), key=lambda axis: axis - x.ndim if shape[axis] < x.shape[axis] else x.ndim - axis):
        extent, size, region = x.shape[axis], shape[axis], [as_tensor(end) for end in regions.get(axis, ())]
        scale = size / extent if scales is None else scales[axis]
        if size == extent and scale == 1 and not region:
            continue
        position = _source_positions(extent, size, scale, coordinates, region, position_type)
        if region:
            masks.append(along((position >= 0) & (position <= extent - 1), axis, x.ndim))
        if mode == "nearest":
            position = position if region else position.astype(DType.FLOAT64)
            chosen = clip(_ROUNDINGS[rounding](position), 0, extent - 1).astype(DType.INT32)
            result = gather(result, chosen, axis) if region else _picked(result, axis, evaluate([chosen])[0])
            continue
        pixels, weights = taps_around(position, mode, cubic, min(scale, 1) if antialias else 1)
        if exclude_outside:
            weights = where((pixels >= 0) & (pixels < extent), weights, 0)
        if exclude_outside or antialias:
            weights = weights / reduce_sum(weights, -1, keepdims=True)
        taps: list[Any] = [clip(pixels, 0, extent - 1).astype(DType.INT32), weights.astype(working)]
        taps = taps if region else evaluate(taps)
        band = None if region else _band(result, axis, *taps)
        result = _gathered(result, axis, *taps) if band is None else band
    if result.dtype is not x.dtype:
        result = result.astype(x.dtype) if x.dtype.is_float else cast(rint(result), x.dtype, saturate=True)
    return functools.reduce(lambda kept, inside: where(inside, kept, constant(outside, x.dtype)), masks, result)


def _picked(x: Tensor, axis: int, pixels: np.ndarray) -> Tensor:
    """Slices of `x`: as a view if they are evenly spaced, each repeated alike."""
    distinct, repeats = np.unique(pixels, return_counts=True)
    steps = set(np.diff(distinct).tolist()) or {1}
    if len(steps) > 1 or np.ptp(repeats):
        band = _band(x, axis, pixels[:, None], np.ones((len(pixels), 1), bool))
        return gather(x, pixels, axis) if band is None else band.astype(x.dtype)
    kept = expand_dims(slice_axis(x, axis, distinct[0], distinct[-1] + 1, steps.pop()), axis + 1)
    return kept.broadcast_to(resized(x.shape, axis, len(distinct), repeats[0])).reshape(resized(x.shape, axis, -1))


def _gathered(x: Tensor, axis: int, pixels: Any, weights: Any) -> Tensor:
    terms = [
        gather(x, pixels[:, tap], axis) * along(as_tensor(weights[:, tap]), axis, x.ndim)
        for tap in range(pixels.shape[1])
    ]
    return sum(terms[1:], terms[0])


def _band(x: Tensor, axis: int, pixels: np.ndarray, weights: np.ndarray) -> Tensor | None:
    """Weighted sums of slices, from a window that slides one step for every few results. None if a gather is cheaper.

    The steps need only be near the true ratio: the window is wide enough for the drift, and weights say what counts.
    """
    (size, taps), extent = pixels.shape, x.shape[axis]
    result, tap = np.nonzero(weights)
    source = pixels[result, tap]

    def reach(phases: int) -> tuple[int, int, int, int]:
        stride = max(round(phases * extent / size), 1)
        offsets = source - result // phases * stride
        return int(np.ptp(offsets)) + 1, phases, stride, int(offsets.min())

    span, phases, stride, low = min(map(reach, range(1, min(size, _WIDEST_BAND) + 1)))
    if span > (2 * taps if math.prod(x.shape[axis + 1 :]) >= _SHORT_ROW else max(_WIDEST_BAND, 2 * taps)):
        return None
    periods = ceil_div(size, phases)
    table = np.zeros((periods * phases, span), weights.dtype)
    np.add.at(table, (result, source - result // phases * stride - low), weights[result, tap])
    table = table.reshape(periods, phases, *(1,) * (x.ndim - axis - 1), span)
    margins, end = [0] * (2 * x.ndim), low + (periods - 1) * stride + span
    margins[2 * axis : 2 * axis + 2] = max(-low, 0), max(end - extent, 0)
    covered = pad(slice_axis(x, axis, max(low, 0), end), margins)
    windows = widen(expand_dims(apply(Window((axis,), (span,), (stride,), (1,)), covered), axis + 1))
    terms = windows if table.dtype == bool else windows * constant(table)
    sums = reduce_sum(where(table != 0, terms, 0), -1)  # an infinite pixel must not spread through weights of zero
    return slice_axis(sums.reshape(resized(x.shape, axis, periods * phases)), axis, 0, size)
