"""SCALE-Sim's topology files: a convolution or a matrix product in each row, with no edges between them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from simaccel import limits
from simaccel.errors import WorkloadError
from simaccel.frontends.precision.sparsity import sparse_contract
from simaccel.frontends.weights import Weights
from simaccel.graph import Graph, Tensor, origin
from simaccel.graph.primitives import Contract, Window
from simaccel.graph.tensor import apply
from simaccel.suggestions import first_few
from simaccel.text_files import SEPARATORS, csv_rows, read_text

# The sizes in SCALE-Sim's order, each with how a header names it. Unless it names them all, position decides.
_CONV = {
    "input height": r"(ifmap|input).*height",
    "input width": r"(ifmap|input).*width",
    "filter height": r"filter.*height",
    "filter width": r"filter.*width",
    "channels": r"channels?",
    "filters": r"(num.*)?filters?",
    "stride": r"strides?",
}
_GEMM = {"M": "m", "N": "n", "K": "k"}
_NUMBER = re.compile(r"\+?([0-9]{1,18}|[1-9][0-9]{0,2}(?:,[0-9]{3}){1,5})(?:\.00?)?")
_RATIO = re.compile(r"([0-9]{1,4})\s*:\s*([0-9]{1,4})(?::00)?")  # spreadsheets take 2:4 for a time, 02:04:00
_NOTES = {
    "headless": "the first row is a layer, which SCALE-Sim would skip as a header",
    "order": "columns were read by their names, where SCALE-Sim goes by position",
    "overhang": "outputs are floor((H - R) / stride) + 1 wide; SCALE-Sim rounds up, and so counts more MACs",
    "depthwise": "DP in a name gives one depthwise layer, where SCALE-Sim makes a layer of each channel",
    "batch": "the batch column was applied, which SCALE-Sim ignores",
    "surplus": "numbers in columns that have no header were ignored",
    "sparse": "weights are pruned to N:M, and skipped only by a matrix unit that has that ratio",
    "dense": "sparsity is not modelled, as no summed axis is a multiple of M",
    "total": "a row of totals was skipped",
    "repeated": "repeated names were numbered",
}


class _Row(NamedTuple):
    line: int
    cells: list[str]


def load_layer_table(path: str | Path, dtype: Any = "int8", seed: int = 0) -> Graph:
    """Each row reads an input of its own from DRAM, channels last, has seeded weights, and writes its sums."""
    return _Table(Path(path), dtype, Weights(seed)).graph


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    lines = read_text(path, WorkloadError).split("\n")
    separator = max(SEPARATORS, key=lambda mark: sum(line.strip().count(mark) >= 3 for line in lines))
    return csv_rows(path, lines, separator)


def _column(words: list[str], pattern: str) -> int | None:
    return next((at for at, word in enumerate(words) if re.fullmatch(pattern, word)), None)


class _Table:
    def __init__(self, path: Path, dtype: Any, weights: Weights) -> None:
        self.graph, self._path, self._dtype, self._weights = Graph(path.stem), path, dtype, weights
        self._remarks: dict[str, list[int]] = defaultdict(list)  # the lines that each of _NOTES is about
        self._copies: dict[str, int] = defaultdict(lambda: 1)
        self._header: list[str] = []
        self._columns: dict[str, int] = {}
        self._name_column = 0
        layers: list[_Row] = []
        for line, cells in _rows(path):
            words = [cell.lower() for cell in cells]
            if not self._columns:
                self._read_header(line, words)
            # A # where a size should be is a spreadsheet's error, such as #REF!, and no comment.
            comments = (at for at, cell in enumerate(cells) if cell[:1] == "#" and at not in self._columns.values())
            cells = cells[: next(comments, None)]
            if not self._columns or not any(cells[1:]) or words == self._header:
                continue
            if words[0] in ("total", "totals"):
                self._remarks["total"].append(line)
            elif len(layers) == limits.MAX_LAYER_TABLE_ROWS:
                raise WorkloadError(f"{path} has more than {limits.MAX_LAYER_TABLE_ROWS:,} layers")
            else:
                layers.append(_Row(line, cells + [""] * (len(self._header) - len(cells))))
        for row in layers:
            self._add_layer(row)
        if not self.graph.outputs:
            forms = "name, H, W, R, S, C, K, stride` or `name, M, N, K"
            raise WorkloadError(f"{path} has no layers: after a header, each row is `{forms}`")
        for remark, lines in self._remarks.items():
            self.graph.notes.append(f"{path.name}, line {first_few(lines, 8)}: {_NOTES[remark]}.")
        sums = next(iter(self.graph.outputs.values())).dtype
        self.graph.notes.append(
            f"Each row stands alone, unpadded, and writes {sums} sums; SCALE-Sim's words are 1 byte."
        )

    def _read_header(self, line: int, words: list[str]) -> None:
        """Rows of a few cells are titles, and leave the columns undecided."""
        numbers = sum(bool(_NUMBER.fullmatch(word)) for word in words[1:])
        if sum(map(bool, words[1:])) < len(_GEMM):
            return
        sizes = _GEMM if words[1] == "m" or set(_GEMM.values()) <= set(words) or numbers == len(_GEMM) else _CONV
        by_position = dict(zip(sizes, range(1, len(sizes) + 1)))
        by_name = {size: _column(words, pattern) for size, pattern in sizes.items()}
        named = None not in by_name.values()
        if words[0].startswith("#") and not named:
            return
        self._columns = {size: at or 0 for size, at in by_name.items()} if named else by_position
        self._name_column = (named and _column(words, "l|layer|(layer.?)?name")) or 0
        if numbers >= len(_GEMM):
            self._remarks["headless"].append(line)
        else:
            self._header = words
        if self._columns != by_position:
            self._remarks["order"].append(line)

    def _refusal(self, row: _Row, column: int, problem: str) -> WorkloadError:
        return WorkloadError(f"{self._path}, line {row.line}, column {column + 1}: {problem}")

    def _size(self, row: _Row, column: int, what: str) -> int:
        cell = row.cells[column] if column < len(row.cells) else ""
        size = int(match[1].replace(",", "")) if (match := _NUMBER.fullmatch(cell)) else 0
        if not 0 < size <= limits.MAX_DIMENSION:
            raise self._refusal(
                row, column, f"{what} must be a whole number from 1 to {limits.MAX_DIMENSION:,}, not {cell!r}"
            )
        return size

    def _extras(self, row: _Row) -> tuple[int, tuple[int, int] | None]:
        """The batch and the sparsity."""
        batch, sparsity = 1, None
        for column, cell in enumerate(row.cells):
            title = self._header[column] if column < len(self._header) else ""
            if not cell or column in (self._name_column, *self._columns.values()):
                continue
            if title.startswith("batch") and ":" not in cell:
                batch = self._size(row, column, "the batch")
            elif "spars" in title or (":" in cell and (not title or title.startswith("batch"))):
                if not (match := _RATIO.fullmatch(cell)) or not 0 < int(match[1]) <= int(match[2]):
                    raise self._refusal(row, column, f"sparsity must be N:M with N from 1 to M, not {cell!r}")
                sparsity = (int(match[1]), int(match[2])) if int(match[1]) < int(match[2]) else None
            elif column and not title and row.line not in self._remarks["surplus"][-1:]:
                self._remarks["surplus"].append(row.line)
        return batch, sparsity

    def _add_layer(self, row: _Row) -> None:
        sizes = [self._size(row, column, what) for what, column in self._columns.items()]
        batch, sparsity = self._extras(row)
        name = given = row.cells[self._name_column] or f"line {row.line}"
        while name in self.graph.outputs:
            self._copies[given] += 1
            name = f"{given}_{self._copies[given]}"
        with origin("matmul" if len(sizes) == len(_GEMM) else "conv", name):
            if len(sizes) == len(_GEMM):
                m, n, k = sizes
                contraction, shape, fan_in = Contract("mk", "kn", "mn"), [k, n], k
                x = self.graph.input(f"{name}.input", (batch * m, k), self._dtype)
            else:
                contraction, x, shape, fan_in = self._convolution(row, name, batch, *sizes)
            weight = self._weights.matrix(f"{name}.weight", shape, fan_in, self._dtype)
            sums = sparsity and sparse_contract(contraction, x, weight, sparsity)
            self.graph.output(name, apply(contraction, x, weight) if sums is None else sums)
        remarks = {"repeated": name != given, "batch": batch > 1, "dense" if sums is None else "sparse": sparsity}
        for remark in filter(remarks.get, remarks):
            self._remarks[remark].append(row.line)

    def _convolution(self, row: _Row, name: str, batch: int, *sizes: int) -> tuple[Contract, Tensor, list[int], int]:
        height, width, rows, columns, channels, filters, stride = sizes
        if rows > height or columns > width:
            column = self._columns["filter height" if rows > height else "filter width"]
            raise self._refusal(
                row, column, f"a filter of {rows} x {columns} does not fit an input of {height} x {width}"
            )
        if (height - rows) % stride or (width - columns) % stride:
            self._remarks["overhang"].append(row.line)
        x = self.graph.input(f"{name}.input", (batch, height, width, channels), self._dtype)
        windows = apply(Window((1, 2), (rows, columns), (stride, stride), (1, 1)), x).transpose(0, 1, 2, 4, 5, 3)
        shape = [rows, columns, channels, filters]
        if "DP" in name:
            self._remarks["depthwise"].append(row.line)
            return Contract("bxyrsc", "rscn", "bxycn"), windows, shape, rows * columns
        return Contract("bxyrsc", "rscn", "bxyn"), windows, shape, rows * columns * channels
