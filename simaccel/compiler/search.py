"""Searches for a plan's tiling: a coarse grid of sizes and splits among cores, then steps from the best few."""

from __future__ import annotations

import functools
import itertools
import math
from bisect import bisect_left

import numpy as np

from simaccel.compiler import pipeline
from simaccel.compiler.choices import Pins
from simaccel.compiler.plan import GROUPS, TRANSFERS, Plan, Tile, Tiling
from simaccel.compiler.pricing import Prices, describe, tile_bytes
from simaccel.errors import MappingError
from simaccel.hardware import Hardware

# Slots for each of GROUPS, fewest first, so that a deeper buffer has to earn its room.
DEPTHS = (
    *((1, 1, 1, 1), (1, 2, 1, 1), (2, 1, 1, 1), (2, 2, 1, 1), (2, 2, 2, 1), (1, 2, 2, 2), (2, 1, 2, 2)),
    *((2, 2, 1, 2), (2, 2, 2, 2), (3, 3, 2, 2), (3, 3, 3, 3), (6, 6, 4, 4)),
)
STAYS = (0b000, 0b001, 0b010, 0b011, 0b100, 0b110, 0b111)  # a bit for each of GROUPS
_GRID, _PRICED, _SPLITS, _SEEDS, _CLIMBS = 30_000, 700, 4, 3, 6
_RUN = 32  # elements: rows in memory are best cut at multiples of about a burst
_TAPS = 7  # a window this small is cut only if nothing else fits


def _ceil(a: int, b: int) -> int:
    return -(-a // b)


def _size(extent: int, pieces: int, granule: int) -> int:
    size = _ceil(extent, pieces)
    return min(size if size < granule else _ceil(size, granule) * granule, extent)


@functools.cache
def _coarse_sizes(extent: int, split: int, granule: int) -> tuple[int, ...]:
    sizes = {_size(extent, split << shift, granule) for shift in range(extent.bit_length() + 1)}
    return tuple(sorted(sizes | {_ceil(extent, split * count) for count in (2, 3) if extent < 8 * granule}))


@functools.cache
def fine_sizes(extent: int, split: int, granule: int) -> tuple[int, ...]:
    """Sizes that cut an axis evenly into few pieces or many, and round ones."""
    counts = {round(1.12**power) for power in range(int(math.log(extent, 1.12)) + 2)} | set(range(1, 13))
    sizes = {_size(extent, split * count, granule) for count in counts} | set(_coarse_sizes(extent, split, granule))
    sizes |= {_ceil(extent, split * count) for count in range(1, 9)}
    sizes |= {factor * granule << shift for factor in (1, 3) for shift in range(extent.bit_length())}
    return tuple(sorted(size for size in sizes if size <= _size(extent, split, granule)))


class Search:
    """The candidates for one plan. A candidate is a column of tile sizes over a column of splits."""

    def __init__(self, plan: Plan, hardware: Hardware, pins: Pins) -> None:
        self.plan, self.hardware, self.rank = plan, hardware, len(plan.extents)
        self.stages = describe(plan, hardware)
        self.granules = self._granules()
        self.fixed = {axis: plan.extents[axis] for axis in range(self.rank) if plan.whole[axis]}
        self.orders, self.stays, self.depths = self._orders(), STAYS, DEPTHS
        self.splits: list[tuple[int, ...]] | None = None if hardware.cores > 1 else [(1,) * self.rank]
        self.is_pinned = bool(pins.tile)
        self._pin(pins)

    def _axis(self, name: str) -> int:
        if name not in self.plan.names:
            raise MappingError(f"has no axis {name!r}; its axes are {', '.join(self.plan.names) or 'none'}")
        return self.plan.names.index(name)

    def _pin(self, pins: Pins) -> None:
        plan = self.plan
        covered = [*plan.extents]
        for name, extent in pins.extent.items():
            covered[self._axis(name)] = extent
        if covered != [*plan.extents]:
            work = "MACs" if plan.product else "points"
            raise MappingError(
                f"is mapped with {math.prod(covered):,} of its {math.prod(plan.extents):,} {work} covered"
            )
        for name, size in pins.tile.items():
            axis = self._axis(name)
            if plan.whole[axis] and size < plan.extents[axis]:
                raise MappingError(f"needs all {plan.extents[axis]} of axis {name!r} in a tile, not {size}")
            self.fixed[axis] = min(size, plan.extents[axis])
        if pins.order is not None:
            order = list(dict.fromkeys([*map(self._axis, pins.order), *self.orders[0]]))
            named = [plan.summed[axis] for axis in order[: len(pins.order)]]
            if named != sorted(named):
                raise MappingError("must have its summed axes innermost, since partial sums stay on chip")
            self.orders = [tuple(sorted(order, key=plan.summed.__getitem__))]
        if pins.stays is not None:
            self.stays = (sum(1 << GROUPS.index(group) for group in set(pins.stays)),)  # type: ignore[assignment]
        pinned = [pins.depth.get(group) for group in GROUPS]  # type: ignore[call-overload]
        self.depths = tuple(dict.fromkeys(tuple(p or d for p, d in zip(pinned, row)) for row in DEPTHS))  # type: ignore[assignment]
        if pins.cores is not None:
            split = [1] * self.rank
            for name, count in pins.cores.items():
                axis = self._axis(name)
                if count > 1 and not self._is_divisible(axis):
                    raise MappingError(f"cannot share axis {name!r} among cores")
                split[axis] = count
            if math.prod(split) > self.hardware.cores:
                raise MappingError(f"is mapped to {math.prod(split)} cores, and there are {self.hardware.cores}")
            self.splits = [tuple(split)]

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

    def _orders(self) -> list[tuple[int, ...]]:
        """As the result lies, and with each large operand's own axes outermost, so that it is loaded once."""
        plan = self.plan
        natural = sorted(range(self.rank), key=plan.summed.__getitem__)
        loaded = sorted((stage.output for stage in plan.stages if stage.is_load), key=self._whole_bytes, reverse=True)
        operands = [tile.axes for tile in (plan.product.inputs[:2] if plan.product else loaded[:2])]
        orders = [
            sorted(natural, key=lambda axis: (plan.summed[axis], axis not in own, axis not in other))
            for own, other in zip(operands, operands[::-1])
        ]
        return list(dict.fromkeys(map(tuple, orders if plan.product else [natural, *orders])))

    def _whole_bytes(self, tile: Tile) -> int:
        return tile_bytes(self.plan, tile, self.plan.extents)

    def needs(self, sizes: np.ndarray | list[int]) -> list[np.ndarray]:
        """The least bytes of each scratchpad."""
        needs = dict.fromkeys(self.hardware.scratchpads, np.zeros((), np.int64))
        for tile in self.plan.owners:
            needs[tile.memory or ""] = needs[tile.memory or ""] + tile_bytes(self.plan, tile, sizes)
        return list(needs.values())

    def _fitting(self, sizes: np.ndarray, capacity: tuple[int, ...]) -> np.ndarray:
        fits = np.ones(sizes.shape[1], bool)
        for need, room in zip(self.needs(sizes.astype(np.float64)), capacity):
            fits &= need <= room
        return fits

    def evaluate(self, candidates: np.ndarray, capacity: tuple[float, ...], read_once: bool = False) -> np.ndarray:
        prices = Prices(self.plan, self.hardware, candidates[: self.rank])
        return pipeline.choose(
            self.stages,
            prices.table,
            np.ascontiguousarray(prices.tiles),
            np.ascontiguousarray(np.minimum(candidates[self.rank :], prices.tiles)),
            (1 - prices.filled).sum(0),
            np.array(self.plan.summed, bool),
            np.array(self.orders, np.int64),
            np.array(self.stays, np.int64),
            np.array(self.depths, np.int64),
            np.array(capacity, np.float64),
            self.plan.serial,
            read_once,
        )

    def _best_splits(self) -> list[tuple[int, ...]]:
        """Judged with one tile a core, which shows their balance and their traffic."""
        cores, splits = self.hardware.cores, [()]
        for axis, extent in enumerate(self.plan.extents):
            most = min(cores, _ceil(extent, self.fixed.get(axis, 1))) if self._is_divisible(axis) else 1
            counts = [n for n in range(1, most + 1) if cores % n == 0 or extent % n == 0 or n == most]
            splits = [(*split, n) for split in splits for n in counts if math.prod(split) * n <= cores][:2000]  # type: ignore[misc]
        shares = [[self._sizes(axis, n)[-1] for axis, n in enumerate(split)] + [*split] for split in splits]
        unlimited = (math.inf,) * len(self.hardware.scratchpads)
        scores = self.evaluate(np.array(shares, np.int64).T, unlimited)[:, pipeline.SCORE]
        return [splits[number] for number in np.argsort(scores, kind="stable")[:_SPLITS]]

    def _sizes(self, axis: int, split: int) -> tuple[int, ...]:
        if axis in self.fixed:
            return (self.fixed[axis],)
        if self.plan.summed[axis] and (taps := self.plan.extents[axis]) <= _TAPS:
            return tuple(size for size in range(1, taps + 1) if taps % size == 0)
        return fine_sizes(self.plan.extents[axis], split, self.granules[axis])

    def _grid(self, split: tuple[int, ...], capacity: tuple[int, ...], most: int) -> np.ndarray:
        plan = self.plan
        every = [
            self._sizes(axis, 1)
            if axis in self.fixed or (plan.summed[axis] and extent <= _TAPS)
            else _coarse_sizes(extent, split[axis], self.granules[axis])
            for axis, extent in enumerate(plan.extents)
        ]
        least = [
            extent if plan.summed[axis] and extent <= _TAPS else self.granules[axis]
            for axis, extent in enumerate(plan.extents)
        ]
        efficient = [tuple(size for size in sizes if size >= min(low, sizes[-1])) for sizes, low in zip(every, least)]
        for options in [efficient] * (math.prod(map(len, every)) > most) + [every]:
            while math.prod(map(len, options)) > _GRID:
                longest = max(range(self.rank), key=lambda axis: len(options[axis]))
                options[longest] = options[longest][:-1:2] + options[longest][-1:] * (len(options[longest]) > 2)
            where = np.indices([*map(len, options)]).reshape(self.rank, math.prod(map(len, options)))
            grid = np.array([np.array(sizes)[picks] for sizes, picks in zip(options, where)], np.int64)
            grid = grid.reshape(where.shape)
            fitting = grid[:, self._fitting(grid, capacity)]
            if fitting.shape[1] >= min(grid.shape[1] / 2, 24):
                break
        largest = np.argsort(-np.log(fitting).sum(0), kind="stable")[:most]
        return np.vstack([fitting[:, largest], np.repeat(np.array(split, np.int64)[:, None], len(largest), 1)])

    def _neighbours(self, candidate: np.ndarray) -> np.ndarray:
        moves = _moves(self.rank, tuple(axis for axis in range(self.rank) if axis not in self.fixed))
        near = np.repeat(candidate[:, None], moves.shape[1], 1)
        for axis in range(self.rank):
            sizes = self._sizes(axis, int(candidate[self.rank + axis]))
            near[axis] = np.take(sizes, bisect_left(sizes, candidate[axis]) + moves[axis], mode="clip")
        return near

    def best(self, capacity: tuple[int, ...], read_once: bool) -> Tiling | None:
        """None if no tiling fits."""
        self.splits = self.splits or self._best_splits()
        candidates = np.hstack([self._grid(split, capacity, _PRICED // len(self.splits)) for split in self.splits])
        found: Tiling | None = None
        for climb in range(_CLIMBS):
            if not candidates.shape[1]:
                break
            results = self.evaluate(candidates, capacity, read_once)
            scores = results[:, pipeline.SCORE]
            ranking = np.argsort(scores, kind="stable")
            before = found.score if found else math.inf
            if scores[ranking[0]] < before:
                found = self.tiling(candidates[:, ranking[0]], results[ranking[0]])
            if found is None or found.score > before * 0.995:
                break
            # The best of each way to loop, since steps rarely lead from one to another.
            ways = results[ranking[:200]][:, [pipeline.ORDER, pipeline.STAYS]] @ [len(STAYS), 1]
            firsts = np.sort(np.unique(ways, return_index=True)[1])[: 1 if climb else _SEEDS]
            candidates = np.hstack([self._neighbours(candidates[:, ranking[first]]) for first in firsts])
        return found

    def tiling(self, candidate: np.ndarray, result: np.ndarray) -> Tiling:
        sizes, splits = candidate[: self.rank].tolist(), candidate[self.rank :].tolist()
        order, stays, depths = result[pipeline.ORDER : pipeline.FOOTPRINT].astype(int)
        return Tiling(
            tuple(sizes),
            tuple(min(split, _ceil(extent, size)) for split, extent, size in zip(splits, self.plan.extents, sizes)),
            self.orders[order],
            tuple(bool(self.stays[stays] >> group & 1) for group in range(len(GROUPS))),
            self.depths[depths],
            float(result[pipeline.CYCLES]),
            float(result[pipeline.SCORE]),
            tuple(map(int, result[pipeline.FOOTPRINT :])),
        )

    def refusal(self, capacity: tuple[int, ...]) -> MappingError:
        """Why no tiling fits."""
        smallest = [self.fixed.get(axis, 1) for axis in range(self.rank)]
        column = np.array([[*smallest, *(self.splits or [[1] * self.rank])[0]]], np.int64).T
        least = Search(self.plan, self.hardware, Pins())
        least.orders, least.stays, least.depths = self.orders, self.stays[:1], self.depths[:1]  # type: ignore[assignment]
        needs = least.evaluate(column, (math.inf,) * len(capacity))[0, pipeline.FOOTPRINT :]
        name, need, room = max(zip(self.hardware.scratchpads, needs, capacity), key=lambda pad: pad[1] - pad[2])
        tiles = [f"{tile_bytes(self.plan, tile, smallest):,} B" for tile in self.plan.owners if tile.memory == name]
        return MappingError(
            f"does not fit scratchpad {name!r}: {int(need):,} B needed and {room:,} B available, "
            f"for {'its pinned' if self.is_pinned else 'its smallest'} tiles of {', '.join(tiles)}"
        )


@functools.cache
def _moves(rank: int, free: tuple[int, ...]) -> np.ndarray:
    """Steps through the lists of sizes: far along one axis, or a little along two."""
    moves = [{axis: step} for axis in free for step in (-6, -4, -3, -2, -1, 1, 2, 3, 4, 6)]
    pairs = [(a * i, b * j) for a, b in ((1, -1), (-1, 1)) for i, j in ((1, 1), (1, 2), (2, 1), (3, 3))]
    moves += [
        dict(zip(axes, steps)) for axes in itertools.combinations(free, 2) for steps in [*pairs, (1, 1), (-1, -1)]
    ]
    return np.array([[move.get(axis, 0) for move in moves] for axis in range(rank)], np.int64).reshape(rank, len(moves))
