"""A run's commands over time, as a Chrome trace that Perfetto opens."""

from __future__ import annotations

import fnmatch
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from simaccel.analysis.memory import bytes_covered
from simaccel.errors import SimaccelError
from simaccel.files import StrPath, atomic_write
from simaccel.hardware import costs
from simaccel.program.commands import DRAM, Buffer, Command, Program

if TYPE_CHECKING:
    from simaccel.hardware import Hardware
    from simaccel.timing.result import Runs, Timing

FORMAT_VERSION = 1
_BATCH = 10_000  # runs that are turned into text at a time
_MOST_SAMPLES = 20_000  # of the bandwidth counter


def write_timeline(path: StrPath, program: Program, hw: Hardware, timing: Timing, layers: Sequence[str] = ()) -> None:
    """`timing` must have kept its runs. `layers` are names, which may hold `*`; with none, all are written."""
    assert timing.runs is not None
    commands = program.commands()
    chosen = chosen_layers(program, layers)
    wanted = np.array([not layers or (c.layer is not None and c.layer.name in chosen) for c in commands], bool)
    about = {"simaccel_timeline": FORMAT_VERSION, "workload": program.name, "config": hw.name, "notes": timing.notes}
    timeline = _Timeline(commands, hw, timing.runs, wanted)
    with atomic_write(path) as file:
        file.write(f'{{"displayTimeUnit":"ns","otherData":{json.dumps(about)},"traceEvents":[\n')
        file.write(_metadata("process_name", 0, 0, name="memory"))
        for events in (timeline.lanes(), timeline.slices(), timeline.counters()):
            file.writelines(f",\n{event}" for event in events)
        file.write("\n]}\n")


def chosen_layers(program: Program, patterns: Sequence[str]) -> set[str]:
    names, chosen = [layer.name for layer in program.layers()], set()
    for pattern in patterns:
        if not (found := [pattern] if pattern in names else fnmatch.filter(names, pattern)):
            raise SimaccelError(f"no layer is named {pattern!r}; the first are {', '.join(names[:5])}")
        chosen.update(found)
    return chosen


def scratchpad_use(commands: Sequence[Command], runs: Runs) -> dict[str, list[tuple[int, int]]]:
    """By scratchpad, (cycle, bytes in use from then on). A buffer is in use from its first command to its last."""
    first, last = np.full(len(commands), np.iinfo(np.int64).max), np.full(len(commands), -1)
    np.minimum.at(first, runs.command[~runs.empty], runs.start[~runs.empty])
    np.maximum.at(last, runs.command[~runs.empty], runs.end[~runs.empty])
    lives: dict[Buffer, tuple[int, int]] = {}
    for command, start, end in zip(commands, first.tolist(), last.tolist()):
        for buffer in (access.buffer for access in command.operands if end > start):
            if buffer is not None and buffer.memory != DRAM:
                born, dead = lives.get(buffer, (start, end))
                lives[buffer] = min(born, start), max(dead, end)
    changes: dict[str, dict[int, set[Buffer]]] = defaultdict(lambda: defaultdict(set))
    for buffer, life in lives.items():
        for cycle in life:
            changes[buffer.memory][cycle].add(buffer)
    use: dict[str, list[tuple[int, int]]] = {memory: [] for memory in changes}
    for memory, by_cycle in changes.items():
        live: set[Buffer] = set()
        for cycle in sorted(by_cycle):
            live ^= by_cycle[cycle]
            use[memory].append((cycle, bytes_covered(live)))
    return use


def _metadata(kind: str, process: int, thread: int, **arguments: Any) -> str:
    return json.dumps({"ph": "M", "name": kind, "pid": process, "tid": thread, "args": arguments})


def _title(command: Command) -> str:
    """Less its closing quote, so that the tile can follow."""
    moved = [access.buffer.name for access in command.operands if access.buffer and access.buffer.memory == DRAM]
    what = command.name or " ".join([command.queue if command.kind == "copy" else command.kind, *moved[:1]])
    return json.dumps(f"{command.layer.name}: {what}" if command.layer else what)[:-1]


class _Timeline:
    """A core is a process and an engine a thread. Process 0 has the counters."""

    def __init__(self, commands: list[Command], hw: Hardware, runs: Runs, wanted: np.ndarray) -> None:
        self._commands, self._hw, self._runs = commands, hw, runs
        self._shown = wanted[runs.command] & ~runs.empty
        self._queues = list(dict.fromkeys(["load", "matrix", "vector", *hw.units, "store"]))
        queue = np.array([self._queues.index(command.queue) for command in commands], np.int64)
        self._lane = 1 + runs.core.astype(np.int64) * len(self._queues) + queue[runs.command]

    def _nanoseconds(self, cycles: Any) -> Any:
        """Whole ones, as Perfetto keeps them, so that slices which touch do not come to overlap."""
        return np.rint(cycles * (1e9 / self._hw.clock))

    def lanes(self) -> Iterator[str]:
        for lane in np.unique(self._lane[self._shown]).tolist():
            core, queue = divmod(lane - 1, len(self._queues))
            yield _metadata("process_name", core + 1, lane, name=f"core {core}")
            yield _metadata("thread_name", core + 1, lane, name=self._queues[queue])
            yield _metadata("thread_sort_index", core + 1, lane, sort_index=queue)

    def slices(self) -> Iterator[str]:
        """Each run while it holds its engine, and an arrow from the run on another engine that it waited for last."""
        runs, lane = self._runs, self._lane
        titles = [_title(command) for command in self._commands]
        tiles: dict[tuple[int, int], float] = defaultdict(float)
        for first in range(0, len(lane), _BATCH):
            run = first + np.flatnonzero(self._shown[first : first + _BATCH])
            cause = runs.cause[run]
            while (through := (cause >= 0) & runs.empty[cause]).any():
                cause[through] = runs.cause[cause[through]]
            start, released = self._nanoseconds(runs.start[run]), self._nanoseconds(runs.released[run])
            linked = (cause >= 0) & self._shown[cause] & (lane[cause] != lane[run])
            places = zip(
                *(column.tolist() for column in (run, runs.core[run], lane[run], start / 1e3, (released - start) / 1e3))
            )
            facts = zip(
                *(column[run].tolist() for column in (runs.command, runs.start, runs.end, runs.dram_bytes, runs.weight))
            )
            arrows = zip(
                *(
                    c.tolist()
                    for c in (linked, runs.core[cause], lane[cause], self._nanoseconds(runs.start[cause]) / 1e3)
                )
            )
            for (number, core, own, time, length), (command, begins, ends, moved, weight), arrow in zip(
                places, facts, arrows
            ):
                tile, tiles[command, core] = tiles[command, core], tiles[command, core] + weight
                here = f'"pid":{core + 1},"tid":{own},"ts":{time}'
                extras = f',"dram_bytes":{moved}' * bool(moved) + f',"stands_for":{weight:g}' * (weight != 1)
                yield (
                    f'{{"ph":"X","name":{titles[command]}, tile {tile:.0f}","cat":"{self._commands[command].kind}",'
                    f'{here},"dur":{length},"args":{{"start_cycle":{begins},"done_cycle":{ends}{extras}}}}}'
                )
                if arrow[0]:
                    flow = f'"name":"wait","cat":"wait","id":{number}'
                    yield f'{{"ph":"s",{flow},"pid":{arrow[1] + 1},"tid":{arrow[2]},"ts":{arrow[3]}}}'
                    yield f'{{"ph":"f","bp":"e",{flow},{here}}}'

    def counters(self) -> Iterator[str]:
        """Of the whole chip, over the time that the slices span."""
        if not self._shown.any():
            return
        first, last = int(self._runs.start[self._shown].min()), int(self._runs.end[self._shown].max())
        series = {("DRAM bandwidth", "GB/s"): self._bandwidth(first, last)}
        for memory, use in scratchpad_use(self._commands, self._runs).items():
            before = [level for cycle, level in use if cycle <= first][-1:] or [0]
            series[f"{memory} in use", "bytes"] = [(first, before[0]), *(s for s in use if first < s[0] <= last)]
        for (name, unit), samples in series.items():
            for cycle, level in samples:
                time = self._nanoseconds(cycle) / 1e3
                yield json.dumps({"ph": "C", "name": name, "pid": 0, "ts": time, "args": {unit: level}})

    def _bandwidth(self, first: int, last: int) -> Sequence[tuple[int, float]]:
        """Each transfer's bytes are spread evenly over its slice. What exceeds the DRAM's peak then moves later."""
        runs = self._runs
        moves = np.flatnonzero(runs.dram_bytes)
        start, stop = runs.start[moves], np.maximum(runs.released[moves], runs.start[moves] + 1)
        rate = runs.dram_bytes[moves] * runs.weight[moves] / (stop - start)
        cycles, place = np.unique(np.concatenate([start, stop, runs.end[moves], [first, last]]), return_inverse=True)
        level = np.cumsum(np.bincount(place[: 2 * len(moves)], np.concatenate([rate, -rate]), len(cycles)))
        moved = np.concatenate([[0], np.cumsum(level[:-1] * np.diff(cycles))])
        if np.isfinite(peak := costs.dram_bandwidth(self._hw)):
            moved = peak * cycles + np.minimum.accumulate(moved - peak * cycles)
        inside = np.flatnonzero((first <= cycles) & (cycles <= last))
        kept = np.unique(np.append(inside[:: 1 + len(inside) // _MOST_SAMPLES], inside[-1]))
        mean = np.diff(moved[kept]) / np.diff(cycles[kept]) * self._hw.clock / 1e9
        return list(zip(cycles[kept].tolist(), [*np.abs(mean.round(6)).tolist(), 0.0]))
