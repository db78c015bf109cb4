"""Banked DRAM: channels, banks and rows behind a controller, driven by whole DMA descriptors.

No clock ticks here. Bursts are taken in the order of issue, and each is given its times at once, from the state of
its bank and from calendars of the resources that banks share. A calendar can be booked ahead and filled in behind,
which is how a ready burst overtakes one that waits for its row. Inside, times are in DRAM clocks.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np

from simaccel.hardware.dram import BankedDram, Timings
from simaccel.jit import kernel

# The columns of a descriptor. From AXES on come (count, stride in bytes) pairs, outermost first.
WRITE, ADDRESS, RUN_BYTES, CYCLES, AXES = range(5)
MOST_AXES = 16

_NEVER = 2**62
_WINDOWS = 512  # of a calendar, which is a ring
_TRAIN = 16  # most bursts that are timed as one, where they would go back to back
_FINE = 16  # bits after the point, in the time of a DMA's port
_TURN = 8  # bursts that a lane issues before the next has its turn
_ROUND = 16  # clocks by which a lane may run ahead of the others


def _record(integers: str, **others: Any) -> np.dtype:
    return np.dtype([(name, np.int64) for name in integers.split()] + list(others.items()))


_DEVICE = _record(
    " ".join(Timings.model_fields)
    + " queue bank_queue gap pace activate_gap train striped burst_shift piece_shift channels"
    " ranks rank_shift groups group_shift banks bank_shift row_shift bus_window activate_window active bursts activates",
    period=np.float64,  # core cycles a DRAM clock
    latency=(np.int64, 2),  # these three are for a read and for a write
    recovery=(np.int64, 2),
    turnaround=(np.int64, 2),
    starts=(np.int64, _TRAIN),  # these three are scratch space for one train
    waits=(np.int64, _TRAIN),
    ends=(np.int64, _TRAIN),
)
_LANE = _record(
    "cap port next finished done issued write address run_bytes burst last step axes listed offsets",
    run_time=np.float64,
    count=(np.int64, MOST_AXES),  # innermost first
    stride=(np.int64, MOST_AXES),
    index=(np.int64, MOST_AXES),
)
# A bank's `row` is the last that was booked, and `old_row` the one before, which may not have closed yet.
_BANK = _record("row free close old_row old_free old_close refresh served", queue=(np.int64, 32))
_CHANNEL = _record("", last=(np.int64, 2), queued=(np.int64, 2), queue=(np.int64, (2, 256)))

_inlined = kernel(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)
_index = np.uint64  # spares the test for a negative index


@_inlined
def _at(ring: np.ndarray, place: int) -> int:
    return ring[_index(place & len(ring) - 1)]


@_inlined
def _insert(ring: np.ndarray, place: int, times: np.ndarray, count: int) -> None:
    """Merge in rising `times`. A ring holds when a queue's entries become free: with n, the next is n places back."""
    while count:
        time, latest = times[count - 1 & _TRAIN - 1], _at(ring, place - 1)
        if latest > time:
            ring[_index(place + count - 1 & len(ring) - 1)] = latest
            place -= 1
        else:
            count -= 1
            ring[_index(place + count & len(ring) - 1)] = time


@_inlined
def _book(calendar: np.ndarray, shift: int, ready: int, length: int) -> int:
    """Take `length` clocks, from the window that holds `ready` on, and return when they end.

    A window holds the time up to which the calendar is full from there.
    """
    first = ready >> shift
    time = first << shift
    while True:
        window = time >> shift
        end, full = window + 1 << shift, calendar[window & _WINDOWS - 1]
        if full < time + (_WINDOWS - 1 << shift):  # or it is from a later lap of the ring
            time = max(time, full)
        if time < end:
            taken = min(length, end - time)
            time, length = time + taken, length - taken
            calendar[window & _WINDOWS - 1] = time
            if length == 0:
                calendar[first & _WINDOWS - 1] = time
                return max(time, ready + 1)


@_inlined
def _open_row(device: Any, bank: Any, activations: np.ndarray, row: int, ready: int, write: int, bursts: int) -> int:
    """When `bursts` to `row`, which reach their bank's queue at `ready`, can start."""
    if row != bank.row and row == bank.old_row and ready < bank.old_close:
        ready = max(ready, bank.old_free)  # they overtake the later row's, which slip
        bank.old_free = ready + bursts * device.gap
        slip = max(0, bank.old_free - device.gap + device.recovery[write] - bank.old_close)
        bank.old_close, bank.free, bank.close = bank.old_close + slip, bank.free + slip, bank.close + slip
        return ready
    ready = max(ready, bank.free)
    if ready >= bank.refresh:
        start = ready - (ready - bank.refresh) % device.REFI
        bank.refresh, bank.row, bank.old_row = start + device.REFI, -1, -1
        ready = max(ready, start + device.recovery[write] + device.RP + device.RFC)
    if row == bank.row:
        return ready
    if bank.row >= 0:
        bank.old_row, bank.old_free, bank.old_close = bank.row, bank.free, max(ready, bank.close)
        ready = bank.old_close + device.RP
    ready = max(ready, _book(activations, device.activate_window, ready, device.activate_gap) - device.activate_gap)
    bank.row, bank.close = row, ready + device.RAS
    device.activates += 1
    return ready + device.RCD


@_inlined
def _time_train(memory: Any, lane: Any, slots: np.ndarray, place: Any, width: int, depth: int) -> None:
    """Time `depth` bursts to each of `width` neighbouring banks. One of the two is 1."""
    (device, banks, channels, calendars), (number, rank, group, first, row) = memory, place
    write, bursts, issue, channel = lane.write & 1, width * depth, lane.next, channels[_index(number)]
    queue, queued, pace = channel.queue[write], channel.queued[write], device.pace
    arrival, ready = max(issue, _at(queue, queued - device.queue)), 0
    for i in range(width):
        bank, activations = banks[_index(first + i)], calendars[_index(device.channels + rank)]
        seen = max(arrival, _at(bank.queue, bank.served - device.bank_queue)) + 1
        ready = max(ready, _open_row(device, bank, activations, row, seen, write, depth) - i * pace)
        device.starts[i] = ready
    if width == 1 and device.gap > device.burst:
        calendar = calendars[_index(device.channels * (1 + device.ranks) + group)]
        ready = max(ready, _book(calendar, device.bus_window, ready, depth * device.gap) - depth * device.gap)

    # The controller keeps to one direction while it has work, so only a burst after a lull turns the bus.
    turn = device.turnaround[write]
    if channel.last[1 - write] + turn <= ready or ready <= channel.last[write] + device.turnaround[1 - write]:
        turn = 0
    end = _book(calendars[_index(number)], device.bus_window, ready, turn + bursts * device.burst)
    delay = max(ready + turn, end - device.burst - (bursts - 1) * pace) - device.starts[width - 1]

    command = waiting = done = 0
    latency, step, ahead = device.latency[write], lane.step >> _FINE, device.bank_queue
    for i in range(width):
        bank, command = banks[_index(first + i)], device.starts[i] + delay + (i - 1) * pace
        served = bank.served
        for j in range(depth):
            command += pace
            room = device.waits[_index(waiting)] = _at(bank.queue, served + j - ahead)
            waiting += room > arrival
            bank.queue[served + j & len(bank.queue) - 1] = command
            done = device.ends[i + j] = max(command, issue + (i + j) * step + 1) + latency
        bank.served = served + depth
        if row == bank.row:
            bank.free, bank.close = command + device.gap, max(bank.close, command + device.recovery[write])
    last_slot = _at(slots, lane.issued + bursts - 1 - lane.cap)
    lane.next, lane.done = (
        max(arrival, last_slot, _at(queue, queued + waiting - 1 - device.queue)),
        max(lane.done, done),
    )
    _insert(queue, queued, device.waits, waiting)
    _insert(slots, lane.issued, device.ends, bursts)
    channel.queued[write], channel.last[write] = queued + waiting, max(channel.last[write], command)


@_inlined
def _serve(memory: Any, lane: Any, slots: np.ndarray) -> int:
    """Time the lane's next burst, and those that follow on its heels in the same row. Returns how many."""
    device, banks, _, _ = memory
    burst, number = lane.burst, 0
    if device.channels > 1:
        piece, count = _index(burst >> device.piece_shift), _index(device.channels)
        number = np.int64(piece % count)
        burst = np.int64(piece // count) << device.piece_shift | burst & (1 << device.piece_shift) - 1
    rank = number * device.ranks + (burst >> device.rank_shift & device.ranks - 1)
    group = burst >> device.group_shift & device.groups - 1
    bank = (rank * device.banks + (burst >> device.bank_shift & device.banks - 1)) * device.groups + group
    place = number, rank, rank * device.groups + group, bank, burst >> device.row_shift
    bursts = min(lane.last - lane.burst + 1, device.train - (burst & device.train - 1), lane.cap)
    last_slot = _at(slots, lane.issued + bursts - 1 - lane.cap)
    # Each call is compiled for its constants.
    if bursts == 1 or last_slot > max(lane.next, banks[_index(bank)].free) + bursts * device.pace:
        bursts = 1
        _time_train(memory, lane, slots, place, 1, 1)
    elif device.striped:
        _time_train(memory, lane, slots, place, bursts, 1)
    else:
        _time_train(memory, lane, slots, place, 1, bursts)
    lane.issued, lane.burst, device.bursts = lane.issued + bursts, lane.burst + bursts, device.bursts + bursts
    return bursts


@_inlined
def _begin_run(device: Any, lane: Any) -> None:
    lane.burst, lane.last = lane.address >> device.burst_shift, lane.address + lane.run_bytes - 1 >> device.burst_shift
    lane.step = int(lane.run_time / (lane.last - lane.burst + 1))


@_inlined
def _next_run(lane: Any, offsets: np.ndarray) -> bool:
    for axis in range(lane.axes):
        lane.index[axis] += 1
        lane.address += lane.stride[axis]
        if lane.index[axis] < lane.count[axis]:
            return True
        lane.index[axis] = 0
        lane.address -= lane.stride[axis] * lane.count[axis]
    lane.listed += 1
    if lane.listed < lane.offsets:
        lane.address += offsets[lane.listed] - offsets[lane.listed - 1]
    return lane.listed < lane.offsets


@kernel(_nrt=False)
def _start(
    devices: np.ndarray, lanes: np.ndarray, active: np.ndarray, slots: np.ndarray,
    number: int, now: int, table: np.ndarray, row: int, offsets: int, first_offset: int,
) -> None:  # fmt: skip
    device, lane, descriptor = devices[0], lanes[number], table[row]
    lane.write, lane.address, lane.run_bytes = (
        descriptor[WRITE],
        descriptor[ADDRESS] + first_offset,
        descriptor[RUN_BYTES],
    )
    lane.finished = lane.axes = lane.listed = 0
    runs = lane.offsets = offsets
    for column in range(len(descriptor) - 2, AXES - 1, -2):
        if descriptor[column] > 1:
            lane.count[lane.axes], lane.stride[lane.axes] = descriptor[column], descriptor[column + 1]
            lane.axes += 1
            runs *= descriptor[column]
    lane.run_time = descriptor[CYCLES] / device.period / runs * 2**_FINE
    lane.next = max(lane.next, math.ceil(now / device.period - 1e-6), _at(slots[number], lane.issued - lane.cap))
    _begin_run(device, lane)
    active[device.active] = number
    device.active += 1


@_inlined
def _core_cycle(device: Any, time: int) -> int:
    return math.ceil(time * device.period - 1e-6)


@kernel(_nrt=False)
def _advance(
    devices: np.ndarray, lanes: np.ndarray, active: np.ndarray, slots: np.ndarray, banks: np.ndarray,
    channels: np.ndarray, calendars: np.ndarray, ports: np.ndarray, offsets: np.ndarray, horizon: int,
) -> tuple[int, int, int]:  # fmt: skip
    device = devices[0]
    last = int(min(horizon / device.period, _NEVER))
    while device.active:
        earliest, second, first = _NEVER, _NEVER, 0
        for place in range(device.active):
            time = lanes[_index(active[place])].next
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
            lane, share = lanes[number], _NEVER if alone else _TURN
            while lane.next <= limit and share > 0 and not lane.finished:
                port = max(ports[_index(lane.port)], lane.next << _FINE)
                lane.next = port >> _FINE
                bursts = _serve((device, banks, channels, calendars), lane, slots[number])
                ports[_index(lane.port)] = port = port + bursts * lane.step
                lane.next, share = max(lane.next, port >> _FINE), share - bursts
                if lane.burst > lane.last:
                    lane.finished = not _next_run(lane, offsets[number])
                    _begin_run(device, lane)
                if not lane.finished:
                    lane.next = max(lane.next, _at(slots[number], lane.issued - lane.cap))
    return -1, _NEVER, 0


def _log2(count: int) -> int:
    return count.bit_length() - 1


@functools.lru_cache(maxsize=16)
def _idle(dram: BankedDram) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The device, its banks and its channels before the first burst."""
    part, timing, geometry = dram.device, dram.device.timing, dram.device.geometry
    striped = part.shift("column") > part.shift("bank_group") == 0 and geometry.bank_group > 1
    piece = part.interleave_bytes // part.burst_bytes
    neighbours = geometry.bank_group if striped else 1 if part.shift("column") else geometry.column
    constants = (
        dict(timing)
        | dict(part.controller)
        | {
            "gap": max(timing.burst, timing.CCD_L),
            "pace": timing.burst if striped else max(timing.burst, timing.CCD_L),
            "activate_gap": timing.activate_gap,
            "train": min(_TRAIN, neighbours, piece if dram.channel_count > 1 else _TRAIN),
            "striped": striped,  # neighbouring bursts are in neighbouring bank groups
            "burst_shift": _log2(part.burst_bytes),
            "piece_shift": _log2(piece),
            "channels": dram.channel_count,
            "ranks": geometry.rank,
            "rank_shift": part.shift("rank"),
            "groups": geometry.bank_group,
            "group_shift": part.shift("bank_group"),
            "banks": geometry.bank,
            "bank_shift": part.shift("bank"),
            "row_shift": part.shift("row"),
            "bus_window": _log2(4 * timing.burst),
            "activate_window": _log2(5 * timing.activate_gap),
            "latency": (timing.CL + timing.burst, timing.CWL + timing.burst),
            "recovery": (timing.RTP, timing.CWL + timing.burst + timing.WR),
            "turnaround": (
                timing.CWL + timing.burst + timing.WTR,
                max(0, timing.CL + timing.burst - timing.CWL + timing.RTRS),
            ),
        }
    )
    device = np.zeros(1, _DEVICE)
    for name, value in constants.items():
        device[name] = value
    banks = np.zeros((dram.channel_count, geometry.rank, geometry.bank_group * geometry.bank), _BANK)
    banks["row"] = banks["old_row"] = -1
    banks["refresh"] = np.arange(1, geometry.rank + 1)[:, None] * timing.REFI // geometry.rank  # ranks take turns
    channels = np.zeros(dram.channel_count, _CHANNEL)
    channels["last"] = -_NEVER
    return device, banks.ravel(), channels


_entries: dict[object, Callable[..., Any]] = {}


def _bound(function: Any, state: tuple[np.ndarray, ...], *examples: object) -> Callable[..., Any]:
    """A kernel's machine code, with its first arguments given. Numba's own dispatch costs more than a small transfer."""
    if function not in _entries:
        _entries[function] = function.compile(tuple(numba.typeof(argument) for argument in (*state, *examples)))
    return functools.partial(_entries[function], *state)


class BankedMemory:
    """DRAM as its users see it, in core cycles. A lane is a DMA queue, and runs one transfer at a time.

    `outstanding` caps each lane's bursts in flight, from one transfer into the next. Lanes with the same number in
    `ports` share a DMA's rate.

    `advance(horizon)` issues bursts up to that cycle, or until a transfer has issued its last. It returns that
    transfer's lane, when the lane was released and when the data is complete; or -1 and when there is more to do.
    """

    advance: Callable[[int], tuple[int, int, int]]

    def __init__(self, dram: BankedDram, clock: float, outstanding: Sequence[int | None], ports: Sequence[int]) -> None:
        self._device, banks, channels = (array.view(np.int64).copy().view(array.dtype) for array in _idle(dram))
        self._device["period"] = dram.device.clock_ns * 1e-9 * clock
        geometry, controller = dram.device.geometry, dram.device.controller
        room = len(channels) * 2 * controller.queue + len(banks) * controller.bank_queue  # no more can be in flight
        caps = [min(cap or room, room) for cap in outstanding]
        lanes, active = np.zeros(len(caps), _LANE), np.zeros(len(caps), np.int64)
        lanes["cap"], lanes["port"] = caps, ports
        # Each channel's bus, each rank's activations, and each bank group.
        calendars = np.zeros((len(channels) * (1 + geometry.rank * (1 + geometry.bank_group)), _WINDOWS), np.int64)
        slots = np.zeros((len(caps), 1 << (max(caps) + _TRAIN).bit_length()), np.int64)
        self._state = (
            self._device,
            lanes,
            active,
            slots,
            banks,
            channels,
            calendars,
            np.zeros(max(ports) + 1, np.int64),
        )
        self._start = _bound(_start, self._state[:4], 0, 0, slots, 0, 0, 0)
        self._hold_offsets(np.zeros((len(caps), 0), np.int64))

    def _hold_offsets(self, offsets: np.ndarray) -> None:
        self._offsets = offsets
        self.advance = _bound(_advance, (*self._state, offsets), 0)

    def start(self, lane: int, now: int, table: np.ndarray, row: int, offsets: np.ndarray | None = None) -> None:
        """Begin the transfer in a row of `table`, a C-contiguous int64 array. With `offsets`, it is repeated at each."""
        if offsets is None:
            self._start(lane, now, table, row, 1, 0)
            return
        if len(offsets) > self._offsets.shape[1]:
            self._hold_offsets(np.pad(self._offsets, ((0, 0), (0, len(offsets)))))
        self._offsets[lane, : len(offsets)] = offsets
        self._start(lane, now, table, row, len(offsets), offsets[0])

    @property
    def activates(self) -> int:
        return int(self._device["activates"][0])

    @property
    def row_hits(self) -> int:
        return int(self._device["bursts"][0]) - self.activates
