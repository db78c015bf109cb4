"""What each stage of a plan costs for many tile sizes at once, by the hardware's own unit costs."""

from __future__ import annotations

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from simaccel.compiler import pipeline as p
from simaccel.compiler.plan import TRANSFERS, Dim, Plan, Sizes, Stage, Tile
from simaccel.dtypes import DType
from simaccel.hardware import Hardware, costs
from simaccel.integers import ceil_div
from simaccel.program.commands import DRAM


def _product(sizes: Sizes, axes: Sequence[int]) -> Any:
    return math.prod(sizes[axis] for axis in axes)


def tile_bytes(plan: Plan, tile: Tile, sizes: Sizes) -> Any:
    """Of one slot."""
    return tile.dtype.bytes(_elements(plan, tile, sizes))


def _elements(plan: Plan, tile: Tile, sizes: Sizes) -> Any:
    home = tile.copy_of
    if home is None or home.storage is None:
        return math.prod(tile.shape(plan.extents if tile.entire else sizes))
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
    counts = []
    for dim in dims[::-1]:
        extent = dim.extent(sizes) if dim.limit is None else np.minimum(dim.extent(sizes), dim.limit)
        apart = any(axis in indexed for axis, _ in dim.terms)
        joins = contiguous & ((extent == 1) if apart else (length == dim.stride) | (extent == 1))
        stride = np.where(contiguous ^ joins, abs(step if apart else dim.stride), stride)
        length, contiguous = np.where(joins, length * extent, length), joins
        counts.append(np.where(joins, 1, extent))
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
    """`table[stage, candidate]` holds the columns that `pipeline` names, then the time at each scratchpad's ports."""

    def __init__(self, plan: Plan, hardware: Hardware, sizes: np.ndarray) -> None:
        self.plan, self.hardware, self.sizes = plan, hardware, sizes
        self.ports = {name: p.PORTS + number for number, name in enumerate(hardware.scratchpads)}
        self.table = np.zeros((len(plan.stages), sizes.shape[1], p.PORTS + len(self.ports)))
        extents = np.array(plan.extents, np.int64)[:, None]
        self.tiles = -(-extents // sizes)
        self.last = extents - (self.tiles - 1) * sizes
        self.filled = extents / (self.tiles * sizes)
        routes: dict[tuple[str | None, ...], list[tuple[Stage, np.ndarray]]] = defaultdict(list)
        for stage, row in zip(plan.stages, self.table):
            row[:, p.BYTES] = sum(tile_bytes(plan, tile, sizes) for tile, own in plan.owners.items() if own is stage)
            if stage.action in TRANSFERS:
                routes[stage.inputs[0].memory if stage.inputs else None, stage.output.memory].append((stage, row.T))
            else:
                self._compute(stage, row.T)
        # One call for all transfers between two memories, since calls cost more than candidates.
        for (source, target), transfers in routes.items():
            shapes = np.empty((4, len(transfers), sizes.shape[1]))
            for number, (stage, _) in enumerate(transfers):
                for column, value in enumerate(self._descriptors(stage)):
                    shapes[column, number] = value
            each = costs.transfer_cost(hardware, source, target or "", shapes[1], shapes[2], shapes[3])
            cost = np.array(np.broadcast_arrays(*each))
            for number, (stage, row) in enumerate(transfers):
                self._transfer(stage, row, shapes[:, number], cost[:, number])

    def _charge_port(self, row: np.ndarray, tile: Tile, size: Any) -> None:
        if tile.memory in self.ports and not tile.remote and not self.hardware.scratchpads[tile.memory].shared:
            row[self.ports[tile.memory]] += costs.port_cycles(self.hardware, tile.memory, size)

    def _descriptors(self, stage: Stage) -> tuple[Any, Any, Any, Any]:
        """How many the DMA needs for a tile, and each one's runs, their bytes, and the stride between them."""
        run, stride, counts = _far_runs(self.plan, stage, self.sizes)
        descriptors: Any = 1
        if (most := self.hardware.dma.dimensions) is not None:
            used = np.int64(run > 1)
            for count in counts:
                used = used + (count > 1)
                descriptors = descriptors * np.where(used > most, count, 1)
        return descriptors, math.prod(counts) / descriptors, stage.home.dtype.bytes(run), stage.home.dtype.bytes(stride)

    def _transfer(self, stage: Stage, row: np.ndarray, shape: np.ndarray, cost: np.ndarray) -> None:
        hardware, home = self.hardware, stage.home
        (descriptors, runs, run_bytes, _), (queue, far, latency) = shape, cost
        runs = runs * descriptors
        filled, size = _product(self.filled, stage.axes), runs * run_bytes
        far = far * descriptors
        if home.remote:
            far = np.maximum(
                costs.port_cycles(hardware, home.memory or "", size), size / hardware.interconnect.bandwidth
            )
        elif hardware.cores > 1:
            far = np.maximum(far, size * (_link_share(hardware) / hardware.interconnect.bandwidth))
        channels = hardware.dma.cycles(runs, run_bytes)
        if any(dim.limit is not None for dim in stage.output.dims):
            # The DMA writes a border too, even where it reads nothing.
            channels = np.maximum(channels, hardware.dma.cycles(1, tile_bytes(self.plan, stage.output, self.sizes)))
            queue = np.maximum(queue, hardware.dma.setup + channels / descriptors)
        row[p.FULL] = queue * descriptors
        row[p.MEAN] = (hardware.dma.setup + (queue - hardware.dma.setup) * filled) * descriptors
        row[p.DELAY], row[p.FAR] = latency, far * filled
        row[p.CHANNELS] = channels * filled
        row[p.ISSUE] = costs.issue_cycles(hardware, len(stage.home.dims)) * descriptors
        if not stage.output.entire:
            halos = [axis for dim in home.dims if len(dim.terms) > 1 for axis, _ in dim.terms]
            row[p.OVERLAPS] = _product(self.tiles, halos) > 1
        for tile in (*stage.inputs[:1], stage.output):
            if tile.memory in self.ports:
                self._charge_port(row, tile, size * filled * costs.beat_factor(hardware, tile.memory))

    def _compute(self, stage: Stage, row: np.ndarray) -> None:
        # A last tile may cost more than its share, so each ragged axis is priced with its last size too.
        ragged = [axis for axis in stage.axes if (self.last[axis] != self.sizes[axis]).any()]
        sizes = np.repeat(self.sizes[:, None], 1 + len(ragged), 1).astype(np.float64)
        for position, axis in enumerate(ragged, 1):
            sizes[axis, position] = self.last[axis]
        ones = np.ones((1 + len(ragged), self.sizes.shape[1]))
        occupancy, latency = (ones * cycles for cycles in self._unit_cost(stage, sizes))
        mean = np.maximum(occupancy[0], 1e-9)
        for position, axis in enumerate(ragged, 1):
            mean = mean * (1 - (1 - occupancy[position] / np.maximum(occupancy[0], 1e-9)) / self.tiles[axis])
        filled = _product(self.filled, stage.axes)
        for tile, size in self._traffic(stage):
            self._charge_port(row, tile, size * filled * self._conflicts(stage, tile))
        # One command has one port of each scratchpad.
        for name, column in self.ports.items():
            mean = np.maximum(mean, row[column] * self.hardware.scratchpads[name].ports)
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
        for dim, extent in zip(tile.dims[::-1], tile.shape(self.plan.extents if tile.entire else self.sizes)[::-1]):
            step = dim.stride if tile.is_home else step
            dims += [Dim(((axis, 1),), abs(factor) * step) for axis, factor in dim.terms[::-1]]
            step = step * extent
        if across:
            run, pitch = 1, next(dim.stride for dim in dims if dim.terms[0][0] == stage.lane)
        else:
            run, pitch, _ = _runs(dims[::-1], self.sizes)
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
        return costs.custom_cost(self.hardware, unit, operator, stage.output.dtype, elements / row, row)

    def _traffic(self, stage: Stage) -> list[tuple[Tile, Any]]:
        if stage.action == "matmul":
            traffic = costs.matrix_traffic(self.hardware, *product_of(self.plan, stage, self.sizes.astype(np.float64)))
            return list(zip((*stage.inputs[:2], stage.output), traffic))
        tiles = (*stage.inputs, stage.output)
        return [(tile, _product(self.sizes, sorted(tile.axes)) * (tile.dtype.bits / 8)) for tile in tiles]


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
