"""Runs jobs on Dask.

Each thread of a Dask worker drives a simulator process that lives as long as the sweep. So threads don't share an
interpreter lock, a crash loses one point, and no sweep's plugins stay behind on a cluster to change the next one's.
"""

from __future__ import annotations

import contextlib
import logging
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Worker, WorkerPlugin, as_completed, get_worker
from distributed.comm import inproc

from simaccel.errors import SimaccelError
from simaccel.explore.worker import Answer, Job, Setting, relocate
from simaccel.limits import MAX_SHIPPED_BYTES

_CONNECT_SECONDS = 10
_UNWATCHED = {
    "distributed.worker.profile.enabled": False,  # these two spare CPU
    "distributed.admin.tick.interval": "1s",
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}
# Ctrl-C is for the sweep, which then ends the simulator. It may come during the imports.
_SERVE = "from signal import *; signal(SIGINT, SIG_IGN); from simaccel.explore.worker import serve; serve()"


class _Simulators(WorkerPlugin):
    """Dask gives it to every worker, also to one that joins later. It holds the sweep's files."""

    def __init__(self, files: Sequence[str], setting: Setting) -> None:
        self.contents = {path: Path(path).read_bytes() for path in files}
        self.setting = setting

    def setup(self, worker: Any) -> None:
        self.root = tempfile.mkdtemp(prefix="simaccel-", dir=worker.local_directory)
        self.processes: dict[int, subprocess.Popen[bytes]] = {}
        os.makedirs(relocate(self.root, self.setting.folder), exist_ok=True)
        while self.contents:
            path, content = self.contents.popitem()
            copy = Path(relocate(self.root, path))
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)

    def teardown(self, worker: Any) -> None:
        for process in list(self.processes.values()):
            process.kill()
            process.wait()
        shutil.rmtree(self.root, ignore_errors=True)

    def ask(self, job: Job) -> Answer:
        thread = threading.get_ident()
        if thread not in self.processes:
            self.processes[thread] = self._start()
        process = self.processes[thread]
        assert process.stdin and process.stdout
        try:
            pickle.dump((self.root, self.setting, job), process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            del self.processes[thread]
            raise ChildProcessError(f"the simulator's process died, with status {process.wait()}") from None

    def _start(self) -> subprocess.Popen[bytes]:
        one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        return subprocess.Popen(
            [sys.executable, "-c", _SERVE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=self.root,
            env=os.environ | one_thread | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        )


def _run_point(sweep: str, job: Job) -> Answer:
    simulators: Any = get_worker().plugins[sweep]
    return simulators.ask(job)


class Cluster(contextlib.AbstractContextManager["Cluster"]):
    """The cluster at `scheduler`, or else one of `workers` simulators on this machine.

    A sweep of the same `name` replaces what a killed one left on the workers.
    """

    def __init__(
        self, name: str, files: Sequence[str], setting: Setting, scheduler: str | None, workers: int | None
    ) -> None:
        if (total := sum(map(os.path.getsize, files))) > MAX_SHIPPED_BYTES:
            raise SimaccelError(
                f"the sweep's files take {total:,} bytes, over the limit of {MAX_SHIPPED_BYTES:,}. "
                f"The largest is {max(files, key=os.path.getsize)}; timing needs no weight file"
            )
        self._name = f"simaccel-{name}"
        self._futures: dict[Any, str] = {}
        with contextlib.ExitStack() as stack:
            log = logging.getLogger("distributed.client")  # it prints tracebacks for what is reported here in a line
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.CRITICAL)
            address = scheduler or stack.enter_context(_local_cluster(workers or CPU_COUNT))
            try:
                self._client = stack.enter_context(Client(address, timeout=_CONNECT_SECONDS, set_as_default=False))
            except (OSError, ValueError, RuntimeError) as error:
                raise SimaccelError(f"cannot reach the Dask scheduler {address!r}: {error}") from None
            try:
                self._client.register_plugin(_Simulators(files, setting), name=self._name)
            except (ImportError, AttributeError, OSError) as error:
                raise SimaccelError(f"the workers at {address!r} need this version of simaccel: {error}") from None
            stack.callback(self._withdraw)
            self._stack = stack.pop_all()

    def _withdraw(self) -> None:
        if self._client.status == "running":
            self._client.cancel(list(self._futures))
            self._client.unregister_worker_plugin(self._name)

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def run(self, jobs: Mapping[str, Job]) -> Iterator[tuple[str, Answer]]:
        """Each job's key and answer, as soon as it is there."""
        futures = self._client.map(_run_point, [self._name] * len(jobs), list(jobs.values()), pure=False, retries=1)
        self._futures = dict(zip(futures, jobs))
        for future in as_completed(futures, loop=self._client.loop):
            if future.cancelled():
                raise SimaccelError("the Dask scheduler went away; finished points are kept, so run this again")
            try:
                answer = future.result()
            except Exception as error:
                answer = Answer({"error": f"{type(error).__name__}: {error}"}, lasting=False)
            if answer.refusal:
                raise SimaccelError(answer.refusal)
            yield self._futures[future], answer


class _PlainWorker(Worker):
    """Its HTTP server is on every interface unless it has a dashboard's address, and that would start a dashboard."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options["dashboard"] = False
        super().__init__(*arguments, **options)


@contextlib.contextmanager
def _local_cluster(simulators: int) -> Iterator[str]:
    """Gives its scheduler's address. It has no port, since any user of this machine could run code through one."""
    inproc.global_manager._ip = inproc.global_manager._ip or "127.0.0.1"  # or Dask looks for a route to the internet
    with (
        dask.config.set(_UNWATCHED),
        LocalCluster(
            n_workers=1,
            threads_per_worker=simulators,
            processes=False,
            protocol="inproc://",
            dashboard_address=None,
            worker_dashboard_address="127.0.0.1:0",
            worker_class=_PlainWorker,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            memory_limit=None,
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        for server in [cluster.scheduler, *cluster.workers.values()]:
            server.loop.add_callback(server.http_server.stop)  # Dask serves HTTP even with no dashboard
        yield cluster.scheduler_address
