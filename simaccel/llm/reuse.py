"""Letting a few blocks stand for all, and a few decode steps for those between them."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

_TOLERANCE = 0.004  # of a step's cycles, from the straight line through its neighbours


def sample_blocks(kinds: Sequence[Hashable], each: int) -> dict[int, float]:
    """Blocks to time, and how many each stands for: the first, the last, and `each` of every kind between them."""
    weights = {0: 1.0, len(kinds) - 1: 1.0}
    inner = defaultdict(list)
    for block in range(1, len(kinds) - 1):
        inner[kinds[block]].append(block)
    for alike in inner.values():
        weights |= dict.fromkeys(alike[:each], len(alike) / len(alike[:each]))
    return dict(sorted(weights.items()))


def sample_steps(corners: Sequence[int], cycles: Callable[[int], float]) -> dict[int, float]:
    """Steps to time, from the first corner to the last, and how many each stands for.

    Work grows in a straight line between corners, but cycles may not. A stretch is halved until what it departs
    from a line is too little to matter to the whole.
    """
    weights: dict[int, float] = defaultdict(float)
    weights[corners[0]] += 0.5
    weights[corners[-1]] += 0.5

    def take_as_straight(*steps: int) -> None:
        for first, last in itertools.pairwise(steps):
            weights[first] += (last - first) / 2
            weights[last] += (last - first) / 2

    def cover(first: int, last: int) -> None:
        start, end, length = cycles(first), cycles(last), last - first
        allowed = _TOLERANCE * start * math.sqrt((corners[-1] - corners[0]) / length)  # errors partly cancel
        if length < 2 or abs(end - start) <= allowed:
            return take_as_straight(first, last)
        middle = first + max(int(length * 0.45), 1)  # off centre, or even stairs would pass for a line
        if abs(start + (end - start) * (middle - first) / length - cycles(middle)) <= allowed:
            return take_as_straight(first, middle, last)
        cover(first, middle)
        return cover(middle, last)

    for first, last in itertools.pairwise(corners):
        cover(first, last)
    return dict(sorted(weights.items()))
