"""Ranks candidate tilings: each one's best loop order, staying tiles and buffer depths, by estimated cycles."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from simaccel.compiler import pipeline as p
from simaccel.jit import callee, keep_loops_rolled, kernel
from simaccel.limits import MAX_WAIT_DISTANCE

# What `choose` gives for each candidate, before the bytes of each scratchpad.
SCORE, CYCLES, MEMORY, ORDER, STAYS, DEPTHS, FOOTPRINT = range(7)

# Among tilings that are nearly as fast, prefer fewer commands and less traffic. These are the prices, as parts of the
# cycles for each doubling of the commands, and of the time that DRAM is busy.
_COMMAND_PRICE, _TRAFFIC_PRICE = 0.004, 0.03
FORBIDDEN = 1e6  # on the score of a tiling that reads an operand again where it must not
_HOPELESS = 1.04  # times the best score so far: a candidate that cannot get under this is not looked into


class Options(NamedTuple):
    """What may be chosen for any tile sizes, and under which limits."""

    summed: np.ndarray
    orders: np.ndarray
    stays: np.ndarray  # a bit for each group
    depths: np.ndarray  # the last is the deepest
    capacity: np.ndarray
    serial: bool
    read_once: bool


@kernel(_nrt=False)
def placement(order: np.ndarray, trips: np.ndarray, reach: int) -> tuple[int, int, int, int]:
    """Where a stage sits: the position of its loop (or -1), and how often that is reached. Then, if an outer loop
    would load the same tiles again, how many tiles that is, and that loop's axes as bits."""
    keep_loops_rolled()
    level, count, slots, again, done = -1, 1, 1, 0, False
    for position in range(len(order) - 1, -1, -1):
        axis = order[position]
        relevant = (reach >> axis) & 1 == 1
        if trips[axis] == 1 or (level < 0 and not relevant):
            continue
        level, count = max(level, position), count * trips[axis]
        done = done or (relevant and again != 0)
        if relevant and not done:
            slots *= trips[axis]
        elif not done:
            again |= 1 << axis
    return level, count, slots, again


@callee
def _share_among_cores(
    stages: np.ndarray, price: np.ndarray, run: np.ndarray, tiles: np.ndarray, splits: np.ndarray, trips: np.ndarray
) -> None:
    """All cores make a transfer at once, so each lasts as long as the far memory takes over all the distinct ones."""
    keep_loops_rolled()
    for s in range(len(stages)):
        far = price[s, p.FAR]
        for axis in range(len(trips)):
            if (stages[s, p.OWN] >> axis) & 1:
                far *= tiles[axis] / trips[axis]
            elif not stages[s, p.MULTICAST]:
                far *= splits[axis]
        run[s, p.TIME] = max(price[s, p.MEAN], far)
        run[s, p.FIRST] = run[s, p.TIME] * price[s, p.FULL] / max(price[s, p.MEAN], 1e-9)
        run[s, p.DRAM], run[s, p.NEAR] = (0.0, far) if stages[s, p.ON_CHIP] else (far, 0.0)


@callee
def _totals(stages: np.ndarray, price: np.ndarray, run: np.ndarray, pace: np.ndarray, stays: int) -> tuple[float, bool]:
    """Sets the times of shared resources. Gives the commands of one core, and whether anything is read twice."""
    keep_loops_rolled()
    dram = near = channels = issue = commands = idle = delay = engine = 0.0
    rereads = False
    for s in range(len(stages)):
        kept = stages[s, p.CAN_STAY] and (stays >> stages[s, p.GROUP]) & 1
        run[s, p.SHARE] = 1 / run[s, p.PASSES] if kept else 1.0
        runs = run[s, p.COUNT] * run[s, p.SHARE]
        dram, near = dram + runs * run[s, p.DRAM], near + runs * run[s, p.NEAR]
        channels, issue = channels + runs * price[s, p.CHANNELS], issue + runs * price[s, p.ISSUE]
        commands, engine = commands + run[s, p.COUNT], max(engine, runs * price[s, p.MEAN])
        if stages[s, p.ENGINE] > p.STORE:
            idle += price[s, p.MEAN] + price[s, p.DELAY]
            continue
        delay = max(delay, price[s, p.DELAY])
        if stages[s, p.ENGINE] == p.STORE:
            idle -= run[s, p.TIME] * (pace[p.ROUNDS] > 1)
        elif not stages[s, p.ON_CHIP]:
            rereads = rereads or price[s, p.OVERLAPS] > 0 or (run[s, p.PASSES] > 1 and not kept)
    # Memory stands idle while the last tile is computed, unless an earlier one is being stored.
    bound = max(dram, near, channels, issue) + max(idle, 0.0)
    for port in range(p.PORTS, price.shape[1]):
        busy = 0.0
        for s in range(len(stages)):
            busy += run[s, p.COUNT] * run[s, p.SHARE] * price[s, port]
        bound = max(bound, busy)
    pace[p.BOUND] = pace[p.LEAST] = max(bound + 2 * delay, engine)
    pace[p.MEMORY] = dram
    return commands, rereads


@callee
def _buffer(
    stages: np.ndarray, price: np.ndarray, run: np.ndarray, rounds: float, depths: np.ndarray, used: np.ndarray
) -> None:
    keep_loops_rolled()
    for pad in range(len(used)):
        used[pad] = 0.0
    for s in range(len(stages)):
        looped = (rounds if stages[s, p.SUMS] else run[s, p.COUNT]) > 1 and stages[s, p.GROUP] >= 0
        run[s, p.DEPTH] = run[s, p.SLOTS] if run[s, p.SHARE] < 1 else depths[stages[s, p.GROUP]] if looped else 1
        used[stages[s, p.PAD]] += price[s, p.BYTES] * run[s, p.DEPTH]


@callee
def _fits(used: np.ndarray, capacity: np.ndarray) -> bool:
    excess = 0.0
    for pad in range(len(used)):
        excess = max(excess, used[pad] - capacity[pad])
    return excess == 0


@kernel(_nrt=False)
def _choose(
    stages: np.ndarray,
    prices: np.ndarray,
    tiles: np.ndarray,
    splits: np.ndarray,
    uneven: np.ndarray,
    options: Options,
    best: np.ndarray,
    run: np.ndarray,
    pace: np.ndarray,
    trips: np.ndarray,
    used: np.ndarray,
    prune: bool,
) -> None:
    keep_loops_rolled()
    leader = math.inf
    for candidate in range(len(best)):
        price, own, cores = prices[candidate], best[candidate], 1
        pace[p.STEPS], pace[p.ROUNDS], pace[p.UNEVEN] = 1, 1, uneven[candidate]
        for axis in range(len(trips)):
            trips[axis] = (tiles[axis, candidate] + splits[axis, candidate] - 1) // splits[axis, candidate]
            cores *= splits[axis, candidate]
            pace[p.UNEVEN] += 1 - tiles[axis, candidate] / (trips[axis] * splits[axis, candidate])  # cores left idle
            pace[p.STEPS] *= trips[axis]
            pace[p.ROUNDS] *= 1 if options.summed[axis] else trips[axis]
        _share_among_cores(stages, price, run, tiles[:, candidate], splits[:, candidate], trips)
        for order in range(len(options.orders)):
            can_stay = too_many = 0
            for s in range(len(stages)):
                _, run[s, p.COUNT], run[s, p.SLOTS], again = placement(options.orders[order], trips, stages[s, p.REACH])
                run[s, p.PASSES] = 1
                for axis in range(len(trips)):
                    run[s, p.PASSES] *= trips[axis] if (again >> axis) & 1 else 1
                if stages[s, p.CAN_STAY] and again:
                    can_stay |= 1 << stages[s, p.GROUP]
                    too_many |= (run[s, p.SLOTS] > MAX_WAIT_DISTANCE) << stages[s, p.GROUP]
            for stay in range(len(options.stays)):
                if options.stays[stay] & (~can_stay | too_many) and len(options.stays) > 1:
                    continue
                commands, rereads = _totals(stages, price, run, pace, options.stays[stay])
                factor = 1 + _COMMAND_PRICE * math.log2(commands * cores)
                factor *= FORBIDDEN if options.read_once and rereads else 1.0
                toll = _TRAFFIC_PRICE * pace[p.MEMORY]
                # The shallowest buffers show whether any fit, and the deepest how fast any can be.
                for trial in range(-2, len(options.depths)):
                    depth = trial if trial >= 0 else 0 if trial == -2 else len(options.depths) - 1
                    if pace[p.LEAST] * factor + toll >= min(own[SCORE], leader * _HOPELESS):
                        break
                    _buffer(stages, price, run, pace[p.ROUNDS], options.depths[depth], used)
                    fits = _fits(used, options.capacity)
                    if trial == -2 and not fits:
                        break
                    if trial == -2 or (trial >= 0 and not fits):
                        continue
                    cycles = p.estimate(stages, price, run, pace, options.serial)
                    if trial == -1:
                        pace[p.LEAST] = cycles
                    elif cycles * factor + toll < own[SCORE] * (1 - 1e-4):
                        own[SCORE], own[CYCLES], own[MEMORY] = cycles * factor + toll, cycles, pace[p.MEMORY]
                        own[ORDER], own[STAYS], own[DEPTHS] = order, stay, depth
                        for pad in range(len(used)):
                            own[FOOTPRINT + pad] = used[pad]
                        leader = min(leader, own[SCORE]) if prune else leader


def choose(
    stages: np.ndarray,
    prices: np.ndarray,
    tiles: np.ndarray,
    splits: np.ndarray,
    uneven: np.ndarray,
    options: Options,
    prune: bool,
) -> np.ndarray:
    """For each candidate, the best options that fit. Its score is infinite if none does, or if it is pruned."""
    pads = len(options.capacity)
    best = np.full((tiles.shape[1], FOOTPRINT + pads), math.inf)
    room = np.empty((len(stages), p.DEPTH + 1)), np.empty(p.LEAST + 1), np.empty(len(tiles), np.int64), np.empty(pads)
    _choose(stages, prices, tiles, splits, uneven, options, best, *room, prune)
    return best
