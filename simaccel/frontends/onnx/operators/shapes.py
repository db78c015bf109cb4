"""Operators that make, rearrange and cut tensors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from simaccel import ops
from simaccel.dtypes import DType
from simaccel.errors import expect
from simaccel.frontends.onnx.registry import OnnxNode, integers, is_static, known, onnx_operator
from simaccel.frontends.onnx.types import onnx_dtype
from simaccel.graph import Tensor, constant
from simaccel.graph.primitives import Map, Reshape
from simaccel.graph.tensor import broadcast_shape
from simaccel.integers import ceil_div
from simaccel.ops.requirements import require
from simaccel.ops.shapes import distinct_axes


@onnx_operator("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return constant(x.shape[start:end], DType.INT64)


@onnx_operator("Size")
def size_of(x: Tensor) -> Tensor:
    return constant(x.size, DType.INT64)


@onnx_operator("Reshape")
def reshape(x: Tensor, shape: Any, *, allowzero: int = 0) -> Tensor:
    extents = integers(shape)
    expect(allowzero or 0 not in extents[x.ndim :], f"{list(extents)} copies an extent that {x} lacks")
    return x.reshape([extent if extent or allowzero else x.shape[axis] for axis, extent in enumerate(extents)])


@onnx_operator("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return ops.flatten(x, axis)


@onnx_operator("Squeeze")
def squeeze(x: Tensor, axes: Any = None) -> Tensor:
    return ops.squeeze(x, integers(axes) or None)


@onnx_operator("Unsqueeze")
def unsqueeze(x: Tensor, axes: Any) -> Tensor:
    return ops.expand_dims(x, integers(axes))


@onnx_operator("Transpose")
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return ops.transpose(x, perm)


@onnx_operator("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    return ops.concat(parts, axis)


@onnx_operator("Split")
def split(
    x: Tensor, split: Any = None, *, axis: int = 0, num_outputs: int | None = None, node: OnnxNode
) -> list[Tensor]:
    extent, count = x.shape[x.axis(axis)], num_outputs or len(node.outputs)
    ends = np.minimum(np.arange(count + 1) * ceil_div(extent, count), extent)
    return ops.split(x, integers(split) or np.diff(ends).tolist(), axis)


def _unshaped(tensor: Tensor) -> Tensor:
    while isinstance(tensor.node.primitive, Reshape):
        tensor = tensor.node.inputs[0]
    return tensor


def _moving_length(start: Any, end: Any) -> int | None:
    """The length of `x[i : i + length]`, where `i` is known only at run time."""
    if is_static(start) or start.size != 1 or (total := _unshaped(end).node).primitive != Map("add", end.dtype):
        return None
    lengths = [term for term in total.inputs if _unshaped(term) is not _unshaped(start)]
    return max(known(lengths[0]).item(), 0) if len(lengths) == 1 and is_static(lengths[0]) else None


@onnx_operator("Slice")
def slice_(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    if steps is None or (is_static(steps) and integers(steps) == (1,)):
        length = _moving_length(starts, ends)
        if length is not None:
            start = require(starts, (starts >= 0) | (ends < 0), "a slice's length depends on computed data")
            return ops.dynamic_slice(x, start, length, 0 if axes is None else known(axes).item())
    starts, ends = integers(starts), integers(ends)
    axes, steps = integers(axes) or range(len(starts)), integers(steps) or (1,) * len(starts)
    expect(len(starts) == len(ends) == len(axes) == len(steps), "starts, ends, axes and steps differ in length")
    expect(all(steps), "a slice's step cannot be zero")
    key = [slice(None)] * x.ndim
    for axis, start, end, step in zip(distinct_axes(axes, x.ndim), starts, ends, steps):
        key[axis] = slice(max(start, -x.shape[axis]), end, step)  # unlike Python's, even a backward start is clamped
    return x[tuple(key)]


@onnx_operator("Pad")
def pad(x: Tensor, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant") -> Tensor:
    pads, axes = integers(pads), distinct_axes(range(x.ndim) if axes is None else integers(axes), x.ndim)
    expect(len(pads) == 2 * len(axes), f"{len(axes)} axes cannot take the pads {list(pads)}")
    widths = np.zeros((x.ndim, 2), np.int64)
    widths[axes] = np.reshape(pads, (2, -1)).T
    kept = tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in widths.tolist())
    value = 0 if value is None or (isinstance(value, Tensor) and not value.size) else value
    if mode == "constant":  # a crop may reach into the border on the other side
        return ops.pad(x, np.maximum(widths, 0), value)[kept]
    return ops.pad(x[kept], np.maximum(widths, 0), mode=mode)


@onnx_operator("Tile")
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    times = integers(repeats)
    expect(len(times) == x.ndim, f"{x} cannot take the repeats {list(times)}")
    return ops.repeat(x, [count or 1 for count in times])[tuple(slice(None if count else 0) for count in times)]


@onnx_operator("Expand")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    return x.broadcast_to(broadcast_shape(x.shape, integers(shape)))


@onnx_operator("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Any = 0.0) -> Tensor:
    return ops.fill(known(shape), value)


@onnx_operator("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    first, end, step = (known(bound).item() for bound in (start, limit, delta))
    expect(step and math.isfinite((end - first) / step), f"there is no range from {first} to {end} by {step}")
    if not start.dtype.is_float:
        return ops.arange(first, end, step, start.dtype)
    wide = start.dtype if start.dtype.bits >= 32 else onnx_dtype(stash_type)
    return (ops.arange(math.ceil((end - first) / step), dtype=wide) * step + first).astype(start.dtype)


@onnx_operator("EyeLike")
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    expect(x.ndim == 2, f"{x} is no matrix")
    return ops.eye(x.shape[0], x.shape[1], k, x.dtype if dtype is None else onnx_dtype(dtype))


@onnx_operator("Trilu")
def trilu(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    return ops.trilu(x, 0 if k is None else k, bool(upper))


@onnx_operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    return ops.depth_to_space(x, blocksize, mode)


@onnx_operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    return ops.space_to_depth(x, blocksize, mode)
