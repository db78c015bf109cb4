"""Where a run's cycles go, and which change to the chip would help most. Every speed-up is simulated."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from simaccel.analysis import text
from simaccel.analysis.result import Result, Tabular
from simaccel.errors import SimaccelError
from simaccel.explore.workloads import load_once
from simaccel.hardware import Hardware, load_config
from simaccel.hardware.loader import Config
from simaccel.hardware.section import value_at
from simaccel.progress import Progress, silent

_SLOWEST = 8  # layers that are shown
_DOUBLED = {  # key: its unit
    "cores": "",
    "matrix.rows": "",
    "matrix.cols": "",
    "matrix.arrays": "",
    "matrix.shift_rows": "",
    "vector.lanes": "",
    "host.lanes": "",
    "host.repack": "B/cycle",
    "host.flush": "B/cycle",
    "scratchpads.*.size": "B",
    "scratchpads.*.bandwidth": "B/cycle",
    "scratchpads.*.ports": "",
    "scratchpads.*.banks": "",
    "cache.size": "B",
    "cache.bandwidth": "B/cycle",
    "dma.channels": "",
    "dma.bandwidth": "B/cycle",
    "dma.outstanding": "",
    "interconnect.bandwidth": "B/cycle",
    "issue.queue": "",
}
_HALVED = (
    *("dma.setup", "dma.row_setup", "interconnect.latency", "cache.latency", "issue.cost", "issue.axis_cost"),
    *("matrix.min_pass", "vector.setup", "vector.latency", "host.setup", "host.latency"),
    *("software.startup", "software.launch"),
)


@dataclass
class Change:
    """`speedup` is in time. A change that cannot run has its `error`, and no figures."""

    key: str
    value: str
    cycles: int | None = None
    speedup: float | None = None
    energy_joules: float | None = None
    area_mm2: float | None = None
    bound_by: str | None = None
    error: str = ""


@dataclass(repr=False)
class Explanation(Tabular):
    result: Result
    changes: list[Change]  # the best first

    def to_dict(self) -> dict[str, Any]:
        return {**self.result.to_dict(), "changes": self.records()}

    def headline(self) -> dict[str, str]:
        return self.result.headline()

    def records(self) -> list[dict[str, Any]]:
        return [{"set": f"{change.key}={change.value}", **vars(change)} for change in self.changes]

    def rows(self) -> list[text.Row]:
        def growth(after: float | None, before: float) -> text.Figure:
            share = (after or 0) / before - 1 if before else 0
            return text.Figure(share, f"{share:+z.1%}")

        return [
            {
                "--set": f"{change.key}={change.value}",
                "speed-up": text.Figure(change.speedup, f"{change.speedup:.2f}x"),
                "energy": growth(change.energy_joules, self.result.energy_joules),
                "area": growth(change.area_mm2, self.result.area_mm2),
                "then bound by": text.words(change.bound_by or ""),
            }
            for change in self.changes
            if change.speedup is not None
        ]

    def to_text(self, width: int = 1000) -> str:
        result = self.result

        def cost(cycles: int) -> text.Row:
            return {"cycles": text.count(cycles), "share": text.percent(cycles / result.cycles)}

        causes = sorted(result.attribution.items(), key=lambda cause: -cause[1])
        by_cause = [{"critical path": text.words(cause), **cost(cycles)} for cause, cycles in causes if cycles]
        by_layer = [
            {"slowest layers": layer.name, **cost(layer.cycles), "spent on": text.shares(layer.attribution, 0.1)}
            for layer in sorted(result.layers, key=lambda layer: -layer.cycles)[:_SLOWEST]
            if layer.cycles
        ]
        refused = [f"{change.key}={change.value} cannot run: {change.error}" for change in self.changes if change.error]
        return text.paragraphs(
            f"{text.printable(result.title)}: {result.cycles:,} cycles, {result.utilization:.1%} utilisation",
            *(text.table(rows, width) for rows in (by_cause, by_layer, self.rows())),
            text.facts([("note", note) for note in refused + result.notes], width),
        )


def explain(workload: Any, config: Config | None = None, *, progress: Progress = silent, **options: Any) -> Explanation:
    """Run a workload, and again, mapped anew, after each single change to the chip. Takes `simulate`'s options."""
    progress("load", None)
    loaded = load_once(workload, **options)
    base = loaded.run(config, progress)
    changes = [Change(key, value) for key, value in candidates(base.hardware, getattr(base, "chips", 1))]
    for number, change in enumerate(changes):
        progress(f"trying {change.key}={change.value}", number / len(changes))
        try:
            hw = load_config(base.hardware, {change.key: change.value})
            result = loaded.run(hw)
        except SimaccelError as error:
            change.error = str(error)
            continue
        change.cycles, change.speedup = result.cycles, base.seconds / result.seconds if result.cycles else 1.0
        change.energy_joules, change.area_mm2, change.bound_by = result.energy_joules, result.area_mm2, result.bound_by
    return Explanation(base, sorted(changes, key=lambda change: -(change.speedup or 0)))


def candidates(hw: Hardware, chips: int) -> Iterator[tuple[str, str]]:
    """Each resource doubled and each delay halved, where it is a limit at all, and the other dataflows."""
    doubled, halved = dict(_DOUBLED), list(_HALVED)
    if chips > 1:
        doubled["links.bandwidth"] = "B/cycle"
        halved.append("links.latency")
    if hw.dram.kind == "banked":
        yield "dram.channels", str(2 * value_at(hw, ("dram", "channel_count")))
        if not value_at(hw, ("dram", "hashed")):
            yield "dram.hashed", "true"
    else:
        doubled["dram.bandwidth"] = "B/cycle"
        halved.append("dram.latency")
    for pattern, unit in doubled.items():
        for key in dict.fromkeys(pattern.replace("*", name) for name in hw.scratchpads):
            if (value := value_at(hw, key.split("."))) and math.isfinite(value) and _can_bind(hw, key):
                whole_kib = unit == "B" and value % 512 == 0
                yield key, f"{value // 512}KiB" if whole_kib else f"{2 * value:.15g}{unit}"
    for key in halved:
        if value := value_at(hw, key.split(".")):
            yield key, f"{value / 2:.15g}cycles"
    if dataflow := value_at(hw, ("matrix", "dataflow")):
        yield from (("matrix.dataflow", other) for other in ("ws", "os", "is") if other != dataflow)


def _can_bind(hw: Hardware, key: str) -> bool:
    """Ports and banks only divide a bandwidth, and channels only multiply a DMA's limits."""
    *section, name = key.split(".")
    if name in ("ports", "banks"):
        return math.isfinite(value_at(hw, (*section, "bandwidth")))
    dma = hw.dma
    return key != "dma.channels" or bool(math.isfinite(dma.bandwidth) or dma.outstanding or dma.row_setup)
