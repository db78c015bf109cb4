"""Sweeps: every point of a grid."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path

from simaccel.errors import SimaccelError
from simaccel.explore.points import Points
from simaccel.explore.study import Study
from simaccel.explore.table import StudyResult
from simaccel.files import StrPath
from simaccel.limits import MAX_SWEEP_POINTS
from simaccel.progress import Progress, silent


def sweep(
    study: Study,
    output: StrPath,
    *,
    plugins: Sequence[StrPath] = (),
    scheduler: str | None = None,
    workers: int | None = None,
    progress: Progress = silent,
) -> StudyResult:
    """Run the points that the folder `output` does not hold yet, and write all to `results.csv` there."""
    count = study.designs * len(study.workloads)
    if count > MAX_SWEEP_POINTS:
        raise SimaccelError(f"the grid has {count:,} points, over the limit of {MAX_SWEEP_POINTS:,}; use `search`")
    stage = f"sweeping {count:,} points"
    progress(stage, None)
    with Points(study, Path(output), plugins, scheduler, workers) as points:
        designs = list(itertools.product(*map(range, study.shape)))
        rows = points.rows(designs, lambda fraction: progress(stage, fraction))
    return StudyResult.save(study, rows, points.simulated, Path(output))
