"""simaccel calibrate"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from simaccel.cli import options, terminal
from simaccel.cli.progress import progress_bar

Arguments = Annotated[
    list[str], Argument(metavar="MEASUREMENTS.csv", help="With the columns `workload` and `cycles`, at least.")
]
Fit = Annotated[list[str], Option("--fit", metavar="KEY...", help="The keys of the config to fit.")]
Output = Annotated[Path, Option("--output", "-o", metavar="FILE.yaml", help="Write the fitted config.")]
Folds = Annotated[int, Option("--folds", metavar="N", min=2, max=1000, help="Of the cross-validation.")]


def calibrate(
    arguments: Arguments,
    fit: Fit,
    output: Output,
    config: options.Config = "edge",
    settings: options.Set = None,
    dim: options.Dim = None,
    precision: options.Precision = None,
    exact: options.Exact = False,
    folds: Folds = 10,
    plugin: options.Plugin = None,
    json: options.Json = False,
    csv: options.Csv = None,
) -> None:
    """Fit keys of a config to cycle counts that you have measured."""
    # Keys after the first of a --fit arrive among the arguments.
    path, *more_keys = sorted(arguments, key=lambda argument: not argument.lower().endswith(".csv"))
    keys = [key for listed in [*fit, *more_keys] for key in listed.replace(",", " ").split()]
    options.require_outputs(output, csv, keep=[path, config])
    base = options.hardware(config, settings, plugin)
    with progress_bar() as progress:
        from simaccel.explore.calibrate import calibrate
        from simaccel.explore.measurements import read_measurements

        measurements, notes = read_measurements(path, dims=options.dimensions(dim), precision=precision, exact=exact)
        calibration = calibrate(measurements, base, keys, folds=folds, progress=progress)
    calibration.notes += notes
    calibration.write(output)
    terminal.present(calibration, json, csv)
