"""Gets a chunk ready for the machine. Runs that are alike but for their addresses are costed once."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from simaccel.jit import kernel
from simaccel.program import tables as t
from simaccel.program.walker import Chunk
from simaccel.timing.demands import Demand, Demands
from simaccel.timing.dram import ADDRESS
from simaccel.timing.fabric import ASK, END, ISSUED, LAST, NEVER, NEXT, READY, SLOWED, UNSTOPPABLE, Fabric

_PROBES = 24  # how many earlier forms of a command a run is compared with


@dataclass
class Block:
    """A chunk on its way through the machine. Each run's `sort` is its row in `demand`."""

    first: int
    command: np.ndarray
    core: np.ndarray
    engine: np.ndarray
    weight: np.ndarray
    mark: np.ndarray
    sort: np.ndarray
    demand: Demand
    streams: np.ndarray  # for banked DRAM: each run's read and then its write
    unfinished: int = 0  # processes that are not through with it


@kernel(_nrt=False)
def _sort(
    table: np.ndarray,
    unlike: np.ndarray,
    chunk: Chunk,
    sort: np.ndarray,
    models: np.ndarray,
    older: np.ndarray,
    newest: np.ndarray,
) -> int:
    """Finds for each run an earlier `model` of the same shape, taking a command's cores together."""
    row = count = 0
    while row < len(sort):
        command = chunk.command[row]
        cores, is_copy = table[command, t.CORES], table[command, t.KIND] == t.COPY
        found, same = -1 if unlike[command] else newest[command], False
        for _ in range(_PROBES):
            if found < 0:
                break
            same, apart = True, row - models[found]
            for run in range(row, row + cores):
                same &= chunk.flag[run] - is_copy * apart == chunk.flag[run - apart]
                for axis in range(table[command, t.RANK]):
                    same &= chunk.shape[run, axis] == chunk.shape[run - apart, axis]
                    same &= chunk.before[run, axis] == chunk.before[run - apart, axis]
                    same &= chunk.after[run, axis] == chunk.after[run - apart, axis]
            if same:
                break
            found = older[found]
        if not same:
            found, older[count], newest[command], count = count, newest[command], count, count + cores
            for core in range(cores):
                models[found + core] = row + core
        for core in range(cores):
            sort[row + core] = found + core
        row += cores
    return count


def make_block(demands: Demands, chunk: Chunk) -> Block:
    table, rows = demands.tables.columns.command, len(chunk.command)
    sort, models, older = np.empty((3, rows), np.int64)
    models = models[: _sort(table, demands.unlike, chunk, sort, models, older, np.full(len(table), -1))]
    distinct = Chunk._make((0, *(column[models] for column in chunk[1:-2]), *chunk[-2:]))
    is_copy = table[distinct.command, t.KIND] == t.COPY
    distinct.flag[is_copy] += (np.arange(len(models)) - models - chunk.first)[is_copy]
    demand = demands(distinct)
    streams = demand.descriptors
    if demands.banked:
        streams = streams.take(sort, 0)
        moved = (chunk.address >> 3) - (distinct.address >> 3).take(sort, 0)
        streams[:, 0, ADDRESS] += moved[:, 0]
        streams[:, 1, ADDRESS] += np.where(
            table[chunk.command, t.KIND] == t.COPY, moved[:, 1 % len(moved[0])], moved[:, 0]
        )
    engine = chunk.core * len(demands.tables.queues) + table[chunk.command, t.QUEUE]
    weight = chunk.weight.round().astype(np.int64)
    streams = streams.reshape(-1, streams.shape[2])
    command, core, mark = chunk.command.copy(), chunk.core.copy(), chunk.mark.copy()
    return Block(chunk.first, command, core, engine, weight, mark, sort, demand, streams)


@kernel(_nrt=False)
def _write_steps(
    times: np.ndarray,
    asks: np.ndarray,
    first: int,
    oldest: int,
    has_issuer: bool,
    engine: np.ndarray,
    sort: np.ndarray,
    wait_start: np.ndarray,
    wait_on: np.ndarray,
    cursor: np.ndarray,
    steps: np.ndarray,
    last: np.ndarray,
) -> None:
    """Goes backwards, so that a shared read's followers come before their leader, and the last matmul first."""
    slots, follower_count = times.shape[1], 0
    for row in range(len(engine) - 1, -1, -1):
        slot, ask, place = first + row & slots - 1, asks[sort[row]], cursor[engine[row]] - 1
        times[END, slot] = times[ISSUED, slot] = times[READY, slot] = NEVER
        times[ASK, slot], times[SLOWED, slot], times[NEXT, slot] = first + sort[row] & slots - 1, 0, -1
        if ask.priority == UNSTOPPABLE and last[engine[row]]:
            times[NEXT, slot], last[engine[row]] = LAST, False  # or the fabric could fall a whole ring behind
        steps[place] = slot
        if ask.follows:
            steps[place - 1], steps[place - 2], place = (
                ~(slot - ask.follows & slots - 1),
                READY * slots + slot,
                place - 2,
            )
            follower_count += 1
        else:
            other = row
            while follower_count and other + 1 < min(len(engine), row + len(cursor)):
                other += 1
                if asks[sort[other]].follows == other - row:
                    place, follower_count = place - 1, follower_count - 1
                    steps[place] = ~(READY * slots + (first + other & slots - 1))
        for wait in range(wait_start[row], wait_start[row + 1]):
            if wait_on[wait] >= oldest:
                place -= 1
                steps[place] = ~(wait_on[wait] & slots - 1)
        if has_issuer:
            place -= 1
            steps[place] = ~(ISSUED * slots + slot)
        cursor[engine[row]] = place


def enter(block: Block, chunk: Chunk, fabric: Fabric, oldest: int, has_issuer: bool) -> dict[int, list[int]]:
    """Put a block in the fabric's ring, and give each engine's steps. Runs before `oldest` have finished.

    A step is a place in `fabric.times` to begin, or the complement of one to wait for.
    """
    asks, engine = block.demand.asks, block.engine
    slots = block.first + np.arange(len(asks)) & len(fabric.asks) - 1
    fabric.asks[slots], fabric.uses[slots] = asks, block.demand.uses
    follows = asks["follows"]
    extra = 2 * (follows > 0) + np.bincount((np.arange(len(asks)) - follows)[follows > 0], minlength=len(asks))
    ends = np.bincount(engine, np.diff(chunk.wait_start) + (extra + 2)[block.sort]).astype(np.int64).cumsum()
    cursor, steps = ends.copy(), np.empty(ends[-1], np.int64)
    _write_steps(
        fabric.times,
        asks,
        block.first,
        oldest,
        has_issuer,
        engine,
        block.sort,
        chunk.wait_start,
        chunk.wait_on,
        cursor,
        steps,
        np.ones(len(ends), np.bool_),
    )
    return {number: steps[cursor[number] : ends[number]].tolist() for number in np.flatnonzero(cursor < ends).tolist()}
