"""Whether the hardware can run a program's commands, and whether they mean anything. No kernel sees one that fails."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from simaccel import limits
from simaccel.dtypes import DType
from simaccel.elementwise import OPERATIONS, REDUCTIONS, identity
from simaccel.errors import MappingError, ProgramError
from simaccel.hardware import costs
from simaccel.program import commands as c
from simaccel.program.commands import DRAM, Access, Buffer, Command, Item, Loop, Program
from simaccel.program.expr import CORE, UNBOUNDED, Derived, Expr, Index, Variable, bounds
from simaccel.program.tables import command_fields

if TYPE_CHECKING:
    from simaccel.hardware import Hardware


def check_commands(program: Program, hw: Hardware) -> None:
    """Raise ProgramError for what is wrong without running anything: buffers, operands, types, and hopeless waits."""
    buffers = program.buffers()
    for buffer in buffers:
        for problem in _buffer_problems(buffer, hw):
            raise ProgramError(problem)
    _check_given(program, buffers)
    places = dict(_places(program.body, (), set()))
    if len(places) != len(program.commands()):
        raise ProgramError("a command stands in the program twice")
    order = {command: position for position, command in enumerate(places)}
    loops = {item for item in c.flatten(program.body) if isinstance(item, Loop)}
    for command in places:
        for problem in _command_problems(command, hw, loops):
            raise ProgramError(f"{command} {problem}")
        for wait in command.waits:
            if reason := _why_hopeless(command, wait, places, order):
                raise ProgramError(f"deadlock: {command} waits for {wait.on}, {reason}")


def _buffer_problems(buffer: Buffer, hw: Hardware) -> Iterator[str]:
    name = f"buffer {buffer.name!r}"
    if buffer.memory != DRAM and buffer.memory not in hw.scratchpads:
        yield f"{name} lies in {buffer.memory!r}, but {hw.name} has only {', '.join([DRAM, *hw.scratchpads])}"
    if buffer.address < 0 or buffer.depth < 1 or min(buffer.shape, default=0) < 0:
        yield f"{name} has a negative address or extent, or no slot"
    if buffer.address % buffer.dtype.bytes(1):
        yield f"{name} starts at {buffer.address}, which is not aligned for {buffer.dtype}"
    size = hw.dram.capacity or limits.MAX_MEMORY_BYTES if buffer.memory == DRAM else hw.scratchpads[buffer.memory].size
    if buffer.end > size:
        taken = f"bytes {buffer.address} to {buffer.end - 1} of {buffer.memory}"
        yield f"out of bounds: {name} takes {taken}, which has {size}"
    if buffer.core is not None and not (_is_private(buffer, hw) and 0 <= buffer.core < hw.cores):
        yield f"{name} lies on core {buffer.core}, but {hw.name} has no {buffer.memory} of that core's own"


def _is_private(buffer: Buffer, hw: Hardware) -> bool:
    return buffer.memory != DRAM and not hw.scratchpads[buffer.memory].shared


def given_buffers(program: Program, buffers: Sequence[Buffer]) -> list[Buffer]:
    """The inputs, and the constants among `buffers`: what is in memory before the first command."""
    return list(dict.fromkeys([*program.inputs.values(), *(b for b in buffers if b.data is not None)]))


def _check_given(program: Program, buffers: Sequence[Buffer]) -> None:
    given = given_buffers(program, buffers)
    for buffer in (*given, *program.outputs.values()):
        if buffer.memory != DRAM or buffer.depth != 1:
            raise ProgramError(f"{buffer.name!r} is an input, an output or a constant, so it is one slot in {DRAM}")
    by_address = sorted((buffer for buffer in given if buffer.slot_bytes), key=lambda b: (b.address, b.name))
    for low, high in itertools.pairwise(by_address):
        if high.address < low.end:
            shared = f"bytes {high.address} to {min(low.end, high.end) - 1}"
            raise ProgramError(f"{low.name!r} and {high.name!r} both start out in {shared} of {DRAM}")


def _places(
    items: Sequence[Item], around: tuple[Loop, ...], known: set[Variable]
) -> Iterator[tuple[Command, tuple[Loop, ...]]]:
    """Each command with the loops around it, checking on the way that every variable has a value where it is used."""
    for item in items:
        if isinstance(item, Loop):
            _check_scope(f"loop {item.index}", [item.rounds], known)
            if item.index in known:
                raise ProgramError(f"loop {item.index} uses an index that is in use")
            known.add(item.index)
            yield from _places(item.body, (*around, item), known)
            _check_scope(f"loop {item.index}", [item.until], known)
            known.remove(item.index)
        elif isinstance(item, c.Branch):
            _check_scope("a branch", [item.condition], known)
            yield from _places(item.if_true + item.if_false, around, known)
        elif isinstance(item, Command):
            _check_scope(item, command_fields(item), known, CORE)
            if isinstance(item, c.Read):
                known.add(item.scalar)
            yield item, around


def _check_scope(user: object, indices: Sequence[Index], known: set[Variable], also: Variable | None = None) -> None:
    for variable in _variables(indices):
        if variable not in known and variable is not also:
            raise ProgramError(f"{user} uses {variable.name!r} where it has no value")


def _variables(indices: Sequence[Index]) -> Iterator[Variable]:
    for index in indices:
        for term in index.terms if isinstance(index, Expr) else ():
            yield from _variables([term.left, term.right]) if isinstance(term, Derived) else [term]


def is_placed_by_data(program: Program) -> bool:
    """Whether a scalar that is read from memory goes into an address, an extent or a count of rounds."""
    commands = program.commands()
    scalars = {command.scalar for command in commands if isinstance(command, c.Read)}
    rounds = [item.rounds for item in c.flatten(program.body) if isinstance(item, Loop)]
    uses = itertools.chain([rounds], map(command_fields, commands) if scalars else ())
    return any(variable in scalars for indices in uses for variable in _variables(indices))


def _why_hopeless(
    command: Command, wait: c.Wait, places: dict[Command, tuple[Loop, ...]], order: dict[Command, int]
) -> str | None:
    if wait.on not in places:
        return "which is not in the program"
    if order[wait.on] >= order[command] and not set(places[command]) & set(places[wait.on]):
        return "which is not issued before it, and no loop holds both"
    if wait.loop is not None and not 1 <= wait.distance <= limits.MAX_WAIT_DISTANCE:
        return f"{wait.distance} rounds ago, but a distance is from 1 to {limits.MAX_WAIT_DISTANCE:,}"
    ours, theirs = command.cores, wait.on.cores
    if not wait.all_cores and (ours.stop <= theirs.start or theirs.stop <= ours.start):
        return "on its own core, where that never runs: wait for all cores"
    return None


def _command_problems(command: Command, hw: Hardware, loops: set[Loop]) -> Iterator[str]:
    """Only the first is taken, so each check may count on those before it."""
    cores = command.cores
    if cores.step != 1 or not 0 <= cores.start < cores.stop <= hw.cores:
        yield f"runs on cores {cores.start} to {cores.stop - 1}, but {hw.name} has 0 to {hw.cores - 1}"
    if len(command.shape) > limits.MAX_COMMAND_AXES:
        yield f"has more than {limits.MAX_COMMAND_AXES} axes"
    extents = [high for _, high in map(bounds, command.shape) if 0 < high < UNBOUNDED // 2]
    if math.prod(extents) > limits.MAX_COMMAND_ELEMENTS:
        yield f"has more than {limits.MAX_COMMAND_ELEMENTS:,} elements"
    for position, access in enumerate(command.operands):
        if len(access.strides) != len(command.shape):
            yield f"has {len(command.shape)} axes but strides {list(access.strides)}"
        if access.rotate is not None and access.rotate not in loops:
            yield "rotates a buffer with a loop that is not in the program"
        if access.buffer is None and not (isinstance(command, c.Vector) and position < len(command.inputs)):
            yield "has an operand without a buffer"
    if isinstance(command, c.Transfer):
        yield from _transfer_problems(command, hw)
    elif isinstance(command, c.Read):
        if command.shape or _dtype(command.source).is_float:
            yield "must read one integer or bool"
    else:
        for buffer in (access.buffer for access in command.operands if access.buffer is not None):
            if not _is_private(buffer, hw) or (
                buffer.core is not None and cores != range(buffer.core, buffer.core + 1)
            ):
                yield f"computes on {buffer.name!r} in {buffer.memory}: copy it to a scratchpad of the core's own first"
        if isinstance(command, c.Matmul):
            yield from _matmul_problems(command, hw)
        elif isinstance(command, c.Vector):
            yield from _vector_problems(command)
        elif isinstance(command, c.Custom):
            yield from _custom_problems(command, hw)


def _dtype(access: Access) -> DType:
    return DType.INT64 if access.buffer is None else access.buffer.dtype


def _value_problems(value: c.Number, dtype: DType) -> Iterator[str]:
    if not dtype.is_float and not (identity("max", dtype) <= value <= identity("min", dtype) and value == int(value)):
        yield f"has the value {value}, which {dtype} does not hold"


def _transfer_problems(command: c.Transfer, hw: Hardware) -> Iterator[str]:
    dtype = _dtype(command.target)
    if isinstance(command, c.Copy | c.Indexed) and _dtype(command.source) is not dtype:
        yield f"moves {_dtype(command.source)} to {dtype}, but only a vector command converts"
    if isinstance(command, c.Copy | c.Fill):
        yield from _value_problems(command.value, dtype)
    if isinstance(command, c.Copy):
        if {len(command.before), len(command.after)} - {0, len(command.shape)}:
            yield f"has {len(command.shape)} axes, and its border needs a width for each"
        source = command.source.buffer
        if command.multicast is not None and not hw.multicast:
            yield f"shares a read, but {hw.name} has no multicast"
        if command.multicast is not None and source is not None and _is_private(source, hw) and source.core is None:
            yield f"shares a read of {source.name!r}, of which each core has its own"
    if isinstance(command, c.Indexed):
        indices = command.indices.buffer
        if indices is None or indices.memory == DRAM or indices.dtype not in (DType.INT32, DType.INT64):
            yield "needs int32 or int64 indices in a scratchpad"
        if command.limit < 0:
            yield f"has the negative limit {command.limit}"
    if isinstance(command, c.Scatter) and command.combine not in (None, *REDUCTIONS):
        yield f"combines by {command.combine!r}, which is none of {', '.join(REDUCTIONS)}"


def _matmul_problems(command: c.Matmul, hw: Hardware) -> Iterator[str]:
    for access, role in zip((command.a, command.b, command.target), ("input", "weight", "output")):
        if access.buffer is not None and role not in hw.scratchpads[access.buffer.memory].holds:
            yield f"has its {role} {access.buffer.name!r} in {access.buffer.memory}, which holds no {role}"
    a, b, target = map(_dtype, (command.a, command.b, command.target))
    widest = max(a, b, key=lambda dtype: (dtype.is_float, dtype.bits))
    sums = {dtype.accumulator for dtype in (a, b) if dtype.is_float == widest.is_float}
    if target not in sums or target.bits < widest.bits:
        yield f"cannot sum products of {a} and {b} in {target}: they are summed in {widest.accumulator}"
    if (command.sparsity is None) != (command.positions is None):
        yield "needs both sparsity and positions, or neither"
    if command.sparsity is not None and command.positions is not None:
        kept, group = command.sparsity
        if command.sparsity not in hw.matrix.sparsity:
            yield f"has {kept}:{group} sparsity, which the matrix unit of {hw.name} lacks"
        if command.shape[-1:] != (group,) or command.target.strides[-1] or not _dtype(command.positions).is_integer:
            yield f"needs integer positions, and a last axis of {group} that is summed"
    try:
        costs.matrix_peak(hw, a, b, command.sparsity)
    except MappingError as error:
        yield f"cannot run: {error}"


def _vector_problems(command: c.Vector) -> Iterator[str]:
    steps = command.expression
    if not steps:
        yield "has no expression"
    for position, step in enumerate(steps):
        if step.operation == "constant":
            yield from _value_problems(step.value, step.dtype)
        elif step.operation == "input":
            if (
                step.value not in range(len(command.inputs))
                or _dtype(command.inputs[int(step.value)]) is not step.dtype
            ):
                yield f"has no {step.dtype} input number {step.value}"
        else:
            yield from _step_problems(step, steps[:position])
    dtype = steps[-1].dtype
    for access in command.writes:
        if _dtype(access) is not dtype:
            yield f"computes {dtype} for a target of {_dtype(access)}: cast it"
    if command.reduce is None:
        repeats = any(
            not stride and bounds(extent)[1] > 1 for stride, extent in zip(command.target.strides, command.shape)
        )
        if repeats or command.running is not None or command.accumulate:
            yield "has fewer results than elements, or accumulates, but names no reduction"
    elif command.reduce not in REDUCTIONS:
        yield f"reduces by {command.reduce!r}, which is none of {', '.join(REDUCTIONS)}"
    elif dtype is not dtype.accumulator and (dtype.is_float or command.reduce not in ("max", "min")):
        yield f"reduces {dtype}: cast it to {dtype.accumulator} first"


def _step_problems(step: c.Step, earlier: Sequence[c.Step]) -> Iterator[str]:
    name = step.operation
    if name not in OPERATIONS:
        yield f"uses the unknown operation {name!r}"
    operation = OPERATIONS[name]
    if len(step.arguments) != operation.arity or not all(0 <= number < len(earlier) for number in step.arguments):
        yield f"must give {name} the results of {operation.arity} earlier steps"
    types = [earlier[number].dtype for number in step.arguments]
    given = types[-1]
    wanted = [DType.BOOL, given, given] if name == "where" else [given] * operation.arity
    if types != wanted or given.kind not in operation.kinds:
        yield f"applies {name} to {' and '.join(types)}, which it does not take"
    gives = DType.BOOL if operation.gives_bool else given
    if step.dtype is not gives and name != "cast" and not (name == "bitcast" and step.dtype.bits == given.bits):
        yield f"takes {name} of {given} to give {step.dtype}"


def _custom_problems(command: c.Custom, hw: Hardware) -> Iterator[str]:
    if command.unit not in hw.units:
        yield f"runs on the unit {command.unit!r}, which {hw.name} lacks"
    if command.operator not in hw.units[command.unit].operators:
        yield f"asks {command.unit!r} for {command.operator!r}, which it does not do"
    if not command.shape or not command.inputs:
        yield "needs an input, and an axis for its rows"
