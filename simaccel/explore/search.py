"""Searches: the Pareto front of a grid that is too large to sweep, by Optuna's Parzen estimators.

Those alone keep to the part of the front that they found first, so their proposals compete with the front's
neighbours, on costs interpolated from the trials so far.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from simaccel.errors import SimaccelError
from simaccel.explore.pareto import on_front
from simaccel.explore.points import Points
from simaccel.explore.study import Design, Study
from simaccel.explore.table import Row, StudyResult, mean_costs
from simaccel.files import StrPath
from simaccel.limits import MAX_SWEEP_POINTS
from simaccel.progress import Progress, silent

_ROUNDS = 20  # of trials that run side by side. Fixed, so that a search goes the same way on any cluster
_MEMORY = 500  # trials from which the costs of others are guessed
_PATIENCE = 16  # steps among designs that have been tried, before the steps grow longer
_HOPELESS = 1e30  # stands for an infinite cost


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
        raise SimaccelError(f"a search needs --trials N, with N from 1 to {MAX_SWEEP_POINTS:,}")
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
    sampler = optuna.samplers.TPESampler(seed=seed % 2**32, n_startup_trials=trials // 5, n_ei_candidates=4)
    learner = optuna.create_study(directions=["minimize"] * objectives, sampler=sampler)
    chance = random.Random(seed)
    costs: dict[Design, list[float]] = {}
    while len(costs) < trials:
        wanted = min(max(trials // _ROUNDS, 4), trials - len(costs))
        asked = [learner.ask(dict(space)) for _ in range(2 * wanted)]
        proposals = [tuple(trial.params[axis] for axis in space) for trial in asked]
        for trial in asked:
            learner.tell(trial, state=optuna.trial.TrialState.FAIL)  # those that are tried are added below
        designs = _shortlist(proposals, costs, wanted, shape, chance)
        for design, cost in zip(designs, evaluate(designs)):
            costs[design] = cost
            params, values = dict(zip(space, design)), [min(value, _HOPELESS) for value in cost]
            learner.add_trial(optuna.trial.create_trial(params=params, distributions=dict(space), values=values))
    return costs


def _shortlist(
    proposals: list[Design], costs: dict[Design, list[float]], wanted: int, shape: Sequence[int], chance: random.Random
) -> list[Design]:
    """Of the proposals and designs near them and near the front, those that promise to move the front most."""
    known, found = np.array(list(costs)), np.array(list(costs.values()))
    ran = np.isfinite(found).all(axis=-1)
    learnt = len(costs) and ran.sum() > 2 * len(shape)
    if learnt:
        proposals = proposals + [tuple(design) for design in known[on_front(found)].tolist()] * 2
    candidates: dict[Design, None] = {}
    for design in proposals:
        misses = 0
        while (design in costs or design in candidates) and len(costs) + len(candidates) < math.prod(shape):
            design, misses = _neighbour(design, shape, chance, 1 + misses // _PATIENCE), misses + 1
        candidates |= {} if design in costs else {design: None}
    designs = list(candidates)
    if not learnt:
        return designs[:wanted]
    here, there = (np.array(points) / np.maximum(np.array(shape) - 1, 1) for points in (known, designs))
    guesses = _interpolate(here[ran], found[ran], there)
    likely_runs = _interpolate(here, ran.astype(float), there) > 0.5
    front = found[on_front(found)]
    spread = np.ptp(front, axis=0) + 1e-3
    # How far a guess lies ahead of the point that comes nearest to dominating it.
    lead = ((front[:, None] - guesses) / spread).max(axis=2).min(axis=0) - 1e3 * ~likely_runs
    chosen = []
    for _ in range(wanted):
        chosen.append(best := int(lead.argmax()))
        lead = np.minimum(lead, ((guesses[best] - guesses) / spread).max(axis=1))
        lead[best] = -np.inf
    return [designs[number] for number in chosen]


def _interpolate(known: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """By radial basis functions, through the latest points."""
    known, values = known[-_MEMORY:], values[-_MEMORY:]

    def likeness(points: np.ndarray) -> np.ndarray:
        distance = np.linalg.norm(points[:, None] - known, axis=2)
        return (1 + distance) * np.exp(-distance)

    weights = np.linalg.solve(likeness(known) + 1e-5 * np.eye(len(known)), values - values.mean(axis=0))
    return likeness(wanted) @ weights + values.mean(axis=0)


def _neighbour(design: Design, shape: Sequence[int], chance: random.Random, reach: int) -> Design:
    axis = chance.randrange(len(shape))
    step = chance.choice((-1, 1)) * (chance.randint(1, min(reach**2, shape[axis])) if reach > 1 else 1)
    position = min(max(design[axis] + step, 0), shape[axis] - 1)
    return (*design[:axis], position, *design[axis + 1 :])
