"""A program by column, in NumPy arrays, for the kernels that walk, time, execute and verify it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simaccel.dtypes import DType
from simaccel.errors import ProgramError
from simaccel.program.commands import (
    DRAM,
    Branch,
    Command,
    Copy,
    Gather,
    Indexed,
    Item,
    Label,
    Loop,
    Matmul,
    Program,
    Read,
    flatten,
)
from simaccel.program.expr import CORE, Derived, Expr, Index, Variable

KINDS = ("copy", "fill", "gather", "scatter", "matmul", "vector", "custom", "read")
COPY, FILL, GATHER, SCATTER, MATMUL, VECTOR, CUSTOM, READ = range(len(KINDS))

# Columns of `Columns.command`. READS counts the operands that come first and are only read.
KIND, QUEUE, RANK, READS, OPERANDS, FIRST_CORE, CORES, PADDED, MULTICAST, STEP, LIMIT, INDEXED, LAST_KEPT = range(13)
# Columns of `Columns.operand`. MEMORY is -1 for a position, OWNER -1 for the running core's own scratchpad, and
# ROTATE -1 for a fixed slot. START is in bits, and SLOT_SIZE in elements.
MEMORY, OWNER, DTYPE, BITS, START, SLOT_BITS, SLOT_SIZE, DEPTH, ROTATE, BUFFER = range(10)
# Instructions of the walker: (opcode, subject, first field, first derived, end of derived, jump).
RUN, ENTER, REPEAT, TEST, JUMP, LABEL = range(6)
DERIVATIONS = ("min", "max", "//", "%")
MIN, MAX, DIVIDE, MODULO = range(4)


class Columns(NamedTuple):
    """What does not change from one run of a command to the next. Operands are in the order of `Command.operands`."""

    command: np.ndarray  # [command, column]
    operand: np.ndarray  # [command, operand, column]
    stride: np.ndarray  # [command, operand, axis], in elements; 0 past the command's rank


class Code(NamedTuple):
    """The control structure and its expressions, for the walker alone."""

    instruction: np.ndarray
    field: np.ndarray  # (constant, first term, end of terms)
    term: np.ndarray  # (register, factor)
    derived: np.ndarray  # (register, derivation, left field, right field)
    loop: np.ndarray  # (register, first ring, end of rings, is open)
    wait_start: np.ndarray  # by command
    wait: np.ndarray  # (command waited on, ring or -1, all cores)
    ring: np.ndarray  # (command waited on, loop, distance, start in the history)
    scalar: np.ndarray  # by command: (register, assumed value)


def _table(rows: Sequence[Sequence[int]] | Sequence[int], *shape: int) -> np.ndarray:
    try:
        return np.array(rows, np.int64).reshape(-1, *shape)
    except OverflowError:
        raise ProgramError("an address or a count does not fit in 64 bits") from None


class Tables:
    """Numbers a program's commands, buffers, memories, queues and loops. Build it anew after changing the program."""

    def __init__(self, program: Program) -> None:
        items = list(flatten(program.body))
        self.program = program
        self.commands = [item for item in items if isinstance(item, Command)]
        self.loops = [item for item in items if isinstance(item, Loop)]
        self.labels = [item for item in items if isinstance(item, Label)]
        self.buffers = program.buffers()
        self.memories = list(dict.fromkeys([DRAM, *(buffer.memory for buffer in self.buffers)]))
        self.queues = list(dict.fromkeys(["load", "store", "matrix", "vector", *(c.queue for c in self.commands)]))
        self.cores = max((command.cores.stop for command in self.commands), default=1)
        self.rank = max((len(command.shape) for command in self.commands), default=0) or 1
        self.width = max((len(command.operands) for command in self.commands), default=1)
        groups = (self.commands, self.loops, self.labels, self.buffers)
        self.number: dict[object, int] = {thing: number for group in groups for number, thing in enumerate(group)}
        self.columns = self._columns()
        assembler = _Assembler(self)
        self.code = assembler.code()
        self.registers = len(assembler.registers)

    @property
    def is_steered(self) -> bool:
        """Whether the scalar of some read decides anything. An assertion's need not."""
        reads = self.columns.command[:, KIND] == READ
        return not set(self.code.scalar[reads, 0].tolist()).isdisjoint(self.code.term[:, 0].tolist())

    def _columns(self) -> Columns:
        places = {
            b: (
                self.memories.index(b.memory),
                -1 if b.core is None else b.core,
                b.dtype.code,
                b.dtype.bits,
                8 * b.address,
                8 * b.slot_bytes,
                math.prod(b.shape),
                b.depth,
            )
            for b in self.buffers
        }
        position = (-1, -1, DType.INT64.code, 1, 0, 0, 0, 1, -1, -1)
        commands, operands, strides = [], [], []
        for command in self.commands:
            commands.append(self._command_row(command))
            for access in command.operands:
                if len(access.strides) != len(command.shape):
                    raise ProgramError(f"{command} has {len(command.shape)} axes but strides {access.strides}")
                rotate = -1 if access.rotate is None else self.number[access.rotate]
                buffer = access.buffer
                operands.append(position if buffer is None else (*places[buffer], rotate, self.number[buffer]))
                strides.append(access.strides + (0,) * (self.rank - len(access.strides)))
            unused = self.width - len(command.operands)
            operands += [position] * unused
            strides += [(0,) * self.rank] * unused
        return Columns(
            _table(commands, LAST_KEPT + 1),
            _table(operands, self.width, BUFFER + 1),
            _table(strides, self.width, self.rank),
        )

    def _command_row(self, command: Command) -> tuple[int, ...]:
        copy = command if isinstance(command, Copy) else None
        indexing = (0, 0, -1)
        if isinstance(command, Indexed):
            indexing = (command.step, command.limit, 0 if isinstance(command, Gather) else 2)
        return (
            KINDS.index(command.kind),
            self.queues.index(command.queue),
            len(command.shape),
            len(command.reads),
            len(command.operands),
            command.cores.start,
            len(command.cores),
            bool(copy and (copy.before or copy.after)),
            bool(copy and copy.multicast is not None),
            *indexing,
            command.sparsity[0] if isinstance(command, Matmul) and command.sparsity else 0,
        )


class _Assembler:
    def __init__(self, tables: Tables) -> None:
        self.tables = tables
        self.registers: dict[Variable | Derived, int] = {CORE: 0}
        self.instructions: list[list[int]] = []
        self.fields: list[tuple[int, int, int]] = []
        self.terms: list[tuple[int, int]] = []
        self.derived: list[tuple[int, int, int, int]] = []
        self._block(tables.program.body)

    def code(self) -> Code:
        number, commands = self.tables.number, self.tables.commands
        rings: dict[Loop, dict[tuple[int, int], int]] = {loop: {} for loop in self.tables.loops}
        for command in commands:
            for wait in command.waits:
                if wait.on not in number or (wait.loop is not None and (wait.loop not in rings or wait.distance < 1)):
                    raise ProgramError(f"{command} waits for a run of {wait.on} that the program does not have")
                if wait.loop is not None:
                    rings[wait.loop][number[wait.on], wait.distance] = -1
        loop_rows, history = [], 0
        ring_rows: list[tuple[int, ...]] = []
        for loop, own in rings.items():
            loop_rows.append((self._register(loop.index), len(ring_rows), len(ring_rows) + len(own), loop.open))
            for on, distance in own:
                own[on, distance] = len(ring_rows)
                ring_rows.append((on, number[loop], distance, history))
                history += distance
        waits = [
            (number[w.on], -1 if w.loop is None else rings[w.loop][number[w.on], w.distance], w.all_cores)
            for command in commands
            for w in command.waits
        ]
        scalars = [(self._register(c.scalar), c.assume) if isinstance(c, Read) else (0, 0) for c in commands]
        return Code(
            _table(self.instructions, 6),
            _table(self.fields, 3),
            _table(self.terms, 2),
            _table(self.derived, 4),
            _table(loop_rows, 4),
            np.cumsum([0, *(len(command.waits) for command in commands)], dtype=np.int64),
            _table(waits, 3),
            _table(ring_rows, 4),
            _table(scalars, 2),
        )

    def _register(self, variable: Variable | Derived) -> int:
        return self.registers.setdefault(variable, len(self.registers))

    def _field(self, index: Index) -> int:
        first = len(self.terms)
        if isinstance(index, Expr):
            self.terms += [(self._register(variable), factor) for variable, factor in index.terms.items()]
            index = index.constant
        self.fields.append((index, first, len(self.terms)))
        return len(self.fields) - 1

    def _derive(self, index: Index, done: set[Derived]) -> None:
        for variable in index.terms if isinstance(index, Expr) else ():
            if isinstance(variable, Derived) and variable not in done:
                done.add(variable)
                self._derive(variable.left, done)
                self._derive(variable.right, done)
                sides = self._field(variable.left), self._field(variable.right)
                self.derived.append((self._register(variable), DERIVATIONS.index(variable.operation), *sides))

    def _emit(self, opcode: int, subject: int = 0, fields: Sequence[Index] = (), jump: int = 0) -> list[int]:
        first_derived = len(self.derived)
        done: set[Derived] = set()
        for index in fields:
            self._derive(index, done)
        self.instructions.append([opcode, subject, len(self.fields), first_derived, len(self.derived), jump])
        for index in fields:
            self._field(index)
        return self.instructions[-1]

    def _block(self, items: Sequence[Item]) -> None:
        for item in items:
            if isinstance(item, Branch):
                test = self._emit(TEST, fields=[item.condition])
                self._block(item.if_true)
                leave = self._emit(JUMP)
                test[-1] = len(self.instructions)
                self._block(item.if_false)
                leave[-1] = len(self.instructions)
            elif isinstance(item, Loop):
                enter = self._emit(ENTER, self.tables.number[item], [item.rounds])
                start = len(self.instructions)
                self._block(item.body)
                self._emit(REPEAT, self.tables.number[item], [item.until], start)
                enter[-1] = len(self.instructions)
            elif isinstance(item, Label):
                self._emit(LABEL, self.tables.number[item])
            else:
                self._emit(RUN, self.tables.number[item], _command_fields(item))


def _command_fields(command: Command) -> list[Index]:
    """Shape, offsets, the accumulate flag or the multicast leader, then any border."""
    fields = [*command.shape, *(access.offset for access in command.operands)]
    if not isinstance(command, Copy):
        return [*fields, getattr(command, "accumulate", 0)]
    fields.append(command.multicast or 0)
    if command.before or command.after:
        none = (0,) * len(command.shape)
        fields += [*(command.before or none), *(command.after or none)]
    return fields
