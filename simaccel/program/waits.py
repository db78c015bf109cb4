"""Derives waits from the buffers that commands read and write. This is the only place that makes them.

Engines finish in order, so of the conflicting commands on one engine only the last is waited for. A buffer counts
as touched whole, except that the slots of one that rotates with a loop are told apart.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from simaccel.program.commands import DRAM, Branch, Buffer, Command, Item, Loop, Program, Read, Wait
from simaccel.program.expr import bounds


class _Lane(NamedTuple):
    """Commands of which a later one's finish implies every earlier one's."""

    queue: str
    cores: range
    conditions: tuple[object, ...]  # the regions around them that may not run, outermost first


@dataclass(slots=True)
class _Touch:
    order: int
    command: Command
    lane: _Lane
    buffer: Buffer
    start: int
    end: int
    rotate: Loop | None
    writes: bool
    shared: bool  # other cores can reach these bytes
    settled: int = -1  # the last command of the loops around it that have been dealt with


class _LastTouches:
    """Which touch came last, for each range of addresses."""

    def __init__(self) -> None:
        self.starts = [0]
        self.touches: list[_Touch | None] = [None]

    def record(self, touch: _Touch) -> None:
        low, high = bisect_left(self.starts, touch.start), bisect_right(self.starts, touch.end)
        self.touches[low:high] = touch, self.touches[high - 1]
        self.starts[low:high] = touch.start, touch.end

    def under(self, touch: _Touch) -> list[_Touch | None]:
        return self.touches[bisect_right(self.starts, touch.start) - 1 : bisect_left(self.starts, touch.end)]


class _History:
    """The last touches of each lane. Within `loop`, those of a buffer that rotates with it are kept apart."""

    def __init__(self, loop: Loop | None = None) -> None:
        self.loop = loop
        self.memories: dict[str, dict[tuple[_Lane, bool, bool, object], _LastTouches]] = defaultdict(dict)

    def record(self, touch: _Touch) -> None:
        key = touch.lane, touch.writes, touch.shared, self.loop and touch.rotate is self.loop and touch.buffer
        own = self.memories[touch.buffer.memory]
        if key not in own:
            own[key] = _LastTouches()
        own[key].record(touch)

    def conflicts(self, touch: _Touch) -> Iterator[_Touch]:
        for (_, writes, _, _), last in self.memories[touch.buffer.memory].items():
            if writes or touch.writes:
                yield from filter(None, last.under(touch))

    def forget(self, lanes: Collection[_Lane]) -> None:
        for own in self.memories.values():
            for key in [key for key in own if key[0] in lanes]:
                del own[key]


def derive_waits(program: Program, shared: Collection[str] = ()) -> None:
    """Set the waits of every command. `shared` names the scratchpads that all cores reach."""
    _Deriver({DRAM, *shared}).derive(program)


class _Deriver:
    def __init__(self, shared: set[str]) -> None:
        self.shared, self.history = shared, _History()
        self.touches: list[_Touch] = []
        self.conditional: dict[_Lane, _Touch] = {}  # the last of each lane that may not have run
        self.found: dict[Command, dict[tuple[object, ...], tuple[int, Wait]]] = {}

    def derive(self, program: Program) -> None:
        self._block(program.body, ())
        for command, waits in self.found.items():
            command.waits = list(dict.fromkeys(wait for _, wait in waits.values()))

    def _block(self, items: Sequence[Item], conditions: tuple[object, ...]) -> None:
        for item in items:
            if isinstance(item, Loop):
                first = len(self.touches)
                self._block(item.body, conditions if bounds(item.rounds)[0] > 0 else (*conditions, item))
                self._carry(item, self.touches[first:])
            elif isinstance(item, Branch):
                self._block(item.if_true, (*conditions, (item, True)))
                self._block(item.if_false, (*conditions, (item, False)))
            elif isinstance(item, Command):
                self._command(item, _Lane(item.queue, item.cores, conditions))

    def _command(self, command: Command, lane: _Lane) -> None:
        order, self.found[command] = len(self.found), {}
        touches = [
            _Touch(order, command, lane, b, b.address, end, access.rotate, writes, self._is_shared(b))
            for accesses, writes in ((command.reads, False), (command.writes, True))
            for access in accesses
            if (b := access.buffer) is not None and (end := b.end) > b.address
        ]
        for touch in touches:
            for earlier in self.history.conflicts(touch):
                self._require(touch, earlier)
        if isinstance(command, Read):
            self._settle(command, lane.conditions)
        for touch in touches:
            self.history.record(touch)
            if lane.conditions:
                self.conditional[lane] = touch
        self.touches += touches

    def _settle(self, read: Read, conditions: tuple[object, ...]) -> None:
        """All that follows a read waits for it, so it can wait once for the regions that have ended before it."""
        depth = len(conditions)
        ended = {lane for lane in self.conditional if lane.conditions[depth:] and lane.conditions[:depth] == conditions}
        for touch in sorted(map(self.conditional.pop, ended), key=lambda touch: touch.order):
            crosses = touch.lane.cores != read.cores or len(read.cores) > 1
            self.found[read][touch.lane, None, 0, crosses] = touch.order, Wait(touch.command, all_cores=crosses)
        self.history.forget(ended)

    def _carry(self, loop: Loop, touches: Sequence[_Touch]) -> None:
        """In a loop, a command also follows the earlier runs of those written after it."""
        history = _History(loop)
        for touch in touches:
            history.record(touch)
        for touch in touches:
            for other in history.conflicts(touch):
                # An inner loop that holds both has seen to them already.
                if other.order >= touch.order and other.order > touch.settled:
                    self._require(touch, other, loop)
            touch.settled = touches[-1].order

    def _require(self, later: _Touch, earlier: _Touch, loop: Loop | None = None) -> None:
        cores = later.command.cores
        crosses = (later.shared or earlier.shared) and (len(cores) > 1 or cores != earlier.lane.cores)
        if not crosses and (cores.stop <= earlier.lane.cores.start or earlier.lane.cores.stop <= cores.start):
            return
        in_order = not crosses or later.command is earlier.command
        if later.writes and later.lane.queue == earlier.lane.queue and in_order:
            return
        rotates = loop is not None and later.buffer is earlier.buffer and later.rotate is loop is earlier.rotate
        distance = later.buffer.depth if rotates else 0
        key, known = (earlier.lane, loop, distance, crosses), self.found[later.command]
        if key not in known or known[key][0] < earlier.order:
            known[key] = earlier.order, Wait(earlier.command, loop if rotates else None, distance, crosses)

    def _is_shared(self, buffer: Buffer) -> bool:
        return buffer.memory in self.shared or buffer.core is not None
