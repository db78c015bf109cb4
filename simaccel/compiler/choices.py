"""What a user may decide in the compiler's place: fusions to leave out, and layers' tilings."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic

from simaccel.errors import MappingError
from simaccel.limits import MAX_WAIT_DISTANCE
from simaccel.yaml_files import read_yaml

Fusion = Literal["batch_norm", "epilogue", "elementwise", "rows", "attention", "chain", "residency", "prefetch"]
Group = Literal["a", "b", "others", "result"]


class _Section(pydantic.BaseModel, frozen=True, extra="forbid"):
    pass


class Pins(_Section, frozen=True):
    """One layer's tiling, under the names that results use. What is left out is searched for."""

    tile: dict[str, pydantic.PositiveInt] = {}
    cores: dict[str, pydantic.PositiveInt] | None = None
    order: tuple[str, ...] | None = None
    stays: tuple[Group, ...] | None = None
    depth: dict[Group, Annotated[int, pydantic.Field(ge=1, le=MAX_WAIT_DISTANCE)]] = {}
    unit: Literal["matrix", "vector"] | None = None
    unfused: tuple[Fusion, ...] = ()
    # Results report these beside the tiling, so that it can be pasted back. They must agree with the layer.
    extent: dict[str, pydantic.PositiveInt] = {}


NO_PINS = Pins()


class Choices(_Section, frozen=True):
    format: Literal[1] = 1
    unfused: tuple[Fusion, ...] = ()
    layers: dict[str, Pins] = {}

    def require_known(self, names: set[str]) -> None:
        for name in self.layers.keys() - names:
            close = difflib.get_close_matches(name, sorted(names), 1) or sorted(names)[:1]
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise MappingError(f"the mapping names the layer {name!r}, which the workload does not have{hint}")


def load_choices(mapping: str | Path | Mapping[str, Any] | None) -> Choices:
    is_file = isinstance(mapping, str | Path)
    content = read_yaml(Path(mapping), error=MappingError) if isinstance(mapping, str | Path) else mapping
    try:
        return Choices.model_validate(content or {})
    except pydantic.ValidationError as error:
        faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']} (got {e['input']!r})" for e in error.errors())
        raise MappingError(f"{mapping if is_file else 'mapping'}: {'; '.join(faults)}") from None
