"""Gathers, scatters and selection."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from simaccel.dtypes import DType
from simaccel.elementwise import ON_BOOLS, REDUCTIONS
from simaccel.errors import WorkloadError, expect
from simaccel.graph import Tensor, as_tensor, constant, elementwise, evaluate, operator
from simaccel.graph.primitives import Gather, Scatter
from simaccel.graph.tensor import apply
from simaccel.ops.requirements import require, sample_with
from simaccel.ops.shapes import along, arange, expand_dims, positions, resized

__all__ = [
    "dynamic_slice",
    "dynamic_update",
    "gather",
    "gather_elements",
    "gather_nd",
    "one_hot",
    "reverse_sequence",
    "scatter",
    "scatter_elements",
    "scatter_nd",
]


def as_indices(indices: Any) -> Tensor:
    """Integers of a type that the DMA takes."""
    tensor = as_tensor(indices)
    expect(tensor.dtype.is_integer or not tensor.size, f"indices are integers, not {tensor}")
    return tensor if tensor.dtype is DType.INT32 else tensor.astype(DType.INT64)


def as_type_of(x: Tensor, value: Any) -> Tensor:
    """Plain values take the type of `x`; tensors keep their own."""
    if isinstance(value, Tensor):
        return value
    typed = constant(value, x.dtype)
    if not x.dtype.is_float and not np.array_equal(evaluate([typed])[0], value):
        raise WorkloadError(f"{value} is not {x.dtype}")
    return typed


def _whole_slices(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """The indices, flat along `axis` and repeated over the other axes of `x`."""
    return along(indices, axis, x.ndim).broadcast_to(resized(x.shape, axis, indices.size))


@operator
def gather(x: Any, indices: Any, axis: int = 0) -> Tensor:
    """NumPy's `take`: whole slices along `axis`. Negative indices count from the end, and bad ones are refused."""
    x, indices = as_tensor(x), as_indices(indices)
    axis = x.axis(axis)
    return gather_elements(x, _whole_slices(x, indices, axis), axis).reshape(resized(x.shape, axis, *indices.shape))


@operator
def gather_elements(x: Any, indices: Any, axis: int = 0) -> Tensor:
    """NumPy's `take_along_axis`."""
    x = as_tensor(x)
    return apply(Gather(x.axis(axis)), x, as_indices(indices))


@operator
def scatter(x: Any, indices: Any, updates: Any, axis: int = 0, combine: str | None = None) -> Tensor:
    """The inverse of `gather`. Updates merge by `combine` (`add`, `mul`, `max`, `min`), or else the last one wins."""
    x, indices = as_tensor(x), as_indices(indices)
    axis = x.axis(axis)
    spread = _whole_slices(x, indices, axis)
    updates = as_type_of(x, updates).broadcast_to(resized(x.shape, axis, *indices.shape))
    return scatter_elements(x, spread, updates.reshape(spread.shape), axis, combine)


@operator
def scatter_elements(x: Any, indices: Any, updates: Any, axis: int = 0, combine: str | None = None) -> Tensor:
    """The inverse of `gather_elements`."""
    x, indices = as_tensor(x), as_indices(indices)
    expect(combine is None or combine in REDUCTIONS, f"updates combine by {', '.join(REDUCTIONS)}, not {combine!r}")
    if combine and x.dtype is DType.BOOL:
        combine = ON_BOOLS.get(combine, combine)
    return apply(Scatter(x.axis(axis), combine), x, indices, as_type_of(x, updates).broadcast_to(indices.shape))


def _flat_indices(x: Tensor, indices: Tensor, first: int) -> tuple[Tensor, Tensor]:
    """`x` with the axes that the coordinates address, from `first` on, merged into one, and positions on that axis."""
    expect(indices.ndim > first and 0 < indices.shape[-1] <= x.ndim - first, f"indices {indices} don't suit {x}")
    extents = x.shape[first : first + indices.shape[-1]]
    merged = x.reshape(*x.shape[:first], math.prod(extents), *x.shape[first + len(extents) :])
    sample_with(indices, lambda random: random.integers(0, np.maximum(extents, 1), indices.shape))
    if len(extents) == 1:
        return merged, indices[..., 0]
    bounds = constant(extents, DType.INT64)
    checked = require(indices, (indices >= -bounds) & (indices < bounds), f"an index is outside axes of {extents}")
    wrapped = elementwise("where", checked < 0, checked + bounds, checked)
    flat = wrapped[..., 0]
    for position, extent in enumerate(extents[1:], 1):
        flat = flat * extent + wrapped[..., position]
    return merged, flat


@operator
def gather_nd(x: Any, indices: Any, batch_dims: int = 0) -> Tensor:
    """Slices at the coordinates in the last axis of `indices`. The first `batch_dims` axes of the two are paired."""
    table, flat = _flat_indices(as_tensor(x), as_indices(indices), batch_dims)
    batch, inner = flat.shape[:batch_dims], table.shape[batch_dims + 1 :]
    table = table.broadcast_to((*batch, *table.shape[batch_dims:]))
    count = math.prod(flat.shape[batch_dims:])
    spread = flat.reshape(*batch, count, *(1,) * len(inner)).broadcast_to((*batch, count, *inner))
    return gather_elements(table, spread, batch_dims).reshape(*flat.shape, *inner)


@operator
def scatter_nd(x: Any, indices: Any, updates: Any, combine: str | None = None) -> Tensor:
    """The inverse of `gather_nd`."""
    x, indices = as_tensor(x), as_indices(indices)
    if indices.shape[-1:] == (0,):  # no coordinates address the whole tensor
        return scatter(x[None], constant(0).broadcast_to(indices.shape[:-1]), updates, 0, combine)[0]
    return scatter(*_flat_indices(x, indices, 0), updates, 0, combine).reshape(x.shape)


def _run_of_positions(x: Tensor, start: Any, shape: Sequence[int], axis: int) -> Tensor:
    start = as_indices(start)
    expect(start.size == 1 or (axis and start.shape == x.shape[:1]), f"{start} cannot start axis {axis} of {x}")
    sample_with(start, lambda random: random.integers(0, max(x.shape[axis] - shape[axis], 0) + 1, start.shape))
    first = along(start, 0, x.ndim)
    return (first if shape[axis] == 1 else first + positions(shape, axis)).broadcast_to(shape)


@operator
def dynamic_slice(x: Any, start: Any, length: int, axis: int = 0) -> Tensor:
    """`length` slices from `start`, which is known at run time: one integer, or one for each slice of axis 0."""
    x = as_tensor(x)
    axis = x.axis(axis)
    return gather_elements(x, _run_of_positions(x, start, resized(x.shape, axis, length), axis), axis)


@operator
def dynamic_update(x: Any, update: Any, start: Any, axis: int = 0) -> Tensor:
    """The inverse of `dynamic_slice`. It writes in place if nothing else needs `x`, as in a KV cache."""
    x = as_tensor(x)
    axis, update = x.axis(axis), as_type_of(x, update)
    fits = update.ndim == x.ndim and resized(update.shape, axis) == resized(x.shape, axis)
    expect(fits and update.shape[axis] <= x.shape[axis], f"{update} cannot update axis {axis} of {x}")
    return scatter_elements(x, _run_of_positions(x, start, update.shape, axis), update, axis)


@operator
def one_hot(indices: Any, depth: int, axis: int = -1, on: Any = 1.0, off: Any = 0.0) -> Tensor:
    """A new axis of `depth`, `on` at each index and `off` elsewhere. Negative indices count from the end."""
    expect(depth >= 0, f"a depth cannot be {depth}")
    chosen = expand_dims(as_tensor(indices).astype(DType.INT64), axis)
    chosen = elementwise("where", chosen < 0, chosen + depth, chosen)
    return elementwise("where", chosen == along(arange(depth), chosen.axis(axis), chosen.ndim), on, off)


def sequence_lengths(lengths: Any, batch: int, steps: int) -> Tensor:
    """One checked length for each sequence of a batch."""
    given = as_indices(lengths)
    expect(given.shape == (batch,), f"a batch of {batch} cannot have the lengths {given}")
    sample_with(given, lambda random: random.integers(min(steps, 1), steps + 1, batch))
    return require(given, (given >= 0) & (given <= steps), f"a sequence's length must be from 0 to {steps}")


@operator
def reverse_sequence(x: Any, lengths: Any, time_axis: int = 0, batch_axis: int = 1) -> Tensor:
    """Reverses the first `lengths[b]` steps of each sequence `b`, and leaves the rest."""
    x = as_tensor(x)
    time_axis, batch_axis = x.axis(time_axis), x.axis(batch_axis)
    expect(time_axis != batch_axis, f"axis {time_axis} cannot be both time and batch")
    ends = along(sequence_lengths(lengths, x.shape[batch_axis], x.shape[time_axis]), batch_axis, x.ndim)
    step = positions(x.shape, time_axis)
    return gather_elements(x, elementwise("where", step < ends, ends - 1 - step, step).broadcast_to(x.shape), time_axis)
