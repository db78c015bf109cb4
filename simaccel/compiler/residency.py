"""Decides which tensors stay on chip, together with the layers' tilings, since both want the scratchpads."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from simaccel.compiler.choices import NO_PINS, Choices, Pins
from simaccel.compiler.lifetimes import FirstFit, Lifetimes
from simaccel.compiler.mapper import Capacity, Mapped, Mapper
from simaccel.compiler.nest import Nest, Storage, Task
from simaccel.compiler.plan import Plan
from simaccel.compiler.staging import scratchpad_for
from simaccel.errors import MappingError
from simaccel.hardware import costs
from simaccel.program.commands import DRAM, Layer

_ALIGNMENT = 8  # of the widest element
_MOST_SQUEEZED = 32  # layers that one tensor may take room from
_TOLERANCE = 0.002  # a tensor stays on chip unless that slows the layers that it touches by more than this
_TOLERANCE_FOR_ALL = 0.015  # likewise for all tensors at once, in a scratchpad that is slower than the DRAM


class Place(NamedTuple):
    memory: str
    address: int


class Placer:
    """Tensors fill a scratchpad from the top down, and a layer's tiles have what lies under the lowest."""

    def __init__(self, lifetimes: Lifetimes, mapper: Mapper, layers: Mapping[Task, Layer], choices: Choices) -> None:
        self.lifetimes, self.mapper, self.layers, self.choices = lifetimes, mapper, layers, choices
        self.pads = list(mapper.hardware.scratchpads)
        self.nests = {position: task for position, task in enumerate(lifetimes.tasks) if isinstance(task, Nest)}
        self.touched = {nest: lifetimes.touched[position] for position, nest in self.nests.items()}
        self.places: dict[Storage, Place] = {}
        self._positions = {nest: position for position, nest in self.nests.items()}
        # By task and scratchpad: the bytes under the lowest tensor, and those that the task's tiles take.
        self._room = np.tile(np.array(mapper.capacity, np.int64), (len(lifetimes.tasks), 1))
        self._used = np.zeros_like(self._room)
        self.chosen: dict[Nest, Mapped] = {}
        self._plans: dict[tuple[object, ...], list[Plan]] = {}

    def home(self, storage: Storage) -> str:
        return self.places[storage].memory if storage in self.places else DRAM

    def capacity(self, nest: Nest) -> Capacity:
        return tuple(self._room[self._positions[nest]].tolist())

    def _choose(self, chosen: Mapping[Nest, Mapped]) -> None:
        self.chosen.update(chosen)
        for nest, mapped in chosen.items():
            self._used[self._positions[nest]] = mapped.tiling.footprint

    def _pins(self, nest: Nest) -> Pins:
        return self.choices.layers.get(self.layers[nest].name, NO_PINS)

    @contextlib.contextmanager
    def _naming(self, nest: Nest) -> Iterator[None]:
        try:
            yield
        except MappingError as error:
            raise MappingError(f"layer {self.layers[nest].name!r}: {error}") from None

    def _staged(self, nest: Nest) -> list[Plan]:
        key = (nest, *map(self.home, self.touched[nest]))
        if key not in self._plans:
            self._plans[key] = self.mapper.plans(nest, self.home, self._pins(nest))
        return self._plans[key]

    def fits(self, nest: Nest) -> bool:
        with self._naming(nest):
            return self.mapper.fits(self._staged(nest)[0])

    def mapped(self, nest: Nest) -> Mapped | None:
        """A nest's best mapping with tensors where they now are, or None if none fits."""
        with self._naming(nest):
            return self.mapper.best(nest, self._staged(nest), self.home, self._pins(nest), self.capacity(nest))

    def _map_all(self, nests: Iterable[Nest]) -> dict[Nest, Mapped] | None:
        chosen = {}
        for nest in nests:
            if (found := self.mapped(nest)) is None:
                return None
            chosen[nest] = found
        return chosen

    def _levels(self) -> list[str]:
        """Where a tensor may stay, best first. With several cores, a core's own scratchpad is the first core's."""
        hardware = self.mapper.hardware
        pads = hardware.scratchpads.items()
        own = [name for name, pad in pads if not pad.shared and pad.holds != ("weight",)]
        shared = [name for name, pad in pads if pad.shared]
        own.sort(key=lambda name: name != scratchpad_for(hardware)["input"])
        return own + shared if hardware.cores == 1 else shared + own

    def _bandwidth(self, name: str) -> float:
        """At which all cores together can reach a scratchpad, where that may be less than the DRAM's."""
        hardware = self.mapper.hardware
        pad = hardware.scratchpads[name]
        if pad.shared:
            return pad.bandwidth * pad.ports
        return math.inf if hardware.cores == 1 else min(pad.bandwidth, hardware.interconnect.bandwidth)

    def _keeps_up(self, name: str) -> bool:
        return self._bandwidth(name) >= costs.dram_bandwidth(self.mapper.hardware)

    def _reserve(self, storage: Storage, pad: str, end: int) -> None:
        """`end` counts from the top."""
        number = self.pads.index(pad)
        address = self.mapper.capacity[number] // _ALIGNMENT * _ALIGNMENT - end
        self.places[storage] = Place(pad, address)
        room = self._room[self.lifetimes.span(storage), number]
        np.minimum(room, address, out=room)

    def _keep_all(self, storages: Sequence[Storage], pad: str, most: float = math.inf) -> bool:
        """Everything on chip, if that leaves each layer half of the scratchpad and the score is at most `most`."""
        fit = FirstFit(self.lifetimes, _ALIGNMENT)
        for storage in storages:
            start, end = fit.find(storage)
            if end > self.mapper.hardware.scratchpads[pad].size / 2:
                break
            self._reserve(storage, pad, end)
            fit.take(storage, start, end)
        else:
            chosen = self._map_all(self.touched)
            if chosen is not None and _score(chosen.values()) <= most:
                self._choose(chosen)
                return True
        self.places.clear()
        self._room[:] = self.mapper.capacity
        return False

    def _could_hide(self, storages: Sequence[Storage], pad: str) -> bool:
        """Whether each layer lasts long enough, on the whole, to move its tensors through a slow scratchpad."""
        kept, cycles, least = set(storages), 0.0, 0.0
        for nest, mapped in self.chosen.items():
            moved = sum(storage.nbytes for storage in self.touched[nest] if storage in kept)
            cycles, least = (
                cycles + mapped.tiling.cycles,
                least + max(mapped.tiling.cycles, moved / self._bandwidth(pad)),
            )
        return least <= cycles * (1 + _TOLERANCE_FOR_ALL)

    def _keep_if_it_pays(self, storage: Storage, pad: str, fit: FirstFit) -> bool:
        (start, end), number = fit.find(storage), self.pads.index(pad)
        if end > self.mapper.capacity[number] - _ALIGNMENT:
            return False
        span = self.lifetimes.span(storage)
        before = self._room[span, number].copy()
        self._reserve(storage, pad, end)
        squeezed = np.flatnonzero(self._used[span, number] > self._room[span, number]) + span.start
        affected = sorted({*self.lifetimes.users[storage], *squeezed.tolist()} & self.nests.keys())
        changed = self._map_all(map(self.nests.__getitem__, affected)) if len(squeezed) <= _MOST_SQUEEZED else None
        if changed is not None and _score(changed.values()) <= _score(map(self.chosen.__getitem__, changed)) * (
            1 + _TOLERANCE
        ):
            fit.take(storage, start, end)
            self._choose(changed)
            return True
        del self.places[storage]
        self._room[span, number] = before
        return False

    def place(self, keep: bool) -> None:
        """Fill in `places` and `chosen`. Unless `keep`, every tensor is in DRAM."""
        evicted = {nest.target.home for nest in self.touched if "residency" in self._pins(nest).unfused}
        storages = [s for s in self.lifetimes.first if keep and s.nbytes and not s.external and s not in evicted]
        levels = self._levels()
        if storages and self._keeps_up(levels[0]) and self._keep_all(storages, levels[0]):
            return
        for nest in self.touched:
            if (found := self.mapped(nest)) is None:
                with self._naming(nest):
                    raise self.mapper.refusal(self._staged(nest)[0], self._pins(nest))
            self._choose({nest: found})
        in_dram = _score(self.chosen.values()) * (1 + _TOLERANCE_FOR_ALL)
        slow = storages and not self._keeps_up(levels[0]) and self._could_hide(storages, levels[0])
        if slow and self._keep_all(storages, levels[0], in_dram):
            return
        pads = self.mapper.hardware.scratchpads
        fits = {pad: FirstFit(self.lifetimes, _ALIGNMENT) for pad in levels if pads[pad].shared or self._keeps_up(pad)}
        for storage in storages:
            any(self._keep_if_it_pays(storage, pad, fit) for pad, fit in fits.items())


def _score(layers: Iterable[Mapped]) -> float:
    return sum(layer.tiling.score for layer in layers)
