"""The files that a result depends on. Their content keys the store, and is what travels to workers."""

from __future__ import annotations

import ast
import contextlib
import hashlib
import importlib.metadata
import importlib.util
import os
import site
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

from simaccel.errors import SimaccelError
from simaccel.files import watching_reads
from simaccel.paths import CONFIGS, PACKAGE
from simaccel.plugins import ENTRY_POINTS
from simaccel.version import __version__


def digest(files: Iterable[str | Path]) -> str:
    """Of the files' content, in the order given."""
    total = hashlib.sha256()
    for path in files:
        try:
            with open(path, "rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise SimaccelError(f"cannot read {path}: {error.strerror}") from None
    return total.hexdigest()


def code_version() -> str:
    """Changes with any edit to simaccel, or to an installed plugin's package, whether or not a release says so."""
    kinds = ("*.py", "*.json", "*.yaml")
    files = [path for kind in kinds for path in sorted(PACKAGE.rglob(kind)) if CONFIGS not in path.parents]
    files += sorted(CONFIGS.glob("*/*.*"))  # presets themselves count by what they resolve to
    for entry in sorted(importlib.metadata.entry_points(group=ENTRY_POINTS), key=lambda entry: entry.value):
        found = importlib.util.find_spec(entry.module.partition(".")[0])
        folders = found and found.submodule_search_locations
        files += [path for folder in folders or () for path in sorted(Path(folder).rglob("*.py"))]
        files += [Path(found.origin)] if found and found.origin and not folders else []
    return f"{__version__}+{digest(files)[:16]}"


@contextlib.contextmanager
def recording(named: Iterable[str | os.PathLike[str]]) -> Iterator[list[str]]:
    """Gives a list that, after the block, holds the `named` files and those of the user's that were read in it.

    A script's neighbouring modules count even if they were imported before.
    """
    paths = [os.path.abspath(path) for path in named]
    folders = tuple(os.path.join(os.path.dirname(path), "") for path in paths)
    found: list[str] = []
    opened: set[str] = set()
    with watching_reads(opened.add):
        yield found
    for script in (Path(path) for path in paths if path.lower().endswith(".py")):
        opened |= set(map(str, _neighbours(script, script.parent, set())))
    sources = {_source(path) for path in opened}
    found += sorted({path for path in sources if _is_users(path, folders)} | set(filter(os.path.isfile, paths)))


def _neighbours(file: Path, folder: Path, found: set[Path]) -> set[Path]:
    """The modules under `folder` that a file imports, directly or not."""
    names: list[tuple[Path, str]] = []
    with contextlib.suppress(OSError, SyntaxError, ValueError):  # loading it has said what is wrong
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names += [(folder, alias.name) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                start = Path(os.path.normpath(file.joinpath(*[".."] * node.level))) if node.level else folder
                names += [(start, f"{node.module or ''}.{alias.name}") for alias in node.names]
    for place, name in names:
        for part in filter(None, name.split(".")):
            place /= part
            for module in {place.with_name(f"{part}.py"), place / "__init__.py"} - found:
                if PACKAGE not in module.parents and module.is_file():
                    found.add(module)
                    _neighbours(module, folder, found)
    return found


def _source(path: str) -> str:
    with contextlib.suppress(ValueError):
        return importlib.util.source_from_cache(path) if path.endswith(".pyc") else path
    return path


def _is_users(path: str, folders: tuple[str, ...]) -> bool:
    """Libraries also read their own files, the system's, and settings and caches in hidden folders."""
    libraries = [*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), *site.getsitepackages(), PACKAGE, CONFIGS]
    if path.startswith(tuple(os.path.join(str(folder), "") for folder in libraries)) or not os.path.isfile(path):
        return False
    return path.startswith(folders) or not (f"{os.sep}." in path or path.startswith(("/proc/", "/sys/", "/etc/")))
