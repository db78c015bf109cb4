"""What each command costs when it runs alone, in core cycles. The mapper and the timing model both ask here.

Every count may be a number or a NumPy array. Whole cycles come back as floats.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from simaccel.dtypes import DType
from simaccel.errors import MappingError
from simaccel.hardware.dram import BankedDram
from simaccel.hardware.memory import FixedDram
from simaccel.hardware.quantities import ceil
from simaccel.hardware.schema import Hardware
from simaccel.hardware.section import Cost, Counts
from simaccel.hardware.units import LastAxes, Operations

DRAM = "dram"
Sparsity = tuple[int, int] | None


class TransferCost(NamedTuple):
    dma: Counts  # how long it holds its queue
    memory: Counts  # how much of the time of DRAM, or of a shared scratchpad, it uses up
    latency: Counts  # from then until dependants start


def _matrix_rate(hw: Hardware, a: DType, b: DType) -> Counts:
    rates = hw.matrix.rates
    if rates is None:
        return 1
    # A narrower operand is widened on its way in.
    widest = max((dtype.bits, dtype.is_float) for dtype in (a, b))
    multiplied = [dtype for dtype in (a, b) if (dtype.bits, dtype.is_float) == widest]
    for dtype in multiplied:
        if dtype not in rates:
            raise MappingError(
                f"the matrix unit of {hw.name} has no rate for {dtype}, only for {', '.join(rates) or 'nothing'}; "
                f"choose one of these with --precision, or give matrix.rates.{dtype}"
            )
    return min(rates[dtype] for dtype in multiplied)


def _kept(k: Counts, sparsity: Sparsity) -> Counts:
    return k if sparsity is None else ceil(k * sparsity[0] / sparsity[1])


def matrix_cost(
    hw: Hardware,
    a: DType,
    b: DType,
    batch: Counts,
    m: Counts,
    n: Counts,
    k: Counts,
    sparsity: Sparsity = None,
    last: LastAxes | None = None,
) -> Cost:
    """Of `batch` products of m x k and k x n. With sparsity, k counts the weights that are left out too."""
    kept = _kept(k, sparsity)
    last, rate = last if last and not sparsity else (m, kept), _matrix_rate(hw, a, b)
    if hw.software.narrow_penalty != 1:
        rate = rate / np.where(last[1] < hw.matrix.rows, hw.software.narrow_penalty, 1)
    return hw.matrix.cost(rate, batch, m, n, kept, last)


def matrix_peak(hw: Hardware, a: DType, b: DType, sparsity: Sparsity = None) -> float:
    """The MACs a cycle of one core."""
    dense = hw.matrix.rows * hw.matrix.cols * hw.matrix.arrays * _matrix_rate(hw, a, b)
    return dense if sparsity is None else dense * sparsity[1] / sparsity[0]


def matrix_traffic(
    hw: Hardware, a: DType, b: DType, batch: Counts, m: Counts, n: Counts, k: Counts, sparsity: Sparsity = None
) -> tuple[Counts, Counts, Counts]:
    """The bytes of a, b and the target that cross scratchpad ports."""
    kept = _kept(k, sparsity)
    of_a, of_b, of_target = hw.matrix.traffic(m, n, kept)
    if sparsity is not None:
        of_a = of_a * k / kept
    sum_bits = max(a.accumulator.bits, b.accumulator.bits)
    return batch * of_a * (a.bits / 8), batch * of_b * (b.bits / 8), batch * of_target * (sum_bits / 8)


def vector_cost(
    hw: Hardware, operations: Operations, elements: Counts, reduce: str | None = None, results: Counts = 0
) -> Cost:
    """Of some operations on each element, or of a move if there are none. The host runs what the unit lacks."""
    unit = hw.host if hw.host and hw.vector.missing(operations, reduce) else hw.vector
    return unit.cost(operations, elements, reduce, results)


def custom_cost(hw: Hardware, unit: str, operator: str, dtype: DType, rows: Counts, row_length: Counts) -> Cost:
    occupancy, latency = hw.units[unit].cost(operator, dtype, rows, row_length)
    if not np.all(np.isfinite(occupancy + latency) & (occupancy >= 0)):
        raise MappingError(f"the unit {unit!r} gives {operator} a cost that is negative or not finite")
    return Cost(ceil(occupancy), ceil(np.maximum(occupancy, latency)))


def issue_cycles(hw: Hardware, axes: Counts = 2) -> Counts:
    """To hand over one command that has `axes` axes."""
    return hw.issue.cost + hw.issue.axis_cost * axes


def port_cycles(hw: Hardware, scratchpad: str, size: Counts) -> Counts:
    """How much of a scratchpad's time some bytes use up, if no banks conflict."""
    pad = hw.scratchpads[scratchpad]
    return size / (pad.bandwidth * pad.ports)


def beat_factor(hw: Hardware, scratchpad: str) -> float:
    """How many times its bytes a transfer takes of a port: a DMA channel's beat holds a whole bank, however wide."""
    pad = hw.scratchpads[scratchpad]
    if pad.banks is None or pad.bandwidth == math.inf:
        return 1.0
    return max(pad.bandwidth / pad.banks / hw.dma.bandwidth, 1.0)


def conflict_factor(hw: Hardware, scratchpad: str, run_bytes: Counts, pitch_bytes: Counts) -> Counts:
    """How many times longer a port takes over runs that lie `pitch_bytes` apart than over contiguous bytes.

    A run takes whole words, and short runs are served together only as far as they lie in different banks.
    """
    pad = hw.scratchpads[scratchpad]
    if pad.banks is None or pad.bandwidth == math.inf:
        return 1.0
    word = max(pad.bandwidth / pad.banks, 1)
    words, pitch = ceil(run_bytes / word), pitch_bytes / word
    starts = np.where(pitch == np.floor(pitch), pad.banks // np.gcd(np.int64(pitch), pad.banks), pad.banks)
    fetched = np.minimum(words * word, np.maximum(pitch_bytes, run_bytes))
    apart = fetched / run_bytes * np.maximum(pad.banks / (starts * words), 1)
    return np.where(pitch_bytes > run_bytes, apart, 1.0)


def dram_bandwidth(hw: Hardware) -> float:
    """The peak, in bytes a cycle."""
    if isinstance(hw.dram, BankedDram):
        return hw.dram.bandwidth / hw.clock
    return hw.dram.bandwidth if isinstance(hw.dram, FixedDram) else math.inf


def pipe_cycles(hw: Hardware, runs: Counts, run_bytes: Counts) -> Counts:
    """The time of the DRAM's data bus for some runs, at its peak."""
    burst = hw.dram.burst_bytes if isinstance(hw.dram, BankedDram) else getattr(hw.dram, "burst", 1)
    return runs * ceil(run_bytes / burst) * burst / dram_bandwidth(hw)


def request_cycles(hw: Hardware, runs: Counts, run_bytes: Counts, round_trip: Counts) -> tuple[Counts, Counts]:
    """Under the cap on outstanding requests: how long a transfer holds its queue, and when its last reply comes."""
    if hw.dma.in_flight is None:
        return 0.0 * runs, round_trip
    windows = runs * ceil(run_bytes / hw.dma.request) / hw.dma.in_flight
    return windows * round_trip, ceil(windows) * round_trip


def preparation_cycles(hw: Hardware, runs: Counts, run_bytes: Counts) -> Counts:
    """The host's time for a tile in DRAM: packing its rows together, and flushing caches unless it is coherent."""
    if hw.host is None:
        return 0.0 * runs
    return runs * run_bytes * ((runs > 1) / hw.host.repack + (hw.cache is None) / hw.host.flush)


def transfer_cost(
    hw: Hardware, source: str | None, target: str, runs: Counts, run_bytes: Counts, stride_bytes: Counts
) -> TransferCost:
    """Of one transfer between memories, or of a fill if `source` is None. The runs are those of the far side.

    It is exact for fixed and ideal DRAM, and an estimate for banked DRAM. A cache is taken to miss.
    """
    sides = [memory for memory in (source, target) if memory is not None]
    pads = [memory for memory in sides if memory != DRAM]
    shared = [pad for pad in pads if hw.scratchpads[pad].shared]
    in_dram, size = len(sides) - len(pads), runs * run_bytes
    stream = hw.dma.cycles(runs, run_bytes)
    memory = size * sum(port_cycles(hw, pad, beat_factor(hw, pad)) for pad in shared)
    # The cycles for a byte at each place on its way. It goes through one port of each end.
    paces = [
        port_cycles(hw, pad, beat_factor(hw, pad) * max(hw.scratchpads[pad].ports, pads.count(pad))) for pad in pads
    ]
    round_trip = 0.0
    if len(pads) > len(shared) and (in_dram or shared):
        paces.append(1 / hw.interconnect.bandwidth)
        round_trip += hw.interconnect.delay(None, hw.cores - 1, hw.cores)
    if in_dram and hw.cache:
        paces.append(in_dram / hw.cache.bandwidth)
        round_trip += hw.cache.latency
    stream = np.maximum(stream, size * max(paces, default=0.0))
    if in_dram:
        if hw.host:
            stream = np.maximum(stream, preparation_cycles(hw, runs, run_bytes))
        if isinstance(hw.dram, BankedDram):
            used, alone = hw.dram.estimate(runs, run_bytes, stride_bytes, hw.dma.in_flight)
            memory, idle = used * (in_dram * hw.clock), hw.dram.latency * hw.clock
            stream = np.maximum(stream, np.maximum(memory, alone * hw.clock))
            return TransferCost(ceil(hw.dma.setup + stream), memory, ceil(round_trip + idle))
        memory = in_dram * pipe_cycles(hw, runs, run_bytes)
        stream, round_trip = np.maximum(stream, memory), round_trip + getattr(hw.dram, "latency", 0)
    window, last_reply = request_cycles(hw, runs, run_bytes, round_trip)
    setup, held = ceil(hw.dma.setup), ceil(np.maximum(stream, window))
    return TransferCost(setup + held, memory, np.maximum(ceil(stream) + ceil(round_trip), ceil(last_reply)) - held)
