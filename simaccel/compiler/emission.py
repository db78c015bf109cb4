"""Writes tasks as a program: buffers for storages, tile loops for nests, and reads of the flags that steer regions."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from simaccel.compiler.indexing import Axis
from simaccel.compiler.lifetimes import FirstFit
from simaccel.compiler.mapper import Mapped
from simaccel.compiler.nest import Assertion, Checkpoint, Choice, Nest, Rounds, Storage, Task, Tiled, inner_tasks
from simaccel.compiler.plan import GROUPS
from simaccel.compiler.residency import Placer
from simaccel.compiler.schedule import Schedule
from simaccel.compiler.staging import is_remote
from simaccel.compiler.tile_loops import TileLoops
from simaccel.compiler.transfers import counted_loop, cycles_of, repeat
from simaccel.errors import MappingError
from simaccel.limits import MAX_OPEN_ROUNDS
from simaccel.program.commands import DRAM, Access, Branch, Buffer, Command, Item, Label, Layer, Program, Read, flatten
from simaccel.program.expr import Index, Variable, minimum

_DRAM_ALIGNMENT = 256  # a whole number of any device's bursts


class Emitter:
    def __init__(self, placer: Placer, prefetch: bool) -> None:
        self.placer, self.prefetch = placer, prefetch
        self.hardware = placer.mapper.hardware
        self.rounds: dict[Axis, Index] = {}
        self.buffers: dict[Storage, Buffer] = {}
        self.taken = Counter[str]()
        self.layers: dict[Storage, Layer] = {}
        self.core_free = [0.0] * self.hardware.cores
        self.ready: dict[Storage, float] = {}
        self.nests = 0
        self.alone_in_loops: set[Nest] = set()
        # Intermediate tensors share the bottom of DRAM by lifetime, and all else lies above them.
        fit, self.dram_end = FirstFit(placer.lifetimes, _DRAM_ALIGNMENT), 0
        self.addresses: dict[Storage, int] = {}
        for storage in placer.lifetimes.first:
            if not storage.external and storage not in placer.places:
                self.addresses[storage], end = fit.find(storage)
                fit.take(storage, self.addresses[storage], end)
                self.dram_end = max(self.dram_end, end)

    def _unique(self, name: str) -> str:
        self.taken[name] += 1
        return name if self.taken[name] == 1 else self._unique(f"{name}.{self.taken[name]}")

    def constant(self, like: Storage, buffer: Buffer) -> Buffer:
        """Give a buffer a place in DRAM for the whole run."""
        buffer.name, buffer.role, buffer.address = self._unique(like.name), like.role, self.dram_end
        self.dram_end = buffer.end + -buffer.end % _DRAM_ALIGNMENT
        return buffer

    def buffer(self, storage: Storage) -> Buffer:
        storage = storage.home
        if storage not in self.buffers:
            shape = tuple(storage.shape[dimension] for dimension in storage.order or range(len(storage.shape)))
            buffer = self.buffers[storage] = Buffer(
                "", DRAM, 0, storage.dtype, shape, data=storage.data, role=storage.role
            )
            if storage.external:
                return self.constant(storage, buffer)
            buffer.name = self._unique(storage.name)
            buffer.memory, buffer.address = self.placer.places.get(storage) or (DRAM, self.addresses[storage])
            if is_remote(self.hardware, buffer.memory):
                buffer.core = 0
        return self.buffers[storage]

    def program(self, name: str, schedule: Schedule) -> Program:
        inputs, outputs = (
            {key: self.buffer(s) for key, s in ends.items()} for ends in (schedule.inputs, schedule.outputs)
        )
        program = Program(name, self._block(schedule.tasks), inputs, outputs)
        capacity = self.hardware.dram.capacity
        if capacity is not None and self.dram_end > capacity:
            raise MappingError(f"{name} needs {self.dram_end:,} B of DRAM, and dram.capacity is {capacity:,} B")
        return program

    def _block(self, tasks: Sequence[Task]) -> list[Item]:
        items: list[Item] = []
        for task in tasks:
            if isinstance(task, Checkpoint):
                home = task.storage.home
                access = Access(self.buffer(home), 0, tuple(home.strides))
                items.append(Label(task.tensor, home.shape, access, self.layers.get(home)))
                continue
            layer = self.placer.layers[task]
            own = self._task(task, layer)
            for command in flatten(own):
                if isinstance(command, Command) and command.layer is None:
                    command.layer = layer
            if isinstance(task, Nest | Tiled):
                self.layers[task.target.home] = layer
            items += own
        return items

    def _read(self, storage: Storage, name: str, assume: int = 0, require: str | None = None) -> Read:
        return Read(source=Access(self.buffer(storage), 0, ()), scalar=Variable(name), assume=assume, require=require)

    def _task(self, task: Task, layer: Layer) -> list[Item]:
        match task:
            case Nest():
                return self._nest(task, layer)
            case Tiled():
                layer.tiling["lowering"], copies = self._repeat(task)
                return copies
            case Assertion():
                return [self._read(task.flag, "holds", 1, task.message)]
            case Choice():
                flag = self._read(task.flag, "flag", self._estimate(task.if_true) >= self._estimate(task.if_false))
                return [flag, Branch(flag.scalar.value, self._block(task.if_true), self._block(task.if_false))]
        assert isinstance(task, Rounds)
        return self._rounds(task)

    def _estimate(self, tasks: Sequence[Task]) -> float:
        own = (self.placer.chosen[task].tiling.cycles for task in tasks if isinstance(task, Nest))
        inner = (
            max(task.limit or 1, 0) * self._estimate(task.body)
            if isinstance(task, Rounds)
            else max(self._estimate(task.if_true), self._estimate(task.if_false))
            for task in tasks
            if isinstance(task, Rounds | Choice)
        )
        repeats = (self._repeat(task)[1] for task in tasks if isinstance(task, Tiled))
        return sum(own) + sum(inner) + sum(cycles_of(copies, self.hardware) for copies in repeats)

    def _repeat(self, task: Tiled) -> tuple[str, list[Item]]:
        return repeat(self.buffer(task.source), self.buffer(task.target), self.hardware)

    def _rounds(self, task: Rounds) -> list[Item]:
        """Without values, a loop runs to its limit or, if it has none, once."""
        items: list[Item] = []
        rounds: Index = MAX_OPEN_ROUNDS if task.limit is None else task.limit
        if task.count is not None:
            count = self._read(task.count, "count", 1 if task.limit is None else task.limit)
            items.append(count)
            rounds = count.scalar.value if task.limit is None else minimum(count.scalar.value, task.limit)
        loop = counted_loop("round", rounds)
        loop.open = task.limit is None and task.count is None
        self.rounds[task.index] = loop.index.value
        if len(nests := [inner for inner in inner_tasks(task) if isinstance(inner, Nest)]) == 1:
            self.alone_in_loops.update(nests)
        loop.body = self._block(task.body)
        if task.stop is not None:
            stop = self._read(task.stop, "stop", loop.open)
            loop.body.append(stop)
            loop.until = stop.scalar.value
        loop.body += self._block(task.carry)
        return [*items, loop]

    def _first_core(self, nest: Nest, cores: int, cycles: float) -> int:
        """Layers that leave cores idle go where they can start first, so that independent ones run side by side."""
        touched = self.placer.touched[nest]
        ready = max(self.ready.get(storage, 0.0) for storage in touched)
        starts = {
            first: max(ready, *self.core_free[first : first + cores])
            for first in range(0, self.hardware.cores - cores + 1, cores)
        }
        first = min(starts, key=starts.__getitem__)
        self.ready[nest.target.home] = starts[first] + cycles
        self.core_free[first : first + cores] = [starts[first] + cycles] * cores
        return first

    def _nest(self, nest: Nest, layer: Layer) -> list[Item]:
        mapped = self.placer.chosen[nest]
        tiling, capacity = mapped.tiling, self.placer.capacity(nest)
        # Layers take the two ends of the free space in turn, so that one can load while the one before still runs.
        self.nests += 1
        high = self.prefetch and self.nests % 2 == 0
        floors = {
            pad: (room - used) // 8 * 8 * high for pad, room, used in zip(self.placer.pads, capacity, tiling.footprint)
        }
        first = self._first_core(nest, math.prod(tiling.splits), tiling.cycles)
        layer.tiling.update(_describe(mapped))
        name = self._unique(layer.name + ".tiles").removesuffix(".tiles")
        return TileLoops(mapped, self, name, first, floors).items(nest in self.alone_in_loops)


def _describe(mapped: Mapped) -> dict[str, Any]:
    """In the form that a mapping file takes."""
    plan, tiling = mapped
    groups = {tile.group for tile in plan.owners}
    described = {
        "extent": dict(zip(plan.names, plan.extents)),
        "tile": dict(zip(plan.names, tiling.sizes)),
        "order": [plan.names[axis] for axis in tiling.order],
        "stays": [name for name, stays in zip(GROUPS, tiling.stays) if stays],
        "depth": {name: depth for group, (name, depth) in enumerate(zip(GROUPS, tiling.depths)) if group in groups},
        "cores": {name: split for name, split in zip(plan.names, tiling.splits) if split > 1},
    }
    if plan.product is not None:
        described["unit"] = "vector" if plan.product.counts_macs else "matrix"
    if copies := {tile.serves for tile in plan.owners if tile.copy_of}:
        described["shared"] = [GROUPS[group] for group in sorted(copies)]
    return described
