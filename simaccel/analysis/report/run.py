"""The report of a run."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import yaml

from simaccel.analysis import summary, text
from simaccel.analysis.report import page
from simaccel.files import StrPath
from simaccel.integers import ceil_div

if TYPE_CHECKING:
    from simaccel.analysis.result import LayerResult, Result

_MOST_SLICES = 2_000_000  # of a timeline; past it, neighbours are merged


def write_report(
    path: StrPath,
    title: str,
    results: Mapping[str, Result],
    headline: Mapping[str, str] | None = None,
    notes: Sequence[str] = (),
) -> None:
    """One page for some runs, each under its name. A run has a timeline if it was simulated with `keep_runs`."""
    parts = [page.figures(headline or {}), page.bullets(notes) if notes else ""]
    for name, result in results.items():
        parts += [page.heading(name) if name else "", *run_sections(result)]
    page.write_page(path, title, parts)


def run_sections(result: Result) -> Iterator[str]:
    config = yaml.safe_dump(result.hardware.resolved(), sort_keys=False, allow_unicode=True, default_flow_style=None)
    yield page.figures(result.headline())
    yield page.columns(page.section("Roofline", _roofline(result)), page.section("Where it goes", *_totals(result)))
    if result.timing.runs is not None and result.cycles:
        yield page.section("Timeline", *_timeline(result))
    yield page.section("Time and energy by layer", *_layers(result))
    yield page.section("Scratchpad use", _scratchpads(result))
    yield page.section("Totals", page.bullets(f"{label}: {value}" for label, value in summary.details(result)))
    yield page.section("Notes", page.bullets(result.notes))
    yield page.section("Resolved config", page.listing(config))


def _roofline(result: Result) -> str:
    """Layers by what bounds them. The flat roof is the matrix units' peak at this workload's mix of types."""
    layers = [layer for layer in result.layers if layer.macs and layer.cycles]
    series = [
        page.Series(text.words(cause), page.colour(number), [_on_roofline(it) for it in layers if it.bound_by == cause])
        for number, cause in enumerate(result.attribution)
    ]
    if layers and result.timing.ideal_matrix_cycles:
        peak, reach = result.macs / result.timing.ideal_matrix_cycles, [_on_roofline(it)[0] for it in layers]
        slope = (result.dram.peak_bandwidth or np.inf) / result.hardware.clock
        ridge = peak / slope or min(reach)
        corners = (min(*reach, ridge) / 4, ridge, max(*reach, ridge) * 4)
        roof = [(x, min(peak, slope * x), "") for x in corners]
        series.insert(0, page.Series("roof", page.GREY, roof, line=True, dots=False))
    return page.scatter("MACs a DRAM byte", "MACs a cycle", series)


def _on_roofline(layer: LayerResult) -> tuple[float, float, str]:
    """A layer that stays on chip stands where it would with one request's worth of traffic."""
    traffic = layer.dram_read_bytes + layer.dram_write_bytes
    told = f"{layer.name}\n{layer.cycles:,} cycles, {layer.utilization:.0%} utilised, {text.binary_size(traffic)}"
    return layer.macs / max(traffic, 64), layer.macs / layer.cycles, told


def _totals(result: Result) -> Iterator[str]:
    wholes: dict[str, Mapping[str, float]] = {
        "Cycles on the critical path": result.attribution,
        "Energy": result.energy_breakdown,
        "Area": result.area_breakdown,
        "DRAM bytes": result.dram.bytes_by_role,
    }
    for label, parts in wholes.items():
        total = sum(parts.values())
        yield page.remark(label) + page.bar(page.Bar(parts, total)) + _legend(parts, total)


def _legend(parts: Mapping[str, float], total: float) -> str:
    return page.legend(
        (f"{text.words(name)} {value / total:.0%}", page.colour(number))
        for number, (name, value) in enumerate(parts.items())
        if value > total / 200
    )


def _layers(result: Result) -> Iterator[str]:
    layers = result.layers
    if len(layers) > page.MOST_ROWS:
        layers = sorted(layers, key=lambda layer: -layer.cycles)
    slowest = max((layer.cycles for layer in layers), default=0)
    hungriest = max((layer.energy_joules for layer in layers), default=0)
    yield page.remark("Bars are coloured as under 'Where it goes'. Click a heading to sort.")
    yield page.table(
        [
            {
                **summary.layer_row(result, layer),
                "time": page.Bar(layer.attribution, slowest),
                "joules": text.amount(layer.energy_joules, "J"),
                "energy": page.Bar(layer.energy_breakdown, hungriest),
                "tiling": summary.tiling(layer),
            }
            for layer in layers
        ]
    )


def _scratchpads(result: Result) -> str:
    series = []
    for number, (name, pad) in enumerate(result.scratchpads.items()):
        points, now = [], 0
        for layer in result.layers:
            used = layer.scratchpad_bytes.get(name, 0)
            told = f"{layer.name}\n{name}: {text.binary_size(used)}"
            points += [(time, 100 * used / pad.size_bytes, told) for time in (now, now + layer.cycles)]
            now += layer.cycles
        label = f"{name}, {text.binary_size(pad.size_bytes)}"
        series.append(page.Series(label, page.colour(number), points, line=True, dots=False))
    return page.scatter("cycles", "% in use", series, linear=True)


def _timeline(result: Result) -> Iterator[str]:
    runs, commands = result.timing.runs, result.program.commands()
    assert runs is not None
    layers = {layer: number for number, layer in enumerate(dict.fromkeys(command.layer for command in commands))}
    queues = list(dict.fromkeys(["load", "matrix", "vector", "store", *(command.queue for command in commands)]))
    layer_of = np.array([layers[command.layer] for command in commands])[runs.command]
    lane_of = runs.core * len(queues) + np.array([queues.index(command.queue) for command in commands])[runs.command]
    real = np.flatnonzero(~runs.empty)
    ordered = real[np.argsort(lane_of[real], kind="stable")]
    merged = ceil_div(len(real), _MOST_SLICES)
    lanes = []
    for own in filter(len, np.split(ordered, np.flatnonzero(np.diff(lane_of[ordered])) + 1)):
        core, queue = divmod(int(lane_of[own[0]]), len(queues))
        name = f"core {core} {queues[queue]}" if result.hardware.cores > 1 else queues[queue]
        lanes.append({"name": name, "packed": _pack(runs.start[own], runs.released[own], layer_of[own], merged)})
    names = [layer.name if layer else result.workload for layer in layers]
    yield page.remark(
        "Coloured by layer; darker is busier. Scroll to zoom, drag to move, double-click to see all."
        + " Where a loop is extrapolated, a few rounds are stretched over it." * result.timing.extrapolated
        + f" Each slice stands for {merged} commands." * (merged > 1)
    )
    yield page.chart("timeline", lanes=lanes, layers=names, cycles=result.cycles, colours=page.COLOURS)


def _pack(start: np.ndarray, end: np.ndarray, layer: np.ndarray, merged: int) -> str:
    """Each slice's gap after the one before, its length and its layer. These repeat, so they compress well."""
    end = np.maximum.accumulate(end)
    length = np.maximum(end - np.maximum(start, np.append(0, end[:-1])), 0)
    firsts = np.arange(0, len(end), merged)
    length, end = np.add.reduceat(length, firsts), np.maximum.reduceat(end, firsts)
    columns = np.concatenate([np.diff(end, prepend=0) - length, length, layer[firsts]])
    return base64.b64encode(zlib.compress(columns.astype("<f8").tobytes(), 3)).decode()
