"""Fits keys of a config to measured cycle counts, and tells how well the fit predicts what it has not seen.

The fit is Gauss-Newton on the logarithms of the keys and of the cycles. It minimises the mean absolute error, so
that one odd measurement does not drag the rest, with a slight pull back to the starting values.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import yaml

from simaccel.analysis import text
from simaccel.analysis.result import Tabular
from simaccel.errors import ConfigError, MappingError, WorkloadError
from simaccel.explore.measurements import Measurement
from simaccel.files import StrPath, atomic_write
from simaccel.hardware import Hardware, load_config
from simaccel.hardware.loader import FORMAT_VERSION, Config
from simaccel.hardware.quantities import QUANTITY
from simaccel.hardware.section import value_at
from simaccel.progress import Progress, silent

_STARTS = ((100, "cycles"), (64, "B/cycle"), (1, ""))  # for a key that is unset or zero: the first that it accepts
_PROBES = (0.15, -1.5, 1.5, -4, 4)  # changes of a logarithm; a limit that does not bind needs a large one
_LONGEST_STEP = 1.5
_NOISE = 0.01  # errors below this count by their squares
_PULL = 0.01  # moving a key by a factor of e must gain this part of the mean error
_ENOUGH = 0.01  # a step that gains less of the error is the last
_SLACK = 1.03  # a loss within this factor is no worse, but for noise


def _ratio(errors: np.ndarray) -> np.ndarray:
    """Turns errors of logarithms into the relative ones that are reported, as far as a factor of two either way."""
    return np.exp(errors).clip(0.5, 2)


class _Key(NamedTuple):
    """Keys whose names are joined by `+` share one value."""

    name: str
    start: float
    unit: str
    whole: bool

    def settings(self, logarithm: float) -> dict[str, Any]:
        number = self.start * math.exp(logarithm)
        number = max(round(number), 1) if self.whole else float(f"{number:.4g}")
        return dict.fromkeys(self.name.split("+"), f"{number:.12g} {self.unit}" if self.unit else number)


def _written(base: Hardware, name: str) -> Any:
    return value_at(base.resolved(), name.split("."))


def _read_key(base: Hardware, name: str) -> _Key:
    written = _written(base, name.split("+")[0])
    match = QUANTITY.fullmatch(str(written))
    if written is not None and not match:
        raise ConfigError(f"cannot fit {name}: it is {written!r}, which is not a number")
    starts = [(float(match[1]), match[2])] if match and float(match[1]) else _STARTS
    for (number, unit), whole in itertools.product(starts, (False, True)):
        key = _Key(name, number, unit, whole)
        trial = key.settings(0) if whole or unit else dict.fromkeys(name.split("+"), number + 1e-6)
        try:
            load_config(base, trial)
            return key
        except ConfigError as fault:
            refusal = fault
    raise ConfigError(f"cannot fit {name}: {refusal}")


class _Problem:
    """A point has, for each key, the logarithm of its value over its starting value."""

    def __init__(self, measurements: Sequence[Measurement], base: Hardware, keys: list[_Key]) -> None:
        self.measurements, self.base, self.keys = measurements, base, keys
        self.idle: set[str] = set()  # keys that are left as the config has them
        self._hardware = functools.cache(lambda values: load_config(base, dict(values)))
        self._predict = functools.cache(lambda values, row: measurements[row].predict(self._hardware(values)))

    def values(self, point: np.ndarray) -> dict[str, Any]:
        moved = [(key, place) for key, place in zip(self.keys, point) if key.name not in self.idle]
        return {name: value for key, place in moved for name, value in key.settings(place).items()}

    def errors(self, point: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The logarithms of predicted over measured."""
        values = tuple(self.values(point).items())
        return np.log([max(self._predict(values, row), 1) / self.measurements[row].cycles for row in rows])

    def weights(self, rows: np.ndarray) -> np.ndarray:
        weights = np.array([self.measurements[row].weight for row in rows])
        return weights / weights.sum()

    def loss(self, point: np.ndarray, rows: np.ndarray) -> float:
        try:
            errors = self.errors(point, rows)
            error = self.weights(rows) @ (np.hypot(errors, _NOISE) * _ratio(errors) ** 0.5)
        except (ConfigError, MappingError):  # no such chip, or none that runs the workload
            return math.inf
        return float(error * (1 + _PULL * point @ point))

    def slopes(self, point: np.ndarray, rows: np.ndarray, probes: Sequence[float] = _PROBES) -> np.ndarray:
        """[row, key]"""
        here, slopes = self.errors(point, rows), np.zeros((len(rows), len(point)))
        for number, axis in enumerate(np.eye(len(point))):
            for probe in probes:
                if self.loss(point + probe * axis, rows) < math.inf:
                    slopes[:, number] = (self.errors(point + probe * axis, rows) - here) / probe
                if slopes[:, number].any():
                    break
        return slopes

    def aim(self, point: np.ndarray, rows: np.ndarray, slopes: np.ndarray, damping: float = 0) -> np.ndarray:
        """The best point, if errors followed their slopes: by iteratively reweighted least squares."""
        errors, weights, step = self.errors(point, rows), self.weights(rows), np.zeros(len(point))
        for _ in range(30):
            sizes = np.hypot(errors + slopes @ step, _NOISE)
            weighted, pull = slopes.T * (weights * _ratio(errors + slopes @ step) / sizes), 2 * _PULL * weights @ sizes
            normal = weighted @ slopes + (pull + damping) * np.eye(len(point))
            step = np.linalg.solve(normal, -weighted @ errors - pull * point)
        return point + step / max(1, np.abs(step).max() / _LONGEST_STEP)

    def improve(self, point: np.ndarray, rows: np.ndarray, slopes: np.ndarray, slack: float = 1) -> np.ndarray:
        aims = (self.aim(point, rows, slopes, damping) for damping in (0, 0.1, 1, 10))
        return next((aim for aim in aims if self.loss(aim, rows) < slack * self.loss(point, rows)), point)

    def gains(self, old: np.ndarray, new: np.ndarray, rows: np.ndarray) -> bool:
        return self.loss(new, rows) < (1 - _ENOUGH) * self.loss(old, rows)

    def leap(self, point: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Look far along each key, for as long as nothing gets worse: where a limit does not bind, slopes are noise."""
        seen = [self.improve(point, rows, self.slopes(point, rows, (_LONGEST_STEP, -_LONGEST_STEP)))]
        for step in _LONGEST_STEP * np.vstack([np.eye(len(point)), -np.eye(len(point))]):
            for far in (point + step, point + 2 * step, point + 3 * step, point + 4 * step):
                if self.loss(far, rows) > _SLACK * self.loss(point, rows):
                    break
                seen.append(far)
        best = min(seen, key=lambda far: self.loss(far, rows))
        return best if self.gains(point, best, rows) else point


@dataclass(repr=False)
class Calibration(Tabular):
    """Errors are means of |predicted / measured - 1|. `held_out_error` is what to expect on other workloads."""

    base: str
    before: dict[str, Any]
    fitted: dict[str, Any]
    error_before: float
    fit_error: float
    held_out_error: float | None
    measurements: list[dict[str, Any]]
    notes: list[str]
    config: dict[str, Any]  # as `load_config` takes it

    def headline(self) -> dict[str, str]:
        held_out = "unknown" if self.held_out_error is None else f"{self.held_out_error:.1%}"
        errors = f"{held_out} cross-validated; {self.fit_error:.1%} as fitted; {self.error_before:.1%} before"
        changes = {name: f"{value} (was {self.before[name] or 'unset'})" for name, value in self.fitted.items()}
        return changes | {"mean error": errors}

    def records(self) -> list[dict[str, Any]]:
        return self.measurements

    def rows(self) -> list[text.Row]:
        columns = ["fitted"] + ["held_out"] * (self.held_out_error is not None)
        return [
            {"workload": row["name"], "measured": text.count(row["measured"])}
            | {f"{text.words(column)} error": text.percent(row[column] / row["measured"] - 1) for column in columns}
            for row in self.measurements
        ]

    def to_text(self, width: int = 1000) -> str:
        facts = [*self.headline().items(), *(("note", note) for note in self.notes)]
        return text.paragraphs(text.table(self.rows(), width), text.facts(facts, width))

    def write(self, path: StrPath) -> None:
        """A whole hardware file, which needs no other."""
        remarks = [f"Calibrated from {self.base}.", *(f"{name}: {fact}" for name, fact in self.headline().items())]
        with atomic_write(path) as file:
            file.writelines(f"# {text.printable(remark)}\n" for remark in remarks)
            keys = {"format": FORMAT_VERSION} | {key: value for key, value in self.config.items() if key != "name"}
            yaml.safe_dump(keys, file, sort_keys=False, default_flow_style=None, allow_unicode=True)


def calibrate(
    measurements: Sequence[Measurement],
    config: Config,
    keys: Sequence[str],
    *,
    folds: int = 10,
    rounds: int = 20,
    progress: Progress = silent,
) -> Calibration:
    """Fit `keys`, starting from their values in `config`, in at most `rounds` steps.

    Groups are dealt into `folds`, and each fold is predicted by a refit to the others. A measurement of weight 0
    is only predicted.
    """
    base = load_config(config)
    problem = _Problem(measurements, base, [_read_key(base, name) for name in dict.fromkeys(keys)])
    every = np.arange(len(measurements))
    rows = np.flatnonzero([measurement.weight for measurement in measurements])
    if not 0 < len(problem.keys) <= len(rows):
        raise WorkloadError(f"cannot fit {len(problem.keys)} keys to {len(rows)} measurements: each key needs one")
    point = np.zeros(len(problem.keys))
    for done in range(rounds):
        progress("fitting", done / rounds)
        slopes = problem.slopes(point, rows)
        last, point = point, problem.improve(point, rows, slopes)
        if not problem.gains(last, point, rows) and done < rounds - 1:
            last, point = point, problem.leap(point, rows)
            if point is last:
                break

    problem.idle = {key.name for key, place, own in zip(problem.keys, point, slopes.T) if not own.any() and not place}
    groups = {group: number for number, group in enumerate(dict.fromkeys(m.group for m in measurements))}
    fold = np.array([groups[measurement.group] % folds for measurement in measurements])
    held_out = np.full(len(measurements), np.nan)
    validates = len(set(fold[rows])) > 1
    for number in np.unique(fold) if validates else ():
        progress("cross-validating", number / (fold.max() + 1))
        kept = fold[rows] != number
        refit = _refit(problem, point, rows[kept], slopes[kept])
        held_out[fold == number] = problem.errors(refit, every[fold == number])

    notes = [f"No measurement depends on {name}, so it was left alone." for name in sorted(problem.idle)]
    if not validates:
        notes.append("Nothing was cross-validated: that takes two different workloads, or two groups.")
    fitted = dict(zip(rows, problem.errors(point, rows)))
    records = [
        {"name": measurement.name, "measured": measurement.cycles}
        | {"fitted": round(measurement.cycles * math.exp(fitted[row])) if row in fitted else None}
        | {"held_out": round(measurement.cycles * math.exp(held_out[row])) if validates else None}
        for row, measurement in enumerate(measurements)
    ]
    errors_before = np.log([max(m.predict(base), 1) / m.cycles for m in measurements if m.weight])
    values = problem.values(point)
    return Calibration(
        base=base.name,
        before={name: _written(base, name) for name in values},
        fitted=values,
        error_before=_mean(errors_before),
        fit_error=_mean(problem.errors(point, rows)),
        held_out_error=_mean(held_out) if validates else None,
        measurements=records,
        notes=notes,
        config=load_config(base, values).resolved(),
    )


def _refit(problem: _Problem, point: np.ndarray, rows: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """To some of the rows, with the slopes of the whole fit.

    The first step may lose a little, so that noise does not hold a refit where the held-out rows put it.
    """
    return problem.improve(problem.improve(point, rows, slopes, _SLACK), rows, slopes)


def _mean(errors: np.ndarray) -> float:
    return float(np.abs(np.expm1(errors)).mean())
