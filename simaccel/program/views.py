"""The operands of hand-written commands: parts of buffers, cut like NumPy arrays, and formulas over them."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from simaccel.dtypes import DType, as_dtype
from simaccel.elementwise import OPERATIONS
from simaccel.errors import ProgramError, WorkloadError
from simaccel.integers import row_major
from simaccel.program.commands import Access, Buffer, Loop, Number, Step
from simaccel.program.expr import Derived, Expr, Index

Shape = tuple[Index, ...]


def structure(index: Index) -> Hashable:
    """Equal for two expressions that are written alike."""
    if not isinstance(index, Expr):
        return index
    return index.constant, frozenset(
        ((v.operation, structure(v.left), structure(v.right)) if isinstance(v, Derived) else v, factor)
        for v, factor in index.terms.items()
    )


def _operator(operation: str, swap: bool = False) -> Callable[[Formula, Any], Formula]:
    return lambda self, other: apply(operation, other, self) if swap else apply(operation, self, other)


@dataclass(frozen=True, eq=False)
class Formula:
    """What a vector command computes for each element. Nothing is converted unless `astype` says so."""

    operation: str
    dtype: DType
    arguments: tuple[Formula, ...] = ()
    value: Number = 0

    def astype(self, dtype: Any) -> Formula:
        return Formula("cast", as_dtype(dtype), (self,))

    def bitcast(self, dtype: Any) -> Formula:
        return Formula("bitcast", as_dtype(dtype), (self,))

    def __neg__(self) -> Formula:
        return apply("neg", self)

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swap=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swap=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swap=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swap=True)
    __le__, __ge__ = _operator("le"), _operator("le", swap=True)


def apply(operation: str, *arguments: Formula | Number) -> Formula:
    """One of the vector unit's operations, such as `apply("max", x, 0)`. Numbers take the type of their neighbour."""
    if operation not in OPERATIONS or len(arguments) != OPERATIONS[operation].arity:
        raise WorkloadError(f"there is no operation {operation!r} of {len(arguments)} arguments")
    typed = [argument.dtype for argument in arguments[operation == "where" :] if isinstance(argument, Formula)]
    if not typed or not all(isinstance(argument, Formula | Number) for argument in arguments):
        raise WorkloadError(f"{operation} takes buffers and plain numbers, and at least one of them needs a type")
    formulas = (a if isinstance(a, Formula) else Formula("constant", typed[0], value=a) for a in arguments)
    return Formula(operation, DType.BOOL if OPERATIONS[operation].gives_bool else typed[0], tuple(formulas))


def to_steps(results: Sequence[Formula], inputs: list[View]) -> tuple[Step, ...]:
    """The steps that compute each of `results` in turn. Views that `inputs` lacks are added to it."""
    numbers: dict[Formula, int] = {}
    steps: list[Step] = []

    def visit(formula: Formula) -> int:
        if formula not in numbers:
            arguments, value = tuple(map(visit, formula.arguments)), formula.value
            if isinstance(formula, View):
                if formula not in inputs:
                    inputs.append(formula)
                value = inputs.index(formula)
            numbers[formula] = len(steps)
            steps.append(Step(formula.operation, formula.dtype, arguments, value))
        return numbers[formula]

    if [visit(result) for result in results][-1] != len(steps) - 1:
        raise WorkloadError("the last formula is the result, so it cannot be a part of an earlier one")
    return tuple(steps)


@dataclass(frozen=True, eq=False, kw_only=True)
class View(Formula):
    """Some elements of a buffer. One made by `at` has no `shape` of its own, and takes that of its command."""

    buffer: Buffer | None
    offset: Index
    strides: tuple[int, ...]
    shape: Shape | None
    rotate: Loop | None = None

    @staticmethod
    def whole(buffer: Buffer) -> View:
        strides = tuple(row_major(buffer.shape))
        return View("input", buffer.dtype, buffer=buffer, offset=0, strides=strides, shape=buffer.shape)

    def __repr__(self) -> str:
        return f"{self.buffer.name if self.buffer else 'position'}{'' if self.shape is None else list(self.shape)}"

    @property
    def extents(self) -> Shape:
        if self.shape is None:
            raise WorkloadError(f"{self}.at(...) has no shape of its own: give the command a `shape`")
        return self.shape

    def _cut(self, offset: Index, strides: tuple[int, ...], shape: Shape | None) -> View:
        buffer, rotate = self.buffer, self.rotate
        return View("input", self.dtype, buffer=buffer, offset=offset, strides=strides, shape=shape, rotate=rotate)

    def at(self, offset: Index, strides: Sequence[int]) -> View:
        """Any affine pattern: an offset, and a stride for each axis of the command, all in elements."""
        if not isinstance(offset, Index) or not all(isinstance(stride, int) for stride in strides):
            raise WorkloadError(f"{self}.at takes an offset and a list of whole numbers")
        return self._cut(self.offset + offset, tuple(strides), None)

    def by(self, index: Expr | Loop) -> View:
        """The same elements in the slot whose turn it is: the next one with each round of a loop."""
        loop = index.loop if isinstance(index, Round) else index
        if not isinstance(loop, Loop):
            raise WorkloadError(f"{self} can take turns by a loop only, not by {index}")
        return replace(self, rotate=loop)

    def __getitem__(self, key: Any) -> View:
        """Indices, slices and None. They may hold loop indices, and unlike NumPy's they are never clamped."""
        items = list(key) if isinstance(key, tuple) else [key]
        axes = list(zip(self.extents, self.strides))
        if sum(item is not None for item in items) > len(axes):
            raise WorkloadError(f"too many indices for {self}")
        offset = self.offset
        kept: list[tuple[Index, int]] = []
        for item in items:
            if item is None:
                kept.append((1, 0))
                continue
            extent, stride = axes.pop(0)
            cut = item if isinstance(item, slice) else slice(item, item + 1)
            start, stop = cut.start or 0, extent if cut.stop is None else cut.stop
            step = 1 if cut.step is None else cut.step
            if not (isinstance(start, Index) and isinstance(stop, Index) and isinstance(step, int) and step > 0):
                raise WorkloadError(f"a slice of {self} needs whole numbers, and a step above 0")
            if any(
                isinstance(end, int) and isinstance(extent, int) and not 0 <= end <= extent for end in (start, stop)
            ):
                raise ProgramError(f"out of bounds: {start}:{stop} is outside an axis of {self}")
            offset += start * stride
            if isinstance(item, slice):
                kept.append(((stop - start + step - 1) // step, stride * step))
        kept += axes
        return self._cut(offset, tuple([s for _, s in kept]), tuple([e for e, _ in kept]))

    def transpose(self, *order: int) -> View:
        shape = self.extents
        if sorted(order) != list(range(len(shape))):
            raise WorkloadError(f"{order} does not order the axes of {self}")
        return self._cut(self.offset, tuple(self.strides[i] for i in order), tuple(shape[i] for i in order))

    @property
    def T(self) -> View:
        return self.transpose(*reversed(range(len(self.extents))))

    def reshape(self, *shape: int) -> View:
        own: Any = self.extents
        fixed = all(isinstance(extent, int) and extent >= 0 for extent in (*own, *shape))
        if not fixed or math.prod(own) != math.prod(shape) or self.strides != tuple(row_major(own)):
            raise WorkloadError(f"cannot reshape {self} to {list(shape)}: it must be contiguous, and as large")
        return self._cut(self.offset, tuple(row_major(shape)), shape)

    def over(self, shape: Shape) -> Access:
        """As an operand of a command of `shape`, broadcast as in NumPy."""
        if self.shape is None or self.shape == shape:
            return Access(self.buffer, self.offset, self.strides, self.rotate)
        extra = len(shape) - len(self.shape)
        if extra < 0 or any(own != 1 and structure(own) != structure(e) for own, e in zip(self.shape, shape[extra:])):
            raise WorkloadError(f"{self} does not fit the shape {list(shape)}")
        strides = (0 if own == 1 and e != 1 else s for own, e, s in zip(self.shape, shape[extra:], self.strides))
        return Access(self.buffer, self.offset, (0,) * extra + tuple(strides), self.rotate)


POSITION = View("input", DType.INT64, buffer=None, offset=0, strides=(), shape=None)  # `at` makes it count


class Round(Expr):
    """A loop's index, which knows its loop."""

    __slots__ = ("loop",)

    def __init__(self, loop: Loop) -> None:
        super().__init__(0, {loop.index: 1})
        self.loop = loop


def broadcast(*views: View) -> Shape:
    """The shape that views stretch to, if they fit at all: `View.over` checks that."""
    shapes = [view.extents for view in views]
    rank = max(map(len, shapes))
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes))
    return tuple(next((extent for extent in column if extent != 1), 1) for column in columns)
