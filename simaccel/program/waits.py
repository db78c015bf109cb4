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

from simaccel.program.commands import DRAM, Access, Branch, Buffer, Command, Item, Loop, Program, Wait
from simaccel.program.expr import bounds


class _Lane(NamedTuple):
    """Commands of which a later one's finish implies every earlier one's."""

    queue: str
    cores: range
    condition: object  # the innermost region that may not run


@dataclass(slots=True)
class _Touch:
    order: int
    command: Command
    lane: _Lane
    loops: tuple[Loop, ...]
    buffer: Buffer
    start: int
    end: int
    rotate: Loop | None
    writes: bool
    shared: bool  # other cores can reach these bytes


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


def derive_waits(program: Program, shared: Collection[str] = ()) -> None:
    """Set the waits of every command. `shared` names the scratchpads that all cores reach."""
    for command in program.commands():
        command.waits = []
    finder = _Finder({DRAM, *shared})
    history: dict[str, dict[tuple[_Lane, bool, bool], _LastTouches]] = defaultdict(lambda: defaultdict(_LastTouches))
    found: dict[Command, dict[tuple[object, ...], tuple[int, Wait]]] = defaultdict(dict)

    def require(later: _Touch, earlier: _Touch, loop: Loop | None = None) -> None:
        """`loop` carries the conflict from an earlier round."""
        cores = later.command.cores
        crosses = (later.shared or earlier.shared) and (len(cores) > 1 or cores != earlier.lane.cores)
        if not crosses and (cores.stop <= earlier.lane.cores.start or earlier.lane.cores.stop <= cores.start):
            return
        in_order = not crosses or later.command is earlier.command
        if later.writes and later.lane.queue == earlier.lane.queue and in_order:
            return
        rotates = loop is not None and later.buffer is earlier.buffer and later.rotate is loop is earlier.rotate
        distance = later.buffer.depth if rotates else 0
        key, known = (earlier.lane, loop, distance, crosses), found[later.command]
        if key not in known or known[key][0] < earlier.order:
            known[key] = earlier.order, Wait(earlier.command, loop if rotates else None, distance, crosses)

    for item in program.body:
        commands = list(finder.touches([item], (), None))
        for touches in commands:
            for touch in touches:
                for (_, writes, _), last in history[touch.buffer.memory].items():
                    for earlier in last.under(touch) if writes or touch.writes else ():
                        if earlier is not None:
                            require(touch, earlier)
            for touch in touches:
                history[touch.buffer.memory][touch.lane, touch.writes, touch.shared].record(touch)
        for later, earlier in _overlapping([touch for touches in commands for touch in touches if touch.loops]):
            common = [loop for loop, other in zip(later.loops, earlier.loops) if loop is other]
            if common:
                require(later, earlier, common[-1])
    for command, waits in found.items():
        command.waits = list(dict.fromkeys(wait for _, wait in waits.values()))


def _overlapping(touches: list[_Touch]) -> Iterator[tuple[_Touch, _Touch]]:
    """Conflicting pairs, the one written first in front: in a loop, it follows the other's earlier runs."""
    touches.sort(key=lambda touch: (touch.buffer.memory, touch.start))
    for position, touch in enumerate(touches):
        for following in range(position + 1, len(touches)):
            other = touches[following]
            if other.buffer.memory != touch.buffer.memory or other.start >= touch.end:
                break
            if touch.writes or other.writes:
                yield (touch, other) if (touch.order, touch.writes) <= (other.order, other.writes) else (other, touch)


class _Finder:
    def __init__(self, shared: set[str]) -> None:
        self.shared, self.order = shared, 0

    def touches(self, items: Sequence[Item], loops: tuple[Loop, ...], condition: object) -> Iterator[list[_Touch]]:
        """What each command touches, in the order written."""
        for item in items:
            if isinstance(item, Loop):
                yield from self.touches(item.body, (*loops, item), condition if bounds(item.rounds)[0] > 0 else item)
            elif isinstance(item, Branch):
                yield from self.touches(item.if_true, loops, (item, True))
                yield from self.touches(item.if_false, loops, (item, False))
            elif isinstance(item, Command):
                self.order += 1
                lane = _Lane(item.queue, item.cores, condition)
                accesses: list[tuple[Access, bool]] = [(access, False) for access in item.reads]
                yield [
                    _Touch(self.order, item, lane, loops, b, b.address, end, access.rotate, writes, self._is_shared(b))
                    for access, writes in accesses + [(access, True) for access in item.writes]
                    if (b := access.buffer) is not None and (end := b.end) > b.address
                ]

    def _is_shared(self, buffer: Buffer) -> bool:
        return buffer.memory in self.shared or buffer.core is not None
