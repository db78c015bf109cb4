"""Removes whole-tensor copies whose source is not needed afterwards, by making the two storages one.

This is what puts a result straight into its output, updates a cache in place, and carries a loop's state for free.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from simaccel.compiler.fusion import load, open_nest
from simaccel.compiler.nest import Nest, Storage, Task, every_task, own_storages
from simaccel.graph import Node


class Handover(NamedTuple):
    """A region's result, and where it must be when the region ends."""

    result: Storage
    place: Storage
    node: Node


@dataclass
class _Life:
    first: float = math.inf
    last: float = -math.inf
    pinned: Storage | None = None  # the place that it already is
    bound_for: Storage | None = None  # the place where it must end up


def copy_nest(source: Storage, target: Storage, node: Node) -> Nest:
    nest, use = open_nest(target, target.shape)
    load(use, source)
    nest.copies, nest.nodes = source, [node]
    return nest


def elide_copies(
    tasks: list[Task],
    made: Sequence[Storage],
    reusable: Sequence[Storage],
    handovers: Sequence[Handover],
    kept: Sequence[Storage],
) -> tuple[list[Task], list[Task]]:
    """The tasks that remain, and those that then hand the results over. `kept` is read between the two.

    Only storages `made` in this region, or `reusable` ones, may be overwritten. Each result goes by way of a
    temporary, so that no handover overwrites another's source; most of those copies then go too.
    """
    temporaries = [Storage(h.place.name, h.place.shape, h.place.dtype) for h in handovers]
    tasks = tasks + [copy_nest(h.result, temporary, h.node) for h, temporary in zip(handovers, temporaries)]
    lives = {storage.home: _Life() for storage in (*made, *temporaries)}
    lives |= {storage.home: _Life(-1, -1, pinned=storage.home) for storage in reusable}
    for position, task in enumerate(tasks):
        for storage in (storage for inner in every_task([task]) for storage in own_storages(inner)):
            if life := lives.get(storage):
                life.first, life.last = min(life.first, position), position
    for storage in (*kept, *temporaries):
        lives.get(storage.home, _Life()).last = math.inf
    for handover, temporary in zip(handovers, temporaries):
        lives[temporary].bound_for = handover.place.home

    def is_elided(position: int, task: Task) -> bool:
        if not isinstance(task, Nest) or task.copies is None:
            return False
        source, target = task.copies.home, task.target.home
        old, new = lives.get(source), lives[target]
        if old is None or old.last != position or (old.pinned and new.bound_for not in (None, old.pinned)):
            return False
        target.merge_into(source)
        old.last, old.bound_for = new.last, new.bound_for
        return True

    remaining = [task for position, task in enumerate(tasks) if not is_elided(position, task)]
    carry: list[Task] = []
    for handover, temporary in zip(handovers, temporaries):
        source, place = temporary.home, handover.place.home
        if source is place:
            continue
        if lives.get(place, _Life()).last < lives[source].first:
            source.merge_into(place)
        else:
            carry.append(copy_nest(source, place, handover.node))
    return remaining, carry
