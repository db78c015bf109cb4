"""The machine as SimPy processes: one for each engine, one for each core's command issue, and one that feeds them
the program, a chunk at a time.

A process sleeps only for a time that is not yet known. Once a run's start is known it is handed to the shared
resources, even if it lies ahead. When all are asleep, those move on to the next release of an engine.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable
from typing import Any

import numpy as np
import simpy
from simpy.events import NORMAL

from simaccel.hardware.dram import BankedDram
from simaccel.program.walker import Chunk
from simaccel.timing.blocks import Block, enter, make_block
from simaccel.timing.demands import Demands
from simaccel.timing.dram import BankedMemory
from simaccel.timing.fabric import BEGUN, ISSUED, ISSUED_CAUSE, NEVER, RELEASED, Fabric
from simaccel.timing.issue import IssueRules
from simaccel.timing.thinning import thin

WINDOW = 4  # chunks: a run is not issued until all of those this far before it have finished
_SIDES = ((), (0,), (1,), (0, 1))  # of a run's `streams`

Process = Generator[simpy.Event, None, None]
Retire = Callable[[Block, np.ndarray], int]


def chunk_rows(cores: int) -> int:
    return 8192 if cores <= 16 else 16384


class _Bell(simpy.Event):
    """An event that wakes one process again and again. It is armed with a list of callbacks, and rung by scheduling."""

    def __init__(self, env: simpy.Environment) -> None:
        super().__init__(env)
        self._ok, self._value = True, None
        self.batches: deque[tuple[Block, int, Iterable[Any]]] = deque()  # the process's work
        self.is_unfed = False


class Machine(simpy.Environment):
    """Times chunks. It gives each block with the fabric's times to `retire`, which returns the latest finish so far."""

    def __init__(self, demands: Demands, chunks: Iterable[Chunk], retire: Retire, thinning: int) -> None:
        super().__init__()
        tables, hw = demands.tables, demands.hw
        engines = tables.cores * len(tables.queues)
        # A run may wait for one a window before it, and by then the window may have moved on.
        self._slots = 2 * WINDOW * chunk_rows(tables.cores)
        self._fabric = Fabric(self._slots, engines, demands.uses, demands.resources)
        self._times = self._fabric.times.reshape(-1).data
        self.memory = None
        if isinstance(hw.dram, BankedDram):
            ports = [lane // (2 * len(tables.queues)) for lane in range(2 * engines)]  # an engine's reads and writes
            timed = hw.dram.model_copy(update={"channels": hw.dram.channel_count // thinning})
            in_flight = hw.dma.in_flight and hw.dma.in_flight // thinning
            self.memory = BankedMemory(timed, hw.clock, [in_flight] * len(ports), ports)
        self._sleepers: dict[int, list[_Bell]] = defaultdict(list)  # by the place in `_times` that they wait for
        self._rules = IssueRules(tables, hw)
        self._engines = [_Bell(self) for _ in range(engines)]
        self._issuers = [_Bell(self) for _ in range(tables.cores * self._rules.binds)]
        self._feeder = _Bell(self)
        self._fed = self.process(self._feed(demands, chunks, retire, thinning))
        self._endless = [*itertools.starmap(self._engine, enumerate(self._engines)), *map(self._issuer, self._issuers)]
        for endless in self._endless:
            self.process(endless)

    def run_to_end(self) -> None:
        events, step, schedule, bells = self._queue, self.step, self.schedule, self._engines
        advance, now, due = self._fabric.advance, self._fabric.now, self._fabric.due
        memory = self.memory
        lane, horizon, arrived = -1, NEVER, 0
        while True:
            while events:
                step()
            if memory:
                lane, horizon, arrived = memory.advance(due[0])
            if (engine := advance(horizon, lane, arrived)) >= 0:
                schedule(bells[engine], NORMAL, now[0] - self._now)
            elif horizon >= NEVER:
                break
        assert self._fed.triggered, "waits point backwards, so nothing can wait for ever"
        # An environment refers to itself, so its large arrays would pile up until the next garbage collection.
        for endless in self._endless:
            endless.close()
        del self._fabric, self._times

    def _feed(self, demands: Demands, chunks: Iterable[Chunk], retire: Retire, thinning: int) -> Process:
        window: deque[Block] = deque()
        opened, coming = math.ceil(demands.hw.software.startup), (chunk for chunk in chunks if len(chunk.command))
        while True:
            if len(window) < WINDOW and (chunk := next(coming, None)):
                window.append(make_block(demands, chunk))
                if thinning > 1 and isinstance(demands.hw.dram, BankedDram):
                    thin(window[-1], demands.hw.dram, thinning)
                self._hand_out(window[-1], chunk, window[0].first, opened)
            elif not window:
                return
            elif window[0].unfinished:
                yield from self._idle(self._feeder)
            else:
                opened = retire(window.popleft(), self._fabric.times)

    def _hand_out(self, block: Block, chunk: Chunk, oldest: int, opened: int) -> None:
        steps = enter(block, chunk, self._fabric, oldest, self._rules.binds)
        batches: list[tuple[_Bell, Iterable[Any]]] = [(self._engines[number], own) for number, own in steps.items()]
        if self._rules.binds:
            cycles, gates = self._rules(block)
            slots = {run: [gate % self._slots for gate in own if gate >= oldest] for run, own in gates.items()}
            for core, bell in enumerate(self._issuers):
                ids = block.first + np.flatnonzero(block.core == core)
                places = (ISSUED * self._slots + ids % self._slots).tolist()
                batches.append((bell, zip(places, cycles[ids - block.first].tolist(), map(slots.get, ids.tolist()))))
        block.unfinished = len(batches)
        for bell, batch in batches:
            bell.batches.append((block, opened, batch))
            self._rouse(bell)

    def _idle(self, bell: _Bell) -> Process:
        bell.callbacks, bell.is_unfed = [], True
        yield bell

    def _rouse(self, bell: _Bell) -> None:
        if bell.is_unfed:
            bell.is_unfed = False
            self.schedule(bell)

    def _finish(self, block: Block) -> None:
        block.unfinished -= 1
        if not block.unfinished:
            self._rouse(self._feeder)

    def _issuer(self, bell: _Bell) -> Process:
        times, sleepers, to_cause = self._times, self._sleepers, (ISSUED_CAUSE - ISSUED) * self._slots
        time, cause = 0.0, -1
        while True:
            if not bell.batches:
                yield from self._idle(bell)
            block, opened, batch = bell.batches.popleft()
            if opened > time:
                time, cause = opened, -1
            for place, cycles, gates in batch:
                for gate in gates or ():
                    if times[gate] == NEVER:
                        sleepers[gate].append(bell)
                        bell.callbacks = []
                        yield bell
                    if times[gate] > time:
                        time, cause = times[gate], gate
                time += cycles
                times[place], times[place + to_cause] = math.ceil(time - 1e-7), cause
                if place in sleepers:
                    self.schedule(sleepers.pop(place)[0])
            self._finish(block)

    def _engine(self, number: int, bell: _Bell) -> Process:
        times, sleepers, schedule, begin = self._times, self._sleepers, self.schedule, self._fabric.begin
        begun, released, mask = self._fabric.times[BEGUN].data, self._fabric.times[RELEASED].data, self._slots - 1
        memory, lane = self.memory, 2 * number
        start, cause = 0, -1
        while True:
            if not bell.batches:
                yield from self._idle(bell)
            block, opened, steps = bell.batches.popleft()
            offsets, table = block.demand.offsets, block.streams
            if opened > start:
                start, cause = opened, -1
            for step in steps:
                if step < 0:
                    step = ~step
                    if (time := times[step]) > start:
                        if time == NEVER:
                            sleepers[step].append(bell)
                            bell.callbacks = []
                            yield bell
                            time = times[step]
                        if time > start:
                            start, cause = time, step
                    continue
                start, cause = begin(number, step, start, cause), step
                if start < 0:
                    if memory:
                        row = step - block.first & mask
                        for side in _SIDES[~start]:
                            if offsets and (listed := offsets.get((block.sort[row], side))) is not None:
                                memory.start_listed(lane + side, begun[step], table, 2 * row + side, listed)
                            else:
                                memory.start(lane + side, begun[step], table, 2 * row + side)
                    bell.callbacks = []
                    yield bell
                    start = released[step]
                if step in sleepers:
                    for sleeper in sleepers.pop(step):
                        schedule(sleeper)
            self._finish(block)
