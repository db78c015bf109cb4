"""The resources that commands share: scratchpad ports, DMA channels, links, the host, the cache and a DRAM's pipe.

A running command is a flow. At full speed it lasts `alone` cycles, and takes a steady part of each resource that it
uses. Transfers are served first, then the matrix unit, then the other compute units; but a matmul that leaves its ports
enough for the DRAM's full rate goes before all, and so is never slowed. Equals that ask a resource for more than it has
slow down in proportion. Speeds change only when a flow starts or ends, so time jumps from one such event to the next.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from simaccel.jit import callee, keep_loops_rolled, kernel

NEVER = 2**62
COMPUTE, MATMUL, TRANSFER, UNSTOPPABLE = range(-2, 2)  # priorities

# The rows of `Fabric.times`, which has a slot for each run. END, ISSUED and READY can be waited for, and are NEVER
# until they are known. A cause is the slot of the run that was waited for last, or -1.
END, ISSUED, ISSUED_CAUSE, READY, READY_CAUSE, START, CAUSE, BEGUN, FLOWED, RELEASED, SLOWED, BLAME, ASK, NEXT = range(
    14
)
LAST = -2  # as NEXT: the run's engine must sleep until the fabric has reached its end


def _record(integers: str, floats: str = "") -> np.dtype:
    return np.dtype([(name, np.int64) for name in integers.split()] + [(name, np.float64) for name in floats.split()])


# What a run asks for. `unit` is a compute unit's own occupancy. `streams` has a bit for a read and one for a write
# that banked DRAM times, and `round_trips` is how long latency alone would make those. A run that shares another's read
# `follows` that many runs after it.
ASKS = _record("setup unit latency priority streams round_trips follows alone_cause latency_cause", "alone")
USE = _record("resource", "cycles")
_FLOW = _record("state slot tail awaited start streams not_before arrived finish uses priority settled", "left speed")
_RESOURCE = _record("cause", "spare load")
_CLOCK = _record("now active due changed")
_IDLE, _PENDING, _RUNNING, _FLOWED = range(4)
_TINY = 1e-7


@callee
def _load(flow: Any, shares: np.ndarray, times: np.ndarray, asks: np.ndarray, uses: np.ndarray, slot: int) -> None:
    ask = asks[times[ASK, slot]]
    flow.state, flow.slot, flow.start, flow.left = _PENDING, slot, times[BEGUN, slot], ask.alone
    flow.streams, flow.priority, flow.uses = ask.streams, ask.priority, 0
    for use in uses[times[ASK, slot]]:
        if use.cycles > 0:
            shares[flow.uses].resource, shares[flow.uses].cycles = use.resource, use.cycles / ask.alone
            flow.uses += 1


@callee
def _release(flow: Any, times: np.ndarray, slot: int, released: int, end: int) -> None:
    flow.finish = max(flow.finish, end)  # an engine finishes its commands in order
    times[RELEASED, slot], times[END, slot] = released, flow.finish


@kernel(_nrt=False)
def _begin(
    clocks: np.ndarray,
    flows: np.ndarray,
    active: np.ndarray,
    shares: np.ndarray,
    times: np.ndarray,
    asks: np.ndarray,
    uses: np.ndarray,
    engine: int,
    place: int,
    start: int,
    cause: int,
) -> int:
    keep_loops_rolled()
    clock, flow, mask = clocks[0], flows[engine], times.shape[1] - 1
    slot = place & mask
    if cause > mask:
        cause = times[cause // (mask + 1) + 1, cause & mask]
    if place > mask:
        times[READY, slot], times[READY_CAUSE, slot] = start, cause
        return start
    ask = asks[times[ASK, slot]]
    if ask.follows:
        leader = slot - ask.follows & mask
        times[START, slot], times[CAUSE, slot] = times[START, leader], leader
        _release(flow, times, slot, times[RELEASED, leader], times[END, leader])
        return times[RELEASED, leader]
    times[START, slot], times[CAUSE, slot], times[BEGUN, slot] = start, cause, start + ask.setup
    times[FLOWED, slot] = alone = start + ask.setup + math.ceil(ask.alone - _TINY)
    is_shared = ask.streams > 0 or (ask.priority == UNSTOPPABLE and flow.state != _IDLE)
    for use in uses[times[ASK, slot]]:
        is_shared |= use.cycles > 0
    if is_shared:
        if flow.state == _IDLE:
            _load(flow, shares[engine], times, asks, uses, slot)
            active[clock.active] = engine
            clock.active += 1
        else:
            times[NEXT, flow.tail] = slot
        flow.tail = slot
    if not is_shared or (ask.priority == UNSTOPPABLE and times[NEXT, slot] != LAST):
        _release(flow, times, slot, alone, alone + ask.latency)
        return alone
    flow.awaited, flow.arrived, flow.not_before = slot + 1, 0, 0 if ask.streams else alone
    if not ask.streams:
        clock.due = min(clock.due, alone)
    return ~ask.streams


@callee
def _share(flows: np.ndarray, active: np.ndarray, shares: np.ndarray, times: np.ndarray, resources: np.ndarray) -> None:
    """Set each flow's speed, by settling the users of the most overloaded resource first."""
    for engine in active:
        flows[engine].settled = flows[engine].state != _RUNNING
        for use in shares[engine, : flows[engine].uses]:
            resources[use.resource].spare, resources[use.resource].load = 1.0, 0.0
    while True:
        priority, speed = COMPUTE - 1, 1.0
        for engine in active:
            if not flows[engine].settled:
                priority = max(priority, flows[engine].priority)
        if priority < COMPUTE:
            return
        for step in range(3):  # add up the loads; slow the users of the worst; give those their shares
            for engine in active:
                flow = flows[engine]
                if flow.settled or flow.priority != priority:
                    continue
                if step == 1:
                    flow.speed = 1.0 if speed > 1 - _TINY else -1.0
                for use in shares[engine, : flow.uses]:
                    resource = resources[use.resource]
                    if step == 0:
                        resource.load += use.cycles
                        speed = min(speed, max(resource.spare, 0.0) / resource.load)
                    elif step == 2:
                        resource.spare, resource.load = resource.spare - max(flow.speed, 0.0) * use.cycles, 0.0
                    elif flow.speed < 0 and resource.spare <= resource.load * (speed + 1e-12):
                        flow.speed, times[BLAME, flow.slot] = speed, resource.cause
                flow.settled = step == 2 and flow.speed >= 0


@kernel(_nrt=False)
def _advance(
    clocks: np.ndarray,
    flows: np.ndarray,
    active: np.ndarray,
    shares: np.ndarray,
    times: np.ndarray,
    asks: np.ndarray,
    uses: np.ndarray,
    resources: np.ndarray,
    horizon: int,
    lane: int,
    arrived: int,
) -> int:
    keep_loops_rolled()
    clock, finished, soonest = clocks[0], -1, 0
    if lane >= 0:
        flow = flows[lane >> 1]
        flow.streams &= ~(1 << (lane & 1))
        flow.not_before, flow.arrived = max(flow.not_before, horizon), max(flow.arrived, arrived)
    while True:
        place = 0
        while place < clock.active and finished < 0:
            engine, place = active[place], place + 1
            flow = flows[engine]
            if flow.state == _PENDING and flow.start <= clock.now:
                flow.state, clock.changed = _RUNNING, 1
            if flow.state == _RUNNING and flow.left <= _TINY:
                flow.state, times[FLOWED, flow.slot], clock.changed = _FLOWED, clock.now, 1
            is_awaited = flow.awaited == flow.slot + 1
            if flow.state != _FLOWED or (is_awaited and (flow.streams or flow.not_before > clock.now)):
                continue
            if is_awaited:
                end = max(flow.arrived, clock.now) + asks[times[ASK, flow.slot]].latency
                _release(flow, times, flow.slot, clock.now, end)
                finished, flow.awaited, soonest = engine, 0, clock.now
            place -= 1
            if flow.slot == flow.tail:
                clock.active -= 1
                flow.state, active[place] = _IDLE, active[clock.active]
            else:
                _load(flow, shares[engine], times, asks, uses, times[NEXT, flow.slot])
        if finished >= 0:
            break
        if clock.changed:
            _share(flows, active[: clock.active], shares, times, resources)
            clock.changed = 0
        soonest = NEVER
        for engine in active[: clock.active]:
            flow = flows[engine]
            if flow.state == _PENDING:
                soonest = min(soonest, flow.start)
            elif flow.state == _RUNNING and flow.speed > _TINY:
                soonest = min(soonest, clock.now + math.ceil(min((flow.left - _TINY) / flow.speed, NEVER // 2)))
            elif flow.state == _FLOWED and not flow.streams:
                soonest = min(soonest, flow.not_before)
        if soonest > horizon or soonest == NEVER:
            break
        for engine in active[: clock.active]:
            flow = flows[engine]
            if flow.state == _RUNNING:
                flow.left -= flow.speed * (soonest - clock.now)
                times[SLOWED, flow.slot] += (flow.speed < 1) * (soonest - clock.now)
        clock.now = soonest
    clock.due = NEVER
    for engine in active[: clock.active]:
        flow = flows[engine]
        if flow.awaited and not flow.streams:
            at_full_speed = max(clock.now, flow.start) + max(math.ceil(flow.left - _TINY), 0)
            clock.due = min(clock.due, max(at_full_speed, flow.not_before, soonest))
    return finished


_entries: dict[object, Callable[..., Any]] = {}


def bound(function: Any, state: tuple[np.ndarray, ...], *examples: object) -> Callable[..., Any]:
    """A kernel's machine code, with its first arguments given. Numba's dispatch would cost more than the kernel."""
    if function not in _entries:
        _entries[function] = function.compile(tuple(numba.typeof(argument) for argument in (*state, *examples)))
    return functools.partial(_entries[function], *state)


class Fabric:
    """Holds a ring of runs: their `times`, and the `asks` and `uses` that those point to. A place indexes `times.flat`.

    `begin(engine, slot, start, cause)` starts a run, after the wait at the place `cause`. It returns when the engine is
    released or, if that is yet to be seen, the complement of the run's `streams`. Given a place in READY, it sets that.

    `advance(horizon, lane, arrived)` moves on until such a run is released, but not past the horizon, and returns its
    engine or -1. A `lane` other than -1 says that banked DRAM released that stream at the horizon.

    `now[0]` is how far it has moved, and no run is released before `due[0]` unless banked DRAM releases it.
    """

    def __init__(self, slots: int, engines: int, uses: int, causes: list[int]) -> None:
        """`slots` is a power of two. `causes` has what to blame for each resource."""
        self.times = np.empty((NEXT + 1, slots), np.int64)
        self.asks, self.uses = np.empty(slots, ASKS), np.empty((slots, uses), USE)
        clocks, resources = np.zeros(1, _CLOCK), np.zeros(len(causes), _RESOURCE)
        clocks["due"], resources["cause"] = NEVER, causes
        self.now, self.due = clocks["now"].data, clocks["due"].data
        by_engine = np.zeros(engines, _FLOW), np.zeros(engines, np.int64), np.zeros((engines, uses), USE)
        state = (clocks, *by_engine, self.times, self.asks, self.uses)
        self.begin: Callable[[int, int, int, int], int] = bound(_begin, state, 0, 0, 0, 0)
        self.advance: Callable[[int, int, int], int] = bound(_advance, (*state, resources), 0, 0, 0)
