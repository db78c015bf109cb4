"""simaccel compare"""

from __future__ import annotations

from typing import Annotated

from typer import Option

from simaccel.cli import options, terminal
from simaccel.cli.progress import progress_bar

Configs = Annotated[list[str], Option("--config", "-c", metavar="CONFIG", help="Two or more; the first is the base.")]


def compare(
    workload: options.WorkloadOrModel,
    configs: Configs,
    settings: options.Set = None,
    dim: options.Dim = None,
    precision: options.Precision = None,
    prompt: options.Prompt = None,
    generate: options.Generate = None,
    batch: options.Batch = None,
    chips: options.Chips = None,
    exact: options.Exact = False,
    check: options.Check = False,
    given: options.Input = None,
    seed: options.Seed = 0,
    mapping: options.Mapping = None,
    plugin: options.Plugin = None,
    json: options.Json = False,
    csv: options.Csv = None,
    report: options.Report = None,
    all_layers: options.AllLayers = False,
) -> None:
    """Put several chips side by side: which layers moved, and why."""
    options.require_outputs(csv, report, keep=[workload, mapping, *configs, *(plugin or ()), *(given or ())])
    hardware = [options.hardware(config, settings, plugin) for config in configs]
    with progress_bar() as progress:
        from simaccel.explore.compare import compare

        comparison = compare(
            workload,
            hardware,
            inputs=options.arrays(given),
            dims=options.dimensions(dim, prompt=prompt, generate=generate, batch=batch, chips=chips),
            precision=precision,
            check=check,
            exact=exact,
            seed=seed,
            mapping=mapping,
            keep_runs=bool(report),
            progress=progress,
        )
        if report:
            comparison.write_report(report)
    terminal.present(comparison, json, csv, all_layers=all_layers)
    for result in comparison.results.values():
        result.raise_if_failed()
