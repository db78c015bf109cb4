"""Gathers, scatters and selection."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from simaccel import ops
from simaccel.dtypes import DType
from simaccel.errors import UnsupportedError, expect
from simaccel.frontends.onnx.registry import is_static, known, onnx_operator
from simaccel.graph import Tensor
from simaccel.graph.primitives import Input
from simaccel.ops.shapes import along, positions


@onnx_operator("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return ops.gather(x, indices, axis)


@onnx_operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return ops.gather_elements(x, indices, axis)


@onnx_operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return ops.gather_nd(x, indices, batch_dims)


def _scattered(scatter: Callable[..., Tensor], x: Tensor, indices: Tensor, updates: Tensor, reduction: str) -> Tensor:
    if reduction != "mean":
        return scatter(x, indices, updates, combine=None if reduction == "none" else reduction)
    wide = x.dtype.accumulator if x.dtype.is_float or x.dtype is DType.UINT64 else DType.INT64
    count = scatter(ops.fill(x.shape, 1, wide), indices, 1, combine="add")
    total = scatter(x.astype(wide), indices, updates.astype(wide), combine="add")
    return (total / count if wide.is_float else total // count).astype(x.dtype)


@onnx_operator("ScatterElements", "Scatter")
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    return _scattered(functools.partial(ops.scatter_elements, axis=axis), x, indices, updates, reduction)


@onnx_operator("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    return _scattered(ops.scatter_nd, x, indices, updates, reduction)


@onnx_operator("TensorScatter")
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    expect(mode in ("linear", "circular"), f"unknown mode {mode!r}")
    if starts is None or mode == "linear":
        return ops.dynamic_update(cache, update, 0 if starts is None else starts, axis)
    wrapped = (along(starts, 0, cache.ndim) + positions(update.shape, cache.axis(axis))) % cache.shape[axis]
    return ops.scatter_elements(cache, wrapped.broadcast_to(update.shape), update, axis)


@onnx_operator("TopK")
def top_k(x: Tensor, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    return ops.top_k(x, int(known(k).item()), axis, bool(largest))


@onnx_operator("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    return ops.one_hot(indices, int(known(depth).item()), axis, on=values[1], off=values[0])


@onnx_operator("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    return ops.reverse_sequence(x, lengths, time_axis, batch_axis)


def _deciding(flags: Tensor) -> np.ndarray:
    """The value of flags that decide a shape: constants or an input, but nothing that the accelerator computes."""
    if not (isinstance(flags.node.primitive, Input) or is_static(flags)):
        raise UnsupportedError("the shape of its output depends on computed data")
    return known(flags)


@onnx_operator("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return ops.gather(x.reshape(x.size) if axis is None else x, np.flatnonzero(_deciding(condition)), axis or 0)


@onnx_operator("NonZero")
def non_zero(x: Tensor) -> Tensor:
    count = int(np.count_nonzero(_deciding(x)))
    if not x.ndim:
        return ops.fill((0, count), 0, DType.INT64)
    flags = x.astype(DType.BOOL).reshape(x.size)
    slots = ops.where(flags, ops.cumsum(flags.astype(DType.INT32)), 0)  # slot 0 takes all that are zero
    flat = ops.scatter(ops.fill([count + 1], 0, DType.INT64), slots, ops.arange(x.size))[1:]
    strides = np.cumprod([1, *x.shape[:0:-1]])[::-1, None]
    return flat // strides % np.array(x.shape)[:, None]
