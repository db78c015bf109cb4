"""Predicted against measured, on logarithmic axes, as a small SVG file."""

from __future__ import annotations

import html
import math
from pathlib import Path

from simaccel.files import atomic_write

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000", "#999999")
_SIDE, _MARGIN = 340, 50


def plot(path: Path, title: str, parts: list[str], measured: list[float], predicted: list[float]) -> None:
    low, high = math.floor(math.log10(min(measured + predicted))), math.ceil(math.log10(max(measured + predicted) + 1))

    def x(value: float) -> int:
        return round(_MARGIN + _SIDE * (math.log10(value) - low) / (high - low))

    def y(value: float) -> int:
        return _SIDE + _MARGIN + 30 - x(value)

    left, right, top, bottom = x(10**low), x(10**high), y(10**high), y(10**low)
    shapes = [f'<text x="{(left + right) // 2}" y="18" font-weight="bold">{html.escape(title)}</text>']
    for power in range(low, high + 1):
        across, down = x(10**power), y(10**power)
        shapes.append(f'<path d="M{across} {top}V{bottom}M{left} {down}H{right}" stroke="#ddd"/>')
        shapes.append(f'<text x="{across}" y="{bottom + 15}">1e{power}</text>')
        shapes.append(f'<text x="{left - 16}" y="{down + 4}">1e{power}</text>')
    shapes.append(f'<path d="M{left} {bottom}L{right} {top}" stroke="#888"/>')
    shapes.append(f'<text x="{(left + right) // 2}" y="{bottom + 32}">measured</text>')
    shapes.append(f'<text transform="translate(13 {(top + bottom) // 2}) rotate(-90)">predicted</text>')
    for number, part in enumerate(dict.fromkeys(parts)):
        colour, row = _COLOURS[number % len(_COLOURS)], top + 16 * (number + 1)
        dots = {f"M{x(across)} {y(up)}h0" for own, across, up in zip(parts, measured, predicted) if own == part}
        style = f'stroke="{colour}" stroke-width="{4 if len(parts) > 50 else 8}" stroke-linecap="round" opacity=".75"'
        shapes.append(f'<path d="M{left + 12} {row - 4}h0{"".join(sorted(dots))}" {style}/>')
        shapes.append(f'<text x="{left + 22}" y="{row}" text-anchor="start">{html.escape(part)}</text>')
    with atomic_write(path) as file:
        size = f'width="{right + 20}" height="{bottom + 40}"'
        file.write(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" ')
        file.write("\n".join([f'text-anchor="middle"><rect {size} fill="white"/>', *shapes, "</svg>\n"]))
