"""Numbers and tables as plain text. Names come from users' files, so they are never markup or escape codes."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Figure(NamedTuple):
    """A number in a table, and how it reads."""

    value: float
    text: str


Row = Mapping[str, str | Figure]
_LONG = 150  # rows


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def scaled(value: float, unit: str = "") -> str:
    """Three figures and an SI prefix: `scaled(0.00123, "s")` is "1.23 ms"."""
    value = float(f"{value:.3g}")
    power = min(max(math.floor(math.log10(abs(value)) / 3), -4), 5) if value else 0
    prefix = ("p", "n", "u", "m", "", "k", "M", "G", "T", "P")[power + 4]
    return f"{value / 1000**power:.3g} {prefix}{unit}".rstrip()


def binary_size(value: float) -> str:
    power = min(max(int(value).bit_length() - 1, 0) // 10, 4)
    return f"{value / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def count(value: float) -> Figure:
    return Figure(value, f"{value:,.0f}")


def percent(value: float) -> Figure:
    return Figure(value, f"{value:.1%}")


def size(value: float) -> Figure:
    return Figure(value, binary_size(value))


def amount(value: float, unit: str = "") -> Figure:
    return Figure(value, scaled(value, unit))


def words(key: str) -> str:
    """A result's key as it reads in a sentence."""
    return key.replace("_", " ").replace("dram", "DRAM").replace("dma", "DMA")


def shares(parts: Mapping[str, float], least: float = 0.005) -> str:
    """Such as "matrix 80%, DRAM bandwidth 20%", largest first."""
    total = sum(parts.values())
    ranked = sorted(parts.items(), key=lambda part: -part[1])
    return ", ".join(f"{words(name)} {value / total:.0%}" for name, value in ranked if value > least * total)


def table(rows: Sequence[Row], width: int = 1000) -> str:
    """Text to the left and figures to the right. To fit `width`, the widest columns of text lose their middles."""
    if not rows:
        return ""
    cells = [[cell if isinstance(cell, str) else cell.text for cell in row.values()] for row in rows]
    lines = [list(map(printable, line)) for line in [list(rows[0]), *cells]]
    sides = ["<" if isinstance(cell, str) else ">" for cell in rows[0].values()]
    widths = [max(map(len, column)) for column in zip(*lines)]
    texts = [column for column, side in enumerate(sides) if side == "<" and widths[column] > 14]
    for _ in range(sum(widths) + 2 * (len(widths) - 1) - width if texts else 0):
        widest = max(texts, key=widths.__getitem__)
        if widths[widest] <= 14:
            break
        widths[widest] -= 1
    lines.insert(1, ["-" * room for room in widths])
    return "\n".join(
        "  ".join(f"{_shorten(cell, room):{side}{room}}" for cell, side, room in zip(line, sides, widths)).rstrip()
        for line in lines
    )


def layer_table(rows: Sequence[Row], weights: Sequence[float], width: int, all_layers: bool) -> str:
    """A long table keeps, in their order, the rows that weigh most."""
    if all_layers or len(rows) <= _LONG:
        return table(rows, width)
    kept = sorted(sorted(range(len(rows)), key=lambda row: -weights[row])[: _LONG // 3])
    left_out = f"... and {len(rows) - len(kept):,} lesser layers; --all-layers or --csv gives them all"
    return f"{table([rows[row] for row in kept], width)}\n{left_out}"


def _shorten(text: str, room: int) -> str:
    head = (room - 1) // 3
    return text if len(text) <= room else f"{text[:head]}~{text[head + 1 - room :]}"


def facts(items: Sequence[tuple[str, str]], width: int = 1000) -> str:
    """Labelled lines, wrapped under their values."""
    indent = max((len(label) for label, _ in items), default=0) + 2
    return "\n".join(
        textwrap.fill(
            printable(value) or "-",
            max(width, indent + 20),
            initial_indent=printable(label).ljust(indent),
            subsequent_indent=" " * indent,
            break_on_hyphens=False,
        )
        for label, value in items
    )


def paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
