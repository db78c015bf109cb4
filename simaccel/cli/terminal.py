"""Standard output."""

from __future__ import annotations

import json
import os
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simaccel.errors import SimaccelError
from simaccel.files import write_csv

if TYPE_CHECKING:
    from simaccel.analysis.result import Tabular


def width() -> int:
    """Columns to fit. What goes to a file or a pipe is not cut, unless COLUMNS says so."""
    return shutil.get_terminal_size((1000, 0)).columns or 80


def show(text: str) -> None:
    """Print. A reader that has gone, as `head` does, is no fault, and leaves the exit status as it would be."""
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "replace").decode(encoding), flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise SimaccelError(f"cannot write standard output: {error.strerror}") from None


def show_json(value: Any) -> None:
    show(json.dumps(value, indent=2 if sys.stdout.isatty() else None, allow_nan=False))


def present(result: Tabular, as_json: bool, csv: Path | None = None, **layout: bool) -> None:
    if csv:
        write_csv(csv, result.records())
    if as_json:
        show_json(result.to_dict())
    else:
        show(result.to_text(width(), **layout))
