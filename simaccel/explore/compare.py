"""One workload on several chips, layer by layer."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any

from simaccel.analysis import summary, text
from simaccel.analysis.report import page
from simaccel.analysis.report.run import run_sections
from simaccel.analysis.result import FORMAT_VERSION, LayerResult, Result, Tabular
from simaccel.errors import MappingError, SimaccelError
from simaccel.explore.workloads import load_once
from simaccel.files import StrPath
from simaccel.hardware import load_config
from simaccel.hardware.loader import Config
from simaccel.progress import Progress, silent

_NOTICEABLE = 0.02  # of a layer's time


@dataclass
class Aligned:
    """The fewest layers of each run that cover the same source nodes. Lists go by config; the first is the base."""

    name: str
    nodes: list[str]
    cycles: list[int]
    seconds: list[float]
    dram_bytes: list[int]
    why: list[str]


@dataclass(repr=False)
class Comparison(Tabular):
    results: dict[str, Result]
    layers: list[Aligned]
    differences: dict[str, list[Any]]  # each config's value of the keys that differ
    notes: list[str]

    @property
    def title(self) -> str:
        return f"{next(iter(self.results.values())).workload} on {' against '.join(self.results)}"

    @property
    def speedups(self) -> list[float]:
        """Over the first config, in time."""
        seconds = [result.seconds for result in self.results.values()]
        return [seconds[0] / own if own else 1.0 for own in seconds]

    def to_dict(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "configs": list(self.results),
            "cycles": [result.cycles for result in self.results.values()],
            "speedups": self.speedups,
            "layers": [vars(layer) for layer in self.layers],
            "differences": self.differences,
            "notes": self.notes,
            "results": [result.to_dict() for result in self.results.values()],
        }

    def headline(self) -> dict[str, str]:
        return {name: f"{result.cycles:,} cycles" for name, result in self.results.items()}

    def totals_rows(self) -> list[text.Row]:
        columns = {
            name: result.headline() | {"bound by": text.words(result.bound_by), "speed-up": f"{speedup:.2f}x"}
            for (name, result), speedup in zip(self.results.items(), self.speedups)
        }
        labels = next(iter(columns.values()))
        return [{"": label} | {n: text.Figure(0, own[label]) for n, own in columns.items()} for label in labels]

    def rows(self) -> list[text.Row]:
        """With several rivals, the reason given is that of the one that differs most."""
        rows: list[text.Row] = []
        for layer in self.layers:
            rival = max(range(1, len(self.results)), key=lambda own: abs(layer.seconds[own] - layer.seconds[0]))
            whose = f"{list(self.results)[rival]}: " if len(self.results) > 2 and layer.why[rival] else ""
            cycles = dict(zip(self.results, map(text.count, layer.cycles)))
            rows.append({"layer": layer.name, **cycles, "why": whose + layer.why[rival]})
        return rows

    def records(self) -> list[dict[str, Any]]:
        return [
            {"name": layer.name, "nodes": " ".join(layer.nodes)}
            | {
                f"{config} {figure}": getattr(layer, figure)[number]
                for figure in ("cycles", "dram_bytes", "why")
                for number, config in enumerate(self.results)
                if number or figure != "why"
            }
            for layer in self.layers
        ]

    def to_text(self, width: int = 1000, all_layers: bool = False) -> str:
        moved = [max(layer.seconds) - min(layer.seconds) for layer in self.layers]
        return text.paragraphs(
            text.layer_table(self.rows(), moved, width, all_layers),
            text.facts([("note", note) for note in self.notes], width),
            f"{text.printable(self.title)}\n{text.table(self.totals_rows(), width)}",
        )

    def write_report(self, path: StrPath) -> None:
        differences = [
            {"key": key} | {name: "" if value is None else str(value) for name, value in zip(self.results, values)}
            for key, values in self.differences.items()
        ]
        parts = [
            page.table(self.totals_rows()),
            page.bullets(self.notes),
            page.section("Cycles by layer", page.table(self.rows())),
            page.section("How the configs differ", page.table(differences)),
        ]
        for name, result in self.results.items():
            parts += [page.heading(name), *run_sections(result)]
        page.write_page(path, self.title, parts)


def compare(workload: Any, configs: Sequence[Config], *, progress: Progress = silent, **options: Any) -> Comparison:
    """Run a workload on each config, with the options of `simulate`. The first is the base."""
    if isinstance(configs, str | Mapping) or not isinstance(configs, Sized) or len(configs) < 2:
        raise SimaccelError("a comparison needs two configs or more: -c A -c B")
    chips = [load_config(config) for config in configs]
    repeats = Counter(hw.name for hw in chips)
    progress("load", None)
    loaded = load_once(workload, **options)
    results = {}
    for number, hw in enumerate(chips):
        name = hw.name if repeats[hw.name] == 1 else f"{hw.name} #{number + 1}"
        progress(f"running on {name}", number / len(chips))
        try:
            results[name] = loaded.run(hw)
        except MappingError as error:
            raise MappingError(f"on {name}: {error}") from None
    runs = list(results.values())
    differences = _differences([dict(_flatten(hw.resolved())) for hw in chips])
    layers = [_measure(group, runs) for group in align([run.layers for run in runs])]
    return Comparison(results, layers, differences, _notes(results, differences))


def align(runs: Sequence[Sequence[LayerResult]]) -> list[list[list[LayerResult]]]:
    """Groups of layers, by run, such that layers which share a source node are in one group."""
    parent: dict[str, str] = {}

    def root(node: str) -> str:
        while parent.setdefault(node, node) != node:
            parent[node] = parent[parent[node]]
            node = parent[node]
        return node

    for layers in runs:
        for layer in layers:
            for node in layer.nodes[1:]:
                parent[root(node)] = root(layer.nodes[0])
    groups: dict[str, list[list[LayerResult]]] = {}
    for number, layers in enumerate(runs):
        for layer in layers:
            groups.setdefault(root((layer.nodes or [layer.name])[0]), [[] for _ in runs])[number].append(layer)
    return list(groups.values())


def _measure(group: list[list[LayerResult]], runs: Sequence[Result]) -> Aligned:
    fewest = min(filter(None, group), key=len)
    cycles = [sum(layer.cycles for layer in layers) for layers in group]
    clocks = [run.hardware.clock for run in runs]
    traffic = [sum(layer.dram_read_bytes + layer.dram_write_bytes for layer in layers) for layers in group]
    return Aligned(
        name=fewest[0].name + (f" +{len(fewest) - 1}" if len(fewest) > 1 else ""),
        nodes=list(dict.fromkeys(node for layers in group for layer in layers for node in layer.nodes)),
        cycles=cycles,
        seconds=[count / clock for count, clock in zip(cycles, clocks)],
        dram_bytes=traffic,
        why=[_why(group[0], group[n], clocks[0], clocks[n], traffic[0], traffic[n]) for n in range(len(runs))],
    )


def _why(
    base: list[LayerResult], rival: list[LayerResult], base_clock: float, clock: float, base_bytes: int, moved: int
) -> str:
    """The cause whose time changed most in the direction of the whole, as a share of the base's time."""
    change: dict[str, float] = defaultdict(float)
    for layers, seconds in ((base, -1 / base_clock), (rival, 1 / clock)):
        for layer in layers:
            for cause, cycles in layer.attribution.items():
                change[cause] += cycles * seconds
    before, net = sum(layer.cycles for layer in base) / base_clock, sum(change.values())
    if abs(net) <= _NOTICEABLE * before or not net:
        return ""
    cause = max(change, key=lambda cause: change[cause] * net)
    share = f"{net / before:+.0%}" if before else "new"
    reasons = [f"{share}: {'more' if net > 0 else 'less'} time on {text.words(cause)}"]
    if base_bytes and abs(moved / base_bytes - 1) > 0.1:
        reasons.append(f"bytes x{moved / base_bytes:.2g}")
    if len(base) != len(rival):
        reasons.append("fused more" if len(rival) < len(base) else "fused less")
    return ", ".join(reasons)


def _flatten(keys: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in keys.items():
        yield from _flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else [(f"{prefix}{key}", value)]


def _differences(configs: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    keys = dict.fromkeys(key for config in configs for key in config if key not in ("name", "description", "notes"))
    values = {key: [config.get(key) for config in configs] for key in keys}
    return {key: own for key, own in values.items() if own.count(own[0]) < len(own)}


def _notes(results: Mapping[str, Result], differences: Mapping[str, list[Any]]) -> list[str]:
    chips = [result.hardware for result in results.values()]
    notes = []
    for section, warning in [
        ("software", "The software differs, so not all of the gap is the chips'"),
        ("energy", "The energy tables differ"),
    ]:
        if any(getattr(hw, section) != getattr(chips[0], section) for hw in chips):
            listed = (
                f"{key} is " + ", ".join(f"{own} on {name}" for name, own in zip(results, values) if own is not None)
                for key, values in differences.items()
                if key.startswith(f"{section}.")
            )
            notes.append(f"{warning}: {'; '.join(listed)}.")
    if len({hw.clock for hw in chips}) > 1:
        notes.append("The clocks differ: speed-ups and reasons are in time, and not in cycles.")
    for note in dict.fromkeys(note for result in results.values() for note in result.notes):
        whose = [name for name, result in results.items() if note in result.notes]
        notes.append(note if len(whose) == len(results) else f"On {', '.join(whose)}: {note}")
    failed = {name: result for name, result in results.items() if result.check and not result.check.passed}
    return notes + [f"On {name}, the check {summary.verdict(result)[0][1]}" for name, result in failed.items()]
