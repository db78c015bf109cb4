"""Pareto fronts. Every column of `costs` is to be minimised."""

from __future__ import annotations

import numpy as np


def on_front(costs: np.ndarray) -> np.ndarray:
    """For each row, whether no other is as good in every column and better in one."""
    kept = np.zeros(len(costs), bool)
    left = np.lexsort(costs.T) if len(costs) else np.zeros(0, int)
    while len(left):
        best, rest = costs[left[0]], costs[left]  # nothing left beats the first in sorted order
        kept[left[(rest == best).all(axis=1)]] = True
        left = left[(rest < best).any(axis=1)]
    return kept


def hypervolume(costs: np.ndarray, reference: np.ndarray) -> float:
    """The size of the region that the rows dominate, up to `reference`: the usual measure of a front."""
    costs = costs[(costs < reference).all(axis=1)]
    if costs.shape[1] == 1:
        return float(reference[0] - costs.min(initial=reference[0]))
    costs = costs[np.argsort(costs[:, 0])]
    widths = np.diff(costs[:, 0], append=reference[0])
    return sum(width * hypervolume(costs[: row + 1, 1:], reference[1:]) for row, width in enumerate(widths) if width)
