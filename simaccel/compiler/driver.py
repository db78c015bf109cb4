"""The compiler's passes, in order."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simaccel.collector import uncollected
from simaccel.compiler import addressing, layout, staging, weights
from simaccel.compiler.choices import NO_PINS, Choices, load_choices
from simaccel.compiler.emission import Emitter
from simaccel.compiler.fusion import Policy
from simaccel.compiler.lifetimes import Lifetimes
from simaccel.compiler.mapper import Mapper
from simaccel.compiler.naming import Names
from simaccel.compiler.nest import Kind, Nest
from simaccel.compiler.proposals import Proposal, propose
from simaccel.compiler.residency import Placer
from simaccel.compiler.schedule import Schedule, schedule
from simaccel.graph import Graph, Node
from simaccel.hardware import Hardware
from simaccel.program.commands import Program
from simaccel.program.waits import derive_waits

_MARGIN = 0.97  # what a proposal must bring the estimate down to, since estimates are not exact


@dataclass
class Fused:
    """A graph cut into layers in one way."""

    schedule: Schedule
    placer: Placer
    notes: list[str]

    @functools.cached_property
    def _nests_of(self) -> dict[Node, set[Nest]]:
        nests = defaultdict(set)
        for nest in self.placer.nests.values():
            for node in nest.nodes:
                nests[node].add(nest)
        return nests

    def score(self, proposal: Proposal) -> float:
        nests = set().union(*(self._nests_of[node] for node in proposal.nodes))
        return math.fsum(mapped.tiling.score if mapped else math.inf for mapped in map(self.placer.mapped, nests))


@uncollected()
def compile_graph(graph: Graph, hardware: Hardware, mapping: str | Path | Mapping[str, Any] | None = None) -> Program:
    """`mapping` is a mapping file, or its content: pinned tilings, and fusions to leave out."""
    compiler = Compiler(graph, hardware, load_choices(mapping))
    return compiler.emit(compiler.fuse())


class Compiler:
    def __init__(self, graph: Graph, hardware: Hardware, choices: Choices) -> None:
        self.graph, self.hardware, self.choices = graph, hardware, choices
        self.names, self.mapper = Names(graph.nodes()), Mapper(hardware)
        self.unfused = {*hardware.software.unfused, *choices.unfused}
        units = {operator: name for name, unit in hardware.units.items() for operator in unit.operators}
        room = hardware.scratchpads[staging.scratchpad_for(hardware)["input"]].size // 4
        self.policy = Policy(self._allows, units, room * ("residency" not in self.unfused))

    def _allows(self, fusion: str, node: Node) -> bool:
        pins = self.choices.layers.get(self.names.of_node.get(node, ""), NO_PINS)
        return fusion not in self.unfused and fusion not in pins.unfused

    def _finish(self, nest: Nest, notes: list[str]) -> None:
        weights.drop_widening(nest)
        if weights.group_sparse_axis(nest, self.hardware.matrix.sparsity):
            notes.append("Sparse weights that the matrix unit cannot take compressed are stored and multiplied dense.")
        addressing.resolve_counting_indices(nest)
        layout.find_axes(nest)
        if nest.anchor is not None and self._allows("batch_norm", nest.anchor):
            weights.fold_scales(nest)
        layout.lay_out(nest)
        for value in nest.values():
            if value.kind is Kind.LOAD:
                addressing.load_whole_rows(value, self.hardware)
        staging.prepare(nest)

    def _fuse(self) -> Fused:
        """Fuse as much as fits: a nest whose smallest tiles are too large gives up fusions, and all is done again."""
        while True:
            scheduled, notes = schedule(self.graph, self.policy), list[str]()
            lifetimes = Lifetimes(scheduled.tasks)
            layers = self.names.layers(lifetimes.tasks)
            placer = Placer(lifetimes, self.mapper, layers, self.choices)
            refused = len(self.policy.refused)
            for nest in placer.nests.values():
                self._finish(nest, notes)
                if nest.fusions and not placer.fits(nest):
                    costliest = nest.fusions[0][0]
                    self.policy.refused.update(fusion for fusion in nest.fusions if fusion[0] == costliest)
            if len(self.policy.refused) == refused:
                if any(fusion == "unit" for fusion, _ in self.policy.refused):
                    notes.append("Rows too long for the scratchpads ran on the vector unit, not on the added unit.")
                return Fused(scheduled, placer, notes)

    def fuse(self) -> Fused:
        """Try all proposals at once, and keep each that makes its own layers faster."""
        plain = self._fuse()
        proposals = [
            proposal
            for proposal in propose(plain.placer.lifetimes.tasks, self.hardware, plain.placer.mapped)
            if (not proposal.is_chain or all(self._allows("chain", node) for node in proposal.nodes))
            and not any(self.names.of_node[node] in self.choices.layers for node in proposal.nodes)
        ]
        if not proposals:
            return plain
        for proposal in proposals:
            proposal.adopt(self.policy)
        tried = self._fuse()
        poor = [proposal for proposal in proposals if tried.score(proposal) > _MARGIN * plain.score(proposal)]
        for proposal in poor:
            proposal.withdraw(self.policy)
        return plain if poor == proposals else self._fuse() if poor else tried

    def emit(self, fused: Fused) -> Program:
        placer = fused.placer
        self.choices.require_known({layer.name for layer in placer.layers.values()}, {*self.names.of_node.values()})
        placer.place(keep="residency" not in self.unfused)
        program = Emitter(placer, "prefetch" not in self.unfused).program(self.graph.name, fused.schedule)
        program.notes += dict.fromkeys([*self.graph.notes, *fused.notes])
        derive_waits(program, [name for name, pad in self.hardware.scratchpads.items() if pad.shared])
        return program
