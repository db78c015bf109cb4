"""Letting a few blocks stand for all, and a few decode steps for those between them."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from simaccel.llm.config import Block

_TOLERANCE = 0.004  # of a step's cycles, from the straight line through its neighbours


def sample_blocks(blocks: Sequence[Block], each: int) -> dict[int, tuple[float, float]]:
    """Blocks to time, with how many attention halves and MLP halves each one's own stand for.

    The first attention and the last MLP have unusual neighbours, and stand for themselves alone. Of each kind of the
    other halves, at least `each` are timed, so that two blocks hold a whole period of a model whose blocks are alike.
    """
    last = len(blocks) - 1
    alike: dict[tuple[int, Hashable], list[int]] = defaultdict(list)
    for number, block in enumerate(blocks):
        alike[0, block.window if number else "first"].append(number)
        alike[1, block.has_experts if number < last else "last"].append(number)
    timed = {0, last}
    for numbers in alike.values():
        timed.update(sorted(numbers, key=lambda number: number not in timed)[:each])
    weights = {
        (half, number): len(numbers) / len(timed.intersection(numbers))
        for (half, _), numbers in alike.items()
        for number in timed.intersection(numbers)
    }
    return {number: (weights[0, number], weights[1, number]) for number in sorted(timed)}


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
