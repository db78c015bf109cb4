"""The loop that each thread runs: claim a share of the step in hand, call its runs' kernels, wait for the others."""

from __future__ import annotations

import numpy as np

from simaccel.functional.job import EXTENT, JOB, SPARE_AXES
from simaccel.functional.native import at, call, fetch_add, peek, stack, table
from simaccel.functional.shares import CLAIMS, DONE, END, FAILED, FIRST, SHARES, Nests, nanoseconds
from simaccel.jit import keep_loops_rolled, kernel
from simaccel.program import tables as t
from simaccel.program.tables import Columns
from simaccel.program.walker import Chunk

FINISHED, BUSY, WAITING = range(3)
_BATCH = 10_000_000  # nanoseconds between looks at Ctrl-C
_PATIENCE = 1_000_000  # looks at a step, before sleeping is cheaper


@kernel(_nrt=False)
def work(
    columns: Columns,
    nests: Nests,
    plans: np.ndarray,
    bases: np.ndarray,
    chunk: Chunk,
    steps: np.ndarray,
    sharers: np.ndarray,
    records: np.ndarray,
    job_address: int,
    thread: int,
) -> int:
    """Call it until it has FINISHED. The job keeps its place."""
    keep_loops_rolled()
    job, most_columns, spent = at(job_address, JOB), 1 + chunk.address.shape[1], 0
    nest_address, job.addresses = stack((chunk.shape.shape[1] + SPARE_AXES) * most_columns), stack(most_columns)
    addresses, workspace = at(job.addresses, np.int64), job.free
    while job.step < len(steps):
        step, step_address = steps[job.step], np.int64(steps.ctypes.data) + job.step * steps.strides[0]
        shares, end = step[SHARES], step[END]
        # Its own first, whose tiles are in its cache. It takes others only from threads that are late.
        for turn in range(shares):
            share = (thread + turn) % shares
            if job.share < 0 and fetch_add(step_address + 8 * (CLAIMS + share), 1) == 0:
                job.share, job.run = share, step[FIRST]
        share = job.share
        if share < 0:
            patience = _PATIENCE
            while peek(step_address + 8 * DONE) < shares:
                patience -= 1
                if patience < 0:
                    return WAITING
            job.step = len(steps) if step[FAILED] else job.step + 1
            continue
        for run in range(job.run, end):
            job.run = run
            if spent > _BATCH:
                return BUSY
            length = nanoseconds(nests, chunk, run) if sharers[run] >> share & 1 else 0
            if not length:
                continue
            command, spent = chunk.command[run], spent + length
            row, operands = columns.command[command], columns.operand[command]
            rank, target = row[t.RANK], row[t.OPERANDS]
            nest = table(nest_address, rank + SPARE_AXES, target + 1)
            for axis in range(rank + SPARE_AXES):
                nest[axis, EXTENT] = chunk.shape[run, axis] if axis < rank else 1
                for operand in range(target):
                    stride = columns.stride[command, operand, axis] if nest[axis, EXTENT] > 1 else 0
                    nest[axis, 1 + operand] = stride * operands[operand, t.BITS]
            for operand in range(target):
                buffer, owner = operands[operand, t.BUFFER], operands[operand, t.OWNER]
                base = bases[share, buffer, owner if owner >= 0 else chunk.core[run]] if buffer >= 0 else 0
                addresses[1 + operand] = base + chunk.address[run, operand]
            job.plan, job.nest, job.rows, job.columns = plans[command, 1], nest_address, rank + SPARE_AXES, target + 1
            job.accumulate, job.record, job.free = chunk.flag[run], records[run], workspace
            border = run * chunk.before.strides[0]
            job.before = np.int64(chunk.before.ctypes.data) + border if row[t.PADDED] else 0
            job.after = np.int64(chunk.after.ctypes.data) + border
            if plans[command, 0]:
                call(plans[command, 0], job_address)
        fetch_add(step_address + 8 * DONE, 1)
        job.share = -1
    return FINISHED
