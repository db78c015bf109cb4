"""What a sweep or a search is asked to do: workloads, the keys to vary, constraints and objectives."""

# ruff: noqa: RUF012  # pydantic copies defaults

from __future__ import annotations

import json
import math
import operator
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, field_validator

from simaccel import llm
from simaccel.errors import SimaccelError
from simaccel.files import is_script
from simaccel.hardware.section import BadKey, Section, describe_fault, laid_over, one_of
from simaccel.suggestions import suggest
from simaccel.yaml_files import read_yaml

LLM_METRICS = ("time_to_first_token", "tokens_per_second", "energy_per_token")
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
    *LLM_METRICS,
)
MAXIMISED = ("utilization", "tokens_per_second")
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
            raise ValueError("must look like 'area_mm2 <= 4.5'")
        if found[1] not in METRICS:
            raise ValueError(f"names no metric; {suggest(found[1], METRICS)}")
        return cls(found[1], found[2], float(found[3]))

    def is_broken(self, totals: Mapping[str, Any]) -> bool:
        value = totals.get(self.metric)
        return value is not None and not _RELATIONS[self.relation](value, self.bound)

    def __str__(self) -> str:
        return f"{self.metric} {self.relation} {self.bound:g}"


def _constraint(text: str) -> str:
    Constraint.parse(text)
    return text


def _as_typed(value: Any) -> str:
    """A value from YAML or Python, as it would follow `--set KEY=`."""
    return os.fspath(value).strip() if isinstance(value, str | os.PathLike) else json.dumps(value, default=_plain)


def _plain(value: Any) -> Any:
    if not isinstance(value, np.generic | np.ndarray):
        raise ValueError("must be a name, a path or a plain value, since it goes into results.csv")
    return value.tolist()


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float | os.PathLike) else value


Typed = Annotated[str, BeforeValidator(_as_typed)]


class Entry(Section):
    """A workload, and what it alone takes."""

    workload: Typed
    name: str | None = None
    dims: dict[str, int] = {}
    precision: str | None = None

    @property
    def label(self) -> str:
        return self.name or self.workload


def _entry(value: Any) -> Any:
    return {"workload": value} if isinstance(value, str | os.PathLike) else value


class Study(Section):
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
    constraints: Annotated[list[Annotated[str, AfterValidator(_constraint)]], BeforeValidator(_listed)] = []
    objectives: Annotated[list[Annotated[str, one_of(*METRICS)]], BeforeValidator(_listed)] = []
    trials: int | None = Field(None, ge=1)

    @field_validator("workloads")
    @classmethod
    def _are_told_apart(cls, entries: list[Entry]) -> list[Entry]:
        if label := _repeated(entry.label for entry in entries):
            raise BadKey(label, "is listed twice; give each a `name`")
        return entries

    @field_validator("vary")
    @classmethod
    def _vary_once(cls, vary: dict[str, list[str]]) -> dict[str, list[str]]:
        keys = [key for group in vary for key in keys_of(group)]
        if key := _repeated(f"dim.{key}" if key in llm.SIZES else key for key in keys):
            raise BadKey(key, "is varied twice")
        for group, values in vary.items():
            if not all(values) or not all(keys_of(group)):
                raise BadKey(group, "has an empty key or value")
            if value := _repeated(values):
                raise BadKey(group, f"has the value {value!r} twice")
        return vary

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.vary.values()))

    @property
    def designs(self) -> int:
        return math.prod(self.shape)

    @property
    def goals(self) -> list[str]:
        """The objectives. By default, time counts in seconds wherever the clock may differ."""
        clocks_differ = any(key in ("clock", "config") for group in self.vary for key in keys_of(group))
        return self.objectives or ["seconds" if clocks_differ else "cycles", "energy_joules", "area_mm2"]

    @property
    def metrics(self) -> list[str]:
        """Those that its objectives and constraints name."""
        return [*self.goals, *(Constraint.parse(text).metric for text in self.constraints)]

    def values(self, design: Design) -> dict[str, str]:
        """The value of each varied key."""
        chosen = zip(self.vary.items(), design)
        return {key: values[position] for (group, values), position in chosen for key in keys_of(group)}

    def design(self, values: Mapping[str, Any]) -> Design:
        """The inverse of `values`."""
        return tuple(choices.index(values[keys_of(group)[0]]) for group, choices in self.vary.items())

    def broken(self, totals: Mapping[str, Any]) -> str:
        """The constraints that these figures break, as text."""
        return "; ".join(str(rule) for rule in map(Constraint.parse, self.constraints) if rule.is_broken(totals))


def keys_of(group: str) -> list[str]:
    return [key.strip() for key in group.split("+")]


def _repeated(items: Iterable[str]) -> str | None:
    return next((item for item, count in Counter(items).items() if count > 1), None)


def load_study(path: str | os.PathLike[str] | None = None, /, **given: Any) -> Study:
    """A study from a YAML file, from keywords, or both. Keywords add to the file's mappings, and replace the rest."""
    data = {} if path is None else _read(Path(path))
    return _validate(laid_over(data, given), "" if path is None else f"{path}: ")


def _validate(data: Mapping[str, Any], origin: str) -> Study:
    try:
        return Study.model_validate(data)
    except ValidationError as error:
        path, problem = describe_fault(error.errors()[0])
        raise SimaccelError(f"{origin}{'.'.join(path)} {problem}") from None


def _read(path: Path) -> dict[str, Any]:
    """The file's keys, with its paths made to start from the present folder rather than from its own."""
    data = read_yaml(path, SimaccelError, needs_values=True)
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
        if is_script(entry.workload):
            raise SimaccelError(f"{path}: a study never runs code; name {entry.workload!r} on the command line")
    if "workloads" in data:
        moved = ({"workload": located(entry.workload), "name": entry.label} for entry in study.workloads)
        data["workloads"] = [entry.model_copy(update=update) for entry, update in zip(study.workloads, moved)]
    data |= {key: located(name) for key in ("config", "mapping") if (name := getattr(study, key))}
    if "config" in study.vary:
        data["vary"] = {**study.vary, "config": list(map(located, study.vary["config"]))}
    return data
