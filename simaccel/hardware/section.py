"""The base of every part of a hardware file, and the registries that pick a part's class by its `kind`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationInfo, model_validator

from simaccel.dtypes import DType, as_dtype
from simaccel.errors import UnsupportedError
from simaccel.suggestions import suggest

Counts = Any  # a number, or a NumPy array of them


class Cost(NamedTuple):
    """The unit's next command starts after `occupancy` cycles, and dependants after `latency`, which is no less."""

    occupancy: Counts
    latency: Counts


class BadKey(ValueError):
    """Blames one key of the section that is being checked."""

    def __init__(self, key: object, problem: str) -> None:
        super().__init__(problem)
        self.key = str(key)


_WORDINGS = {
    "model_type": "must be a section of keys",
    "dict_type": "must be a section of keys",
    "tuple_type": "must be a list in square brackets",
    "list_type": "must be a list in square brackets",
    "too_short": "must not be empty",
    "int_from_float": "must be a whole number",
    "int_parsing": "must be a whole number",
    "string_pattern_mismatch": "must be a name of letters, digits and underscores",
}


def describe_fault(fault: Any) -> tuple[tuple[str, ...], str]:
    """One of pydantic's errors as the path of a key, and the rest of a sentence about it."""
    path = tuple(str(part) for part in fault["loc"] if part != "[key]" and not isinstance(part, int))
    cause = fault.get("ctx", {}).get("error")
    if isinstance(cause, BadKey):
        return (*path, *cause.key.split(".")), str(cause)
    if fault["type"] == "missing":
        return path, "is missing"
    wording = _WORDINGS.get(fault["type"]) or fault["msg"].replace("Input should", "must")
    return path, f"is {repr(fault['input'])[:80]}, which {cause or wording}"


def value_at(section: Any, path: Iterable[str]) -> Any:
    """What some keys lead to, through mappings and sections. None where there is no such key."""
    for key in path:
        keys = section if isinstance(section, Mapping | BaseModel) else {}
        section = keys.get(key) if isinstance(keys, Mapping) else getattr(keys, key, None)
    return section


def laid_over(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of both. Sections that both have are merged in the same way."""
    merged = dict(base)
    for key, value in changes.items():
        are_sections = isinstance(merged.get(key), Mapping) and isinstance(value, Mapping)
        merged[key] = laid_over(merged[key], value) if are_sections else value
    return merged


def one_of(*choices: str) -> BeforeValidator:
    """Annotates a field that holds one of some words, in any letter case."""

    def check(word: Any) -> str:
        if str(word).lower() not in choices:
            raise ValueError(f"is not known; {suggest(word, choices)}")
        return str(word).lower()

    return BeforeValidator(check)


def _element_type(name: Any) -> DType:
    try:
        return as_dtype(str(name))
    except UnsupportedError:
        raise ValueError(f"is not an element type; {suggest(name, [dtype.value for dtype in DType])}") from None


ElementType = Annotated[DType, BeforeValidator(_element_type)]


class Section(BaseModel):
    """Its fields are its YAML keys. It cannot be changed, and refuses a key that it does not have."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, keys: Any) -> Any:
        for key in keys if isinstance(keys, Mapping) else ():
            if key not in cls.model_fields:
                raise BadKey(key, f"is not a key here; {suggest(key, list(cls.model_fields))}")
        return keys


class Kind(Section):
    """A section of which there are several kinds. Its family's base class keeps `kinds`, and may name a default."""

    kinds: ClassVar[dict[str, type[BaseModel]]]
    default_kind: ClassVar[str | None] = None

    kind: str

    def __init_subclass__(cls, kind: str | None = None, **options: Any) -> None:
        """`class Mine(Unit, kind="mine")` is all that it takes to add one."""
        super().__init_subclass__(**options)
        if kind is not None:
            cls.kinds[kind] = cls

    @classmethod
    def of_its_kind(cls, keys: Any, info: ValidationInfo) -> Any:
        if not isinstance(keys, Mapping):
            raise ValueError("must be a section of keys")
        kind = str(keys.get("kind", cls.default_kind or "")).lower()
        if kind not in cls.kinds:
            advice = (
                suggest(kind, list(cls.kinds)) if cls.default_kind else "load the file that defines it with --plugin"
            )
            raise BadKey("kind", f"{f'is {kind!r}, which is not known' if kind else 'is missing'}; {advice}")
        for key in keys:
            owners = [name for name, section in cls.kinds.items() if key in section.model_fields]
            if cls.default_kind and owners and kind not in owners:
                own = ", ".join(cls.kinds[kind].model_fields)
                raise BadKey(key, f"is a key of the kind {owners[0]!r}, but this is {kind!r}, which has {own}")
        return cls.kinds[kind].model_validate({**keys, "kind": kind}, context=info.context)
