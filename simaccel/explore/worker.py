"""A simulator process of a sweep: it reads jobs on standard input, and answers on standard output."""

from __future__ import annotations

import contextlib
import functools
import gc
import os
import pickle
import sys
from pathlib import Path
from typing import Any, NamedTuple

from simaccel.errors import ConfigError, SimaccelError, WorkloadError
from simaccel.explore.sources import code_version
from simaccel.explore.store import Outcome
from simaccel.explore.workloads import Loaded, load_once
from simaccel.files import is_script
from simaccel.plugins import load_plugins


class Setting(NamedTuple):
    """What all points of a sweep share. Paths are as the user gave them, starting from `folder`."""

    version: str
    folder: str
    plugins: tuple[str, ...]
    mapping: str | None
    exact: bool
    seed: int


class Variant(NamedTuple):
    """A workload with its dimensions and precision, which is loaded once."""

    workload: str
    dims: tuple[tuple[str, int], ...]
    precision: str | None


class Job(NamedTuple):
    variant: Variant
    hardware: dict[str, Any]


class Answer(NamedTuple):
    outcome: Outcome
    lasting: bool = True  # whether another try would give the same
    refusal: str = ""  # why this worker can run no point at all


def relocate(root: str, path: str) -> str:
    """Where a worker keeps its copy of a file."""
    return os.path.join(root, *Path(path).parts[1:]) if os.path.isabs(path) else path


def load_variant(variant: Variant, setting: Setting) -> Loaded:
    shared: dict[str, Any] = {"exact": setting.exact, "mapping": setting.mapping, "seed": setting.seed}
    return load_once(variant.workload, dims=dict(variant.dims), precision=variant.precision, **shared)


_loaded = functools.lru_cache(maxsize=8)(load_variant)  # jobs come variant by variant


def _simulate(job: Job, setting: Setting) -> Outcome:
    result = _loaded(job.variant, setting).run(job.hardware)
    return result.totals() | {"notes": result.notes}


@functools.cache
def _settle(root: str, setting: Setting) -> Setting:
    """Move among the copies of the sweep's files, and give the setting with paths to them."""
    if (version := code_version()) != setting.version:
        raise SimaccelError(f"it has simaccel {version}, and the sweep {setting.version}")
    os.chdir(relocate(root, setting.folder))
    load_plugins([relocate(root, path) for path in setting.plugins])
    return setting._replace(mapping=setting.mapping and relocate(root, setting.mapping))


def _answer(root: str, setting: Setting, job: Job) -> Answer:
    try:
        setting = _settle(root, setting)
    except SimaccelError as error:
        return Answer({}, refusal=f"a worker cannot take part: {str(error).replace(root, '')}")
    variant = job.variant._replace(workload=relocate(root, job.variant.workload))
    try:
        return Answer(_simulate(job._replace(variant=variant), setting))
    except SimaccelError as error:
        # The sweep has loaded the config and the script already, so a fault in either may be this machine's.
        is_local = isinstance(error, ConfigError) or (isinstance(error, WorkloadError) and is_script(variant.workload))
        return Answer({"error": str(error).replace(root, "")}, lasting=not is_local)
    except Exception as error:
        return Answer({"error": f"{type(error).__name__}: {error}"}, lasting=False)


def serve() -> None:
    gc.set_threshold(200_000)
    with contextlib.suppress(EOFError, BrokenPipeError), os.fdopen(os.dup(1), "wb") as answers:
        os.dup2(2, 1)  # what users' code prints must not mix with the answers
        while True:
            pickle.dump(_answer(*pickle.load(sys.stdin.buffer)), answers)
            answers.flush()
