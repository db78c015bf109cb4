"""The time and peak memory of whole processes."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

MIB = 2**20
# One thread, and Python's own cache of bytecode on, as it is in an installed package.
ENVIRONMENT = os.environ | {
    **dict.fromkeys(("NUMBA_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), "1"),
    "PYTHONDONTWRITEBYTECODE": "",
}
# A child's peak memory starts from its parent's, so a small process stands in between.
LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print("\\n", time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak, file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_bytes: float
    stdout: str
    stderr: str

    @property
    def result(self) -> dict[str, Any]:
        return json.loads(self.stdout)

    @property
    def imports(self) -> dict[str, float]:
        """Each module's own seconds, if PYTHONPROFILEIMPORTTIME was set."""
        rows = [line.split(":", 1)[1].split("|") for line in self.stderr.splitlines() if line.startswith("import time")]
        return {name.strip(): int(own) / 1e6 for own, _, name in rows[1:]}


def process(*command: str | Path, cwd: Path | None = None, status: int = 0, **environment: str) -> Usage:
    launch = [sys.executable, "-I", "-S", "-c", LAUNCHER, *command]
    done = subprocess.run(launch, capture_output=True, text=True, cwd=cwd, env=ENVIRONMENT | environment)
    if done.returncode != status:
        raise RuntimeError(f"{' '.join(map(str, command))} ended with status {done.returncode}:\n{done.stderr[-2000:]}")
    stderr, figures = done.stderr.rsplit("\n ", 1)
    return Usage(*map(float, figures.split()), done.stdout, stderr)


def simaccel(*arguments: str | Path, **options: Any) -> Usage:
    return process(sys.executable, "-m", "simaccel", *arguments, **options)
