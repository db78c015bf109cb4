"""Energy from counted activity, and area from the configuration, both by part."""

from __future__ import annotations

from typing import TYPE_CHECKING

from simaccel.dtypes import DType
from simaccel.hardware import Hardware
from simaccel.hardware.energy import of_type

if TYPE_CHECKING:
    from simaccel.timing.result import Timing, Work


def area(hw: Hardware) -> dict[str, float]:
    """In mm2. A PE's types share its logic, so it is as large as its most demanding type and rate need."""
    table, matrix = hw.energy, hw.matrix
    rates = matrix.rates or {DType.FLOAT32: 1}
    element = max(rate * of_type(table.mac_um2, dtype) for dtype, rate in rates.items())
    pads = hw.scratchpads.values()
    return {
        "matrix": hw.cores * matrix.arrays * matrix.rows * matrix.cols * table.logic_area(element),
        "vector": hw.cores * hw.vector.lanes * table.logic_area(table.vector_lane_um2),
        "scratchpads": sum((1 if pad.shared else hw.cores) * table.sram_area(pad.size) for pad in pads),
        **({"cache": table.sram_area(hw.cache.size)} if hw.cache else {}),
        **({"units": hw.cores * sum(table.unit_mm2.get(name, 0) for name in hw.units)} if hw.units else {}),
    }


class EnergyModel:
    """Gives the joules of a whole run, or of a layer of it.

    What is counted only for the whole run is shared out: cache misses by DRAM bytes, added units by cycles.
    """

    def __init__(self, hw: Hardware, run: Timing) -> None:
        self._hw, self._table = hw, hw.energy
        table, traffic = hw.energy, run.dram_read_bytes + run.dram_write_bytes
        self.technology = getattr(hw.dram, "technology", "other")
        per_bit = table.dram_pj_per_bit.get(self.technology, table.dram_pj_per_bit["other"])
        missed = 1 if run.cache_miss_bytes is None or not traffic else run.cache_miss_bytes / traffic
        self._dram_byte = 8e-12 * per_bit * missed
        self._pad_byte = {name: table.sram_joules_per_byte(pad.size) for name, pad in hw.scratchpads.items()}
        self._leakage_cycle = 1e-3 * table.leakage_mw_per_mm2 * sum(area(hw).values()) / hw.clock
        busy = ((name.rpartition(".")[2], engine.busy) for name, engine in run.engines.items())
        units = sum(cycles * table.unit_pj_per_cycle.get(name, 0) for name, cycles in busy if name in hw.units)
        self._units_cycle = 1e-12 * units / (run.cycles or 1)

    def joules(self, work: Work) -> dict[str, float]:
        hw, table = self._hw, self._table
        traffic = work.dram_read_bytes + work.dram_write_bytes
        macs = sum(count * max(of_type(table.mac_pj, t) for t in types) for types, count in work.matrix_macs.items())
        return {
            "matrix": table.on_chip_joules(macs),
            "vector": table.on_chip_joules(work.vector_operations * table.vector_operation_pj),
            "scratchpads": sum(count * self._pad_byte[name] for name, count in work.scratchpad_bytes.items()),
            "dram": traffic * self._dram_byte,
            "interconnect": table.on_chip_joules(work.interconnect_bytes * table.interconnect_pj_per_byte),
            "leakage": work.cycles * self._leakage_cycle,
            **({"cache": traffic * table.sram_joules_per_byte(hw.cache.size)} if hw.cache else {}),
            **({"units": work.cycles * self._units_cycle} if hw.units else {}),
        }

    def notes(self) -> list[str]:
        table = self._table
        notes = [f"Energy and area are rough estimates from a table, at {table.node_nm:g} nm."]
        if not self._hw.matrix.rates:
            notes.append("matrix.rates is not given, so each PE has the area of a float32 one, whatever type runs.")
        if table.is_extrapolated:
            notes.append(f"Scaling to {table.node_nm:g} nm is an extrapolation, which understates energy and area.")
        if self.technology != "other" and self.technology not in table.dram_pj_per_bit:
            notes.append(f"energy.dram_pj_per_bit has no {self.technology!r}, so the figure for 'other' is used.")
        if unused := [name for name in table.added_technologies if name != self.technology]:
            notes.append(f"energy.dram_pj_per_bit.{unused[0]} is not used: this DRAM is {self.technology!r}.")
        for key, figures in (("unit_mm2", table.unit_mm2), ("unit_pj_per_cycle", table.unit_pj_per_cycle)):
            missing = [name for name in self._hw.units if name not in figures]
            notes += [f"energy.{key} has no figure for {', '.join(missing)}, so none is counted."] * bool(missing)
        return notes
