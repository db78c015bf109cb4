"""The one YAML reader. It runs no code, refuses repeated keys and oversized files, and remembers line numbers."""

from __future__ import annotations

import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent

from simaccel.errors import ConfigError, SimaccelError
from simaccel.limits import MAX_YAML_ALIASED_VALUES, MAX_YAML_BYTES, MAX_YAML_DEPTH

_TAG = "tag:yaml.org,2002:"
_MERGE = "<<"
_MOST_WORDS = 10_000
_LONGEST_WORD = 100  # characters of an integer, or of a text that counts as one value when it is aliased


class LinedDict(dict[Any, Any]):
    """A mapping from a file. `line` is where it starts."""

    __slots__ = ("further_lines", "line")
    line: int
    further_lines: dict[Any, int] | None  # of the keys that are not on `line`

    def line_of(self, key: Any) -> int:
        return self.further_lines.get(key, self.line) if self.further_lines else self.line

    @property
    def lines(self) -> dict[Any, int]:
        return {key: self.line_of(key) for key in self}


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Makes values straight from PyYAML's events. Its own tree of nodes takes several times the time and memory."""

    def __init__(self, text: str | bytes, needs_values: bool) -> None:
        super().__init__(text)
        self._needs_values = needs_values
        self._anchored: dict[str, Any] = {}
        # Programs that write long files alias every list that they use twice.
        self._aliased, self._most_aliased = 0, max(MAX_YAML_ALIASED_VALUES, len(text))
        self._words: dict[str, Any] = {}  # the latest plain scalars, so that a repeated one is one object

    def document(self) -> Any:
        self.get_event()
        if isinstance(self.get_event(), yaml.StreamEndEvent):
            return None
        value = self._value(self.get_event(), 1)
        self.get_event()
        if not isinstance(event := self.get_event(), yaml.StreamEndEvent):
            raise _fault("a second document starts here, but there may be only one", event)
        return value

    def _value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        if kind is ScalarEvent:
            if event.implicit[0]:
                value = self._words.get(event.value) or self._plain(event.value)
            else:
                value = event.value if event.tag is None else self._scalar(event.tag, event.value, event.start_mark)
        elif kind is AliasEvent:
            if event.anchor not in self._anchored:
                raise _fault(f"the alias *{event.anchor} names no value that ends before it", event)
            self._count_aliased(self._anchored[event.anchor], depth, event)
            return self._anchored[event.anchor]
        else:
            _check_depth(depth, event)
            if event.tag and event.tag not in ("!", _TAG + ("map" if kind is MappingStartEvent else "seq")):
                raise _fault(f"could not determine a constructor for the tag {event.tag!r}", event)
            value = self._mapping(event, depth + 1) if kind is MappingStartEvent else self._sequence(depth + 1)
        if event.anchor:
            self._anchored[event.anchor] = value
        return value

    def _sequence(self, depth: int) -> list[Any]:
        items = []
        while type(event := self.get_event()) is not SequenceEndEvent:
            items.append(self._value(event, depth))
        return items

    def _mapping(self, start: Any, depth: int) -> LinedDict:
        mapping, merge = LinedDict(), None
        mapping.line, mapping.further_lines = start.start_mark.line + 1, None
        next_event, value_of = self.get_event, self._value
        while type(event := next_event()) is not MappingEndEvent:
            key = value_of(event, depth)
            if type(key) is not str and not isinstance(key, Hashable):
                raise _fault("a list or a mapping cannot be a key", event)
            if key in mapping:
                raise _fault(
                    f"the key {key!r} is repeated; keep this one or that on line {mapping.line_of(key)}", event
                )
            if (line := event.start_mark.line + 1) != mapping.line:
                mapping.further_lines = mapping.further_lines or {}
                mapping.further_lines[key] = line
            if key == _MERGE and not getattr(event, "style", None):
                merge = event
            mapping[key] = value = value_of(given := next_event(), depth)
            # In braces, `rows:64` is one word and `1,024` is two, so either would silently be a key without a value.
            if value is None and getattr(given, "value", None) == "" and (start.flow_style or self._needs_values):
                hint = "put quotes around a value with a comma, and a space after each colon"
                raise _fault(f"{key!r} has no value; {hint if start.flow_style else 'give it one, or null'}", event)
        if merge:
            _merge(mapping, merge)
        return mapping

    def _plain(self, text: str) -> Any:
        if text not in self._words:
            if len(self._words) >= _MOST_WORDS:
                self._words.clear()
            tag = self.resolve(yaml.ScalarNode, text, (True, False))
            self._words[text] = text if tag == self.DEFAULT_SCALAR_TAG else self._scalar(tag, text)
        return self._words[text]

    def _scalar(self, tag: str, text: str, mark: Any = None) -> Any:
        return self.construct_document(yaml.ScalarNode(tag, text, mark, mark))

    def _count_aliased(self, value: Any, depth: int, alias: AliasEvent) -> None:
        """An alias costs nothing here, but whoever reads the value meets all that it stands for."""
        self._aliased += 1 + (len(value) // _LONGEST_WORD if isinstance(value, str | bytes) else 0)
        if self._aliased > self._most_aliased:
            raise _fault(f"aliases stand for over {self._most_aliased:,} values", alias)
        if isinstance(value, list | dict):
            _check_depth(depth, alias)
            for inner in value.values() if isinstance(value, dict) else value:
                self._count_aliased(inner, depth + 1, alias)

    def construct_integer(self, node: yaml.ScalarNode) -> int | str:
        """As in YAML 1.2: `2:4` is text and not base 60, and `016` is not octal."""
        if ":" in node.value or len(node.value) > _LONGEST_WORD:
            return node.value
        digits = node.value.replace("_", "")
        return int(digits) if digits.lstrip("+-").isdigit() else self.construct_yaml_int(node)

    def construct_float(self, node: yaml.ScalarNode) -> float | str:
        return node.value if ":" in node.value else self.construct_yaml_float(node)


_Loader.add_constructor(_TAG + "int", _Loader.construct_integer)
_Loader.add_constructor(_TAG + "float", _Loader.construct_float)
for _name in ("timestamp", "merge", "value"):
    _Loader.add_constructor(_TAG + _name, _Loader.construct_yaml_str)
_Loader.add_implicit_resolver(_TAG + "float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")


def _fault(problem: str, event: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)


def _check_depth(depth: int, event: yaml.Event) -> None:
    if depth > MAX_YAML_DEPTH:
        raise _fault(f"values are nested over {MAX_YAML_DEPTH} deep", event)


def _merge(mapping: LinedDict, event: yaml.Event) -> None:
    """Replace the key `<<` by the keys of the mappings that it gives. The mapping's own win, and then the first."""
    given = mapping.pop(_MERGE)
    sources = [dict(mapping), *(given if isinstance(given, list) else [given])]
    if not all(isinstance(source, dict) for source in sources):
        raise _fault(f"`{_MERGE}` takes a mapping or a list of mappings", event)
    mapping.clear()
    for source in reversed(sources):
        mapping.update(source)


def parse_yaml(
    text: str | bytes, origin: str, error: type[SimaccelError] = ConfigError, *, needs_values: bool = False
) -> Any:
    """The value of a YAML text, with a `LinedDict` for each mapping. `origin` names the text in messages.

    With `needs_values`, a key with nothing after it is refused, and is not null.
    """
    try:
        return _Loader(text, needs_values).document()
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


def read_yaml(
    path: str | Path,
    error: type[SimaccelError] = ConfigError,
    most_bytes: int = MAX_YAML_BYTES,
    *,
    needs_values: bool = False,
) -> Any:
    """The value in a YAML file, as `parse_yaml` gives it."""
    try:
        with open(path, "rb") as file:
            text = file.read(most_bytes + 1)
    except (OSError, ValueError) as fault:
        raise error(f"cannot read {path}: {getattr(fault, 'strerror', fault)}") from None
    if len(text) > most_bytes:
        raise error(f"{path} is over the limit of {most_bytes:,} bytes")
    return parse_yaml(text, str(path), error, needs_values=needs_values)
