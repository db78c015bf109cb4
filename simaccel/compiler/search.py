"""Searches for a plan's tiling: a coarse grid of sizes and splits among cores, then steps from the best few."""

from __future__ import annotations

import functools
import itertools
import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from simaccel.compiler import ranking
from simaccel.compiler.choices import Pins
from simaccel.compiler.plan import GROUPS, TRANSFERS, Plan, Sizes, Tiling
from simaccel.compiler.pricing import Prices, describe, tile_bytes
from simaccel.compiler.space import Numbers, Space
from simaccel.errors import MappingError
from simaccel.hardware import Hardware, costs
from simaccel.integers import ceil_div
from simaccel.program.commands import DRAM

_GRID = 30_000  # points, of which the largest that fit are priced:
_PRICED = 700
_ENOUGH = 24  # efficient tilings that fit, for no wasteful ones to be tried
_SPLITS, _SEEDS, _CLIMBS, _FINALISTS = 4, 3, 6, 16
_STARVED = 0.85  # of the cycles, for which DRAM is busy
_REREAD = 1.2  # times the traffic of moving each tensor once
_WORTH_CLIMBING = 0.995  # of the score before


@dataclass
class Leads:
    """What searches of the same work have found, with its tensors in other places or with other room."""

    splits: list[Numbers] = field(default_factory=list)  # best first
    finalists: dict[Numbers, None] = field(default_factory=dict)  # candidates, with the latest winner first
    footprint: Numbers = ()  # of that winner


class Search:
    """A candidate is a column: a tile size for each axis, then a split for each."""

    def __init__(self, plan: Plan, hardware: Hardware, pins: Pins, leads: Leads) -> None:
        self.plan, self.hardware, self.rank, self.leads = plan, hardware, len(plan.extents), leads
        self.space, self.stages, self.is_pinned = Space(plan, hardware, pins), describe(plan, hardware), bool(pins.tile)
        self.unlimited = (math.inf,) * len(hardware.scratchpads)

    def needs(self, sizes: Sizes) -> list[np.ndarray]:
        """The least bytes of each scratchpad."""
        needs = dict.fromkeys(self.hardware.scratchpads, np.zeros(()))
        for tile in self.plan.owners:
            needs[tile.memory or ""] = needs[tile.memory or ""] + tile_bytes(self.plan, tile, sizes)
        return list(needs.values())

    def _options(self, capacity: Sequence[float], read_once: bool = False) -> ranking.Options:
        space = self.space
        tables = (np.array(rows, np.int64) for rows in (self.plan.summed, space.orders, space.stays, space.depths))
        return ranking.Options._make((*tables, np.array(capacity, np.float64), self.plan.serial, read_once))

    def _evaluate(self, candidates: np.ndarray, options: ranking.Options, prune: bool) -> np.ndarray:
        prices = Prices(self.plan, self.hardware, candidates[: self.rank])
        splits = np.ascontiguousarray(np.minimum(candidates[self.rank :], prices.tiles))
        tiles = np.ascontiguousarray(prices.tiles)
        return ranking.choose(self.stages, prices.table, tiles, splits, prices.uneven, options, prune)

    def _ranked_splits(self) -> list[Numbers]:
        """Judged with one tile a core, which shows their balance and their traffic."""
        splits = self.space.splits
        if len(splits) <= _SPLITS:
            return splits
        shares = [[self.space.sizes(axis, n)[-1] for axis, n in enumerate(split)] + [*split] for split in splits]
        results = self._evaluate(np.array(shares, np.int64).T, self._options(self.unlimited), prune=False)
        return [splits[number] for number in np.argsort(results[:, ranking.SCORE], kind="stable")]

    def _fitting(self, options: list[Numbers], capacity: Numbers) -> tuple[np.ndarray, int]:
        """The points of a grid that fit, and how many it has."""
        while math.prod(map(len, options)) > _GRID:
            longest = max(range(self.rank), key=lambda axis: len(options[axis]))
            options[longest] = options[longest][:-1:2] + options[longest][-1:] * (len(options[longest]) > 2)
        count = math.prod(map(len, options))
        where = np.indices([*map(len, options)]).reshape(self.rank, count)
        grid = np.array([np.array(sizes)[picks] for sizes, picks in zip(options, where)], np.int64).reshape(where.shape)
        has_room = np.ones(count, bool)
        for need, room in zip(self.needs(grid), capacity):
            has_room &= need <= room
        return grid[:, has_room], count

    def _grid(self, split: Numbers, capacity: Numbers, most: int) -> np.ndarray:
        every = [self.space.sizes(axis, share, coarse=True) for axis, share in enumerate(split)]
        efficient = [
            tuple(size for size in sizes if size >= min(self.space.least_efficient(axis), sizes[-1]))
            for axis, sizes in enumerate(every)
        ]
        for options in [efficient] * (math.prod(map(len, every)) > most) + [every]:
            fitting, count = self._fitting(options, capacity)
            if fitting.shape[1] >= min(count / 2, _ENOUGH):
                break
        return _with_split(fitting[:, np.argsort(-np.log(fitting).sum(0), kind="stable")[:most]], split)

    def _neighbours(self, candidate: np.ndarray) -> np.ndarray:
        moves = _moves(self.rank, tuple(axis for axis in range(self.rank) if axis not in self.space.fixed))
        near = np.repeat(candidate[:, None], moves.shape[1], 1)
        for axis in range(self.rank):
            sizes = self.space.sizes(axis, int(candidate[self.rank + axis]))
            near[axis] = np.array(sizes).take(bisect_left(sizes, int(candidate[axis])) + moves[axis], mode="clip")
        return near

    def _thin(self, candidate: np.ndarray, capacity: Numbers) -> np.ndarray:
        """When DRAM sets the pace, results are best given nearly all the room, even if that wastes the array."""
        split, summed = tuple(candidate[self.rank :].tolist()), np.array(self.plan.summed, bool)
        options = []
        for axis, share in enumerate(split):
            sizes, least = self.space.sizes(axis, share), self.space.least_efficient(axis)
            thin = tuple(size for size in sizes if size in (least, least // 2, least // 4))
            options.append((thin or sizes[-1:]) if summed[axis] else sizes)
        fitting = self._fitting(options, capacity)[0]
        # Operands are read again for each tile of results.
        reloads = (1 / np.stack([fitting[axes].prod(0) for axes in self._sides])).sum(0)
        return _with_split(fitting[:, np.argsort(reloads, kind="stable")[: _PRICED // 4]], split)

    @functools.cached_property
    def _sides(self) -> list[list[int]]:
        """A product's row axes and column axes."""
        return self.plan.classes(self.plan.product)[1:3] if self.plan.product else []

    def _resplit(self, candidate: np.ndarray) -> np.ndarray:
        """The same tiles among other cores. Traffic then depends on the tiles alone, and fewer cores may do better."""
        splits = np.array(self.space.splits[:: len(self.space.splits) // _PRICED * 4 + 1], np.int64).T
        return np.vstack([np.repeat(candidate[: self.rank, None], splits.shape[1], 1), splits])

    def best(self, capacity: Numbers, read_once: bool) -> Tiling | None:
        """None if no tiling fits. While the last winner of the same work has room, its leads stand in for the grid."""
        leads, options = self.leads, self._options(capacity, read_once)
        if leads.finalists and fits(leads.footprint, capacity):
            known = np.array([*leads.finalists], np.int64).T
            found = self._climb(np.hstack([known, self._neighbours(known[:, 0])]), options, capacity, leads, led=True)
            if found is not None and found.score < ranking.FORBIDDEN * found.cycles:
                return found
        leads.splits = leads.splits or self._ranked_splits()
        found = latest = self._from_grids(leads.splits[:_SPLITS], options, capacity, leads)
        # A core's share bounds its tiles, so fewer cores may need less traffic. No small step leads there.
        cores = self.hardware.cores
        while found and latest and self._is_starved(latest) and self.rereads(found):
            cores, own = min(cores, math.prod(latest.splits)) * 2 // 3, Leads()
            if not (fewer := [split for split in leads.splits if math.prod(split) <= cores]):
                break
            latest = self._from_grids(fewer[: _SPLITS // 2], options, capacity, own)
            if latest and latest.score < found.score:
                found, leads.finalists, leads.footprint = latest, own.finalists | leads.finalists, own.footprint
        return found

    def _is_starved(self, tiling: Tiling) -> bool:
        return self.plan.product is not None and tiling.memory > _STARVED * tiling.cycles

    def rereads(self, tiling: Tiling) -> bool:
        """Whether DRAM is busy for well over the time that it takes to move each tensor once."""
        plan = self.plan
        homes = [stage.home for stage in plan.stages if stage.action in TRANSFERS and stage.home.memory == DRAM]
        once = sum(tile_bytes(plan, home, plan.extents) for home in homes) / costs.dram_bandwidth(self.hardware)
        return bool(tiling.memory > once * _REREAD)

    def _from_grids(
        self, splits: Sequence[Numbers], options: ranking.Options, capacity: Numbers, leads: Leads
    ) -> Tiling | None:
        grids = [self._grid(split, capacity, _PRICED // len(splits)) for split in splits]
        return self._climb(np.hstack(grids), options, capacity, leads, led=False)

    def _climb(
        self, candidates: np.ndarray, options: ranking.Options, capacity: Numbers, leads: Leads, led: bool
    ) -> Tiling | None:
        """If `led`, the first candidate's neighbours are among the others, so it may be the top already."""
        found = None
        for climb in range(_CLIMBS):
            if not candidates.shape[1]:
                break
            candidates = _distinct(candidates)
            results = self._evaluate(candidates, options, prune=True)
            scores = results[:, ranking.SCORE]
            before = found.score if found else scores[0] if led else math.inf
            ranked = np.argsort(scores, kind="stable")[: np.isfinite(scores).sum()]
            finalists = dict.fromkeys(map(tuple, candidates[:, ranked[: 1 if led else _FINALISTS]].T.tolist()))
            if len(ranked) and (found is None or scores[ranked[0]] < found.score):
                found = self._tiling(candidates[:, ranked[0]], results[ranked[0]])
                leads.finalists, leads.footprint = finalists | leads.finalists, found.footprint
            else:
                leads.finalists |= finalists
            if found is None or found.score > before * _WORTH_CLIMBING:
                break
            is_first = not (climb or led)
            # The best of each way to loop, since steps rarely lead from one to another.
            ways = results[ranked, ranking.ORDER] * len(self.space.stays) + results[ranked, ranking.STAYS]
            firsts = np.sort(np.unique(ways, return_index=True)[1])[: _SEEDS if is_first else 1]
            leader, further = candidates[:, ranked[0]], []
            if self._is_starved(found):
                further = [self._resplit(leader), self._thin(leader, capacity)] if is_first else [self._resplit(leader)]
            candidates = np.hstack([*(self._neighbours(candidates[:, ranked[first]]) for first in firsts), *further])
        return found

    def _tiling(self, candidate: np.ndarray, result: np.ndarray) -> Tiling:
        sizes, splits = candidate[: self.rank].tolist(), candidate[self.rank :].tolist()
        order, stays, depths = result[ranking.ORDER : ranking.FOOTPRINT].astype(int)
        return Tiling(
            tuple(sizes),
            tuple(min(split, ceil_div(extent, size)) for split, extent, size in zip(splits, self.plan.extents, sizes)),
            self.space.orders[order],
            tuple(bool(self.space.stays[stays] >> group & 1) for group in range(len(GROUPS))),
            self.space.depths[depths],
            float(result[ranking.CYCLES]),
            float(result[ranking.SCORE]),
            float(result[ranking.MEMORY]),
            tuple(map(int, result[ranking.FOOTPRINT :])),
        )

    def refusal(self, capacity: Numbers) -> MappingError:
        """Why no tiling fits."""
        smallest = [self.space.fixed.get(axis, 1) for axis in range(self.rank)]
        options = self._options(self.unlimited)
        options = options._replace(stays=options.stays[:1], depths=options.depths[:1])
        column = np.array([[*smallest, *self._ranked_splits()[0]]], np.int64).T
        needs = self._evaluate(column, options, prune=False)[0, ranking.FOOTPRINT :]
        name, need, room = max(zip(self.hardware.scratchpads, needs, capacity), key=lambda pad: pad[1] - pad[2])
        tiles = [f"{tile_bytes(self.plan, tile, smallest):,} B" for tile in self.plan.owners if tile.memory == name]
        return MappingError(
            f"does not fit scratchpad {name!r}: {int(need):,} B needed and {room:,} B available, "
            f"for {'its pinned' if self.is_pinned else 'its smallest'} tiles of {', '.join(tiles)}"
        )


def fits(needs: Sequence[int], capacity: Sequence[int]) -> bool:
    return all(need <= room for need, room in zip(needs, capacity))


def _distinct(candidates: np.ndarray) -> np.ndarray:
    """By a hash, since sorting whole columns would cost more than pricing them twice."""
    hashes = np.cumprod(np.full(len(candidates), 1_000_003)) @ candidates
    return candidates[:, np.sort(np.unique(hashes, return_index=True)[1])]


def _with_split(sizes: np.ndarray, split: Numbers) -> np.ndarray:
    return np.vstack([sizes, np.repeat(np.array(split, np.int64)[:, None], sizes.shape[1], 1)])


@functools.lru_cache(256)
def _moves(rank: int, free: Numbers) -> np.ndarray:
    """Steps through the lists of sizes: far along one axis, or a little along two."""
    moves = [{axis: step} for axis in free for step in (-6, -4, -3, -2, -1, 1, 2, 3, 4, 6)]
    pairs = [(sign * i, -sign * j) for sign in (1, -1) for i, j in ((1, 1), (1, 2), (2, 1), (3, 3), (1, -1))]
    moves += [dict(zip(axes, steps)) for axes in itertools.combinations(free, 2) for steps in pairs]
    return np.array([[move.get(axis, 0) for move in moves] for axis in range(rank)], np.int64).reshape(rank, len(moves))
