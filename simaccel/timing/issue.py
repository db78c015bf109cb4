"""What holds up the issue of commands: its own cost, full queues, reads of scalars, and the launch of layers."""

from __future__ import annotations

from collections import defaultdict, deque

import numpy as np

from simaccel.hardware import Hardware, costs
from simaccel.program import tables as t
from simaccel.program.tables import Tables
from simaccel.timing.blocks import Block


class IssueRules:
    """Takes blocks in order. Unless `binds`, every run is issued at once."""

    def __init__(self, tables: Tables, hw: Hardware) -> None:
        self._tables, self._hw = tables, hw
        self._depths = [hw.issue.queues.get(queue, hw.issue.queue) for queue in tables.queues] * tables.cores
        self.binds = bool(hw.issue.cost or hw.issue.axis_cost or hw.software.launch or any(self._depths))
        firsts: dict[object, int] = {}
        # For each command, the first command of its layer.
        self._layer = np.array([firsts.setdefault(c.layer, n) for n, c in enumerate(tables.commands)], np.int64)
        self._last_layer = self._last_read = -1
        self._latest: list[deque[int]] = [deque(maxlen=depth or 1) for depth in self._depths]

    def __call__(self, block: Block) -> tuple[np.ndarray, dict[int, list[int]]]:
        """The cycles that each run takes to issue, and by id, the runs that must have finished before that."""
        hw, geometry, table = self._hw, block.demand.geometry, self._tables.columns.command
        filled, layer = (geometry.elements > 0)[block.sort], self._layer[block.command]
        ids = block.first + np.arange(len(layer))
        leads = ids - (block.core - table[block.command, t.FIRST_CORE])  # the same command on its first core
        launches = (layer == block.command) & (layer != np.append(self._last_layer, layer)[leads - block.first])
        cycles = costs.issue_cycles(hw, table[block.command, t.RANK]) * filled + hw.software.launch * launches
        reads = np.where(table[block.command, t.KIND] == t.READ, leads, -1)
        reads = np.maximum.accumulate(np.append(self._last_read, reads))
        self._last_layer, self._last_read = layer[-1], reads[-1]
        gates: dict[int, list[int]] = defaultdict(list)
        for core in range(self._tables.cores if self._last_read >= 0 else 0):
            own = block.core == core
            read = reads[leads[own] - block.first]
            new = np.diff(read, prepend=-1) > 0
            gates |= {run: [gate] for run, gate in zip(ids[own][new].tolist(), read[new].tolist())}
        if hw.software.launch or any(self._depths):
            barriers = launches & (hw.software.launch > 0)
            drained: list[int] = []
            columns = (ids, block.engine, filled, barriers, ids == leads)
            for run, engine, is_filled, is_barrier, is_lead in zip(*(column.tolist() for column in columns)):
                if is_barrier:
                    drained = [latest[-1] for latest in self._latest if latest] if is_lead else drained
                    gates[run] += drained
                if is_filled:
                    if len(latest := self._latest[engine]) == self._depths[engine]:
                        gates[run].append(latest[0])
                    latest.append(run)
        return cycles, gates
