"""Turns a chunk of runs into what each asks of the machine, by the unit costs, for all of them at once."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from simaccel.dtypes import DType
from simaccel.errors import ProgramError
from simaccel.hardware import Cost, Hardware, costs
from simaccel.hardware.dram import BankedDram
from simaccel.hardware.memory import Interconnect
from simaccel.hardware.quantities import ceil
from simaccel.program import tables as t
from simaccel.program.commands import DRAM, Command, Custom, Matmul, Scatter, Vector
from simaccel.program.tables import Tables
from simaccel.program.walker import Chunk
from simaccel.timing.cache import LastLevelCache
from simaccel.timing.dram import AXES, CYCLES, RUN_BYTES
from simaccel.timing.fabric import ASKS, COMPUTE, MATMUL, TRANSFER, UNSTOPPABLE, USE
from simaccel.timing.geometry import Geometry, measure
from simaccel.timing.result import CAUSES

MATRIX, VECTOR, DRAM_BANDWIDTH, DRAM_LATENCY, BANK_CONFLICTS, INTERCONNECT, COMMAND_ISSUE, DMA, HOST = range(9)
# A run's uses are these, then a port for each operand, then the links. The first three are their resources' numbers.
_DRAM, _CACHE, _HOST, _DMA, _PORTS = range(5)


class MatrixWork(NamedTuple):
    a: DType
    b: DType
    sparsity: tuple[int, int] | None


class VectorWork(NamedTuple):
    operations: tuple[tuple[str, DType], ...]
    reduce: str | None


class CustomWork(NamedTuple):
    unit: str
    operator: str
    dtype: DType


def dtype_of(command: Command, operand: int) -> DType:
    buffer = command.operands[operand].buffer
    return DType.INT64 if buffer is None else buffer.dtype


def work_of(command: Command) -> MatrixWork | VectorWork | CustomWork | None:
    """What a compute command's cost depends on, besides its shape."""
    if isinstance(command, Matmul):
        return MatrixWork(dtype_of(command, 0), dtype_of(command, 1), command.sparsity)
    if isinstance(command, Vector) and command.counts_macs:
        return VectorWork((("mac", dtype_of(command, 0)),), command.reduce)
    if isinstance(command, Vector):
        return VectorWork(tuple((s.operation, s.dtype) for s in command.expression if s.arguments), command.reduce)
    return CustomWork(command.unit, command.operator, dtype_of(command, 0)) if isinstance(command, Custom) else None


@functools.lru_cache(maxsize=8)
def _routes(interconnect: Interconnect, cores: int) -> tuple[np.ndarray, np.ndarray]:
    """Which links lie between two ends, and their latency. End -1 is the memory side."""
    ends = [*range(cores), None]
    names = [[interconnect.route(a, b, cores) if a != b else [] for b in ends] for a in ends]
    numbers: dict[str, int] = {}
    crossed = [
        (a, b, numbers.setdefault(name, len(numbers)))
        for a, routes in enumerate(names)
        for b, route in enumerate(routes)
        for name in route
    ]
    links = np.zeros((len(ends), len(ends), len(numbers)), np.bool_)
    links[tuple(np.transpose(crossed))] = True
    return links, np.array([[interconnect.delay(a, b, cores) if a != b else 0.0 for b in ends] for a in ends])


@dataclass
class Demand:
    """What runs ask of the fabric, and the activity that they stand for."""

    command: np.ndarray
    asks: np.ndarray
    uses: np.ndarray
    geometry: Geometry
    traffic: np.ndarray  # [run, operand], in bytes
    link_bytes: np.ndarray
    pipe: np.ndarray  # cycles of the DRAM's data bus
    descriptors: np.ndarray  # [run, read or write, column]
    offsets: dict[tuple[int, int], np.ndarray] = field(default_factory=dict)  # by row and side, where it is indexed

    @property
    def on_host(self) -> np.ndarray:
        return self.uses["cycles"][:, _HOST]


class Demands:
    """Takes a program's chunks in order. `indices` are those of the record; without them they are spread evenly.

    When `estimating`, addresses mean nothing, and a cache misses.
    """

    def __init__(
        self, tables: Tables, hw: Hardware, indices: np.ndarray | None = None, *, estimating: bool = False
    ) -> None:
        self.tables, self.hw, self._indices, self._indices_used = tables, hw, indices, 0
        for memory in set(tables.memories) - {DRAM, *hw.scratchpads}:
            raise ProgramError(f"the program uses the scratchpad {memory!r}, which {hw.name} lacks")
        for unit in set(tables.queues[4:]) - set(hw.units):
            raise ProgramError(f"the program uses the unit {unit!r}, which {hw.name} lacks")
        if tables.cores > hw.cores:
            raise ProgramError(f"the program uses {tables.cores} cores, and {hw.name} has {hw.cores}")
        self.banked = isinstance(hw.dram, BankedDram)
        self.follows_addresses = (self.banked or hw.cache is not None) and not estimating
        self.causes = [*CAUSES, *hw.units]
        self._cache = LastLevelCache(hw.cache, tables.buffers) if hw.cache and not estimating else None
        self._links, self._delays = _routes(hw.interconnect, hw.cores)
        links = self._links.shape[2] if hw.interconnect.bandwidth < math.inf else 0
        self.uses = _PORTS + tables.width + (links if hw.multicast else min(links, self._links.sum(2).max()))
        # DRAM, cache and host; then for each core its DMA, and its part of each scratchpad; then the links.
        self.resources = [DRAM_BANDWIDTH, DRAM_BANDWIDTH, HOST] + [DMA] * hw.cores
        self.resources += [BANK_CONFLICTS] * (hw.cores * (len(tables.memories) - 1)) + [INTERCONNECT] * links
        # The commands whose runs differ by more than their shapes and a shift of their addresses.
        self.unlike = (tables.columns.command[:, t.INDEXED] >= 0) & self.follows_addresses
        self.unlike |= (tables.columns.operand[:, :, t.MEMORY] == 0).any(1) & (hw.cache is not None)
        groups: dict[Hashable, int] = {}
        self._group = np.array([groups.setdefault(work_of(c), len(groups)) for c in tables.commands], np.int64)
        self._works = list(groups)
        self._merges = np.array([isinstance(c, Scatter) and c.combine is not None for c in tables.commands], np.bool_)
        self._is_far = np.array([name == DRAM or hw.scratchpads[name].shared for name in tables.memories] + [False])

    def __call__(self, chunk: Chunk) -> Demand:
        rows, columns = len(chunk.command), self.tables.columns
        geometry = measure(columns, chunk, descriptors=self.follows_addresses)
        command, operand = columns.command[chunk.command], columns.operand[chunk.command]
        filled = geometry.elements > 0
        traffic = (geometry.moved * operand[:, :, t.BITS] + 7) // 8 * (operand[:, :, t.MEMORY] >= 0)
        asks, uses = np.zeros(rows, ASKS), np.zeros((rows, self.uses), USE)
        asks["follows"] = (np.arange(rows) + chunk.first - chunk.flag) * command[:, t.MULTICAST] * filled
        uses["resource"][:, :_DMA], uses["resource"][:, _DMA] = range(_DMA), _DMA + chunk.core
        none = np.zeros(rows, np.int64)
        demand = Demand(chunk.command, asks, uses, geometry, traffic, none, np.zeros(rows), geometry.descriptor)
        group = np.where(filled, self._group[chunk.command], -1)
        transfers = np.zeros(0, np.int64)
        for number in np.flatnonzero(np.bincount(group + 1)[1:]):
            picked = np.flatnonzero(group == number)
            if self._works[number] is None:
                transfers = picked
            else:
                self._compute(demand, chunk, picked, self._works[number], command[picked], operand[picked])
        traffic[asks["follows"] > 0, 0] = 0
        traffic[self._merges[chunk.command], 2:3] *= 2  # the target is read too
        home = np.where(operand[:, :, t.OWNER] >= 0, operand[:, :, t.OWNER], chunk.core[:, None])
        home[self._is_far[operand[:, :, t.MEMORY]]] = -1
        self._use_ports(demand, operand, home)
        if len(transfers):
            self._transfer(demand, chunk, transfers, command[transfers], operand[transfers], home[transfers])
        if asks["alone"].max(initial=0) > 2.0**46:
            raise ProgramError("a command takes over 2**46 cycles, which is more than can be timed")
        return demand

    def _compute(
        self, demand: Demand, chunk: Chunk, rows: np.ndarray, work: Any, command: np.ndarray, operand: np.ndarray
    ) -> None:
        hw, asks, traffic, cause = self.hw, demand.asks, demand.traffic, MATRIX
        elements, target = demand.geometry.elements[rows], command[:, t.OPERANDS] - 1
        old_target = chunk.flag[rows] * traffic[rows, target]
        cost: Cost
        if isinstance(work, MatrixWork):
            batch, m, n, k, last_m, last_k = demand.geometry.sizes[rows].T.astype(float)
            product = (hw, work.a, work.b, batch, m, n, k, work.sparsity)
            cost, (a, b, sums) = (
                costs.matrix_cost(*product, (last_m, last_k)),
                map(ceil, costs.matrix_traffic(*product)),
            )
            traffic[rows, 0], traffic[rows, 1], traffic[rows, target] = a, b, sums
            if work.sparsity:
                traffic[rows, 2] = ceil(b * operand[:, 2, t.BITS] / work.b.bits)
        elif isinstance(work, VectorWork):
            cost = costs.vector_cost(hw, work.operations, elements, work.reduce, demand.geometry.moved[rows, target])
            cause = HOST if hw.vector.missing(*work) else VECTOR
            demand.on_host[rows] = cost.occupancy * (cause == HOST)
        else:
            length = chunk.shape[rows, command[:, t.RANK] - 1]
            cost = costs.custom_cost(hw, work.unit, work.operator, work.dtype, elements // length, length)
            cause = self.causes.index(work.unit)
        traffic[rows, target] += old_target
        asks["unit"][rows] = asks["alone"][rows] = cost.occupancy
        asks["latency"][rows] = cost.latency - cost.occupancy
        asks["alone_cause"][rows] = asks["latency_cause"][rows] = cause
        asks["priority"][rows] = UNSTOPPABLE if cause == MATRIX else COMPUTE

    def _use_ports(self, demand: Demand, operand: np.ndarray, home: np.ndarray) -> None:
        """An operand goes through one port, so it bounds the run's time however many there are."""
        hw, geometry, ports = self.hw, demand.geometry, demand.uses[:, _PORTS : _PORTS + self.tables.width]
        for number, name in enumerate(self.tables.memories[1:], 1):
            pad = hw.scratchpads[name]
            if pad.bandwidth < math.inf:
                here = np.nonzero((operand[:, :, t.MEMORY] == number) & (demand.traffic > 0))
                size = operand[:, :, t.BITS][here] / 8
                factor = costs.conflict_factor(hw, name, geometry.run[here] * size, geometry.pitch[here] * size)
                moves = demand.asks["priority"][here[0]] == TRANSFER
                factor = np.maximum(factor, moves * costs.beat_factor(hw, name))
                cycles = costs.port_cycles(hw, name, demand.traffic[here] * factor)
                ports["resource"][here] = _DMA + number * hw.cores + np.maximum(home[here], 0)
                ports["cycles"][here] = cycles
                np.maximum.at(demand.asks["alone"], here[0], cycles * pad.ports)
        together = (ports["resource"][:, :, None] == ports["resource"][:, None]) * ports["cycles"][:, None]
        asks, busiest = demand.asks, together.sum(2).max(1)
        asks["alone"] = np.maximum(asks["alone"], busiest)
        # A matmul that would starve transfers of its ports gives way to them, or the DRAM would stand idle meanwhile.
        rate = min(costs.dram_bandwidth(hw), hw.dma.channels * hw.dma.bandwidth)
        needed = max(
            rate / (pad.bandwidth * pad.ports) if pad.bandwidth < math.inf else 0 for pad in hw.scratchpads.values()
        )
        starves = busiest > asks["alone"] * max(1 - needed, 0)
        asks["priority"][starves & (asks["priority"] == UNSTOPPABLE)] = MATMUL

    def _transfer(
        self, demand: Demand, chunk: Chunk, rows: np.ndarray, command: np.ndarray, operand: np.ndarray, home: np.ndarray
    ) -> None:
        """Each array with two columns has the source and the target. A fill has no source and a read no target."""
        hw, geometry, asks = self.hw, demand.geometry, demand.asks
        each, last = np.arange(len(rows))[:, None], command[:, t.OPERANDS] - 1
        sides = np.stack([np.zeros_like(last), last], 1)
        exists = np.stack([command[:, t.KIND] != t.FILL, command[:, t.KIND] != t.READ], 1)
        size, bits = demand.traffic[rows[:, None], sides] * exists, operand[each, sides, t.BITS]
        run_bytes = geometry.run[rows[:, None], sides] * bits / 8
        pieces = geometry.moved[rows[:, None], sides] / geometry.run[rows[:, None], sides] * (size > 0)
        pieces[:, 1] *= 1 + self._merges[chunk.command[rows]]
        in_dram = (operand[each, sides, t.MEMORY] == 0) & exists
        ends = np.where(exists, home[each, sides], chunk.core[rows, None])
        ends[~exists[:, 0], 0] = ends[~exists[:, 0], 1]  # a fill's value is made where it lands

        beat, read = geometry.beat[rows], geometry.moved[rows, 0]
        border = (geometry.elements[rows] - read) * bits[:, 1] / 8
        dma = hw.dma.cycles(read / beat, beat * bits[:, 0] / 8) + hw.dma.cycles(border > 0, border)
        links, delay = self._links[ends[:, 0], ends[:, 1]], self._delays[ends[:, 0], ends[:, 1]]
        follows = asks["follows"][rows]
        followers = np.flatnonzero(follows)
        leaders = rows.searchsorted(rows[followers] - follows[followers])  # idle cores between have no place in `rows`
        np.logical_or.at(links, leaders, links[followers])
        np.maximum.at(delay, leaders, delay[followers])
        carried = np.where(in_dram[:, 1], size[:, 1], size[:, 0]) * (follows == 0) * links.any(1)
        demand.link_bytes[rows] = carried * links.sum(1)
        if room := self.uses - _PORTS - self.tables.width:
            crossed = np.argsort(~links, axis=1, kind="stable")[:, :room]
            demand.uses["resource"][rows, -room:] = len(self.resources) - links.shape[1] + crossed
            demand.uses["cycles"][rows, -room:] = links[each, crossed] * carried[:, None] / hw.interconnect.bandwidth

        touches_dram = (in_dram & (size > 0)).any(1)
        pipe, cached = (costs.pipe_cycles(hw, pieces, run_bytes) * in_dram).sum(1), np.zeros(len(rows))
        beyond = touches_dram * getattr(hw.dram, "latency", 0) * (not self.banked)
        if self.follows_addresses:
            demand.descriptors[rows[followers]] = 0
            merged = rows[self._merges[chunk.command[rows]]]
            demand.descriptors[merged, 1, AXES] = 2 * np.maximum(demand.descriptors[merged, 1, AXES], 1)
            for row in rows[command[:, t.INDEXED] >= 0].tolist():
                self._list_offsets(demand, chunk, row)
        mean_beyond = beyond
        if hw.cache and self._cache:
            demand.descriptors, demand.offsets = self._cache.filter(demand.descriptors, demand.offsets), {}
            missed, lines = (
                demand.descriptors[rows, :, RUN_BYTES],
                (pieces * ceil(run_bytes / hw.cache.line) * in_dram).sum(1),
            )
            pipe, cached = costs.pipe_cycles(hw, 1, missed.sum(1)), (size * in_dram).sum(1) / hw.cache.bandwidth
            miss_rate = np.minimum(missed[:, 0] / hw.cache.line / np.maximum(lines, 1), 1)
            beyond, mean_beyond = (
                beyond * share + touches_dram * hw.cache.latency for share in (miss_rate > 0, miss_rate)
            )
        # Requests go to the side that is not the core's own.
        remote = np.where(in_dram.any(1, keepdims=True), in_dram, ends != chunk.core[rows, None]) & exists
        window, last_reply = costs.request_cycles(hw, pieces * remote, run_bytes, (delay + mean_beyond)[:, None])
        on_host = (costs.preparation_cycles(hw, pieces, run_bytes) * in_dram).sum(1)

        demand.pipe[rows] = pipe
        demand.uses["cycles"][rows, :_PORTS] = uses = np.stack([pipe * (not self.banked), cached, on_host, dma], 1)
        limits = np.column_stack([uses, carried / hw.interconnect.bandwidth, asks["alone"][rows], window.max(1)])
        stream, alone = limits[:, :-1].max(1), np.maximum(limits.max(1), command[:, t.KIND] == t.READ)
        finish = np.maximum(ceil(stream) + ceil(delay + beyond), ceil(last_reply.max(1)))
        waits_on = np.where(touches_dram & ((beyond >= delay) | self.banked), DRAM_LATENCY, INTERCONNECT)
        causes = np.array([DRAM_BANDWIDTH, DRAM_BANDWIDTH, HOST, DMA, INTERCONNECT, BANK_CONFLICTS, -1])
        causes = causes[limits.argmax(1)]
        asks["alone"][rows], asks["setup"][rows] = alone, ceil(hw.dma.setup)
        asks["latency"][rows], asks["latency_cause"][rows] = np.maximum(finish - ceil(alone), 0), waits_on
        asks["alone_cause"][rows] = np.where(causes < 0, waits_on, causes)
        if isinstance(hw.dram, BankedDram) and self.follows_addresses:
            bursts = pipe * costs.dram_bandwidth(hw) / hw.dram.burst_bytes
            asks["round_trips"][rows] = ceil(
                (1 + bursts // (hw.dma.in_flight or math.inf)) * hw.dram.latency * hw.clock
            )
            asks["streams"][rows] = (demand.descriptors[rows, :, RUN_BYTES] > 0) @ np.array([1, 2])
            demand.descriptors[rows, :, CYCLES] = (dma / np.maximum(in_dram.sum(1), 1))[:, None]

    def _list_offsets(self, demand: Demand, chunk: Chunk, row: int) -> None:
        """Where each index takes a gather or a scatter, in bytes."""
        number = chunk.command[row]
        command, strides = self.tables.columns.command[number], self.tables.columns.stride[number]
        indexed, limit = command[t.INDEXED], int(command[t.LIMIT])
        places = np.zeros(1, np.int64)
        for axis in np.flatnonzero(strides[1]):
            places = (places[:, None] + np.arange(chunk.shape[row, axis]) * strides[indexed, axis]).ravel()
        if self._indices is None:
            indices = (np.arange(len(places)) * (limit / len(places))).astype(np.int64)
        else:
            indices = self._indices[self._indices_used : self._indices_used + len(places)]
            self._indices_used += len(places)
            if len(indices) < len(places):
                raise ProgramError(f"the record has too few indices for {self.tables.commands[number]}")
        bits = self.tables.columns.operand[number, indexed, t.BITS]
        demand.offsets[row, indexed // 2] = (places + indices * command[t.STEP]) * bits // 8
