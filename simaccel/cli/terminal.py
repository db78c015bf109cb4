"""Standard output."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from simaccel.analysis.result import FORMAT_VERSION, Tabular
from simaccel.errors import CheckError, ProgramError, SimaccelError
from simaccel.files import write_csv

_outputs: list[TextIO] = []  # standard output, while it is kept for a JSON object that is yet to be shown


def width() -> int:
    """Columns to fit. What goes to a file or a pipe is not cut, unless COLUMNS says so."""
    return shutil.get_terminal_size((1000, 0)).columns or 80


@contextlib.contextmanager
def one_json_object() -> Iterator[None]:
    """Standard output gets what the block shows, or else why it was refused. Users' scripts print to standard error."""
    _outputs.append(sys.stdout)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except SimaccelError as error:
        if _outputs:
            show_json({"error": str(error), "check": _verdict(error)})
        raise
    finally:
        _outputs.clear()


def _verdict(error: SimaccelError) -> dict[str, Any] | None:
    return {"passed": False, "message": str(error)} if isinstance(error, ProgramError | CheckError) else None


def show(text: str) -> None:
    """Print. A reader that has gone, as `head` does, is no fault, and leaves the exit status as it would be."""
    output = _outputs.pop() if _outputs else sys.stdout
    encoding = output.encoding or "utf-8"
    try:
        print(text.encode(encoding, "replace").decode(encoding), file=output, flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), output.fileno())
        if not isinstance(error, BrokenPipeError):
            raise SimaccelError(f"cannot write standard output: {error.strerror}") from None


def show_json(content: dict[str, Any]) -> None:
    show(json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2, allow_nan=False))


def present(result: Tabular, as_json: bool, csv: Path | None = None, **layout: bool) -> None:
    if csv:
        write_csv(csv, result.records())
    if as_json:
        show_json(result.to_dict())
    else:
        show(result.to_text(width(), **layout))
