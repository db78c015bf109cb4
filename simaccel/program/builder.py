"""Writing a program by hand, in Python. Trace files are read through the same calls."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from simaccel.dtypes import DType, as_dtype
from simaccel.errors import WorkloadError
from simaccel.hardware import load_config
from simaccel.program import commands as c
from simaccel.program.commands import DRAM, Buffer, Command, Item, Layer, Loop, Program, Wait
from simaccel.program.expr import CORE, Expr, Index, Variable, bounds
from simaccel.program.trace import Trace, Values
from simaccel.program.views import Formula, Round, Shape, View, broadcast, to_steps
from simaccel.program.waits import derive_waits

_C = TypeVar("_C", bound=Command)
_DRAM_ALIGNMENT, _SCRATCHPAD_ALIGNMENT = 64, 8  # a burst, and the widest element


class Builder:
    """Collects buffers and commands for the chip `config`. Waits are derived unless `derive_waits` is false.

    Every command also takes the keywords of `commands.Command`, such as `name` and `cores`, and a `shape`, which it
    needs if an operand was made by `View.at`.
    """

    core = CORE.value

    def __init__(self, name: str = "trace", config: Any = None, *, derive_waits: bool = True) -> None:
        self.program = Program(name)
        self.layer: Layer | None = Layer(name, "trace")  # what results report the next commands as
        self.commands: list[Command] = []
        self._trace = Trace(self.program, config)
        self._derives = derive_waits
        self._block = self.program.body
        self._ends: dict[str, int] = defaultdict(int)
        self._waits: dict[Command, list[Wait]] = defaultdict(list)

    def buffer(
        self,
        name: str,
        memory: str,
        shape: Sequence[int],
        dtype: Any = "float32",
        *,
        slots: int = 1,
        address: int | None = None,
        **fields: Any,
    ) -> View:
        """Room in a memory: by default, after all that is there so far."""
        if address is None:
            address = self._ends[memory]
            address += -address % (_DRAM_ALIGNMENT if memory == DRAM else _SCRATCHPAD_ALIGNMENT)
        buffer = Buffer(name, memory, address, as_dtype(dtype), tuple(map(int, shape)), slots, **fields)
        self._ends[memory] = max(self._ends[memory], buffer.end)
        return View.whole(buffer)

    def input(self, name: str, shape: Sequence[int], dtype: Any = "float32", values: Any = None) -> View:
        """A tensor in DRAM. Without `values`, and if the run gives none, it is drawn from the seed."""
        view = self.buffer(name, DRAM, shape, dtype)
        self.mark_input(name, view, None if values is None else as_values(values, _buffer(view)))
        return view

    def output(self, name: str, shape: Sequence[int], dtype: Any = "float32", expect: Any = None) -> View:
        view = self.buffer(name, DRAM, shape, dtype)
        self.mark_output(name, view, None if expect is None else as_values(expect, _buffer(view)))
        return view

    def constant(self, name: str, values: np.ndarray) -> View:
        return self.buffer(name, DRAM, values.shape, values.dtype, data=values.copy, role="weights")

    def mark_input(self, name: str, view: View, values: Values | None = None) -> None:
        self._mark("input", self.program.inputs, self._trace.stored_inputs, name, view, values)

    def mark_output(self, name: str, view: View, expect: Values | None = None) -> None:
        self._mark("output", self.program.outputs, self._trace.stored_outputs, name, view, expect)

    @staticmethod
    def _mark(
        what: str, buffers: dict[str, Buffer], stored: dict[str, Values], name: str, view: View, values: Values | None
    ) -> None:
        if name in buffers:
            raise WorkloadError(f"{what} {name!r} is declared twice")
        buffers[name] = _buffer(view)
        if values is not None:
            stored[name] = values

    def copy(
        self,
        source: View,
        to: View,
        *,
        before: Shape = (),
        after: Shape = (),
        shape: Shape | None = None,
        **fields: Any,
    ) -> c.Copy:
        """With `before` and `after`, `to` is that much wider than `source` on each axis, and gets `value` there."""
        shape = to.extents if shape is None else shape
        none = (0,) * len(shape)
        if {len(before), len(after)} - {0, len(shape)}:
            raise WorkloadError(f"a border needs a width for each of the {len(shape)} axes")
        inside = shape
        if before or after:
            inside = tuple(extent - low - high for extent, low, high in zip(shape, before or none, after or none))
        sides = {
            "source": source.over(inside),
            "target": to.over(shape),
            "before": tuple(before),
            "after": tuple(after),
        }
        return self._add(c.Copy, shape, sides | fields)

    def fill(self, value: c.Number, to: View, *, shape: Shape | None = None, **fields: Any) -> c.Fill:
        shape = to.extents if shape is None else shape
        return self._add(c.Fill, shape, {"value": value, "target": to.over(shape), **fields})

    def gather(self, table: View, to: View, *, indices: View, shape: Shape | None = None, **fields: Any) -> c.Gather:
        """`to[i] = table[indices[i]]`. A table made by `at` needs `step` and `limit`."""
        shape = to.extents if shape is None else shape
        row, indexing = _indexing(table, indices, shape, fields)
        return self._add(c.Gather, shape, {"source": row.over(shape), "target": to.over(shape), **indexing})

    def scatter(self, source: View, to: View, *, indices: View, shape: Shape | None = None, **fields: Any) -> c.Scatter:
        """`to[indices[i]] = source[i]`, or with `combine="add"`, `+=`."""
        shape = source.extents if shape is None else shape
        row, indexing = _indexing(to, indices, shape, fields)
        return self._add(c.Scatter, shape, {"source": source.over(shape), "target": row.over(shape), **indexing})

    def matmul(
        self, a: View, b: View, to: View, *, positions: View | None = None, shape: Shape | None = None, **fields: Any
    ) -> c.Matmul:
        """`to = a @ b`, plus what was there wherever `accumulate` is above 0."""
        if shape is None:
            if min(len(view.extents) for view in (a, b, to)) < 2:
                raise WorkloadError(f"matmul takes matrices, not {a}, {b} and {to}")
            shape = (*to.extents, a.extents[-1])
            batch = len(b.extents) - 2
            a, b, to = (
                _with_axis(a, -1),
                _with_axis(b.transpose(*range(batch), batch + 1, batch), -2),
                _with_axis(to, 0),
            )
        operands = {"a": a.over(shape), "b": b.over(shape), "target": to.over(shape)}
        return self._add(c.Matmul, shape, {**operands, "positions": positions and positions.over(shape), **fields})

    def vector(
        self,
        formula: Formula | Sequence[Formula],
        to: View,
        *,
        inputs: Sequence[View] = (),
        running: View | None = None,
        shape: Shape | None = None,
        **fields: Any,
    ) -> c.Vector:
        """`to = formula`. With `reduce="add"`, say, the axes on which `to` has an extent of 1 are summed.

        Several formulas are computed in order, and the last is the result. `inputs` fixes the order of the operands.
        """
        views = list(inputs)
        steps = to_steps([formula] if isinstance(formula, Formula) else formula, views)
        shape = broadcast(to, *views) if shape is None else shape
        operands = {"inputs": tuple(view.over(shape) for view in views), "running": running and running.over(shape)}
        return self._add(c.Vector, shape, {**operands, "expression": steps, "target": to.over(shape), **fields})

    def custom(
        self, operator: str, to: View, *, unit: str, inputs: Sequence[View], shape: Shape | None = None, **fields: Any
    ) -> c.Custom:
        shape = to.extents if shape is None else shape
        operands = {"inputs": tuple(view.over(shape) for view in inputs), "target": to.over(shape)}
        return self._add(c.Custom, shape, {"operator": operator, "unit": unit, **operands, **fields})

    def read(self, source: View, into: str | Variable = "scalar", *, shape: Shape = (), **fields: Any) -> Expr:
        """One integer or bool, for use in addresses, extents and conditions. Without values it is `assume`."""
        scalar = Variable(into) if isinstance(into, str) else into
        single = source[(0,) * len(source.shape)] if source.shape and set(source.shape) == {1} else source
        self._add(c.Read, shape, {"source": single.over(()), "scalar": scalar, **fields})
        return scalar.value

    def _add(self, kind: type[_C], shape: Shape, fields: dict[str, Any]) -> _C:
        return self.append(kind(shape=tuple(shape), **{"layer": self.layer, **fields}))

    def append(self, command: _C) -> _C:
        """Add a command that is made already."""
        self._block.append(command)
        self.commands.append(command)
        if command.waits:
            self._waits[command] += command.waits
        return command

    def wait(
        self, command: Command, on: Command, ago: tuple[Round, int] | None = None, all_cores: bool = False
    ) -> None:
        """Start `command` after the latest run of `on`; with `ago=(k, 2)`, the latest as of two rounds of `k` ago."""
        self._waits[command].append(Wait(on, ago and ago[0].loop, ago[1] if ago else 0, all_cores))

    @contextlib.contextmanager
    def loop(self, name: str, rounds: Index) -> Iterator[Round]:
        """`with builder.loop("i", 4) as i:` repeats the commands of the block, which stay rolled."""
        loop = Loop(Variable(name, 0, max(bounds(rounds)[1] - 1, 0)), rounds)
        with self.inside(loop.body, loop):
            yield Round(loop)

    def until(self, index: Round, condition: Index) -> None:
        """Leave the loop of `index` after a round that ends with `condition` above 0."""
        index.loop.until = condition

    def when(self, condition: Index) -> contextlib.AbstractContextManager[None]:
        """A block that runs if `condition` is above 0."""
        branch = c.Branch(condition)
        return self.inside(branch.if_true, branch)

    def otherwise(self) -> contextlib.AbstractContextManager[None]:
        if not self._block or not isinstance(branch := self._block[-1], c.Branch):
            raise WorkloadError("`otherwise` must come right after `when`")
        return self.inside(branch.if_false)

    @contextlib.contextmanager
    def inside(self, block: list[Item], *regions: Item) -> Iterator[None]:
        """Add `regions` here, and put the commands that follow in `block`."""
        self._block += regions
        outer, self._block = self._block, block
        try:
            yield
        finally:
            self._block = outer

    def trace(self) -> Trace:
        """The program so far, for `simulate` or `write_trace`."""
        trace = self._trace
        unknown = [name for name in self.program.inputs if name not in trace.stored_inputs]
        if trace.stored_outputs and unknown:
            raise WorkloadError(f"an output has an expected value, so input {unknown[0]!r} needs its values too")
        if self._derives:
            scratchpads = {} if trace.config is None else load_config(trace.config).scratchpads
            derive_waits(self.program, [name for name, scratchpad in scratchpads.items() if scratchpad.shared])
        for command, waits in self._waits.items():
            command.waits = list(dict.fromkeys(command.waits + waits))
        return trace


def as_values(values: Any, buffer: Buffer) -> Values:
    """Numbers as a buffer holds them. Integers must fit, and floats are rounded."""
    problem = WorkloadError(f"the values of {buffer.name!r} are not {buffer.dtype}{list(buffer.shape)}")
    try:
        given = np.asarray(values, np.uint64 if buffer.dtype is DType.UINT64 else None)
        with np.errstate(all="ignore"):
            array = given.astype(buffer.dtype.numpy)
        fits = buffer.dtype.is_float or np.array_equal(array, given)
        if not fits or given.dtype == object or (given.size and given.shape != buffer.shape):
            raise problem
        return array.reshape(buffer.shape).copy
    except (ValueError, TypeError, OverflowError):
        raise problem from None


def _buffer(view: View) -> Buffer:
    assert view.buffer is not None
    return view.buffer


def _with_axis(view: View, from_end: int) -> View:
    """With a new axis of extent 1, which has `-from_end` axes after it."""
    return view[(slice(None),) * (len(view.extents) + from_end) + (None,)]


def _indexing(table: View, indices: View, shape: Shape, fields: dict[str, Any]) -> tuple[View, dict[str, Any]]:
    """The table's first row, and the fields that say how to reach the others."""
    if table.shape and isinstance(table.shape[0], int):
        fields = {"step": table.strides[0], "limit": table.shape[0], **fields}
        table = table[0]
        for _ in table.extents if indices.shape is not None else ():
            indices = _with_axis(indices, 0)
    if not {"step", "limit"} <= fields.keys():
        raise WorkloadError(f"the table {table} has no fixed number of rows: give `step` and `limit`")
    return table, {"indices": indices.over(shape), **fields}
