"""How far extrapolated cycles may be off, judged by how steady the samples were."""

from __future__ import annotations

import numpy as np

MOST_DOUBT = 0.004  # a standard error, as a share of the cycles, at which 1% is seldom passed


class Samples:
    """Watches the steps between runs that have a `Chunk.mark`."""

    def __init__(self) -> None:
        # By mark: itself; the latest finish before it, extrapolated and timed; the sum and count of finishes so far.
        self._marks = [np.zeros((5, 0))]
        self._totals = np.zeros((2, 1))

    def add(self, mark: np.ndarray, stretched: np.ndarray, timed: np.ndarray, ends: np.ndarray) -> None:
        """The latest finishes are those before each run. An empty run's end is 0."""
        totals, rows = np.hstack([self._totals, [ends, ends > 0]]).cumsum(1), np.flatnonzero(mark)
        self._marks.append(np.vstack([mark[rows], stretched[rows], timed[rows], totals[:, rows]]))
        self._totals = totals[:, -1:]

    def standard_error(self, contended: float) -> float:
        """In cycles. Samples' errors are added up whole, since layers and passes that are alike err alike.

        Steps may differ, and cores may drift apart. Those ahead will finish early, which speeds up the rest in the
        `contended` share of their time.
        """
        marks = np.hstack(self._marks)
        marks = marks[:, np.argsort(abs(marks[0]), kind="stable")]
        is_step = marks[0, 1:] > 0
        if not is_step.any():
            return 0.0
        lengths, timed, ends, runs = np.diff(marks[1:])[:, is_step]
        _, first, sample, steps = np.unique(np.cumsum(~is_step)[is_step], True, True, True)
        total, last = np.bincount(sample, lengths), first + steps - 1
        squares = np.bincount(sample, (lengths - (total / steps)[sample]) ** 2)
        middle = marks[2, 1:][is_step] - timed / 2
        lead = np.where(runs > 0, middle - ends / runs.clip(1), 0)
        drift = total * (lead[last] - lead[first]) / (middle[last] - middle[first]).clip(1)
        return float(np.hypot(np.sqrt(squares * steps / (steps - 1).clip(1)), contended * drift).sum())
