"""When stored tensors are needed, and addresses that are reused once they are not."""

from __future__ import annotations

from bisect import insort
from collections.abc import Sequence

from simaccel.compiler.nest import Rounds, Storage, Task, every_task, inner_tasks, own_storages


class Lifetimes:
    """When each storage is first and last needed, counting tasks in the order written."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.tasks = list(every_task(tasks))
        self.touched = [list(dict.fromkeys(own_storages(task))) for task in self.tasks]
        self.first: dict[Storage, int] = {}
        self.last: dict[Storage, int] = {}
        self.users: dict[Storage, list[int]] = {}
        for position, storages in enumerate(self.touched):
            for storage in storages:
                self.first.setdefault(storage, position)
                self.last[storage] = position
                self.users.setdefault(storage, []).append(position)
        for start, task in enumerate(self.tasks):
            if isinstance(task, Rounds):
                end = start + sum(1 for _ in every_task(inner_tasks(task)))
                for storage in (storage for storages in self.touched[start : end + 1] for storage in storages):
                    if self.first[storage] <= start:
                        self.last[storage] = max(self.last[storage], end)

    def span(self, storage: Storage) -> slice:
        return slice(self.first[storage], self.last[storage] + 1)


class FirstFit:
    """Hands out addresses to storages that come in the order of their first use."""

    def __init__(self, lifetimes: Lifetimes, alignment: int) -> None:
        self.lifetimes, self.alignment = lifetimes, alignment
        self.live: list[tuple[int, int, int]] = []  # start, end, last use

    def find(self, storage: Storage) -> tuple[int, int]:
        self.live = [taken for taken in self.live if taken[2] >= self.lifetimes.first[storage]]
        size, start = storage.nbytes + -storage.nbytes % self.alignment, 0
        for low, high, _ in self.live:
            if start + size <= low:
                break
            start = max(start, high)
        return start, start + size

    def take(self, storage: Storage, start: int, end: int) -> None:
        insort(self.live, (start, end, self.lifetimes.last[storage]))
