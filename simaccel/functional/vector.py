"""Interprets a list of instructions over a nest, a block at a time. Vector and custom commands both run here."""

from __future__ import annotations

import numpy as np

from simaccel.functional.job import EXTENT, JOB, SPARE_AXES, advance, arrange, claim
from simaccel.functional.native import LINE, at, call, fields, helper, stack, table
from simaccel.functional.steps import KEEPS_COLS, KEEPS_ROWS
from simaccel.jit import keep_loops_rolled

BLOCK = 1024  # elements: several registers of this length fit the host's first cache

LOAD, STORE, COMPUTE, REDUCE = range(4)
# When an instruction runs: once a job; on every block; and before or after the blocks that one set of totals sums.
ONCE, EACH, FRESH, RESUMED, FINISHED = range(5)

# A load or a store has a mover for `routine`, and its operand's `column`, `bits` in memory and `size` in a register.
INSTRUCTION = fields("kind", "routine", "register", "sources", "arity", "detail", "column", "bits", "size")
# Instructions are sorted by when they run, and `starts` points to where each group begins.
VECTOR = fields("instructions", "starts", "registers", "widest", "most_sources", "reduces", "in_order", "whole_rows")
_INSTRUCTION_SIZE = INSTRUCTION.itemsize


@helper
def _choose_block(nest: np.ndarray, rank: int, in_order: bool) -> tuple[int, int]:
    """The two axes of a block. Along the second, operands should be adjacent or repeated, and it should be long."""
    last = nest.shape[1] - 1
    row, col = len(nest) - 2, len(nest) - 1
    for choosing_row in range(2):
        least = np.inf
        for axis in range(rank):
            reduced = nest[axis, last] == 0
            if axis == col or (in_order and reduced and axis < rank - 1):
                continue
            cost = 0.0
            if choosing_row:
                cost = 1e3 / min(nest[axis, EXTENT] * nest[col, EXTENT], BLOCK)
            for column in range(1, last + 1):
                stride, finest = abs(nest[axis, column]), True
                for other in range(rank):
                    finest = finest and not 0 < abs(nest[other, column]) < stride
                if choosing_row:
                    cost += 0.0 if finest else 0.1
                else:
                    cost += (0.0 if finest and stride <= 64 else 1.0) + 4 / min(nest[axis, EXTENT], BLOCK)
            if reduced and not choosing_row:
                cost += 2.0 if in_order else 16 / min(nest[axis, EXTENT], BLOCK)
            if cost <= least:
                least = cost
                row, col = (axis, col) if choosing_row else (row, axis)
    return row, col


def interpret(job_address: int) -> None:
    keep_loops_rolled()
    job = at(job_address, JOB)
    plan, columns = at(job.plan, VECTOR), job.columns
    nest, addresses, target = table(job.nest, job.rows, columns), at(job.addresses, np.int64), columns - 1
    rank = arrange(nest, max(job.rows - SPARE_AXES - plan.whole_rows, 0), plan.in_order != 0)
    if plan.whole_rows:
        row, col = rank - 1 if rank else job.rows - 1, max(job.rows - SPARE_AXES - 1, 0)
        most_cols = nest[col, EXTENT]
    else:
        row, col = _choose_block(nest, rank, plan.in_order != 0)
        most_cols = min(nest[col, EXTENT], BLOCK)
    all_rows, all_cols = nest[row, EXTENT], nest[col, EXTENT]
    most_rows = min(all_rows, max(BLOCK // most_cols, 1))
    row_strides, col_strides = at(stack(columns), np.int64), at(stack(columns), np.int64)
    for column in range(1, columns):
        row_strides[column], col_strides[column] = nest[row, column], nest[col, column]
        nest[row, column] *= most_rows
        nest[col, column] *= most_cols
    nest[row, EXTENT], nest[col, EXTENT] = -(-all_rows // most_rows), -(-all_cols // most_cols)
    keeps = KEEPS_ROWS * (row_strides[target] != 0) + KEEPS_COLS * (col_strides[target] != 0)
    blocks_a_total = 1
    for axis in range(rank):
        blocks_a_total *= nest[axis, EXTENT] if nest[axis, target] == 0 else 1

    pitch = (most_rows * most_cols * plan.widest // LINE + 2) * LINE
    registers = claim(job, plan.registers * pitch)
    # A register's values are in its own room or, for an operand that needs no move, in simulated memory.
    places, loaded_from = at(stack(plan.registers), np.int64), at(stack(plan.registers), np.int64)
    loaded_count = at(stack(plan.registers), np.int64)
    for register in range(plan.registers):
        places[register] = registers + register * pitch
    position, sources = at(stack(job.rows), np.int64), at(stack(plan.most_sources), np.int64)
    starts, when, summed = at(plan.starts, np.int64), ONCE, 0
    while True:
        rows = min(most_rows, all_rows - position[row] * most_rows)
        cols = min(most_cols, all_cols - position[col] * most_cols)
        if when > EACH:
            rows, cols = rows if keeps & KEEPS_ROWS else 1, cols if keeps & KEEPS_COLS else 1
        for number in range(starts[when], starts[when + 1]):
            line = at(plan.instructions + number * _INSTRUCTION_SIZE, INSTRUCTION)
            register = line.register
            if line.kind >= COMPUTE:
                for source in range(line.arity):
                    sources[source] = places[at(line.sources, np.int64)[source]]
                call(line.routine, rows, cols, places[register], sources, keeps if line.kind == REDUCE else line.detail)
                continue
            address, bits = addresses[line.column], 8 * line.size
            row_stride, col_stride = row_strides[line.column], col_strides[line.column]
            room = registers + register * pitch
            if line.kind == STORE:
                call(line.routine, rows, cols, address, row_stride, col_stride, 8 * places[register], cols * bits, bits)
            elif when == EACH and bits == line.bits == col_stride and (rows == 1 or row_stride == cols * bits):
                places[register], loaded_count[register] = address >> 3, 0
            elif when != EACH or address != loaded_from[register] or rows * BLOCK + cols != loaded_count[register]:
                places[register], loaded_from[register], loaded_count[register] = room, address, rows * BLOCK + cols
                call(line.routine, rows, cols, 8 * room, cols * bits, bits, address, row_stride, col_stride)
        summed += when == EACH
        if FRESH <= when <= RESUMED:
            when = EACH
        elif plan.reduces and summed == blocks_a_total:
            when, summed = FINISHED, 0
        elif when != ONCE and not advance(nest, rank, position, addresses):
            return
        else:
            when = (RESUMED if job.accumulate else FRESH) if plan.reduces and summed == 0 else EACH
