"""Follows a program run by run to find races, reads of unwritten memory and missing outputs, and words the fault."""

from __future__ import annotations

import itertools
import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from simaccel import limits
from simaccel.errors import ProgramError, WorkloadError
from simaccel.program import shadow as s
from simaccel.program import tables as t
from simaccel.program.commands import DRAM, Buffer, Gather, Record, Scatter
from simaccel.program.legality import given_buffers, is_placed_by_data
from simaccel.program.tables import Tables
from simaccel.program.walker import Chunk, Walker

if TYPE_CHECKING:
    from simaccel.hardware import Hardware

_FIRST_ROOM = 256  # rows of each array that grows


class Verifier:
    """Takes a program that `check_commands` has passed."""

    def __init__(self, tables: Tables, hw: Hardware, record: Record | None) -> None:
        self.program = program = tables.program
        self.tables, self.hw, self.record = tables, hw, record
        self.given = given_buffers(program, tables.buffers)
        cores = max([tables.cores, *(buffer.core + 1 for buffer in tables.buffers if buffer.core is not None)])
        engines, waiters = tables.cores * len(tables.queues), self._survey()
        segment = np.zeros((3, s.READERS + 1), np.int64)
        # Assumed scalars may leave gaps that no valid data would.
        at_first = s.FROM_THE_START if record is None and is_placed_by_data(program) else s.UNWRITTEN
        segment[1:] = (0, 0, 2, 2, at_first, 0), (2**63 - 1, 0, 0, 0, at_first, 0)
        cursor = np.zeros(s.HIGH + 1, np.int64)
        cursor[[s.ROOT, s.FREE_READER]] = 1
        self.shadow = s.Shadow(
            cursor=cursor,
            segment=segment,
            reader=np.zeros((1, s.SEEN + 1), np.int64),
            clock=np.zeros((engines, engines), np.int64),
            kept=np.zeros((0, engines + 1), np.int64),
            free_kept=np.zeros(0, np.int64),
            waiters=waiters,
            kept_row=np.zeros_like(waiters),
            use=self._uses(),
            origin=self._origins(cores),
            indices=np.array(() if record is None else record.indices, np.int64),
            axes=np.zeros((tables.rank + 2, 2), np.int64),
            newest=np.zeros(engines, np.int64),
        )

    def run(self) -> None:
        columns, queues, cursor = self.tables.columns, len(self.tables.queues), self.shadow.cursor
        for buffer in self.given:
            self._touch_whole(buffer, s.IS_WRITTEN | s.MAY_REPEAT)
        for chunk in self._walk():
            cursor[s.RUN], cursor[s.OPERAND] = 0, -1
            if fault := self._with_room(lambda chunk=chunk: s.check_runs(columns, chunk, self.shadow, queues)):  # type: ignore[misc]
                raise ProgramError(self._describe(fault, chunk))
        self.shadow.clock[0] = 2**63 - 1
        for name, buffer in self.program.outputs.items():
            if self._touch_whole(buffer, s.NEEDS_VALUE | s.MAY_REPEAT):
                raise ProgramError(f"output {name!r} is not fully written: nothing writes {self._bytes(buffer, 0)}")

    def _walk(self) -> Iterator[Chunk]:
        return iter(Walker(self.tables, scalars=None if self.record is None else self.record.scalars))

    def _survey(self) -> np.ndarray:
        """A first walk checks bounds and descriptors, and counts each run's waiters so that its clock can go."""
        waiters, runs = np.zeros(0, np.int32), 0
        for chunk in self._walk():
            runs = chunk.first + len(chunk.command)
            if runs > limits.MAX_VERIFIED_COMMANDS:
                raise WorkloadError(f"cannot verify more than {limits.MAX_VERIFIED_COMMANDS:,} commands")
            if runs > len(waiters):
                waiters = _grown(waiters, 2 * runs)
            np.add.at(waiters, chunk.wait_on, np.int32(1))
            self._check_descriptors(chunk)
        return waiters[:runs]

    def _check_descriptors(self, chunk: Chunk) -> None:
        """Ragged tiles change which axes join, so this goes run by run."""
        dma, columns = self.hw.dma, self.tables.columns
        if dma.stride_zero and (dma.dimensions is None or dma.dimensions >= self.tables.rank):
            return
        runs = np.flatnonzero((columns.command[chunk.command, t.KIND] <= t.SCATTER) & chunk.shape.all(axis=1))
        command, shape = chunk.command[runs], chunk.shape[runs]
        rows, inside = columns.command[command], shape - chunk.before[runs] - chunk.after[runs]
        source, target = columns.stride[command, 0], columns.stride[command, rows[:, t.OPERANDS] - 1]
        # An indexed transfer repeats its descriptor at each index.
        by_index = (rows[:, t.INDEXED, None] >= 0) & (columns.stride[command, min(1, self.tables.width - 1)] != 0)
        long = (shape > 1) & ~by_index
        repeats = (long & (inside > 1) & (source == 0)).any(axis=1) & (rows[:, t.READS] > 0)
        if repeats.any() and not dma.stride_zero:
            who = self.tables.commands[command[repeats.argmax()]]
            raise ProgramError(f"{who} repeats its source by a stride of 0, which the DMA of {self.hw.name} cannot do")
        strides, reaches = np.stack([source, target]), np.stack([source * inside, target * shape])
        dimensions, joining = np.zeros(len(runs), np.int64), np.full((2, len(runs)), np.nan)
        for axis in reversed(range(self.tables.rank)):
            dimensions += long[:, axis] & (joining != strides[..., axis]).any(axis=0)
            joining = np.where(long[:, axis], reaches[..., axis], joining)
        if dma.dimensions is not None and dimensions.max(initial=0) > dma.dimensions:
            who, needed = self.tables.commands[command[dimensions.argmax()]], dimensions.max()
            raise ProgramError(f"{who} has {needed} dimensions, but the DMA of {self.hw.name} has {dma.dimensions}")

    def _origins(self, cores: int) -> np.ndarray:
        sizes: dict[str, int] = defaultdict(int)
        for buffer in self.tables.buffers:
            sizes[buffer.memory] = max(sizes[buffer.memory], 8 * buffer.end)
        origin, top = np.zeros((len(self.tables.memories), cores), np.int64), 0
        for number, name in enumerate(self.tables.memories):
            private = name != DRAM and not self.hw.scratchpads[name].shared
            origin[number] = top + np.arange(cores) * sizes[name] * private
            top = int(origin[number, -1]) + sizes[name]
        return origin

    def _uses(self) -> np.ndarray:
        commands = self.tables.commands
        targets = {a.buffer for command in commands for a in command.writes}
        written = sorted((b.address, b.end) for b in targets if b is not None and b.memory == DRAM)
        starts, reach = [start for start, _ in written], [0, *itertools.accumulate((end for _, end in written), max)]
        untouched = {b for b in self.given if reach[bisect_right(starts, b.end - 1)] <= b.address}
        use: list[int] = []
        for command in commands:
            uses = [
                0 if a.buffer is None or a.buffer in untouched else s.NEEDS_VALUE | s.IS_READ for a in command.reads
            ]
            uses += [s.IS_WRITTEN] * len(command.writes)
            if isinstance(command, Gather) and self.record is None:
                uses[0] = uses[0] and s.IS_READ | s.GUESSED
                uses[-1] |= s.GUESSED
            elif isinstance(command, Scatter):
                uses[-1] |= s.MAY_REPEAT | (s.GUESSED if self.record is None else s.NEEDS_VALUE * bool(command.combine))
            use += uses + [0] * (self.tables.width - len(uses))
        return np.array(use, np.int64).reshape(-1, self.tables.width)

    def _touch_whole(self, buffer: Buffer, use: int) -> int:
        low, bits = 8 * buffer.address, math.prod(buffer.shape) * buffer.dtype.bits
        return bits and self._with_room(lambda: s.touch(self.shadow, low, low + bits, use, s.FROM_THE_START))

    def _with_room(self, step: Callable[[], int]) -> int:
        while (status := step()) == s.NO_ROOM:
            self._make_room()
        return status

    def _make_room(self) -> None:
        cursor, segment, reader, clock, kept, free_kept = self.shadow[:6]
        if not segment[cursor[s.FREE_SEGMENT], s.NEXT]:
            old = len(segment)
            if old > limits.MAX_VERIFIED_PIECES:
                raise WorkloadError(f"cannot verify memory cut into more than {limits.MAX_VERIFIED_PIECES:,} pieces")
            segment = _grown(segment, 2 * old + _FIRST_ROOM)
            segment[old:, s.NEXT] = np.append(np.arange(old + 1, len(segment)), cursor[s.FREE_SEGMENT])
            cursor[s.FREE_SEGMENT] = old
        if cursor[s.FREE_READER] + len(clock) > len(reader):
            reader = _live_readers(segment, reader)
            cursor[s.FREE_READER] = len(reader)
            reader = _grown(reader, 2 * len(reader) + len(segment) + _FIRST_ROOM * len(clock))
        if not cursor[s.FREE_CLOCKS]:
            old = len(kept)
            kept = _grown(kept, 2 * old + _FIRST_ROOM)
            free_kept, cursor[s.FREE_CLOCKS] = np.arange(old, old + len(kept)), len(kept) - old
        self.shadow = self.shadow._replace(segment=segment, reader=reader, kept=kept, free_kept=free_kept)

    def _describe(self, fault: int, chunk: Chunk) -> str:
        cursor = self.shadow.cursor
        command, core = self.tables.commands[chunk.command[cursor[s.RUN]]], int(chunk.core[cursor[s.RUN]])
        who = self._name_run(chunk.first + int(cursor[s.RUN]))
        if fault == s.BAD_RECORD:
            return f"the record lacks valid indices for {who}"
        buffer = command.operands[cursor[s.OPERAND]].buffer
        assert buffer is not None
        where = self._bytes(buffer, core)
        if fault == s.NOT_WRITTEN:
            verb = "reads" if cursor[s.OPERAND] < len(command.reads) else "accumulates onto"
            return f"read of unwritten memory: {who} {verb} {where}, which nothing has written"
        if fault == s.WRITTEN_TWICE:
            return f"race: {who} writes more than once within {where}"
        if fault == s.OVERWRITES_INPUT:
            return f"race: {who} writes {where}, which it also reads"
        earlier = self._name_run((int(cursor[s.OTHER]) >> s.ENGINE_BITS) - 1)
        verb = "reads" if cursor[s.OPERAND] < len(command.reads) else "writes"
        message = f"race: {who} {verb} {where}, which {earlier} {'reads' if fault == s.AFTER_READ else 'writes'}"
        guessed = self.record is None and (self.tables.columns.command[:, t.INDEXED] >= 0).any()
        caveat = " (without values, a gather or a scatter counts as touching its whole table)" if guessed else ""
        return f"{message}, and no wait makes it follow{caveat}"

    def _bytes(self, buffer: Buffer, core: int) -> str:
        core = core if buffer.core is None else buffer.core
        start = int(self.shadow.origin[self.tables.memories.index(buffer.memory), core]) + 8 * buffer.address
        low, high = (int(self.shadow.cursor[s.LOW]) - start) // 8, (int(self.shadow.cursor[s.HIGH]) - start - 1) // 8
        return f"bytes {low} to {high} of {buffer.name!r} (at {buffer.address + low} in {buffer.memory})"

    def _name_run(self, run: int) -> str:
        """Runs are not stored, so this walks again, counting the command's runs on the way."""
        counts = np.zeros(len(self.tables.commands), np.int64)
        for chunk in self._walk():
            np.add.at(counts, chunk.command[: run + 1 - chunk.first], 1)
            if run < chunk.first + len(chunk.command):
                break
        number = chunk.command[run - chunk.first]
        command = self.tables.commands[number]
        time = (counts[number] - 1) // len(command.cores)
        core = f" on core {chunk.core[run - chunk.first]}" if self.tables.cores > 1 else ""
        return f"{f'run {time + 1} of ' if time else ''}{command}{core}"


def _grown(array: np.ndarray, rows: int) -> np.ndarray:
    grown = np.zeros((rows, *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown


def _live_readers(segment: np.ndarray, reader: np.ndarray) -> np.ndarray:
    """Drop the readers that no segment lists, and renumber the rest."""
    live, front = np.zeros(len(reader), bool), np.append(segment[:, s.READERS], 0)
    while len(front := front[~live[front]]):
        live[front] = True
        front = reader[front, s.OLDER]
    number = np.cumsum(live) - 1
    reader = reader[live]
    reader[:, s.OLDER], reader[:, s.NEWER] = number[reader[:, s.OLDER]], 0
    segment[:, s.READERS] = number[segment[:, s.READERS]]
    return reader
