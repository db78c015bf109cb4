"""Reads a trace file by making the builder's calls that it spells out. docs/traces.md describes the format."""

from __future__ import annotations

import functools
import json
import keyword
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from simaccel import limits
from simaccel.errors import ProgramError, SimaccelError, WorkloadError
from simaccel.program.builder import Builder, as_values
from simaccel.program.commands import DRAM, Buffer, Command, Layer, Loop, Number, Wait
from simaccel.program.expr import UNBOUNDED, Index, Variable, bounds
from simaccel.program.notation import BUILT_IN, Parser, in_range
from simaccel.program.trace import FORMAT_KEY, FORMAT_VERSION, Trace, Values
from simaccel.program.trace_arrays import read_array
from simaccel.program.views import Formula, View
from simaccel.suggestions import did_you_mean
from simaccel.yaml_files import LinedDict, read_yaml

_T = TypeVar("_T")
_NamedWait = tuple[str, Loop | None, int, bool]  # a `Wait`, with an id for its command
STORED = "stored"  # in place of numbers: they are in the data file
ROLES = ("activations", "weights", "scales", "kv")
_TOP_KEYS = (FORMAT_KEY, "name", "config", "data", "tolerance", "notes", "layers", "buffers", "program")
_BUFFER_KEYS = (
    "in",
    "type",
    "shape",
    "address",
    "slots",
    "rotate",
    "core",
    "role",
    "input",
    "output",
    "values",
    "fixed",
    "expect",
)
_COMMON_KEYS = ("id", "wait", "cores", "shape")
_KEYS = {  # by the key that says what an item is: those that it needs, and those that it may have
    "copy": ("to", "before after value multicast queue"),
    "fill": ("to", "queue"),
    "gather": ("to indices", "step limit queue"),
    "scatter": ("to indices", "step limit combine queue"),
    "matmul": ("to", "accumulate sparsity positions"),
    "vector": ("to", "inputs reduce accumulate running counts_macs"),
    "custom": ("to unit inputs", "parameters"),
    "read": ("into", "assume range require"),
    "for": ("rounds do", "until open"),
    "if": ("then", "else"),
    "layer": ("", ""),
}
_MOST_REMEMBERED = 10_000
_NEAR_LINES = 5000  # within which a misspelt id is looked for, as comparing it with a million would be slow
_LIST_OR_TEXT, _TEXT_OR_NUMBER = list | str, str | int
_ID = re.compile(r"\w+")
_WAIT = re.compile(r"(\w+)(?:\s*@\s*(\w+)\s*-\s*([0-9]{1,9}))?(\s+on all cores)?")


class TraceReader:
    def __init__(self, path: Path) -> None:
        self._path, self._line = path, 1
        self._data: Path | None = None
        self._fixed: set[Buffer] = set()
        self._builder = Builder(path.stem, derive_waits=False)
        self._parser = Parser(self._find, self._find_loop)
        self._buffers: dict[str, tuple[View, str | None]] = {}
        self._layers: dict[str, Layer] = {}
        self._scalars: dict[str, Variable] = {}
        self._open: dict[str, Loop] = {}
        self._loops: dict[str, Loop] = {}  # the latest of each name
        self._awaited: dict[str, int] = {}  # loops that were named before they began, and on which line
        self._commands: dict[str, Command] = {}
        self._unlinked: list[tuple[Command, list[_NamedWait]]] = []  # those that wait for a later line
        # Long traces repeat themselves. What is spelt as before is parsed once, and shares its memory.
        self._meanings: dict[str, Any] = {}
        self._alike: dict[str, Command] = {}

    def trace(self) -> Trace:
        document = read_yaml(self._path, WorkloadError, limits.MAX_TRACE_BYTES)
        if not isinstance(document, LinedDict) or FORMAT_KEY not in document:
            raise WorkloadError(f"{self._path} is not a trace, which starts with `{FORMAT_KEY}: {FORMAT_VERSION}`")
        try:
            return self._read(document)
        except SimaccelError as error:
            raise type(error)(f"{self._path}, line {self._line}: {error}") from None

    def _read(self, document: LinedDict) -> Trace:
        version = self._at(document, FORMAT_KEY)
        if version != FORMAT_VERSION:
            raise WorkloadError(f"this simaccel reads traces of version {FORMAT_VERSION}, not {version!r}")
        self._check_keys(document, ("buffers", "program"), _TOP_KEYS)
        program = self._builder.program
        program.name = str(self._get(document, "name", str | int, program.name))
        program.notes = [_expect(note, str, "a note") for note in self._get(document, "notes", list, [])]
        self._builder.layer = Layer(program.name, "trace")
        if (data := self._get(document, "data", str)) is not None:
            if Path(data).name != data:
                raise WorkloadError(f"`data` names a file in the trace's own folder, not {data!r}")
            self._data = self._path.with_name(data) if data else None
        for section, read in (("layers", self._layer), ("buffers", self._buffer)):
            entries = self._get(document, section, LinedDict, {})
            for name in entries:
                read(name, self._get(entries, name, LinedDict, required=True))
        self._block(_drained(self._get(document, "program", list, [])))
        self._link_forward()
        self._line = document.line_of("buffers")
        trace = self._builder.trace()
        trace.tolerance = self._get(document, "tolerance", int | float)
        trace.fixed = {name for name, buffer in program.inputs.items() if buffer in self._fixed}
        trace.config = self._get(document, "config", str | LinedDict)
        if isinstance(trace.config, str) and Path(trace.config).suffix:
            trace.config = self._path.parent / trace.config
        return trace

    def _at(self, mapping: LinedDict, key: Any) -> Any:
        """A key's value. Whatever goes wrong next is blamed on its line."""
        self._line = mapping.line_of(key)
        return mapping.get(key)

    def _get(self, mapping: LinedDict, key: Any, kind: Any, default: Any = None, *, required: bool = False) -> Any:
        value = self._at(mapping, key)
        return default if value is None and not required else _expect(value, kind, f"`{key}`")

    def _check_keys(self, mapping: LinedDict, needed: Collection[str], allowed: Collection[str]) -> None:
        for key in mapping:
            if key not in needed and key not in allowed:
                self._line = mapping.line_of(key)
                raise WorkloadError(f"unknown key {key!r}{did_you_mean(key, [*needed, *allowed], '; {}')}")
        for key in needed:
            if mapping.get(key) is None:
                self._line = mapping.line
                raise WorkloadError(f"the key {key!r} is missing")

    def _layer(self, key: Any, entry: LinedDict) -> None:
        self._check_keys(entry, (), ("name", "op", "nodes", "tiling"))
        try:
            tiling = json.loads(json.dumps(self._get(entry, "tiling", LinedDict, {}), allow_nan=False))
        except (TypeError, ValueError):
            raise WorkloadError("`tiling` may hold only text, finite numbers, lists and mappings") from None
        nodes = tuple(_expect(node, str, "a node") for node in self._get(entry, "nodes", list, []))
        name, op = self._get(entry, "name", str, str(key)), self._get(entry, "op", str, "trace")
        self._layers[str(key)] = Layer(name, op, nodes, tiling)

    def _buffer(self, name: Any, entry: LinedDict) -> None:
        self._check_name(name)
        self._check_keys(entry, ("type", "shape"), _BUFFER_KEYS)
        shape = [_expect(extent, int, "an extent") for extent in self._get(entry, "shape", list)]
        if len(shape) > limits.MAX_COMMAND_AXES or min(shape, default=0) < 0:
            raise WorkloadError(f"{name!r} has the impossible shape {shape}")
        is_constant = "values" in entry and not entry.get("input")
        view = self._builder.buffer(
            name,
            self._get(entry, "in", str, DRAM),
            shape,
            self._get(entry, "type", str),
            slots=self._get(entry, "slots", int, 1),
            address=self._get(entry, "address", int),
            core=self._get(entry, "core", int),
            role=_choice(self._get(entry, "role", str, "weights" if is_constant else ROLES[0]), ROLES),
        )
        assert view.buffer is not None
        self._buffers[name] = view, self._get(entry, "rotate", str)
        values = self._values(entry, "values", view.buffer, name)
        expected = self._values(entry, "expect", view.buffer, f"{name}.expect")
        if is_constant:
            view.buffer.data = values
        if expected and not entry.get("output"):
            raise WorkloadError(f"{name!r} has `expect`, so it needs `output: true`")
        if self._get(entry, "fixed", bool, False):
            if not values or not entry.get("input"):
                raise WorkloadError(f"{name!r} is `fixed`, so it needs `input: true` and `values`")
            self._fixed.add(view.buffer)
        for key, mark, array in (
            ("input", self._builder.mark_input, values),
            ("output", self._builder.mark_output, expected),
        ):
            known_as = self._get(entry, key, bool | str | list, False)
            for outside in known_as if isinstance(known_as, list) else [known_as] * bool(known_as):
                mark(name if outside is True else _expect(outside, str, f"`{key}`"), view, array)

    def _values(self, entry: LinedDict, key: str, buffer: Buffer, stored_as: str) -> Values | None:
        if key not in entry:
            return None
        values = self._at(entry, key)
        if values != STORED:
            return as_values(values, buffer)
        if self._data is None:
            raise WorkloadError(f"`{key}: {STORED}` needs a top-level `data: FILE.npz`")
        return functools.partial(read_array, self._data, stored_as, buffer)

    def _check_name(self, name: Any, *others: Collection[str]) -> None:
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()) or keyword.iskeyword(name):
            raise WorkloadError(f"{name!r} cannot be a name: use letters, digits and _, and no keyword of Python")
        if any(name in taken for taken in (BUILT_IN, self._buffers, *others)):
            raise WorkloadError(f"the name {name!r} is taken")

    def _find(self, name: str) -> Any:
        if name in self._buffers:
            view, loop = self._buffers[name]
            return view if loop is None else replace(view, rotate=self._find_loop(loop))
        if name in self._open or name in self._scalars:
            return (self._open[name].index if name in self._open else self._scalars[name]).value
        hint = did_you_mean(name, [*self._buffers, *self._open, *self._scalars], "; {}")
        raise WorkloadError(f"{name!r} is no buffer, and no variable that has a value here{hint}")

    def _find_loop(self, name: str) -> Loop:
        """The one around this line, or else the last before it, or else the first after it."""
        if name not in self._loops:
            self._loops[name], self._awaited[name] = Loop(Variable(name), 0), self._line
        return self._loops[name]

    def _block(self, items: Iterable[Any]) -> int:
        """Returns how many steps it takes, where that does not depend on data."""
        steps = 0
        for item in items:
            self._line = getattr(item, "line", self._line)
            kinds = [key for key in _expect(item, LinedDict, "an item of a program") if key in _KEYS]
            if len(kinds) != 1:
                raise WorkloadError(f"an item needs exactly one of the keys {', '.join(_KEYS)}")
            kind = kinds[0]
            self._check_keys(item, *_keys_of(kind))
            if kind == "for":
                steps += self._loop(item)
            elif kind == "if":
                with self._builder.when(self._expression(self._at(item, "if"), Index)):
                    taken = self._block(self._get(item, "then", list))
                with self._builder.otherwise():
                    steps += max(taken, self._block(self._get(item, "else", list, [])))
            elif kind == "layer":
                name = self._get(item, "layer", str | int)
                self._builder.layer = (
                    None if name is None else self._layers.setdefault(str(name), Layer(str(name), "trace"))
                )
            else:
                self._command(kind, item)
                steps += 1
        return steps

    def _loop(self, item: LinedDict) -> int:
        name = self._get(item, "for", str, required=True)
        self._check_name(name, self._open, self._scalars)
        if self._awaited.pop(name, None) is None:
            self._loops[name] = Loop(Variable(name), 0)
        loop = self._loops[name]
        loop.rounds = self._expression(self._at(item, "rounds"), Index)
        most = bounds(loop.rounds)[1]
        loop.index, loop.open = Variable(name, 0, max(most - 1, 0)), self._get(item, "open", bool, False)
        self._open[name] = loop
        self._forget()
        with self._builder.inside(loop.body, loop):
            steps = self._block(self._get(item, "do", list))
        loop.until = self._expression(self._at(item, "until") or 0, Index)
        del self._open[name]
        self._forget()
        self._line = item.line
        is_counted = isinstance(loop.rounds, int) or most < UNBOUNDED // 2 or not steps
        total = max(steps, 1) * (max(most, 0) if is_counted else 1)
        if total > limits.MAX_VERIFIED_COMMANDS:
            raise WorkloadError(f"loop {name} may unroll to more than {limits.MAX_VERIFIED_COMMANDS:,} steps")
        return steps if steps and loop.until else total

    def _forget(self) -> None:
        """Where a loop starts or ends, the same text may come to mean something else."""
        self._meanings.clear()
        self._alike.clear()

    def _command(self, kind: str, item: LinedDict) -> None:
        name = self._id(item)
        spelling = repr([entry for entry in item.items() if entry[0] not in ("id", "wait")])
        if kind != "read" and (alike := self._alike.get(spelling)):
            own: dict[str, Any] = {"name": name, "line": item.line, "layer": self._builder.layer, "waits": []}
            command = self._builder.append(type(alike)(**vars(alike) | own))
        else:
            command = _remember(self._alike, spelling, self._new_command(kind, item, name))
        if name and self._commands.setdefault(name, command) is not command:
            self._line = item.line_of("id")
            raise WorkloadError(f"the id {name!r} is taken by line {self._commands[name].line}")
        waits = self._get(item, "wait", _LIST_OR_TEXT, ())
        named = [self._wait(text) for text in ([waits] if isinstance(waits, str) else waits)]
        if all(wait[0] in self._commands for wait in named):
            self._link(command, named)
        else:
            self._unlinked.append((command, named))

    def _wait(self, text: Any) -> _NamedWait:
        if not (match := _WAIT.fullmatch(str(text).strip())):
            raise WorkloadError(f"a wait is ID, or ID@LOOP-ROUNDS, and may end in `on all cores`; not {text!r}")
        on, loop, distance, all_cores = match.groups()
        return on, self._find_loop(loop) if loop else None, int(distance or 0), bool(all_cores)

    def _link(self, command: Command, named: list[_NamedWait]) -> None:
        command.waits = [Wait(self._commands[wait[0]], *wait[1:]) for wait in dict.fromkeys(named)]

    def _id(self, item: LinedDict) -> str:
        if (value := self._at(item, "id")) is None:
            return ""
        if not _ID.fullmatch(str(_expect(value, _TEXT_OR_NUMBER, "an id"))):
            raise WorkloadError(f"an id is made of letters, digits and _, unlike {value!r}")
        return str(value)

    def _new_command(self, kind: str, item: LinedDict, name: str) -> Command:
        fields: dict[str, Any] = {"name": name, "line": item.line}
        for key in item:
            if key not in (kind, "id", "wait", "into", "range") and item[key] is not None:
                fields["store" if key == "queue" else key] = self._field(key, self._at(item, key))
        subject = self._at(item, kind)
        if kind == "read":
            self._builder.read(self._expression(subject, View), self._scalar(item), **fields)
        else:
            getattr(self._builder, kind)(*self._subjects(kind, subject, fields), **fields)
        return self._builder.commands[-1]

    def _subjects(self, kind: str, value: Any, fields: dict[str, Any]) -> list[Any]:
        if kind == "matmul":
            return list(self._expressions(value, View, 2))
        if kind == "vector":
            inputs = {f"x{number}": view for number, view in enumerate(fields.get("inputs", ()))}
            formulas = self._parser.parse(_expect(value, str, "a formula"), inputs)
            return [[_expect(formula, Formula, "a formula") for formula in formulas]]
        return [
            _expect(value, str, "an operator")
            if kind == "custom"
            else self._expression(value, Number if kind == "fill" else View)
        ]

    def _field(self, key: str, value: Any) -> Any:
        """What the builder takes for a key of a command."""
        for keys, kind, read in _FIELD_KINDS:
            if key in keys:
                return read(self, value, kind)
        if key == "queue":
            return _choice(value, ("load", "store")) == "store"
        if key == "cores":
            first, last = _pair(value, r"\.\.", "`cores` is FIRST..LAST")
            return range(first, last + 1)
        if key == "sparsity":
            return _pair(value, ":", "`sparsity` is N:M")
        return _expect(value, bool if key == "counts_macs" else str, f"`{key}`")

    def _scalar(self, item: LinedDict) -> Variable:
        name = self._get(item, "into", str)
        self._check_name(name, self._open)
        low, high = self._expressions(item.get("range", [-UNBOUNDED, UNBOUNDED]), int, 2)
        return self._scalars.setdefault(name, Variable(name, low, high))

    def _expression(self, value: Any, kind: Any) -> Any:
        if not isinstance(value, str):
            return self._new_expression(value, kind)
        if value not in self._meanings:
            _remember(self._meanings, value, self._new_expression(value, kind))
        return _expect(self._meanings[value], kind, "this")

    def _new_expression(self, value: Any, kind: Any) -> Any:
        if isinstance(value, str):
            value = self._parser.parse(value)[-1]
        elif isinstance(value, Number):
            value = in_range(+value)
        return _expect(value, kind, "this")

    def _expressions(self, values: Any, kind: Any, count: int | None = None) -> tuple[Any, ...]:
        """Each is parsed anew, as a formula tells its inputs apart by their identity."""
        if count is not None and len(_expect(values, list, "this")) != count:
            raise WorkloadError(f"expected a list of {count}, not {values!r:.200}")
        return tuple([self._new_expression(value, kind) for value in _expect(values, list, "this")])

    def _link_forward(self) -> None:
        for name, line in self._awaited.items():
            self._line = line
            raise WorkloadError(f"there is no loop {name!r}")
        for command, named in self._unlinked:
            for on in (wait[0] for wait in named if wait[0] not in self._commands):
                self._line = command.line or 1
                near = [name for name, x in self._commands.items() if abs((x.line or 1) - self._line) < _NEAR_LINES]
                hint = did_you_mean(on, near[: 2 * _NEAR_LINES], "; {}")
                raise ProgramError(f"deadlock: {command} waits for {on!r}, which is no command's id{hint}")
            self._link(command, named)


_FIELD_KINDS: list[tuple[tuple[str, ...], Any, Callable[[TraceReader, Any, Any], Any]]] = [
    (("to", "indices", "positions", "running"), View, TraceReader._expression),
    (("accumulate", "multicast"), Index, TraceReader._expression),
    (("step", "limit", "assume"), int, TraceReader._expression),
    (("value",), Number, TraceReader._expression),
    (("shape", "before", "after"), Index, TraceReader._expressions),
    (("inputs",), View, TraceReader._expressions),
    (("parameters",), Number, TraceReader._expressions),
]
_KIND_NAMES = {
    View: "a buffer or a part of one",
    Formula: "a formula over buffers, or a number with a type such as float32(1)",
    Index: "a whole number or an expression over loop indices",
    Number: "a number",
    int: "a whole number",
    str: "text",
    bool: "true or false",
    list: "a list",
    LinedDict: "a mapping",
}


@functools.cache
def _keys_of(kind: str) -> tuple[list[str], list[str]]:
    """Those that an item needs, and the others that it may have."""
    needed, optional = (keys.split() for keys in _KEYS[kind])
    return needed, [kind, *optional, *_COMMON_KEYS * (kind not in ("for", "if", "layer"))]


def _drained(items: list[_T]) -> Iterator[_T]:
    """Lets go of each in turn, so that a long file is not held beside all of its commands."""
    items.reverse()
    while items:
        yield items.pop()


def _remember(memory: dict[str, _T], text: str, meaning: _T) -> _T:
    if len(memory) >= _MOST_REMEMBERED:
        memory.clear()
    memory[text] = meaning
    return meaning


def _expect(value: Any, kind: Any, what: str) -> Any:
    if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
        wanted = _KIND_NAMES.get(kind) or " or ".join(_KIND_NAMES[option] for option in kind.__args__)
        raise WorkloadError(f"{what} should be {wanted}, not {value!r:.200}")
    return value


def _choice(value: Any, choices: Collection[str]) -> Any:
    if value not in choices:
        raise WorkloadError(f"{value!r} is none of {', '.join(choices)}")
    return value


def _pair(value: Any, separator: str, form: str) -> tuple[int, int]:
    if not (match := re.fullmatch(rf"\s*([0-9]{{1,9}})\s*{separator}\s*([0-9]{{1,9}})\s*", str(value))):
        raise WorkloadError(f"{form}, not {value!r}")
    return int(match[1]), int(match[2])
