"""The banks of a DRAM and their controllers: when each burst is served, in DRAM clocks.

No clock ticks here. Bursts are taken in the order of issue, and each is given its times at once, from the state of
its bank and from calendars of the resources that banks share. A calendar can be booked ahead and filled in behind,
which is how a ready burst overtakes one that waits for its row. Bursts that would go back to back in one row, or in
one row of each bank group, are timed together as a train.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from simaccel.hardware.dram import BankedDram, Timings
from simaccel.jit import inlined

TRAIN = 16  # bursts, at most
FINE = 16  # bits after the point, in the times of a DMA
_WINDOWS = 512  # of a calendar, which is a ring


def record(integers: str, **others: Any) -> np.dtype:
    return np.dtype([(name, np.int64) for name in integers.split()] + list(others.items()))


_DEVICE = record(
    " ".join(Timings.model_fields) + " queue bank_queue gap pace activate_gap train stripe channels ranks groups banks"
    " burst_shift piece_shift rank_shift group_shift bank_shift row_shift bus_window activate_window"
    " hashed hashed_bits active bursts activates",
    period=np.float64,  # core cycles a DRAM clock
    latency=(np.int64, 2),  # these three are for a read and for a write
    recovery=(np.int64, 2),
    turnaround=(np.int64, 2),
    starts=(np.int64, TRAIN),  # these three are scratch space for one train
    waits=(np.int64, TRAIN),
    ends=(np.int64, TRAIN),
)
# A bank's `row` is the last that was booked, and `old_row` the one before, which may not have closed yet.
_BANK = record("row free close old_row old_free old_close refresh served", queue=(np.int64, 32))
_CHANNEL = record("", last=(np.int64, 2), queued=(np.int64, 2), queue=(np.int64, (2, 256)))

unsigned = np.uint64  # as an index, it spares the test for a negative one


@inlined
def at(ring: np.ndarray, place: int) -> int:
    return ring[unsigned(place & len(ring) - 1)]


@inlined
def _insert(ring: np.ndarray, place: int, times: np.ndarray, count: int) -> None:
    """Merge in rising `times`. A ring holds when a queue's entries become free: with n, the next is n places back."""
    while count:
        time, latest = times[count - 1 & TRAIN - 1], at(ring, place - 1)
        if latest > time:
            ring[unsigned(place + count - 1 & len(ring) - 1)] = latest
            place -= 1
        else:
            count -= 1
            ring[unsigned(place + count & len(ring) - 1)] = time


@inlined
def _book(calendar: np.ndarray, shift: int, ready: int, length: int) -> int:
    """Take `length` clocks, from the window that holds `ready` on, and return when they end.

    A window is 2**`shift` clocks, and holds the time up to which the calendar is full from its start.
    """
    first = ready >> shift
    time = max(first << shift, calendar[first & _WINDOWS - 1])
    if time + length <= first + 1 << shift:  # the usual case, kept short
        calendar[first & _WINDOWS - 1] = time + length
        return time + length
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
                return time


@inlined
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


@inlined
def _time_train(memory: Any, lane: Any, slots: np.ndarray, place: Any, width: int, depth: int) -> None:
    """Time `depth` bursts to each of `width` neighbouring banks, which take turns."""
    (device, banks, channels, calendars), (number, rank, group, first, row) = memory, place
    write, bursts, issue, channel = lane.write & 1, width * depth, lane.next, channels[unsigned(number)]
    queue, queued, pace = channel.queue[write], channel.queued[write], device.pace
    arrival, ready = max(issue, at(queue, queued - device.queue)), 0
    for i in range(width):
        bank, activations = banks[unsigned(first + i)], calendars[unsigned(device.channels + rank)]
        seen = max(arrival, at(bank.queue, bank.served - device.bank_queue)) + 1
        ready = max(ready, _open_row(device, bank, activations, row, seen, write, depth) - i * pace)
        device.starts[i] = ready
    if width == 1 and device.gap > device.burst:
        calendar = calendars[unsigned(device.channels * (1 + device.ranks) + group)]
        ready = max(ready, _book(calendar, device.bus_window, ready, depth * device.gap) - depth * device.gap)

    # The controller keeps to one direction while it has work, so only a burst after a lull turns the bus.
    turn = device.turnaround[write]
    if channel.last[1 - write] + turn <= ready or ready <= channel.last[write] + device.turnaround[1 - write]:
        turn = 0
    end = _book(calendars[unsigned(number)], device.bus_window, ready, turn + bursts * device.burst)
    delay = max(ready + turn, end - device.burst - (bursts - 1) * pace) - device.starts[width - 1]

    command = waiting = done = 0
    latency, step, ahead = device.latency[write], lane.step >> FINE, device.bank_queue
    for i in range(width):
        bank, command = banks[unsigned(first + i)], device.starts[i] + delay + (i - width) * pace
        served = bank.served
        for j in range(depth):
            command += width * pace
            room = device.waits[unsigned(waiting)] = at(bank.queue, served + j - ahead)
            waiting += room > arrival
            bank.queue[served + j & len(bank.queue) - 1] = command
            done = device.ends[unsigned(i + j * width)] = max(command, issue + (i + j * width) * step + 1) + latency
        bank.served = served + depth
        if row == bank.row:
            bank.free, bank.close = command + device.gap, max(bank.close, command + device.recovery[write])
    last_slot, last_room = (
        at(slots, lane.issued + bursts - 1 - lane.cap),
        at(queue, queued + waiting - 1 - device.queue),
    )
    lane.next, lane.done = max(arrival, last_slot, last_room), max(lane.done, done)
    _insert(queue, queued, device.waits, waiting)
    _insert(slots, lane.issued, device.ends, bursts)
    channel.queued[write], channel.last[write] = queued + waiting, max(channel.last[write], command)


@inlined
def _stirred(number: int) -> int:
    number *= 0x4F1BBCDCBFA53E0B
    return (number ^ number >> 32) * 0x4F1BBCDCBFA53E0B >> 32 & 0x7FFFFFFF


@inlined
def serve(memory: Any, lane: Any, slots: np.ndarray) -> int:
    """Time the lane's next train, and return its length. `slots` has when its bursts in flight complete."""
    device, banks, channels, _ = memory
    burst, number = lane.burst, 0
    if device.channels > 1:
        piece, count = unsigned(burst >> device.piece_shift), unsigned(device.channels)
        lap = np.int64(piece // count)
        number = int(np.int64((piece + unsigned(lap + _stirred(lap >> 4))) % count if device.hashed else piece % count))
        burst = lap << device.piece_shift | burst & (1 << device.piece_shift) - 1
    if device.hashed:
        burst ^= _stirred(burst >> device.row_shift) & device.hashed_bits
    rank = number * device.ranks + (burst >> device.rank_shift & device.ranks - 1)
    group = burst >> device.group_shift & device.groups - 1
    bank = (rank * device.banks + (burst >> device.bank_shift & device.banks - 1)) * device.groups + group
    place = number, rank, rank * device.groups + group, bank, burst >> device.row_shift
    bursts = min(lane.last - lane.burst + 1, device.train - (burst & device.train - 1), lane.cap)
    busy_until = max(lane.next, banks[unsigned(bank)].free, channels[unsigned(number)].last[lane.write & 1])
    one = np.int64(1)  # each call is inlined and folded for it; a literal would have Numba compile each anew
    if bursts == 1 or at(slots, lane.issued + bursts - 1 - lane.cap) > busy_until + bursts * device.pace:
        bursts = 1
        _time_train(memory, lane, slots, place, one, one)
    elif device.stripe:
        width = min(bursts, device.groups - group)
        depth = 1 if group else max(bursts >> device.stripe, 1)
        bursts = width * depth
        _time_train(memory, lane, slots, place, width, depth)
    else:
        _time_train(memory, lane, slots, place, one, bursts)
    lane.issued, lane.burst, device.bursts = lane.issued + bursts, lane.burst + bursts, device.bursts + bursts
    return bursts


def _log2(count: int) -> int:
    return count.bit_length() - 1


def _constants(dram: BankedDram) -> dict[str, Any]:
    part, timing, geometry = dram.device, dram.device.timing, dram.device.geometry
    piece, gap = part.interleave_bytes // part.burst_bytes, max(timing.burst, timing.CCD_L)
    stripe = _log2(part.striped_groups)
    in_one_row = part.striped_groups * (geometry.column if part.shift("column") == stripe else 1)
    # Too few bank groups cannot take bursts back to back.
    pace = max(timing.burst, -(-gap // part.striped_groups))
    read_to_write = max(0, timing.CL + timing.burst - timing.CWL + timing.RTRS)
    return {
        **dict(timing),
        **dict(part.controller),
        "gap": gap,
        "pace": pace,
        "activate_gap": timing.activate_gap,
        "train": min(TRAIN // 2 if stripe else TRAIN, in_one_row, piece if dram.channel_count > 1 else TRAIN),
        "stripe": stripe,
        "channels": dram.channel_count,
        "ranks": geometry.rank,
        "groups": geometry.bank_group,
        "banks": geometry.bank,
        "burst_shift": _log2(part.burst_bytes),
        "piece_shift": _log2(piece),
        "rank_shift": part.shift("rank"),
        "group_shift": part.shift("bank_group"),
        "bank_shift": part.shift("bank"),
        "row_shift": part.shift("row"),
        "hashed": dram.hashed,
        "hashed_bits": sum(getattr(geometry, name) - 1 << part.shift(name) for name in ("bank", "bank_group"))
        & -part.striped_groups,
        "bus_window": _log2(8 * timing.burst),
        "activate_window": _log2(5 * timing.activate_gap),
        "latency": (timing.CL + timing.burst, timing.CWL + timing.burst),
        "recovery": (timing.RTP, timing.CWL + timing.burst + timing.WR),
        "turnaround": (timing.CWL + timing.burst + timing.WTR, read_to_write),
    }


@functools.lru_cache(maxsize=16)
def _idle(dram: BankedDram) -> tuple[np.ndarray, ...]:
    device, geometry = np.zeros(1, _DEVICE), dram.device.geometry
    for name, value in _constants(dram).items():
        device[name] = value
    banks = np.zeros((dram.channel_count, geometry.rank, geometry.bank_group * geometry.bank), _BANK)
    banks["row"] = banks["old_row"] = -1
    banks["refresh"] = np.arange(1, geometry.rank + 1)[:, None] * dram.device.timing.REFI // geometry.rank
    channels = np.zeros(dram.channel_count, _CHANNEL)
    channels["last"] = -(2**62)
    return device, banks.ravel(), channels


def idle_memory(dram: BankedDram) -> tuple[np.ndarray, ...]:
    """The device, banks, channels and calendars before the first burst. Ranks take turns to refresh."""
    geometry, timing = dram.device.geometry, dram.device.timing
    # A calendar for each channel's bus, for each rank's activations and, if they can bind, for each bank group.
    calendars = dram.channel_count * (1 + geometry.rank * (1 + geometry.bank_group * (timing.burst < timing.CCD_L)))
    copies = (np.frombuffer(bytearray(array.view(np.int64)), array.dtype) for array in _idle(dram))
    return *copies, np.zeros((calendars, _WINDOWS), np.int64)
