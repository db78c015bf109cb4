"""A user's table of measured cycle counts."""

from __future__ import annotations

import functools
import math
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from simaccel.errors import SimaccelError, WorkloadError
from simaccel.explore.workloads import load_once
from simaccel.files import file_of
from simaccel.frontends.arguments import whole_number
from simaccel.hardware import Hardware, load_config
from simaccel.limits import MAX_MEASUREMENTS
from simaccel.text_files import SEPARATORS, csv_rows, read_text

_COLUMNS = ("workload", "cycles", "precision", "dims", "overrides", "group")
_SECTIONS = Hardware.model_fields.keys() - {"name", "description", "notes"}


class Measurement(NamedTuple):
    """`predict` gives the cycles on some hardware. Those of one `group` are held out together."""

    name: str
    cycles: float
    predict: Callable[[Hardware], float]
    group: str
    weight: float = 1  # in the fit


def read_measurements(
    path: str | Path, *, dims: Mapping[str, int] | None = None, precision: str | None = None, exact: bool = False
) -> tuple[list[Measurement], list[str]]:
    """The rows of a CSV file, and notes on it. `dims` and `precision` hold for the rows that give none."""
    lines = read_text(path, WorkloadError).split("\n")
    start, separator, header = _find_header(path, lines)
    keys = [name for name in header if name.split(".")[0] in _SECTIONS]
    measurements: list[Measurement] = []
    for number, cells in csv_rows(path, (f"{line}\n" for line in lines[start + 1 :]), separator, start + 1):
        if not any(cells) or cells[0].startswith("#") or [cell.lower() for cell in cells] == header:
            continue
        place = f"{path}, line {number}"
        if any(cells[len(header) :]):
            raise WorkloadError(f"{place} has more cells than the header; put quotes round a cell that has commas")
        if len(measurements) == MAX_MEASUREMENTS:
            raise WorkloadError(f"{path} has over {MAX_MEASUREMENTS:,} rows")
        row = dict.fromkeys([*_COLUMNS, *keys], "") | dict(zip(header, cells))
        overrides = {key: row[key] for key in keys if row[key]} | _pairs(place, row["overrides"])
        sizes = {name: whole_number(f"{place}: {name}", size, 0) for name, size in _pairs(place, row["dims"]).items()}
        options: dict[str, Any] = {
            "dims": sizes or dims,
            "precision": row["precision"] or precision,
            "exact": exact,
        }
        predict = _predictor(place, Path(path).parent, row["workload"], overrides, **options)
        name = " ".join(
            filter(None, [row["workload"], row["precision"], row["dims"], *map("=".join, overrides.items())])
        )
        measurements.append(Measurement(name, _cycles(place, row["cycles"]), predict, row["group"] or name))
    if not measurements:
        raise WorkloadError(f"{path} has a header but no measurements")
    unused = [repr(name) for name in header if name and name not in (*_COLUMNS, *keys)]
    return measurements, [f"These columns were not used: {', '.join(unused)}."] * bool(unused)


def _find_header(path: str | Path, lines: list[str]) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:100]):
        for separator in SEPARATORS:
            header = [name.strip().strip('"').strip().lower() for name in line.split(separator)]
            if {"workload", "cycles"} <= set(header):
                if repeated := [name for name in header if name and header.count(name) > 1]:
                    raise WorkloadError(f"{path}, line {number + 1}: the column {repeated[0]!r} is repeated")
                return number, separator, header
    raise WorkloadError(f"{path} needs a header with the columns `workload` and `cycles`, but starts {lines[0][:80]!r}")


def _pairs(place: str, cell: str) -> dict[str, str]:
    """Of `a=1 b=2 GB/s; c=3`."""
    before, *parts = re.split(r"[\s,;]*([\w.-]+)\s*=\s*", cell)
    if before or not all(parts):
        raise WorkloadError(f"{place}: {cell!r} must be like `name=value name=value`")
    return dict(zip(parts[::2], parts[1::2]))


def _cycles(place: str, cell: str) -> float:
    if re.fullmatch(r"\d{1,3}\.\d{3}", cell):
        raise WorkloadError(f"{place}: the point in the cycles {cell!r} may mark thousands; write a whole number")
    grouped = re.fullmatch(r"\d{1,3}([,'\s]\d{3})+(\.\d*)?", cell)
    try:
        cycles = float(re.sub(r"[,'\s]", "", cell) if grouped else cell.replace(",", "."))
    except ValueError:
        cycles = math.nan
    if not 1 <= cycles < 2**63:
        raise WorkloadError(f"{place}: cycles must be a number of at least 1, not {cell!r}")
    return cycles


def _predictor(
    place: str, folder: Path, workload: str, overrides: dict[str, str], **options: Any
) -> Callable[[Hardware], float]:
    """Files are looked for beside the table first."""
    beside = os.path.isfile(folder / file_of(workload))
    loaded = functools.cache(lambda: load_once(str(folder / workload) if beside else workload, **options))

    def predict(hardware: Hardware) -> float:
        try:
            return loaded().run(load_config(hardware, overrides)).cycles
        except SimaccelError as error:
            raise type(error)(f"{place}: {error}") from None

    return predict
