"""Groups a nest's values into stages, and gives each tile a scratchpad."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from simaccel.compiler.indexing import Axis, Form, Span
from simaccel.compiler.nest import Kind, Nest, Storage, Value, converted, mapped
from simaccel.compiler.plan import OTHERS, RESULT, SINGLE, A, B, Dim, Homes, Plan, Stage, Tile
from simaccel.compiler.weights import compress
from simaccel.hardware import Hardware
from simaccel.program.commands import DRAM, Step

_ROOM_TO_SKEW = 64  # rows of all banks, in a scratchpad that can spare a word for each row of a tile
_MOST_INPUTS = 8  # of one vector command
_VECTOR_KINDS = (Kind.MAP, Kind.REDUCE, Kind.RUNNING)


@functools.lru_cache(16)
def scratchpad_for(hardware: Hardware) -> dict[str, str]:
    """By role: the largest of a core's scratchpads that hold it, counting those that other roles took as shared."""
    chosen: dict[str, str] = {}
    for role in ("output", "input", "weight"):
        own = {name: pad for name, pad in hardware.scratchpads.items() if role in pad.holds and not pad.shared}
        taken = list(chosen.values())
        chosen[role] = max(own, key=lambda name: (-len(own[name].holds), own[name].size / (1 + taken.count(name))))
    return chosen


def is_remote(hardware: Hardware, memory: str) -> bool:
    """Whether a tensor there lies in the first core's own scratchpad, which the other cores must reach by DMA."""
    return memory != DRAM and hardware.cores > 1 and not hardware.scratchpads[memory].shared


def prepare(nest: Nest) -> None:
    """Add the moves that commands need: operands must be tiles, and a result must lie as its target does."""

    def moved(value: Value, axes: Sequence[Axis]) -> Value:
        return replace(mapped("cast", value.dtype, value), axes=list(axes))

    for value in nest.values():
        if value.kind in (Kind.CONTRACT, Kind.CUSTOM, Kind.LOAD):
            misplaced = (Kind.NUMBER, Kind.POSITION, Kind.CONTRACT)
            value.arguments = [moved(x, x.axes) if x.kind in misplaced else x for x in value.arguments]
    if nest.indices is not None and nest.indices.kind in (Kind.NUMBER, Kind.POSITION):
        nest.indices = moved(nest.indices, nest.indices.axes)
    root, indexed = nest.root, nest.indices.axes if nest.indices else ()
    written = {*nest.address.terms, *indexed, *nest.scattered_axes()}
    results = [axis for axis in nest.axes if axis in written]
    if root.kind is Kind.LOAD:
        strides = [abs(root.address.terms.get(axis, 0)) or math.inf for axis in results]
        dense = all([*span.form.terms.values()] in ([], [1]) for span in root.index.spans)
        direct = dense and strides == sorted(strides, reverse=True)
    else:
        direct = root.kind is not Kind.POSITION
    fills = root.kind is Kind.NUMBER and nest.indices is None
    if not fills and not (direct and root.axes == results and root.kind is not Kind.NUMBER):
        nest.root = moved(root, results)


def make_plan(nest: Nest, hardware: Hardware, homes: Homes, on_vector: bool = False, entire: bool = False) -> Plan:
    """`on_vector` runs the contraction on the vector unit, and `entire` loads each halo operand whole, once."""
    return _Stager(nest, hardware, homes, on_vector, entire).plan


class _Stager:
    def __init__(self, nest: Nest, hardware: Hardware, homes: Homes, on_vector: bool, entire: bool) -> None:
        self.nest, self.hardware, self.homes, self.on_vector, self.entire = nest, hardware, homes, on_vector, entire
        self.pads = scratchpad_for(hardware)
        self.values = nest.values()
        self.axes = list(nest.axes)
        # Sparse weights have an axis of their own, over those that are kept in each group.
        self.kept = {v: Axis(v.sparsity[0], whole=True) for v in self.values if v.sparsity and v.kind is Kind.CONTRACT}
        self.axes += self.kept.values()
        self.number = {axis: number for number, axis in enumerate(self.axes)}
        columns = [(axis.extent, axis.summed, axis.whole, axis.ordered) for axis in self.axes]
        extents, summed, whole, ordered = zip(*columns) if columns else [()] * 4
        self.plan = Plan(extents, summed, whole, ordered, self.number)
        self.summed = frozenset(number for axis, number in self.number.items() if axis.summed)
        self.everything = frozenset(range(len(self.axes)))
        self.tiles: dict[Value, Tile] = {}
        self.reach: dict[Tile, frozenset[int]] = defaultdict(frozenset)
        self.readers: dict[Value, list[Value]] = defaultdict(list)
        self.side: dict[Value, int] = {}
        self.role: dict[Value, str] = {}
        self.inlined: set[Value] = set()
        self._look_back()
        self.target = self._home(nest.target.home, nest.address, nest.axes, ())
        for value in self.values:
            if value not in self.inlined and value.kind is not Kind.NUMBER:
                self._stage(value)
        self._store()
        self._finish()

    def _look_back(self) -> None:
        """From the root back: which command computes each value, and which operand of a product it leads to."""
        inputs: dict[Value, int] = defaultdict(int)
        for value in reversed(self.values):
            readers = self.readers[value]
            if value.kind is Kind.MAP and len(set(readers)) == 1 and value not in (self.nest.root, self.nest.indices):
                command = readers[0]
                same_axes = {*value.axes} == {*command.axes, *command.over}
                if command.kind in _VECTOR_KINDS and same_axes and inputs[command] < _MOST_INPUTS:
                    self.inlined.add(value)
            command = readers[0] if value in self.inlined else value
            for position, argument in enumerate(value.arguments):
                self.readers[argument].append(command)
                inputs[command] += argument.kind not in (Kind.MAP, Kind.NUMBER)
                if value.kind is Kind.CONTRACT:
                    self.side[argument], self.role[argument] = (A, "input") if position == 0 else (B, "weight")
                elif value in self.side:
                    self.side.setdefault(argument, self.side[value])

    def _numbers(self, axes: Sequence[Axis]) -> tuple[int, ...]:
        return tuple(self.number[axis] for axis in axes)

    def _dense(self, axes: Sequence[Axis]) -> tuple[Dim, ...]:
        return tuple(Dim(((self.number[axis], 1),)) for axis in axes)

    def _home(self, storage: Storage, address: Form, axes: Sequence[Axis], spans: Sequence[Span]) -> Tile:
        strides = address.terms
        dims, tied = list[Dim](), set[Axis]()
        for span in spans:
            terms = span.form.terms
            tied.update(terms)
            stride = next((strides.get(axis, 0) // factor for axis, factor in terms.items()), 0)
            dims.append(
                Dim(tuple((self.number[a], f) for a, f in terms.items()), stride, span.limit, span.form.constant)
            )
        dims += [Dim(((self.number[a], 1),), strides[a]) for a in axes if strides.get(a) and a not in tied]
        dims.sort(key=lambda dim: -abs(dim.stride) or -(2**62))
        memory = self.homes(storage)
        remote = is_remote(self.hardware, memory)
        return Tile(storage.dtype, tuple(dims), memory, is_home=True, remote=remote, address=address, storage=storage)

    def _is_near(self, home: Tile, role: str | None) -> bool:
        """Whether compute commands can use a tensor where it lies."""
        pad = self.hardware.scratchpads.get(home.memory or DRAM)
        return pad is not None and not pad.shared and not home.remote and (role is None or role in pad.holds)

    def _add(self, stage: Stage) -> Tile:
        stage.reach |= frozenset(stage.axes).union(*(self.reach[tile] for tile in stage.inputs))
        reduces = bool(self.summed) and self.summed.issubset(stage.over)
        if reduces or stage.skips_first:
            stage.reach = self.everything
        stage.accumulates = stage.skips_first or (reduces and stage.carry is None)
        self.reach[stage.output] = stage.reach - self.summed if stage.accumulates else stage.reach
        self.plan.stages.append(stage)
        return stage.output

    def _stage(self, value: Value) -> None:
        if value.kind is Kind.POSITION:
            strides = value.address.terms
            dims = tuple(Dim(((self.number[axis], 1),), strides[axis]) for axis in value.axes)
            self.tiles[value] = Tile(value.dtype, dims, None, is_home=True, address=value.address, value=value)
            self.reach[self.tiles[value]] = self.tiles[value].axes
        elif value.kind is Kind.PACKED:
            if not any(reader in self.kept and reader.arguments[1] is value for reader in self.readers[value]):
                self.tiles[value] = self._load_packed(value, self.side.get(value, OTHERS), self.role.get(value))
        elif value.kind is Kind.LOAD:
            self.tiles[value] = self._load(value)
        else:
            self.tiles[value] = self._compute(value)

    def _load_packed(self, value: Value, group: int, role: str | None) -> Tile:
        # Summed axes outermost, so that a product's columns are contiguous.
        axes = value.axes if value is self.nest.root else sorted(value.axes, key=self._is_result)
        home = Tile(value.dtype, self._dense(axes), DRAM, is_home=True, storage=value.storage, value=value)
        tile = Tile(value.dtype, home.dims, self.pads[role or "weight"], group)
        return self._add(Stage("load", self._numbers(axes), [home], tile))

    def _is_result(self, axis: Axis) -> bool:
        return axis in self.nest.address.terms

    def _load(self, value: Value) -> Tile:
        assert value.storage is not None
        home, role = self._home(value.storage.home, value.address, value.axes, value.index.spans), self.role.get(value)
        home.value, lookup = value, value.index.lookup
        if lookup is None and not value.index.is_padded and self._is_near(home, role):
            self.reach[home] = home.axes
            return home
        # Axes along which only the index varies count whole rows, and so go outermost.
        rows = self._dense([axis for axis in value.axes if self.number[axis] not in home.axes])
        home = replace(home, dims=rows + home.dims)
        tile = Tile(value.dtype, home.dims, self.pads[role or "input"], self.side.get(value, OTHERS))
        if lookup is not None:
            stage = Stage("gather", self._numbers(value.axes), [home, self.tiles[value.arguments[0]]], tile)
            stage.step, stage.limit = value.address.terms.get(lookup, 0), lookup.extent
            return self._add(stage)
        tile.entire = self.entire and home.memory == DRAM and any(len(dim.terms) > 1 for dim in home.dims)
        self._add(Stage("load", () if tile.entire else self._numbers(value.axes), [home], tile, value=value))
        self.reach[tile] = tile.axes
        return tile

    def _expression(self, result: Value) -> tuple[tuple[Step, ...], list[Tile]]:
        steps: list[Step] = []
        inputs: list[Tile] = []

        @functools.cache
        def visit(value: Value) -> int:
            if value in self.tiles:
                steps.append(Step("input", value.dtype, (), len(inputs)))
                inputs.append(self.tiles[value])
            elif value.kind is Kind.NUMBER:
                steps.append(Step("constant", value.dtype, (), value.number))
            elif value.operation == "cast" and value.arguments[0].dtype is value.dtype:
                return visit(value.arguments[0])
            else:
                steps.append(Step(value.operation, value.dtype, tuple(map(visit, value.arguments))))
            return len(steps) - 1

        visit(result)
        return tuple(steps), inputs

    def _compute(self, value: Value) -> Tile:
        axes = self._numbers([axis for axis in self.axes if axis in value.axes or axis in value.over])
        over = self._numbers(value.over)
        if value.kind in _VECTOR_KINDS:
            expression, inputs = self._expression(value if value.kind is Kind.MAP else value.arguments[0])
            stage = Stage("vector", axes, inputs, self._place(value, inputs), over=over, expression=expression)
            stage.reduce = value.operation if value.kind is not Kind.MAP else None
            if value.kind is Kind.RUNNING:
                others = self._dense([axis for axis in value.axes if axis not in value.over])
                stage.carry = Tile(
                    value.dtype, others, self.pads["output"] if stage.output.is_home else stage.output.memory
                )
        elif value.kind is Kind.CUSTOM:
            inputs = [self.tiles[argument] for argument in value.arguments]
            axes = tuple(axis for axis in axes if axis not in over) + over
            stage = Stage("custom", axes, inputs, self._place(value, []), over=over, value=value)
        else:
            stage = self._contract(value, axes, over)
        if any(other.running_max is value for other in self.values):
            return self._raise_peak(stage)
        if value.running_max is not None:
            self._rescale(stage.output)
        return self._add(stage)

    def _contract(self, value: Value, axes: tuple[int, ...], over: tuple[int, ...]) -> Stage:
        a, b = value.arguments
        if value in self.kept:
            group = next(axis for axis in value.over if axis.ordered)
            axes = (*(axis for axis in axes if axis != self.number[group]), self.number[group])
            operands = [self._load_packed(part, B, "weight") for part in compress(b, group, self.kept[value])]
        else:
            operands = [self.tiles[b]]
        stage = Stage("matmul", axes, [self.tiles[a], *operands], self._place(value, []), over=over, value=value)
        if self.on_vector:
            product = mapped("mul", value.dtype, converted(a, value.dtype), converted(b, value.dtype))
            stage.expression, stage.inputs = self._expression(product)
            stage.action, stage.reduce, stage.counts_macs = "vector", "add", True
        return stage

    def _raise_peak(self, stage: Stage) -> Tile:
        """An online softmax's maximum, and the factor by which sums under the old one shrink."""
        peak, dtype = stage.output, stage.output.dtype
        self.shrink = replace(peak)
        axes, first, second = tuple(sorted(peak.axes)), Step("input", dtype), Step("input", dtype, (), 1)
        self._add(Stage("vector", axes, [peak], self.shrink, expression=(first,), skips_first=True))
        self._add(stage)
        expression = (first, second, Step("sub", dtype, (0, 1)), Step("exp", dtype, (2,)))
        self._add(Stage("vector", axes, [self.shrink, peak], self.shrink, expression=expression, skips_first=True))
        return peak

    def _rescale(self, total: Tile) -> None:
        dtype = total.dtype
        expression = (Step("input", dtype), Step("input", dtype, (), 1), Step("mul", dtype, (0, 1)))
        axes = tuple(sorted(total.axes))
        self._add(Stage("vector", axes, [total, self.shrink], total, expression=expression, skips_first=True))

    def _place(self, value: Value, inputs: Sequence[Tile]) -> Tile:
        """Where a computed value goes: its tensor's home, over an input that is no longer needed, or a new tile."""
        is_root, is_sum = value is self.nest.root, value.kind is Kind.CONTRACT
        if is_root and self.nest.indices is None and self._is_near(self.target, "output" if is_sum else None):
            return self.target
        dims = self._dense(value.axes)
        axes = frozenset(self._numbers(value.axes))
        like = next((tile for tile in inputs if tile.axes == axes and len(tile.dims) == len(dims)), None)
        if like is not None and not is_root and like.memory is not None:
            dims = tuple(Dim(((dim.terms[0][0], 1),)) for dim in like.dims if len(dim.terms) == 1) or dims
            dims = dims if len(dims) == len(axes) else self._dense(value.axes)
        role = self.role.get(value, "output" if is_root or is_sum else None)
        group = RESULT if is_root or is_sum else self.side.get(value, OTHERS)
        reach = axes.union(*(self.reach[tile] for tile in inputs))
        holders = {tile: source for source, tile in self.tiles.items() if value.kind is Kind.MAP}  # the latest of each
        for tile, source in holders.items():
            alike = tile in inputs and (tile.dtype, tile.dims, self.reach[tile]) == (value.dtype, dims, reach)
            if not alike or not self._is_spent(source, value):
                continue
            pad = self.pads[role] if role else tile.memory
            if pad == tile.memory or not any(s.output is tile and s.action == "matmul" for s in self.plan.stages):
                tile.memory, tile.group = pad, max(group, tile.group)
                return tile
        return Tile(value.dtype, dims, self.pads[role or "input"], group)

    def _is_spent(self, source: Value, reader: Value) -> bool:
        """Whether a computed tile may be overwritten by `reader`: any other reader has run, in the same loop."""
        if source.kind not in (Kind.MAP, Kind.CONTRACT) or source in self.role or source is self.nest.indices:
            return False
        tile, others = self.tiles[source], set(self.readers[source]) - {reader}
        beside = all(stage.reach == self.reach[tile] for stage in self.plan.stages if tile in stage.inputs)
        return not others or (beside and others <= self.tiles.keys() and self.summed <= self.reach[tile])

    def _store(self) -> None:
        nest, target = self.nest, self.target
        if nest.root.kind is Kind.NUMBER:
            self._add(Stage("fill", tuple(sorted(target.axes)), [], target, value=nest.root))
        elif nest.indices is not None:
            lookup = nest.index.lookup
            assert lookup is not None
            inputs = [self.tiles[nest.root], self.tiles[nest.indices]]
            stage = Stage("scatter", self._numbers(nest.root.axes), inputs, target, reduce=nest.combine)
            stage.step, stage.limit = nest.address.terms[lookup], lookup.extent
            self._add(stage)
        elif self.tiles[nest.root] is not target:
            self._add(Stage("store", self._numbers(nest.root.axes), [self.tiles[nest.root]], target))

    def _finish(self) -> None:
        plan = self.plan
        engines: dict[Tile, set[str]] = defaultdict(set)
        early: set[Tile] = set()
        for stage in reversed(plan.stages):
            feeds_sum = stage.output in early and not stage.skips_first
            stage.late = bool(self.summed) and self.summed.isdisjoint(stage.reach) and not feeds_sum
            if not stage.late:
                early.update(stage.inputs)
            for tile in (*stage.inputs, stage.output):
                engines[tile].add(stage.action)
        plan.serial = sum(stage.action == "matmul" for stage in plan.stages) > 1
        for tile, stage in plan.owners.items():
            between = plan.serial and not stage.is_load and self.reach[tile] & self.summed and tile.group != B
            if len(engines[tile]) == 1 or between:
                tile.group = SINGLE
            elif tile.group == OTHERS and not stage.late and plan.product is None:
                tile.group = A
            if stage.is_load and not stage.home.is_packed and len(tile.dims) > 1:
                self._skew(tile)

    def _skew(self, tile: Tile) -> None:
        pad = self.hardware.scratchpads[tile.memory or ""]
        transposed = any(tile in stage.inputs and stage.reads_across(tile) for stage in self.plan.stages)
        if transposed and pad.banks and pad.bandwidth < math.inf and pad.size >= _ROOM_TO_SKEW * pad.bandwidth:
            tile.skew = math.ceil(8 * pad.bandwidth / pad.banks / tile.dtype.bits)
