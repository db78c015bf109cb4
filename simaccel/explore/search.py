"""Searches: the Pareto front of a grid that is too large to sweep, by Optuna's Parzen estimators."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from simaccel.errors import SimaccelError
from simaccel.explore.pareto import on_front
from simaccel.explore.points import Points, Row
from simaccel.explore.study import Design, Study
from simaccel.explore.table import StudyResult, mean_costs
from simaccel.files import StrPath
from simaccel.limits import MAX_SWEEP_POINTS
from simaccel.progress import Progress, silent

_ROUNDS = 20  # of trials that run side by side. Fixed, so that a search goes the same way on any cluster


def search(
    study: Study,
    output: StrPath,
    *,
    plugins: Sequence[StrPath] = (),
    scheduler: str | None = None,
    workers: int | None = None,
    progress: Progress = silent,
) -> StudyResult:
    """Try `study.trials` different designs, and write them to `results.csv` in the folder `output`."""
    if not study.trials or study.trials > MAX_SWEEP_POINTS:
        raise SimaccelError(f"a search needs --trials, from 1 to {MAX_SWEEP_POINTS:,}, not {study.trials}")
    trials = min(study.trials, study.designs)
    stage = f"trying {trials:,} of {study.designs:,} designs"
    progress(stage, None)
    tried: list[list[Row]] = []
    with Points(study, Path(output), plugins, scheduler, workers) as points:

        def evaluate(designs: list[Design]) -> list[list[float]]:
            rows = points.rows(designs, lambda done: progress(stage, (len(tried) + done * len(designs)) / trials))
            tried.extend(rows[number :: len(designs)] for number in range(len(designs)))
            return [mean_costs(study, rows) for rows in tried[-len(designs) :]]

        minimise(study.shape, len(study.goals), evaluate, trials, study.seed)
    return StudyResult.save(study, [row for rows in zip(*tried) for row in rows], points.simulated, Path(output))


def minimise(
    shape: Sequence[int],
    objectives: int,
    evaluate: Callable[[list[Design]], list[list[float]]],
    trials: int,
    seed: int,
) -> dict[Design, list[float]]:
    """The costs of `trials` different designs of a grid. Those of a design that is ruled out are infinite."""
    try:
        import optuna
    except ModuleNotFoundError as error:
        raise SimaccelError(f"a search needs {error.name}: pip install 'simaccel[sweep]'") from None

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    space = {str(axis): optuna.distributions.IntDistribution(0, size - 1) for axis, size in enumerate(shape)}
    sampler = optuna.samplers.TPESampler(seed=seed)
    learner = optuna.create_study(directions=["minimize"] * objectives, sampler=sampler)
    chance = random.Random(seed)
    costs: dict[Design, list[float]] = {}
    while len(costs) < trials:
        designs: list[Design] = []
        for _ in range(min(max(trials // _ROUNDS, 4), trials - len(costs))):
            trial = learner.ask(dict(space))
            design = tuple(trial.params[axis] for axis in space)
            learner.tell(trial, state=optuna.trial.TrialState.FAIL)  # it is added below, as it was really tried
            if design in costs:
                front = on_front(np.array(list(costs.values())))
                design = chance.choice([known for known, is_best in zip(costs, front) if is_best])
            while design in costs or design in designs:
                design = _neighbour(design, shape, chance)
            designs.append(design)
        for design, cost in zip(designs, evaluate(designs)):
            costs[design] = cost
            told = [min(value, math.ldexp(1, 100)) for value in cost]
            learner.add_trial(
                optuna.trial.create_trial(params=dict(zip(space, design)), distributions=dict(space), values=told)
            )
    return costs


def _neighbour(design: Design, shape: Sequence[int], chance: random.Random) -> Design:
    axis = chance.randrange(len(shape))
    position = min(max(design[axis] + chance.choice((-1, 1)), 0), shape[axis] - 1)
    return (*design[:axis], position, *design[axis + 1 :])
