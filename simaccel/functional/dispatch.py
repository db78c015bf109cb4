"""Cuts a chunk of runs into tasks, and has as many threads work on them as pays."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np

from simaccel.errors import SimaccelError, WorkloadError
from simaccel.functional.job import JOB, BadIndex, Plan, WorkspaceFull
from simaccel.functional.memory import aligned
from simaccel.functional.tasks import DONE, SPANS, STATE, TEAM, Tasks, work
from simaccel.program import tables as t
from simaccel.program.commands import Command, Custom, Indexed
from simaccel.program.tables import Tables
from simaccel.program.walker import Chunk

_MOST_THREADS = 8  # a tile has too little work for more
_VECTOR_PIECES = 2  # the same for any number of threads, since a sum's order depends on the shape of its piece

# Rough host times, in nanoseconds. They decide only how work is shared out.
_ELEMENT = {"copy": 0.15, "fill": 0.1, "gather": 0.2, "scatter": 0.2, "matmul": 0.012, "vector": 0.25, "custom": 2.0}
_PIECE = 500  # the least that is worth handing to another thread
_SHARED_BATCH = 200_000  # the least that is worth waking one for
_BATCH = 10_000_000  # between looks at Ctrl-C and at how busy the host is


class _Thread:
    def __init__(self) -> None:
        self.job, self.workspace = np.zeros((), JOB), aligned(2**20)


class Dispatcher:
    """Use it in a `with` block, which ends its threads."""

    def __init__(self, tables: Tables, plans: Sequence[Plan | None], bases: np.ndarray) -> None:
        self.tables, self.plans, self.bases = tables, plans, bases
        self.addresses = np.array([(p.routine, p.address) if p else (0, 0) for p in plans], np.int64).reshape(-1, 2)
        config = numba.config
        self.threads = [_Thread() for _ in range(min(config.NUMBA_NUM_THREADS, _MOST_THREADS))]  # type: ignore[attr-defined]
        self.pool, self.team = ThreadPoolExecutor(len(self.threads)), np.zeros((), TEAM)
        self.alone = self.back_off = 0  # batches to go without help, and how many it will be after another stall
        command = tables.columns.command
        self.element = np.array([_ELEMENT.get(kind, 0.0) for kind in t.KINDS])[command[:, t.KIND]]
        self.most_pieces = np.where(command[:, t.KIND] == t.VECTOR, _VECTOR_PIECES, len(self.threads))
        self.most_pieces[(command[:, t.PADDED] != 0) | (command[:, t.INDEXED] >= 0)] = 1

    def __enter__(self) -> Dispatcher:
        return self

    def __exit__(self, *exception: object) -> None:
        self.pool.shutdown()

    def cut(self, chunk: Chunk) -> Tasks:
        """The tasks of a chunk. They keep a copy of it, so that the walker may go on."""
        chunk = Chunk(chunk.first, *(column.copy() for column in chunk[1:]))
        lengths = functools.reduce(np.multiply, chunk.shape.T, self.element[chunk.command])
        pieces = np.minimum(np.ceil(lengths / (2 * _PIECE)), self.most_pieces[chunk.command]).astype(np.int64)
        runs = np.repeat(np.arange(len(pieces)), pieces)
        progress = np.zeros((len(runs), SPANS + 2 * self.tables.width * (len(self.threads) > 1)), np.int64)
        return Tasks(chunk, runs, pieces.cumsum() - pieces, pieces, lengths, *self._index_room(chunk), progress)

    def run(self, tasks: Tasks, meanwhile: Callable[[], object] | None) -> None:
        """This thread calls `meanwhile`, perhaps more than once, whenever it has set others to work."""
        run, before, elapsed = 0, 0.0, tasks.work.cumsum()
        while run < len(elapsed):
            last = min(int(elapsed.searchsorted(before + _BATCH)), len(elapsed) - 1)
            first, end = tasks.first[run], tasks.first[last] + tasks.pieces[last]
            worth_sharing = elapsed[last] - before > max(_SHARED_BATCH, (end - first) * _PIECE / 2)
            self._batch(tasks, first, end, worth_sharing, meanwhile)
            run, before = last + 1, elapsed[last]

    def _index_room(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        """An array for the indices, and the address in it of each run's."""
        columns, counts = self.tables.columns, np.zeros(len(chunk.command), np.int64)
        runs = np.flatnonzero(columns.command[chunk.command, t.INDEXED] >= 0)
        if len(runs):
            shape, moves = chunk.shape[runs], columns.stride[chunk.command[runs], 1] != 0
            counts[runs] = np.where(moves, shape, shape > 0).prod(axis=1)
        room = np.empty(counts.sum(), np.int64)
        return room, room.ctypes.data + 8 * (counts.cumsum() - counts)

    def _batch(
        self, tasks: Tasks, first: int, end: int, worth_sharing: bool, meanwhile: Callable[[], object] | None
    ) -> None:
        """A thread that the host suspends holds up the others. After such a stall, one goes on alone for a while."""
        leader, *helpers = self.threads if worth_sharing and self.alone <= 0 else self.threads[:1]
        self.team[()] = first, first, end, 1 + len(helpers), 0
        futures = [self.pool.submit(self._work, helper, tasks) for helper in helpers]
        if helpers and meanwhile:
            meanwhile()
        faults = [self._work(leader, tasks), *(future.result() for future in futures if not future.cancel())]
        if fault := min(filter(None, faults), key=lambda fault: fault[0], default=None):
            raise fault[1]
        self.alone -= 1
        if helpers:
            self.alone = self.back_off if self.team["crowded"] else 0
            self.back_off = min(2 * self.back_off + 1, 32) if self.team["crowded"] else self.back_off // 2

    def _work(self, thread: _Thread, tasks: Tasks) -> tuple[int, BaseException] | None:
        """Returns the task that failed, if one did, and why."""
        job, team = thread.job, self.team
        shared = self.tables.columns, self.addresses, self.bases, tasks, team.ctypes.data
        job["task"] = -1
        try:
            while True:
                start = thread.workspace.ctypes.data
                job["free"], job["end"] = start, start + len(thread.workspace)
                try:
                    if work(*shared, job.ctypes.data, thread is self.threads[0]):
                        return None
                    time.sleep(5e-5)
                except WorkspaceFull:
                    thread.workspace = aligned(2 * (int(job["free"]) - start))
        except BaseException as error:
            task, team["next"] = int(job["task"]), team["end"]
            if task < 0:
                return task, error
            tasks.progress[task, STATE] = DONE
            return task, _explain(
                error, self.tables.commands[tasks.chunk.command[tasks.run[task]]], int(job["culprit"])
            )


def _explain(error: BaseException, command: Command, culprit: int) -> BaseException:
    if isinstance(error, BadIndex):
        size = command.limit if isinstance(command, Indexed) else command.shape[-1]
        return WorkloadError(f"{command}: index {culprit} is out of range for size {size}")
    if isinstance(error, MemoryError):
        return WorkloadError(f"{command} needs more memory than this computer can spare")
    if isinstance(error, Exception) and isinstance(command, Custom):
        return SimaccelError(f"{command}: the kernel of unit {command.unit!r} raised {error!r}")
    return error
