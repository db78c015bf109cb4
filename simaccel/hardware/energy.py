"""The `energy:` section: what each part takes in energy and area. Keys that are left out come from a default table."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, model_validator

from simaccel.dtypes import DType
from simaccel.hardware.section import ElementType, Section, laid_over
from simaccel.paths import CONFIGS
from simaccel.yaml_files import read_yaml

Amount = Annotated[float, Field(strict=True, ge=0, le=1e9)]
Positive = Annotated[float, Field(strict=True, ge=1e-3, le=1e9)]
Exponent = Annotated[float, Field(strict=True, ge=0, le=4)]


@functools.cache
def _defaults() -> dict[str, Any]:
    return read_yaml(CONFIGS / "energy" / "default.yaml")


class EnergyTable(Section):
    """configs/energy/default.yaml describes each key."""

    node_nm: Positive
    table_node_nm: Positive
    energy_exponent: Exponent
    area_exponent: Exponent
    mac_pj: dict[ElementType, Amount]
    mac_um2: dict[ElementType, Amount]
    vector_operation_pj: Amount
    vector_lane_um2: Amount
    sram_kib: Positive
    sram_pj_per_byte: Amount
    sram_mm2: Amount
    sram_energy_exponent: Exponent
    sram_area_exponent: Exponent
    interconnect_pj_per_byte: Amount
    link_pj_per_bit: Amount
    leakage_mw_per_mm2: Amount
    dram_pj_per_bit: dict[str, Amount]
    unit_pj_per_cycle: dict[str, Amount]
    unit_mm2: dict[str, Amount]

    @model_validator(mode="before")
    @classmethod
    def _lay_over_defaults(cls, keys: Any) -> Any:
        return laid_over(_defaults(), keys) if isinstance(keys, Mapping) else keys

    @property
    def _energy_scale(self) -> float:
        return 1e-12 * (self.node_nm / self.table_node_nm) ** self.energy_exponent

    @property
    def _area_scale(self) -> float:
        return (self.node_nm / self.table_node_nm) ** self.area_exponent

    @property
    def is_extrapolated(self) -> bool:
        """Whether figures are scaled to a node finer than the default, the finest at which the law has a figure."""
        return self.node_nm < min(self.table_node_nm, _defaults()["node_nm"])

    @property
    def added_technologies(self) -> list[str]:
        """Those of DRAM that the default table lacks."""
        return [name for name in self.dram_pj_per_bit if name not in _defaults()["dram_pj_per_bit"]]

    def on_chip_joules(self, picojoules: float) -> float:
        """A figure of the table, at the chip's node."""
        return picojoules * self._energy_scale

    def logic_area(self, square_micrometres: float) -> float:
        return 1e-6 * square_micrometres * self._area_scale

    def sram_joules_per_byte(self, size: int) -> float:
        return self.on_chip_joules(self.sram_pj_per_byte * (size / 1024 / self.sram_kib) ** self.sram_energy_exponent)

    def sram_area(self, size: int) -> float:
        return self.sram_mm2 * (size / 1024 / self.sram_kib) ** self.sram_area_exponent * self._area_scale


def of_type(figures: Mapping[DType, float], dtype: DType) -> float:
    """The figure of a type or, failing that, of the next wider one of its kind."""
    wider = (other for other in figures if other.is_float == dtype.is_float and other.bits >= dtype.bits)
    return figures[dtype if dtype in figures else min(wider, key=lambda other: other.bits)]
