"""Standard output."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from simaccel.errors import SimaccelError
from simaccel.files import write_csv

if TYPE_CHECKING:
    from simaccel.analysis.result import Tabular

_outputs: list[TextIO] = []


def width() -> int:
    """Columns to fit. What goes to a file or a pipe is not cut, unless COLUMNS says so."""
    return shutil.get_terminal_size((1000, 0)).columns or 80


@contextlib.contextmanager
def reserved() -> Iterator[None]:
    """In the block, only `show` reaches standard output. What users' scripts print goes to standard error."""
    _outputs.append(sys.stdout)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        _outputs.pop()


def show(text: str) -> None:
    """Print. A reader that has gone, as `head` does, is no fault, and leaves the exit status as it would be."""
    output = _outputs[-1] if _outputs else sys.stdout
    encoding = output.encoding or "utf-8"
    try:
        print(text.encode(encoding, "replace").decode(encoding), file=output, flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), output.fileno())
        if not isinstance(error, BrokenPipeError):
            raise SimaccelError(f"cannot write standard output: {error.strerror}") from None


def show_json(value: Any) -> None:
    show(json.dumps(value, indent=2, allow_nan=False))


def present(result: Tabular, as_json: bool, csv: Path | None = None, **layout: bool) -> None:
    if csv:
        write_csv(csv, result.records())
    if as_json:
        show_json(result.to_dict())
    else:
        show(result.to_text(width(), **layout))
