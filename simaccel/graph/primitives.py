"""The primitives. Each states the shape and type of its result, and its meaning in NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from simaccel import elementwise
from simaccel.dtypes import DType
from simaccel.errors import WorkloadError, expect

Shape = tuple[int, ...]

_PRODUCT_PIECE = 2**21  # elements of a left operand that NumPy multiplies at a time


class Spec(NamedTuple):
    shape: Shape
    dtype: DType


class Typed(Protocol):
    shape: Shape
    dtype: DType


class Primitive:
    def infer(self, *inputs: Any) -> Spec:
        """The result's shape and type. Raises WorkloadError if the inputs don't suit."""
        raise NotImplementedError

    def compute(self, *arrays: Any) -> np.ndarray:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Input(Primitive):
    """A value given at run time, or by the loop around it. `sample` draws one that is valid for its use."""

    name: str
    sample: Callable[[np.random.Generator], np.ndarray] | None = None


@dataclass(frozen=True, eq=False)
class Constant(Primitive):
    """A value known ahead of time. A `lazy` one is not loaded unless values are asked for."""

    load: Callable[[], np.ndarray]
    lazy: bool

    def compute(self) -> np.ndarray:
        return self.load()


@dataclass(frozen=True)
class Iota(Primitive):
    """0, 1, ..., length - 1, as int64."""

    length: int

    def infer(self) -> Spec:
        return Spec((self.length,), DType.INT64)

    def compute(self) -> np.ndarray:
        return np.arange(self.length, dtype=np.int64)


class View(Primitive):
    """Rearranges its input without computing: it becomes part of a neighbour's descriptors where it can."""


@dataclass(frozen=True)
class Reshape(View):
    shape: Shape

    def infer(self, x: Typed) -> Spec:
        fits = math.prod(x.shape) == math.prod(self.shape) and min(self.shape, default=0) >= 0
        expect(fits, f"cannot reshape {x.shape} to {self.shape}")
        return Spec(self.shape, x.dtype)

    def compute(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(self.shape)


@dataclass(frozen=True)
class Permute(View):
    order: Shape

    def infer(self, x: Typed) -> Spec:
        expect(sorted(self.order) == list(range(len(x.shape))), f"{self.order} does not order the axes of {x.shape}")
        return Spec(tuple(x.shape[axis] for axis in self.order), x.dtype)

    def compute(self, x: np.ndarray) -> np.ndarray:
        return x.transpose(self.order)


@dataclass(frozen=True)
class Slice(View):
    """The positions to keep on each axis. A negative step flips."""

    ranges: tuple[range, ...]

    def infer(self, x: Typed) -> Spec:
        return Spec(tuple(map(len, self.ranges)), x.dtype)

    def compute(self, x: np.ndarray) -> np.ndarray:
        return x[tuple(slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else slice(0) for r in self.ranges)]


@dataclass(frozen=True)
class Broadcast(View):
    """Stretches axes of extent one; the rank stays."""

    shape: Shape

    def infer(self, x: Typed) -> Spec:
        fits = len(x.shape) == len(self.shape) and all(a in (1, b) and b >= 0 for a, b in zip(x.shape, self.shape))
        expect(fits, f"cannot broadcast {x.shape} to {self.shape}")
        return Spec(self.shape, x.dtype)

    def compute(self, x: np.ndarray) -> np.ndarray:
        return np.broadcast_to(x, self.shape)


@dataclass(frozen=True)
class Window(View):
    """Sliding windows: each of `axes` comes to count windows, and an axis of taps is appended for each."""

    axes: Shape
    sizes: Shape
    strides: Shape
    dilations: Shape

    @property
    def spans(self) -> Shape:
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.sizes, self.dilations))

    def infer(self, x: Typed) -> Spec:
        expect(min(self.sizes + self.strides + self.dilations, default=1) > 0, f"{self} has a size or step below 1")
        shape = list(x.shape)
        for axis, span, stride in zip(self.axes, self.spans, self.strides, strict=True):
            expect(span <= shape[axis], f"a window of {span} does not fit axis {axis} of {x.shape}")
            shape[axis] = (shape[axis] - span) // stride + 1
        return Spec((*shape, *self.sizes), x.dtype)

    def compute(self, x: np.ndarray) -> np.ndarray:
        raw = x.view(f"u{x.itemsize}")  # NumPy cannot make strided views of every narrow type
        windows = np.lib.stride_tricks.sliding_window_view(raw, self.spans, self.axes).view(x.dtype)
        steps = dict(zip(self.axes, self.strides)) | dict(enumerate(self.dilations, x.ndim))
        return windows[tuple(slice(None, None, steps.get(axis)) for axis in range(windows.ndim))]


@dataclass(frozen=True)
class Pad(View):
    """A border of one value: (before, after) on each axis. The DMA writes it, and it is never read from DRAM."""

    widths: tuple[tuple[int, int], ...]
    value: float | int = 0

    def infer(self, x: Typed) -> Spec:
        fits = len(self.widths) == len(x.shape) and all(min(pair) >= 0 for pair in self.widths)
        expect(fits, f"cannot pad {x.shape} by {self.widths}")
        return Spec(tuple(extent + sum(pair) for extent, pair in zip(x.shape, self.widths)), x.dtype)

    def compute(self, x: np.ndarray) -> np.ndarray:
        padded = np.full([extent + sum(pair) for extent, pair in zip(x.shape, self.widths)], self.value, x.dtype)
        padded[tuple(slice(before, before + extent) for extent, (before, _) in zip(x.shape, self.widths))] = x
        return padded


@dataclass(frozen=True)
class Concat(Primitive):
    axis: int

    def infer(self, *parts: Typed) -> Spec:
        others = {(part.shape[: self.axis], part.shape[self.axis + 1 :], len(part.shape), part.dtype) for part in parts}
        expect(len(others) == 1, f"cannot join {list(parts)} along axis {self.axis}")
        outer, inner, _, dtype = others.pop()
        return Spec((*outer, sum(part.shape[self.axis] for part in parts), *inner), dtype)

    def compute(self, *parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts, self.axis)


@dataclass(frozen=True)
class Repeat(Primitive):
    """NumPy's `tile`, with a multiple for every axis."""

    multiples: Shape

    def infer(self, x: Typed) -> Spec:
        return Spec(tuple(extent * times for extent, times in zip(x.shape, self.multiples, strict=True)), x.dtype)

    def compute(self, x: np.ndarray) -> np.ndarray:
        return np.tile(x, self.multiples)


@dataclass(frozen=True)
class Map(Primitive):
    """One of `elementwise.OPERATIONS` on inputs of one shape, giving `dtype`."""

    operation: str
    dtype: DType

    def infer(self, *inputs: Typed) -> Spec:
        given = inputs[-1].dtype
        expect(given.kind in elementwise.OPERATIONS[self.operation].kinds, f"{self.operation} does not take {given}")
        expect(self.operation != "bitcast" or given.bits == self.dtype.bits, f"{given} is not as wide as {self.dtype}")
        return Spec(inputs[0].shape, self.dtype)

    def compute(self, *arrays: np.ndarray) -> np.ndarray:
        return elementwise.apply(self.operation, self.dtype, *arrays)


def _expect_reducible(operation: str, dtype: DType) -> None:
    wide_enough = dtype is dtype.accumulator or (operation in ("max", "min") and not dtype.is_float)
    expect(wide_enough, f"cast {dtype} to {dtype.accumulator} before reducing it")


@dataclass(frozen=True)
class Reduce(Primitive):
    """One of `elementwise.REDUCTIONS` over `axes`, which stay, with extent one."""

    operation: str
    axes: Shape

    def infer(self, x: Typed) -> Spec:
        _expect_reducible(self.operation, x.dtype)
        return Spec(tuple(1 if axis in self.axes else extent for axis, extent in enumerate(x.shape)), x.dtype)

    def compute(self, x: np.ndarray) -> np.ndarray:
        start = elementwise.identity(self.operation, DType(x.dtype.name))
        wide = elementwise.widen(x)
        exact = np.float64 if wide.dtype.kind == "f" else wide.dtype
        with np.errstate(all="ignore"):
            total = elementwise.REDUCTIONS[self.operation].reduce(wide, self.axes, exact, keepdims=True, initial=start)
            return np.asarray(total).astype(x.dtype)


@dataclass(frozen=True)
class Running(Primitive):
    """Every partial result of a reduction along `axis`, as in a cumulative sum."""

    operation: str
    axis: int

    def infer(self, x: Typed) -> Spec:
        _expect_reducible(self.operation, x.dtype)
        return Spec(x.shape, x.dtype)

    def compute(self, x: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return elementwise.REDUCTIONS[self.operation].accumulate(x, self.axis, x.dtype)


@dataclass(frozen=True)
class Contract(Primitive):
    """A two-operand einsum, in the operands' accumulator type. The right operand plays the weights.

    A letter appears at most once in each string, and in at least two of the three. `sparsity` (n, m) promises that
    the right operand is a constant with at most n nonzeros in each m along the last summed letter of `left`.
    """

    left: str
    right: str
    result: str
    sparsity: tuple[int, int] | None = None

    @property
    def summed(self) -> str:
        return "".join(letter for letter in self.left if letter not in self.result)

    def extents(self, a: Sequence[int], b: Sequence[int]) -> dict[str, int]:
        return dict(zip(self.left, a)) | dict(zip(self.right, b))

    def infer(self, a: Typed, b: Typed) -> Spec:
        extents = self.extents(a.shape, b.shape)
        agree = len(self.right) == len(b.shape) and tuple(extents.get(letter) for letter in self.left) == a.shape
        expect(agree, f"cannot multiply {a.shape} by {b.shape} as {self.left},{self.right}->{self.result}")
        expect(a.dtype.accumulator is b.dtype.accumulator, f"cannot multiply {a.dtype} by {b.dtype}")
        return Spec(tuple(extents[letter] for letter in self.result), a.dtype.accumulator)

    def compute(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        cuts = [x for x, extent in zip(self.left, a.shape) if x in self.result and x not in self.right and extent > 1]
        if a.size > _PRODUCT_PIECE and cuts:  # a convolution's windows are many times its input, once they are copied
            axis = self.left.index(cuts[0])
            pieces = np.array_split(a, min(a.shape[axis], 1 + a.size // _PRODUCT_PIECE), axis)
            return np.concatenate([self.compute(piece, b) for piece in pieces], self.result.index(cuts[0]))
        dtype = DType(a.dtype.name).accumulator
        # float64 holds sums of byte products exactly, and unlike integers it has BLAS.
        exact = np.dtype(np.float64) if dtype.is_float or max(a.itemsize, b.itemsize) == 1 else dtype.numpy
        equation = f"{self.left},{self.right}->{self.result}"
        with np.errstate(all="ignore"):
            product = np.einsum(equation, a.astype(exact), b.astype(exact), optimize=True)
        return elementwise.apply("cast", dtype, np.asarray(product))


def _positions(table: Shape, indices: np.ndarray, axis: int) -> tuple[np.ndarray, ...]:
    outside = (indices < -table[axis]) | (indices >= table[axis])
    if outside.any():
        raise WorkloadError(f"index {indices[outside].flat[0]} is outside an axis of {table[axis]}")
    grid: list[np.ndarray] = list(np.indices(indices.shape, sparse=True))
    grid[axis] = indices
    return tuple(grid)


def _expect_indices(table: Typed, indices: Typed, axis: int) -> None:
    expect(indices.dtype in (DType.INT32, DType.INT64), f"indices are int32 or int64, not {indices.dtype}")
    fits = all(i <= t or position == axis for position, (t, i) in enumerate(zip(table.shape, indices.shape)))
    expect(fits and len(table.shape) == len(indices.shape), f"indices {indices.shape} don't suit {table.shape}")


@dataclass(frozen=True)
class Gather(Primitive):
    """NumPy's `take_along_axis(table, indices)`. Negative indices count from the end; others are checked.

    To take whole rows, broadcast the indices: the DMA then reads one index a row.
    """

    axis: int

    def infer(self, table: Typed, indices: Typed) -> Spec:
        _expect_indices(table, indices, self.axis)
        return Spec(indices.shape, table.dtype)

    def compute(self, table: np.ndarray, indices: np.ndarray) -> np.ndarray:
        return table[_positions(table.shape, indices, self.axis)]


@dataclass(frozen=True)
class Scatter(Primitive):
    """The inverse of Gather on (table, indices, updates), in place if nothing else needs the table.

    With `combine`, one of `elementwise.REDUCTIONS`, updates merge with what is there; without, the last one wins.
    """

    axis: int
    combine: str | None = None

    def infer(self, table: Typed, indices: Typed, updates: Typed) -> Spec:
        _expect_indices(table, indices, self.axis)
        expect((updates.shape, updates.dtype) == (indices.shape, table.dtype), f"{updates} cannot update {table}")
        return Spec(table.shape, table.dtype)

    def compute(self, table: np.ndarray, indices: np.ndarray, updates: np.ndarray) -> np.ndarray:
        result, positions = table.copy(), _positions(table.shape, indices, self.axis)
        if self.combine is None:
            result[positions] = updates
        else:
            elementwise.REDUCTIONS[self.combine].at(result, positions, updates)
        return result


@dataclass(frozen=True)
class Require(Primitive):
    """Passes its first input on if its second, one bool, is true. Otherwise the run is refused with `message`."""

    message: str

    def infer(self, x: Typed, holds: Typed) -> Spec:
        expect(holds.dtype is DType.BOOL and math.prod(holds.shape) == 1, f"a requirement is one bool, not {holds}")
        return Spec(x.shape, x.dtype)

    def compute(self, x: np.ndarray, holds: np.ndarray) -> np.ndarray:
        expect(holds.all(), self.message)
        return x
