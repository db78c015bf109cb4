"""Estimates how a plan's stages overlap: the cycles of each candidate tiling, in its best order and buffering."""

from __future__ import annotations

import math

import numpy as np

from simaccel.compiler.plan import OTHERS, RESULT, A, B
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
_COUNT, _SHARE, _SLOTS, _TIME, _FIRST, _DRAM, _ACTIVE, _DEPTH = range(8)
# What `choose` gives for each candidate, before the bytes of each scratchpad.
SCORE, CYCLES, ORDER, STAYS, DEPTHS, FOOTPRINT = range(6)

# Among tilings that are nearly as fast, prefer fewer commands and less traffic. These are the prices, as parts of the
# cycles for each doubling of the commands, and of the time that memory is busy.
_COMMAND_PRICE, _TRAFFIC_PRICE = 0.004, 0.03
# Of the lesser of memory's and compute's time, the parts that fail to overlap with two slots: for each whole tile by
# which last tiles fall short, and when the two times are equal.
_UNEVEN, _CLOSE = 0.3, 0.03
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
def _stalls(stages: np.ndarray, run: np.ndarray, pace: np.ndarray, steps: float, rounds: float) -> float:
    """Loads of outer loops queue behind the inner ones, and hold the steps up unless the queue has run far ahead."""
    step, slack, delay, drain, epilogue = pace[0], pace[1], pace[2], pace[3], pace[4]
    stalls = 0.0
    for s in range(len(stages)):
        count = run[s, _COUNT]
        if stages[s, ENGINE] == LOAD and count < steps:
            together = 1e-9
            for other in range(len(stages)):
                if stages[other, ENGINE] == LOAD and run[other, _COUNT] == count:
                    together += run[other, _TIME]
            period = step * steps / count
            ahead = (run[s, _DEPTH] - 1) * period - delay - drain
            if stages[s, LATE]:
                ahead += period - epilogue if count == rounds else -epilogue
            stall = max(together - min(ahead, slack), 0.0) * run[s, _TIME] / together
            stalls += stall * max(count * run[s, _SHARE] - 1, 0.0)
    return stalls


@kernel
def _cycles(
    stages: np.ndarray,
    price: np.ndarray,
    run: np.ndarray,
    pace: np.ndarray,
    steps: float,
    rounds: float,
    serial: bool,
    shared: float,
    memory: float,
    uneven: float,
) -> float:
    """The time of the pipeline. A step is one pass of the innermost loop, and a round gives one tile of results."""
    matrix = vector = chain = epilogue = store = store_far = store_delay = delay = first = late_loads = 0.0
    sum_depth = result_depth = math.inf
    for s in range(len(stages)):
        engine, time = stages[s, ENGINE], run[s, _TIME]
        if engine == LOAD:
            delay = max(delay, price[s, DELAY])
            first += 0.0 if stages[s, LATE] else run[s, _FIRST]
            late_loads += time if stages[s, LATE] else 0.0
        elif engine == STORE:
            store_delay = price[s, DELAY]
            store, store_far = time * run[s, _COUNT] / rounds, run[s, _DRAM] * run[s, _COUNT] / rounds
        else:
            epilogue += time + price[s, DELAY] if stages[s, LATE] else 0.0
            chain += 0.0 if stages[s, LATE] else time + price[s, DELAY]
            matrix += time * run[s, _COUNT] / steps if engine == MATRIX else 0.0
            vector += 0.0 if engine == MATRIX else time * run[s, _COUNT] / steps
        if stages[s, GROUP] == RESULT:
            sum_depth, result_depth = (run[s, _DEPTH], math.inf) if stages[s, SUMS] else (sum_depth, run[s, _DEPTH])
    inner, compute = steps / rounds, chain if serial else max(matrix, vector)

    # Tiles that stay are loaded in a part of the steps only, so steps come in four kinds, each with its own pace.
    share_a = share_b = 1.0
    for s in range(len(stages)):
        if stages[s, ENGINE] == LOAD and run[s, _COUNT] == steps:
            share_a = min(share_a, run[s, _SHARE]) if stages[s, GROUP] == A else share_a
            share_b = min(share_b, run[s, _SHARE]) if stages[s, GROUP] == B else share_b
    step = slack = period = 0.0
    for kind in range(4):
        weight = (1 - share_a if kind & 1 else share_a) * (1 - share_b if kind & 2 else share_b)
        if weight == 0:
            continue
        queue = far = 0.0
        for s in range(len(stages)):
            group, kept = stages[s, GROUP], run[s, _SHARE] < 1
            idle = kept and ((group == A and kind & 1) or (group == B and kind & 2))
            active = stages[s, ENGINE] == LOAD and run[s, _COUNT] == steps and not idle
            run[s, _ACTIVE] = (run[s, _SHARE] if group == OTHERS else 1.0) if active else 0.0
            queue, far = queue + run[s, _TIME] * run[s, _ACTIVE], far + run[s, _DRAM] * run[s, _ACTIVE]
        # A slot is free again once its tile has arrived and been used, and a store that starts with it slows its load.
        turn, ahead = 0.0, 1e9
        for s in range(len(stages)):
            if run[s, _ACTIVE]:
                own = own_far = 0.0
                for other in range(len(stages)):
                    if run[other, _DEPTH] <= run[s, _DEPTH]:
                        own += run[other, _TIME] * run[other, _ACTIVE]
                        own_far += run[other, _DRAM] * run[other, _ACTIVE]
                own += delay + min(store_far / inner, own_far) + (epilogue if stages[s, LATE] else chain)
                turn = max(turn, (own if compute else own + store + store_delay) / run[s, _DEPTH])
                ahead = min(ahead, run[s, _DEPTH])
            elif stages[s, ENGINE] > STORE and stages[s, GROUP] >= 0 and not (stages[s, LATE] or stages[s, SUMS]):
                if stages[s, GROUP] != RESULT or inner > 1:
                    turn = max(turn, chain / run[s, _DEPTH])
        own_step = max(compute, queue, turn)
        spare = max(ahead * own_step - queue - delay - chain, 0.0) if queue else math.inf
        # A store takes half of the DRAM from the loads while it lasts.
        robbed = store_far * min(max(2 - own_step / far, 0.0), 1.0) - spare if far and inner > 1 else 0.0
        own_period = max(inner * own_step + max(robbed, 0.0), inner * far + store_far)
        own_period = max(own_period, max(store, inner * queue) + 0.6 * min(store_far, inner * far))
        # With one slot for results, the loads run ahead while it is emptied.
        own_busy = max((inner - 1) * own_step - (ahead - 1) * (own_step - compute), (inner - 1) * compute) + chain
        leaving = store + store_delay + min(store_far, far * min(inner, ahead))
        if result_depth == math.inf:
            own_period = max(own_period, (own_busy + epilogue + leaving) / sum_depth)
        else:
            made = epilogue if sum_depth < math.inf or inner > 1 else chain
            own_period = max(own_period, (own_busy + epilogue) / sum_depth, (made + leaving) / result_depth)
        step, period = step + weight * own_step, period + weight * own_period
        slack = slack or spare

    pace[0], pace[1], pace[2], pace[3], pace[4] = step, slack, delay, chain - compute, epilogue
    stalls = _stalls(stages, run, pace, steps, rounds)
    ending = max(chain, late_loads) + epilogue + store + store_delay
    cycles = first + delay + (rounds - 1) * period + (inner - 1) * step + stalls + ending
    # The averages above hide that memory and compute take turns to wait where tiles are uneven, or buffers shallow.
    shallowest = min(sum_depth, result_depth, 3.5)
    for s in range(len(stages)):
        if stages[s, ENGINE] == LOAD and run[s, _COUNT] > 1 and run[s, _SHARE] == 1 and not stages[s, LATE]:
            shallowest = min(shallowest, run[s, _DEPTH])
    lesser, greater = min(compute * steps, memory), max(compute * steps, memory, 1.0)
    return max(cycles, shared) + lesser * (_UNEVEN * uneven + _CLOSE * lesser / greater) / max(shallowest - 1, 1.0)


@kernel
def choose(
    stages: np.ndarray,
    prices: np.ndarray,
    tiles: np.ndarray,
    splits: np.ndarray,
    uneven: np.ndarray,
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
    pace = np.empty(5)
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
            run[s, _DRAM] = 0.0 if stages[s, ON_CHIP] else price[s, FAR] * readers[s]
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
                    cycles = _cycles(stages, price, run, pace, steps, rounds, serial, shared, dram, uneven[candidate])
                    score = cycles * factor + _TRAFFIC_PRICE * dram
                    if score < best[candidate, SCORE] * (1 - 1e-4):
                        best[candidate, SCORE], best[candidate, CYCLES] = score, cycles
                        best[candidate, ORDER], best[candidate, STAYS], best[candidate, DEPTHS] = order, stay, depth
                        for pad in range(pads):
                            best[candidate, FOOTPRINT + pad] = used[pad]
    return best
