"""Hands the runs of a chunk to their commands' kernels, in program order."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from simaccel.functional.job import EXTENT, JOB, SPARE_AXES, WorkspaceFull
from simaccel.functional.memory import aligned
from simaccel.functional.native import at, call, stack, table
from simaccel.jit import kernel
from simaccel.program import tables as t
from simaccel.program.tables import Columns
from simaccel.program.walker import Chunk


class Machine(NamedTuple):
    plans: np.ndarray  # by command: its kernel, or 0, and its plan
    bases: np.ndarray  # [memory, core], in bits


@kernel(_nrt=False)
def _run(columns: Columns, machine: Machine, chunk: Chunk, records: np.ndarray, job_address: int, cursor: Any) -> None:
    job = at(job_address, JOB)
    most_columns = 1 + chunk.address.shape[1]
    nest_address, addresses = stack((chunk.shape.shape[1] + SPARE_AXES) * most_columns), stack(most_columns)
    workspace = job.free
    for run in range(cursor[0], len(chunk.command)):
        cursor[0], command = run, chunk.command[run]
        rank, operands = columns.command[command, t.RANK], columns.command[command, t.OPERANDS]
        nest, idle = table(nest_address, rank + SPARE_AXES, 1 + operands), machine.plans[command, 0] == 0
        for axis in range(rank + SPARE_AXES):
            nest[axis, EXTENT] = chunk.shape[run, axis] if axis < rank else 1
            idle |= nest[axis, EXTENT] == 0
        if idle:
            continue
        for operand in range(operands):
            memory, owner = columns.operand[command, operand, t.MEMORY], columns.operand[command, operand, t.OWNER]
            base = machine.bases[memory, owner if owner >= 0 else chunk.core[run]] if memory >= 0 else 0
            at(addresses, np.int64)[1 + operand] = base + chunk.address[run, operand]
            bits = columns.operand[command, operand, t.BITS]
            for axis in range(rank + SPARE_AXES):
                nest[axis, 1 + operand] = columns.stride[command, operand, axis] * bits if axis < rank else 0
        job.plan, job.nest, job.addresses = machine.plans[command, 1], nest_address, addresses
        job.rows, job.columns, job.free = rank + SPARE_AXES, 1 + operands, workspace
        job.accumulate, job.record = chunk.flag[run], records[run]
        border = run * chunk.before.strides[0]
        job.before = np.int64(chunk.before.ctypes.data) + border if columns.command[command, t.PADDED] else 0
        job.after = np.int64(chunk.after.ctypes.data) + border
        call(machine.plans[command, 0], job_address)


class Dispatcher:
    def __init__(self, columns: Columns, machine: Machine) -> None:
        self.columns, self.machine = columns, machine
        self.job, self.cursor, self.workspace = np.zeros((), JOB), np.zeros(1, np.int64), aligned(2**20)

    def run(self, chunk: Chunk, records: np.ndarray) -> None:
        """`records` has the address at which each run notes its indices."""
        self.cursor[0] = 0
        while True:
            start = self.workspace.ctypes.data
            self.job["free"], self.job["end"] = start, start + len(self.workspace)
            try:
                return _run(self.columns, self.machine, chunk, records, self.job.ctypes.data, self.cursor)
            except WorkspaceFull:
                self.workspace = aligned(2 * (int(self.job["free"]) - start))
