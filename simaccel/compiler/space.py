"""The tilings that a plan may have: sizes worth trying, loop orders, buffering, and what a user has pinned."""

from __future__ import annotations

import functools
import math

from simaccel.compiler.choices import Pins
from simaccel.compiler.plan import GROUPS, TRANSFERS, Plan
from simaccel.compiler.pricing import tile_bytes
from simaccel.errors import MappingError
from simaccel.hardware import Hardware
from simaccel.integers import ceil_div

Numbers = tuple[int, ...]

# Slots for each of GROUPS, fewest first, so that a deeper buffer has to earn its room.
_DEPTHS: list[Numbers] = [
    *((1, 1, 1, 1), (1, 2, 1, 1), (2, 1, 1, 1), (2, 2, 1, 1), (2, 2, 2, 1), (1, 2, 2, 2), (2, 1, 2, 2)),
    *((2, 2, 1, 2), (2, 2, 2, 2), (3, 3, 2, 2), (3, 3, 3, 3), (6, 6, 4, 4)),
]
_STAYS = [0b000, 0b001, 0b010, 0b011, 0b100, 0b110, 0b111]  # a bit for each of GROUPS
_RUN = 32  # elements: rows in memory are best cut at multiples of about a burst
_TAPS = 7  # a window this small is cut only evenly, and only if little else fits
_MOST_SPLITS = 2000


def _size(extent: int, pieces: int, granule: int) -> int:
    size = ceil_div(extent, pieces)
    return min(size if size < granule else ceil_div(size, granule) * granule, extent)


@functools.lru_cache(4096)
def _coarse_sizes(extent: int, split: int, granule: int) -> Numbers:
    sizes = {_size(extent, split << shift, granule) for shift in range(extent.bit_length() + 1)}
    return tuple(sorted(sizes | {ceil_div(extent, split * count) for count in (2, 3) if extent < 8 * granule}))


@functools.lru_cache(4096)
def _fine_sizes(extent: int, split: int, granule: int) -> Numbers:
    """Sizes that cut an axis evenly into few pieces or many, and round ones."""
    counts = {round(1.12**power) for power in range(int(math.log(extent, 1.12)) + 2)} | set(range(1, 13))
    sizes = {_size(extent, split * count, granule) for count in counts} | set(_coarse_sizes(extent, split, granule))
    sizes |= {ceil_div(extent, split * count) for count in range(1, 9)}
    sizes |= {factor * granule << shift for factor in (1, 3) for shift in range(extent.bit_length())}
    return tuple(sorted(size for size in sizes if size <= _size(extent, split, granule)))


class Space:
    def __init__(self, plan: Plan, hardware: Hardware, pins: Pins) -> None:
        self.plan, self.hardware, self.rank = plan, hardware, len(plan.extents)
        self._require_covered(pins)
        self.granules = self._granules()
        self.fixed = self._fixed_sizes(pins)
        self.orders = self._orders() if pins.order is None else [self._pinned_order(pins.order)]
        self.stays = _STAYS if pins.stays is None else [sum(1 << GROUPS.index(group) for group in set(pins.stays))]
        pinned = {GROUPS.index(group): depth for group, depth in pins.depth.items()}
        depths = (tuple(pinned.get(group, depth) for group, depth in enumerate(row)) for row in _DEPTHS)
        self.depths = list(dict.fromkeys(depths))
        self.splits = self._splits() if pins.cores is None else [self._pinned_split(pins.cores)]

    def sizes(self, axis: int, split: int, coarse: bool = False) -> Numbers:
        """Smallest first. The last gives each of `split` cores one tile."""
        extent = self.plan.extents[axis]
        if axis in self.fixed:
            return (self.fixed[axis],)
        if self._is_taps(axis):
            return tuple(size for size in range(1, extent + 1) if extent % size == 0)
        return (_coarse_sizes if coarse else _fine_sizes)(extent, split, self.granules[axis])

    def least_efficient(self, axis: int) -> int:
        """Below this size, tiles waste lanes or bursts."""
        return self.plan.extents[axis] if self._is_taps(axis) else self.granules[axis]

    def _is_taps(self, axis: int) -> bool:
        return self.plan.summed[axis] and self.plan.extents[axis] <= _TAPS

    def _is_divisible(self, axis: int) -> bool:
        return not (self.plan.summed[axis] or self.plan.whole[axis] or self.plan.ordered[axis])

    def _granules(self) -> list[int]:
        plan, granules = self.plan, [1] * self.rank
        for stage in plan.stages:
            if stage.action in TRANSFERS and stage.home.dims and len(stage.home.dims[-1].terms) == 1:
                granules[stage.home.dims[-1].terms[0][0]] = _RUN if stage.home.dims[-1].stride == 1 else 1
        for stage in (stage for stage in plan.stages if stage.action == "matmul"):
            for axes, granule in zip(plan.classes(stage)[1:], self.hardware.matrix.granules):
                if axes:
                    granules[max(axes[::-1], key=plan.extents.__getitem__)] = granule
        return granules

    def _orders(self) -> list[Numbers]:
        """As the result lies, and with each large operand's own axes outermost, so that it is loaded once."""
        plan = self.plan
        natural = sorted(range(self.rank), key=plan.summed.__getitem__)
        loaded = [stage.output for stage in plan.stages if stage.is_load]
        loaded.sort(key=lambda tile: -tile_bytes(plan, tile, plan.extents))
        operands = [tile.axes for tile in (plan.product.inputs[:2] if plan.product else loaded[:2])]
        orders = [
            sorted(natural, key=lambda axis: (plan.summed[axis], axis not in own, axis not in other))
            for own, other in zip(operands, operands[::-1])
        ]
        return list(dict.fromkeys(map(tuple, orders if plan.product else [natural, *orders])))

    def _splits(self) -> list[Numbers]:
        """The ways to share the axes among cores."""
        cores = self.hardware.cores
        splits: list[Numbers] = [()]
        for axis, extent in enumerate(self.plan.extents):
            most = min(cores, ceil_div(extent, self.fixed.get(axis, 1))) if self._is_divisible(axis) else 1
            counts = [n for n in range(1, most + 1) if cores % n == 0 or extent % n == 0 or n == most]
            splits = [(*split, n) for split in splits for n in counts if math.prod(split) * n <= cores][:_MOST_SPLITS]
        return splits

    def _axis(self, name: str) -> int:
        if name not in self.plan.names:
            raise MappingError(f"has no axis {name!r}; its axes are {', '.join(self.plan.names) or 'none'}")
        return self.plan.names.index(name)

    def _require_covered(self, pins: Pins) -> None:
        extents = self.plan.extents
        stated = {self._axis(name): extent for name, extent in pins.extent.items()}
        covered = tuple(stated.get(axis, extent) for axis, extent in enumerate(extents))
        if covered != extents:
            work = "MACs" if self.plan.product else "points"
            raise MappingError(f"is mapped with {math.prod(covered):,} of its {math.prod(extents):,} {work} covered")

    def _fixed_sizes(self, pins: Pins) -> dict[int, int]:
        plan = self.plan
        fixed = {axis: extent for axis, extent in enumerate(plan.extents) if plan.whole[axis]}
        for name, size in pins.tile.items():
            axis = self._axis(name)
            if size < fixed.get(axis, 0):
                raise MappingError(f"needs all {plan.extents[axis]} of axis {name!r} in a tile, not {size}")
            fixed[axis] = min(size, plan.extents[axis])
        return fixed

    def _pinned_order(self, names: tuple[str, ...]) -> Numbers:
        named, summed = [self._axis(name) for name in names], self.plan.summed.__getitem__
        if named != sorted(named, key=summed):
            raise MappingError("must have its summed axes innermost, since partial sums stay on chip")
        return tuple(sorted(dict.fromkeys([*named, *range(self.rank)]), key=summed))

    def _pinned_split(self, cores: dict[str, int]) -> Numbers:
        split = [1] * self.rank
        for name, count in cores.items():
            split[self._axis(name)] = count
            if count > 1 and not self._is_divisible(self._axis(name)):
                raise MappingError(f"cannot share axis {name!r} among cores")
        if math.prod(split) > self.hardware.cores:
            raise MappingError(f"is mapped to {math.prod(split)} cores, and there are {self.hardware.cores}")
        return tuple(split)
