"""The HTML reports of sweeps and searches."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import yaml

from simaccel.analysis.report import page
from simaccel.explore.table import Row, StudyResult, figure
from simaccel.files import StrPath

_FITTING_ROUNDS = 200


def write_study_report(path: StrPath, result: StudyResult) -> None:
    parts = [page.figures(result.headline())]
    for workload, rows in result.by_workload().items():
        parts += [page.heading(workload)] * (len(result.study.workloads) > 1)
        parts += [page.columns(*_fronts(result, rows)), page.columns(*_effects(result, rows))]
    study = yaml.safe_dump(result.study.model_dump(exclude_defaults=True), sort_keys=False, allow_unicode=True)
    parts += [
        page.section("Points, the Pareto front first", page.table(result.rows())),
        page.section("Points that could not run", page.table(result.failures())),
        page.section("Notes", page.bullets(result.notes[:100])),
        page.section("The study", page.listing(study)),
    ]
    page.write_page(path, result.title, parts)


def _goals(result: StudyResult, rows: list[Row]) -> list[str]:
    return [goal for goal in result.study.goals if rows[0].get(goal) is not None]


def _fronts(result: StudyResult, rows: list[Row]) -> Iterator[str]:
    goals, keys = _goals(result, rows), result.keys
    kinds = {"breaks a constraint": page.COLOURS[2], "dominated": page.GREY, "Pareto front": page.COLOURS[0]}
    members = defaultdict(list)
    for row in rows:
        lines = [f"{key} = {row[key]}" for key in keys] + [f"{goal}: {figure(goal, row[goal]).text}" for goal in goals]
        kind = "Pareto front" if row["pareto"] else "breaks a constraint" if row["violates"] else "dominated"
        members[kind].append((row, "\n".join(lines)))
    for y, x in itertools.islice(itertools.combinations(goals, 2), 3):
        series = [
            page.Series(kind, colour, [(row[x], row[y], tip) for row, tip in members[kind]])
            for kind, colour in kinds.items()
        ]
        yield page.section(f"Pareto front: {y} against {x}", page.scatter(x, y, series))


def _effects(result: StudyResult, rows: list[Row]) -> Iterator[str]:
    vary, goals = result.study.vary, _goals(result, rows)
    designs = np.array([result.study.design(row) for row in rows], int)
    by_goal = [effects(designs, np.array([row[goal] for row in rows], float)) for goal in goals]
    for axis, (group, values) in enumerate(vary.items()):
        series = [
            page.Series(
                goal,
                page.colour(number),
                [(at, factor, f"{group} = {values[at]}\n{goal} x{factor:.3g}") for at, factor in found[axis].items()],
                line=True,
            )
            for number, (goal, found) in enumerate(zip(goals, by_goal))
        ]
        yield page.section(f"Effect of {group}", page.scatter(group, "relative to the first value", series, values))


def effects(designs: np.ndarray, figures: np.ndarray) -> list[dict[int, float]]:
    """For each key, the factor by which each of its values multiplies the figure, against the first value.

    The factors are fitted together, by least squares on logarithms, so that points missing from the grid do not pass
    one key's effect off as another's.
    """
    left = np.log(np.maximum(figures, 1e-30))
    levels = [np.unique(column, return_inverse=True, return_counts=True) for column in designs.T]
    terms = [np.zeros(len(seen)) for seen, _, _ in levels]
    for _ in range(_FITTING_ROUNDS):
        for term, (_, level, counts) in zip(terms, levels):
            step = np.bincount(level, left) / counts
            term += step
            left -= step[level]
    return [dict(zip(seen.tolist(), np.exp(term - term[0]).tolist())) for term, (seen, _, _) in zip(terms, levels)]
