"""Runs a whole program."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from simaccel.errors import ProgramError, WorkloadError
from simaccel.functional.dispatch import Dispatcher, Machine
from simaccel.functional.job import BadIndex
from simaccel.functional.memory import Memories
from simaccel.functional.plans import plan_for
from simaccel.hardware import Hardware
from simaccel.program import tables as t
from simaccel.program.commands import Indexed, Label, Program, Read, Record
from simaccel.program.tables import Tables
from simaccel.program.walker import Chunk, Walker


class Execution(NamedTuple):
    outputs: dict[str, np.ndarray]
    record: Record
    seconds: float  # of the host, executing
    loading_seconds: float  # before that, on constants and kernels


def execute(
    program: Program,
    hw: Hardware,
    inputs: Mapping[str, np.ndarray],
    *,
    on_label: Callable[[Label, np.ndarray], None] | None = None,
    progress: Callable[[float], None] | None = None,
) -> Execution:
    """Run the commands in program order. `on_label` gets a copy of each labelled tensor, and its time is not counted."""
    start = time.perf_counter()
    if missing := [name for name in program.inputs if name not in inputs]:
        raise WorkloadError(f"no value was given for input {missing[0]!r}")
    memories, tables = Memories(program, hw), Tables(program)
    if tables.cores > hw.cores:
        raise ProgramError(f"the program uses {tables.cores} cores, but {hw.name} has {hw.cores}")
    loading_start = time.perf_counter()
    plans = [plan_for(command, hw) for command in tables.commands]
    memories.load_constants()
    loading = time.perf_counter() - loading_start
    for name, buffer in program.inputs.items():
        memories.write(buffer, np.asarray(inputs[name]))

    addresses = np.array([(plan.routine, plan.address) if plan else (0, 0) for plan in plans], np.int64).reshape(-1, 2)
    dispatcher = Dispatcher(tables.columns, Machine(addresses, memories.bases(tables.memories)))
    walker = Walker(tables, live=True, labels=on_label is not None)
    scalars, indices = [], [np.zeros(0, np.int64)]
    for chunk in walker:
        noted, places = _index_room(tables, chunk)
        indices.append(noted)
        try:
            dispatcher.run(chunk, places)
        except BadIndex:
            command = tables.commands[chunk.command[dispatcher.cursor[0]]]
            limit = command.limit if isinstance(command, Indexed) else command.shape[-1]
            raise WorkloadError(
                f"{command}: index {dispatcher.job['culprit']} is out of range for size {limit}"
            ) from None
        if walker.at_read:
            scalars.append(_read(tables, memories, chunk))
            walker.supply(scalars[-1])
        if on_label and walker.label:
            paused = time.perf_counter()
            on_label(walker.label, memories.read_label(walker.label))
            start += time.perf_counter() - paused
        if progress and len(chunk.command):
            progress(chunk.command.max() / len(plans))
    outputs = {name: memories.read(buffer).reshape(buffer.shape).copy() for name, buffer in program.outputs.items()}
    record = Record(np.array(scalars, np.int64), np.concatenate(indices))
    return Execution(outputs, record, time.perf_counter() - start - loading, loading)


def _index_room(tables: Tables, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
    """An array for the indices of a chunk's gathers and scatters, and the address in it of each run's."""
    counts = np.zeros(len(chunk.command), np.int64)
    runs = np.flatnonzero(tables.columns.command[chunk.command, t.INDEXED] >= 0)
    if len(runs):
        shape, moves = chunk.shape[runs], tables.columns.stride[chunk.command[runs], 1] != 0
        counts[runs] = np.where(moves, shape, shape > 0).prod(axis=1)
    room = np.empty(counts.sum(), np.int64)
    return room, room.ctypes.data + 8 * (counts.cumsum() - counts)


def _read(tables: Tables, memories: Memories, chunk: Chunk) -> int:
    """The scalar of the read that ends a chunk, as its first core sees it."""
    command = tables.commands[chunk.command[-1]]
    assert isinstance(command, Read) and (buffer := command.source.buffer) is not None
    core = command.cores.start if buffer.core is None else buffer.core
    value = memories.read_scalar(buffer.memory, core, int(chunk.address[-len(command.cores), 0]), buffer.dtype)
    if command.require is not None and not value:
        raise WorkloadError(command.require)
    if not command.scalar.low <= value <= command.scalar.high:
        raise WorkloadError(f"{command} gave {value}, outside {command.scalar.low} to {command.scalar.high}")
    return value
