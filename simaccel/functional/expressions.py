"""Turns vector expressions and custom operators into instructions for the interpreter."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simaccel.dtypes import DType
from simaccel.elementwise import OPERATIONS, identity
from simaccel.functional import steps
from simaccel.functional.job import Plan
from simaccel.functional.moves import count_up, mover
from simaccel.functional.native import fixed_routine
from simaccel.functional.numbers import bits_of, working
from simaccel.functional.vector import (
    COMPUTE,
    EACH,
    FINISHED,
    FRESH,
    LOAD,
    ONCE,
    REDUCE,
    RESUMED,
    STORE,
    VECTOR,
    interpret,
)
from simaccel.program.commands import Step

# An operand's element type; None for a position.
Operands = Sequence[DType | None]


class _Value(NamedTuple):
    number: int
    dtype: DType


class _Line(NamedTuple):
    when: int
    kind: int
    routine: int
    value: int  # the one that it makes, or stores
    sources: tuple[int, ...] = ()
    detail: int = 0
    operand: tuple[int, int, int] = (0, 0, 0)


class _Writer:
    def __init__(self, operands: Operands) -> None:
        self.operands, self.widest = operands, 1
        self.lines: list[_Line] = []
        self.values = itertools.count()

    def new(self, dtype: DType) -> _Value:
        self.widest = max(self.widest, dtype.bytes(1))
        return _Value(next(self.values), dtype)

    def compute(self, when: int, routine: int, result: _Value, *sources: _Value, detail: int = 0) -> _Value:
        self.lines.append(_Line(when, COMPUTE, routine, result.number, tuple(s.number for s in sources), detail))
        return result

    def constant(self, when: int, number: float, result: _Value) -> _Value:
        return self.compute(when, steps.splat(result.dtype.bytes(1)), result, detail=bits_of(number, result.dtype))

    def cast(self, when: int, value: _Value, dtype: DType) -> _Value:
        if value.dtype is dtype:
            return value
        return self.compute(when, steps.cast(value.dtype, dtype), self.new(dtype), value)

    def load(self, when: int, operand: int) -> _Value:
        dtype = self.operands[operand]
        value = self.new(dtype or DType.INT64)
        size = value.dtype.bytes(1)
        move = mover(dtype.bits, 8 * size) if dtype else fixed_routine(count_up)
        self.lines.append(
            _Line(when, LOAD, move, value.number, operand=(operand + 1, dtype.bits if dtype else 0, size))
        )
        return value

    def store(self, when: int, operand: int, value: _Value) -> None:
        dtype = self.operands[operand]
        assert dtype is not None
        number, size = self.cast(when, value, dtype).number, dtype.bytes(1)
        self.lines.append(_Line(when, STORE, mover(8 * size, dtype.bits), number, operand=(operand + 1, 0, size)))

    def operation(self, name: str, dtype: DType, arguments: Sequence[_Value]) -> _Value:
        first = arguments[0]
        if name == "cast":
            return self.cast(EACH, first, dtype)
        if name == "bitcast":
            return _Value(first.number, dtype)
        if name == "where":
            raw = DType(f"uint{8 * dtype.bytes(1)}")
            choices = (self.cast(EACH, first, DType.BOOL), *(self.cast(EACH, a, dtype) for a in arguments[1:]))
            return self.compute(EACH, steps.compute(name, raw), self.new(dtype), *choices)
        wide = working(first.dtype)
        result = self.new(DType.BOOL if OPERATIONS[name].gives_bool else wide)
        self.compute(EACH, steps.compute(name, wide), result, *(self.cast(EACH, a, wide) for a in arguments))
        return self.cast(EACH, result, dtype)

    def expression(self, expression: Sequence[Step]) -> _Value:
        values: list[_Value] = []
        for name, dtype, numbers, value in expression:
            if name == "input":
                values.append(self.cast(EACH, self.load(EACH, int(value)), dtype))
            elif name == "constant":
                values.append(self.constant(ONCE, value, self.new(dtype)))
            elif name == "pow" and (exponent := _small_power(expression[numbers[1]])):
                base = product = self.cast(EACH, values[numbers[0]], working(dtype))
                for _ in range(exponent - 1):
                    product = self.operation("mul", base.dtype, [product, base])
                values.append(self.cast(EACH, product, dtype))
            else:
                values.append(self.operation(name, dtype, [values[number] for number in numbers]))
        return values[-1]

    def plan(
        self, *, reduces: bool = False, in_order: bool = False, whole_rows: bool = False, keep: object = None
    ) -> Plan:
        lines = sorted(self.lines, key=lambda line: line.when)
        registers = _allocate(lines)
        sources = np.array([registers[value] for line in lines for value in line.sources], np.int64)
        rows, address = [], sources.ctypes.data
        for line in lines:
            arity = len(line.sources)
            rows.append((line.kind, line.routine, registers[line.value], address, arity, line.detail, *line.operand))
            address += 8 * arity
        instructions = np.array(rows, np.int64)
        starts = np.searchsorted([line.when for line in lines], range(FINISHED + 2)).astype(np.int64)
        sizes = max(registers.values()) + 1, self.widest, max(len(line.sources) for line in lines)
        values = instructions.ctypes.data, starts.ctypes.data, *sizes, reduces, in_order, whole_rows
        return Plan(fixed_routine(interpret), VECTOR, values, (instructions, starts, sources, keep))


def _small_power(exponent: Step) -> int:
    """Squares and cubes are common, and multiplying is far faster than the C library."""
    is_small = exponent.operation == "constant" and exponent.dtype.is_float and exponent.value in (2, 3)
    return int(exponent.value) if is_small else 0


def _allocate(lines: Sequence[_Line]) -> dict[int, int]:
    """A register for each value. Those that live within one block are reused, to stay in the host's cache."""
    last_use = {value: number for number, line in enumerate(lines) for value in (*line.sources, line.value)}
    lasting = {line.value for line in lines if line.when != EACH or line.kind == LOAD}
    registers = {value: register for register, value in enumerate(lasting)}
    fresh = itertools.count(len(registers))
    free: list[int] = []
    for number, line in enumerate(lines):
        if line.value not in registers:
            registers[line.value] = free.pop() if free else next(fresh)
        free += [registers[value] for value in set(line.sources) - lasting if last_use[value] == number]
    return registers


def vector_plan(operands: Operands, expression: Sequence[Step], reduce: str | None, running: bool) -> Plan:
    writer, target = _Writer(operands), len(operands) - 1
    result = writer.expression(expression)
    if reduce is None:
        writer.store(EACH, target, result)
        return writer.plan()
    dtype = operands[target]
    assert dtype is not None
    wide = working(dtype)
    result = writer.cast(EACH, result, wide)
    totals = writer.cast(RESUMED, writer.load(RESUMED, target), wide)
    writer.constant(FRESH, identity(reduce, wide), totals)
    if running:
        partial = writer.new(wide)
        routine = steps.run_along(reduce, wide)
        writer.lines.append(_Line(EACH, REDUCE, routine, partial.number, (result.number, totals.number)))
        writer.store(EACH, target - 1, partial)
    else:
        writer.lines.append(_Line(EACH, REDUCE, steps.reduce(reduce, wide), totals.number, (result.number,)))
    writer.store(FINISHED, target, totals)
    return writer.plan(reduces=True, in_order=running)


def custom_plan(operands: Operands, routine: int, parameters: Sequence[float]) -> Plan:
    """`routine` takes and gives whole rows of working types. Its detail points to a count, then the parameters."""
    writer, (*inputs, dtype) = _Writer(operands), operands
    assert dtype is not None
    loaded = (writer.load(EACH, operand) for operand in range(len(inputs)))
    rows = [writer.cast(EACH, value, working(value.dtype)) for value in loaded]
    numbers = np.array([len(parameters), *parameters], np.float64)
    result = writer.compute(EACH, routine, writer.new(working(dtype)), *rows, detail=numbers.ctypes.data)
    writer.store(EACH, len(inputs), result)
    return writer.plan(whole_rows=True, keep=numbers)
