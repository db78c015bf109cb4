"""The part of a run that computes values, and holds them against a reference."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import psutil

from simaccel.analysis.result import CheckResult, Result
from simaccel.errors import WorkloadError
from simaccel.frontends import sample_inputs
from simaccel.frontends.precision import NarrowedGraph
from simaccel.functional import Execution, check_fits, execute
from simaccel.graph import Graph
from simaccel.hardware import Hardware
from simaccel.program.commands import Label, Program
from simaccel.program.tables import Tables
from simaccel.program.trace import Trace
from simaccel.progress import Progress

_CHECK_BYTES = 24  # for each element of the tensor that is being compared: three arrays of float64


@dataclass
class Values:
    execution: Execution
    notes: list[str]
    check: CheckResult | None = None
    check_errors: dict[str, float] = field(default_factory=dict)  # by layer
    precision_error: float | None = None
    precision_errors: dict[str, float] = field(default_factory=dict)

    def add_to(self, result: Result) -> None:
        result.outputs, result.check, result.precision_error = self.execution.outputs, self.check, self.precision_error
        result.notes += self.notes
        result.host_seconds["load"] += self.execution.loading_seconds
        result.host_seconds["functional"] = self.execution.seconds
        for layer in result.layers:
            layer.check_error = self.check_errors.get(layer.name)
            layer.precision_error = self.precision_errors.get(layer.name)


def compute_values(
    source: Graph | Trace,
    tables: Tables,
    hw: Hardware,
    given: Mapping[str, Any],
    check: bool,
    seed: int,
    progress: Progress,
) -> Values:
    progress("values", None)
    program = tables.program
    check_fits(program, hw)
    if check:
        _require_room_to_check(tables)
    if isinstance(source, Trace):
        graph, given = _inputs_of(program), {**source.inputs, **given}
    else:
        graph = source
    inputs = sample_inputs(graph, given, seed)
    labelled: dict[Label, np.ndarray] = {}
    on_label = labelled.__setitem__ if check else None
    on_the_way = functools.partial(progress, "values")
    execution = execute(program, hw, inputs, tables=tables, on_label=on_label, progress=on_the_way)
    drawn = ", ".join(name for name in inputs if name not in given)
    values = Values(
        execution, [f"These inputs were not given, and are random with seed {seed}: {drawn}."] * bool(drawn)
    )
    if check and isinstance(source, Trace):
        _check_trace(values, source, inputs)
    elif check:
        _check_graph(values, graph, inputs, labelled, progress)
    return values


def _require_room_to_check(tables: Tables) -> None:
    """A check keeps every layer's tensor, and compares one at a time in wider types."""
    program = tables.program
    kept = [(label.shape, label.access.buffer.dtype) for label in tables.labels if label.access.buffer]
    kept = kept or [(buffer.shape, buffer.dtype) for buffer in program.outputs.values()]  # a trace has no labels
    needed = sum(math.prod(shape) * dtype.numpy.itemsize for shape, dtype in kept)
    needed += _CHECK_BYTES * max((math.prod(shape) for shape, _ in kept), default=0)
    if needed > psutil.virtual_memory().available:
        raise WorkloadError(
            f"checking {program.name} needs about {needed / 2**30:,.1f} GiB, which this computer cannot spare; "
            "check a smaller batch or size"
        )


def _inputs_of(program: Program) -> Graph:
    graph = Graph(program.name)
    for name, buffer in program.inputs.items():
        graph.input(name, buffer.shape, buffer.dtype)
    return graph


def _check_trace(values: Values, trace: Trace, inputs: Mapping[str, np.ndarray]) -> None:
    are_its_own = all(inputs[name].tobytes() == stored.tobytes() for name, stored in trace.inputs.items())
    verdicts = trace.compare(values.execution.outputs) if are_its_own else {}
    if not verdicts:
        values.notes.append("The trace states no outputs for these inputs, so only the verifier checked it.")
    wrong = [f"output {name!r} differs from what the trace expects" for name, (ok, _) in verdicts.items() if not ok]
    largest = max((error for _, error in verdicts.values()), default=0.0)
    values.check = CheckResult(not wrong, largest, "trace" if verdicts else "verifier", message="; ".join(wrong))


def _check_graph(
    values: Values,
    graph: Graph,
    inputs: Mapping[str, np.ndarray],
    labelled: Mapping[Label, np.ndarray],
    progress: Progress,
) -> None:
    from simaccel.check import check_values

    progress("check", None)
    arrays: dict[Any, np.ndarray] = {label.key: array for label, array in labelled.items()}
    layers: dict[Any, Any] = {label.key: label.layer for label in labelled}
    outputs = values.execution.outputs
    found = check_values(graph, inputs, arrays, layers, outputs, functools.partial(progress, "check"))
    values.check = CheckResult(found.passed, found.max_error, found.reference, found.failed_layer, found.message)
    values.check_errors = found.layers
    values.notes += found.notes
    if isinstance(graph, NarrowedGraph):
        accuracy = graph.accuracy(arrays, outputs)
        values.precision_error = max(accuracy.outputs.values(), default=0.0)
        values.precision_errors = {layers[t].name: error for t, error in accuracy.tensors.items() if layers.get(t)}
