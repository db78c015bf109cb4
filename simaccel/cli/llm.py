"""simaccel llm"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from simaccel.cli import options, terminal
from simaccel.cli.progress import progress_bar

Model = Annotated[str, Argument(metavar="MODEL", help="A config.json, a folder that holds one, or a built-in name.")]
Output = Annotated[Path | None, Option("--output", metavar="FILE.npz", help="Store the tokens and their logits.")]


def llm(
    model: Model,
    config: options.Config = "edge",
    prompt: options.Prompt = None,
    generate: options.Generate = None,
    batch: options.Batch = None,
    chips: options.Chips = None,
    settings: options.Set = None,
    dim: options.Dim = None,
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
    report: options.Report = None,
    all_layers: options.AllLayers = False,
) -> None:
    """Time a language model's prefill and decode, and compute its tokens if asked."""
    model_files = [Path(model, "config.json"), *Path(model).glob("*.safetensors")]
    read = [model, *model_files, config, mapping, *(plugin or ()), *(given or ())]
    options.require_outputs(output, csv, report, keep=read)
    hw = options.hardware(config, settings, plugin)
    with progress_bar() as progress:
        from simaccel.array_files import write_arrays
        from simaccel.explore.workloads import load_once
        from simaccel.llm import load_llm

        result = load_once(
            load_llm(model),
            dims=options.dimensions(dim, prompt=prompt, generate=generate, batch=batch, chips=chips),
            precision=precision,
            inputs=options.arrays(given) or ({} if output else None),
            check=check,
            exact=exact,
            seed=seed,
            mapping=mapping,
            keep_runs=bool(report),
        ).run(hw, progress)
        progress("writing", None)
        if output:
            result.notes += write_arrays(output, result.outputs)
        if report:
            result.write_report(report)
    terminal.present(result, json, csv, all_layers=all_layers)
    result.raise_if_failed()
