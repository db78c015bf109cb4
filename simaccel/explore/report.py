"""The HTML reports of sweeps and searches."""

from __future__ import annotations

import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterator

import yaml

from simaccel.analysis import text
from simaccel.analysis.report import page
from simaccel.explore.table import Row, StudyResult, figure
from simaccel.files import StrPath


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
    """For each key and objective, the geometric mean at each value, as a multiple of that at the first."""
    for group, values in result.study.vary.items():
        key = group.partition("+")[0].strip()
        at_value = defaultdict(list)
        for row in rows:
            at_value[row[key]].append(row)
        series = []
        for number, goal in enumerate(_goals(result, rows)):
            means = {
                position: statistics.geometric_mean(row[goal] or 1e-300 for row in at_value[value])
                for position, value in enumerate(values)
                if at_value[value]
            }
            first = next(iter(means.values()))
            points = [
                (position, mean / first, f"{group} = {values[position]}\nmean {goal}: {text.scaled(mean)}")
                for position, mean in means.items()
            ]
            series.append(page.Series(goal, page.colour(number), points, line=True))
        yield page.section(f"Effect of {group}", page.scatter(group, "mean, relative to the first", series, values))
