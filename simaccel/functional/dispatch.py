"""Runs a chunk on as many threads as pays."""

from __future__ import annotations

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numba
import numpy as np

from simaccel.errors import SimaccelError, WorkloadError
from simaccel.functional import shares as s
from simaccel.functional.job import JOB, BadIndex, Plan, WorkspaceFull
from simaccel.functional.memory import aligned
from simaccel.functional.tasks import FINISHED, WAITING, work
from simaccel.program import tables as t
from simaccel.program.commands import Command, Custom, Indexed
from simaccel.program.tables import Tables
from simaccel.program.walker import Chunk


class Batch(NamedTuple):
    chunk: Chunk
    steps: np.ndarray
    sharers: np.ndarray
    records: np.ndarray
    indices: np.ndarray  # of gathers and scatters, once they have run


def thread_count() -> int:
    return min(numba.config.NUMBA_NUM_THREADS, s.MOST_SHARES)  # type: ignore[attr-defined]


class Dispatcher:
    """Use it in a `with` block, which ends its threads. There is one for each share that `bases` has."""

    def __init__(self, tables: Tables, nests: s.Nests, plans: Sequence[Plan | None], bases: np.ndarray) -> None:
        self.tables, self.nests, self.plans, self.bases = tables, nests, plans, bases
        self.addresses = np.array([(p.routine, p.address) if p else (0, 0) for p in plans], np.int64).reshape(-1, 2)
        self.is_indexed = tables.columns.command[:, t.INDEXED] >= 0
        self.workspaces = [aligned(2**20) for _ in bases]
        self.pool, self.stopped = ThreadPoolExecutor(len(bases)), False
        self.faults: list[tuple[int, BaseException]] = []  # each with its run

    def __enter__(self) -> Dispatcher:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stopped = True
        self.pool.shutdown(cancel_futures=True)

    def prepare(self, chunk: Chunk, is_cut: bool, walks_on: bool) -> Batch:
        runs, threads = len(chunk.command), len(self.bases)
        steps, sharers = np.empty((runs, s.STEP_COLUMNS), np.int64), np.empty(runs, np.uint8)
        given = self.tables.columns, self.nests, chunk, is_cut, walks_on, threads, s.LEAST_SHARE
        count = s.share_out(*given, steps, sharers, np.empty(runs, np.int64))
        return Batch(chunk, steps[:count], sharers, *self._index_room(chunk))

    def start(self, batch: Batch) -> None:
        """Nobody waits for a thread to wake: one that comes late finds every share claimed, and does nothing."""
        for thread in range(1, batch.steps[:, s.SHARES].max(initial=0)):
            self.pool.submit(self._work, thread, batch)

    def finish(self, batch: Batch) -> None:
        self._work(0, batch)
        if self.faults:
            raise min(self.faults, key=lambda fault: fault[0])[1]

    def _index_room(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        """The address of each run's indices, and the array that they lie in."""
        counts, runs = np.zeros(len(chunk.command), np.int64), np.flatnonzero(self.is_indexed[chunk.command])
        if not len(runs):
            return counts, runs
        shape, moves = chunk.shape[runs], self.tables.columns.stride[chunk.command[runs], 1] != 0
        counts[runs] = np.where(moves, shape, shape > 0).prod(axis=1)
        room = np.empty(counts.sum(), np.int64)
        return room.ctypes.data + 8 * (counts.cumsum() - counts), room

    def _work(self, thread: int, batch: Batch) -> None:
        (chunk, steps, sharers, records, _), job, status = batch, np.zeros((), JOB), None
        job["share"] = -1
        given = self.tables.columns, self.nests, self.addresses, self.bases, chunk, steps, sharers, records
        while status != FINISHED and not self.stopped:
            start = self.workspaces[thread].ctypes.data
            job["free"], job["end"] = start, start + len(self.workspaces[thread])
            try:
                try:
                    status = work(*given, job.ctypes.data, thread)
                except WorkspaceFull:
                    self.workspaces[thread] = aligned(2 * (int(job["free"]) - start))
            except Exception as error:
                run, step = int(job["run"]), steps[job["step"]]
                self.faults.append(
                    (run, _explain(error, self.tables.commands[chunk.command[run]], int(job["culprit"])))
                )
                step[s.FAILED], job["run"] = 1, step[s.END]
            if status == WAITING:
                time.sleep(5e-5)


def _explain(error: BaseException, command: Command, culprit: int) -> BaseException:
    if isinstance(error, BadIndex):
        size = command.limit if isinstance(command, Indexed) else command.shape[-1]
        return WorkloadError(f"{command}: index {culprit} is out of range for size {size}")
    if isinstance(error, MemoryError):
        return WorkloadError(f"{command} needs more memory than this computer can spare")
    if isinstance(error, Exception) and isinstance(command, Custom):
        return SimaccelError(f"{command}: the kernel of unit {command.unit!r} raised {error!r}")
    return error
