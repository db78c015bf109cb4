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
from simaccel.timing.fabric import RUN, USE
from simaccel.timing.geometry import Geometry, measure
from simaccel.timing.result import CAUSES

MATRIX, VECTOR, DRAM_BANDWIDTH, DRAM_LATENCY, BANK_CONFLICTS, INTERCONNECT, COMMAND_ISSUE, DMA, HOST = range(
    len(CAUSES)
)
# A run uses a port for each operand, and then these. The first three are also the numbers of their resources.
_DRAM, _CACHE, _HOST, _DMA, _LINKS = range(-5, 0)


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
    """A chunk's runs, with the arrays that `Fabric` takes and the activity that they stand for."""

    runs: np.ndarray
    uses: np.ndarray
    links: np.ndarray
    geometry: Geometry
    traffic: np.ndarray  # [run, operand], in bytes
    leader: np.ndarray  # the row of the run whose read it shares, or its own
    link_bytes: np.ndarray
    pipe: np.ndarray  # cycles of the DRAM's data bus
    on_host: np.ndarray
    descriptors: np.ndarray  # [run, read or write, column]
    offsets: dict[tuple[int, int], np.ndarray] = field(default_factory=dict)  # by row and side, where it is indexed

    @functools.cached_property
    def streams(self) -> np.ndarray:
        """The descriptors as banked DRAM takes them."""
        return self.descriptors.reshape(-1, self.descriptors.shape[2])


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
        self._cache = LastLevelCache(hw.cache) if hw.cache and not estimating else None
        self._links, self._delays = _routes(hw.interconnect, hw.cores)
        self.links = self._links.shape[2] if hw.interconnect.bandwidth < math.inf else 0
        self.uses = tables.width - _DRAM
        # DRAM, cache and host; then for each core its DMA, and its part of each scratchpad; then the links.
        self.resources = [DRAM_BANDWIDTH, DRAM_BANDWIDTH, HOST] + [DMA] * hw.cores
        self.resources += [BANK_CONFLICTS] * (hw.cores * (len(tables.memories) - 1)) + [INTERCONNECT] * self.links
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
        traffic = (geometry.count * operand[:, :, t.BITS] + 7) // 8 * (operand[:, :, t.MEMORY] >= 0)
        leader = np.where((command[:, t.MULTICAST] > 0) & filled, chunk.flag - chunk.first, np.arange(rows))
        demand = Demand(
            np.zeros(rows, RUN), np.zeros((rows, self.uses), USE), np.zeros((rows, self.links), np.bool_), geometry,
            traffic, leader, np.zeros(rows, np.int64), np.zeros(rows), np.zeros(rows), geometry.descriptor,
        )  # fmt: skip
        group = np.where(filled, self._group[chunk.command], -1)
        transfers = np.zeros(0, np.int64)
        for number in np.flatnonzero(np.bincount(group + 1)[1:]):
            picked = np.flatnonzero(group == number)
            if self._works[number] is None:
                transfers = picked
            else:
                self._compute(demand, chunk, picked, self._works[number], command[picked], operand[picked])
        follows = leader != np.arange(rows)
        traffic[follows, 0] = 0
        traffic[self._merges[chunk.command], 2:3] *= 2  # the target is read too
        home = np.where(operand[:, :, t.OWNER] >= 0, operand[:, :, t.OWNER], chunk.core[:, None])
        home[self._is_far[operand[:, :, t.MEMORY]]] = -1
        self._use_ports(demand, operand, home)
        if len(transfers):
            self._transfer(demand, chunk, transfers, command[transfers], operand[transfers], home[transfers])
        if demand.runs["alone"].sum() > 2.0**52:
            raise ProgramError("the program takes over 2**52 cycles, which is more than can be timed")
        return demand

    def _compute(
        self, demand: Demand, chunk: Chunk, rows: np.ndarray, work: Any, command: np.ndarray, operand: np.ndarray
    ) -> None:
        hw, runs, traffic, cause = self.hw, demand.runs, demand.traffic, MATRIX
        elements, target = demand.geometry.elements[rows], command[:, t.OPERANDS] - 1
        old_target = chunk.flag[rows] * traffic[rows, target]
        cost: Cost
        if isinstance(work, MatrixWork):
            sizes = demand.geometry.sizes[rows].T.astype(float)
            cost = costs.matrix_cost(hw, work.a, work.b, *sizes, work.sparsity)
            a, b, sums = map(ceil, costs.matrix_traffic(hw, work.a, work.b, *sizes, work.sparsity))
            traffic[rows, 0], traffic[rows, 1], traffic[rows, target] = a, b, sums
            if work.sparsity:
                traffic[rows, 2] = ceil(b * operand[:, 2, t.BITS] / work.b.bits)
        elif isinstance(work, VectorWork):
            cost = costs.vector_cost(hw, work.operations, elements, work.reduce, demand.geometry.count[rows, target])
            cause = HOST if hw.vector.missing(*work) else VECTOR
            if cause == HOST:
                demand.uses[rows, _HOST] = _HOST - _DRAM, 0
                demand.uses["cycles"][rows, _HOST] = demand.on_host[rows] = cost.occupancy
        else:
            length = chunk.shape[rows, command[:, t.RANK] - 1]
            cost, cause = costs.custom_cost(hw, *work, elements // length, length), self.causes.index(work.unit)
        traffic[rows, target] += old_target
        runs["unit"][rows] = runs["alone"][rows] = cost.occupancy
        runs["latency"][rows] = cost.latency - cost.occupancy
        runs["alone_cause"][rows] = runs["latency_cause"][rows] = cause
        runs["computes"][rows], runs["blame"][rows] = 1, BANK_CONFLICTS

    def _use_ports(self, demand: Demand, operand: np.ndarray, home: np.ndarray) -> None:
        """An operand goes through one port, so it bounds the run's time however many there are."""
        hw, geometry, width = self.hw, demand.geometry, self.tables.width
        for number, name in enumerate(self.tables.memories[1:], 1):
            pad = hw.scratchpads[name]
            if pad.bandwidth < math.inf:
                here = np.nonzero((operand[:, :, t.MEMORY] == number) & (demand.traffic > 0))
                size = operand[:, :, t.BITS][here] / 8
                factor = costs.conflict_factor(hw, name, geometry.run[here] * size, geometry.pitch[here] * size)
                cycles = costs.port_cycles(hw, name, demand.traffic[here] * factor)
                demand.uses["resource"][:, :width][here] = 3 + number * hw.cores + np.maximum(home[here], 0)
                demand.uses["cycles"][:, :width][here] = cycles
                np.maximum.at(demand.runs["alone"], here[0], cycles * pad.ports)

    def _transfer(
        self, demand: Demand, chunk: Chunk, rows: np.ndarray, command: np.ndarray, operand: np.ndarray, home: np.ndarray
    ) -> None:
        """Each array with two columns has the source and the target. A fill has no source and a read no target."""
        hw, geometry, runs = self.hw, demand.geometry, demand.runs
        each, last = np.arange(len(rows))[:, None], command[:, t.OPERANDS] - 1
        sides = np.stack([np.zeros_like(last), last], 1)
        exists = np.stack([command[:, t.KIND] != t.FILL, command[:, t.KIND] != t.READ], 1)
        size, bits = demand.traffic[rows[:, None], sides] * exists, operand[each, sides, t.BITS]
        run_bytes = geometry.run[rows[:, None], sides] * bits / 8
        pieces = geometry.count[rows[:, None], sides] / geometry.run[rows[:, None], sides] * (size > 0)
        pieces[:, 1] *= 1 + self._merges[chunk.command[rows]]
        in_dram = (operand[each, sides, t.MEMORY] == 0) & exists
        ends = np.where(exists, home[each, sides], chunk.core[rows, None])
        ends[~exists[:, 0], 0] = ends[~exists[:, 0], 1]  # a fill's value is made where it lands

        beat, read = geometry.beat[rows], geometry.count[rows, 0]
        border = (geometry.elements[rows] - read) * bits[:, 1] / 8
        dma = hw.dma.cycles(read / beat, beat * bits[:, 0] / 8) + hw.dma.cycles(border > 0, border)
        links, delay = self._links[ends[:, 0], ends[:, 1]], self._delays[ends[:, 0], ends[:, 1]]
        followers = np.flatnonzero(demand.leader[rows] != rows)
        if len(followers):
            leaders = np.searchsorted(rows, demand.leader[rows[followers]])
            np.logical_or.at(links, leaders, links[followers])
            np.maximum.at(delay, leaders, delay[followers])
        carried = np.where(in_dram[:, 1], size[:, 1], size[:, 0] * exists[:, 0]) * (demand.leader[rows] == rows)
        crossed = links.sum(1)
        demand.link_bytes[rows], demand.links[rows] = carried * crossed, links[:, : self.links]

        touches_dram = (in_dram & (size > 0)).any(1)
        pipe, cached = (costs.pipe_cycles(hw, pieces, run_bytes) * in_dram).sum(1), np.zeros(len(rows))
        beyond = touches_dram * getattr(hw.dram, "latency", 0) * (not self.banked)
        if self.follows_addresses:
            demand.descriptors[rows[followers]] = 0
            merged = rows[self._merges[chunk.command[rows]]]
            demand.descriptors[merged, 1, AXES] = 2 * np.maximum(demand.descriptors[merged, 1, AXES], 1)
            for row in rows[command[:, t.INDEXED] >= 0].tolist():
                self._list_offsets(demand, chunk, row)
        if hw.cache and self._cache:
            demand.descriptors, demand.offsets = self._cache.filter(demand.descriptors, demand.offsets), {}
            missed = demand.descriptors[rows, :, RUN_BYTES]
            pipe, cached = costs.pipe_cycles(hw, 1, missed.sum(1)), (size * in_dram).sum(1) / hw.cache.bandwidth
            beyond = beyond * (missed[:, 0] > 0) + touches_dram * hw.cache.latency
        # Requests go to the side that is not the core's own.
        remote = np.where(in_dram.any(1, keepdims=True), in_dram, ends != chunk.core[rows, None]) & exists
        window, last_reply = costs.request_cycles(hw, pieces * remote, run_bytes, (delay + beyond)[:, None])
        demand.pipe[rows] = pipe
        demand.on_host[rows] = (costs.preparation_cycles(hw, pieces, run_bytes) * in_dram).sum(1)

        uses = np.stack([pipe * (not self.banked), cached, demand.on_host[rows], dma, carried * (crossed > 0)], 1)
        uses[:, _LINKS] /= hw.interconnect.bandwidth
        demand.uses["cycles"][rows, _DRAM:] = uses
        demand.uses["resource"][rows, _DRAM:_DMA] = range(3)
        demand.uses["resource"][rows, _DMA] = 3 + chunk.core[rows]
        limits = np.column_stack([uses, runs["alone"][rows], window.max(1)])
        stream, alone = limits[:, :-1].max(1), np.maximum(limits.max(1), command[:, t.KIND] == t.READ)
        waits_on = np.where(beyond + self.banked * touches_dram > 0, DRAM_LATENCY, INTERCONNECT)
        causes = np.array([DRAM_BANDWIDTH, DRAM_BANDWIDTH, HOST, DMA, INTERCONNECT, BANK_CONFLICTS, -1])[
            limits.argmax(1)
        ]
        runs["alone"][rows], runs["setup"][rows] = alone, ceil(hw.dma.setup)
        runs["latency"][rows] = np.maximum(
            np.maximum(ceil(stream) + ceil(delay + beyond), ceil(last_reply.max(1))) - ceil(alone), 0
        )
        runs["alone_cause"][rows] = runs["blame"][rows] = np.where(causes < 0, waits_on, causes)
        runs["latency_cause"][rows] = waits_on
        if self.banked and self.follows_addresses:
            runs["streams"][rows] = (demand.descriptors[rows, :, RUN_BYTES] > 0) @ np.array([1, 2])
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
