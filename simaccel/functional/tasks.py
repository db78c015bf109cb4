"""The loop that each thread runs: take the next task, wait for earlier ones that touch its bytes, call its kernel.

A task is a run of a command, or a piece of one. Tasks are taken in program order, so the results are those of
program order with any number of threads, and whatever waits the program has.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from simaccel.functional.job import EXTENT, JOB, SPARE_AXES
from simaccel.functional.native import at, call, fetch_add, fields, helper, keep_loops_rolled, peek, stack, table
from simaccel.jit import kernel
from simaccel.program import tables as t
from simaccel.program.tables import Columns
from simaccel.program.walker import Chunk

# What the threads share while they work on the tasks from `first` to `end`.
TEAM = fields("next", "first", "end", "threads", "crowded")
# Columns of `Tasks.progress`: the state, how many operands are only read, then the bytes that each one spans.
STATE, READS, SPANS = range(3)
TAKEN, DESCRIBED, DONE = range(3)
_PATIENCE = 300_000  # looks at a task, beyond what its length explains, before its thread is taken to be suspended


class Tasks(NamedTuple):
    chunk: Chunk
    run: np.ndarray  # by task
    first: np.ndarray  # by run: its first task, how many it has, and a guess at its nanoseconds
    pieces: np.ndarray
    work: np.ndarray
    indices: np.ndarray  # of gathers and scatters, once they have run
    record: np.ndarray  # by run: the address of its own among them
    progress: np.ndarray


@helper
def _conflict(progress: np.ndarray, task: int, earlier: int) -> bool:
    found = False
    for own in range(SPANS, progress.shape[1], 2):
        for other in range(SPANS, progress.shape[1], 2):
            writes = own >= SPANS + 2 * progress[task, READS] or other >= SPANS + 2 * progress[earlier, READS]
            found |= (
                writes
                & (progress[task, own] < progress[earlier, other + 1])
                & (progress[earlier, other] < progress[task, own + 1])
            )
    return found


@kernel(_nrt=False)
def work(
    columns: Columns,
    plans: np.ndarray,
    bases: np.ndarray,
    tasks: Tasks,
    team_address: int,
    job_address: int,
    leads: bool,
) -> bool:
    """True when no task is left for this thread. False if it should sleep, and then call again."""
    keep_loops_rolled()
    team, job, progress = at(team_address, TEAM), at(job_address, JOB), tasks.progress
    chunk = tasks.chunk
    most_columns, states = 1 + chunk.address.shape[1], np.int64(progress.ctypes.data)
    nest_address, job.addresses = stack((chunk.shape.shape[1] + SPARE_AXES) * most_columns), stack(most_columns)
    addresses, workspace, unfinished = at(job.addresses, np.int64), job.free, team.first
    while True:
        if job.task < 0:
            job.task = fetch_add(team_address, 1) if leads or not team.crowded else team.end
        task = job.task
        if task >= team.end:
            job.task = -1
            return True
        run = tasks.run[task]
        command, piece, pieces = chunk.command[run], task - tasks.first[run], tasks.pieces[run]
        row, operands = columns.command[command], columns.operand[command]
        rank, target = row[t.RANK], row[t.OPERANDS]
        nest, cut = table(nest_address, rank + SPARE_AXES, target + 1), rank
        for axis in range(rank + SPARE_AXES):
            nest[axis, EXTENT] = chunk.shape[run, axis] if axis < rank else 1
            for operand in range(target):
                stride = columns.stride[command, operand, axis] if nest[axis, EXTENT] > 1 else 0
                nest[axis, 1 + operand] = stride * operands[operand, t.BITS]
        # Pieces are cut along the target's outermost axis, so that their bytes lie apart. Custom rows stay whole.
        for axis in range(rank - (row[t.KIND] == t.CUSTOM)):
            cut = axis if abs(nest[axis, target]) > abs(nest[cut, target]) else cut
        skipped = nest[cut, EXTENT] * piece // pieces
        nest[cut, EXTENT] = nest[cut, EXTENT] * (piece + 1) // pieces - skipped
        for operand in range(target):
            buffer, owner = operands[operand, t.BUFFER], operands[operand, t.OWNER]
            base = bases[buffer, owner if owner >= 0 else chunk.core[run]] if buffer >= 0 else 0
            low = high = addresses[1 + operand] = base + chunk.address[run, operand] + skipped * nest[cut, 1 + operand]
            if team.threads > 1 and buffer >= 0:
                for axis in range(rank + 1):
                    reach = (nest[axis, EXTENT] - 1) * nest[axis, 1 + operand]
                    if axis == rank:
                        reach = (
                            (operand == row[t.INDEXED]) * (row[t.LIMIT] - 1) * row[t.STEP] * operands[operand, t.BITS]
                        )
                    low, high = low + min(reach, 0), high + max(reach, 0)
                progress[task, SPANS + 2 * operand] = low >> 3
                progress[task, SPANS + 2 * operand + 1] = (high + operands[operand, t.BITS] + 7) >> 3

        if team.threads > 1:
            progress[task, READS] = row[t.READS]
            if progress[task, STATE] == TAKEN:
                fetch_add(states + task * progress.strides[0], 1)
            for earlier in range(unfinished, task):
                state, patience = (
                    states + earlier * progress.strides[0],
                    _PATIENCE + 8 * int(tasks.work[tasks.run[earlier]]),
                )
                for needed in range(DESCRIBED, DONE + 1):
                    while peek(state) < needed:
                        patience -= 1
                        if patience < 0:
                            team.crowded = 1
                            return False
                    if peek(state) == DONE:
                        unfinished += unfinished == earlier
                        break
                    if not _conflict(progress, task, earlier):
                        break

        job.plan, job.nest, job.rows, job.columns = plans[command, 1], nest_address, rank + SPARE_AXES, target + 1
        job.accumulate, job.record, job.free = chunk.flag[run], tasks.record[run], workspace
        border = run * chunk.before.strides[0]
        job.before = np.int64(chunk.before.ctypes.data) + border if row[t.PADDED] else 0
        job.after = np.int64(chunk.after.ctypes.data) + border
        if nest[cut, EXTENT]:
            call(plans[command, 0], job_address)
        if team.threads > 1:
            fetch_add(states + task * progress.strides[0], 1)
        job.task = -1
