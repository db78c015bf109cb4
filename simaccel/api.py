"""The pipeline: load, compile, compute values if they are asked for, time, and report."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from simaccel.errors import WorkloadError
from simaccel.files import StrPath, is_trace_file
from simaccel.frontends import load_workload
from simaccel.frontends.precision import NarrowedGraph
from simaccel.graph import Graph
from simaccel.graph.tensor import as_array
from simaccel.hardware import load_config
from simaccel.ops.pending import SpecialisedGraph
from simaccel.program.commands import Program
from simaccel.program.trace import Trace, read_trace
from simaccel.progress import Progress, silent

if TYPE_CHECKING:
    from simaccel.analysis.result import Result
    from simaccel.hardware.loader import Config


def simulate(
    workload: Any,
    config: Config | None = None,
    *,
    inputs: Mapping[str, Any] | None = None,
    dims: Mapping[str, int] | None = None,
    precision: str | None = None,
    check: bool = False,
    exact: bool = False,
    seed: int = 0,
    mapping: StrPath | None = None,
    keep_runs: bool = False,
    progress: Progress = silent,
) -> Result:
    """Run a workload on a chip: by default `edge`, or the one that a trace names.

    The run is timing only unless `inputs` (even none, as `{}`) or `check` asks for values. A check that fails is
    reported in `result.check`. `keep_runs` keeps when each command ran, for a timeline.
    """
    expect_options(inputs, seed)
    given_hardware = None if config is None else load_config(config)
    from simaccel import compiler, timing  # late, so that a bad config is refused without waiting for Numba
    from simaccel.analysis.assemble import assemble
    from simaccel.program.legality import check_commands
    from simaccel.program.tables import Tables

    host = dict.fromkeys(("load", "compile", "timing", "functional"), 0.0)
    with _stage("load", host, progress):
        source = load(workload, dims=dims, inputs=inputs, precision=precision, seed=seed)
        hw = given_hardware or load_config(default_config(source))
        given = with_fixed_inputs(source, inputs) if check or inputs is not None else {}
    if mapping and isinstance(source, Trace):
        raise WorkloadError(f"a trace is mapped already, so it cannot take the mapping {mapping}")
    with _stage("compile", host, progress):
        commands = source.program if isinstance(source, Trace) else compiler.compile_graph(source, hw, mapping)
        is_verified = check or isinstance(source, Trace)
        if is_verified:
            check_commands(commands, hw)
        tables = Tables(commands)
    values = None
    if check or inputs is not None:
        from simaccel.values import compute_values

        values = compute_values(source, tables, hw, given, check, seed, progress)
    record = values.execution.record if values else None
    if is_verified:
        from simaccel.program.verifier import Verifier

        progress("verify", None)
        Verifier(tables, hw, record).run()
    with _stage("timing", host, progress):
        on_the_way = functools.partial(progress, "timing")
        timed = timing.time_program(
            commands, hw, record, tables=tables, exact=exact, keep_runs=keep_runs, progress=on_the_way
        )
    result = assemble(commands, hw, timed)
    result.host_seconds = host
    if values:
        values.add_to(result)
    return result


def expect_options(inputs: Any, seed: Any) -> None:
    if not isinstance(inputs, Mapping | None):
        raise WorkloadError(f"inputs are a mapping of names to arrays, not a {type(inputs).__name__}")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise WorkloadError(f"a seed is a whole number, 0 or more, not {seed!r}")


def load(
    workload: Any,
    *,
    dims: Mapping[str, int] | None = None,
    inputs: Mapping[str, Any] | None = None,
    precision: str | None = None,
    seed: int = 0,
) -> Graph | Trace:
    """Any workload as a graph or, if it is made of commands already, as a trace."""
    if not isinstance(workload, Program | Trace) and not is_trace_file(workload):
        return load_workload(workload, dims=dims, inputs=inputs, precision=precision, seed=seed)
    if dims or precision:
        raise WorkloadError(f"a trace's shapes and types are fixed, so it cannot take {dims or precision!r}")
    if isinstance(workload, Program):
        return Trace(workload)
    return workload if isinstance(workload, Trace) else read_trace(workload)


def fixed_inputs(source: Graph | Trace) -> dict[str, np.ndarray]:
    """The inputs that decided a shape, with the values that they had."""
    if isinstance(source, Trace):
        return {name: source.stored_inputs[name]() for name in source.fixed}
    graph = source.source if isinstance(source, NarrowedGraph) else source
    return graph.fixed_inputs if isinstance(graph, SpecialisedGraph) else {}


def with_fixed_inputs(source: Graph | Trace, inputs: Mapping[str, Any] | None) -> dict[str, Any]:
    given = dict(inputs or {})
    for name, fixed in fixed_inputs(source).items():
        value = as_array(given.setdefault(name, fixed))
        if not np.array_equal(
            value.astype(fixed.dtype) if value.dtype.kind == fixed.dtype.kind == "f" else value, fixed
        ):
            raise WorkloadError(
                f"input {name!r} decides a shape, and the workload was specialised to the value {fixed}: "
                f"load or lower it anew for {value}"
            )
    return given


def default_config(source: Any) -> Config:
    return (source.config if isinstance(source, Trace) else None) or "edge"


@contextlib.contextmanager
def _stage(name: str, host_seconds: dict[str, float], progress: Progress) -> Iterator[None]:
    progress(name, None)
    start = time.perf_counter()
    yield
    host_seconds[name] += time.perf_counter() - start
