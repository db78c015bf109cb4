"""A result in words and tables, for the terminal, notebooks and reports alike."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from simaccel.analysis import text
from simaccel.analysis.text import binary_size, scaled

if TYPE_CHECKING:
    from simaccel.analysis.result import LayerResult, Result

_WIDE = 100  # columns, from which a table by layer has all of its own


def headline(result: Result) -> dict[str, str]:
    check = {"check": "passed" if result.check.passed else "FAILED"} if result.check else {}
    return {
        "cycles": f"{result.cycles:,}",
        "time": scaled(result.seconds, "s"),
        "utilisation": f"{result.utilization:.1%}",
        "DRAM traffic": binary_size(result.dram_read_bytes + result.dram_write_bytes),
        "energy": scaled(result.energy_joules, "J"),
        "area": f"{result.area_mm2:.3g} mm2",
        **check,
    }


def layer_row(result: Result, layer: LayerResult) -> text.Row:
    error = layer.precision_error
    against_float32 = text.Figure(error or 0, "" if error is None else f"{error:.2%}")
    return {
        "layer": layer.name,
        "op": layer.op,
        "cycles": text.count(layer.cycles),
        "share": text.percent(layer.cycles / (result.cycles or 1)),
        "MACs": text.amount(layer.macs),
        "util": text.percent(layer.utilization),
        "DRAM": text.size(layer.dram_read_bytes + layer.dram_write_bytes),
        **({} if result.precision_error is None else {"vs fp32": against_float32}),
        "bound by": text.words(layer.bound_by),
    }


def tiling(layer: LayerResult) -> str:
    return "; ".join(f"{key}={value}".replace("'", "") for key, value in layer.tiling.items())


def details(result: Result) -> list[tuple[str, str]]:
    """The totals, each with what lies behind it."""
    pads = (f"{n} {binary_size(p.peak_bytes)} of {binary_size(p.size_bytes)}" for n, p in result.scratchpads.items())
    energy = f"{scaled(result.energy_joules, 'J')}, {scaled(result.watts, 'W')}"
    return [
        ("cycles", f"{result.cycles:,} ({scaled(result.seconds, 's')}), in {result.commands:,} commands"),
        ("spent on", text.shares(result.attribution)),
        ("utilisation", f"{result.utilization:.1%}, for {result.macs:,} MACs"),
        ("busy", _busy(result)),
        *_dram(result),
        ("peak memory", ", ".join([_dram_space(result), *pads])),
        ("energy", f"{energy}: {text.shares(result.energy_breakdown)}"),
        ("area", f"{result.area_mm2:.3g} mm2: {text.shares(result.area_breakdown)}"),
        *verdict(result),
    ]


def verdict(result: Result) -> list[tuple[str, str]]:
    lines = []
    if check := result.check:
        passed = f"passed against {check.reference}, largest error {check.max_error:.2g}"
        if check.reference == "verifier":
            passed = "passed the verifier, but compared no values: give `expect`, as `lower --check` does"
        lines.append(("check", passed if check.passed else f"FAILED: {check.message}"))
    if result.precision_error is not None:
        lines.append(("precision", f"outputs differ from float32 by {result.precision_error:.2%}"))
    return lines


def _busy(result: Result) -> str:
    """Engines of one kind are averaged over the cores."""
    kinds = defaultdict(list)
    for name, unit in result.units.items():
        kinds[name.rpartition(".")[2]].append(unit.busy / (result.cycles or 1))
    return ", ".join(f"{kind} {sum(shares) / len(shares):.0%}" for kind, shares in kinds.items())


def _dram(result: Result) -> list[tuple[str, str]]:
    dram = result.dram
    parts = [f"read {binary_size(result.dram_read_bytes)}", f"wrote {binary_size(result.dram_write_bytes)}"]
    peak = f" of {scaled(dram.peak_bandwidth, 'B/s')}" if dram.peak_bandwidth else ""
    parts.append(scaled(dram.achieved_bandwidth, "B/s") + peak)
    for label, hits, misses in [
        ("row hits", dram.row_hits, dram.row_misses),
        ("cache hits", dram.cache_hit_bytes, dram.cache_miss_bytes),
    ]:
        if hits is not None and misses is not None and hits + misses:
            parts.append(f"{label} {hits / (hits + misses):.0%}")
    return [("DRAM", ", ".join(parts)), ("DRAM bytes", text.shares(dram.bytes_by_role))]


def _dram_space(result: Result) -> str:
    capacity = result.dram.capacity_bytes
    return f"DRAM {binary_size(result.dram.peak_bytes)}" + (f" of {binary_size(capacity)}" if capacity else "")


def to_text(result: Result, width: int, all_layers: bool) -> str:
    """The totals come last, where they stay on the screen."""
    hidden = ("op", "share", "MACs") if width < _WIDE else ()
    rows = [{name: cell for name, cell in row.items() if name not in hidden} for row in result.rows()]
    layers = text.layer_table(rows, [layer.cycles for layer in result.layers], width, all_layers)
    notes = text.facts([("note", note) for note in result.notes], width)
    return text.paragraphs(layers, notes, f"{text.printable(result.title)}\n{text.facts(details(result), width)}")
