"""Adds up finished runs, by layer and by engine.

A run's `weight` says how many runs it stands for. Its activity counts that many times, and so do the cycles by which
it moves the latest finish so far: that is all there is to extrapolation.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import fields

import numpy as np

from simaccel.errors import WorkloadError
from simaccel.hardware import costs
from simaccel.hardware.dram import BankedDram
from simaccel.program import tables as t
from simaccel.program.commands import DRAM, Command, Scatter, Vector
from simaccel.timing.blocks import Block
from simaccel.timing.critical_path import BUSY, LAST_FILLED, OCCUPIED, UNFED, attribute, tally
from simaccel.timing.demands import Demands, MatrixWork, VectorWork, dtype_of, work_of
from simaccel.timing.doubt import Samples
from simaccel.timing.dram import RUN_BYTES, BankedMemory
from simaccel.timing.fabric import CAUSE, END, NEVER, RELEASED, START
from simaccel.timing.result import EngineTiming, LayerTiming, Runs, Timing, Work

_NEARBY = 16  # commands before and after a transfer that may be using the DRAM with it
_CONTENDED = ("dram_bandwidth", "dram_latency", "bank_conflicts", "interconnect", "host")


class Accounts:
    def __init__(self, demands: Demands, keep_runs: bool, is_sampled: bool) -> None:
        self.tables, self.hw, self._causes = demands.tables, demands.hw, demands.causes
        commands, engines = self.tables.commands, self.hw.cores * len(self.tables.queues)
        self._layers = {layer: number for number, layer in enumerate(dict.fromkeys(c.layer for c in commands))}
        self._layer = np.array([self._layers[command.layer] for command in commands], np.int64)
        self._cycles = np.zeros((len(self._layers), len(self._causes)), np.int64)
        self._spans = np.array([[NEVER], [0]]).repeat(len(self._layers), 1)
        # By command: runs, elements, bytes on links, and each operand's bytes.
        self._counts = np.zeros((3 + self.tables.width, len(commands)), np.int64)
        self._engine_totals = np.zeros((OCCUPIED + 1, engines), np.int64)
        self._on_host = self._pipe = self._magnitude = self._missed = self._timed_pipe = 0.0
        self._frontier = self.timed_commands = 0
        self._available = 1.0  # the part of its time in which the DRAM is not refreshing
        if isinstance(dram := self.hw.dram, BankedDram):
            self._available -= dram.device.timing.refresh_stall / dram.device.timing.REFI
        self._clock: list[tuple[int, float]] = [(0, 0)]  # timed cycles and extrapolated ones, where weights change
        self._samples = Samples() if is_sampled else None
        self._runs: list[Runs] | None = [] if keep_runs else None

    def retire(self, block: Block, times: np.ndarray) -> int:
        """Returns the latest finish so far."""
        demand, sort, weight, layer = block.demand, block.sort, block.weight, self._layer[block.command]
        elements, frontier = demand.geometry.elements, np.full(len(sort) + 1, self._frontier)
        runs = (times, block.first, demand.asks, sort, weight)
        tally(*runs, block.engine, layer, elements > 0, frontier, self._engine_totals, self._spans)
        attribute(
            *runs, layer, demand.pipe[sort] / self._available, _NEARBY * self.tables.cores, frontier, self._cycles
        )
        stretched = self._clock[-1][1] + np.cumsum(np.diff(frontier) * weight.astype(float))
        if self._samples:
            ends = times[END, (block.first + np.arange(len(sort))) % times.shape[1]] * (elements > 0)[sort]
            self._samples.add(block.mark, np.append(self._clock[-1][1], stretched), frontier, ends)
        changes = np.flatnonzero(np.diff(weight, append=-1))
        self._clock += zip(frontier[changes + 1].tolist(), stretched[changes].tolist())
        self._frontier = int(frontier[-1])

        timed, repeats = np.bincount(sort), np.bincount(sort, weight)
        self._magnitude += repeats @ (elements + demand.traffic.sum(1) + demand.link_bytes)
        if self._magnitude > 2.0**62 or max(stretched[-1], repeats.max()) > 2.0**52:
            raise WorkloadError("the program's cycles, bytes or MACs are too many to count in 64 bits")
        for total, counts in zip(self._counts, (elements > 0, elements, demand.link_bytes, *demand.traffic.T)):
            np.add.at(total, demand.command, counts * repeats.astype(np.int64))
        self.timed_commands += int(timed @ (elements > 0))
        self._on_host += repeats @ demand.on_host
        self._pipe += repeats @ demand.pipe
        self._timed_pipe += timed @ demand.pipe
        if self.hw.cache:
            self._missed += repeats @ demand.descriptors[:, :, RUN_BYTES].sum(1)
        if self._runs is not None:
            ids, slots = block.first + np.arange(len(sort)), times.shape[1]
            start, released, end, cause = (times[row, ids % slots] for row in (START, RELEASED, END, CAUSE))
            cause = np.where(cause < 0, -1, ids - (ids - cause) % slots)
            in_dram = (demand.traffic * (self.tables.columns.operand[demand.command, :, t.MEMORY] == 0)).sum(1)
            kept = Runs(
                block.command, block.core, start, released, end, cause, elements[sort] == 0, in_dram[sort], weight
            )
            self._runs.append(kept)
        return self._frontier

    def _activity(self, command: Command, counts: list[int], work: Work) -> None:
        runs, elements, link_bytes, *traffic = counts
        work.commands += runs
        work.interconnect_bytes += link_bytes
        reads = len(command.reads)
        for number, (access, size) in enumerate(zip(command.operands, traffic)):
            if (buffer := access.buffer) is None or not size:
                continue
            totals, key = work.scratchpad_bytes, buffer.memory
            if buffer.memory == DRAM:
                merges = isinstance(command, Scatter) and command.combine is not None
                read = size if number < reads else size // 2 * merges
                work.dram_read_bytes, work.dram_write_bytes = (
                    work.dram_read_bytes + read,
                    work.dram_write_bytes + size - read,
                )
                totals, key = work.dram_bytes_by_role, buffer.role
            totals[key] = totals.get(key, 0) + size
        kind = work_of(command)
        if isinstance(kind, MatrixWork):
            kept, group = kind.sparsity or (1, 1)
            work.macs += elements
            work.matrix_macs[kind[:2]] = work.matrix_macs.get(kind[:2], 0) + elements * kept // group
            work.ideal_matrix_cycles += elements / costs.matrix_peak(self.hw, *kind) / self.hw.cores
        elif isinstance(kind, VectorWork):
            work.vector_operations += elements * max(len(kind.operations) + (kind.reduce is not None), 1)
            if isinstance(command, Vector) and command.counts_macs:
                matrix = self.hw.matrix
                peak = matrix.rows * matrix.cols * matrix.arrays * (matrix.rates or {}).get(dtype_of(command, 0), 1)
                work.macs += elements
                work.ideal_matrix_cycles += elements / peak / self.hw.cores
        elif kind is not None:
            work.vector_operations += elements

    def close(self, memory: BankedMemory | None, thinning: int) -> Timing:
        timed, stretched = np.array(self._clock, float).T
        cycles, total = self._cycles, int(self._cycles.sum())
        # A sample may be a little lucky, but the whole cannot beat a unit's or the DRAM's own time.
        least = int(np.ceil(max(self._engine_totals[OCCUPIED].max(), self._pipe) - 1e-3))
        if self._frontier < total < least:
            stretched, cycles = stretched * (least / total), (cycles * (least / total)).astype(np.int64)
            cycles.flat[cycles.argmax()] += least - cycles.sum()
            total = least

        def stretch(times: np.ndarray) -> np.ndarray:
            return times if total == self._frontier else np.interp(times, timed, stretched).round().astype(np.int64)

        starts, ends = stretch(self._spans.min(0)).tolist(), stretch(self._spans[1]).tolist()
        layers = [
            LayerTiming(layer=layer, start=start, end=end, cycles=sum(own), causes=dict(zip(self._causes, own)))
            for layer, start, end, own in zip(self._layers, starts, ends, cycles.tolist())
        ]
        for command, counts in zip(self.tables.commands, self._counts.T.tolist()):
            if counts[0]:
                self._activity(command, counts, layers[self._layers[command.layer]])
        timing = Timing(layers=layers, causes=dict.fromkeys(self._causes, 0))
        for name in (field.name for field in fields(Work)):
            value = getattr(timing, name)
            if isinstance(value, dict):
                summed = Counter(value)
                for layer in layers:
                    summed.update(getattr(layer, name))
            setattr(
                timing,
                name,
                dict(summed) if isinstance(value, dict) else sum((getattr(x, name) for x in layers), value),
            )
        timing.ideal_matrix_cycles = min(timing.ideal_matrix_cycles, total)
        timing.engines = self._engines(total, stretch(self._engine_totals[LAST_FILLED]))
        if self._samples and total:
            contended = sum(timing.causes[cause] for cause in _CONTENDED) / total
            timing.doubt = self._samples.standard_error(contended) / total
        timing.extrapolated = timing.commands > self.timed_commands or thinning > 1
        if memory is not None:
            scale = thinning * self._pipe / self._timed_pipe if self._timed_pipe else 1
            timing.row_hits, timing.row_misses = round(memory.row_hits * scale), round(memory.activates * scale)
        if self.hw.cache:
            timing.cache_miss_bytes = round(self._missed)
            timing.cache_hit_bytes = max(timing.dram_read_bytes + timing.dram_write_bytes - round(self._missed), 0)
        if self._runs is not None:
            nothing = Runs._make(np.zeros(0, np.bool_ if name == "empty" else np.int64) for name in Runs._fields)
            runs = Runs._make(map(np.concatenate, zip(nothing, *self._runs)))
            timing.runs = runs._replace(
                start=stretch(runs.start), released=stretch(runs.released), end=stretch(runs.end)
            )
        return timing

    def _engines(self, total: int, last_ends: np.ndarray) -> dict[str, EngineTiming]:
        hw, queues, engines = self.hw, self.tables.queues, {}
        for core in range(hw.cores):
            for queue in dict.fromkeys([*queues, *hw.units]):
                busy = stalled = 0
                if queue in queues:
                    number = core * len(queues) + queues.index(queue)
                    busy = min(int(self._engine_totals[BUSY, number]), total)
                    stalled = max(
                        min(int(last_ends[number]), total) - busy - int(self._engine_totals[UNFED, number]), 0
                    )
                engines[f"core{core}.{queue}" if hw.cores > 1 else queue] = EngineTiming(
                    busy, stalled, total - busy - stalled
                )
        if hw.host:
            busy = min(round(self._on_host), total)
            engines["host"] = EngineTiming(busy, 0, total - busy)
        return engines
