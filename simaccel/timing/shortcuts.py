"""Chooses which rounds of long loops need not be timed.

A round is left out only if it has the same shapes as a round that is timed, so counts stay exact. The sample starts
once the pipeline has filled and whatever overlaps the loop from outside has had time to end.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simaccel.hardware import Hardware, costs
from simaccel.hardware.dram import BankedDram
from simaccel.program import tables as t
from simaccel.program.commands import Branch, Command, Copy, Indexed, Item, Label, Loop, Read, Record, flatten
from simaccel.program.expr import CORE, Derived, Expr, Index, Variable, bounds
from simaccel.program.tables import Tables
from simaccel.program.walker import Chunk, Shortcut
from simaccel.timing.demands import Demands
from simaccel.timing.doubt import MOST_DOUBT
from simaccel.timing.thinning import choose_thinning

# Effort is the host's time, in runs.
_WORTH_SAVING = 2000
_LEAST_SAMPLE = 100
# What all of a program's samples should come to: at least, as cores drift apart, and where a cache recalls old rounds.
_SAMPLES, _MULTICORE_SAMPLES, _CACHED_SAMPLES = 24_000, 120_000, 200_000
_MOST_EFFORT = 4_000_000  # that longer samples may come to, where there is much doubt
_LONG_ROUND = 2**18  # bytes, over which it matters little what rows the round before left open
_BURSTS_A_RUN, _LINES_A_RUN = 200, 200
_REFRESH_ERROR = 0.003  # the most that one refresh more or less may change a sample by
_NEIGHBOURS = 12  # items on either side of a loop that may overlap it
_MOST_CELLS = 2**23

_APPLY: dict[str, Any] = {"min": np.minimum, "max": np.maximum, "//": np.floor_divide, "%": np.mod}


def _evaluate(index: Index, values: dict[Variable, Any]) -> Any:
    if not isinstance(index, Expr):
        return index
    total = index.constant
    for term, factor in index.terms.items():
        if isinstance(term, Derived):
            total = total + factor * _APPLY[term.operation](_evaluate(term.left, values), _evaluate(term.right, values))
        else:
            total = total + factor * values.get(term, 0)
    return total


def _terms(index: Index) -> Iterator[Variable | Derived]:
    for term in index.terms if isinstance(index, Expr) else ():
        yield term
        if isinstance(term, Derived):
            yield from _terms(term.left)
            yield from _terms(term.right)


def _deciders(item: Item) -> Iterator[tuple[Index, bool]]:
    """The expressions that decide how much work an item is, and whether only their sign matters."""
    if isinstance(item, Loop):
        yield from ((item.rounds, False), (item.until, True))
    elif isinstance(item, Branch):
        yield item.condition, True
    elif isinstance(item, Command):
        yield getattr(item, "accumulate", 0), True
        for extent in (*item.shape, *((*item.before, *item.after) if isinstance(item, Copy) else ())):
            yield extent, False


@dataclass
class _Load:
    """Estimates for an item, as it will be timed. Cycles are by queue and range of cores."""

    runs: float = 0  # on one core
    effort: float = 0
    size: float = 0  # bytes to and from DRAM
    cycles: Counter[tuple[str, range]] = field(default_factory=Counter)
    once: Counter[tuple[str, range]] = field(default_factory=Counter)  # of one run of each command

    def add(self, other: _Load, times: int = 1) -> None:
        self.runs, self.effort = self.runs + times * other.runs, self.effort + times * other.effort
        self.size += times * other.size
        self.cycles.update({lane: times * cycles for lane, cycles in other.cycles.items()})
        self.once.update(other.once)


class Planner:
    """`shortcuts` has the loops to shorten, `runs` about how many are left, and `thinning` the factor on channels."""

    def __init__(self, tables: Tables, hw: Hardware, record: Record | None, exact: bool) -> None:
        self.tables, self.hw, self.shortcuts = tables, hw, dict[Loop, Shortcut]()
        reads = [command for command in tables.commands if isinstance(command, Read)]
        decided = record is not None and tables.is_steered
        self._recorded = (Read,) * decided + (Indexed,) * (record is not None and bool(hw.cache or self._banked))
        self._unknown = {read.scalar for read in reads} if decided else set()
        # A typical round of each loop, and the most that it has.
        self._typical: dict[Variable, Any] = {read.scalar: read.assume for read in reads}
        self._rounds: dict[Variable, int] = {}
        for loop in tables.loops:
            rounds = int(_evaluate(loop.rounds, self._typical))
            known = bounds(loop.rounds)[1] <= _MOST_CELLS or not isinstance(loop.rounds, Expr)
            varies = any(term is CORE or term in self._rounds or term in self._unknown for term in _terms(loop.rounds))
            self._rounds[loop.index] = (bounds(loop.rounds)[1] if known else _MOST_CELLS + 1) if varies else rounds
            self._typical[loop.index] = max(rounds - 1, 0) // 2
        self._loads: dict[object, _Load] = {}
        self._care = 1.0  # a factor on the samples' lengths
        self._long_loops = sum(rounds > 3 for rounds in self._rounds.values())
        if self._long_loops and not exact:
            self._estimate_commands()
        self._plan_all()

    def _plan_all(self) -> None:
        body, self.shortcuts = self.tables.program.body, {}
        if self._loads:
            self._plan(body, 1)
        self.runs, load = self._count(body), self._load(body) if self._loads else _Load()
        self.thinning = choose_thinning(self.hw, load.size, self.runs)
        self._effort = self.runs + (load.effort - self.runs) / self.thinning

    def lengthen(self, doubt: float) -> bool:
        """Plan longer samples if those that were timed left too much doubt, and tell whether they are worth timing."""
        care, before, excess = self._care, self.runs, doubt / MOST_DOUBT
        worth = _MOST_EFFORT * min(excess / 4, 1)
        factor = min(max(2 * excess**2, 4), worth / max(self._effort, 1))
        while excess > 1 and factor >= 2:
            self._care, factor = care * factor, factor / 2
            self._plan_all()
            if self._effort <= worth:
                return self.runs > before
        return False

    @property
    def _banked(self) -> bool:
        return isinstance(self.hw.dram, BankedDram)

    def _taken(self, branch: Branch) -> list[Item]:
        return branch.if_true if _evaluate(branch.condition, self._typical) > 0 else branch.if_false

    def _kept(self, loop: Loop) -> int:
        rounds = int(_evaluate(loop.rounds, self._typical))
        _, skip, resume, *_ = self.shortcuts.get(loop, (0, 0, 0))
        return rounds - (resume - skip) if rounds > resume else max(rounds, 0)

    def _count(self, items: Sequence[Item]) -> int:
        return sum(
            len(item.cores)
            if isinstance(item, Command)
            else self._kept(item) * self._count(item.body)
            if isinstance(item, Loop)
            else self._count(self._taken(item) if isinstance(item, Branch) else ())
            for item in items
        )

    def _estimate_commands(self) -> None:
        """Costs a typical run of each command."""
        tables, hw, count = self.tables, self.hw, len(self.tables.commands)
        shape, core = np.ones((count, tables.rank), np.int64), np.zeros(count, np.int64)
        for number, command in enumerate(tables.commands):
            core[number] = self._typical[CORE] = command.cores.start
            shape[number, : len(command.shape)] = [_evaluate(extent, self._typical) for extent in command.shape]
        self._typical[CORE] = 0
        rows, none, address = np.arange(count), np.zeros_like(shape), np.zeros((count, tables.width), np.int64)
        copies = np.array([isinstance(command, Copy) for command in tables.commands])
        chunk = Chunk(0, rows, core, shape.clip(0), none, none, address, rows * copies, *[rows] * 4)
        demand = Demands(tables, hw, estimating=True)(chunk)
        burst = hw.dram.burst_bytes if isinstance(hw.dram, BankedDram) else math.inf
        size = (demand.traffic * (tables.columns.operand[:, :, t.MEMORY] == 0)).sum(1)
        bursts = demand.pipe * costs.dram_bandwidth(hw) / burst if self._banked else 0 * size
        cores = np.array([len(command.cores) for command in tables.commands])
        cycles = np.maximum(demand.asks["alone"], demand.pipe * cores) + demand.asks["setup"]
        cycles = np.maximum(cycles, costs.issue_cycles(hw, tables.columns.command[:, t.RANK]))
        efforts = cores * (1 + bursts / _BURSTS_A_RUN + (1 + size / hw.cache.line / _LINES_A_RUN if hw.cache else 0))
        for command, *figures in zip(tables.commands, efforts.tolist(), (size * cores).tolist(), cycles.tolist()):
            lanes = Counter({(command.queue, command.cores): figures[2]})
            self._loads[command] = _Load(1, figures[0], figures[1], lanes, lanes)

    def _load(self, items: Sequence[Item]) -> _Load:
        total = _Load()
        for item in items:
            if isinstance(item, Branch):
                total.add(self._load(self._taken(item)))
            elif isinstance(item, Loop):
                total.add(self._loads[item], self._kept(item))
            elif isinstance(item, Command):
                total.add(self._loads[item])
        return total

    def _plan(self, items: Sequence[Item], repeats: int) -> None:
        """Inner loops first. A loop's own load is that of one round. The items run about `repeats` times."""
        items = [item for item in items if not isinstance(item, Label)]
        for item in items:
            if isinstance(item, Branch):
                self._plan(item.if_true + item.if_false, repeats)
            elif isinstance(item, Loop):
                self._plan(item.body, repeats * min(self._rounds[item.index], 6))
                self._loads[item] = self._load(item.body)
        loops = [(place, item) for place, item in enumerate(items) if isinstance(item, Loop)]
        loops = [(place, loop) for place, loop in loops if self._rounds[loop.index] > 3 and self._loads[loop].cycles]
        chosen = {}
        for place, loop in loops:
            least_skipped = max(_WORTH_SAVING, 2 * self._budget(loop)) / (repeats * self._loads[loop].effort)
            if self._rounds[loop.index] - 3 > least_skipped:
                neighbours = [*items[max(place - _NEIGHBOURS, 0) : place], *items[place + 1 : place + 1 + _NEIGHBOURS]]
                shortcut = self._shortcut(loop, neighbours, repeats)
                if shortcut and shortcut.resume - shortcut.skip >= max(least_skipped, self._rounds[loop.index] / 4):
                    chosen[loop] = shortcut
        self.shortcuts |= chosen

    def _budget(self, loop: Loop) -> float:
        is_multicore = any(len(cores) > 1 for _, cores in self._loads[loop].cycles)
        samples = _CACHED_SAMPLES if self.hw.cache else _MULTICORE_SAMPLES if is_multicore else _SAMPLES
        return samples / self._long_loops

    def _shortcut(self, loop: Loop, neighbours: Sequence[Item], repeats: int) -> Shortcut | None:
        inside, load = list(flatten([loop])), self._loads[loop]
        if any(isinstance(item, self._recorded) for item in inside):
            return None
        (queue, cores), period = load.cycles.most_common(1)[0]
        period = max(period, 1)
        overlap = 0.0
        for other in (self._load([item]) for item in neighbours):
            # Nothing overtakes on the loop's busiest engine. A neighbour that never uses it may overlap the loop whole.
            shared = [lane for lane in other.cycles if lane[0] == queue and set(lane[1]) & set(cores)]
            overlap += sum(n for lane, n in (other.once if shared else other.cycles).items() if lane not in shared)
        commands = [item for item in inside if isinstance(item, Command)]
        waits = [wait for command in commands for wait in command.waits]
        depth = max((wait.distance for wait in waits if wait.loop is loop), default=0)
        own = self._load([item for item in loop.body if not isinstance(item, Loop)])
        if sum(own.cycles.values()) < period / 4:  # nothing waits for the buffers that rotate with this loop
            depth = min(depth, 1)
        depth = max(depth, round(max((wait.distance for wait in waits), default=1) * len(commands) / load.runs))
        depth = max(depth, 1)  # a round overlaps its neighbours, so those of the sample must be like it
        warm = depth + math.ceil(2 * overlap / period - 0.25)
        if self.hw.cache:
            warm += math.ceil(2 * self.hw.cache.size / load.size) if load.size else 0
        sample = math.ceil(max(_LEAST_SAMPLE * len(cores), self._budget(loop) / repeats) / load.effort)
        if isinstance(self.hw.dram, BankedDram) and load.size:
            device = self.hw.dram.device
            refresh = device.timing.refresh_stall * device.clock_ns * 1e-9 * self.hw.clock
            sample = max(sample, math.ceil(refresh / _REFRESH_ERROR / period))
        best, least_steps = None, 3 if self._banked or self.hw.cache else 2  # so that a sample shows how they differ
        for repeat, low, high in self._steady_stretches(loop, inside):
            step = math.lcm(repeat, depth)
            start = max(warm, low + depth)
            span, least = high - depth - start, math.ceil(max(sample / step, least_steps) * self._care) * step
            # A slightly longer sample may leave fewer rounds over.
            length = min(range(least, 2 * least, step), key=lambda length: length + 2 * (span % length))
            copies = span // length
            if copies > 1 and (best is None or (copies - 1) * length > best.resume - best.skip):
                spread = repeat == 1 and load.size >= _LONG_ROUND and not self.hw.cache
                best = Shortcut(start, start + length, start + copies * length, step, spread)
        return best

    def _steady_stretches(self, loop: Loop, inside: list[Item]) -> Iterator[tuple[int, int, int]]:
        """Periods with which shapes may repeat, each with the longest stretch of rounds over which they do."""
        rounds, grids, periods = self._rounds[loop.index], [], {1}
        seen = set()
        for item in inside:
            cores = item.cores if isinstance(item, Command) else range(self.tables.cores)
            for index, by_sign in _deciders(item):
                terms = list(dict.fromkeys(_terms(index)))
                if loop.index not in terms or (id(index), by_sign, cores) in seen:
                    continue
                seen.add((id(index), by_sign, cores))
                ranges = {loop.index: range(rounds)} | {
                    term: cores if term is CORE else range(self._rounds[term])
                    for term in terms
                    if isinstance(term, Variable) and (term is CORE or term in self._rounds)
                }
                if self._unknown.intersection(terms) or math.prod(map(len, ranges.values())) > _MOST_CELLS:
                    return
                axes = np.ix_(*(np.arange(span.start, span.stop) for span in ranges.values()))
                grid = _evaluate(index, self._typical | dict(zip(ranges, axes))).reshape(rounds, -1)
                grids.append(grid > 0 if by_sign else grid)
                periods |= {bounds(d.right)[0] for d in terms if isinstance(d, Derived) and d.operation == "%"}
        for period in sorted(period for period in periods if period < rounds):
            changes = [np.flatnonzero((grid[period:] != grid[:-period]).any(1)) for grid in grids]
            edges = np.unique(np.concatenate([[-1, rounds - period], *changes]))
            longest = np.diff(edges).argmax()
            yield period, int(edges[longest]) + 1, int(edges[longest + 1]) + period
