"""What a user may decide in the compiler's place: fusions to leave out, and layers' tilings."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError

from simaccel.compiler.plan import GROUPS
from simaccel.errors import MappingError
from simaccel.hardware.schema import FUSIONS
from simaccel.hardware.section import Section, describe_fault, one_of
from simaccel.limits import MAX_WAIT_DISTANCE
from simaccel.suggestions import did_you_mean
from simaccel.yaml_files import read_yaml


def _distinct(words: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(words)) < len(words):
        raise ValueError("names one twice")
    return words


_Positive = Annotated[int, Field(strict=True, ge=1)]
_Axis = Annotated[str, BeforeValidator(lambda name: str(name).lower())]
_Group = Annotated[str, one_of(*GROUPS)]
_Fusions = tuple[Annotated[str, one_of(*FUSIONS)], ...]
_MAY_BE_EMPTY = BeforeValidator(lambda keys: {} if keys is None else keys)


class Pins(Section):
    """One layer's tiling, under the names that results use. What is left out is searched for."""

    tile: dict[_Axis, _Positive] = Field({})
    cores: dict[_Axis, _Positive] | None = None
    order: Annotated[tuple[_Axis, ...], AfterValidator(_distinct)] | None = None
    stays: tuple[_Group, ...] | None = None
    depth: dict[_Group, Annotated[_Positive, Field(le=MAX_WAIT_DISTANCE)]] = Field({})
    shared: tuple[_Group, ...] | None = None
    unit: Annotated[str, one_of("matrix", "vector")] | None = None
    unfused: _Fusions = ()
    # Results report these beside the tiling, so that it can be pasted back. They must agree with the layer.
    extent: dict[_Axis, _Positive] = Field({})


NO_PINS = Pins.model_construct()


class Choices(Section):
    format: Literal[1] = 1
    unfused: _Fusions = ()
    layers: Annotated[dict[Annotated[str, BeforeValidator(str)], Annotated[Pins, _MAY_BE_EMPTY]], _MAY_BE_EMPTY] = (
        Field({})
    )

    def require_known(self, layers: set[str], nodes: set[str]) -> None:
        """Fusions are turned off by node, and tilings pinned by layer."""
        for name, pins in self.layers.items():
            if name not in layers and name in nodes and pins.model_fields_set - {"unfused"}:
                raise MappingError(f"the mapping pins {name!r}, which is fused into another layer; pin that one")
            if name not in layers and name not in nodes:
                example = f"; one that it has is {min(layers)!r}" if layers else ""
                hint = did_you_mean(name, sorted(layers), "; {}") or example
                raise MappingError(f"the mapping names the layer {name!r}, which the workload does not have{hint}")


def load_choices(mapping: str | Path | Mapping[str, Any] | None) -> Choices:
    if mapping is None:
        return Choices.model_construct()
    is_file = isinstance(mapping, str | Path)
    content = read_yaml(Path(mapping), error=MappingError) if isinstance(mapping, str | Path) else mapping
    try:
        return Choices.model_validate({} if content is None else content)
    except ValidationError as error:
        path, problem = describe_fault(error.errors()[0])
        raise MappingError(f"{mapping if is_file else 'mapping'}: {'.'.join(path) or 'it'} {problem}") from None
