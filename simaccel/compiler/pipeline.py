"""Estimates how a plan's stages overlap: the cycles of one tiling, without simulating it."""

from __future__ import annotations

import math

import numpy as np

from simaccel.compiler.plan import OTHERS, RESULT, A, B
from simaccel.jit import callee, keep_loops_rolled

LOAD, STORE, MATRIX, VECTOR, UNIT = range(5)
# What a stage is. REACH and OWN are sets of axes, as bits: those whose loops it is in, and those that it varies along.
ENGINE, LATE, REACH, OWN, GROUP, PAD, SUMS, ON_CHIP, CAN_STAY, MULTICAST = range(10)
# What one run of it costs: its engine's time for a full tile and on average, the further delay of its result, the time
# of the far memory, of the DMA's channels and of the issuer, its tile's bytes, and whether tiles' halos overlap.
FULL, MEAN, DELAY, FAR, CHANNELS, ISSUE, BYTES, OVERLAPS, PORTS = range(9)
# How it runs under one tiling: the times that its place is reached, and the part of those in which it has work; if it
# stays, its slots and the passes over them; the time of a run when all cores contend, and of the first; the time of
# DRAM and of other far memory for all cores' runs; whether it runs in the step in hand; and its buffer's depth.
COUNT, SHARE, SLOTS, PASSES, TIME, FIRST, DRAM, NEAR, ACTIVE, DEPTH = range(10)
# Of the whole tiling: the passes of the innermost loop, and the tiles of results; by how much last tiles fall short;
# the time of DRAM, of the busiest resource, and the least that any buffering gives.
STEPS, ROUNDS, UNEVEN, MEMORY, BOUND, LEAST = range(6)

# Of the lesser of memory's and compute's time, the parts that fail to overlap with two slots: for each whole tile by
# which last tiles fall short, and when the two times are equal.
_IF_UNEVEN, _IF_EQUAL = 0.3, 0.03


@callee
def _stalls(
    stages: np.ndarray, run: np.ndarray, pace: np.ndarray, step: float, slack: float, delay: float, epilogue: float
) -> float:
    """Loads of outer loops queue behind the inner ones, and hold the steps up unless the queue has run far ahead."""
    keep_loops_rolled()
    steps, rounds, stalls = pace[STEPS], pace[ROUNDS], 0.0
    for s in range(len(stages)):
        count = run[s, COUNT]
        if stages[s, ENGINE] == LOAD and count < steps:
            together = 1e-9
            for other in range(len(stages)):
                if stages[other, ENGINE] == LOAD and run[other, COUNT] == count:
                    together += run[other, TIME]
            period = step * steps / count
            ahead = (run[s, DEPTH] - 1) * period - delay
            if stages[s, LATE]:
                ahead += period - epilogue if count == rounds else -epilogue
            stall = max(together - min(ahead, slack), 0.0) * run[s, TIME] / together
            stalls += stall * max(count * run[s, SHARE] - 1, 0.0)
    return stalls


@callee
def estimate(stages: np.ndarray, price: np.ndarray, run: np.ndarray, pace: np.ndarray, serial: bool) -> float:
    """The time of the pipeline. A step is one pass of the innermost loop, and a round gives one tile of results."""
    keep_loops_rolled()
    steps, rounds, memory = pace[STEPS], pace[ROUNDS], pace[MEMORY]
    matrix = vector = chain = epilogue = store = store_far = store_delay = delay = first = late_loads = 0.0
    sum_depth = result_depth = math.inf
    for s in range(len(stages)):
        engine, time = stages[s, ENGINE], run[s, TIME]
        if engine == LOAD:
            delay = max(delay, price[s, DELAY])
            first += 0.0 if stages[s, LATE] else run[s, FIRST]
            late_loads += time if stages[s, LATE] else 0.0
        elif engine == STORE:
            store_delay = price[s, DELAY]
            store, store_far = time * run[s, COUNT] / rounds, run[s, DRAM] * run[s, COUNT] / rounds
        else:
            epilogue += time + price[s, DELAY] if stages[s, LATE] else 0.0
            chain += 0.0 if stages[s, LATE] else time + price[s, DELAY]
            matrix += time * run[s, COUNT] / steps if engine == MATRIX else 0.0
            vector += 0.0 if engine == MATRIX else time * run[s, COUNT] / steps
        if stages[s, GROUP] == RESULT:
            sum_depth, result_depth = (run[s, DEPTH], math.inf) if stages[s, SUMS] else (sum_depth, run[s, DEPTH])
    inner, compute = steps / rounds, chain if serial else max(matrix, vector)

    # Tiles that stay are loaded in a part of the steps only, so steps come in four kinds, each with its own pace.
    share_a = share_b = 1.0
    for s in range(len(stages)):
        if stages[s, ENGINE] == LOAD and run[s, COUNT] == steps:
            share_a = min(share_a, run[s, SHARE]) if stages[s, GROUP] == A else share_a
            share_b = min(share_b, run[s, SHARE]) if stages[s, GROUP] == B else share_b
    step = slack = period = 0.0
    for kind in range(4):
        weight = (1 - share_a if kind & 1 else share_a) * (1 - share_b if kind & 2 else share_b)
        if weight == 0:
            continue
        queue = far = 0.0
        for s in range(len(stages)):
            group, kept = stages[s, GROUP], run[s, SHARE] < 1
            idle = kept and ((group == A and kind & 1) or (group == B and kind & 2))
            active = stages[s, ENGINE] == LOAD and run[s, COUNT] == steps and not idle
            run[s, ACTIVE] = (run[s, SHARE] if group == OTHERS else 1.0) if active else 0.0
            queue, far = queue + run[s, TIME] * run[s, ACTIVE], far + run[s, DRAM] * run[s, ACTIVE]
        # A slot is free again once its tile has arrived and been used, and a store that starts with it slows its load.
        turn, ahead = 0.0, 1e9
        for s in range(len(stages)):
            if run[s, ACTIVE]:
                own = own_far = 0.0
                for other in range(len(stages)):
                    if run[other, DEPTH] <= run[s, DEPTH]:
                        own += run[other, TIME] * run[other, ACTIVE]
                        own_far += run[other, DRAM] * run[other, ACTIVE]
                own += delay + min(store_far / inner, own_far) + (epilogue if stages[s, LATE] else chain)
                turn = max(turn, (own if compute else own + store + store_delay) / run[s, DEPTH])
                ahead = min(ahead, run[s, DEPTH])
            elif stages[s, ENGINE] > STORE and stages[s, GROUP] >= 0 and not (stages[s, LATE] or stages[s, SUMS]):
                feeds_compute = stages[s, GROUP] != RESULT or inner > 1
                turn = max(turn, chain / run[s, DEPTH] * feeds_compute)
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

    stalls = _stalls(stages, run, pace, step, slack, delay + chain - compute, epilogue)
    ending = max(chain, late_loads) + epilogue + store + store_delay
    cycles = first + delay + (rounds - 1) * period + (inner - 1) * step + stalls + ending
    # The averages above hide that memory and compute take turns to wait where tiles are uneven, or buffers shallow.
    shallowest = min(sum_depth, result_depth, 3.5)
    for s in range(len(stages)):
        if stages[s, ENGINE] == LOAD and run[s, COUNT] > 1 and run[s, SHARE] == 1 and not stages[s, LATE]:
            shallowest = min(shallowest, run[s, DEPTH])
    lesser, greater = min(compute * steps, memory), max(compute * steps, memory, 1.0)
    return max(cycles, pace[BOUND]) + lesser * (_IF_UNEVEN * pace[UNEVEN] + _IF_EQUAL * lesser / greater) / max(
        shallowest - 1, 1.0
    )
