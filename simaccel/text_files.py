"""Reading users' tables and other small text files."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path

from simaccel.errors import SimaccelError, WorkloadError
from simaccel.limits import MAX_TEXT_BYTES

SEPARATORS = ",;\t|"  # of cells, as spreadsheets save them


def read_text(path: str | Path, error: type[SimaccelError]) -> str:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_TEXT_BYTES + 1)
    except OSError as fault:
        raise error(f"cannot read {path}: {fault.strerror}") from None
    except ValueError:
        raise error(f"{path} is not UTF-8 text: save it with that encoding") from None
    if len(text) > MAX_TEXT_BYTES:
        raise error(f"{path} is over the limit of {MAX_TEXT_BYTES:,} bytes")
    return text


def csv_rows(
    path: str | Path, lines: Iterable[str], separator: str, skipped: int = 0
) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and stripped cells. `lines` are those of the file after its first `skipped`."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            yield skipped + reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise WorkloadError(f"{path}, line {skipped + reader.line_num}: {error}") from None
