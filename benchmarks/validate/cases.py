"""What the sets have in common."""

from __future__ import annotations

import csv
import json
from pathlib import Path
from typing import Any

import numpy as np

from simaccel.errors import WorkloadError
from simaccel.hardware.scalesim import read_text

Case = dict[str, Any]


def read_cases(path: Path) -> list[Case]:
    """Of JSON lines, or of a CSV file, whose whole numbers become ints."""
    lines = [line for line in read_text(path, WorkloadError).split("\n") if line.strip(" ,")]
    if lines and lines[0].lstrip().startswith("{"):
        return [json.loads(line) for line in lines]
    rows = csv.DictReader(lines, skipinitialspace=True, restval="")
    return [{key: int(cell) if key != "id" and cell.isdecimal() else cell for key, cell in row.items()} for row in rows]


def summarise(parts: list[str], measured: list[float], predicted: list[float]) -> str:
    """A table of the errors in each part of a set, and in all."""
    errors = np.abs(np.array(predicted) / np.array(measured) - 1)
    chosen = {part: errors[np.array(parts) == part] for part in dict.fromkeys(parts)} | {"all": errors}
    lines = [f"{'':14}{'cases':>7}{'mean':>9}{'median':>9}{'95th':>9}{'worst':>9}"]
    for part, own in chosen.items():
        figures = own.mean(), *np.percentile(own, (50, 95, 100))
        lines.append(f"{part:14}{len(own):7}" + "".join(f"{figure:9.1%}" for figure in figures))
    return "\n".join(lines)
