"""Goes over a finished block: forwards for the engines' and layers' times, and backwards along the critical path."""

from __future__ import annotations

from typing import Any

import numpy as np

from simaccel.jit import callee, kernel
from simaccel.timing.demands import BANK_CONFLICTS, COMMAND_ISSUE, DMA, DRAM_BANDWIDTH, DRAM_LATENCY
from simaccel.timing.fabric import BEGUN, BLAME, CAUSE, END, FLOWED, ISSUED, NEVER, RELEASED, SLOWED, START

# The rows of the engines' totals. An engine is UNFED while it has had no command to start.
LAST_END, LAST_FILLED, BUSY, UNFED, OCCUPIED = range(5)


@kernel(_nrt=False)
def tally(
    times: np.ndarray,
    first: int,
    asks: np.ndarray,
    sort: np.ndarray,
    weight: np.ndarray,
    engine: np.ndarray,
    layer: np.ndarray,
    filled: np.ndarray,
    frontier: np.ndarray,
    engines: np.ndarray,
    spans: np.ndarray,
) -> None:
    """Run i moves the latest finish from frontier[i] to frontier[i + 1]. `spans` has each layer's start and end."""
    for row in range(len(sort)):
        slot, own = first + row & times.shape[1] - 1, engines[:, engine[row]]
        start, end = times[START, slot], times[END, slot]
        frontier[row + 1] = max(frontier[row], end)
        if filled[sort[row]]:
            own[BUSY] += weight[row] * (end - max(start, own[LAST_END]))
            if times[ISSUED, slot] != NEVER:
                own[UNFED] += weight[row] * max(times[ISSUED, slot] - own[LAST_END], 0)
            own[OCCUPIED] += weight[row] * asks[sort[row]].unit
            own[LAST_FILLED] = end
            spans[0, layer[row]], spans[1, layer[row]] = (
                min(spans[0, layer[row]], start),
                max(spans[1, layer[row]], end),
            )
        own[LAST_END] = end


@callee
def _bus_cycles(times: np.ndarray, first: int, pipe: np.ndarray, row: int, reach: int) -> int:
    """How long the DRAM's data bus was in use during a run, if each run nearby spreads its use over its whole time."""
    mask, total = times.shape[1] - 1, 0.0
    begun, end = times[BEGUN, first + row & mask], times[END, first + row & mask]
    for other in range(max(row - reach, 0), min(row + reach, len(pipe))):
        if pipe[other]:
            low, high = times[BEGUN, first + other & mask], times[END, first + other & mask]
            total += pipe[other] * max(min(high, end) - max(low, begun), 0) / max(high - low, 1)
    return int(total + 0.999)


@callee
def _phases(
    times: np.ndarray, first: int, ask: Any, pipe: np.ndarray, row: int, reach: int
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """When each began, and its cause, last first: the gap after a run, its latency, time lost, time alone, set-up."""
    if row < 0:
        return (0, 0, 0, 0, 0), (COMMAND_ISSUE, DMA, DMA, DMA, DMA)
    slot = first + row & times.shape[1] - 1
    start, begun, flowed, end = times[START, slot], times[BEGUN, slot], times[FLOWED, slot], times[END, slot]
    if ask.follows:
        return (end, end, end, end, times[END, times[CAUSE, slot]]), (COMMAND_ISSUE, DMA, DMA, DMA, ask.latency_cause)
    bus = begun + _bus_cycles(times, first, pipe, row, reach if ask.streams else 0)
    if bus > flowed:  # what neither the bus nor latency explains is spent on busy banks and channels
        queued = max(min(end - max(ask.round_trips - (bus - begun), 0), times[RELEASED, slot]), bus)
        return (end, queued, bus, begun, start), (COMMAND_ISSUE, DRAM_LATENCY, BANK_CONFLICTS, DRAM_BANDWIDTH, DMA)
    alone = begun + ask.unit if ask.priority else flowed - times[SLOWED, slot]
    blame = times[BLAME, slot] if times[SLOWED, slot] else BANK_CONFLICTS
    return (end, flowed, alone, begun, start), (COMMAND_ISSUE, ask.latency_cause, blame, ask.alone_cause, DMA)


@kernel(_nrt=False)
def attribute(
    times: np.ndarray,
    first: int,
    asks: np.ndarray,
    sort: np.ndarray,
    weight: np.ndarray,
    layer: np.ndarray,
    pipe: np.ndarray,
    reach: int,
    frontier: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Add each cycle to totals[layer, cause], for the layer of the run that moved the latest finish past it."""
    time, owner, mask = frontier[-1], len(sort) - 1, times.shape[1] - 1
    row = owner
    while row > 0 and frontier[row] == time:
        row -= 1
    while time > frontier[0]:
        lows, causes = _phases(times, first, asks[sort[max(row, 0)]], pipe, row, reach)
        for phase in range(5):
            while time > max(lows[phase], frontier[0]):
                while frontier[owner] >= time:
                    owner -= 1
                earlier = max(lows[phase], frontier[owner])
                totals[layer[owner], causes[phase]] += (time - earlier) * weight[owner]
                time = earlier
        cause = times[CAUSE, first + row & mask]
        row = -1 if cause < 0 else row - max(first + row - cause & mask, 1)
