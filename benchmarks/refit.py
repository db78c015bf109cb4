"""python -m benchmarks.refit SET CASES: fit a preset's calibrated constants again, and print the cross-validated error.

It rewrites those constants in configs/, and the set's plot in docs/. The fit starts from the round numbers in `START`
and not from the preset, which has seen every case.
"""

from __future__ import annotations

import argparse
import functools
import importlib
import random
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from benchmarks.validate.cases import read_cases, summarise
from benchmarks.validate.plot import plot
from simaccel.cli.progress import progress_bar
from simaccel.explore.calibrate import calibrate
from simaccel.explore.measurements import Measurement
from simaccel.files import atomic_write
from simaccel.hardware import load_config
from simaccel.yaml_files import read_yaml

ROOT = Path(__file__).parents[1]


def rewrite(path: Path, values: dict[str, Any]) -> None:
    """Change values where they stand, so that comments stay."""
    lines, keys = path.read_text().split("\n"), read_yaml(path)
    for name, value in values.items():
        *sections, key = name.split(".")
        line = functools.reduce(dict.get, sections, keys).lines[key] - 1
        lines[line] = re.sub(rf"\b{key}: [^,}}#]*[^,}}#\s]", f"{key}: {value}", lines[line], count=1)
    with atomic_write(path) as file:
        file.write("\n".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.refit", description=__doc__)
    parser.add_argument("set", choices=["gemmini", "tpu-v3"])
    parser.add_argument("cases", type=Path)
    parser.add_argument("--sample", type=int, default=80, help="most cases of each part to fit to; all are predicted")
    arguments = parser.parse_args()
    reference = importlib.import_module(f"benchmarks.validate.{arguments.set.replace('-', '_')}")
    cases = read_cases(arguments.cases)
    by_part = defaultdict(list)
    for case in filter(reference.is_quick, random.Random(0).sample(cases, len(cases))):
        by_part[case[reference.PART]].append(case["id"])
    sample = {name for names in by_part.values() for name in names[: arguments.sample]}
    measurements = [
        Measurement(
            case["id"],
            case["cycles"],
            functools.partial(reference.predict, case),
            group=str([case[column] for column in reference.LAYER]),
            weight=float(case["id"] in sample),
        )
        for case in cases
    ]
    base = load_config(
        reference.PRESET, {key: value for name, value in reference.START.items() for key in name.split("+")}
    )
    with progress_bar() as progress:
        result = calibrate(
            measurements, base, list(reference.START), folds=reference.FOLDS, rounds=2, progress=progress
        )
    rewrite(ROOT / "configs" / f"{reference.PRESET}.yaml", result.fitted)
    parts = [case[reference.PART] for case in cases]
    measured, held_out = ([row[column] for row in result.measurements] for column in ("measured", "held_out"))
    plot(
        ROOT / "docs" / "images" / f"{arguments.set}.svg",
        f"{arguments.set}, in cycles, held out",
        parts,
        measured,
        held_out,
    )
    for fact in [*map(": ".join, result.headline().items()), *result.notes]:
        print(fact)
    print(f"Held out:\n{summarise(parts, measured, held_out)}")


if __name__ == "__main__":
    main()
