"""Chooses each command's kernel, so that only those a program uses are compiled or loaded."""

from __future__ import annotations

import functools

from simaccel.dtypes import DType
from simaccel.errors import ProgramError
from simaccel.functional.custom import row_kernel
from simaccel.functional.expressions import custom_plan, vector_plan
from simaccel.functional.job import Plan
from simaccel.functional.matmul import summing_type
from simaccel.functional.numbers import bits_of
from simaccel.functional.sparse import sparse_plan
from simaccel.functional.transfers import copy_plan, indexed_plan
from simaccel.functional.words import dense_plan
from simaccel.hardware import Hardware
from simaccel.program.commands import Command, Copy, Custom, Fill, Gather, Indexed, Matmul, Step, Vector


@functools.lru_cache(maxsize=1024)
def _vector_plan(
    operands: tuple[DType | None, ...], expression: tuple[Step, ...], reduce: str | None, running: bool, zeros: str
) -> Plan:
    """`zeros` keeps apart expressions that differ only as 0.0 and -0.0 do, which compare equal."""
    return vector_plan(operands, expression, reduce, running)


def _is_contraction(command: Vector, operands: tuple[DType | None, ...]) -> bool:
    """Whether it means what a Matmul command with its operands would, whose kernel is several times as fast."""
    *steps, product = command.expression
    wide = operands[-1]
    if not (command.counts_macs and command.reduce == "add" and len(command.inputs) == len(operands) - 1 == 2):
        return False
    if product.operation != "mul" or product.dtype is not wide or None in operands:
        return False
    factors = [steps[number] for number in product.arguments]
    factors = [steps[step.arguments[0]] if step.operation == "cast" else step for step in factors]
    inputs = {(step.value, step.dtype) for step in factors if step.operation == "input"}
    return inputs == set(enumerate(operands[:2])) and summing_type(*filter(None, operands)) is wide


def plan_for(command: Command, hw: Hardware) -> Plan | None:
    """None for a read, which changes no memory."""
    operands = tuple([access.buffer.dtype if access.buffer else None for access in command.operands])
    if isinstance(command, Vector) and operands[-1] and not _is_contraction(command, operands):
        zeros = repr([step.value for step in command.expression if step.operation == "constant" and not step.value])
        return _vector_plan(operands, command.expression, command.reduce, command.running is not None, zeros)
    dtypes = [dtype for dtype in operands if dtype]
    if len(dtypes) < len(operands):
        raise ProgramError(f"{command} has a position where it needs a buffer")
    source, target = dtypes[0], dtypes[-1]
    if isinstance(command, Matmul) and command.sparsity:
        return sparse_plan(*dtypes, command.sparsity[0])
    if isinstance(command, Matmul | Vector):
        return dense_plan(*dtypes)
    if isinstance(command, Custom):
        function = hw.units[command.unit].kernel(command.operator)
        return custom_plan(operands, row_kernel(function, tuple(dtypes[:-1]), target), command.parameters)
    if source.bits != target.bits:
        raise ProgramError(f"{command} cannot move {source} to {target}")
    if isinstance(command, Copy | Fill):
        return copy_plan(target.bits, bits_of(command.value, target))
    if isinstance(command, Indexed):
        combine = getattr(command, "combine", None)
        return indexed_plan(target, dtypes[1], isinstance(command, Gather), command.step, command.limit, combine)
    return None
