"""What a workload holds, whatever chip it runs on."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from simaccel.analysis import text
from simaccel.analysis.result import Tabular
from simaccel.graph import Graph, Node
from simaccel.graph.primitives import Contract
from simaccel.graph.regions import Branch, Loop
from simaccel.program.commands import Program


@dataclass
class Operators:
    """All the source nodes of one operator. A weight counts where it is first used."""

    op: str
    nodes: int = 0
    macs: int = 0
    weight_bytes: int = 0


@dataclass(repr=False)
class Inventory(Tabular):
    workload: str
    macs: int | None  # None for a trace, whose loops only a run unrolls
    weight_bytes: int
    input_bytes: int
    output_bytes: int
    inputs: dict[str, dict[str, Any]]
    outputs: dict[str, dict[str, Any]]
    operators: list[Operators]
    notes: list[str]

    def headline(self) -> dict[str, str]:
        sizes = {"weights": self.weight_bytes, "inputs": self.input_bytes, "outputs": self.output_bytes}
        macs = {} if self.macs is None else {"MACs": f"{self.macs:,}"}
        return macs | {label: text.binary_size(size) for label, size in sizes.items()}

    def records(self) -> list[dict[str, Any]]:
        return [vars(row) for row in self.operators]

    def rows(self) -> list[text.Row]:
        if self.macs is None:
            return [{"command": row.op, "written": text.count(row.nodes)} for row in self.operators]
        return [
            {"op": r.op, "nodes": text.count(r.nodes), "MACs": text.count(r.macs), "weights": text.size(r.weight_bytes)}
            for r in self.operators
        ]

    def to_text(self, width: int = 1000) -> str:
        ends = [
            (kind, f"{name}: {end['dtype']}{end['shape']}")
            for kind, named in (("input", self.inputs), ("output", self.outputs))
            for name, end in named.items()
        ]
        lines = [*self.headline().items(), *(("note", note) for note in self.notes)]
        parts = text.facts(ends, width), text.table(self.rows(), width), text.facts(lines, width)
        return text.paragraphs(text.printable(self.workload), *parts)


def inventory(workload: Graph | Program) -> Inventory:
    notes = list(workload.notes)
    if isinstance(workload, Graph):
        operators = _operators(workload, notes)
        macs, weights = sum(row.macs for row in operators), sum(row.weight_bytes for row in operators)
    else:
        kinds = Counter(command.kind for command in workload.commands())
        operators = [Operators(kind, count) for kind, count in kinds.most_common()]
        macs, weights = None, sum(buffer.slot_bytes for buffer in workload.buffers() if buffer.data)
    both: tuple[dict[str, Any], ...] = workload.inputs, workload.outputs
    read, written = (sum(end.dtype.bytes(math.prod(end.shape)) for end in ends.values()) for ends in both)
    inputs, outputs = (
        {name: {"dtype": str(end.dtype), "shape": list(end.shape)} for name, end in ends.items()} for ends in both
    )
    return Inventory(workload.name, macs, weights, read, written, inputs, outputs, operators, notes)


def _operators(graph: Graph, notes: list[str]) -> list[Operators]:
    rows: dict[str, Operators] = {}
    seen: set[object] = set()
    for node, times in _every_node(graph.nodes(), 1):
        if isinstance(node.primitive, Loop | Branch) and _REGIONS not in notes:
            notes.append(_REGIONS)
        if not node.inputs:
            continue
        op = node.origin.op if node.origin else getattr(node.primitive, "operation", type(node.primitive).__name__)
        row = rows.setdefault(op, Operators(op))
        row.nodes += (node.origin or node) not in seen
        weights = {tensor for tensor in node.inputs if tensor.is_constant and tensor.size > 1} - seen
        row.weight_bytes += sum(tensor.nbytes for tensor in weights)
        seen |= {node.origin or node, *weights}
        if isinstance(node.primitive, Contract):
            row.macs += times * math.prod(node.primitive.extents(*(tensor.shape for tensor in node.inputs)).values())
    return sorted(rows.values(), key=lambda row: (-row.macs, -row.nodes))


_REGIONS = "MACs count both sides of a branch, and a loop to its limit, or once if it has none."


def _every_node(nodes: Iterable[Node], times: int) -> Iterator[tuple[Node, int]]:
    for node in nodes:
        yield node, times
        if isinstance(region := node.primitive, Loop):
            yield from _every_node(region.body.nodes, times * (1 if region.limit is None else region.limit))
        elif isinstance(region, Branch):
            yield from _every_node(region.if_true.nodes + region.if_false.nodes, times)
