"""Estimates how a plan's stages overlap: the cycles of each candidate tiling, in its best order and buffering."""

from __future__ import annotations

import math

import numpy as np

from simaccel.compiler.plan import OTHERS, RESULT
from simaccel.jit import kernel
from simaccel.limits import MAX_WAIT_DISTANCE

LOAD, STORE, MATRIX, VECTOR, UNIT = range(5)
# What a stage is. REACH and OWN are sets of axes, as bits: those whose loops it is in, and those that it varies along.
ENGINE, LATE, REACH, OWN, GROUP, PAD, SUMS, ON_CHIP, CAN_STAY, MULTICAST = range(10)
# What one run of it costs: its engine's time for a full tile and on average, the further delay of its result, the time
# of the far memory, of the DMA's channels and of the issuer, its tile's bytes, and whether tiles' halos overlap.
FULL, MEAN, DELAY, FAR, CHANNELS, ISSUE, BYTES, OVERLAPS, PORTS = range(9)
# How it runs under one tiling: times its place is reached, the part of those in which it has work, slots if it stays,
# the time of a run when all cores contend, and how deep its buffer is.
_COUNT, _SHARE, _SLOTS, _TIME, _FIRST, _DEPTH = range(6)
# What `choose` gives for each candidate, before the bytes of each scratchpad.
SCORE, CYCLES, ORDER, STAYS, DEPTHS, FOOTPRINT = range(6)

# Among tilings that are nearly as fast, prefer fewer commands and less traffic. These are the prices, as parts of the
# cycles for each doubling of the commands, and of the time that memory is busy.
_COMMAND_PRICE, _TRAFFIC_PRICE = 0.002, 0.03
_FORBIDDEN = 1e6
MOST_SLOTS = MAX_WAIT_DISTANCE


@kernel
def placement(order: np.ndarray, trips: np.ndarray, reach: int) -> tuple[int, int, int, int]:
    """Where a stage sits: the position of its loop (or -1), and how often that is reached. Then, if an outer loop
    would load the same tiles again, how many tiles that is, and that loop's axes as bits."""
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


@kernel
def _cycles(stages: np.ndarray, price: np.ndarray, run: np.ndarray, steps: float, rounds: float, serial: bool) -> float:
    """The time of the pipeline. A step is one pass of the innermost loop, and a round gives one tile of results."""
    matrix = vector = chain = epilogue = store = store_delay = load_delay = first = late_loads = 0.0
    sum_depth = result_depth = math.inf
    for s in range(len(stages)):
        engine, time, delay = stages[s, ENGINE], run[s, _TIME], price[s, DELAY]
        if engine == LOAD:
            load_delay = max(load_delay, delay)
            if not stages[s, LATE]:
                first += run[s, _FIRST]
        elif engine == STORE:
            store, store_delay = store + time * run[s, _COUNT] / rounds, delay
        else:
            if stages[s, LATE]:
                epilogue += time + delay
            else:
                chain += time + delay
            if engine == MATRIX:
                matrix += time * run[s, _COUNT] / steps
            else:
                vector += time * run[s, _COUNT] / steps
        if stages[s, GROUP] == RESULT:
            sum_depth, result_depth = (run[s, _DEPTH], math.inf) if stages[s, SUMS] else (sum_depth, run[s, _DEPTH])
    compute = chain if serial else max(matrix, vector)

    # Loads of every step. Those of tiles that stay happen in a part of the steps only.
    always = loop = 0.0
    kept_a = kept_b = share_a = share_b = 0.0
    lookahead = math.inf
    for s in range(len(stages)):
        if stages[s, ENGINE] == LOAD and run[s, _COUNT] == steps and steps > 1:
            if run[s, _SHARE] == 1 or stages[s, GROUP] == OTHERS:
                always += run[s, _TIME] * run[s, _SHARE]
            elif stages[s, GROUP] == 0:
                kept_a, share_a = kept_a + run[s, _TIME], run[s, _SHARE]
            else:
                kept_b, share_b = kept_b + run[s, _TIME], run[s, _SHARE]
            # A slot is free again once its tile, and those loaded with it, have been used.
            turn = load_delay + (epilogue if stages[s, LATE] else chain)
            for other in range(len(stages)):
                if (
                    stages[other, ENGINE] == LOAD
                    and run[other, _COUNT] == steps
                    and run[other, _DEPTH] <= run[s, _DEPTH]
                ):
                    turn += run[other, _TIME] * run[other, _SHARE]
            if matrix + vector == 0:
                turn += store * rounds / steps + store_delay
            loop = max(loop, turn / run[s, _DEPTH])
            lookahead = min(lookahead, run[s, _DEPTH])
        elif stages[s, ENGINE] > STORE and stages[s, GROUP] >= 0 and not stages[s, LATE] and not stages[s, SUMS]:
            if stages[s, GROUP] != RESULT or steps > rounds:
                loop = max(loop, chain / run[s, _DEPTH])
    floor = max(compute, loop)
    step = (1 - share_a) * ((1 - share_b) * max(floor, always) + share_b * max(floor, always + kept_b))
    step += share_a * ((1 - share_b) * max(floor, always + kept_a) + share_b * max(floor, always + kept_a + kept_b))
    loads = always + kept_a * share_a + kept_b * share_b
    slack = lookahead * step - loads - load_delay - chain if loads else math.inf

    # Loads of outer loops queue behind those, and stall the steps for as long as the queue has not run ahead.
    stalls = 0.0
    for s in range(len(stages)):
        count = run[s, _COUNT]
        if stages[s, ENGINE] == LOAD and (count < steps or steps == 1):
            together = 0.0
            for other in range(len(stages)):
                if stages[other, ENGINE] == LOAD and run[other, _COUNT] == count:
                    together += run[other, _TIME]
            period = step * steps / count
            own = (run[s, _DEPTH] - 1) * period - load_delay - (chain - compute)
            if stages[s, LATE]:
                own += period - epilogue if count == rounds else -epilogue
                late_loads += run[s, _TIME]
            spare = min(own, max(slack, 0.0) if steps / count < 3 or loads < step else 0.0)
            stall = max(together - spare, 0.0) * run[s, _TIME] / max(together, 1e-9)
            stalls += stall * max(count * run[s, _SHARE] - 1, 0.0)

    inner = steps / rounds
    busy = (inner - 1) * step + chain
    period = max(inner * step + stalls / rounds, store)
    if result_depth == math.inf:
        period = max(period, (busy + epilogue + store + store_delay) / sum_depth)
    else:
        made = epilogue if sum_depth < math.inf or inner > 1 else chain
        period = max(period, (busy + epilogue) / sum_depth, (made + store + store_delay) / result_depth)
    ending = max(chain, late_loads) + epilogue + store + store_delay
    return first + load_delay + (rounds - 1) * period + (inner - 1) * step + stalls / rounds + ending


@kernel
def choose(
    stages: np.ndarray,
    prices: np.ndarray,
    tiles: np.ndarray,
    splits: np.ndarray,
    summed: np.ndarray,
    orders: np.ndarray,
    stays: np.ndarray,
    depths: np.ndarray,
    capacity: np.ndarray,
    serial: bool,
    read_once: bool,
) -> np.ndarray:
    """For each candidate, the best of the `orders`, `stays` and `depths` that fit. Its score is infinite if none does."""
    count, pads = len(stages), len(capacity)
    best = np.full((tiles.shape[1], FOOTPRINT + pads), math.inf)
    trips, run = np.empty(len(summed), np.int64), np.empty((count, _DEPTH + 1))
    passes, readers, used, ports = np.empty(count), np.empty(count), np.empty(pads), np.empty(pads)
    for candidate in range(len(best)):
        price = prices[:, candidate]
        steps = rounds = cores = 1.0
        for axis in range(len(trips)):
            trips[axis] = (tiles[axis, candidate] + splits[axis, candidate] - 1) // splits[axis, candidate]
            steps, cores = steps * trips[axis], cores * splits[axis, candidate]
            rounds *= 1 if summed[axis] else trips[axis]
        for s in range(count):
            readers[s] = 1.0
            for axis in range(len(trips)):
                if (stages[s, OWN] >> axis) & 1:
                    readers[s] *= tiles[axis, candidate] / trips[axis]
                elif not stages[s, MULTICAST]:
                    readers[s] *= splits[axis, candidate]
            run[s, _TIME] = max(price[s, MEAN], price[s, FAR] * readers[s])
            run[s, _FIRST] = run[s, _TIME] * price[s, FULL] / max(price[s, MEAN], 1e-9)
        for order in range(len(orders)):
            can_stay = 0
            for s in range(count):
                _, run[s, _COUNT], run[s, _SLOTS], again = placement(orders[order], trips, stages[s, REACH])
                passes[s] = 1.0
                for axis in range(len(trips)):
                    passes[s] *= trips[axis] if (again >> axis) & 1 else 1
                if stages[s, CAN_STAY] and again and run[s, _SLOTS] <= MOST_SLOTS:
                    can_stay |= 1 << stages[s, GROUP]
            for stay in range(len(stays)):
                if stays[stay] & ~can_stay and len(stays) > 1:
                    continue
                dram = on_chip = channels = issue = commands = idle = delay = 0.0
                rereads = False
                for pad in range(pads):
                    ports[pad] = 0.0
                for s in range(count):
                    kept = stages[s, CAN_STAY] and (stays[stay] >> stages[s, GROUP]) & 1
                    run[s, _SHARE] = 1 / passes[s] if kept else 1.0
                    runs = run[s, _COUNT] * run[s, _SHARE]
                    far = runs * price[s, FAR] * readers[s]
                    dram, on_chip = dram + far * (1 - stages[s, ON_CHIP]), on_chip + far * stages[s, ON_CHIP]
                    channels, issue = channels + runs * price[s, CHANNELS], issue + runs * price[s, ISSUE]
                    commands += run[s, _COUNT] * cores
                    for pad in range(pads):
                        ports[pad] += runs * price[s, PORTS + pad]
                    if stages[s, ENGINE] > STORE:
                        idle += price[s, MEAN] + price[s, DELAY]
                    elif stages[s, ENGINE] == STORE:
                        idle -= run[s, _TIME] * (rounds > 1)
                    elif not stages[s, ON_CHIP]:
                        rereads = rereads or price[s, OVERLAPS] > 0 or (passes[s] > 1 and not kept)
                    delay = max(delay, price[s, DELAY] if stages[s, ENGINE] <= STORE else 0.0)
                shared = max(dram, on_chip, channels, issue)
                shared += max(idle, 0.0) + 2 * delay
                for pad in range(pads):
                    shared = max(shared, ports[pad] + 2 * delay)
                factor = (1 + _COMMAND_PRICE * math.log2(commands)) * (_FORBIDDEN if read_once and rereads else 1.0)
                for depth in range(len(depths)):
                    if shared * factor + _TRAFFIC_PRICE * dram >= best[candidate, SCORE]:
                        break
                    for pad in range(pads):
                        used[pad] = 0.0
                    for s in range(count):
                        looped = (rounds if stages[s, SUMS] else run[s, _COUNT]) > 1 and stages[s, GROUP] >= 0
                        run[s, _DEPTH] = depths[depth, stages[s, GROUP]] if looped else 1
                        if run[s, _SHARE] < 1:
                            run[s, _DEPTH] = run[s, _SLOTS]
                        used[stages[s, PAD]] += price[s, BYTES] * run[s, _DEPTH]
                    fits = True
                    for pad in range(pads):
                        fits = fits and used[pad] <= capacity[pad]
                    if not fits:
                        continue
                    cycles = max(_cycles(stages, price, run, steps, rounds, serial), shared)
                    score = cycles * factor + _TRAFFIC_PRICE * dram
                    if score < best[candidate, SCORE] * (1 - 1e-4):
                        best[candidate, SCORE], best[candidate, CYCLES] = score, cycles
                        best[candidate, ORDER], best[candidate, STAYS], best[candidate, DEPTHS] = order, stay, depth
                        for pad in range(pads):
                            best[candidate, FOOTPRINT + pad] = used[pad]
    return best
