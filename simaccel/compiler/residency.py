"""Gives every stored tensor its place: on chip where that pays, else in DRAM, which is reused by lifetime."""

from __future__ import annotations

import contextlib
from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from simaccel.compiler.choices import Pins
from simaccel.compiler.mapper import Capacity, Mapped, Mapper
from simaccel.compiler.nest import Nest, Rounds, Storage, Task, every_task, inner_tasks, own_storages
from simaccel.compiler.plan import Plan
from simaccel.compiler.staging import scratchpad_for
from simaccel.errors import MappingError
from simaccel.program.commands import DRAM

_TOLERANCE = 0.002  # a tensor stays on chip unless that slows the layers that it touches by more than this


class Place(NamedTuple):
    memory: str
    address: int


class Lifetimes:
    """When each storage is first and last needed, counting tasks in the order written."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.tasks = list(every_task(tasks))
        self.touched = [list(dict.fromkeys(own_storages(task))) for task in self.tasks]
        self.first: dict[Storage, int] = {}
        self.last: dict[Storage, int] = {}
        for position, storages in enumerate(self.touched):
            for storage in storages:
                self.first.setdefault(storage, position)
                self.last[storage] = position
        for start, task in enumerate(self.tasks):
            if isinstance(task, Rounds):
                end = start + sum(1 for _ in every_task(inner_tasks(task)))
                for storage in (storage for storages in self.touched[start : end + 1] for storage in storages):
                    if self.first[storage] <= start:
                        self.last[storage] = max(self.last[storage], end)

    def span(self, storage: Storage) -> range:
        return range(self.first[storage], self.last[storage] + 1)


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


@contextlib.contextmanager
def naming(layer: str) -> Iterator[None]:
    try:
        yield
    except MappingError as error:
        raise MappingError(f"layer {layer!r}: {error}") from None


class Placer:
    """Decides tensors' homes and layers' tilings together, since they compete for the scratchpads.

    Tensors fill a scratchpad from the top down, and tiles have what lies under the lowest.
    """

    def __init__(
        self, lifetimes: Lifetimes, mapper: Mapper, names: Mapping[Nest, str], pins: Callable[[Nest], Pins]
    ) -> None:
        self.lifetimes, self.mapper, self.names, self.pins = lifetimes, mapper, names, pins
        self.pads = list(mapper.hardware.scratchpads)
        self.places: dict[Storage, Place] = {}
        self.nests = {position: task for position, task in enumerate(lifetimes.tasks) if isinstance(task, Nest)}
        self.capacity: dict[int, Capacity] = defaultdict(lambda: mapper.capacity)
        self._plans: dict[tuple[object, ...], list[Plan]] = {}

    def home(self, storage: Storage) -> str:
        return self.places[storage].memory if storage in self.places else DRAM

    def _staged(self, position: int) -> list[Plan]:
        key, nest = (position, *map(self.home, self.lifetimes.touched[position])), self.nests[position]
        if key not in self._plans:
            self._plans[key] = self.mapper.plans(nest, self.home, self.pins(nest))
        return self._plans[key]

    def _map(self, position: int) -> Mapped | None:
        nest = self.nests[position]
        with naming(self.names[nest]):
            return self.mapper.best(nest, self._staged(position), self.home, self.pins(nest), self.capacity[position])

    def _map_all(self, positions: Iterable[int]) -> dict[int, Mapped] | None:
        mapped = {}
        for position in positions:
            if (found := self._map(position)) is None:
                return None
            mapped[position] = found
        return mapped

    def _levels(self) -> list[str]:
        """Where a tensor may stay, best first."""
        hardware = self.mapper.hardware
        own = [
            name for name, pad in hardware.scratchpads.items() if not pad.shared and {"input", "output"} & {*pad.holds}
        ]
        shared = [name for name, pad in hardware.scratchpads.items() if pad.shared]
        own.sort(key=lambda name: name != scratchpad_for(hardware)["input"])
        return own + shared if hardware.cores == 1 else shared + own

    def _reserve(self, storage: Storage, pad: str, fit: FirstFit) -> tuple[int, int] | None:
        start, end = fit.find(storage)
        number = self.pads.index(pad)
        address = self.mapper.capacity[number] // fit.alignment * fit.alignment - end
        if address < 0:
            return None
        self.places[storage] = Place(pad, address)
        for position in self.lifetimes.span(storage):
            room = self.capacity[position]
            self.capacity[position] = (*room[:number], min(room[number], address), *room[number + 1 :])
        return start, end

    def _fits(self) -> dict[str, FirstFit]:
        return {pad: FirstFit(self.lifetimes, 8) for pad in self._levels()}

    def _keep_all(self, storages: Sequence[Storage]) -> dict[int, Mapped] | None:
        """Everything on chip, if that leaves each layer at least half of every scratchpad."""
        pad, fit = next(iter(self._fits().items()))
        for storage in storages:
            taken = self._reserve(storage, pad, fit)
            if taken is None or taken[1] > self.mapper.capacity[self.pads.index(pad)] / 2:
                return None
            fit.take(storage, *taken)
        return self._map_all(self.nests)

    def _keep_if_it_pays(self, storage: Storage, fits: dict[str, FirstFit], mapped: dict[int, Mapped]) -> None:
        span = self.lifetimes.span(storage)
        for pad, fit in fits.items():
            before = [self.capacity[position] for position in span]
            if (taken := self._reserve(storage, pad, fit)) is None:
                continue
            number = self.pads.index(pad)
            changed = self._map_all(
                position
                for position in span
                if position in mapped
                and (
                    storage in self.lifetimes.touched[position]
                    or mapped[position].tiling.footprint[number] > self.capacity[position][number]
                )
            )
            if changed is not None:
                old, new = (sum(layers[p].tiling.score for p in changed) for layers in (mapped, changed))
                if new <= old * (1 + _TOLERANCE):
                    fit.take(storage, *taken)
                    mapped.update(changed)
                    return
            del self.places[storage]
            self.capacity.update(zip(span, before))

    def place(self, may_stay: Callable[[Storage], bool]) -> dict[Nest, Mapped]:
        storages = [s for s in self.lifetimes.first if not s.external and s.nbytes and may_stay(s)]
        alone = self.mapper.hardware.cores == 1
        mapped = self._keep_all(storages) if storages and alone else None
        if mapped is None:
            self.places.clear()
            self.capacity.clear()
            mapped = {}
            for position, nest in self.nests.items():
                if (found := self._map(position)) is None:
                    with naming(self.names[nest]):
                        raise self.mapper.refusal(self._staged(position)[0], self.pins(nest))
                mapped[position] = found
            fits = self._fits()
            for storage in storages:
                self._keep_if_it_pays(storage, fits, mapped)
        return {self.nests[position]: found for position, found in mapped.items()}
