"""simaccel explain"""

from __future__ import annotations

from simaccel.cli import options, terminal
from simaccel.cli.progress import progress_bar


def explain(
    workload: options.WorkloadOrModel,
    config: options.OptionalConfig = None,
    settings: options.Set = None,
    dim: options.Dim = None,
    precision: options.Precision = None,
    prompt: options.Prompt = None,
    generate: options.Generate = None,
    batch: options.Batch = None,
    chips: options.Chips = None,
    exact: options.Exact = False,
    given: options.Input = None,
    seed: options.Seed = 0,
    mapping: options.Mapping = None,
    plugin: options.Plugin = None,
    json: options.Json = False,
    csv: options.Csv = None,
) -> None:
    """Say where the cycles go, and rank changes to the chip by simulating each."""
    options.require_outputs(csv, keep=[workload, config, mapping, *(plugin or ()), *(given or ())])
    source, hw = options.workload_and_hardware(workload, config, settings, plugin)
    with progress_bar() as progress:
        from simaccel.explore.explain import explain

        explanation = explain(
            source,
            hw,
            inputs=options.arrays(given),
            dims=options.dimensions(dim, prompt=prompt, generate=generate, batch=batch, chips=chips),
            precision=precision,
            exact=exact,
            seed=seed,
            mapping=mapping,
            progress=progress,
        )
    terminal.present(explanation, json, csv)
