"""A program by column, in NumPy arrays, for the kernels that walk, time, execute and verify it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simaccel.dtypes import DType
from simaccel.errors import ProgramError, WorkloadError
from simaccel.limits import MAX_OPERAND_SLOTS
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


def _table(numbers: Sequence[int], *shape: int) -> np.ndarray:
    """Rows are gathered end to end in one list, as a tuple for each would take more room than the program."""
    try:
        return np.fromiter(numbers, np.int64, len(numbers)).reshape(-1, *shape)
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
        if len(self.commands) * self.width > MAX_OPERAND_SLOTS:
            widest = max(self.commands, key=lambda command: len(command.operands))
            raise WorkloadError(
                f"{len(self.commands):,} commands times the {self.width:,} operands of {widest} is over the limit of "
                f"{MAX_OPERAND_SLOTS:,}: split that command, or roll others into loops"
            )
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
        places: list[int] = []
        for number, b in enumerate(self.buffers):
            places += (self.memories.index(b.memory), -1 if b.core is None else b.core, b.dtype.code, b.dtype.bits)
            places += (8 * b.address, 8 * b.slot_bytes, math.prod(b.shape), b.depth, -1, number)
        places += (-1, -1, DType.INT64.code, 1, 0, 0, 0, 1, -1, -1)  # a position, which also fills the unused operands
        patterns: dict[tuple[int, ...], int] = {(): 0}  # of strides
        commands: list[int] = []
        operands: list[int] = []  # (buffer, rotating loop, pattern)
        for command in self.commands:
            accesses = command.operands
            commands += self._command_row(command, len(accesses))
            for buffer, _, strides, rotate in accesses:
                if len(strides) != len(command.shape):
                    raise ProgramError(f"{command} has {len(command.shape)} axes but strides {strides}")
                operands += (
                    -1 if buffer is None else self.number[buffer],
                    -1 if rotate is None or buffer is None else self.number[rotate],
                    patterns.setdefault(strides, len(patterns)),
                )
            operands += (-1, -1, 0) * (self.width - len(accesses))
        place, turn, pattern = np.moveaxis(_table(operands, self.width, 3), 2, 0)
        operand = _table(places, BUFFER + 1)[place]
        operand[..., ROTATE] = turn
        padded = [stride for strides in patterns for stride in strides + (0,) * (self.rank - len(strides))]
        return Columns(_table(commands, LAST_KEPT + 1), operand, _table(padded, self.rank)[pattern])

    def _command_row(self, command: Command, operands: int) -> tuple[int, ...]:
        copy = command if isinstance(command, Copy) else None
        indexing = (0, 0, -1)
        if isinstance(command, Indexed):
            indexing = (command.step, command.limit, 0 if isinstance(command, Gather) else 2)
        return (
            KINDS.index(command.kind),
            self.queues.index(command.queue),
            len(command.shape),
            len(command.reads),
            operands,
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
        self.instructions: list[int] = []
        self.fields: list[int] = []
        self.terms: list[int] = []
        self.derived: list[int] = []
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
        loop_rows: list[int] = []
        ring_rows: list[int] = []
        count = history = 0
        for loop, own in rings.items():
            loop_rows += (self._register(loop.index), count, count + len(own), loop.open)
            for on, distance in own:
                own[on, distance] = count
                ring_rows += (on, number[loop], distance, history)
                count, history = count + 1, history + distance
        waits: list[int] = []
        scalars: list[int] = []
        for command in commands:
            for w in command.waits:
                waits += (number[w.on], -1 if w.loop is None else rings[w.loop][number[w.on], w.distance], w.all_cores)
            scalars += (self._register(command.scalar), command.assume) if isinstance(command, Read) else (0, 0)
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

    def _add_fields(self, indices: Sequence[Index]) -> int:
        """Returns the number of the first."""
        first, start = len(self.fields) // 3, len(self.terms) // 2
        for index in indices:
            if isinstance(index, Expr):
                for variable, factor in index.terms.items():
                    self.terms += (self._register(variable), factor)
                self.fields += (index.constant, start, start + len(index.terms))
                start += len(index.terms)
            else:
                self.fields += (index, start, start)
        return first

    def _derive(self, indices: Sequence[Index], done: set[Derived]) -> None:
        for index in indices:
            for variable in index.terms if isinstance(index, Expr) else ():
                if isinstance(variable, Derived) and variable not in done:
                    done.add(variable)
                    self._derive((variable.left, variable.right), done)
                    left = self._add_fields((variable.left, variable.right))
                    self.derived += (self._register(variable), DERIVATIONS.index(variable.operation), left, left + 1)

    def _emit(self, opcode: int, subject: int = 0, fields: Sequence[Index] = (), jump: int = 0) -> int:
        """Returns the number of the next instruction."""
        first_derived = len(self.derived) // 4
        self._derive(fields, set())
        self.instructions += (opcode, subject, self._add_fields(fields), first_derived, len(self.derived) // 4, jump)
        return len(self.instructions) // 6

    def _jump_here(self, after: int) -> None:
        """Aim the jump of the instruction for which `_emit` returned `after`."""
        self.instructions[6 * after - 1] = len(self.instructions) // 6

    def _block(self, items: Sequence[Item]) -> None:
        for item in items:
            if isinstance(item, Branch):
                tested = self._emit(TEST, fields=[item.condition])
                self._block(item.if_true)
                left = self._emit(JUMP)
                self._jump_here(tested)
                self._block(item.if_false)
                self._jump_here(left)
            elif isinstance(item, Loop):
                start = self._emit(ENTER, self.tables.number[item], [item.rounds])
                self._block(item.body)
                self._emit(REPEAT, self.tables.number[item], [item.until], start)
                self._jump_here(start)
            elif isinstance(item, Label):
                self._emit(LABEL, self.tables.number[item])
            else:
                self._emit(RUN, self.tables.number[item], command_fields(item))


def command_fields(command: Command) -> list[Index]:
    """Shape, offsets, the accumulate flag or the multicast leader, then any border."""
    fields = [*command.shape, *[access.offset for access in command.operands]]
    if not isinstance(command, Copy):
        return [*fields, getattr(command, "accumulate", 0)]
    fields.append(command.multicast or 0)
    if command.before or command.after:
        none = (0,) * len(command.shape)
        fields += [*(command.before or none), *(command.after or none)]
    return fields
