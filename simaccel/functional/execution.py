"""Runs a whole program."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from simaccel.errors import ProgramError, WorkloadError
from simaccel.functional.dispatch import Dispatcher, thread_count
from simaccel.functional.memory import Memories
from simaccel.functional.plans import plan_for
from simaccel.functional.shares import number_nests
from simaccel.hardware import Hardware
from simaccel.program.commands import Access, Branch, Command, Fill, Item, Label, Loop, Program, Read, Record
from simaccel.program.expr import bounds
from simaccel.program.tables import Tables
from simaccel.program.walker import Chunk, Walker

_ROWS = 16384  # of a chunk: few nests have more runs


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
    tables: Tables | None = None,
    on_label: Callable[[Label, np.ndarray], None] | None = None,
    progress: Callable[[float], None] | None = None,
) -> Execution:
    """Run the commands in program order. `on_label` gets a copy of each labelled tensor; its time is not counted."""
    start = time.perf_counter()
    if missing := [name for name in program.inputs if name not in inputs]:
        raise WorkloadError(f"no value was given for input {missing[0]!r}")
    tables = tables or Tables(program)
    nests = number_nests(tables)
    memories = Memories(tables, hw, thread_count(), nests.first_slot[:-1] >= 0)
    if tables.cores > hw.cores:
        raise ProgramError(f"the program uses {tables.cores} cores, but {hw.name} has {hw.cores}")
    loading_start = time.perf_counter()
    _load_loops()
    plans = [plan_for(command, hw) for command in tables.commands]
    memories.load_constants()
    loading = time.perf_counter() - loading_start
    for name, buffer in program.inputs.items():
        memories.write(buffer, np.asarray(inputs[name]))

    walker = Walker(tables, live=True, labels=on_label is not None, groups=nests.of_command, rows=_ROWS)
    scalars, indices = [], []
    with Dispatcher(tables, nests, plans, memories.bases(tables)) as dispatcher:
        chunks = _reporting(walker, progress) if progress else walker
        batches = (dispatcher.prepare(c, walker.is_cut, not (walker.at_read or walker.has_ended)) for c in chunks)
        following = next(batches, None)
        while batch := following:
            at_read, label = walker.at_read, walker.label
            dispatcher.start(batch)
            following = None if at_read else next(batches, None)
            dispatcher.finish(batch)
            indices.append(batch.indices)
            if at_read:
                scalars.append(_read(tables, memories, batch.chunk))
                walker.supply(scalars[-1])
                following = next(batches, None)
            if on_label and label:
                paused = time.perf_counter()
                on_label(label, memories.read_label(label))
                start += time.perf_counter() - paused
    outputs = {name: memories.read_output(buffer) for name, buffer in program.outputs.items()}
    record = Record(np.array(scalars, np.int64), np.concatenate(indices))
    return Execution(outputs, record, time.perf_counter() - start - loading, loading)


@functools.cache
def _load_loops() -> None:
    """Walk and dispatch a program that does nothing, so that no execution is timed with their kernels' loading."""
    tables = Tables(Program("idle", [Fill(shape=(0,), target=Access(None, 0, (0,)), value=0)]))
    with Dispatcher(tables, number_nests(tables), [None], np.zeros((1, 1, 1), np.int64)) as dispatcher:
        for chunk in Walker(tables):
            dispatcher.finish(dispatcher.prepare(chunk, False, False))


def _reporting(walker: Walker, progress: Callable[[float], None]) -> Iterator[Chunk]:
    runs = max(_most_runs(walker.tables.program.body), 1)
    for chunk in walker:
        yield chunk
        progress(min((chunk.first + len(chunk.command)) / runs, 1.0))


def _most_runs(items: Sequence[Item]) -> int:
    total = 0
    for item in items:
        if isinstance(item, Loop):
            total += max(bounds(item.rounds)[1], 0) * _most_runs(item.body)
        elif isinstance(item, Branch):
            total += max(_most_runs(item.if_true), _most_runs(item.if_false))
        elif isinstance(item, Command):
            total += len(item.cores)
    return total


def _read(tables: Tables, memories: Memories, chunk: Chunk) -> int:
    """The scalar of the read that ends a chunk, as its first core sees it."""
    command = tables.commands[chunk.command[-1]]
    buffer = command.reads[0].buffer
    assert isinstance(command, Read) and buffer is not None
    value = memories.read_scalar(buffer, command.cores.start, int(chunk.address[-len(command.cores), 0]))
    if command.require is not None and not value:
        raise WorkloadError(command.require)
    if not command.scalar.low <= value <= command.scalar.high:
        raise WorkloadError(f"{command} gave {value}, outside {command.scalar.low} to {command.scalar.high}")
    return value
