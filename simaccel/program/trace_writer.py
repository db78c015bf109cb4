"""Writes a program as a trace file, a command a line, that reads back as the same program."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import keyword
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from simaccel.files import atomic_write
from simaccel.program import commands as c
from simaccel.program.commands import DRAM, Access, Buffer, Command, Item, Layer, Loop
from simaccel.program.expr import CORE, UNBOUNDED, Expr, Index, Variable
from simaccel.program.notation import BUILT_IN, formula_text, index_text
from simaccel.program.trace import FORMAT_KEY, FORMAT_VERSION, Trace, Values, data_path
from simaccel.program.trace_arrays import write_arrays
from simaccel.program.trace_reader import ROLES, STORED

_MOST_INLINE_VALUES = 16
_NUMBERED_WORD = re.compile(r"[A-Za-z][A-Za-z_]*[0-9][A-Za-z0-9_]*")  # which YAML can take for nothing but text
_OPERAND = re.compile(r"[A-Za-z0-9_(), .*/%+-]+\[[0-9, -]*\]\)")


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    """Quotes text such as 1e5, which our reader would take for a number."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")
_Dumper.add_implicit_resolver("tag:yaml.org,2002:int", re.compile(r"[-+]?\d+$"), "-+0123456789")


def _dump(value: Any, flow: bool | None = True) -> str:
    return yaml.dump(value, Dumper=_Dumper, default_flow_style=flow, sort_keys=False, width=2**30).strip()


def _flow(value: Any) -> str:
    """A value within a line, as `_dump` would spell it. Ids and addresses, of which a trace has millions, skip it."""
    if isinstance(value, list):
        return f"[{', '.join(map(_flow, value))}]"
    if not isinstance(value, str):
        return str(value) if type(value) is int else _dump([value])[1:-1]
    return (
        value if _NUMBERED_WORD.fullmatch(value) else f"'{value}'" if _OPERAND.fullmatch(value) else _flow_text(value)
    )


@functools.lru_cache(4096)
def _flow_text(text: str) -> str:
    return _dump([text])[1:-1]


class _Names:
    """A name for each thing, unlike any other's."""

    def __init__(self, reserved: Sequence[str] = ()) -> None:
        self._of: dict[object, str] = {}
        self._taken, self._uses = set(reserved), defaultdict[str, int](lambda: 1)

    def give(self, thing: object, wish: str) -> str:
        if thing not in self._of:
            name = wish
            while name in self._taken:
                self._uses[wish] += 1
                name = f"{wish}_{self._uses[wish]}"
            self._taken.add(name)
            self._of[thing] = name
        return self._of[thing]


def _identifier(name: str) -> str:
    word = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")[-60:]
    return word if word.isidentifier() else f"_{word}"


class TraceWriter:
    def __init__(self, trace: Trace, path: Path) -> None:
        self._trace, self._program, self._path = trace, trace.program, path
        self._arrays: dict[str, tuple[Buffer, Values]] = {}
        self._symbols, self._ids, self._layer_keys = _Names([*BUILT_IN, *keyword.kwlist]), _Names(), _Names()
        self._layer: Layer | str | None = "none yet"
        self._known_as: dict[tuple[str, Buffer], list[str]] = defaultdict(list)
        for key, buffers in (("input", self._program.inputs), ("output", self._program.outputs)):
            for name, buffer in buffers.items():
                self._known_as[key, buffer].append(name)
        commands = self._program.commands()
        self._named = {wait.on for command in commands for wait in command.waits} | {x for x in commands if x.name}
        turns: dict[Buffer | None, set[Loop | None]] = defaultdict(set)
        for access in (access for command in commands for access in command.operands):
            turns[access.buffer].add(access.rotate)
        self._rotation = {buffer: loops.pop() for buffer, loops in turns.items() if buffer and len(loops) == 1}

    def write(self) -> list[Path]:
        trace, program, data = self._trace, self._program, data_path(self._path)
        buffers = [f"  {_dump({self._buffer_name(b): self._buffer(b)})[1:-1]}" for b in program.buffers()]
        config = str(trace.config.resolve()) if isinstance(trace.config, Path) else trace.config
        head = {
            FORMAT_KEY: FORMAT_VERSION,
            "name": program.name,
            "data": data.name if self._arrays else None,
            "tolerance": trace.tolerance,
            "notes": list(program.notes) or None,
        }
        lines = [_dump({key: value for key, value in head.items() if value is not None}, flow=False)]
        if config is not None:
            config = config if isinstance(config, str | Mapping) else config.resolved()
            lines.append(
                _dump({"config": json.loads(json.dumps(config))}, flow=False if isinstance(config, str) else None)
            )
        lines += ["", "layers:", *(line for layer in program.layers() for line in self._layer_lines(layer))]
        lines += ["", "buffers:" if buffers else "buffers: {}", *buffers, ""]
        # Neither file takes its place until both are whole.
        with atomic_write(self._path) as file, contextlib.ExitStack() as stack:
            file.writelines(f"{line}\n" for line in itertools.chain(lines, self._section("program", program.body, "")))
            file.flush()
            if self._arrays:
                write_arrays(stack.enter_context(atomic_write(data, "wb")), self._arrays)
        return [self._path, data] if self._arrays else [self._path]

    def _buffer_name(self, buffer: Buffer) -> str:
        return self._symbols.give(buffer, _identifier(buffer.name))

    def _variable_name(self, variable: Variable) -> str:
        return "core" if variable is CORE else self._symbols.give(variable, _identifier(variable.name))

    def _layer_key(self, layer: Layer) -> str:
        return self._layer_keys.give(layer, _identifier(layer.name))

    def _layer_lines(self, layer: Layer) -> Iterator[str]:
        key = self._layer_key(layer)
        entry = {"name": layer.name if layer.name != key else None, "op": layer.op, "nodes": list(layer.nodes)}
        entry["tiling"] = json.loads(json.dumps(layer.tiling))
        yield f"  {_dump({key: {key: value for key, value in entry.items() if value}})[1:-1]}"

    def _buffer(self, buffer: Buffer) -> dict[str, Any]:
        name, loop = self._buffer_name(buffer), self._rotation.get(buffer)
        entry: dict[str, Any] = {
            "in": None if buffer.memory == DRAM else buffer.memory,
            "type": buffer.dtype.value,
            "shape": list(map(int, buffer.shape)),
            "address": int(buffer.address),
            "slots": None if buffer.depth == 1 else int(buffer.depth),
            "rotate": loop and self._variable_name(loop.index),
            "core": buffer.core,
            "role": None if buffer.role == (ROLES[0] if buffer.data is None else "weights") else buffer.role,
            "values": buffer.data and self._values(buffer, name, buffer.data),
        }
        trace = self._trace
        for key, values_key, stored, suffix in (
            ("input", "values", trace.stored_inputs, ""),
            ("output", "expect", trace.stored_outputs, ".expect"),
        ):
            if names := self._known_as.get((key, buffer)):
                entry[key] = True if names == [name] else names[0] if len(names) == 1 else names
                if names[0] in stored:
                    entry[values_key] = self._values(buffer, name + suffix, stored[names[0]])
                if key == "input" and names[0] in trace.fixed:
                    entry["fixed"] = True
        return {key: value for key, value in entry.items() if value is not None}

    def _values(self, buffer: Buffer, key: str, load: Values) -> Any:
        if math.prod(buffer.shape) <= _MOST_INLINE_VALUES:
            array = load().reshape(buffer.shape)
            return (
                array if buffer.dtype.bits == 64 else array.astype(float if buffer.dtype.is_float else int)
            ).tolist()
        self._arrays[key] = buffer, load
        return STORED

    def _section(self, key: str, items: Sequence[Item], indent: str) -> Iterator[str]:
        yield f"{indent}{key}:{' []' if all(isinstance(item, c.Label) for item in items) else ''}"
        yield from self._block(items, indent + "  ")

    def _block(self, items: Sequence[Item], indent: str) -> Iterator[str]:
        for item in items:
            head: dict[str, Any]
            if isinstance(item, Loop):
                head = {"for": self._variable_name(item.index), "rounds": self._index(item.rounds)}
                head |= {
                    key: value for key, value in (("until", self._index(item.until)), ("open", item.open)) if value
                }
                yield f"{indent}- " + _dump(head, flow=False).replace("\n", f"\n{indent}  ")
                yield from self._section("do", item.body, indent + "  ")
            elif isinstance(item, c.Branch):
                yield f"{indent}- {_dump({'if': self._index(item.condition)}, flow=False)}"
                yield from self._section("then", item.if_true, indent + "  ")
                if item.if_false:
                    yield from self._section("else", item.if_false, indent + "  ")
            elif isinstance(item, Command):
                if item.layer is not self._layer:
                    self._layer = item.layer
                    yield f"{indent}- {_dump({'layer': item.layer and self._layer_key(item.layer)}, flow=False)}"
                entries = [f"{key}: {_flow(value)}" for key, value in self._command(item).items()]
                yield f"{indent}- {{{', '.join(entries)}}}"

    def _index(self, index: Index) -> int | str:
        return index_text(index, self._variable_name) if isinstance(index, Expr) else int(index)

    def _access(self, access: Access) -> str:
        name = "position" if access.buffer is None else self._buffer_name(access.buffer)
        own_turn = access.rotate is not None and access.buffer not in self._rotation
        turn = f".by({self._variable_name(access.rotate.index)})" if access.rotate and own_turn else ""
        return f"{name}{turn}.at({self._index(access.offset)}, {list(map(int, access.strides))})"

    def _id(self, command: Command) -> str:
        return self._ids.give(
            command, _identifier(command.name or (command.queue if command.kind == "copy" else command.kind))
        )

    def _wait(self, wait: c.Wait) -> str:
        ago = "" if wait.loop is None else f"@{self._variable_name(wait.loop.index)}-{wait.distance}"
        return f"{self._id(wait.on)}{ago}{' on all cores' * bool(wait.all_cores)}"

    def _command(self, command: Command) -> dict[str, Any]:
        cores = command.cores
        line = {
            "id": self._id(command) if command in self._named else None,
            **self._particulars(command),
            "shape": None if isinstance(command, c.Read) else list(map(self._index, command.shape)),
            "cores": None if cores == range(1) else f"{cores.start}..{cores.stop - 1}",
            "wait": list(map(self._wait, command.waits)) or None,
        }
        return {key: value for key, value in line.items() if value is not None}

    def _particulars(self, command: Command) -> dict[str, Any]:
        reads = list(map(self._access, command.reads))
        if isinstance(command, c.Read):
            scalar = command.scalar
            limits = (
                None if (scalar.low, scalar.high) == (-UNBOUNDED, UNBOUNDED) else [int(scalar.low), int(scalar.high)]
            )
            extras = {"range": limits, "assume": int(command.assume) or None, "require": command.require}
            return {"read": reads[0], "into": self._variable_name(scalar), **extras}
        line: dict[str, Any] = {command.kind: reads[0] if reads else None, "to": self._access(command.writes[-1])}
        if isinstance(command, c.Transfer) and command.store is not None:
            line["queue"] = command.queue
        if isinstance(command, c.Indexed):
            line |= {"indices": reads[1], "step": int(command.step), "limit": int(command.limit)}
        match command:
            case c.Copy():
                line |= {key: list(map(self._index, getattr(command, key))) or None for key in ("before", "after")}
                line["value"] = _plain(command.value) if command.before or command.after else None
                line["multicast"] = None if command.multicast is None else self._index(command.multicast)
            case c.Fill():
                line["fill"] = _plain(command.value)
            case c.Scatter():
                line["combine"] = command.combine
            case c.Matmul():
                line |= {"matmul": reads[:2], "accumulate": self._index(command.accumulate) or None}
                if command.sparsity:
                    line |= {"sparsity": "{}:{}".format(*command.sparsity), "positions": reads[2]}
            case c.Vector():
                line |= {"vector": formula_text(command.expression), "inputs": reads or None, "reduce": command.reduce}
                line |= {
                    "accumulate": self._index(command.accumulate) or None,
                    "counts_macs": command.counts_macs or None,
                }
                line["running"] = command.running and self._access(command.running)
            case c.Custom():
                line |= {"custom": command.operator, "unit": command.unit, "inputs": reads}
                line["parameters"] = list(map(float, command.parameters)) or None
        return line


def _plain(number: Any) -> c.Number:
    return number.item() if hasattr(number, "item") else +number
