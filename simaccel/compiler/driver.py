"""The compiler's passes, in order."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simaccel.compiler import layout, staging, weights
from simaccel.compiler.choices import Choices, Pins, load_choices
from simaccel.compiler.emission import Emitter
from simaccel.compiler.fusion import Policy
from simaccel.compiler.mapper import NO_PINS, Mapped, Mapper
from simaccel.compiler.naming import Names
from simaccel.compiler.nest import Nest, Storage, every_task
from simaccel.compiler.residency import Lifetimes, Placer, naming
from simaccel.compiler.schedule import Schedule, schedule
from simaccel.graph import Graph, Node
from simaccel.hardware import Hardware
from simaccel.program.commands import Program
from simaccel.program.waits import derive_waits


@dataclass
class Draft:
    """A graph fused one way, mapped and placed."""

    schedule: Schedule
    placer: Placer
    mapped: dict[Nest, Mapped]
    notes: list[str]


def compile_graph(graph: Graph, hardware: Hardware, mapping: str | Path | Mapping[str, Any] | None = None) -> Program:
    """`mapping` is a mapping file, or its content: pinned tilings, and fusions to leave out."""
    compiler = Compiler(graph, hardware, load_choices(mapping))
    return compiler.emit(compiler.draft())


class Compiler:
    def __init__(self, graph: Graph, hardware: Hardware, choices: Choices) -> None:
        self.graph, self.hardware, self.choices = graph, hardware, choices
        self.names, self.mapper = Names(graph.nodes()), Mapper(hardware)
        self.unfused = {*hardware.software.unfused, *choices.unfused}
        units = {operator: name for name, unit in hardware.units.items() for operator in unit.operators}
        self.policy = Policy(self._allows, units)

    def _allows(self, fusion: str, node: Node) -> bool:
        pins = self.choices.layers.get(self.names.of_node.get(node, ""), NO_PINS)
        return fusion not in self.unfused and fusion not in pins.unfused

    def _pins(self, nest: Nest) -> Pins:
        return self.choices.layers.get(self.names.layer(nest).name, NO_PINS)

    def _finish(self, nest: Nest, notes: list[str]) -> None:
        if weights.group_sparse_axis(nest, self.hardware.matrix.sparsity):
            notes.append("Sparse weights that the matrix unit cannot take compressed are stored and multiplied dense.")
        layout.find_axes(nest)
        if nest.anchor is not None and self._allows("batch_norm", nest.anchor):
            weights.fold_scales(nest)
        weights.drop_widening(nest)
        layout.lay_out(nest)
        staging.prepare(nest)

    def _fuse(self) -> tuple[Schedule, list[str]]:
        """Fuse as much as fits: a nest whose smallest tiles are too large gives up fusions, and all is done again."""
        while True:
            scheduled, notes = schedule(self.graph, self.policy), list[str]()
            tasks = list(every_task(scheduled.tasks))
            self.names.name_layers(tasks)
            refused = len(self.policy.refused)
            for nest in (task for task in tasks if isinstance(task, Nest)):
                self._finish(nest, notes)
                with naming(self.names.layer(nest).name):
                    if nest.fusions and not self.mapper.fits(nest):
                        costliest = nest.fusions[0][0]
                        self.policy.refused.update(fusion for fusion in nest.fusions if fusion[0] == costliest)
            if len(self.policy.refused) == refused:
                if any(fusion == "unit" for fusion, _ in self.policy.refused):
                    notes.append("Rows too long for the scratchpads ran on the vector unit, not on the added unit.")
                return scheduled, notes

    def draft(self) -> Draft:
        scheduled, notes = self._fuse()
        lifetimes = Lifetimes(scheduled.tasks)
        nests = [task for task in lifetimes.tasks if isinstance(task, Nest)]
        names = {nest: self.names.layer(nest).name for nest in nests}
        self.choices.require_known({*names.values(), *self.names.of_node.values()})
        evicted = {nest.target.home for nest in nests if "residency" in self._pins(nest).unfused}

        def may_stay(storage: Storage) -> bool:
            return "residency" not in self.unfused and storage not in evicted

        placer = Placer(lifetimes, self.mapper, names, self._pins)
        return Draft(scheduled, placer, placer.place(may_stay), notes)

    def emit(self, draft: Draft) -> Program:
        emitter = Emitter(draft.placer, draft.mapped, self.names, "prefetch" not in self.unfused)
        program = emitter.program(self.graph.name, draft.schedule)
        program.notes += dict.fromkeys(draft.notes)
        derive_waits(program, [name for name, pad in self.hardware.scratchpads.items() if pad.shared])
        return program
