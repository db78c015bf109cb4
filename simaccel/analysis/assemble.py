"""From a timed program to a result."""

from __future__ import annotations

import math
from collections.abc import Mapping

from simaccel.analysis.energy import EnergyModel, area
from simaccel.analysis.memory import dram_peak, scratchpad_use
from simaccel.analysis.result import DramResult, LayerResult, Result, ScratchpadResult, UnitResult
from simaccel.hardware import Hardware
from simaccel.hardware.costs import dram_bandwidth
from simaccel.program.commands import Layer, Program
from simaccel.timing.result import CAUSES, LayerTiming, Timing, Work


def assemble(program: Program, hw: Hardware, timing: Timing) -> Result:
    model, held, areas = EnergyModel(hw, timing), scratchpad_use(program), area(hw)
    causes, energy, seconds = [*CAUSES, *hw.units], model.joules(timing), timing.cycles / hw.clock
    layers = [_layer(layer, program, causes, model, held.get(layer.layer, {})) for layer in timing.layers]
    scratchpads = {
        name: ScratchpadResult(
            pad.size,
            max((use.get(name, 0) for use in held.values()), default=0),
            timing.scratchpad_bytes.get(name, 0),
        )
        for name, pad in hw.scratchpads.items()
    }
    return Result(
        workload=program.name,
        config=hw.name,
        **_shared_fields(timing, causes, energy),
        seconds=seconds,
        area_mm2=sum(areas.values()),
        area_breakdown=areas,
        watts=sum(energy.values()) / seconds if seconds else 0.0,
        dram=_dram(program, hw, timing),
        scratchpads=scratchpads,
        units={name: UnitResult(*engine) for name, engine in timing.engines.items()},
        layers=layers,
        notes=list(dict.fromkeys([*program.notes, *timing.notes, *model.notes()])),
        hardware=hw,
        program=program,
        timing=timing,
    )


def _shared_fields(work: Work, causes: list[str], energy: dict[str, float]) -> dict:
    """What a run and a layer both have. A layer that overlaps others may do more than its own cycles allow."""
    attribution = dict.fromkeys(causes, 0) | work.causes
    return {
        "cycles": work.cycles,
        "macs": work.macs,
        "utilization": float(work.ideal_matrix_cycles / max(work.cycles, work.ideal_matrix_cycles, 1)),
        "dram_read_bytes": work.dram_read_bytes,
        "dram_write_bytes": work.dram_write_bytes,
        "commands": work.commands,
        "bound_by": max(attribution, key=attribution.__getitem__) if work.cycles else "nothing",
        "attribution": attribution,
        "energy_joules": sum(energy.values()),
        "energy_breakdown": energy,
    }


def _layer(
    timed: LayerTiming, program: Program, causes: list[str], model: EnergyModel, held: Mapping[str, int]
) -> LayerResult:
    layer = timed.layer or Layer(program.name, "commands")
    return LayerResult(
        name=layer.name,
        op=layer.op,
        nodes=list(layer.nodes),
        start=timed.start,
        end=timed.end,
        scratchpad_bytes=dict(held),
        tiling=layer.tiling,
        **_shared_fields(timed, causes, model.joules(timed)),
    )


def _dram(program: Program, hw: Hardware, timing: Timing) -> DramResult:
    asked = timing.dram_read_bytes + timing.dram_write_bytes
    moved = asked if timing.cache_miss_bytes is None else timing.cache_miss_bytes
    peak = dram_bandwidth(hw) * hw.clock
    return DramResult(
        peak_bytes=dram_peak(program),
        capacity_bytes=hw.dram.capacity,
        bytes_by_role=timing.dram_bytes_by_role,
        achieved_bandwidth=moved * hw.clock / (timing.cycles or 1),
        peak_bandwidth=peak if math.isfinite(peak) else None,
        row_hits=timing.row_hits,
        row_misses=timing.row_misses,
        cache_hit_bytes=timing.cache_hit_bytes,
        cache_miss_bytes=timing.cache_miss_bytes,
    )
