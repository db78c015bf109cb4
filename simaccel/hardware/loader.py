"""Reads hardware files and presets, lays each over the one that it extends, and words what is wrong with them."""

from __future__ import annotations

import contextlib
import difflib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from simaccel.dtypes import as_dtype
from simaccel.errors import ConfigError, UnsupportedError
from simaccel.hardware.memory import Dram, Interconnect
from simaccel.hardware.quantities import hertz
from simaccel.hardware.schema import Hardware
from simaccel.hardware.section import describe_fault
from simaccel.hardware.units import Matrix, Vector
from simaccel.limits import MAX_YAML_DEPTH
from simaccel.paths import CONFIGS
from simaccel.suggestions import suggest
from simaccel.yaml_files import parse_yaml, read_yaml

Config = str | Path | Mapping[str, Any] | Hardware
Key = tuple[str, ...]

FORMAT_VERSION = 1
_DEFAULT_KINDS = {family.__name__.lower(): family.default_kind for family in (Dram, Interconnect, Matrix, Vector)}


def preset_names() -> list[str]:
    return sorted(path.stem for path in CONFIGS.glob("*.yaml"))


def load_config(config: Config = "edge", overrides: Mapping[str, Any] | None = None) -> Hardware:
    """The hardware of a preset, a YAML or SCALE-Sim file, a mapping laid out like a YAML file, or other hardware.

    `overrides` maps dotted keys to values, which may be text as typed after `--set KEY=`. None deletes a key.
    """
    if not isinstance(config, str | os.PathLike | Mapping | Hardware):
        raise ConfigError(f"a config is a preset's name, a path or a mapping of keys, not a {type(config).__name__}")
    if overrides and not (isinstance(overrides, Mapping) and all(isinstance(key, str) for key in overrides)):
        raise ConfigError(f"overrides map dotted keys to values, as in {{'matrix.rows': 64}}, unlike {overrides!r}")
    if isinstance(config, Hardware) and not overrides:
        return config
    draft = _Draft()
    draft.read(config, Path(), ())
    draft.override(overrides or {})
    return draft.build()


def _find(name: str | Path, folder: Path, origin: str) -> Path:
    presets = preset_names()
    if isinstance(name, str) and name.lower() in presets:
        return CONFIGS / f"{name.lower()}.yaml"
    path = folder / name
    try:
        if path.exists():
            return path
    except OSError as fault:
        raise ConfigError(f"{origin}cannot read {path}: {fault.strerror}") from None
    advice = f"did you mean '{name}.yaml'?" if os.path.isfile(f"{path}.yaml") else suggest(name, presets)
    raise ConfigError(f"{origin}{str(name)!r} is neither a file nor a preset; {advice}")


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _only_deletes(value: Any) -> bool:
    return value is None or (isinstance(value, Mapping) and bool(value) and all(map(_only_deletes, value.values())))


def _by_type_name(keys: Mapping[str, Any], path: Key, origin: str) -> Mapping[str, Any]:
    """In a section of figures by type, `bf16` is the same key as `bfloat16`."""
    if len(path) != 2 or (path != ("matrix", "rates") and path[1] not in ("type_rates", "mac_pj", "mac_um2")):
        return keys
    renamed: dict[str, Any] = {}
    for key, value in keys.items():
        with contextlib.suppress(UnsupportedError):
            key = as_dtype(str(key)).value
        if key in renamed:
            raise ConfigError(f"{origin}: {'.'.join(path)}.{key} is repeated under another name")
        renamed[key] = value
    return renamed


class _Draft:
    """The keys so far, and where each was last written."""

    def __init__(self) -> None:
        self.keys: dict[str, Any] = {}
        self.origins: dict[Key, str] = {}

    def read(self, config: Config, folder: Path, extending: tuple[Path, ...]) -> None:
        keys: Mapping[str, Any]
        if isinstance(config, Hardware):
            keys, origin, name = config.resolved(), config.name, config.name
        elif isinstance(config, Mapping):
            keys, origin, name = config, "the config", "custom"
        else:
            path = _find(config, folder, f"{extending[-1]}: extends: " if extending else "")
            if any(map(path.samefile, extending)) or len(extending) > MAX_YAML_DEPTH:
                raise ConfigError(f"{extending[-1]}: extends: {str(config)!r} leads round in a circle")
            keys, origin, name = _read_file(path), str(path), path.stem
            folder, extending = path.parent, (*extending, path)
        if (version := keys.get("format", FORMAT_VERSION)) != FORMAT_VERSION:
            raise ConfigError(f"{origin}: this simaccel reads configs of format {FORMAT_VERSION}, not {version!r}")
        if (base := keys.get("extends")) is not None:
            if not isinstance(base, str | Path):
                raise ConfigError(f"{origin}: extends: {base!r} must be one preset or file")
            self.read(base, folder, extending)
        self.keys.pop("description", None)
        self.keys["name"], self.origins[()] = name, origin
        pads = self._scratchpads()
        self._merge(self.keys, keys, (), origin, folder)
        self._refuse_misspelt_scratchpads(pads)
        self.keys.pop("extends", None)
        self.keys.pop("format", None)

    def override(self, overrides: Mapping[str, Any]) -> None:
        pads = self._scratchpads()
        # A change of kind empties its section, so it goes before the keys that fill the section again.
        for key in sorted(overrides, key=lambda key: (key.count("."), not key.endswith(".kind"))):
            value, path, origin = overrides[key], tuple(key.strip().split(".")), f"{self.origins[()]} with {key} set"
            if len(path) > MAX_YAML_DEPTH or not all(path):
                raise ConfigError(f"{key[:80]!r} is not a key, such as matrix.rows")
            if isinstance(value, str):
                value = parse_yaml(value, origin, needs_values=True) if value.strip() else value
            for part in reversed(path):
                value = {part: _plain(value)}
            self._merge(self.keys, value, (), origin, Path())
        self._refuse_misspelt_scratchpads(pads)

    def _scratchpads(self) -> dict[Any, Any]:
        pads = self.keys.get("scratchpads")
        return dict(pads) if isinstance(pads, dict) else {}

    def _refuse_misspelt_scratchpads(self, earlier: Mapping[Any, Any]) -> None:
        """Any name makes a new scratchpad, so a slip would leave the one that was meant unchanged."""
        pads = self._scratchpads()
        kept = [str(name) for name in earlier if name in pads]
        for name, pad in pads.items():
            if name not in earlier and isinstance(pad, dict) and not pad.keys() & {"holds", "shared"}:
                for close in difflib.get_close_matches(str(name).lower(), kept, n=1):
                    raise ConfigError(
                        f"{self.origins['scratchpads', str(name)]}: the base has no scratchpads.{name}; did you mean "
                        f"{close!r}? To add a scratchpad of this name, set its `holds` too"
                    )

    def _merge(self, section: dict[str, Any], changes: Mapping[str, Any], path: Key, origin: str, folder: Path) -> None:
        kind = section.get("kind", _DEFAULT_KINDS.get(".".join(path)))
        if path and str(changes.get("kind", kind)).lower() != str(kind).lower():
            section.clear()
        lines = getattr(changes, "lines", {})
        for key, value in _by_type_name(changes, path, origin).items():
            place = self.origins[(*path, str(key))] = f"{origin}, line {lines[key]}" if key in lines else origin
            if not path and "." in str(key):
                raise ConfigError(f"{place}: {key} is how --set names a key; here, put each part inside the one before")
            if (*path, key) == ("energy",) and isinstance(value, str | os.PathLike):  # a table in a file of its own
                self._merge(section, {key: _read_file(folder / value)}, path, str(folder / value), folder)
            elif _only_deletes(value) and key not in section:
                for close in difflib.get_close_matches(str(key), map(str, section), n=1, cutoff=0.75):
                    raise ConfigError(f"{place}: there is no {key!r} to delete; did you mean {close!r}?")
            elif value is None:
                del section[key]
            elif isinstance(value, Mapping):
                if (*path, key) == ("dram", "device") and isinstance(section.get(key), str):
                    section[key] = {"extends": section[key]}
                elif not isinstance(section.get(key), dict):
                    section[key] = {}
                self._merge(section[key], value, (*path, str(key)), origin, folder)
            else:
                section[key] = _plain(value)

    def build(self) -> Hardware:
        try:
            clock = hertz(self.keys.get("clock"))
        except ValueError:
            clock = 1e9  # the schema reports the fault
        try:
            hardware = Hardware.model_validate(self.keys, context={"clock": clock})
        except ValidationError as faults:
            raise ConfigError("\n".join(map(self._describe, faults.errors()[:10]))) from None
        hardware._source = self.keys
        return hardware

    def _describe(self, fault: Any) -> str:
        path, problem = describe_fault(fault)
        origin = next(self.origins[path[:end]] for end in range(len(path), -1, -1) if path[:end] in self.origins)
        return f"{origin}: {'.'.join(path)} {problem}"


def _read_file(path: Path) -> Mapping[str, Any]:
    if path.suffix.lower() == ".cfg":
        from simaccel.hardware.scalesim import read_scalesim_config

        keys, notes = read_scalesim_config(path)
        return {**keys, "notes": list(notes)}
    keys = read_yaml(path, needs_values=True)  # null deletes, which a section that is commented out must not
    if not isinstance(keys, Mapping):
        raise ConfigError(
            f"{path} must hold keys such as `clock: 1 GHz`, but {'is empty' if keys is None else 'has none'}"
        )
    return keys
