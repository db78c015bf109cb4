"""Cuts a chunk into steps, and a nest's step into shares that threads can run with no word between them.

A share is a stretch of the nest's tiles of results, with every run that leads to them. It has its own copy of the tile
buffers, so no tile passes between processors' caches. An operand that several shares need is loaded by each.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from simaccel.functional.native import at, helper, stack
from simaccel.jit import keep_loops_rolled, kernel
from simaccel.program import tables as t
from simaccel.program.tables import Columns, Tables
from simaccel.program.walker import Chunk

MOST_SHARES = 8  # a bit for each in a byte
# Columns of a step: its runs, how many shares it has, how many are done, whether one failed, and each one's claim.
FIRST, END, SHARES, DONE, FAILED, CLAIMS = range(6)
STEP_COLUMNS = 16

# Rough host times, in nanoseconds. They decide only how work is shared out.
_ELEMENT = {"copy": 0.15, "fill": 0.1, "gather": 0.2, "scatter": 0.2, "matmul": 0.012, "vector": 0.25, "custom": 2.0}
_RUN, _WALK = 150, 130  # for a run: to call its kernel, and to work out its addresses and shares
LEAST_SHARE = 10_000


class Nests(NamedTuple):
    """What the commands' `nest`s promise, by column."""

    of_command: np.ndarray  # a number, or -1
    element: np.ndarray  # by command: nanoseconds for each point of its shape
    first_slot: np.ndarray  # by buffer: its first among its nest's tiles' slots, or -1. The last entry is a position's
    needed: np.ndarray  # [slot, core]: room for the shares that are yet to read what the slot holds


def number_nests(tables: Tables) -> Nests:
    numbers = {None: -1} | {nest: n for n, nest in enumerate({c.nest for c in tables.commands} - {None})}
    first_slot, most = [-1] * (len(tables.buffers) + 1), 0
    for nest in filter(None, numbers):
        slots = 0
        for tile in filter(tables.number.__contains__, nest.tiles):
            first_slot[tables.number[tile]], slots = slots, slots + tile.depth
        most = max(most, slots)
    return Nests(
        np.array([numbers[command.nest] for command in tables.commands], np.int64),
        np.array([_ELEMENT.get(kind, 0.0) for kind in t.KINDS])[tables.columns.command[:, t.KIND]],
        np.array(first_slot, np.int64),
        np.zeros((most, tables.cores), np.uint8),
    )


@helper
def nanoseconds(nests: Nests, chunk: Chunk, run: int) -> int:
    """0 only for an empty run."""
    points = 1.0
    for axis in range(chunk.shape.shape[1]):
        points *= chunk.shape[run, axis]
    return int(points * nests.element[chunk.command[run]]) + _RUN * (points > 0)


@helper
def _slot(columns: Columns, nests: Nests, chunk: Chunk, run: int, operand: int) -> tuple[int, bool]:
    """The slot that an operand lies in, or -1 if it is no tile, and whether it begins where the slot does."""
    place = columns.operand[chunk.command[run], operand]
    first = nests.first_slot[place[t.BUFFER]]
    if first < 0:
        return -1, True
    slot, offset = divmod(chunk.address[run, operand] - place[t.START], place[t.SLOT_BITS])
    return first + slot, offset == 0


@kernel(_nrt=False)
def share_out(
    columns: Columns,
    nests: Nests,
    chunk: Chunk,
    is_cut: bool,
    walks_on: bool,
    threads: int,
    least: int,
    steps: np.ndarray,
    sharers: np.ndarray,
    middles: np.ndarray,
) -> int:
    """Fills in `steps`, and for each run the `sharers` that make it, as bits. Returns how many steps there are.

    If the chunk `is_cut` inside a nest, all shares leave their tiles as program order would, ready for the rest.
    If thread 0 `walks_on` to the next chunk before it joins in, the first shares that fall to it are smaller.
    """
    keep_loops_rolled()
    needed, cores, runs = nests.needed, nests.needed.shape[1], len(chunk.command)
    # By core: the work so far, that before its tile of results in hand and at its last write, that write, its share.
    work, before, written = at(stack(cores), np.int64), at(stack(cores), np.int64), at(stack(cores), np.int64)
    latest, owner = at(stack(cores), np.int64), at(stack(cores), np.int64)
    first, count, lag = 0, 0, walks_on * runs * _WALK
    while first < runs:
        nest, end = nests.of_command[chunk.command[first]], first
        for core in range(cores):
            work[core], written[core], latest[core] = 0, 0, -1
        while end < runs and nests.of_command[chunk.command[end]] == nest:
            run, end, core, row = end, end + 1, chunk.core[end], columns.command[chunk.command[end]]
            length = nanoseconds(nests, chunk, run) if nest >= 0 else 0
            work[core], sharers[run], middles[run] = work[core] + length, 1, -1 if length else -2
            target, last = row[t.READS], latest[core]
            if length and nests.first_slot[columns.operand[chunk.command[run], target, t.BUFFER]] < 0:
                goes_on = last >= 0 and (
                    chunk.address[run, target] == chunk.address[last, columns.command[chunk.command[last], t.READS]]
                    or (row[t.KIND] == t.COPY and not _slot(columns, nests, chunk, run, 0)[1])
                )
                if goes_on:
                    middles[last] = -1
                else:
                    before[core] = written[core]
                written[core], latest[core], middles[run] = work[core], run, (before[core] + work[core]) // 2
        total = 0
        for core in range(cores):
            before[core], total = total, total + work[core]
        goes_on = is_cut and end == runs and nest >= 0
        shares = threads if goes_on else max(min(threads, total // least), 1)
        if shares > 1 or not count or steps[count - 1, SHARES] > 1:
            for column in range(STEP_COLUMNS):
                steps[count, column] = 0
            steps[count, FIRST], steps[count, SHARES], count = first, shares, count + 1
        steps[count - 1, END] = end
        if shares > 1:
            for slot in range(len(needed)):
                for core in range(cores):
                    needed[slot, core] = 255 * goes_on
            late = min(lag, total // (shares - 1))
            lag -= late
            for run in range(end - 1, first - 1, -1):
                if middles[run] == -2:
                    continue
                core, row = chunk.core[run], columns.command[chunk.command[run]]
                if middles[run] >= 0:
                    owner[core] = min((late + before[core] + middles[run]) * shares // (late + total), shares - 1)
                slot, is_whole = _slot(columns, nests, chunk, run, row[t.READS])
                own = 1 << owner[core] if slot < 0 else max(needed[slot, core], 1)
                if slot >= 0:
                    begins = is_whole and (row[t.KIND] == t.COPY or not chunk.flag[run])
                    needed[slot, core] = 0 if begins else own
                for operand in range(row[t.READS]):
                    slot = _slot(columns, nests, chunk, run, operand)[0]
                    if slot >= 0:
                        needed[slot, core] |= own
                sharers[run] = own
        first = end
    return count
