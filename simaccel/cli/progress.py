"""A progress bar on standard error. It appears only once work has proved long, so short runs never import it."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Iterator

from simaccel.compiling import on_compile
from simaccel.progress import Progress

_PATIENCE = 0.7  # seconds
_COMPILING = "compiling kernels (first run only)"


class _Bar(threading.Thread):
    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.finished = threading.Event()
        self.stage: str = "starting"
        self.fraction: float | None = None
        self.compiling = 0  # how many compilations are under way, one inside another
        self.has_compiled = False

    def update(self, stage: str, fraction: float | None = None) -> None:
        self.stage, self.fraction = stage, fraction

    def note_compilation(self, starts: bool) -> None:
        self.compiling += 1 if starts else -1

    def run(self) -> None:
        if self.finished.wait(_PATIENCE):
            return
        if sys.stderr.isatty():
            self._draw()
        else:
            self._log()

    def _draw(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

        columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            bar.add_task(self.stage)
            task = bar.tasks[0]
            while not self.finished.is_set():
                task.description = _COMPILING if self.compiling else self.stage
                task.total, task.completed = (
                    (None, 0) if self.compiling or self.fraction is None else (1, self.fraction)
                )
                self.finished.wait(0.1)

    def _log(self) -> None:
        """Where there is no terminal: one line for the compilation, and one every ten seconds."""
        ticks = 0
        while not self.finished.wait(0.25):
            ticks += 1
            if self.compiling and not self.has_compiled:
                self.has_compiled = True
                print(f"simaccel: {_COMPILING}", file=sys.stderr)
            elif ticks % 40 == 0 and not self.compiling:
                done = "" if self.fraction is None else f" {self.fraction:.0%}"
                print(f"simaccel: {self.stage}{done}", file=sys.stderr)


@contextlib.contextmanager
def progress_bar() -> Iterator[Progress]:
    """Gives `update(stage, fraction done or None)`. It also tells when kernels are being compiled."""
    bar = _Bar()
    with on_compile(bar.note_compilation):
        bar.start()
        try:
            yield bar.update
        finally:
            bar.finished.set()
            bar.join()
