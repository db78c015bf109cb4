"""The YAML schema, quantities, presets, and the kinds of unit with their costs."""

from simaccel.hardware.loader import load_config, preset_names
from simaccel.hardware.quantities import Bandwidth, Count, Duration, Rate, Size
from simaccel.hardware.schema import Hardware
from simaccel.hardware.section import Cost
from simaccel.hardware.units import Unit

__all__ = ["Bandwidth", "Cost", "Count", "Duration", "Hardware", "Rate", "Size", "Unit", "load_config", "preset_names"]
