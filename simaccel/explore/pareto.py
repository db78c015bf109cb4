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
