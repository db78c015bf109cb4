"""Adding up passes, whose layers may each stand for many, to one result."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from simaccel.analysis.assemble import assemble
from simaccel.analysis.result import CheckResult, LayerResult, Result
from simaccel.llm.collectives import Collective
from simaccel.program.commands import Layer
from simaccel.timing.result import EngineTiming, LayerTiming, Timing, Work

_BLOCK = re.compile(r"layers\.(\d+)\.")
_COUNTS = [field.name for field in dataclasses.fields(Work) if field.name != "cycles"]
_WHOLE_RUN_COUNTS = ("row_hits", "row_misses", "cache_hit_bytes", "cache_miss_bytes")


@dataclass
class Pass:
    """A run of some of a model's blocks, on the prompt or on one token."""

    phase: str
    result: Result
    blocks: Mapping[int, tuple[float, float]]  # how many the attention half and the MLP half of each stand for
    collectives: Mapping[str, Collective]
    dram_bytes: int  # that all the blocks need

    def rows(self) -> list[tuple[float, LayerTiming, LayerResult | None]]:
        """Each layer and collective, with how often it runs. One with no block in its name is of the block before."""
        rows: list[tuple[LayerTiming, LayerResult | None]] = list(zip(self.result.timing.layers, self.result.layers))
        for name, (cycles, _) in self.collectives.items():
            layer = Layer(name, name.rpartition(".")[2], (name,))
            rows.append(
                (LayerTiming(layer=layer, start=0, end=0, cycles=cycles, causes={"interconnect": cycles}), None)
            )
        weighted, times = [], 1.0
        for timed, shown in rows:
            times = self.times(timed.layer.name if timed.layer else "", times if shown else 1)
            weighted.append((times, timed, shown))
        return weighted

    def times(self, name: str, otherwise: float = 1) -> float:
        if not (block := _BLOCK.match(name)):
            return otherwise
        attention, mlp = self.blocks[int(block[1])]
        return attention if name.startswith(("input_layernorm", "self_attn"), block.end()) else mlp

    def cycles(self, op: str | None = None) -> float:
        """Of all the blocks: in every layer, or in those of one operator."""
        return sum(times * timed.cycles for times, timed, shown in self.rows() if not op or (shown and shown.op == op))

    @property
    def link_bytes(self) -> float:
        return sum(self.times(name) * collective.bytes_sent for name, collective in self.collectives.items())


def _weighted_sum(terms: Sequence[tuple[float, Any]]) -> Any:
    """Of numbers, or of mappings of them. Integers stay integers."""
    if isinstance(terms[0][1], Mapping):
        keys = dict.fromkeys(key for _, counts in terms for key in counts)
        return {key: _weighted_sum([(times, counts.get(key, 0)) for times, counts in terms]) for key in keys}
    total = sum(times * value for times, value in terms)
    return total if any(isinstance(value, float) for _, value in terms) else round(total)


def _work(terms: Sequence[tuple[float, Work]]) -> dict[str, Any]:
    counts = {name: _weighted_sum([(times, getattr(work, name)) for times, work in terms]) for name in _COUNTS}
    return counts | {"cycles": sum(counts["causes"].values())}


def _worst(errors: Sequence[float | None]) -> float | None:
    return max((error for error in errors if error is not None), default=None)


def _timing(passes: Sequence[tuple[float, Pass]], layers: list[LayerTiming]) -> Timing:
    """What is counted only for a whole run is stretched as its cycles are."""
    total = Timing(**_work([(1, layer) for layer in layers]), layers=layers)
    on_chip = [sum(weight * timed.cycles for weight, timed, shown in run.rows() if shown) for _, run in passes]
    stretched = [
        (times * cycles / max(run.result.cycles, 1), run.result.timing) for (times, run), cycles in zip(passes, on_chip)
    ]
    for name in _WHOLE_RUN_COUNTS:
        if getattr(stretched[0][1], name) is not None:
            setattr(total, name, _weighted_sum([(times, getattr(timing, name)) for times, timing in stretched]))
    busy = _weighted_sum([(times, {k: e.busy for k, e in timing.engines.items()}) for times, timing in stretched])
    stalled = _weighted_sum([(times, {k: e.stalled for k, e in timing.engines.items()}) for times, timing in stretched])
    for name in busy:
        working = min(busy[name], total.cycles)
        waiting = min(stalled[name], total.cycles - working)
        total.engines[name] = EngineTiming(working, waiting, total.cycles - working - waiting)
    return total


def _notes(passes: Sequence[Pass]) -> list[str]:
    """A note that is not true of every pass says whose it is."""
    common = set.intersection(*(set(run.result.notes) for run in passes))
    notes = (n if n in common else f"In a {run.phase} pass: {n}" for run in passes for n in run.result.notes)
    return list(dict.fromkeys(notes))


def tally(passes: Sequence[tuple[float, Pass]]) -> Result:
    """The passes, each so many times over. A row sums a layer over all blocks and over all the steps of a phase."""
    terms: dict[tuple[str, int], list[tuple[float, LayerTiming]]] = defaultdict(list)
    originals: dict[tuple[str, int], list[LayerResult]] = defaultdict(list)
    for times, run in passes:
        seen: Counter[str] = Counter()
        for weight, timed, shown in run.rows():
            name = timed.layer.name if timed.layer else ""
            key = f"{run.phase}.{_BLOCK.sub('layers.*.', name)}", seen[name]
            seen[name] += 1
            terms[key].append((times * weight, timed))
            originals[key] += [shown] if shown else []
    layers, now = [], 0
    for (name, _), parts in terms.items():
        work, first = _work(parts), parts[0][1].layer or Layer("", "commands")
        nodes = tuple(name.partition(".")[0] + "." + _BLOCK.sub("layers.*.", node) for node in first.nodes)
        layer = dataclasses.replace(first, name=name, nodes=nodes)
        layers.append(LayerTiming(**work, layer=layer, start=now, end=(now := now + work["cycles"])))
    results = [run.result for _, run in passes]
    total = assemble(results[0].program, results[0].hardware, _timing(passes, layers))
    for row, shown_rows in zip(total.layers, originals.values()):
        row.scratchpad_bytes = shown_rows[0].scratchpad_bytes if shown_rows else {}
        row.check_error = _worst([one.check_error for one in shown_rows])
        row.precision_error = _worst([one.precision_error for one in shown_rows])
    if sent := sum(times * run.link_bytes for times, run in passes):
        total.energy_breakdown["links"] = 8e-12 * sent * total.hardware.energy.link_pj_per_bit
        total.energy_joules = sum(total.energy_breakdown.values())
        total.watts = total.energy_joules / total.seconds
    for name, scratchpad in total.scratchpads.items():
        scratchpad.peak_bytes = max(result.scratchpads[name].peak_bytes for result in results)
    total.dram.peak_bytes = max(run.dram_bytes for _, run in passes)
    total.notes = _notes([run for _, run in passes])
    total.host_seconds = _weighted_sum([(1, result.host_seconds) for result in results])
    total.precision_error = _worst([result.precision_error for result in results])
    checks: list[CheckResult] = [result.check for result in results if result.check]
    total.check = max(checks, key=lambda check: (not check.passed, check.max_error), default=None)
    return total
