"""Shapes and layouts."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from simaccel.dtypes import DType
from simaccel.errors import expect
from simaccel.graph import Tensor, as_tensor, constant, elementwise, operator
from simaccel.graph.primitives import Concat, Iota
from simaccel.graph.tensor import apply, promote

__all__ = [
    "arange",
    "broadcast_to",
    "concat",
    "depth_to_space",
    "expand_dims",
    "eye",
    "flatten",
    "flip",
    "moveaxis",
    "reorder",
    "reshape",
    "slice_axis",
    "space_to_depth",
    "split",
    "squeeze",
    "stack",
    "transpose",
    "trilu",
    "unstack",
]


def distinct_axes(axes: int | Sequence[int], rank: int) -> list[int]:
    """Axes counted from the front."""
    listed = [int(axis) for axis in np.ravel(axes)]
    expect(all(-rank <= axis < rank for axis in listed), f"axes {listed} are not all within rank {rank}")
    expect(len({axis % rank for axis in listed}) == len(listed), f"axes {listed} name an axis twice")
    return [axis % rank for axis in listed]


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """The elements of `vector` laid along one axis, ready to broadcast."""
    return vector.reshape([vector.size if position == axis else 1 for position in range(rank)])


def positions(shape: Sequence[int], axis: int) -> Tensor:
    """Each element's position on `axis`, ready to broadcast against `shape`."""
    return along(arange(shape[axis]), axis % len(shape), len(shape))


def resized(shape: Sequence[int], axis: int, *extents: int) -> tuple[int, ...]:
    """`shape` with `extents` in place of one axis, which is counted from the front."""
    return (*shape[:axis], *extents, *shape[axis + 1 :])


@operator
def reshape(x: Any, shape: Sequence[int]) -> Tensor:
    """The same elements in another shape. One extent may be -1."""
    return as_tensor(x).reshape(shape)


@operator
def transpose(x: Any, order: Sequence[int] | None = None) -> Tensor:
    """Axes in the given order, or reversed."""
    return as_tensor(x).transpose(() if order is None else order)


@operator
def moveaxis(x: Any, source: int, destination: int) -> Tensor:
    """Moves one axis, and keeps the others in order."""
    x = as_tensor(x)
    order = list(range(x.ndim))
    order.insert(x.axis(destination), order.pop(x.axis(source)))
    return x.transpose(order)


@operator
def reorder(x: Any, source: str, target: str) -> Tensor:
    """Changes layout, as from `NCHW` to `NHWC` or `NTC` to `NCT`. From a higher rank, `NC` and `CN` flatten."""
    x, source, target = as_tensor(x), source.upper(), target.upper()
    expect(len(set(source)) == len(source) == x.ndim, f"{x} is not laid out as {source}")
    if target in ("NC", "CN") and x.ndim > 2 and "N" in source:
        x, source = flatten(moveaxis(x, source.index("N"), 0)), "NC"
    expect(sorted(source) == sorted(target), f"cannot reorder {source} to {target}")
    return x.transpose([source.index(letter) for letter in target])


@operator
def flatten(x: Any, axis: int = 1) -> Tensor:
    """A matrix, whose rows are the axes before `axis` and whose columns are the rest."""
    x = as_tensor(x)
    expect(-x.ndim <= axis <= x.ndim, f"cannot flatten {x} at axis {axis}")
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator
def squeeze(x: Any, axes: int | Sequence[int] | None = None) -> Tensor:
    """Drops axes of extent one: those named, or all."""
    x = as_tensor(x)
    units = [axis for axis, extent in enumerate(x.shape) if extent == 1]
    dropped = units if axes is None else distinct_axes(axes, x.ndim)
    expect(set(dropped) <= set(units), f"axes {dropped} of {x} do not all have extent one")
    return x.reshape([extent for axis, extent in enumerate(x.shape) if axis not in dropped])


@operator
def expand_dims(x: Any, axes: int | Sequence[int] = 0) -> Tensor:
    """Adds axes of extent one, at these positions of the result."""
    x = as_tensor(x)
    shape = list(x.shape)
    for axis in sorted(distinct_axes(axes, x.ndim + np.size(axes))):
        shape.insert(axis, 1)
    return x.reshape(shape)


@operator
def broadcast_to(x: Any, shape: Sequence[int]) -> Tensor:
    """NumPy's `broadcast_to`."""
    return as_tensor(x).broadcast_to(shape)


@operator
def slice_axis(x: Any, axis: int, start: int | None, stop: int | None, step: int = 1) -> Tensor:
    """`start:stop:step` on one axis."""
    x = as_tensor(x)
    expect(step, "a slice's step cannot be zero")
    return x[(slice(None),) * x.axis(axis) + (slice(start, stop, step),)]


@operator
def flip(x: Any, axis: int) -> Tensor:
    """Reverses one axis."""
    return slice_axis(x, axis, None, None, -1)


@operator
def concat(parts: Sequence[Any], axis: int = 0) -> Tensor:
    """Joins tensors along an axis that they have."""
    expect(len(parts), "there is nothing to join")
    tensors = promote(*parts)
    primitive = Concat(tensors[0].axis(axis))
    primitive.infer(*tensors)  # empty parts must fit too
    filled = [part for part in tensors if part.shape[primitive.axis]] or tensors[:1]
    return apply(primitive, *filled) if len(filled) > 1 else filled[0]


@operator
def stack(parts: Sequence[Any], axis: int = 0) -> Tensor:
    """Joins tensors along a new axis."""
    expect(len(parts), "there is nothing to join")
    return concat([expand_dims(part, axis) for part in promote(*parts)], axis)


@operator
def split(x: Any, sizes: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """Cuts an axis into a number of equal parts, or into parts of the given sizes."""
    x = as_tensor(x)
    extent = x.shape[x.axis(axis)]
    parts = [extent // max(sizes, 1)] * sizes if isinstance(sizes, int | np.integer) else list(sizes)
    expect(parts and sum(parts) == extent and min(parts) >= 0, f"cannot split axis {axis} of {x} into {sizes}")
    return [slice_axis(x, axis, end - size, end) for size, end in zip(parts, itertools.accumulate(parts))]


@operator
def unstack(x: Any, axis: int = 0) -> list[Tensor]:
    """The slices along an axis, without that axis."""
    front = moveaxis(x, axis, 0)
    return [front[position] for position in range(front.shape[0])]


@operator
def depth_to_space(x: Any, block: int, mode: str = "DCR") -> Tensor:
    """Moves channels of an NCHW tensor into blocks of pixels. The channel varies fastest in `DCR`, slowest in `CRD`."""
    x = as_tensor(x)
    expect(x.ndim == 4 and block > 0 and mode in ("DCR", "CRD"), f"cannot unfold {x} by {block} in mode {mode}")
    n, c, h, w = x.shape
    c //= block**2
    if mode == "DCR":
        blocks = x.reshape(n, block, block, c, h, w).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(n, c, block, block, h, w).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(n, c, h * block, w * block)


@operator
def space_to_depth(x: Any, block: int, mode: str = "DCR") -> Tensor:
    """The inverse of `depth_to_space`."""
    x = as_tensor(x)
    expect(x.ndim == 4 and block > 0 and mode in ("DCR", "CRD"), f"cannot fold {x} by {block} in mode {mode}")
    n, c, h, w = x.shape
    h, w = h // block, w // block
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return x.reshape(n, c, h, block, w, block).transpose(order).reshape(n, c * block**2, h, w)


@operator
def arange(start: int, stop: int | None = None, step: int = 1, dtype: Any = "int64") -> Tensor:
    """Python's `range`. The vector unit counts it, so nothing is read from memory."""
    expect(step, "a range's step cannot be zero")
    numbers = range(start) if stop is None else range(start, stop, step)
    counted = apply(Iota(len(numbers)))
    counted = counted * numbers.step if numbers.step != 1 else counted
    return (counted + numbers.start if numbers.start else counted).astype(dtype)


@operator
def eye(rows: int, columns: int | None = None, k: int = 0, dtype: Any = "float32") -> Tensor:
    """Ones on the `k`-th diagonal above the main one."""
    return (arange(k, rows + k)[:, None] == arange(rows if columns is None else columns)).astype(dtype)


@operator
def trilu(x: Any, k: Any = 0, upper: bool = True) -> Tensor:
    """Zeroes what lies below the `k`-th diagonal of the last two axes or, if not `upper`, above it."""
    x = as_tensor(x)
    expect(x.ndim >= 2, f"{x} has no diagonal")
    diagonal, k = positions(x.shape, -1) - positions(x.shape, -2), as_tensor(k).astype(DType.INT64).reshape(())
    return elementwise("where", diagonal >= k if upper else diagonal <= k, x, constant(0, x.dtype))
