"""simaccel lower"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Option

from simaccel.cli import options, terminal
from simaccel.cli.progress import progress_bar
from simaccel.errors import SimaccelError
from simaccel.files import is_trace_file

Output = Annotated[Path, Option("--output", "-o", metavar="FILE.yaml", help="The trace to write.")]
Check = Annotated[bool, Option("--check", help="Check the workload, and store its outputs as those the trace expects.")]


def lower(
    workload: options.Workload,
    output: Output,
    config: options.OptionalConfig = None,
    settings: options.Set = None,
    dim: options.Dim = None,
    batch: options.Batch = None,
    precision: options.Precision = None,
    check: Check = False,
    given: options.Input = None,
    seed: options.Seed = 0,
    mapping: options.Mapping = None,
    plugin: options.Plugin = None,
    json: options.Json = False,
) -> None:
    """Write a workload's program as a trace, which `run` takes back."""
    if not is_trace_file(output):
        raise SimaccelError(f"`run` knows a trace by its .yaml ending, which {str(output)!r} lacks")
    from simaccel.program.trace import data_path, write_trace

    options.require_outputs(output, data_path(output), keep=[workload, config, mapping, *(given or ())])
    source, hw = options.workload_and_hardware(workload, config, settings, plugin)
    with progress_bar() as progress:
        from simaccel import lowering

        trace = lowering.lower(
            source,
            hw,
            inputs=options.arrays(given),
            dims=options.dimensions(dim, batch=batch),
            precision=precision,
            check=check,
            seed=seed,
            mapping=mapping,
            progress=progress,
        )
        progress("writing", None)
        written = write_trace(trace, output)
    lines, names = len(trace.program.commands()), list(map(str, written))
    if json:
        terminal.show_json({"files": names, "command_lines": lines})
    else:
        terminal.show(f"Wrote {lines:,} lines of commands: {', '.join(names)}")
