"""Reading the `key=value,key=value` lists of one-liners and precisions."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from simaccel.errors import WorkloadError
from simaccel.limits import MAX_DIMENSION
from simaccel.suggestions import has_no


def read_pairs(what: str, text: str, keys: Sequence[str], aliases: Mapping[str, str]) -> dict[str, str]:
    """Values by key, in lower case. Unknown and repeated keys are refused."""
    found: dict[str, str] = {}
    for item in filter(str.strip, text.split(",")):
        given, _, value = (part.strip().lower() for part in item.partition("="))
        key = aliases.get(given, given)
        if not value:
            raise WorkloadError(f"{what} takes key=value pairs between commas, not {item.strip()!r}")
        if key not in keys:
            raise WorkloadError(has_no(what, "key", given, keys))
        if key in found:
            raise WorkloadError(f"{what} gives {key} twice: {found[key]!r} and {value!r}")
        found[key] = value
    return found


def whole_number(what: str, value: Any, least: int = 1, most: int = MAX_DIMENSION) -> int:
    """An integer in a range, given as one or as digits."""
    number = int(value) if isinstance(value, str) and re.fullmatch("[0-9]{1,30}", value) else value
    if isinstance(number, bool) or not isinstance(number, Integral) or not least <= int(number) <= most:
        raise WorkloadError(f"{what} must be a whole number from {least} to {most:,}, not {value!r}")
    return int(number)
