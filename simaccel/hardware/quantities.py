"""Numbers with units. Fields of these types hold bytes, hertz, core cycles and bytes a core cycle."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, ValidationInfo

from simaccel.limits import MAX_HARDWARE_COUNT, MAX_MEMORY_BYTES

QUANTITY = re.compile(r"([-+]?(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(.*)")
_BYTES = {
    **dict.fromkeys(("b", "byte", "bytes"), 1.0),
    **dict.fromkeys(("bit", "bits"), 1 / 8),
    **{f"{prefix}b": 1000.0**power for power, prefix in enumerate("kmgt", 1)},
    **{f"{prefix}ib": 1024.0**power for power, prefix in enumerate("kmgt", 1)},
}
_HERTZ = {"hz": 1.0, "khz": 1e3, "mhz": 1e6, "ghz": 1e9}
_SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ns": 1e-9, "ps": 1e-12}


def ceil(cycles: Any) -> Any:
    """Rounds up, but not for the last bits of a float."""
    return np.ceil(cycles * (1 - 1e-12))


def _measure(value: Any, units: Mapping[str, float], example: str) -> float:
    match = QUANTITY.fullmatch(str(value).strip())
    unit = "".join(match[2].split()) if match else ""
    if re.match(r"([KMGT]i?)?b\b", unit):
        raise ValueError(f"may mean bits or bytes; write it like {example}")
    if not match or (unit.lower() not in units and (unit or float(match[1]))):
        raise ValueError(f"needs a number and a unit, like {example}")
    return float(match[1]) * units.get(unit.lower(), 0)


def _within(amount: float, low: float, high: float, unit: str) -> float:
    if not low <= amount <= high:
        raise ValueError(f"must be from {low:g} to {high:g} {unit}")
    return amount


def hertz(value: Any) -> float:
    return _within(_measure(value, _HERTZ, "1 GHz or 940 MHz"), 1, 1e12, "Hz")


def _size(value: Any) -> int:
    size = _measure(value, _BYTES | {"": 1}, "256 KiB or 16 MB")
    return int(_within(size * (1 + 4e-16), 1, MAX_MEMORY_BYTES + 1, "bytes"))


def _clock(info: ValidationInfo) -> float:
    assert info.context is not None, "sections are built by load_config, which knows the clock"
    return info.context["clock"]


def _duration(value: Any, info: ValidationInfo) -> float:
    units = {unit: seconds * _clock(info) for unit, seconds in _SECONDS.items()} | {"cycle": 1, "cycles": 1}
    return _within(round(_measure(value, units, "16 cycles or 80 ns"), 9), 0, 1e10, "cycles")


def _bandwidth(value: Any, info: ValidationInfo) -> float:
    periods = {"s": _clock(info), "cycle": 1}
    units = {f"{size}/{period}": count / cycles for size, count in _BYTES.items() for period, cycles in periods.items()}
    return _within(_measure(value, units, "32 B/cycle or 25.6 GB/s"), 1e-4, 1e12, "B/cycle")


def _not_a_truth_value(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


Frequency = Annotated[float, BeforeValidator(hertz)]
Size = Annotated[int, BeforeValidator(_size)]
Duration = Annotated[float, BeforeValidator(_duration)]
Bandwidth = Annotated[float, BeforeValidator(_bandwidth)]
Count = Annotated[int, Field(ge=1, le=MAX_HARDWARE_COUNT), BeforeValidator(_not_a_truth_value)]
Rate = Annotated[float, Field(ge=1e-4, le=MAX_HARDWARE_COUNT, allow_inf_nan=False), BeforeValidator(_not_a_truth_value)]
