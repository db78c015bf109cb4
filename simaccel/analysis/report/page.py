"""The parts of an HTML page that needs no other file. Every function escapes the text that it is given."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

from simaccel.analysis.text import Figure, printable, words
from simaccel.files import StrPath, atomic_write
from simaccel.version import __version__

COLOURS = ("#3b6fd4", "#2aa58b", "#e8833a", "#d1495b", "#8e6bbf", "#d9b12b", "#4fb3d9", "#8c6d52", "#d47bb5", "#7a8699")
GREY = "#c3c9d4"
MOST_ROWS = 1000  # of a table: browsers slow down past it


class Bar(NamedTuple):
    """A cell that stacks `parts`, coloured in their order. It is full at `full`."""

    parts: Mapping[str, float]
    full: float


class Series(NamedTuple):
    name: str
    colour: str
    points: Sequence[tuple[float, float, str]]  # x, y, and what pointing at it shows
    line: bool = False
    dots: bool = True


Cell = str | Figure | Bar


def write_page(path: StrPath, title: str, parts: Iterable[str]) -> None:
    style, script = (Path(__file__).with_suffix(kind).read_text("utf-8") for kind in (".css", ".js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    with atomic_write(path) as file:
        file.write(
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            f'<meta name="generator" content="simaccel {__version__}">'
            f"<title>{_text(title)}</title><style>{style}</style></head>\n<body>{heading(title)}\n"
        )
        file.writelines(f"{part}\n" for part in parts)
        file.write(f'<div id="tip" hidden></div><script>{script}</script></body></html>\n')


def _text(text: str) -> str:
    return escape(printable(text))


def heading(title: str) -> str:
    return f"<h1>{_text(title)}</h1>"


def section(title: str, *parts: str) -> str:
    return f"<section><h2>{_text(title)}</h2>{''.join(parts)}</section>"


def columns(*sections: str) -> str:
    return f'<div class="columns">{"".join(sections)}</div>'


def remark(text: str) -> str:
    return f"<p>{_text(text)}</p>"


def bullets(items: Iterable[str]) -> str:
    return f"<ul>{''.join(f'<li>{_text(item)}</li>' for item in items)}</ul>"


def listing(text: str) -> str:
    return f"<pre>{escape(text)}</pre>"


def figures(items: Mapping[str, str]) -> str:
    cards = (f"<div><dt>{_text(label)}</dt><dd>{_text(value)}</dd></div>" for label, value in items.items())
    return f'<dl class="figures">{"".join(cards)}</dl>'


def legend(entries: Iterable[tuple[str, str]]) -> str:
    """For pairs of a name and a colour."""
    keys = (f'<span><i style="background:{colour}"></i>{_text(name)}</span>' for name, colour in entries)
    return f'<p class="legend">{"".join(keys)}</p>'


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def table(rows: Sequence[Mapping[str, Cell]]) -> str:
    if not rows:
        return remark("None.")
    head = "".join(
        f"<th{' class=number' * isinstance(cell, Figure)}>{_text(name)}</th>" for name, cell in rows[0].items()
    )
    body = "".join(f"<tr>{''.join(map(_cell, row.values()))}</tr>" for row in rows[:MOST_ROWS])
    cut = remark(f"The first {MOST_ROWS:,} rows of {len(rows):,}.") if len(rows) > MOST_ROWS else ""
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>{cut}'


def _cell(cell: Cell) -> str:
    if isinstance(cell, str):
        return f'<td title="{_text(cell)}">{_text(cell)}</td>'
    if isinstance(cell, Figure):
        return f'<td class="number" data-value="{cell.value}">{_text(cell.text)}</td>'
    return f'<td data-value="{sum(cell.parts.values())}">{bar(cell)}</td>'


def bar(stack: Bar) -> str:
    total = sum(stack.parts.values())
    parts = "".join(
        f'<i style="width:{value / stack.full:.2%};background:{colour(number)}"'
        f' title="{_text(words(name))} {value / total:.0%}"></i>'
        for number, (name, value) in enumerate(stack.parts.items())
        if value > stack.full / 1000
    )
    return f'<div class="bar">{parts}</div>'


def chart(kind: str, **data: Any) -> str:
    """A canvas that the script's function `kind` draws."""
    encoded = json.dumps({"kind": kind, **data}, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return f'<canvas role="img" aria-label="{kind}"></canvas><script type="application/json">{encoded}</script>'


def scatter(
    x: str, y: str, series: Sequence[Series], categories: Sequence[str] | None = None, linear: bool = False
) -> str:
    """With `categories`, x is a position in them. Unless `linear`, an axis that spans a decade is logarithmic."""
    axes = {"x": {"label": x, "categories": categories}, "y": {"label": y, "linear": linear}}
    keys = legend((one.name, one.colour) for one in series if one.name and one.points)
    return chart("scatter", series=[one._asdict() for one in series], **axes) + keys
