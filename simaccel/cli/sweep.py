"""simaccel sweep, and simaccel search, which takes the same options"""

from __future__ import annotations

import re
from collections.abc import Callable
from os.path import realpath
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from simaccel.cli import options, terminal
from simaccel.cli.progress import progress_bar
from simaccel.errors import SimaccelError
from simaccel.files import make_folder

Workloads = Annotated[
    list[str] | None, Argument(metavar="WORKLOAD...", help="As for `run`, or a language model as for `llm`.")
]
Folder = Annotated[Path, Option("--output", "-o", metavar="DIR", help="For results.csv, and each finished point.")]
Vary = Annotated[
    list[str] | None,
    Option("--vary", metavar="KEY=V1,V2", help="A config key, KEY+KEY, config, dim.NAME, precision or precision.ROLE."),
]
StudyFile = Annotated[Path | None, Option("--study", metavar="FILE.yaml", help="These options, from a file.")]
Constraints = Annotated[list[str] | None, Option("--constraint", metavar="RULE", help="Such as 'area_mm2<=4'.")]
Objectives = Annotated[
    list[str] | None, Option("--objective", metavar="METRIC", help="For the front.  [default: cycles, energy and area]")
]
Trials = Annotated[int | None, Option("--trials", metavar="N", min=1, help="How many designs a search tries.")]
Scheduler = Annotated[str | None, Option("--scheduler", metavar="ADDRESS", help="Join this Dask cluster.")]
Workers = Annotated[
    int | None, Option("--workers", metavar="N", min=1, max=1024, help="Local processes.  [default: one a core]")
]


def _values(text: str) -> list[str]:
    """Split at commas, but not at those in quotes or brackets."""
    values, depth = [""], 0
    for token in re.findall(r""""[^"]*"|'[^']*'|.""", text):
        depth += (token in "[{") - (token in "]}")
        if token == "," and not depth:
            values.append("")
        else:
            values[-1] += token[1:-1] if len(token) > 1 and not depth else token
    return values


def _command(searches: bool, description: str) -> Callable[..., None]:
    def command(
        output: Folder,
        workloads: Workloads = None,
        config: options.OptionalConfig = None,
        vary: Vary = None,
        study_file: StudyFile = None,
        constraints: Constraints = None,
        objectives: Objectives = None,
        trials: Trials = None,
        settings: options.Set = None,
        dim: options.Dim = None,
        precision: options.Precision = None,
        prompt: options.Prompt = None,
        generate: options.Generate = None,
        batch: options.Batch = None,
        chips: options.Chips = None,
        exact: options.Exact = False,
        seed: options.OptionalSeed = None,
        mapping: options.Mapping = None,
        plugin: options.Plugin = None,
        scheduler: Scheduler = None,
        workers: Workers = None,
        json: options.Json = False,
        report: options.Report = None,
    ) -> None:
        from simaccel.explore.study import load_study

        if trials and not searches:
            raise SimaccelError("a sweep runs every point; --trials is for `search`")
        if workers and scheduler:
            raise SimaccelError("--workers sizes the local cluster, so it does not go with --scheduler")
        varied = options.pairs("--vary", vary)
        if len(varied) < len(vary or ()):
            raise SimaccelError(f"--vary names a key twice: {' '.join(vary or ())}")
        given = {
            "workloads": workloads,
            "config": config,
            "set": options.pairs("--set", settings),
            "dims": options.dimensions(dim, prompt=prompt, generate=generate, batch=batch, chips=chips),
            "precision": precision,
            "mapping": mapping,
            "exact": exact,
            "vary": {key: _values(values) for key, values in varied.items()},
            "constraints": constraints,
            "objectives": objectives,
            "trials": trials,
        }
        given = {key: value for key, value in given.items() if value}
        study = load_study(study_file, **given, **({} if seed is None else {"seed": seed}))
        if report and realpath(report) == realpath(output / "results.csv"):
            raise SimaccelError(f"cannot write {str(report)!r}: the study's table goes there")
        if report and realpath(report.parent) == realpath(output):
            make_folder(output)
        options.require_outputs(report, keep=[study_file, config, mapping, *(workloads or ()), *(plugin or ())])
        with progress_bar() as progress:
            from simaccel.explore.search import search
            from simaccel.explore.sweep import sweep

            explore = search if searches else sweep
            result = explore(
                study, output, plugins=plugin or (), scheduler=scheduler, workers=workers, progress=progress
            )
            if report:
                result.write_report(report)
        terminal.present(result, json)

    command.__doc__ = description
    return command


sweep = _command(False, "Run every point of a grid of chips and workloads, on Dask.")
search = _command(True, "Find the Pareto front of a grid that is too large to sweep.")
