"""The one YAML reader. It runs no code, refuses repeated keys and oversized files, and remembers line numbers."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any, cast

import yaml

from simaccel.errors import ConfigError, SimaccelError
from simaccel.limits import MAX_YAML_ALIASED_VALUES, MAX_YAML_BYTES, MAX_YAML_DEPTH


class LinedDict(dict[Any, Any]):
    """A mapping from a file. `line` is where it starts, and `lines` has the line of each key."""

    line: int
    lines: dict[Any, int]


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    def construct_lined_dict(self, node: yaml.MappingNode) -> Iterator[LinedDict]:
        mapping = LinedDict()
        mapping.line, mapping.lines = node.start_mark.line + 1, {}
        yield mapping
        for key_node, _ in node.value:
            if key_node.tag != "tag:yaml.org,2002:merge" and isinstance(
                key := self.construct_object(key_node), Hashable
            ):
                if key in mapping.lines:
                    problem = f"the key {key!r} is repeated; keep this one or that on line {mapping.lines[key]}"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key_node.start_mark)
                mapping.lines[key] = key_node.start_mark.line + 1
        mapping.update(self.construct_mapping(node))

    def construct_integer(self, node: yaml.ScalarNode) -> int | str:
        """As in YAML 1.2: `2:4` is text and not base 60, and `016` is not octal."""
        if ":" in node.value:
            return node.value
        return int(node.value) if node.value.lstrip("+-").isdigit() else self.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:map", _Loader.construct_lined_dict)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_integer)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader.construct_yaml_str)
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")


def _check_size(text: str | bytes) -> None:
    """Counts events, before the recursive composer can overflow the stack or aliases can multiply."""
    opened: list[tuple[str | None, int]] = []
    anchored: dict[str | None, int] = {}
    values = aliased = 0
    for event in yaml.parse(text, _Loader):
        problem = None
        values += 1
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            anchored[event.anchor] = MAX_YAML_ALIASED_VALUES + 1  # to use it before it ends would repeat it for ever
            if len(opened) > MAX_YAML_DEPTH:
                problem = f"values are nested over {MAX_YAML_DEPTH} deep"
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, first = opened.pop()
            anchored[anchor] = values - first
        elif isinstance(event, yaml.AliasEvent):
            values += anchored.get(event.anchor, 0)
            aliased += anchored.get(event.anchor, 0)
            if aliased > MAX_YAML_ALIASED_VALUES:
                problem = f"aliases stand for over {MAX_YAML_ALIASED_VALUES:,} values"
        if problem:
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=cast(yaml.Mark, event.start_mark))


def parse_yaml(text: str | bytes, origin: str, error: type[SimaccelError] = ConfigError) -> Any:
    """The value of a YAML text, with a `LinedDict` for each mapping. `origin` names the text in messages."""
    try:
        _check_size(text)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as fault:
        problem = " ".join(filter(None, [fault.problem, fault.context]))
        if fault.problem_mark is None:
            raise error(f"{origin}: {problem}") from None
        number = fault.problem_mark.line
        # Quoted, so that a tab or a no-break space shows.
        shown = repr(text.splitlines()[number : number + 1])[1:-1].removeprefix("b")
        raise error(f"{origin}, line {number + 1}: {problem}{shown and f', in {shown[:100]}'}") from None
    except yaml.reader.ReaderError as fault:
        raise error(f"{origin} is not UTF-8 or UTF-16 text: {fault.reason} at byte {fault.position}") from None
    except (ValueError, LookupError, TypeError) as fault:  # a value that does not suit its explicit tag
        raise error(f"{origin} has a value that cannot be read: {fault}") from None


def read_yaml(path: str | Path, error: type[SimaccelError] = ConfigError, most_bytes: int = MAX_YAML_BYTES) -> Any:
    """The value in a YAML file, as `parse_yaml` gives it."""
    try:
        with open(path, "rb") as file:
            text = file.read(most_bytes + 1)
    except (OSError, ValueError) as fault:
        raise error(f"cannot read {path}: {getattr(fault, 'strerror', fault)}") from None
    if len(text) > most_bytes:
        raise error(f"{path} is over the limit of {most_bytes:,} bytes")
    return parse_yaml(text, str(path), error)
