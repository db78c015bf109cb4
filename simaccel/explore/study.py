"""What a sweep or a search is asked to do: workloads, the keys to vary, constraints and objectives."""

from __future__ import annotations

import json
import math
import operator
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from simaccel.errors import SimaccelError
from simaccel.suggestions import did_you_mean
from simaccel.yaml_files import read_yaml

METRICS = (
    "cycles",
    "seconds",
    "macs",
    "utilization",
    "dram_read_bytes",
    "dram_write_bytes",
    "commands",
    "energy_joules",
    "area_mm2",
    "watts",
    "time_to_first_token",
    "tokens_per_second",
    "energy_per_token",
)
MAXIMISED = ("utilization", "tokens_per_second")
LLM_SIZES = ("prompt", "generate", "batch", "chips")  # dimensions that need no `dim.` before them
_RELATIONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}

Design = tuple[int, ...]  # for each entry of `vary`, the position of its value


class Constraint(NamedTuple):
    metric: str
    relation: str
    bound: float

    @classmethod
    def parse(cls, text: str) -> Constraint:
        found = re.fullmatch(r"\s*(\w+)\s*([<>]=?)\s*(\d*\.?\d+(?:[eE][-+]?\d+)?)\s*", text)
        if not found:
            raise ValueError(f"a constraint looks like 'area_mm2 <= 4.5', not {text!r}")
        return cls(_metric(found[1]), found[2], float(found[3]))

    def is_broken(self, totals: Mapping[str, Any]) -> bool:
        value = totals.get(self.metric)
        return value is not None and not _RELATIONS[self.relation](value, self.bound)

    def __str__(self) -> str:
        return f"{self.metric} {self.relation} {self.bound:g}"


def _metric(name: str) -> str:
    if name not in METRICS:
        raise ValueError(f"unknown metric {name!r}; the metrics are {', '.join(METRICS)}")
    return name


def _as_typed(value: Any) -> str:
    """A value from YAML or Python, as it would follow `--set KEY=`."""
    return os.fspath(value).strip() if isinstance(value, str | os.PathLike) else json.dumps(value, default=float)


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float | os.PathLike) else value


Typed = Annotated[str, BeforeValidator(_as_typed)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Entry(_Section):
    """A workload, and what it alone takes."""

    workload: Typed
    name: str | None = None
    dims: dict[str, int] = {}
    precision: str | None = None

    @property
    def label(self) -> str:
        return self.name or self.workload

    @property
    def file(self) -> str:
        """The part of the workload that may be a path."""
        return re.sub(r"(?i)(?<=\.py):\w+$", "", self.workload)

    @property
    def is_code(self) -> bool:
        return self.file.lower().endswith(".py")


def _entry(value: Any) -> Any:
    return {"workload": value} if isinstance(value, str | os.PathLike) else value


class Study(_Section):
    """The keys of a study file. Each means what the option of its name does."""

    version: Literal[1, "1"] = 1
    workloads: Annotated[list[Annotated[Entry, BeforeValidator(_entry)]], BeforeValidator(_listed)] = Field(
        min_length=1
    )
    config: Typed | None = None
    set: dict[str, Typed] = {}
    dims: dict[str, int] = {}
    precision: str | None = None
    mapping: Typed | None = None
    exact: bool = False
    seed: int = Field(0, ge=0)
    vary: dict[str, Annotated[list[Typed], BeforeValidator(_listed), Field(min_length=1)]] = {}
    constraints: Annotated[list[str], BeforeValidator(_listed)] = []
    objectives: Annotated[list[Annotated[str, BeforeValidator(_metric)]], BeforeValidator(_listed)] = []
    trials: int | None = Field(None, ge=1)

    @field_validator("workloads")
    @classmethod
    def _are_told_apart(cls, entries: list[Entry]) -> list[Entry]:
        _refuse_repeats([entry.label for entry in entries], "is listed twice; give each a `name`")
        return entries

    @field_validator("vary")
    @classmethod
    def _vary_once(cls, vary: dict[str, list[str]]) -> dict[str, list[str]]:
        keys = [key for group in vary for key in _keys(group)]
        _refuse_repeats([f"dim.{key}" if key in LLM_SIZES else key for key in keys], "is varied twice")
        for group, values in vary.items():
            if not all(values) or not all(_keys(group)):
                raise ValueError(f"{group!r} has an empty key or value")
            _refuse_repeats(values, f"is among the values of {group} twice")
        return vary

    @field_validator("constraints")
    @classmethod
    def _are_constraints(cls, texts: list[str]) -> list[str]:
        for text in texts:
            Constraint.parse(text)
        return texts

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.vary.values()))

    @property
    def designs(self) -> int:
        return math.prod(self.shape)

    @property
    def goals(self) -> list[str]:
        """The objectives. By default, time counts in seconds wherever the clock may differ."""
        clocks_differ = any(key in ("clock", "config") for group in self.vary for key in _keys(group))
        return self.objectives or ["seconds" if clocks_differ else "cycles", "energy_joules", "area_mm2"]

    def values(self, design: Design) -> dict[str, str]:
        """The value of each varied key."""
        chosen = zip(self.vary.items(), design)
        return {key: values[position] for (group, values), position in chosen for key in _keys(group)}

    def design(self, values: Mapping[str, Any]) -> Design:
        """The inverse of `values`."""
        return tuple(choices.index(values[_keys(group)[0]]) for group, choices in self.vary.items())

    def broken(self, totals: Mapping[str, Any]) -> str:
        """The constraints that these figures break, as text."""
        return "; ".join(str(rule) for rule in map(Constraint.parse, self.constraints) if rule.is_broken(totals))


def _keys(group: str) -> list[str]:
    return [key.strip() for key in group.split("+")]


def _refuse_repeats(items: Sequence[str], complaint: str) -> None:
    seen = set()
    for item in items:
        if item in seen:
            raise ValueError(f"{item!r} {complaint}")
        seen.add(item)


def load_study(path: str | os.PathLike[str] | None = None, /, **given: Any) -> Study:
    """A study from a YAML file, from keywords, or both. Keywords add to the file's mappings, and replace the rest."""
    data = {} if path is None else _read(Path(path))
    for key, value in given.items():
        both_map = isinstance(value, Mapping) and isinstance(data.get(key), Mapping)
        data[key] = {**data[key], **value} if both_map else value
    return _validate(data, "" if path is None else f"{path}: ")


def _validate(data: Mapping[str, Any], origin: str) -> Study:
    try:
        return Study.model_validate(data)
    except ValidationError as error:
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        problem = f"unknown key {key!r}" + did_you_mean(fault["loc"][-1], [*Study.model_fields, *Entry.model_fields])
    elif fault["type"] == "missing":
        problem = f"no {key} given"
    elif fault["type"] == "value_error":
        problem = f"{key}: {fault['ctx']['error']}"
    else:
        problem = f"{key}: {fault['msg'].lower()}, not {fault['input']!r}"
    raise SimaccelError(origin + problem)


def _read(path: Path) -> dict[str, Any]:
    """The file's keys, with its paths made to start from the present folder rather than from its own."""
    data = read_yaml(path, SimaccelError)
    if not isinstance(data, dict):
        raise SimaccelError(f"{path} must be a mapping with keys such as `workloads` and `vary`")
    for key, value in data.items():
        if value is None:
            raise SimaccelError(f"{path}: {key} has no value")
    study = _validate({"workloads": "unnamed", **data}, f"{path}: ")

    def located(name: str) -> str:
        is_path = Path(name).suffix or os.path.isdir(path.parent / name)
        return os.path.join(os.path.dirname(path), name) if is_path else name

    for entry in study.workloads:
        if entry.is_code:
            raise SimaccelError(f"{path}: a study never runs code; name {entry.workload!r} on the command line")
    if "workloads" in data:
        moved = ({"workload": located(entry.workload), "name": entry.label} for entry in study.workloads)
        data["workloads"] = [entry.model_copy(update=update) for entry, update in zip(study.workloads, moved)]
    data |= {key: located(name) for key in ("config", "mapping") if (name := getattr(study, key))}
    if "config" in study.vary:
        data["vary"] = {**study.vary, "config": list(map(located, study.vary["config"]))}
    return data
