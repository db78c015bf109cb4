"""Banked DRAM as the DMA queues see it: whole descriptors go in, and their completions come out."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from simaccel.hardware.dram import BankedDram
from simaccel.jit import inlined, intrinsic, kernel
from simaccel.timing.dram_banks import FINE, TRAIN, at, idle_memory, record, serve, unsigned
from simaccel.timing.fabric import NEVER, bound

# The columns of a descriptor. From AXES on come (count, stride in bytes) pairs, outermost first.
WRITE, ADDRESS, RUN_BYTES, CYCLES, AXES = range(5)
MOST_AXES = 16

_TURN = 8  # bursts that a lane issues before the next has its turn
_ROUND = 16  # DRAM clocks by which a lane may run ahead of the others

_LANE = record(
    "cap port next finished done issued write address run_bytes burst last step axes offsets offsets_left",
    run_time=np.float64,
    count=(np.int64, MOST_AXES),  # innermost first
    stride=(np.int64, MOST_AXES),
    index=(np.int64, MOST_AXES),
)


def _typed_load(_: Any, address: Any) -> Any:
    """The int64 at an address of the host. A lane points at its list of offsets, which may be of any length."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(builder.inttoptr(arguments[0], arguments[0].type.as_pointer()))

    return address(address), generate


_load: Any = intrinsic(_typed_load)


@inlined
def _begin_run(device: Any, lane: Any) -> None:
    lane.burst = lane.address >> device.burst_shift
    lane.last = lane.address + lane.run_bytes - 1 >> device.burst_shift
    lane.step = int(lane.run_time / (lane.last - lane.burst + 1))


@inlined
def _next_run(lane: Any) -> bool:
    for axis in range(lane.axes):
        lane.index[axis] += 1
        lane.address += lane.stride[axis]
        if lane.index[axis] < lane.count[axis]:
            return True
        lane.index[axis] = 0
        lane.address -= lane.stride[axis] * lane.count[axis]
    lane.offsets_left -= 1
    if lane.offsets_left:
        lane.address += _load(lane.offsets + 8) - _load(lane.offsets)
        lane.offsets += 8
    return lane.offsets_left > 0


@kernel(_nrt=False)
def _start(
    devices: np.ndarray,
    lanes: np.ndarray,
    active: np.ndarray,
    slots: np.ndarray,
    offsets: int,
    count: int,
    number: int,
    now: int,
    table: np.ndarray,
    row: int,
) -> None:
    device, lane, descriptor = devices[0], lanes[number], table[row]
    lane.write, lane.run_bytes = descriptor[WRITE], descriptor[RUN_BYTES]
    lane.address = descriptor[ADDRESS] + (_load(offsets) if offsets else 0)
    lane.offsets, lane.offsets_left, runs = offsets, count, count
    lane.finished = lane.axes = 0
    for column in range(len(descriptor) - 2, AXES - 1, -2):
        if descriptor[column] > 1:
            lane.count[lane.axes], lane.stride[lane.axes] = descriptor[column], descriptor[column + 1]
            lane.axes += 1
            runs *= descriptor[column]
    lane.run_time = descriptor[CYCLES] / device.period / runs * 2**FINE
    lane.next = max(lane.next, math.ceil(now / device.period - 1e-6), at(slots[number], lane.issued - lane.cap))
    _begin_run(device, lane)
    active[device.active] = number
    device.active += 1


@inlined
def _core_cycle(device: Any, time: int) -> int:
    return math.ceil(time * device.period - 1e-6)


@kernel(_nrt=False)
def _advance(
    devices: np.ndarray,
    lanes: np.ndarray,
    active: np.ndarray,
    slots: np.ndarray,
    banks: np.ndarray,
    channels: np.ndarray,
    calendars: np.ndarray,
    ports: np.ndarray,
    horizon: int,
) -> tuple[int, int, int]:
    device = devices[0]
    last = int(min(horizon / device.period, NEVER))
    while device.active:
        earliest, second, first = NEVER, NEVER, 0
        for place in range(device.active):
            time = lanes[unsigned(active[place])].next
            if time < earliest:
                earliest, second, first = time, earliest, place
            elif time < second:
                second = time
        if earliest > last and _core_cycle(device, earliest) > horizon:
            return -1, _core_cycle(device, earliest), 0
        number = active[first]
        if lanes[number].finished:
            device.active -= 1
            active[first] = active[device.active]
            return number, _core_cycle(device, earliest), _core_cycle(device, max(earliest, lanes[number].done))
        alone = second > earliest + _ROUND
        limit = max(earliest, min(last, second - 1 if alone else earliest + _ROUND))
        for place in range(device.active):
            number = active[place]
            lane, share = lanes[number], NEVER if alone else _TURN
            while lane.next <= limit and share > 0 and not lane.finished:
                port = max(ports[unsigned(lane.port)], lane.next << FINE)
                lane.next = port >> FINE
                bursts = serve((device, banks, channels, calendars), lane, slots[number])
                ports[unsigned(lane.port)] = port = port + bursts * lane.step
                lane.next, share = max(lane.next, port >> FINE), share - bursts
                if lane.burst > lane.last:
                    lane.finished = not _next_run(lane)
                    _begin_run(device, lane)
                if not lane.finished:
                    lane.next = max(lane.next, at(slots[number], lane.issued - lane.cap))
    return -1, NEVER, 0


class BankedMemory:
    """Times are in core cycles. A lane is a DMA queue, and runs one transfer at a time.

    `outstanding` caps each lane's bursts in flight, from one transfer into the next. Lanes with the same number in
    `ports` share a DMA's rate, which a descriptor gives as the CYCLES that the DMA alone would need.

    `start(lane, time, table, row)` begins the transfer, not an empty one, in a row of a C-contiguous int64 table.
    `advance(horizon)` issues bursts up to that cycle, or until a transfer has issued its last. It returns that
    transfer's lane, when the lane was released and when the data is complete; or -1 and when there is more to do.
    """

    start: Callable[[int, int, np.ndarray, int], None]
    advance: Callable[[int], tuple[int, int, int]]

    def __init__(self, dram: BankedDram, clock: float, outstanding: Sequence[int | None], ports: Sequence[int]) -> None:
        self._device, banks, channels, calendars = idle_memory(dram)
        self._device["period"], controller = (dram.device.clock_ns * 1e-9 * clock, dram.device.controller)
        room = len(channels) * 2 * controller.queue + len(banks) * controller.bank_queue  # no more can be in flight
        caps = [min(cap or room, room) for cap in outstanding]
        lanes, active = np.zeros(len(caps), _LANE), np.zeros(len(caps), np.int64)
        lanes["cap"], lanes["port"] = caps, ports
        slots = np.zeros((len(caps), 1 << (max(caps) + TRAIN).bit_length()), np.int64)
        lane_state = (self._device, lanes, active, slots)
        port_times = np.zeros(max(ports) + 1, np.int64)
        self.advance = bound(_advance, (*lane_state, banks, channels, calendars, port_times), 0)
        self._start = bound(_start, lane_state, 0, 0, 0, 0, slots, 0)
        self.start = functools.partial(self._start, 0, 1)
        self._offsets: dict[int, np.ndarray] = {}  # keeps alive what the lanes point at

    def start_listed(self, lane: int, time: int, table: np.ndarray, row: int, offsets: np.ndarray) -> None:
        """Begin a gather or a scatter: the row's transfer, repeated at each of one or more offsets in bytes."""
        held = self._offsets[lane] = np.array(offsets, np.int64)
        assert held.ndim == 1 and len(held)
        self._start(held.ctypes.data, len(held), lane, time, table, row)

    @property
    def activates(self) -> int:
        return int(self._device["activates"][0])

    @property
    def row_hits(self) -> int:
        return int(self._device["bursts"][0]) - self.activates
