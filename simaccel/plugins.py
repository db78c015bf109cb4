"""Loads users' operators and units: from installed entry points, and from files that are named as plugins.

A plugin registers what it adds as it is imported. No config, trace or model can name one.
"""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import sys
import traceback
from collections.abc import Iterable
from importlib.machinery import SourceFileLoader
from pathlib import Path

from simaccel.errors import SimaccelError

ENTRY_POINTS = "simaccel.plugins"


def load_plugins(files: Iterable[str | Path] | str | Path = ()) -> None:
    """Import the installed plugins and then `files`, each once in a process."""
    _load_installed()
    for file in [files] if isinstance(files, str | Path) else files:
        _load_file(Path(file))


def place_of(error: BaseException, path: Path) -> str:
    """A user's script and, if the error came through it, its innermost line."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    return f"{path}, line {lines[-1]}" if lines else str(path)


@functools.cache
def _load_installed() -> None:
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINTS):
        try:
            entry.load()
        except Exception as error:
            raise SimaccelError(f"the installed plugin {entry.value} failed: {error!r}") from error


def _load_file(path: Path) -> None:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise SimaccelError(f"cannot read the plugin {path}: {error.strerror}") from None
    # Named by content, so that what it defines can be unpickled wherever the same file is loaded.
    name = f"simaccel_plugin_{hashlib.sha256(source).hexdigest()[:16]}"
    if name in sys.modules:
        return
    spec = importlib.util.spec_from_loader(name, SourceFileLoader(name, str(path)))
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        raise SimaccelError(f"the plugin {place_of(error, path)}: {type(error).__name__}: {error}") from error
