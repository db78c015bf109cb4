"""Follows a block's critical path backwards, and says what each cycle on it was spent on."""

from __future__ import annotations

import numpy as np

from simaccel.jit import kernel
from simaccel.timing.demands import COMMAND_ISSUE, DMA, DRAM_BANDWIDTH, DRAM_LATENCY, Demand


@kernel(_nrt=False)
def _follow(
    bounds: np.ndarray, causes: np.ndarray, before: np.ndarray, frontier: np.ndarray, layer: np.ndarray,
    weight: np.ndarray, run: int, gap_cause: int, totals: np.ndarray,
) -> None:  # fmt: skip
    """Run i moves the latest finish from frontier[i] to frontier[i + 1], and those cycles go to its layer."""
    time, owner, phase = frontier[-1], len(layer) - 1, causes.shape[1]
    while time > frontier[0]:
        low = max(frontier[0], bounds[run, phase]) if run >= 0 else frontier[0]
        cause = causes[run, phase] if run >= 0 and phase < causes.shape[1] else gap_cause
        while time > low:
            while frontier[owner] >= time:
                owner -= 1
            earlier = max(low, frontier[owner])
            totals[layer[owner], cause] += (time - earlier) * weight[owner]
            time = earlier
        run, phase = (run, phase - 1) if phase else (before[run], causes.shape[1])


def _bus_cycles(demand: Demand, begin: np.ndarray) -> np.ndarray:
    """How long the DRAM's data bus was in use during each run, if each spreads its own use over its whole time."""
    end, using = demand.runs["end"], demand.runs["streams"] > 0
    rate = demand.pipe[using] / np.maximum(end - begin, 1)[using]
    times, changes = np.concatenate([begin[using], end[using]]), np.concatenate([rate, -rate])
    order = np.argsort(times, kind="stable")
    times = times[order]
    used = np.append(0, np.cumsum(np.cumsum(changes[order])[:-1] * np.diff(times)))
    return np.ceil(np.interp(end, times, used) - np.interp(begin, times, used) - 1e-3) * using


def attribute(
    demand: Demand, base: int, frontier: np.ndarray, layer: np.ndarray, weight: np.ndarray, totals: np.ndarray
) -> None:
    """Add to totals[layer, cause]. A run's phases are set-up, its time alone, the time that it lost, and latency."""
    runs = demand.runs
    begin = runs["start"] + runs["setup"]
    flowed = np.where(runs["flowed"] > 0, runs["flowed"], runs["released"])
    alone = np.where(runs["computes"], begin + runs["unit"], flowed - runs["slowed"])
    causes = np.column_stack([np.full(len(runs), DMA), runs["alone_cause"], runs["blame"], runs["latency_cause"]])
    if runs["streams"].any():
        bus = begin + _bus_cycles(demand, begin)
        bound_by_dram = bus > flowed
        alone, flowed = np.where(bound_by_dram, bus, alone), np.where(bound_by_dram, bus, flowed)
        causes[bound_by_dram, 1], causes[runs["streams"] > 0, 3] = DRAM_BANDWIDTH, DRAM_LATENCY
    bounds = np.column_stack([runs["start"], begin, alone.astype(np.int64), flowed.astype(np.int64), runs["end"]])
    bounds = np.minimum(bounds, runs["end"][:, None])
    followers = demand.leader != np.arange(len(runs))
    bounds[followers] = np.minimum(runs["end"][demand.leader], runs["end"])[followers, None]
    before = np.where((runs["cause"] >= base) & (runs["cause"] < base + np.arange(len(runs))), runs["cause"] - base, -1)
    _follow(bounds, causes, before, frontier, layer, weight, int(runs["end"].argmax()), COMMAND_ISSUE, totals)
