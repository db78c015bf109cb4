"""What each stage of a plan costs for many tile sizes at once, by the hardware's own unit costs."""

from __future__ import annotations

import functools
import math
import operator
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from simaccel.compiler import pipeline as p
from simaccel.compiler.plan import TRANSFERS, Dim, Plan, Sizes, Stage, Tile
from simaccel.dtypes import DType
from simaccel.hardware import Hardware, costs
from simaccel.integers import ceil_div
from simaccel.program.commands import DRAM


def _times(factors: Sequence[Any]) -> Any:
    """`math.prod`, less its first multiplication."""
    return functools.reduce(operator.mul, factors) if factors else 1


def _product(sizes: Sizes, axes: Iterable[int]) -> Any:
    return _times([sizes[axis] for axis in axes])


def tile_bytes(plan: Plan, tile: Tile, sizes: Sizes) -> Any:
    """Of one slot."""
    return tile.dtype.bytes(_elements(plan, tile, sizes))


def _elements(plan: Plan, tile: Tile, sizes: Sizes) -> Any:
    home = tile.copy_of
    if home is None or home.storage is None:
        return _times(tile.shape(plan.extents if tile.entire else sizes))
    if home.is_packed:
        return math.prod(ceil_div(plan.extents[axis], sizes[axis]) * sizes[axis] for axis in home.axes)
    return math.prod(home.storage.shape)


class Product(NamedTuple):
    """A contraction as the matrix unit's costs take it."""

    a: DType
    b: DType
    batch: Any
    m: Any
    n: Any
    k: Any
    sparsity: tuple[int, int] | None


def product_of(plan: Plan, stage: Stage, sizes: Sizes) -> Product:
    batch, m, n, k = (_product(sizes, axes) for axes in plan.classes(stage))
    return Product(
        stage.inputs[0].dtype, stage.inputs[1].dtype, batch, m, n, k, stage.value.sparsity if stage.value else None
    )


class Runs(NamedTuple):
    """How a block lies in a tensor, in elements."""

    length: Any  # of what is contiguous
    stride: Any  # from one run to the next
    counts: list[Any]  # of runs along each dimension, innermost first


def _runs(dims: Sequence[Dim], sizes: Sizes, indexed: frozenset[int] = frozenset(), step: int = 0) -> Runs:
    """Along the `indexed` axes, rows lie a multiple of `step` apart."""
    length: Any = 1
    stride: Any = 0
    contiguous: Any = True
    counts: list[Any] = []
    for dim in dims[::-1]:
        extent = dim.extent(sizes) if dim.limit is None else np.minimum(dim.extent(sizes), dim.limit)
        apart = any(axis in indexed for axis, _ in dim.terms)
        if not counts and dim.stride == 1 and not apart:
            length, counts = extent, [1]
            continue
        joins = extent == 1 if apart else (length == dim.stride) | (extent == 1)
        joins = joins if contiguous is True else joins & contiguous
        stride = np.where(contiguous ^ joins, abs(step if apart else dim.stride), stride)
        counts.append(np.where(joins, 1.0, extent))
        length, contiguous = length * (extent / counts[-1]), joins
    return Runs(length, stride, counts)


def _far_runs(plan: Plan, stage: Stage, sizes: Sizes) -> Runs:
    home = stage.home
    if stage.output.copy_of:
        return Runs(_elements(plan, stage.output, sizes), 0, [])
    if home.is_packed:
        return Runs(_product(sizes, stage.axes), 0, [])
    if stage.action not in ("gather", "scatter"):
        return _runs(home.dims, plan.extents if stage.output.entire else sizes)
    rows = tuple(Dim(((axis, 1),)) for axis in stage.axes if axis not in home.axes)
    return _runs(rows + home.dims, sizes, stage.inputs[1].axes, stage.step)


@functools.lru_cache(16)
def _link_share(hardware: Hardware) -> float:
    """The part of all cores' traffic with memory that the busiest link carries."""
    cores = hardware.cores
    links = Counter(link for core in range(cores) for link in hardware.interconnect.route(None, core, cores))
    return max(links.values(), default=0) / cores


class Prices:
    """`table[candidate, stage]` holds the columns that `pipeline` names, then the time at each scratchpad's ports.

    A NumPy call costs as much as hundreds of candidates do, so stages share calls wherever they can.
    """

    def __init__(self, plan: Plan, hardware: Hardware, sizes: np.ndarray) -> None:
        self.plan, self.hardware = plan, hardware
        extents = np.array(plan.extents, np.int64)[:, None]
        self.tiles = (extents - 1) // sizes + 1
        sizes, tiles = sizes.astype(np.float64), self.tiles.astype(np.float64)
        covered = tiles * sizes
        filled = extents / covered
        self.uneven = len(extents) - filled.sum(0)
        # A last tile may cost more than its share, so each ragged axis is priced with its last size too.
        ragged = (filled < 1).any(1).nonzero()[0]
        varied = np.repeat(sizes[:, None], 1 + len(ragged), 1)
        varied[ragged, np.arange(1, 1 + len(ragged))] += (extents - covered)[ragged]
        self._sizes, self._varied, self._ragged_tiles = [*sizes], [*varied], tiles[ragged]
        self._filled = functools.cache(functools.partial(_product, [*filled]))
        self._ports = {
            name: p.PORTS + number
            for number, (name, pad) in enumerate(hardware.scratchpads.items())
            if pad.bandwidth < math.inf and not pad.shared
        }
        table = np.zeros((len(plan.stages), p.PORTS + len(hardware.scratchpads), sizes.shape[1]))
        self._rows = dict(zip(plan.stages, table))
        for tile, stage in plan.owners.items():
            self._rows[stage][p.BYTES] += tile_bytes(plan, tile, self._sizes)
        routes: dict[tuple[str | None, str], list[Stage]] = defaultdict(list)
        for stage in plan.stages:
            if stage.action in TRANSFERS:
                routes[stage.inputs[0].memory if stage.inputs else None, stage.output.memory or ""].append(stage)
            else:
                self._compute(stage, self._rows[stage])
        if routes:
            self._transfers(routes)
        self.table = table.transpose(2, 0, 1).copy()

    def _port_of(self, tile: Tile) -> int | None:
        return None if tile.remote else self._ports.get(tile.memory or "")

    def _descriptors(self, stage: Stage) -> tuple[Any, Any, Any, Any]:
        """How many the DMA needs for a tile, the runs of them all, a run's bytes, and the stride between runs."""
        run, stride, counts = _far_runs(self.plan, stage, self._sizes)
        descriptors: Any = 1
        if (most := self.hardware.dma.dimensions) is not None and len(counts) >= most:
            used = np.int64(run > 1)
            for count in counts:
                used = used + (count > 1)
                descriptors = descriptors * np.where(used > most, count, 1)
        return descriptors, _times(counts), stage.home.dtype.bytes(run), stage.home.dtype.bytes(stride)

    def _far_cycles(self, home: Tile) -> float:
        """The least that a byte takes of the way to a tensor, when all cores go there."""
        hardware = self.hardware
        if home.remote:
            return max(costs.port_cycles(hardware, home.memory or "", 1), 1 / hardware.interconnect.bandwidth)
        return _link_share(hardware) / hardware.interconnect.bandwidth if hardware.cores > 1 else 0.0

    def _transfers(self, routes: Mapping[tuple[str | None, str], Sequence[Stage]]) -> None:
        hardware, dma = self.hardware, self.hardware.dma
        stages = [stage for route in routes.values() for stage in route]
        columns = np.zeros((p.BYTES + 5, len(stages), self.tiles.shape[1]))
        full, mean, delay, far, channels, issue, descriptors, runs, run_bytes, stride, filled = columns
        for number, stage in enumerate(stages):
            descriptors[number], runs[number], run_bytes[number], stride[number] = self._descriptors(stage)
            filled[number] = self._filled(stage.axes)
        each, size, first = runs / descriptors, runs * run_bytes, 0
        for (source, target), route in routes.items():
            own, first = slice(first, first + len(route)), first + len(route)
            cost = costs.transfer_cost(hardware, source, target, each[own], run_bytes[own], stride[own])
            full[own], far[own], delay[own] = cost
        busy = dma.cycles(runs, run_bytes)
        for number, stage in enumerate(stages):
            if stage.home.remote:
                far[number] = 0
            if any(dim.limit is not None for dim in stage.output.dims):
                # The DMA writes a border too, even where it reads nothing.
                written, pad = tile_bytes(self.plan, stage.output, self._sizes), stage.output.memory or ""
                busy[number] = np.maximum(busy[number], dma.cycles(1, written))
                longest = np.maximum(busy[number], written / hardware.scratchpads[pad].bandwidth)
                full[number] = np.maximum(full[number], dma.setup + longest / descriptors[number])
        rates = np.array([(self._far_cycles(s.home), costs.issue_cycles(hardware, len(s.home.dims))) for s in stages])
        mean[:] = (dma.setup + (full - dma.setup) * filled) * descriptors
        far[:] = np.maximum(far * descriptors, size * rates[:, :1]) * filled
        channels[:], issue[:], moved = busy * filled, rates[:, 1:] * descriptors, size * filled
        full *= descriptors
        for number, stage in enumerate(stages):
            row = self._rows[stage]
            row[: p.BYTES] = columns[: p.BYTES, number]
            halos = [axis for dim in stage.home.dims if len(dim.terms) > 1 for axis, _ in dim.terms]
            if halos and not stage.output.entire:
                row[p.OVERLAPS] = self.tiles[halos].max(0) > 1
            for tile in (*stage.inputs[:1], stage.output):
                if port := self._port_of(tile):
                    pad = tile.memory or ""
                    row[port] += moved[number] * costs.port_cycles(hardware, pad, costs.beat_factor(hardware, pad))

    def _compute(self, stage: Stage, row: np.ndarray) -> None:
        occupancy, latency = cost = np.empty((2, 1 + len(self._ragged_tiles), row.shape[1]))
        cost[0], cost[1] = self._unit_cost(stage, self._varied)
        mean = np.maximum(occupancy[0], 1e-9)
        mean = mean * (1 + (occupancy[1:] / mean - 1) / self._ragged_tiles).prod(0)
        ports = {}
        for tile, size in self._traffic(stage):
            pad, port = tile.memory or "", self._ports[tile.memory or ""]
            row[port] += (
                size * self._filled(stage.axes) * costs.port_cycles(self.hardware, pad, self._conflicts(stage, tile))
            )
            ports[port] = self.hardware.scratchpads[pad].ports
        # One command has one port of each scratchpad.
        for port, count in ports.items():
            mean = np.maximum(mean, row[port] * count)
        row[p.FULL], row[p.MEAN], row[p.DELAY] = np.maximum(occupancy[0], mean), mean, latency[0] - occupancy[0]
        row[p.ISSUE] = costs.issue_cycles(self.hardware, len(stage.axes))

    def _conflicts(self, stage: Stage, tile: Tile) -> Any:
        """Banks collide on a part of a larger block, and where a vector command reads across its operand's rows."""
        if tile.memory is None or self.hardware.scratchpads[tile.memory].banks is None or not tile.dims:
            return 1.0
        across = stage.reads_across(tile)
        if not (across or tile.is_home or any(len(dim.terms) > 1 for dim in tile.dims)):
            return 1.0
        dims: list[Dim] = []
        step: Any = 1
        for dim, extent in zip(tile.dims[::-1], tile.shape(self.plan.extents if tile.entire else self._sizes)[::-1]):
            step = dim.stride if tile.is_home else step
            dims += [Dim(((axis, 1),), abs(factor) * step) for axis, factor in dim.terms[::-1]]
            step = step * extent
        if across:
            run, pitch = 1, next(dim.stride for dim in dims if dim.terms[0][0] == stage.lane)
        else:
            run, pitch, _ = _runs(dims[::-1], self._sizes)
        size = tile.dtype.bits / 8
        return costs.conflict_factor(self.hardware, tile.memory, run * size, pitch * size)

    def _unit_cost(self, stage: Stage, sizes: Sizes) -> tuple[Any, Any]:
        if stage.action == "matmul":
            _, rows, _, summed = self.plan.classes(stage)
            last = _product(sizes, rows[-1:]), _product(sizes, summed[-1:])
            return costs.matrix_cost(self.hardware, *product_of(self.plan, stage, sizes), last)
        elements, row = _product(sizes, stage.axes), _product(sizes, stage.over)
        if stage.action == "vector":
            return costs.vector_cost(self.hardware, stage.operations, elements, stage.reduce, elements / row)
        assert stage.value is not None
        unit, operator = stage.value.unit, stage.value.operation
        return costs.custom_cost(self.hardware, unit, operator, stage.inputs[0].dtype, elements / row, row)

    def _traffic(self, stage: Stage) -> list[tuple[Tile, Any]]:
        """The bytes of each operand whose port has a limit."""
        if stage.action != "matmul":
            tiles = filter(self._port_of, (*stage.inputs, stage.output))
            return [(tile, _product(self._sizes, tile.axes) * (tile.dtype.bits / 8)) for tile in tiles]
        operands = (*stage.inputs[:2], stage.output)
        if not any(map(self._port_of, operands)):
            return []
        traffic = costs.matrix_traffic(self.hardware, *product_of(self.plan, stage, self._sizes))
        return [(tile, size) for tile, size in zip(operands, traffic) if self._port_of(tile)]


def describe(plan: Plan, hardware: Hardware) -> np.ndarray:
    """What `pipeline` needs to know of each stage that does not depend on tile sizes."""
    engines = {"load": p.LOAD, "gather": p.LOAD, "matmul": p.MATRIX, "vector": p.VECTOR, "custom": p.UNIT}
    pads = list(hardware.scratchpads)
    rows = np.zeros((len(plan.stages), p.MULTICAST + 1), np.int64)
    for stage, row in zip(plan.stages, rows):
        tile = stage.carry if stage.output.is_home else stage.output
        owns = tile is not None and plan.owners[tile] is stage
        row[p.ENGINE], row[p.LATE] = engines.get(stage.action, p.STORE), stage.late
        row[p.REACH], row[p.OWN] = (sum(1 << axis for axis in axes) for axes in (stage.reach, stage.axes))
        row[p.GROUP], row[p.PAD] = (tile.group, pads.index(tile.memory or "")) if tile and owns else (-1, 0)
        row[p.SUMS] = stage.accumulates
        row[p.ON_CHIP] = stage.action in TRANSFERS and stage.home.memory != DRAM
        row[p.CAN_STAY] = stage.action == "load" and not stage.output.entire
        row[p.MULTICAST] = stage.action == "load" and (hardware.multicast or stage.output.copy_of is not None)
    return rows
