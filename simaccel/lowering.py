"""A workload as a trace that gives the same cycles and values."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from simaccel.api import fixed_inputs, load, simulate, with_fixed_inputs
from simaccel.compiler import compile_graph
from simaccel.errors import WorkloadError
from simaccel.frontends import sample_inputs
from simaccel.frontends.precision import NarrowedGraph
from simaccel.graph import Graph
from simaccel.hardware.loader import Config, load_config
from simaccel.program.commands import Indexed, Program
from simaccel.program.trace import Trace
from simaccel.progress import Progress, silent


def lower(
    workload: Any,
    config: Config = "edge",
    *,
    inputs: Mapping[str, Any] | None = None,
    dims: Mapping[str, int] | None = None,
    precision: str | None = None,
    check: bool = False,
    seed: int = 0,
    mapping: str | Path | None = None,
    progress: Progress = silent,
) -> Trace:
    """Arguments are as for `simulate`. With `check`, the trace expects the outputs that passed the check."""
    hw = load_config(config)
    progress("load", None)
    graph = load(workload, dims=dims, inputs=inputs, precision=precision, seed=seed)
    if isinstance(graph, Trace):
        raise WorkloadError(f"{graph.program.name} is a trace already")
    given = with_fixed_inputs(graph, inputs)
    if check:
        result = simulate(graph, hw, inputs=given, check=True, seed=seed, mapping=mapping, progress=progress)
        result.raise_if_failed()
        trace = Trace(result.program, hw, stored_outputs={name: array.copy for name, array in result.outputs.items()})
    else:
        progress("compile", None)
        trace = Trace(compile_graph(graph, hw, mapping), hw)
    trace.fixed = set(fixed_inputs(graph))
    particular = {*graph.inputs} if check else {*given, *_particular_inputs(graph, trace.program)}
    if particular:
        values = sample_inputs(graph, given, seed)
        trace.stored_inputs = {name: array.copy for name, array in values.items() if name in particular}
    return trace


def _particular_inputs(graph: Graph, program: Program) -> list[str]:
    """Those that may be drawn otherwise than a trace would draw them, knowing only their shapes and types."""
    has_indices = any(isinstance(command, Indexed) for command in program.commands())
    return [
        name
        for name, tensor in graph.inputs.items()
        if has_indices or isinstance(graph, NarrowedGraph) or getattr(tensor.node.primitive, "sample", None)
    ]
