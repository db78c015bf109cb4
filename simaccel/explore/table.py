"""The rows of a sweep or a search, and which of them are on the Pareto front."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from simaccel.analysis import text
from simaccel.analysis.result import FORMAT_VERSION, Tabular
from simaccel.explore.pareto import on_front
from simaccel.explore.study import MAXIMISED, METRICS, Study, keys_of
from simaccel.files import StrPath, write_csv

Row = dict[str, Any]
_SHOWN = 20  # rows in the terminal
_UNITS = {"seconds": "s", "time_to_first_token": "s", "energy_joules": "J", "energy_per_token": "J", "watts": "W"}


def mean_costs(study: Study, rows: Sequence[Row]) -> list[float]:
    """What to minimise for a design: by objective, the logarithm of the geometric mean over its workloads' rows."""
    if any(row.get("error") or study.broken(row) for row in rows):
        return [math.inf] * len(study.goals)
    costs = []
    for goal in study.goals:
        logarithms = [math.log(max(row[goal], 1e-300)) for row in rows if row.get(goal) is not None]
        costs.append((-1 if goal in MAXIMISED else 1) * sum(logarithms) / (len(logarithms) or 1))
    return costs


def _mark_front(study: Study, designs: Sequence[Sequence[Row]], column: str) -> None:
    costs = np.array([mean_costs(study, rows) for rows in designs])
    for rows, is_best in zip(designs, on_front(costs) & np.isfinite(costs).all(axis=1)):
        for row in rows:
            row[column] = bool(is_best)


def figure(metric: str, value: float | None) -> text.Figure:
    if value is None:
        return text.Figure(0, "")
    if metric in _UNITS:
        return text.amount(value, _UNITS[metric])
    return text.count(value) if isinstance(value, int) else text.Figure(value, f"{value:.4g}")


@dataclass(repr=False)
class StudyResult(Tabular):
    """`points` are the rows of results.csv. `simulated` counts those that this call ran, and did not find stored."""

    study: Study
    points: list[Row]
    simulated: int
    notes: list[str]

    @classmethod
    def save(cls, study: Study, outcomes: Sequence[Row], simulated: int, folder: Path) -> StudyResult:
        """From outcomes that go workload by workload, each through the same designs."""
        metrics = [name for name in METRICS if name == "cycles" or any(name in row for row in outcomes)]
        columns = ["workload", *study.values((0,) * len(study.shape)), *metrics, "bound_by"]
        points = [
            {name: row.get(name) for name in columns} | {"error": row.get("error", ""), "violates": study.broken(row)}
            for row in outcomes
        ]
        designs = len(points) // len(study.workloads)
        for first in range(0, len(points), designs):
            _mark_front(study, [[row] for row in points[first : first + designs]], "pareto")
        if len(study.workloads) > 1:
            _mark_front(study, [points[number::designs] for number in range(designs)], "pareto_overall")
        for point, row in zip(points, outcomes):
            point["notes"] = " | ".join(row.get("notes", ()))
        write_csv(folder / "results.csv", points)
        notes = Counter(note for row in outcomes for note in row.get("notes", ()))
        return cls(study, points, simulated, [note for note, _ in notes.most_common()])

    @property
    def keys(self) -> list[str]:
        """The varied keys."""
        return list(self.study.values((0,) * len(self.study.shape)))

    @property
    def title(self) -> str:
        return f"{', '.join(entry.label for entry in self.study.workloads)}: {len(self.points):,} points"

    def by_workload(self) -> dict[str, list[Row]]:
        """The rows that ran."""
        rows = defaultdict(list)
        for row in self.points:
            if not row["error"]:
                rows[row["workload"]].append(row)
        return rows

    def records(self) -> list[Row]:
        return self.points

    def to_dict(self) -> dict[str, Any]:
        content = {"objectives": self.study.goals, "simulated": self.simulated, "points": self.points}
        return {"format_version": FORMAT_VERSION, **content}

    def headline(self) -> dict[str, str]:
        failed = sum(bool(row["error"]) for row in self.points)
        counts = {
            "points": len(self.points),
            "simulated now": self.simulated,
            "could not run": failed,
            "break a constraint": sum(bool(row["violates"]) for row in self.points),
            "on the Pareto front": sum(row["pareto"] for row in self.points),
        }
        return {label: f"{number:,}" for label, number in counts.items()}

    def rows(self) -> list[text.Row]:
        """The Pareto front first, and the best in the first objective before the rest."""
        ran = [row for rows in self.by_workload().values() for row in rows]
        ran.sort(key=lambda row: (not row["pareto"], row["workload"], mean_costs(self.study, [row])))
        names = ["workload"] * (len(self.study.workloads) > 1) + [group.strip() for group in self.study.vary]
        return [
            {name: row[keys_of(name)[0]] for name in names}
            | {goal: figure(goal, row.get(goal)) for goal in self.study.goals}
            | {"bound by": text.words(row["bound_by"]), "front": "*" * row["pareto"]}
            for row in ran
        ]

    def failures(self) -> list[text.Row]:
        reasons = Counter(row["error"] for row in self.points if row["error"])
        return [{"points": text.count(number), "reason": reason} for reason, number in reasons.most_common()]

    def to_text(self, width: int = 1000) -> str:
        rows = self.rows()
        more = f"\n... and {len(rows) - _SHOWN:,} more in results.csv" if len(rows) > _SHOWN else ""
        lines = list(self.headline().items())
        lines += [("error", str(failure["reason"])) for failure in self.failures()[:3]]
        best = text.table(rows[:_SHOWN], width) + more
        return text.paragraphs(text.printable(self.title), best, text.facts(lines, width))

    def write_report(self, path: StrPath) -> None:
        from simaccel.explore.report import write_study_report

        write_study_report(path, self)
