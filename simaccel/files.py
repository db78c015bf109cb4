"""Writing files so that a crash, Ctrl-C or a full disk never leaves half of one in place of a good one."""

from __future__ import annotations

import contextlib
import csv
import functools
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from simaccel.errors import SimaccelError

StrPath = str | Path


def is_trace_file(workload: Any) -> bool:
    return isinstance(workload, str | os.PathLike) and os.fspath(workload).lower().endswith((".yaml", ".yml"))


def file_of(workload: str) -> str:
    """The part of a workload that may be a path: `net.py` of `net.py:build`."""
    return re.sub(r"(?i)(?<=\.py):\w+$", "", workload)


def is_script(workload: str) -> bool:
    return file_of(workload).lower().endswith(".py")


def require_writable(path: StrPath) -> None:
    """Refuse now a path that `atomic_write` would refuse after the long work."""
    if not _is_stream(path):
        with _draft(path, "wb"):
            pass


_watchers: list[Callable[[str], None]] = []


def _on_audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and not isinstance(arguments[0], int) and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
        for watcher in _watchers:
            watcher(os.path.abspath(os.fsdecode(arguments[0])))


_listen = functools.cache(lambda: sys.addaudithook(_on_audit))  # a hook cannot be removed, so it is added once


@contextlib.contextmanager
def watching_reads(watcher: Callable[[str], None]) -> Iterator[None]:
    """In the block, `watcher` gets the absolute path of each file that is about to be read, by any code."""
    _listen()
    _watchers.append(watcher)
    try:
        yield
    finally:
        _watchers.remove(watcher)


def make_folder(path: Path) -> None:
    with _refusing(path):
        path.mkdir(parents=True, exist_ok=True)


@contextlib.contextmanager
def atomic_write(path: StrPath, mode: str = "w") -> Iterator[IO[Any]]:
    """A file, in UTF-8 or with mode "wb" binary, that takes the place of `path` only if the block ends well."""
    if _is_stream(path):
        with _refusing(path), _open(path, mode) as file:
            yield file
        return
    with _draft(path, mode) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
        file.close()
        target = os.path.realpath(path)
        with contextlib.suppress(FileNotFoundError):
            os.chmod(file.name, os.stat(target).st_mode)
        os.replace(file.name, target)


def write_csv(path: StrPath, rows: Sequence[Mapping[str, Any]]) -> None:
    """A column for each key of any row. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    with atomic_write(path) as file:
        writer = csv.writer(file)
        writer.writerow(map(_as_text, columns))
        writer.writerows([_as_text(row.get(column)) for column in columns] for row in rows)


def _as_text(cell: Any) -> Any:
    is_formula = isinstance(cell, str) and re.match(r"\s*[=+@-](?![\d.]*$)", cell)
    return f"'{cell}" if is_formula else cell


def _is_stream(path: StrPath) -> bool:
    """Pipes and devices, such as /dev/stdout, are written to and never replaced."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def _open(path: StrPath, mode: str) -> IO[Any]:
    return open(path, mode) if "b" in mode else open(path, mode, encoding="utf-8", errors="replace", newline="")


@contextlib.contextmanager
def _refusing(path: StrPath) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise SimaccelError(f"cannot write {os.fspath(path)!r}: {error.strerror or error}") from None


@contextlib.contextmanager
def _draft(path: StrPath, mode: str) -> Iterator[IO[Any]]:
    target = Path(os.path.realpath(path))
    draft = target.parent / f".{target.name[:100]}.{os.urandom(4).hex()}.part"
    with _refusing(path):
        if target.exists():
            target.open("ab").close()  # a rename would replace a read-only file without complaint
        try:
            with _open(draft, mode.replace("w", "x")) as file:
                yield file
        finally:
            with contextlib.suppress(FileNotFoundError):
                draft.unlink()
