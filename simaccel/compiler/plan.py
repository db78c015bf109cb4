"""A nest as stages, each one command a tile, and the tiles that pass between them. Tile sizes are still open."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from simaccel.compiler.indexing import Axis, Form
from simaccel.compiler.nest import Storage, Value
from simaccel.dtypes import DType
from simaccel.program.commands import Step

GROUPS = ("a", "b", "others", "result")  # tiles that are buffered alike
A, B, OTHERS, RESULT = range(len(GROUPS))
SINGLE = -1  # a tile that one engine has to itself needs one slot
Sizes = Sequence[Any] | np.ndarray  # for each axis, a number or an array over candidates
TRANSFERS = ("load", "gather", "store", "scatter", "fill")


class Dim(NamedTuple):
    """A dimension of a tile. Several axes move along one of a halo; outside 0 to `limit` lies padding."""

    terms: tuple[tuple[int, int], ...]  # (axis, factor)
    stride: int = 0  # in the tensor that it is cut from
    limit: int | None = None
    first: int = 0  # its position when all axes are at 0

    def extent(self, sizes: Sizes) -> Any:
        if len(self.terms) == 1 and self.terms[0][1] == 1:
            return sizes[self.terms[0][0]]
        steps = [(abs(factor), sizes[axis]) for axis, factor in self.terms]
        return sum((size if step == 1 else step * size for step, size in steps), 1 - sum(step for step, _ in steps))


@dataclass(eq=False)
class Tile:
    """A block of elements: in a buffer of its own or, if `is_home`, where its tensor lies."""

    dtype: DType
    dims: tuple[Dim, ...]  # outermost first
    memory: str | None  # None for positions, which need none
    group: int = SINGLE
    is_home: bool = False
    remote: bool = False  # in one core's scratchpad, for all cores
    entire: bool = False  # holds the whole operand at once, whatever the tile sizes
    copy_of: Tile | None = None  # for a copy of a whole tensor in a shared scratchpad: its home, and
    serves: int = SINGLE  # the group that reads it
    mirror: Tile | None = None  # for a home: such a copy, which is read in its place
    skew: int = 0  # unused elements after each row, so that a column lies in many banks
    address: Form = Form()  # of a home
    storage: Storage | None = None
    value: Value | None = None

    @functools.cached_property
    def axes(self) -> frozenset[int]:
        return frozenset(axis for dim in self.dims for axis, _ in dim.terms)

    def shape(self, sizes: Sizes) -> list[Any]:
        """Of its buffer."""
        extents = [dim.extent(sizes) for dim in self.dims]
        return [*extents[:-1], extents[-1] + self.skew] if self.skew else extents

    @property
    def is_packed(self) -> bool:
        return self.is_home and self.value is not None and self.value.data is not None


@dataclass(eq=False)
class Stage:
    action: str  # one of TRANSFERS, "matmul", "vector" or "custom"
    axes: tuple[int, ...]  # of its command
    inputs: list[Tile]
    output: Tile
    reach: frozenset[int] = frozenset()  # the axes whose loops it runs inside
    late: bool = False  # it follows the tiled reduction
    over: tuple[int, ...] = ()
    expression: tuple[Step, ...] = ()
    reduce: str | None = None
    carry: Tile | None = None  # a running reduction's total so far
    counts_macs: bool = False
    accumulates: bool = False  # its output lasts through all rounds of the tiled reduction
    skips_first: bool = False  # it has nothing to do in a reduction's first round
    value: Value | None = None
    step: int = 0  # for a gather or a scatter, as in the command
    limit: int = 0

    @property
    def is_load(self) -> bool:
        return self.action in ("load", "gather")

    @property
    def home(self) -> Tile:
        """The far side of a transfer."""
        return self.inputs[0] if self.is_load else self.output

    def reads_across(self, tile: Tile) -> bool:
        """Whether the vector unit's lanes lie along another axis than an operand's rows do."""
        if self.action != "vector" or self.over or not self.output.dims:
            return False
        return self.lane in tile.axes and tile.dims[-1].terms[:1] != ((self.lane, 1),)

    @property
    def lane(self) -> int:
        return self.output.dims[-1].terms[0][0]

    @property
    def operations(self) -> list[tuple[str, DType]]:
        """What the vector unit is charged for."""
        if self.counts_macs:
            return [("mac", self.inputs[0].dtype)]
        return [(step.operation, step.dtype) for step in self.expression if step.operation not in ("input", "constant")]


@dataclass(eq=False)
class Plan:
    extents: tuple[int, ...]
    summed: tuple[bool, ...]
    whole: tuple[bool, ...]
    ordered: tuple[bool, ...]
    numbers: dict[Axis, int]
    stages: list[Stage] = field(default_factory=list)
    serial: bool = False  # the matrix unit waits for the vector unit, and that for it, in every round

    @functools.cached_property
    def owners(self) -> dict[Tile, Stage]:
        """Each tile with a buffer of its own, and the first stage that writes it."""
        owners: dict[Tile, Stage] = {}
        for stage in self.stages:
            for tile in (stage.output, stage.carry):
                if tile is not None and not tile.is_home:
                    owners.setdefault(tile, stage)
        return owners

    @functools.cached_property
    def product(self) -> Stage | None:
        """The contraction that the nest is built around."""
        return next((s for s in reversed(self.stages) if s.action == "matmul" or s.counts_macs), None)

    def classes(self, stage: Stage) -> list[list[int]]:
        """A contraction's batch, row, column and summed axes."""
        classes: list[list[int]] = [[], [], [], []]
        a, b = stage.inputs[0].axes, stage.inputs[1].axes
        for axis in stage.axes:
            classes[3 if axis in stage.over else 1 if axis not in b else 2 if axis not in a else 0].append(axis)
        return classes

    @functools.cached_property
    def names(self) -> list[str]:
        """What results and mapping files call the axes: b, m, n and k in a product, x and r elsewhere."""
        letters = ["r" if summed or whole else "x" for summed, whole in zip(self.summed, self.whole)]
        for letter, axes in zip("bmnk", self.classes(self.product) if self.product else ()):
            for axis in axes:
                letters[axis] = letter
        return [x + str(letters[:axis].count(x)) * (letters.count(x) > 1) for axis, x in enumerate(letters)]

    @property
    def work(self) -> tuple[object, ...]:
        """Equal for plans that do the same in the same loops, wherever their tensors lie. Epilogues may differ."""
        main = [self.product] if self.product else [s for s in self.stages if s.action not in TRANSFERS] or self.stages
        operands = [(s.action, tile.dtype, *(dim.terms for dim in tile.dims)) for s in main for tile in s.inputs]
        whole_operands = [tile.serves for tile in self.owners if tile.entire]
        return self.extents, self.summed, self.whole, self.ordered, *operands, *whole_operands

    @functools.cached_property
    def key(self) -> tuple[object, ...]:
        """Equal for plans that map alike."""
        numbers: dict[Tile, int] = {}

        def tile(t: Tile) -> tuple[object, ...]:
            flags = (
                t.is_home,
                t.is_packed,
                t.remote,
                t.entire,
                t.copy_of and t.copy_of.storage and t.copy_of.storage.nbytes,
            )
            return numbers.setdefault(t, len(numbers)), t.dtype, t.dims, t.memory, t.group, flags

        def stage(s: Stage) -> tuple[object, ...]:
            detail = s.value and (s.value.sparsity, s.value.operation)
            work = (s.action, s.axes, s.over, s.reach, s.late, s.reduce, s.step, detail, *s.operations)
            return *work, *map(tile, [*s.inputs, s.output])

        return self.extents, self.summed, self.whole, self.ordered, *map(stage, self.stages)


class Tiling(NamedTuple):
    """What the mapper decides. The first three hold an entry for each axis, the next two for each of GROUPS."""

    sizes: tuple[int, ...]
    splits: tuple[int, ...]  # among cores
    order: tuple[int, ...]  # of the loops, outermost first
    stays: tuple[bool, ...]  # tiles are kept from the first pass of a loop that would load them again
    depths: tuple[int, ...]
    cycles: float
    score: float
    memory: float  # the cycles for which DRAM is busy
    footprint: tuple[int, ...]  # bytes of each scratchpad


Homes = Callable[[Storage], str]
