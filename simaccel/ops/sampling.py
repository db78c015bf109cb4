"""Sampling images, which are (batch, channels, *space), at positions known only at run time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from simaccel.dtypes import DType
from simaccel.errors import expect
from simaccel.graph import Tensor, as_tensor, constant, loop, operator
from simaccel.ops.assembling import pad
from simaccel.ops.indexing import as_indices, gather, scatter
from simaccel.ops.linear import einsum
from simaccel.ops.math import ceil, clip, float_operator, maximum, minimum, rint, where, widen
from simaccel.ops.normalization import per_channel
from simaccel.ops.pooling import Padding, Sizes, Sweep, sweeps
from simaccel.ops.reductions import reduce_max, reduce_sum
from simaccel.ops.requirements import require, sample_with
from simaccel.ops.resampling import Taps, taps_around
from simaccel.ops.shapes import along, arange, moveaxis

__all__ = ["col2im", "deform_conv", "grid_sample", "max_unpool", "roi_align"]


def _weighted_pixels(x: Tensor, image: Tensor, taps: Sequence[Taps]) -> Tensor:
    """(*samples, taps, channels): each pixel that a sample mixes, times its weight. Pixels outside the image are zero.

    `image` and the taps of every space axis broadcast to the samples.
    """
    pixel, inside, weight = image[..., None].astype(DType.INT32), constant(True), constant(1, x.dtype.accumulator)

    def crossed(so_far: Tensor, own: Tensor, combine: Any) -> Tensor:
        both = combine(so_far[..., None], own[..., None, :])
        return both.reshape(*both.shape[:-2], math.prod(both.shape[-2:]))

    for extent, (pixels, weights) in zip(x.shape[2:], taps, strict=True):
        within = (pixels >= 0) & (pixels < extent)
        pixel = crossed(pixel * extent, where(within, pixels, 0).astype(DType.INT32), Tensor.__add__)
        inside, weight = crossed(inside, within, Tensor.__and__), crossed(weight, weights, Tensor.__mul__)
    rows = moveaxis(x, 1, -1).reshape(x.shape[0] * math.prod(x.shape[2:]), x.shape[1])
    return where(inside[..., None], gather(rows, pixel) * weight[..., None], 0)


def _reflected(position: Tensor, low: float, high: float) -> Tensor:
    span = high - low
    return high - abs((position - low) % (2 * span) - span) if span else position * 0


@operator
def grid_sample(x: Any, grid: Any, mode: str = "linear", padding: str = "zeros", align_corners: bool = False) -> Tensor:
    """Samples at `grid` (batch, *points, axes), whose coordinates run from -1 to 1, innermost axis first.

    `padding` is `zeros`, `border` or `reflection`.
    """
    x, grid = as_tensor(x), widen(grid)
    fits = x.ndim > 2 and grid.ndim > 1 and (grid.shape[0], grid.shape[-1]) == (x.shape[0], x.ndim - 2)
    expect(fits, f"{grid} is no grid for {x}")
    expect(padding in ("zeros", "border", "reflection"), f"unknown padding {padding!r}")
    taps = []
    for axis, extent in enumerate(x.shape[2:]):
        unit = grid[..., -1 - axis] + 1
        position = unit / 2 * (extent - 1) if align_corners else (unit * extent - 1) / 2
        if mode == "nearest":
            pixels = rint(position)[..., None]
            weights = constant([1], position.dtype)
        else:
            pixels, weights = taps_around(position, mode)
        margin = 0 if align_corners else 0.5
        if padding == "reflection":
            pixels = _reflected(pixels, -margin, extent - 1 + margin)
        taps.append(Taps(clip(pixels, 0, extent - 1) if padding == "border" else pixels, weights))
    mixed = reduce_sum(_weighted_pixels(x, along(arange(x.shape[0]), 0, grid.ndim - 1), taps), -2)
    return moveaxis(mixed, -1, 1).astype(x.dtype)


@operator
def roi_align(
    x: Any,
    boxes: Any,
    images: Any,
    size: Sequence[int],
    *,
    scale: float = 1.0,
    samples: int = 0,
    mode: str = "avg",
    half_pixel: bool = True,
) -> Tensor:
    """Pools each box (x1, y1, x2, y2) of image `images[box]` to `size`, from `samples` squared points in each bin.

    With no `samples`, a bin has one for each pixel that it spans, so the largest box sets the rounds of the loop.
    """
    x, boxes, images = as_tensor(x), widen(boxes), as_indices(images)
    expect(x.ndim == 4 and boxes.shape == (*images.shape, 4) and images.ndim == 1, f"{boxes} are no boxes in {x}")
    expect(mode in ("avg", "max") and min(size) > 0, f"cannot pool boxes to {list(size)} in mode {mode!r}")
    sample_with(images, lambda random: random.integers(0, x.shape[0], images.shape))
    images = require(images, (images >= 0) & (images < x.shape[0]), f"a box is not in one of {x.shape[0]} images")
    corners = (boxes * scale - 0.5 * half_pixel)[:, None, None]
    starts = [corners[..., 1], corners[..., 0]]
    spans = [corners[..., 3] - starts[0], corners[..., 2] - starts[1]]
    bins = [(span if half_pixel else maximum(span, 1)) / count for span, count in zip(spans, size)]
    points = [constant(samples, boxes.dtype) if samples > 0 else maximum(ceil(width), 0) for width in bins]
    total = points[0] * points[1]

    def one_point(index: Tensor, state: list[Tensor]) -> tuple[list[Tensor], None]:
        taps = []
        for axis, point in enumerate([index // points[1], index % points[1]]):
            extent, width = x.shape[2 + axis], bins[axis]
            own_bin = along(arange(size[axis], dtype=boxes.dtype), 1 + axis, 3)
            position = starts[axis] + own_bin * width + (point + 0.5) * width / points[axis]
            pixels, weights = taps_around(clip(position, 0, extent - 1), "linear")
            near = ((position >= -1) & (position <= extent))[..., None]
            taps.append(Taps(where(near, minimum(pixels, extent - 1), -1), weights))
        terms = _weighted_pixels(x, images[:, None, None], taps)
        if mode == "avg":
            merged = state[0] + reduce_sum(terms, -2)
        else:
            merged = where(index == 0, reduce_max(terms, -2), maximum(state[0], reduce_max(terms, -2)))
        return [where((index < total)[..., None], merged, state[0])], None

    pooled = constant(0, x.dtype.accumulator).broadcast_to((boxes.shape[0], *size, x.shape[1]))
    if pooled.size:
        count = None if samples > 0 else reduce_max(total).astype(DType.INT32)
        (pooled,) = loop(one_point, [pooled], limit=samples**2 if samples > 0 else None, count=count)
    return moveaxis(pooled / maximum(total, 1)[..., None] if mode == "avg" else pooled, -1, 1).astype(x.dtype)


@float_operator
def deform_conv(
    x: Tensor,
    weight: Any,
    offsets: Any,
    bias: Any = None,
    mask: Any = None,
    *,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    offset_groups: int = 1,
) -> Tensor:
    """A convolution whose taps move by `offsets` (batch, offset_groups * taps * axes, *result), and `mask` scales."""
    weight, offsets = as_tensor(weight), widen(offsets)
    fits = min(groups, offset_groups) > 0 and 2 < x.ndim == weight.ndim and x.shape[1] == weight.shape[1] * groups
    expect(fits, f"cannot convolve {x} with {weight} in {groups} group(s)")
    (batch, channels, *space), kernel, rank = x.shape, weight.shape[2:], x.ndim - 2
    regular = [sweep.taps() for sweep in sweeps(space, kernel, stride, padding, dilation)]
    result, images = [len(pixels) for pixels in regular], batch * offset_groups
    tap_count, point_count = math.prod(kernel), math.prod(result)
    moved = moveaxis(offsets.reshape(images, *kernel, rank, *result), 1 + rank, 0)
    taps = []
    for axis, pixels in enumerate(regular):
        shape = [1] * (2 * rank)
        shape[axis], shape[rank + axis] = pixels.T.shape
        taps.append(taps_around(moved[axis] + pixels.T.reshape(shape), "linear"))
    grouped = x.reshape(images, channels // offset_groups, *space)
    columns = reduce_sum(_weighted_pixels(grouped, along(arange(images), 0, 1 + 2 * rank), taps), -2)
    if mask is not None:
        columns = columns * as_tensor(mask).reshape(*columns.shape[:-1], 1)
    columns = moveaxis(columns, -1, 1).reshape(batch, groups, channels // groups, tap_count, point_count)
    filters = weight.reshape(groups, weight.shape[0] // groups, weight.shape[1], tap_count)
    total = einsum("bgctp,gnct->bgnp", columns, filters).reshape(batch, weight.shape[0], *result)
    return total if bias is None else total + per_channel(bias, x)


@operator
def col2im(
    x: Any, space: Sequence[int], block: Sizes, *, stride: Sizes = 1, padding: Padding = 0, dilation: Sizes = 1
) -> Tensor:
    """Sums the sliding blocks in `x` (batch, channels * block, blocks) into images of `space`."""
    x, moves = as_tensor(x), sweeps(space, block, stride, padding, dilation)
    sizes, counts = [sweep.size for sweep in moves], [len(sweep.taps()) for sweep in moves]
    fits = x.ndim == 3 and x.shape[1] % math.prod(sizes) == 0 and x.shape[2] == math.prod(counts) > 0
    expect(fits, f"{x} does not hold the {counts} blocks of {sizes} pixels in {list(space)}")
    images = x.reshape(x.shape[0], x.shape[1] // math.prod(sizes), *sizes, *counts)
    for done, sweep in enumerate(moves):
        images = _overlap_add(moveaxis(moveaxis(images, 2 + len(moves) - done, -1), 2, -1), sweep)
    return images.astype(x.dtype)


def _overlap_add(blocks: Tensor, sweep: Sweep) -> Tensor:
    """Sums (..., blocks, taps) into one axis. Cut into pieces a stride long, the blocks are a few shifted copies."""
    outer = blocks.shape[:-2]

    def padded(x: Tensor, *sizes: int) -> Tensor:
        return pad(x, [0] * (2 * x.ndim - len(sizes)) + list(sizes))

    spread = padded(blocks[..., None], 0, sweep.dilation - 1).reshape(*blocks.shape[:-1], sweep.size * sweep.dilation)
    starts = range(0, (sweep.size - 1) * sweep.dilation + 1, sweep.stride)
    pieces = [spread[..., start : start + sweep.stride] for start in starts]
    terms = [
        widen(padded(piece, shift, len(pieces) - 1 - shift, 0, sweep.stride - piece.shape[-1]))
        for shift, piece in enumerate(pieces)
    ]
    whole = sum(terms[1:], terms[0]).reshape(*outer, math.prod(terms[0].shape[-2:]))
    end = sweep.before + sweep.extent
    return padded(whole, 0, max(end - whole.shape[-1], 0))[..., sweep.before : end]


@operator
def max_unpool(x: Any, indices: Any, shape: Sequence[int]) -> Tensor:
    """Zeros of `shape`, with each element of `x` at its flat index."""
    x = as_tensor(x)
    return scatter(constant(0, x.dtype).broadcast_to((math.prod(shape),)), indices, x).reshape(shape)
