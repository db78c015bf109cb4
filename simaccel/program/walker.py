"""Unrolls a program, a chunk at a time, for timing, values and the verifier alike.

Every access is checked against its buffer here, so no kernel meets an address that is out of bounds.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from simaccel.errors import ProgramError, WorkloadError
from simaccel.jit import inlined, kernel
from simaccel.program import tables as t
from simaccel.program.commands import Label, Loop
from simaccel.program.tables import Code, Columns, Tables


class Chunk(NamedTuple):
    """Runs of commands in program order. A run's id is its place among all runs; a command's cores are adjacent."""

    first: int  # the id of row 0
    command: np.ndarray
    core: np.ndarray
    shape: np.ndarray  # [run, axis]; 1 past the command's rank
    before: np.ndarray  # [run, axis]: a copy's border; 0 elsewhere
    after: np.ndarray
    address: np.ndarray  # [run, operand], in bits from the start of its memory; for a position, its first value
    flag: np.ndarray  # whether it accumulates; for a copy, the id of the run whose read it shares, or its own
    weight: np.ndarray  # how many runs it stands for, where loops are shortened
    mark: np.ndarray  # 1 + a loop's number after each step of its sample, the negative of that before the first, or 0
    wait_start: np.ndarray  # run i waits for wait_on[wait_start[i] : wait_start[i + 1]]
    wait_on: np.ndarray  # ids; waits that an earlier run on the same engine has made already are left out


class Shortcut(NamedTuple):
    """Leave out a loop's rounds from `skip` up to `resume`. Each from `sample` up to `skip` stands for as many.

    It applies whenever the loop has more than `resume` rounds. If `spread`, those that stand for others are taken
    evenly from all of them.
    """

    sample: int
    skip: int
    resume: int
    step: int = 1  # rounds after which shapes and slots repeat
    spread: bool = False


class _State(NamedTuple):
    cursor: np.ndarray
    register: np.ndarray
    loop: np.ndarray  # (rounds this time, rounds ended in all, the present round, and a Shortcut)
    weight: np.ndarray  # by loop, the weight outside it; last, the present one
    latest: np.ndarray  # by command, the id of its latest run on its first core
    history: np.ndarray  # `latest` as it was when rounds ended
    waited: np.ndarray  # [engine, engine]: the last run of the second that the first has waited for
    scalars: np.ndarray
    group: np.ndarray  # by command


_PC, _NEXT_ID, _LAST_READ, _SCALARS_USED, _ROWS, _SUBJECT, _LOW, _HIGH, _OPERAND, _MARK = range(10)
_ROUNDS, _ENDED, _ROUND, _SAMPLE, _SKIP, _RESUME, _STEP, _SPREAD = range(8)
_DONE, _FULL, _AT_READ, _AT_LABEL, _OUTSIDE, _BAD_SHAPE, _BAD_MULTICAST, _ENDLESS = range(8)
_FAR = 2.0**62


@inlined
def operand_extent(columns: Columns, chunk: Chunk, run: int, operand: int, axis: int) -> int:
    """How far an operand goes along an axis: the command's extent, less a source's border or skipped weights."""
    row = columns.command[chunk.command[run]]
    if operand == 0:
        return chunk.shape[run, axis] - chunk.before[run, axis] - chunk.after[run, axis]
    if row[t.LAST_KEPT] and operand < row[t.READS] and axis == row[t.RANK] - 1:
        return row[t.LAST_KEPT]
    return chunk.shape[run, axis]


@inlined
def _value(field: np.ndarray, term: np.ndarray, register: np.ndarray, number: int) -> int:
    total = field[number, 0]
    for i in range(field[number, 1], field[number, 2]):
        total += register[term[i, 0]] * term[i, 1]
    return total


@inlined
def _derive(field: np.ndarray, term: np.ndarray, register: np.ndarray, derived: np.ndarray) -> None:
    for i in range(len(derived)):
        left, right = _value(field, term, register, derived[i, 2]), _value(field, term, register, derived[i, 3])
        if derived[i, 1] == t.MIN:
            register[derived[i, 0]] = min(left, right)
        elif derived[i, 1] == t.MAX:
            register[derived[i, 0]] = max(left, right)
        else:
            register[derived[i, 0]] = left // right if derived[i, 1] == t.DIVIDE else left % right


@inlined
def _place(columns: Columns, code: Code, state: _State, out: Chunk, run: int, first_field: int) -> int:
    """Work out a run's shape and addresses. Returns a fault, or _DONE."""
    command = out.command[run]
    row = columns.command[command]
    rank, operands = row[t.RANK], row[t.OPERANDS]
    flag_field = first_field + rank + operands
    for axis in range(out.shape.shape[1]):
        extent, before, after = 1, 0, 0
        if axis < rank:
            extent = _value(code.field, code.term, state.register, first_field + axis)
            if row[t.PADDED]:
                before = _value(code.field, code.term, state.register, flag_field + 1 + axis)
                after = _value(code.field, code.term, state.register, flag_field + 1 + rank + axis)
        if min(before, after) < 0 or max(before, after) > extent or before > extent - after:
            return _BAD_SHAPE
        out.shape[run, axis], out.before[run, axis], out.after[run, axis] = extent, before, after
    out.flag[run] = _value(code.field, code.term, state.register, flag_field)
    for operand in range(operands):
        place = columns.operand[command, operand]
        offset = _value(code.field, code.term, state.register, first_field + rank + operand)
        slot = state.loop[place[t.ROTATE], _ENDED] % place[t.DEPTH] if place[t.ROTATE] >= 0 else 0
        out.address[run, operand] = place[t.START] + slot * place[t.SLOT_BITS] + offset * place[t.BITS]
        # In floats, which cannot wrap around as a huge stride would make integers do.
        low = high = float(offset)
        touches = place[t.MEMORY] >= 0
        for axis in range(rank):
            extent = operand_extent(columns, out, run, operand, axis)
            touches = touches and extent > 0 and out.shape[run, axis] > 0
            reach = float(extent - 1) * columns.stride[command, operand, axis]
            low, high = low + min(reach, 0.0), high + max(reach, 0.0)
        if operand == row[t.INDEXED]:
            reach = float(row[t.LIMIT] - 1) * row[t.STEP]
            touches = touches and row[t.LIMIT] > 0
            low, high = low + min(reach, 0.0), high + max(reach, 0.0)
        if touches and (low < 0 or high >= place[t.SLOT_SIZE]):
            state.cursor[_OPERAND] = operand
            state.cursor[_LOW], state.cursor[_HIGH] = int(max(low, -_FAR)), int(min(high, _FAR))
            return _OUTSIDE
    return _DONE


@inlined
def _shares_read(out: Chunk, run: int, leader: int) -> bool:
    same = out.address[run, 0] == out.address[leader, 0] and out.flag[leader] == out.first + leader
    for axis in range(out.shape.shape[1]):
        same = same and out.shape[run, axis] == out.shape[leader, axis]
        same = same and out.before[run, axis] == out.before[leader, axis]
        same = same and out.after[run, axis] == out.after[leader, axis]
    return same


@inlined
def _list_waits(columns: Columns, code: Code, state: _State, out: Chunk, run: int, queues: int) -> None:
    command, core, count = out.command[run], out.core[run], out.wait_start[run]
    out.wait_start[run + 1] = count
    for axis in range(out.shape.shape[1]):
        if out.shape[run, axis] == 0:
            return
    waited = state.waited[core * queues + columns.command[command, t.QUEUE]]
    if state.cursor[_LAST_READ] > waited[-1]:
        waited[-1] = out.wait_on[count] = state.cursor[_LAST_READ]
        count += 1
    for wait in range(code.wait_start[command], code.wait_start[command + 1]):
        on, ring = columns.command[code.wait[wait, 0]], code.wait[wait, 1]
        base = state.latest[code.wait[wait, 0]]
        if ring >= 0:
            base = state.history[code.ring[ring, 3] + state.loop[code.ring[ring, 1], _ENDED] % code.ring[ring, 2]]
        low, high = on[t.FIRST_CORE], on[t.FIRST_CORE] + on[t.CORES]
        if not code.wait[wait, 2]:
            low, high = max(low, core), min(high, core + 1)
        for other in range(low, high if base >= 0 else low):
            engine, target = other * queues + on[t.QUEUE], base + other - on[t.FIRST_CORE]
            if target > waited[engine]:
                waited[engine] = out.wait_on[count] = target
                count += 1
    out.wait_start[run + 1] = count


@inlined
def _begin_round(state: _State, number: int, index: int) -> int:
    """Begin a loop's round `index`, or the one that a shortcut leads to. Returns the value of the loop's variable."""
    loop, share = state.loop[number], 1
    if loop[_SKIP] and loop[_RESUME] < loop[_ROUNDS]:
        if loop[_SAMPLE] <= index <= loop[_SKIP] and (index - loop[_SAMPLE]) % loop[_STEP] == 0:
            state.cursor[_MARK] = ~number if index == loop[_SAMPLE] else number + 1
        index = loop[_RESUME] if index == loop[_SKIP] else index
        if loop[_SAMPLE] <= index < loop[_SKIP]:
            share = (loop[_RESUME] - loop[_SAMPLE]) // (loop[_SKIP] - loop[_SAMPLE])
    loop[_ROUND], state.weight[-1] = index, state.weight[number] * share
    taken = index - loop[_SAMPLE]
    return index + loop[_SPREAD] * (taken * (share - 1) + (taken + share // 2) % share)


@kernel(_nrt=False)
def _walk(columns: Columns, code: Code, state: _State, out: Chunk, queues: int, live: bool, labels: bool) -> int:
    cursor, register, cores = state.cursor, state.register, len(state.waited) // queues
    cursor[_ROWS] = out.wait_start[0] = 0
    while cursor[_PC] < len(code.instruction):
        line = code.instruction[cursor[_PC]]
        opcode, subject, field, derived = line[0], line[1], line[2], code.derived[line[3] : line[4]]
        cursor[_SUBJECT] = subject
        if opcode == t.RUN:
            row, first = columns.command[subject], cursor[_ROWS]
            most_waits = row[t.CORES] * (1 + cores * (code.wait_start[subject + 1] - code.wait_start[subject]))
            if first + row[t.CORES] > len(out.command) or out.wait_start[first] + most_waits > len(out.wait_on):
                return _FULL
            enough = min(1024 + 3 * out.first, len(out.command) // 4)  # short at first, so that others can start
            if first > enough and state.group[subject] != state.group[out.command[first - 1]]:
                return _FULL
            for run in range(first, first + row[t.CORES]):
                register[0] = out.core[run] = row[t.FIRST_CORE] + run - first
                out.command[run], out.weight[run] = subject, state.weight[-1]
                out.mark[run], cursor[_MARK] = cursor[_MARK], 0
                _derive(code.field, code.term, register, derived)
                fault = _place(columns, code, state, out, run, field)
                if fault != _DONE:
                    return fault
                if row[t.KIND] == t.COPY:
                    leader = first + out.flag[run] - row[t.FIRST_CORE] if row[t.MULTICAST] else run
                    out.flag[run] = out.first + leader
                    if leader != run and not (first <= leader < run and _shares_read(out, run, leader)):
                        return _BAD_MULTICAST
                else:
                    out.flag[run] = out.flag[run] > 0
                if not live:
                    _list_waits(columns, code, state, out, run, queues)
            state.latest[subject] = cursor[_NEXT_ID]
            cursor[_NEXT_ID] += row[t.CORES]
            cursor[_ROWS] += row[t.CORES]
            cursor[_PC] += 1
            if row[t.KIND] == t.READ:
                cursor[_LAST_READ] = state.latest[subject]
                if live:
                    return _AT_READ
                recorded = cursor[_SCALARS_USED] < len(state.scalars)
                scalar = state.scalars[cursor[_SCALARS_USED]] if recorded else code.scalar[subject, 1]
                register[code.scalar[subject, 0]] = scalar
                cursor[_SCALARS_USED] += 1
            continue
        cursor[_PC] += 1
        if opcode == t.LABEL:
            if labels:
                return _AT_LABEL
            continue
        if opcode == t.JUMP:
            cursor[_PC] = line[5]
            continue
        _derive(code.field, code.term, register, derived)
        value = _value(code.field, code.term, register, field)
        if opcode == t.REPEAT:
            for ring in range(code.loop[subject, 1], code.loop[subject, 2]):
                place = code.ring[ring, 3] + state.loop[subject, _ENDED] % code.ring[ring, 2]
                state.history[place] = state.latest[code.ring[ring, 0]]
            state.loop[subject, _ENDED] += 1
            index = state.loop[subject, _ROUND] + 1
            state.weight[-1] = state.weight[subject]
            if value <= 0 and index < state.loop[subject, _ROUNDS]:
                register[code.loop[subject, 0]] = _begin_round(state, subject, index)
                cursor[_PC] = line[5]
            elif value <= 0 and code.loop[subject, 3]:
                return _ENDLESS
        elif value <= 0:
            cursor[_PC] = line[5]
        elif opcode == t.ENTER:
            state.loop[subject, _ROUNDS], state.weight[subject] = value, state.weight[-1]
            # A literal would compile `_begin_round` twice.
            register[code.loop[subject, 0]] = _begin_round(state, subject, np.int64(0))
    return _DONE


def _room(tables: Tables, rows: int, waits: int) -> Chunk:
    shapes = [rows, rows, *[(rows, tables.rank)] * 3, (rows, tables.width), rows]
    by_run = (np.zeros(shape, np.int64) for shape in shapes)
    return Chunk._make((0, *by_run, np.zeros(rows), *(np.zeros(n, np.int64) for n in (rows, rows + 1, waits))))


class Walker:
    """Iterate over it for chunks. They share their arrays, so each is valid until the next is taken; if `live`, until
    the one after.

    A read takes the next of `scalars`, or without them what it assumes. If `live`, no waits are listed, a chunk ends
    at each read, and the caller gives its value to `supply`. With `labels`, a chunk also ends at each label, found in
    `self.label`. With `groups`, a number for each command, chunks end between groups where they can; if not, `is_cut`.
    """

    def __init__(
        self,
        tables: Tables,
        *,
        scalars: np.ndarray | None = None,
        live: bool = False,
        labels: bool = False,
        shortcuts: Mapping[Loop, Shortcut] | None = None,
        groups: np.ndarray | None = None,
        rows: int = 4096,
    ) -> None:
        self.tables, self._live, self._labels = tables, live, labels
        self.label: Label | None = None
        self.at_read = self.is_cut = self.has_ended = False
        engines = tables.cores * len(tables.queues)
        loops = np.zeros((len(tables.loops), _SPREAD + 1), np.int64)
        for loop, shortcut in (shortcuts or {}).items():
            loops[tables.number[loop], _SAMPLE:] = shortcut
        self._state = _State(
            cursor=np.array([0, 0, -1, 0, 0, 0, 0, 0, 0, 0], np.int64),
            register=np.zeros(tables.registers, np.int64),
            loop=loops,
            weight=np.ones(len(tables.loops) + 1),
            latest=np.full(len(tables.commands), -1, np.int64),
            history=np.full(tables.code.ring[:, 2].sum(), -1, np.int64),
            waited=np.full((engines, engines + 1), -1, np.int64),
            scalars=np.zeros(0, np.int64) if scalars is None else np.array(scalars, np.int64),
            group=np.zeros(len(tables.commands), np.int64) if groups is None else groups,
        )
        rows = max(rows, tables.cores)
        most_waits = int(np.diff(tables.code.wait_start).max(initial=0))
        room = 4 * rows + tables.cores * (1 + most_waits * tables.cores)
        self._rooms = itertools.cycle(_room(tables, rows, room) for _ in range(1 + live))

    def supply(self, value: int) -> None:
        """Give the value of the read that ended the last chunk."""
        self._state.register[self.tables.code.scalar[self._state.cursor[_SUBJECT], 0]] = value

    def __iter__(self) -> Iterator[Chunk]:
        tables, cursor = self.tables, self._state.cursor
        status = _FULL
        while status != _DONE:
            out = next(self._rooms)._replace(first=int(cursor[_NEXT_ID]))
            status = _walk(tables.columns, tables.code, self._state, out, len(tables.queues), self._live, self._labels)
            if status > _AT_LABEL:
                raise self._fault(status)
            self.label = tables.labels[cursor[_SUBJECT]] if status == _AT_LABEL else None
            self.at_read, self.has_ended = status == _AT_READ, status == _DONE
            rows, group = cursor[_ROWS], self._state.group
            self.is_cut = status == _FULL and bool(group[cursor[_SUBJECT]] == group[out.command[rows - 1]])
            waits = out.wait_start[: rows + 1], out.wait_on[: out.wait_start[rows]]
            yield Chunk._make((out.first, *(column[:rows] for column in out[1:-2]), *waits))

    def _fault(self, status: int) -> Exception:
        cursor = self._state.cursor
        if status == _ENDLESS:
            return WorkloadError(f"a loop did not stop within {self._state.loop[cursor[_SUBJECT], _ROUNDS]:,} rounds")
        command = self.tables.commands[cursor[_SUBJECT]]
        if status == _BAD_SHAPE:
            return ProgramError(f"{command} has a negative extent, or a border wider than its shape")
        if status == _BAD_MULTICAST:
            return ProgramError(f"{command} shares the read of a core that does not lead, or reads other elements")
        buffer = command.operands[cursor[_OPERAND]].buffer
        assert buffer is not None
        low, high = int(cursor[_LOW]) * buffer.dtype.bits // 8, buffer.dtype.bytes(int(cursor[_HIGH]) + 1) - 1
        return ProgramError(
            f"out of bounds: {command} touches bytes {low} to {high} of {buffer.name!r}, which has {buffer.slot_bytes}"
        )
