"""Resizing and sampling images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from simaccel import ops
from simaccel.errors import expect
from simaccel.frontends.onnx.operators.layers import padding_of
from simaccel.frontends.onnx.registry import OnnxNode, integers, known, onnx_operator
from simaccel.graph import Tensor
from simaccel.ops.math import widen
from simaccel.ops.shapes import distinct_axes


@onnx_operator("Upsample")
def upsample(x: Tensor, scales: Any, *, mode: str = "nearest") -> Tensor:
    factors = known(scales).astype(np.float32)
    expect(factors.shape == (x.ndim,) and (factors > 0).all(), f"cannot resize {x} by {factors}")
    rounding = "floor" if (factors >= 1).all() else "ceil"
    shape = (factors * np.array(x.shape, np.float32)).astype(int).tolist()
    return ops.resize(x, shape, mode, scales=factors.tolist(), coordinates="asymmetric", rounding=rounding)


@onnx_operator("Resize")
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    node: OnnxNode,
) -> Tensor:
    if node.opset < 11:
        return upsample(x, roi, mode=mode)  # the scales were the second input
    chosen = distinct_axes(axes or range(x.ndim), x.ndim)
    given = sizes if sizes is not None and sizes.size else scales
    expect(given is not None and given.shape == (len(chosen),), f"it needs {len(chosen)} scales or sizes")
    shape, factors, values = np.array(x.shape), np.ones(x.ndim), known(given)
    if given is scales:
        expect((values > 0).all() and np.isfinite(values).all(), f"cannot resize {x} by {values}")
        factors[chosen], shape[chosen] = values, values * shape[chosen].astype(np.float32)
    elif keep_aspect_ratio_policy == "stretch":
        factors[chosen], shape[chosen] = values / np.maximum(shape[chosen], 1), values
    else:
        pick = {"not_larger": min, "not_smaller": max}.get(keep_aspect_ratio_policy)
        expect(pick, f"unknown policy {keep_aspect_ratio_policy!r}")
        factors[chosen] = pick(values / np.maximum(shape[chosen], 1))  # type: ignore[misc]
        shape[chosen] = factors[chosen] * shape[chosen] + 0.5
    regions = None
    if coordinate_transformation_mode == "tf_crop_and_resize":
        expect(roi is not None and roi.size == 2 * len(chosen), "it needs a start and an end on each axis")
        ends = widen(roi).reshape(2, -1)
        regions = {axis: (ends[0, position], ends[1, position]) for position, axis in enumerate(chosen)}
    return ops.resize(
        x,
        shape.tolist(),
        mode,
        scales=factors.tolist(),
        coordinates=coordinate_transformation_mode,
        rounding=nearest_mode,
        cubic=cubic_coeff_a,
        antialias=bool(antialias),
        exclude_outside=bool(exclude_outside),
        regions=regions,
        outside=extrapolation_value,
    )


@onnx_operator("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    return ops.grid_sample(x, grid, mode.removeprefix("bi"), padding_mode, bool(align_corners))


@onnx_operator("RoiAlign")
def roi_align(
    x: Tensor,
    boxes: Tensor,
    images: Tensor,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    node: OnnxNode,
) -> Tensor:
    size, half = (output_height, output_width), node.opset >= 16 and coordinate_transformation_mode == "half_pixel"
    return ops.roi_align(
        x, boxes, images, size, scale=spatial_scale, samples=sampling_ratio, mode=mode, half_pixel=half
    )


@onnx_operator("DeformConv")
def deform_conv(
    *inputs: Tensor | None,
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    offset_group: int = 1,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    moves = {"stride": strides or 1, "padding": padding_of(pads), "dilation": dilations or 1}
    return ops.deform_conv(*inputs, **moves, groups=group, offset_groups=offset_group)


@onnx_operator("Col2Im")
def col2im(
    x: Tensor,
    space: Tensor,
    block: Tensor,
    *,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    space, block = integers(space), integers(block)
    return ops.col2im(x, space, block, stride=strides or 1, padding=padding_of(pads), dilation=dilations or 1)


@onnx_operator("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    expect(len(kernel_shape) == x.ndim - 2, f"the kernel {kernel_shape} does not suit {x}")
    space = (np.array(x.shape[2:]) - 1) * (strides or 1) + kernel_shape - np.reshape(pads or (0, 0), (2, -1)).sum(0)
    return ops.max_unpool(x, indices, integers(shape) or (*x.shape[:2], *space.tolist()))
