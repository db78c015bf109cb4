"""simaccel run"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Option

from simaccel.cli import options, terminal
from simaccel.cli.progress import progress_bar
from simaccel.errors import SimaccelError

Output = Annotated[Path | None, Option("--output", metavar="FILE.npz", help="Store the outputs' values by name.")]
Timeline = Annotated[Path | None, Option("--timeline", metavar="FILE", help="Write a Chrome trace, for Perfetto.")]
TimelineLayers = Annotated[
    list[str] | None,
    Option("--timeline-layers", metavar="PATTERN", help="Keep the timeline to layers with such names, as in 'conv*'."),
]


def run(
    workload: options.Workload,
    config: options.OptionalConfig = None,
    settings: options.Set = None,
    dim: options.Dim = None,
    batch: options.Batch = None,
    precision: options.Precision = None,
    exact: options.Exact = False,
    check: options.Check = False,
    given: options.Input = None,
    output: Output = None,
    seed: options.Seed = 0,
    mapping: options.Mapping = None,
    plugin: options.Plugin = None,
    json: options.Json = False,
    csv: options.Csv = None,
    timeline: Timeline = None,
    timeline_layers: TimelineLayers = None,
    report: options.Report = None,
    all_layers: options.AllLayers = False,
) -> None:
    """Time a workload, layer by layer, and compute or check its values if asked."""
    if timeline_layers and not timeline:
        raise SimaccelError("--timeline-layers needs --timeline FILE")
    read = [workload, config, mapping, *(plugin or ()), *(given or ())]
    options.require_outputs(output, csv, timeline, report, keep=read)
    source, hw = options.workload_and_hardware(workload, config, settings, plugin)
    with progress_bar() as progress:
        from simaccel.api import simulate
        from simaccel.array_files import write_arrays

        result = simulate(
            source,
            hw,
            inputs=options.arrays(given) or ({} if output else None),
            dims=options.dimensions(dim, batch=batch),
            precision=precision,
            check=check,
            exact=exact,
            seed=seed,
            mapping=mapping,
            keep_runs=bool(timeline or report),
            progress=progress,
        )
        progress("writing", None)
        if output:
            result.notes += write_arrays(output, result.outputs)
        if timeline:
            from simaccel.analysis.timeline import write_timeline

            write_timeline(timeline, result.program, hw, result.timing, timeline_layers or ())
        if report:
            result.write_report(report)
    terminal.present(result, json, csv, all_layers=all_layers)
    result.raise_if_failed()
