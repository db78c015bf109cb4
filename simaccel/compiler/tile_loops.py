"""Writes one mapped nest as rolled loops of commands."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from simaccel.compiler.indexing import Axis
from simaccel.compiler.mapper import Mapped
from simaccel.compiler.nest import Storage
from simaccel.compiler.packing import pack
from simaccel.compiler.plan import SINGLE, TRANSFERS, Dim, Stage, Tile
from simaccel.compiler.ranking import placement
from simaccel.compiler.transfers import counted_loop, legalized
from simaccel.errors import MappingError
from simaccel.hardware import Hardware
from simaccel.integers import ceil_div, row_major
from simaccel.limits import MAX_WAIT_DISTANCE
from simaccel.program import commands as c
from simaccel.program.commands import Access, Buffer, Command, Item, Loop
from simaccel.program.expr import CORE, Index, bounds, maximum, minimum


class Memories(Protocol):
    """What a nest needs of the program around it."""

    hardware: Hardware
    rounds: dict[Axis, Index]
    prefetch: bool

    def buffer(self, storage: Storage) -> Buffer: ...

    def constant(self, like: Storage, buffer: Buffer) -> Buffer: ...


def _present(*sizes: Index) -> Index:
    """1 if all sizes are above 0, else 0."""
    return functools.reduce(minimum, (1, *sizes))


def _gated(extent: Index, gate: Index) -> Index:
    return extent if gate == 1 else minimum(extent, gate * bounds(extent)[1])


class TileLoops:
    def __init__(self, mapped: Mapped, memories: Memories, name: str, first_core: int, floors: dict[str, int]) -> None:
        """Tiles are put in each scratchpad from its address in `floors` up."""
        self.plan, self.tiling = plan, tiling = mapped
        self.memories, self.name = memories, name
        self.cores = range(first_core, first_core + math.prod(tiling.splits))
        self.counts = [ceil_div(extent, size) for extent, size in zip(plan.extents, tiling.sizes)]
        trips = [ceil_div(count, split) for count, split in zip(self.counts, tiling.splits)]
        self.loops = {axis: counted_loop(plan.names[axis], trips[axis]) for axis in tiling.order if trips[axis] > 1}
        self.round: list[Index] = [self.loops[a].index.value if a in self.loops else 0 for a in range(len(trips))]
        self.core_steps = row_major(tiling.splits)
        self.coordinate = [
            (CORE.value - first_core) // step % split if split > 1 else 0
            for step, split in zip(self.core_steps, tiling.splits)
        ]
        self.number = [i * split + own for i, split, own in zip(self.round, tiling.splits, self.coordinate)]
        self.start = [number * size for number, size in zip(self.number, tiling.sizes)]
        self.size = [
            maximum(minimum(size, extent - start), 0)
            for size, extent, start in zip(tiling.sizes, plan.extents, self.start)
        ]
        self.sum_round = sum((self.round[axis] for axis in self.loops if plan.summed[axis]), 0)
        self._order, self._trips = np.array(tiling.order, np.int64), np.array(trips, np.int64)
        self.results = frozenset(axis for axis in range(len(trips)) if not plan.summed[axis])
        self.slots: dict[Tile, tuple[Buffer, Loop | None]] = {}
        self.originals: dict[Tile, Buffer] = {}  # what the copies in a shared scratchpad are copies of
        self._packing = functools.cache(functools.partial(pack, plan=plan, tiling=tiling, hardware=memories.hardware))
        # Widest elements first, so that every tile is aligned with no gaps.
        for number, (tile, stage) in enumerate(sorted(plan.owners.items(), key=lambda owned: -owned[0].dtype.bits)):
            self._allocate(tile, stage, f"{name}.tile{number}", floors)

    def _placement(self, axes: frozenset[int]) -> tuple[int, int, int, int]:
        return placement(self._order, self._trips, sum(1 << axis for axis in axes))

    def _loop_at(self, level: int) -> Loop | None:
        return self.loops[self.tiling.order[level]] if level >= 0 else None

    def _passes(self, stage: Stage) -> list[int]:
        """The axes of the loop over which a load's tiles stay."""
        stays = stage.action == "load" and not stage.output.entire and self.tiling.stays[stage.output.group]
        again = self._placement(stage.reach)[3] if stays else 0
        return [axis for axis in self.loops if again >> axis & 1]

    def _allocate(self, tile: Tile, stage: Stage, name: str, floors: dict[str, int]) -> None:
        level, _, slots, _ = self._placement(self.results if stage.accumulates else stage.reach)
        depth = (
            slots if self._passes(stage) else 1 if tile.group == SINGLE or level < 0 else self.tiling.depths[tile.group]
        )
        if depth > MAX_WAIT_DISTANCE:
            raise MappingError(
                f"layer {self.name!r}: {depth:,} tiles would stay, and the limit is {MAX_WAIT_DISTANCE:,}"
            )
        shape = tuple(tile.shape(self.plan.extents if tile.entire else self.tiling.sizes))
        if tile.copy_of is not None:
            self.originals[tile] = self._original(tile.copy_of)
            shape = self.originals[tile].shape
        assert tile.memory is not None
        buffer = Buffer(name, tile.memory, floors[tile.memory], tile.dtype, shape, depth)
        floors[tile.memory] = buffer.end
        self.slots[tile] = buffer, self._loop_at(level) if depth > 1 else None

    def _promise(self) -> c.TileNest | None:
        """None if its tiles of results depend on each other, or may share a byte."""
        stages = self.plan.stages
        target = stages[-1].output
        in_place = any(t is not target and t.storage is target.storage for stage in stages for t in stage.inputs)
        if in_place or target.dtype.bits % 8 or any(stage.carry or stage.action == "scatter" for stage in stages):
            return None
        return c.TileNest(tuple(buffer for tile, (buffer, _) in self.slots.items() if not tile.copy_of))

    def items(self, is_repeated: bool) -> list[Item]:
        """It `is_repeated` if it may run twice with no command between."""
        nest = None if is_repeated else self._promise()
        early: dict[Loop | None, list[Item]] = {loop: [] for loop in (None, *self.loops.values())}
        late: dict[Loop | None, list[Item]] = {loop: [] for loop in early}
        last_result = self._loop_at(self._placement(self.results)[0])
        # Weights go first: they don't wait for the layer before, and so arrive while it finishes.
        loads = [stage for stage in self.plan.stages if stage.action == "load" and not stage.late]
        loads.sort(key=lambda stage: stage.home.is_packed != self.memories.prefetch)
        # A load with one slot waits for the step before, and would hold up any behind it.
        loads.sort(key=lambda stage: (not stage.output.copy_of, self.slots[stage.output][0].depth == 1))
        for stage in dict.fromkeys(loads + self.plan.stages):
            level = self._placement(stage.reach)[0]
            loop, command = self._loop_at(level), self._command(stage, level)
            command.cores, command.nest = (self.cores[:1], None) if stage.output.copy_of else (self.cores, nest)
            item = legalized(command, self.memories.hardware) if isinstance(command, c.Transfer) else command
            (late if stage.late and loop is last_result else early)[loop].append(item)
        inner: list[Item] = []
        for loop in reversed(self.loops.values()):
            loop.body = early[loop] + inner + late[loop]
            inner = [loop]
        return early[None] + inner + late[None]

    def _gate(self, stage: Stage, level: int) -> Index:
        """0 where a stage has nothing to do although its own extents are not 0."""
        outer = self.tiling.order[: level + 1]
        shared = stage.action == "load" and self.memories.hardware.multicast
        gates = [
            self.size[axis] for axis in outer if self.tiling.splits[axis] > 1 and (axis in stage.axes or not shared)
        ]
        if passes := self._passes(stage):
            gates.append(maximum(1 - sum(self.round[axis] for axis in passes), 0))
        return _present(*gates, *[self.sum_round] * stage.skips_first)

    def _access(self, tile: Tile, axes: Sequence[int]) -> Access:
        """A tile as a compute command sees it."""
        strides = dict.fromkeys(axes, 0)
        if tile.is_home:
            buffer = None if tile.storage is None else self.memories.buffer(tile.storage)
            rotate, steps = None, [dim.stride for dim in tile.dims]
        else:
            buffer, rotate = self.slots[tile]
            steps = row_major(buffer.shape)
        offset = self._base(tile)
        for dim, step in zip(tile.dims, steps):
            for axis, factor in dim.terms:
                strides[axis] = factor * step
                if tile.is_home or tile.entire:
                    offset += self.start[axis] * (factor * step)
                if factor < 0 and not tile.is_home:
                    offset += ((self.plan.extents if tile.entire else self.size)[axis] - 1) * (-factor * step)
        return Access(buffer, offset, tuple(strides[axis] for axis in axes), rotate)

    def _base(self, tile: Tile) -> Index:
        terms = tile.address.terms.items()
        return tile.address.constant + sum(self.memories.rounds[axis] * f for axis, f in terms if axis.counts_rounds)

    def _command(self, stage: Stage, level: int) -> Command:
        gate = self._gate(stage, level)
        if stage.action == "load":
            return self._load(stage, gate)
        # An extra axis of extent 1 or 0 switches the command on and off.
        axes = (-1, *stage.axes) if gate != 1 and (stage.skips_first or not stage.axes) else stage.axes
        if stage.action == "custom" and not stage.over:
            axes = (*axes, -2)
        shape = [self.size[axis] if axis >= 0 else 1 for axis in axes]
        if gate != 1:
            shape[0] = _gated(shape[0], gate)
        inputs = [self._access(tile, self._operand_axes(stage, tile, axes)) for tile in stage.inputs]
        common: dict[str, Any] = {"shape": tuple(shape), "target": self._access(stage.carry or stage.output, axes)}
        accumulate = self.sum_round if stage.carry or (stage.accumulates and not stage.skips_first) else 0
        value = stage.value
        if stage.action in TRANSFERS:
            return self._transfer(stage, inputs, common)
        if stage.action == "vector":
            running = self._access(stage.output, axes) if stage.carry else None
            common |= {"reduce": stage.reduce, "accumulate": accumulate, "running": running}
            return c.Vector(inputs=tuple(inputs), expression=stage.expression, counts_macs=stage.counts_macs, **common)
        assert value is not None
        if stage.action == "custom":
            common |= {"unit": value.unit, "operator": value.operation, "parameters": value.parameters}
            return c.Custom(inputs=tuple(inputs), **common)
        a, b, *positions = inputs
        common |= {"sparsity": value.sparsity, "positions": positions[0] if positions else None}
        return c.Matmul(a=a, b=b, accumulate=accumulate, **common)

    def _operand_axes(self, stage: Stage, tile: Tile, axes: tuple[int, ...]) -> tuple[int, ...]:
        """Sparse weights run along an axis of their own in place of the last."""
        own = tile.axes.difference(axes)
        return (*axes[:-1], *own) if own and stage.action == "matmul" else axes

    def _transfer(self, stage: Stage, inputs: list[Access], common: dict[str, Any]) -> Command:
        if stage.action == "fill":
            assert stage.value is not None
            return c.Fill(value=stage.value.number, store=True, **common)
        if stage.action == "store":
            return c.Copy(source=inputs[0], store=True, **common)
        common |= {"source": inputs[0], "indices": inputs[1], "step": stage.step, "limit": stage.limit}
        return c.Gather(**common) if stage.is_load else c.Scatter(combine=stage.reduce, store=True, **common)

    def _load(self, stage: Stage, gate: Index) -> c.Copy:
        home, tile = stage.home, stage.output
        buffer, rotate = self.slots[tile]
        if tile.copy_of is not None:
            source, target = (Access(whole, 0, (1,)) for whole in (self.originals[tile], buffer))
            return c.Copy(shape=(math.prod(buffer.shape),), source=source, target=target)
        sizes: Sequence[Index] = self.plan.extents if tile.entire else self.size
        starts: Sequence[Index] = [0] * len(sizes) if tile.entire else self.start
        dims, steps = [*home.dims], row_major(buffer.shape)
        if not dims:
            dims, steps = [Dim(())], [1]
        shape, before, after = list[Index](), list[Index](), list[Index]()
        offset = self._base(home)
        for dim in dims:
            extent = maximum(dim.extent(sizes), 0)
            extent = extent if shape else _gated(extent, gate)
            low = sum((f * (starts[axis] if f > 0 else starts[axis] + sizes[axis] - 1) for axis, f in dim.terms), 0)
            above: Index = 0
            under: Index = 0
            if dim.limit is not None:
                under = minimum(maximum(-dim.first - low, 0), extent)
                above = minimum(maximum(low + extent + (dim.first - dim.limit), 0), maximum(extent - under, 0))
            offset += (low + under) * dim.stride
            shape.append(extent)
            before.append(under)
            after.append(above)
        whole = self.slots[home.mirror][0] if home.mirror else self._original(home)
        source = Access(whole, offset, tuple(dim.stride for dim in dims))
        if home.is_packed:
            between = self._packing(home).steps.items()
            source = Access(whole, sum((self.number[axis] * step for axis, step in between), 0), tuple(steps))
        copy = c.Copy(shape=tuple(shape), source=source, target=Access(buffer, 0, tuple(steps), rotate), store=False)
        if stage.value is not None and stage.value.index.is_padded:
            copy.before, copy.after, copy.value = tuple(before), tuple(after), stage.value.index.border
        others = [axis for axis, split in enumerate(self.tiling.splits) if split > 1 and axis not in stage.axes]
        if others and self.memories.hardware.multicast:
            copy.multicast = CORE.value - sum(self.coordinate[axis] * self.core_steps[axis] for axis in others)
        return copy

    def _original(self, home: Tile) -> Buffer:
        assert home.storage is not None
        if not home.is_packed:
            return self.memories.buffer(home.storage)
        _, shape, data = self._packing(home)
        return self.memories.constant(home.storage, Buffer("", c.DRAM, 0, home.dtype, shape, data=data))
