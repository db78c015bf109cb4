"""The resources that commands share: scratchpad ports, DMA channels, links, the host, the cache and a DRAM's pipe.

A running command is a flow. At full speed it lasts `alone` cycles, and takes a steady part of each resource that it
uses. Where a resource is asked for more than it has, its users slow down in proportion; compute commands are served
before transfers. Speeds change only when a flow starts or ends, so time jumps from one such event to the next.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from simaccel.jit import kernel

NEVER = 2**62


def _record(integers: str, floats: str) -> np.dtype:
    return np.dtype([(name, np.int64) for name in integers.split()] + [(name, np.float64) for name in floats.split()])


RUN = _record(
    # What it asks for. `streams` has a bit for a read and one for a write that banked DRAM times; `unit` is a
    # compute unit's own occupancy; the causes are those of its time alone and of its latency.
    "id setup latency streams computes unit alone_cause latency_cause "
    # What came of it. The flow was done at `flowed`, and the data complete at `arrived`. `blame` is why it was slowed.
    "issued issue_cause ready start flowed released arrived end cause blame",
    "alone slowed",
)
USE = _record("resource", "cycles")
_FLOW = _record("state slot start streams not_before uses computes settled", "left speed")
_RESOURCE = _record("cause", "spare load")
_STATE = _record("now active due changed first_link", "")
_PENDING, _RUNNING, _FLOWED = range(3)
_TINY = 1e-7


@kernel(_nrt=False)
def _begin(
    states: np.ndarray, flows: np.ndarray, active: np.ndarray, shares: np.ndarray, runs: np.ndarray,
    uses: np.ndarray, links: np.ndarray, engine: int, slot: int,
) -> int:  # fmt: skip
    state, flow, run, count = states[0], flows[engine], runs[slot], 0
    flow.state, flow.slot, flow.start, flow.left = _PENDING, slot, run.start + run.setup, run.alone
    flow.streams, flow.computes, flow.not_before = run.streams, run.computes, 0
    for column in range(uses.shape[1] + links.shape[1]):
        link = column - uses.shape[1]
        use = uses[slot, min(column, uses.shape[1] - 1)]  # the last use is that of each link on its route
        if use.cycles > 0 and (link < -1 or (link >= 0 and links[slot, link])):
            shares[engine, count].resource = use.resource if link < 0 else state.first_link + link
            shares[engine, count].cycles = use.cycles / run.alone
            count += 1
    flow.uses = count
    active[state.active] = engine
    state.active += 1
    if not run.streams:
        state.due = min(state.due, flow.start + math.ceil(flow.left - _TINY))
    return state.due


@kernel(_nrt=False, no_cpython_wrapper=True)
def _share(flows: np.ndarray, active: np.ndarray, shares: np.ndarray, runs: np.ndarray, resources: np.ndarray) -> None:
    """Set each flow's speed, by settling the users of the most overloaded resource first."""
    unsettled = 0
    for engine in active:
        flows[engine].settled = flows[engine].state != _RUNNING
        unsettled += flows[engine].state == _RUNNING
        for use in range(flows[engine].uses):
            resource = resources[shares[engine, use].resource]
            resource.spare, resource.load = 1.0, 0.0
    computes = 1
    while unsettled:
        speed, waiting = 1.0, 0
        for engine in active:
            if not flows[engine].settled and flows[engine].computes == computes:
                waiting += 1
                for use in range(flows[engine].uses):
                    resource = resources[shares[engine, use].resource]
                    resource.load += shares[engine, use].cycles
                    speed = min(speed, max(resource.spare, 0.0) / resource.load)
        if not waiting:
            computes = 0
            continue
        for engine in active:
            flow = flows[engine]
            if not flow.settled and flow.computes == computes:
                flow.speed = 1.0 if speed > 1 - _TINY else -1.0
                for use in range(flow.uses if flow.speed < 0 else 0):
                    resource = resources[shares[engine, use].resource]
                    if resource.spare <= resource.load * (speed + 1e-12):
                        flow.speed, runs[flow.slot].blame = speed, resource.cause
        for engine in active:
            flow = flows[engine]
            if not flow.settled and flow.computes == computes:
                for use in range(flow.uses):
                    resource = resources[shares[engine, use].resource]
                    resource.spare, resource.load = (
                        resource.spare - max(flow.speed, 0.0) * shares[engine, use].cycles,
                        0.0,
                    )
                flow.settled = flow.speed >= 0
                unsettled -= flow.settled


@kernel(_nrt=False)
def _advance(
    states: np.ndarray, flows: np.ndarray, active: np.ndarray, shares: np.ndarray, runs: np.ndarray,
    resources: np.ndarray, horizon: int, lane: int, arrived: int,
) -> tuple[int, int, int]:  # fmt: skip
    state, finished, soonest = states[0], -1, 0
    if lane >= 0:
        flow = flows[lane >> 1]
        flow.streams, flow.not_before = flow.streams & ~(1 << (lane & 1)), max(flow.not_before, horizon)
        runs[flow.slot].arrived = max(runs[flow.slot].arrived, arrived)
    while True:
        for place in range(state.active):
            flow = flows[active[place]]
            run = runs[flow.slot]
            if flow.state == _PENDING and flow.start <= state.now:
                flow.state, state.changed = _RUNNING, 1
            if flow.state == _RUNNING and flow.left <= _TINY:
                flow.state, run.flowed, state.changed = _FLOWED, state.now, 1
            if flow.state == _FLOWED and not flow.streams and flow.not_before <= state.now:
                run.released, run.arrived = state.now, max(run.arrived, state.now) + run.latency
                state.active -= 1
                finished, active[place], soonest = active[place], active[state.active], state.now
                break
        if finished >= 0:
            break
        if state.changed:
            _share(flows, active[: state.active], shares, runs, resources)
            state.changed = 0
        soonest = NEVER
        for place in range(state.active):
            flow = flows[active[place]]
            if flow.state == _PENDING:
                soonest = min(soonest, flow.start)
            elif flow.state == _RUNNING and flow.speed > _TINY:
                soonest = min(soonest, state.now + max(math.ceil((flow.left - _TINY) / flow.speed), 1))
            elif flow.state == _FLOWED and not flow.streams:
                soonest = min(soonest, flow.not_before)
        if soonest > horizon or soonest == NEVER:
            break
        for place in range(state.active):
            flow = flows[active[place]]
            if flow.state == _RUNNING:
                flow.left -= flow.speed * (soonest - state.now)
                runs[flow.slot].slowed += (flow.speed < 1) * (soonest - state.now)
        state.now = soonest
    due = NEVER
    for place in range(state.active):
        flow = flows[active[place]]
        if not flow.streams:
            at_full_speed = max(state.now, flow.start) + max(math.ceil(flow.left - _TINY), 0)
            due = min(due, max(at_full_speed, flow.not_before))
    state.due = max(due, soonest) if due < NEVER else NEVER
    return finished, state.now, state.due


_entries: dict[object, Callable[..., Any]] = {}


def bound(function: Any, state: tuple[np.ndarray, ...], *examples: object) -> Callable[..., Any]:
    """A kernel's machine code, with its first arguments given. Numba's dispatch would cost more than the kernel."""
    if function not in _entries:
        _entries[function] = function.compile(tuple(numba.typeof(argument) for argument in (*state, *examples)))
    return functools.partial(_entries[function], *state)


class Fabric:
    """Holds a ring of runs, with each one's `uses` of resources and the `links` that it crosses.

    `begin(engine, slot)` adds a run's flow, from its start and set-up on. `advance(horizon, lane, arrived)` moves on
    until a run is released, but not past the horizon, and returns its engine or -1, and the time. A `lane` that is not
    -1 says that banked DRAM released that stream at the horizon. Both also return a time before which none is released.
    """

    def __init__(self, slots: int, engines: int, uses: int, causes: list[int], links: int) -> None:
        """`causes` has what to blame for each resource. The last ones are the links."""
        self.runs, self.uses = np.zeros(slots, RUN), np.zeros((slots, uses), USE)
        self.links = np.zeros((slots, links), np.bool_)
        states, resources = np.zeros(1, _STATE), np.zeros(len(causes), _RESOURCE)
        states["due"], states["first_link"], resources["cause"] = NEVER, len(causes) - links, causes
        shares = np.zeros((engines, uses + links), USE)
        common = (states, np.zeros(engines, _FLOW), np.zeros(engines, np.int64), shares, self.runs)
        self.begin: Callable[[int, int], int] = bound(_begin, (*common, self.uses, self.links), 0, 0)
        self.advance: Callable[[int, int, int], tuple[int, int, int]] = bound(_advance, (*common, resources), 0, 0, 0)
