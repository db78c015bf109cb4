"""The machine as SimPy processes: one for each engine, one for each core's command issue, one that drives the shared
resources, and one that feeds them all the program, a chunk at a time.

A process sleeps only for what is not yet known. Once a run's start is known it is handed on, even if that lies ahead.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import simpy
from simpy.events import NORMAL, EventPriority

from simaccel.hardware import costs
from simaccel.hardware.dram import BankedDram
from simaccel.program import tables as t
from simaccel.program.walker import Chunk
from simaccel.timing.demands import Demand, Demands
from simaccel.timing.dram import BankedMemory
from simaccel.timing.fabric import NEVER, Fabric

WINDOW = 4  # chunks: a run is not issued until all of those this far before it have finished
_LAST = EventPriority(NORMAL + 1)
_BY_ITSELF, _SHARING, _LEADING, _FOLLOWING = range(4)

Process = Generator[simpy.Event, None, None]


def chunk_rows(cores: int) -> int:
    return max(8192, 256 * cores)


class _Bell(simpy.Event):
    """An event that wakes one process again and again. It is rung by scheduling it."""

    def __init__(self, env: simpy.Environment) -> None:
        super().__init__(env)
        self._ok, self._value = True, None

    def armed(self) -> _Bell:
        self.callbacks = []
        return self


class _Inbox:
    """Batches of work for one process."""

    def __init__(self, env: simpy.Environment) -> None:
        self.batches: deque[tuple[Block, Iterable[Any]]] = deque()
        self.bell, self.asleep = _Bell(env), False

    def put(self, block: Block, batch: Iterable[Any]) -> None:
        block.unfinished += 1
        self.batches.append((block, batch))
        if self.asleep:
            self.asleep = False
            self.bell.env.schedule(self.bell)


@dataclass
class Block:
    """A chunk on its way through the machine. Its runs are in the fabric's ring, from the slot `base` on."""

    base: int
    first: int
    command: np.ndarray
    core: np.ndarray
    engine: np.ndarray
    weight: np.ndarray
    demand: Demand
    finished: simpy.Event
    unfinished: int = 0

    def finish_batch(self) -> None:
        self.unfinished -= 1
        if not self.unfinished:
            self.finished.succeed()


class Machine:
    """Times chunks, and gives each block to `retire`, in order, which returns the latest finish so far."""

    def __init__(self, demands: Demands, chunks: Iterable[Chunk], retire: Callable[[Block, np.ndarray], int]) -> None:
        self.demands, self.tables, self.hw = demands, demands.tables, demands.hw
        self.env = simpy.Environment()
        hw, cores, self._queues = self.hw, self.tables.cores, len(self.tables.queues)
        self._rows = chunk_rows(cores)
        # A run may wait for one a window before it, and the window may have moved on by then. The last slot has ended.
        self._slots = 2 * WINDOW * self._rows + 1
        self.fabric = Fabric(self._slots, cores * self._queues, demands.uses, demands.resources, demands.links)
        self.memory = None
        if isinstance(hw.dram, BankedDram):
            lanes = range(2 * self._queues * cores)  # each engine's reads and writes
            ports = [lane // (2 * self._queues) for lane in lanes]
            self.memory = BankedMemory(hw.dram, hw.clock, [hw.dma.in_flight] * len(lanes), ports)
        self._due = NEVER
        self._times = {name: self.fabric.runs[name].data for name in self.fabric.runs.dtype.names or ()}
        self._sleepers: dict[str, dict[int, list[_Bell]]] = {n: defaultdict(list) for n in ("issued", "ready", "end")}
        self._engines = [_Inbox(self.env) for _ in range(cores * self._queues)]
        issue, software = hw.issue, hw.software
        self._depths = [issue.queues.get(queue, issue.queue) for queue in self.tables.queues]
        issues = issue.cost or issue.axis_cost or software.launch or any(self._depths)
        self._issuers = [_Inbox(self.env) for _ in range(cores if issues else 0)]
        layers: dict[object, int] = {}
        self._layer = np.array([layers.setdefault(c.layer, n) for n, c in enumerate(self.tables.commands)], np.int64)
        self._last_layer = self._last_read = -1
        self._latest: list[deque[int]] = [deque(maxlen=depth or 1) for depth in self._depths * cores]
        for number, inbox in enumerate(self._engines):
            self.env.process(self._engine(number, inbox))
        for inbox in self._issuers:
            self.env.process(self._issuer(inbox))
        self._feeder = self.env.process(self._feed(chunks, retire))
        self.env.process(self._drive())

    def run(self) -> None:
        self.env.run()
        assert self._feeder.triggered, "waits point backwards, so nothing can wait for ever"

    def _feed(self, chunks: Iterable[Chunk], retire: Callable[[Block, np.ndarray], int]) -> Process:
        window: deque[Block] = deque()
        opened = math.ceil(self.hw.software.startup)
        for number, chunk in enumerate(chunk for chunk in chunks if len(chunk.command)):
            if len(window) == WINDOW:
                yield window[0].finished
                opened = retire(window.popleft(), self.fabric.runs["id"])
            self._admit(chunk, number % (2 * WINDOW) * self._rows, window, opened)
        for block in window:
            yield block.finished
            retire(block, self.fabric.runs["id"])

    def _admit(self, chunk: Chunk, base: int, window: deque[Block], opened: int) -> None:
        demand, rows, fabric = self.demands(chunk), np.arange(len(chunk.command)), self.fabric
        engine = chunk.core * self._queues + self.tables.columns.command[chunk.command, t.QUEUE]
        weight, finished = chunk.weight.round().astype(np.int64), self.env.event()
        block = Block(base, chunk.first, chunk.command.copy(), chunk.core.copy(), engine, weight, demand, finished)
        window.append(block)
        firsts, bases = np.array([(block.first, block.base) for block in window]).T

        def slots(ids: Any) -> list[int]:
            place = np.searchsorted(firsts, ids, "right") - 1
            return np.where(place < 0, self._slots - 1, bases[place] + ids - firsts[place]).tolist()

        here = slice(base, base + len(rows))
        for ring, new in ((fabric.runs, demand.runs), (fabric.uses, demand.uses)):
            ring[here].view(np.int64)[...] = new.view(np.int64)
        fabric.links[here] = demand.links
        runs = demand.runs = fabric.runs[here]
        runs["id"], runs["issued"] = chunk.first + rows, NEVER if self._issuers else opened
        runs["ready"], runs["end"], runs["issue_cause"] = NEVER, NEVER, -1
        mode = np.where(demand.uses["cycles"].any(1) | (runs["streams"] > 0), _SHARING, _BY_ITSELF)
        followers = demand.leader != rows
        mode[demand.leader[followers]], mode[followers] = _LEADING, _FOLLOWING
        waited, bounds = slots(chunk.wait_on), chunk.wait_start.tolist()
        waits = [waited[low:high] for low, high in zip(bounds, bounds[1:])]
        held = runs["setup"] + np.ceil(runs["alone"] - 1e-7).astype(np.int64)
        for number, own in _grouped(engine):
            columns = (own + base, mode[own], held[own], runs["streams"][own])
            self._engines[number].put(block, zip([waits[row] for row in own.tolist()], *(c.tolist() for c in columns)))
        if self._issuers:
            cost, gates = self._gates(block, slots)
            for core, own in _grouped(block.core):
                columns = (own + base, cost[own], np.full(len(own), opened))
                self._issuers[core].put(block, zip(map(gates.get, own.tolist()), *(c.tolist() for c in columns)))

    def _gates(self, block: Block, slots: Callable[[Any], list[int]]) -> tuple[np.ndarray, dict[int, list[int]]]:
        """What it costs to issue each run, and the slots of the runs that must have finished first."""
        hw, geometry, commands = self.hw, block.demand.geometry, self.tables.columns.command[block.command]
        filled, layer = geometry.elements > 0, self._layer[block.command]
        cost = costs.issue_cycles(hw, geometry.axes) * filled
        # A command's cores are adjacent, so this is the layer of the command before it.
        leads = np.arange(len(layer)) - (block.core - commands[:, t.FIRST_CORE])
        launches = (layer == block.command) & (layer != np.append(self._last_layer, layer)[leads])
        self._last_layer = layer[-1]
        reads = commands[:, t.KIND] == t.READ
        last_reads = np.maximum.accumulate(np.append(self._last_read, np.where(reads, block.first + leads, -1)))
        self._last_read = last_reads[-1]
        gates: list[tuple[int, int]] = []
        for _, own in _grouped(block.core) if self._last_read >= 0 else ():
            read = last_reads[leads[own]]
            new = np.diff(read, prepend=-1) > 0
            gates += zip(own[new].tolist(), read[new].tolist())
        if hw.software.launch or any(self._depths):
            cost = cost + hw.software.launch * launches
            barriers, queues = (launches & (hw.software.launch > 0)).tolist(), self._queues
            for row, (engine, is_filled) in enumerate(zip(block.engine.tolist(), filled.tolist())):
                if barriers[row]:
                    before = block.first + leads[row]
                    gates += [(row, ids[-1]) for ids in self._latest if ids and ids[-1] < before]
                if is_filled:
                    if len(latest := self._latest[engine]) == self._depths[engine % queues]:
                        gates.append((row, latest[0]))
                    latest.append(block.first + row)
        by_row = defaultdict(list)
        for (row, _), slot in zip(gates, slots(np.array([run for _, run in gates], np.int64))):
            by_row[row].append(slot)
        return cost, by_row

    def _sleep(self, name: str, slot: int, bell: _Bell) -> _Bell:
        """Until one of a run's times is known."""
        self._sleepers[name][slot].append(bell)
        bell.callbacks = []
        return bell

    def _wake(self, name: str, slot: int) -> None:
        for bell in self._sleepers[name].pop(slot, ()):
            self.env.schedule(bell)

    def _issuer(self, inbox: _Inbox) -> Process:
        issued, causes, end = (self._times[name] for name in ("issued", "issue_cause", "end"))
        sleepers, time, cause = self._sleepers["issued"], 0.0, -1
        while True:
            if not inbox.batches:
                inbox.asleep = True
                yield inbox.bell.armed()
            block, batch = inbox.batches.popleft()
            for gates, slot, cost, opened in batch:
                if opened > time:
                    time, cause = opened, -1
                for gate in gates or ():
                    if end[gate] == NEVER:
                        yield self._sleep("end", gate, inbox.bell)
                    if end[gate] > time:
                        time, cause = end[gate], gate
                time += cost
                issued[slot], causes[slot] = math.ceil(time - 1e-7), cause
                if slot in sleepers:
                    self._wake("issued", slot)
            block.finish_batch()

    def _engine(self, number: int, inbox: _Inbox) -> Process:
        names = ("issued", "issue_cause", "start", "cause", "latency", "released", "arrived", "end")
        issued, issue_causes, starts, causes, latency, released, arrived, end = (self._times[name] for name in names)
        bell, sleepers, schedule, begin = inbox.bell, self._sleepers["end"], self.env.schedule, self.fabric.begin
        free, finish, previous = 0, 0, -1
        while True:
            if not inbox.batches:
                inbox.asleep = True
                yield bell.armed()
            block, batch = inbox.batches.popleft()
            for waits, slot, mode, held, streams in batch:
                start, cause = free, previous
                if issued[slot] > start:
                    if issued[slot] == NEVER:
                        yield self._sleep("issued", slot, bell)
                    if issued[slot] > start:
                        start, cause = issued[slot], issue_causes[slot]
                for other in waits:
                    if (time := end[other]) > start:
                        if time == NEVER:
                            sleepers[other].append(bell)
                            bell.callbacks = []
                            yield bell
                            time = end[other]
                        if time > start:
                            start, cause = time, other
                starts[slot], causes[slot] = start, cause
                if mode >= _LEADING:
                    yield from self._meet(block, slot, bell)
                if mode == _BY_ITSELF:
                    released[slot] = free = start + held
                    time = free + latency[slot]
                else:
                    if mode != _FOLLOWING:
                        self._due = begin(number, slot)
                        if streams:
                            self._start_streams(block, number, slot, streams)
                        bell.callbacks = []
                        yield bell
                    free, time = released[slot], arrived[slot]
                if time > finish:
                    finish = time
                end[slot], previous = finish, slot
                if slot in sleepers:
                    for sleeper in sleepers.pop(slot):
                        schedule(sleeper)
            block.finish_batch()

    def _start_streams(self, block: Block, engine: int, slot: int, streams: int) -> None:
        assert self.memory is not None
        row, demand, time = slot - block.base, block.demand, self._times["start"][slot] + self._times["setup"][slot]
        for side in (0, 1) if streams == 3 else (streams >> 1,):
            offsets = demand.offsets.get((row, side)) if demand.offsets else None
            self.memory.start(2 * engine + side, time, demand.streams, 2 * row + side, offsets)

    def _meet(self, block: Block, slot: int, bell: _Bell) -> Process:
        """A shared read starts when all its cores are ready for it, and the leader makes it for them all."""
        times, row, leaders = self._times, slot - block.base, block.demand.leader
        leader = block.base + int(leaders[row])
        if leader == slot:
            for follower in (slot + 1 + np.flatnonzero(leaders[row + 1 : row + self.hw.cores] == row)).tolist():
                if times["ready"][follower] == NEVER:
                    yield self._sleep("ready", follower, bell)
                if times["ready"][follower] > times["start"][slot]:
                    times["start"][slot], times["cause"][slot] = times["ready"][follower], times["cause"][follower]
            return
        times["ready"][slot] = times["start"][slot]
        self._wake("ready", slot)
        yield self._sleep("end", leader, bell)
        times["cause"][slot] = leader
        for name in ("start", "released", "arrived"):
            times[name][slot] = times[name][leader]

    def _drive(self) -> Process:
        """Runs last in each instant, when all that can start has, and moves on to when the next engine is released."""
        schedule, advance, bell = self.env.schedule, self.fabric.advance, _Bell(self.env)
        serve = self.memory and self.memory.advance
        bells = [inbox.bell for inbox in self._engines]
        lane, horizon, arrived, now, delay = -1, NEVER, 0, 0, 0
        while True:
            bell.callbacks = []
            schedule(bell, _LAST, delay)
            yield bell
            engine = -1
            while engine < 0:
                if serve:
                    lane, horizon, arrived = serve(self._due)
                engine, time, self._due = advance(horizon, lane, arrived)
                if engine < 0 and horizon >= NEVER:
                    return
            now, delay = time, time - now
            schedule(bells[engine], NORMAL, delay)


def _grouped(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each key that occurs, with its places in order."""
    order, counts = np.argsort(keys.astype(np.int16), kind="stable"), np.bincount(keys)
    ends = np.cumsum(counts)
    for key in np.flatnonzero(counts).tolist():
        yield key, order[ends[key] - counts[key] : ends[key]]
