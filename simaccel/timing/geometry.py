"""Measures runs: how much they compute, and how their operands lie in memory."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from simaccel.jit import keep_loops_rolled, kernel
from simaccel.program import tables as t
from simaccel.program.tables import Columns
from simaccel.program.walker import Chunk
from simaccel.timing.dram import ADDRESS, AXES, RUN_BYTES, WRITE

_DESCRIPTOR_AXES = 8


class Geometry(NamedTuple):
    """In elements, a row for each run."""

    elements: np.ndarray
    sizes: np.ndarray  # [run, 6]: a matmul's batch, m, n and k, and the last axes of its m and k
    beat: np.ndarray  # of a transfer: what is contiguous on both sides
    moved: np.ndarray  # [run, operand]: a compute command fetches a broadcast element once
    run: np.ndarray  # [run, operand]: what is contiguous
    pitch: np.ndarray  # [run, operand]: the least distance between runs, or 0
    descriptor: np.ndarray  # [run, read or write, column]: for DRAM, in bytes; the indexed axes are left out


@kernel(_nrt=False)
def _measure(
    command_table: np.ndarray,
    operand_table: np.ndarray,
    stride_table: np.ndarray,
    commands: np.ndarray,
    shape: np.ndarray,
    inside: np.ndarray,
    address: np.ndarray,
    out: Geometry,
) -> None:
    keep_loops_rolled()
    for row in range(len(commands)):
        command, stride = command_table[commands[row]], stride_table[commands[row]]
        kind, rank, last = command[t.KIND], command[t.RANK], command[t.OPERANDS] - 1
        moves = kind < t.MATMUL or kind == t.READ
        lane = -1  # the axis that a vector command's lanes lie along
        for axis in range(rank):
            extent = shape[row, axis]
            out.elements[row] *= extent
            if kind == t.MATMUL:
                role = 3 if stride[last, axis] == 0 else 1 if stride[1, axis] == 0 else 2 * (stride[0, axis] == 0)
                out.sizes[row, role] *= extent
                if role & 1 and (extent > 1 or stride[0, axis]):
                    out.sizes[row, 4 + role // 2] = extent
            elif kind == t.VECTOR and extent > 1 and abs(stride[last, axis]) == 1:
                lane = axis
        for axis in range(rank):
            if shape[row, axis] > 1 and stride[last, axis] == 0:
                lane = -1  # a reduction goes whichever way its input lies
        for operand in range(last + 1 if out.elements[row] else 0):
            extents = inside[row] if operand == 0 else shape[row]
            is_side = moves and operand in (0, last)
            partner = last - operand if is_side else operand
            taken = listed = 0  # sets of axes: those within a run, and those that indices pick along
            for axis in range(rank):
                if is_side or stride[operand, axis]:
                    out.moved[row, operand] *= extents[axis]
                if extents[axis] <= 1 or not (is_side or stride[operand, axis]):
                    taken |= 1 << axis
                elif is_side and command[t.INDEXED] >= 0 and stride[1, axis]:
                    listed |= 1 << axis
            run, axis = 1, rank - 1
            while axis >= 0:
                step = stride[operand, axis]
                if not (taken | listed) >> axis & 1 and abs(step) == run and stride[partner, axis] == step:
                    if inside[row, axis] < shape[row, axis] and operand:
                        break  # a border interrupts the source
                    run, taken, axis = run * extents[axis], taken | 1 << axis, rank
                axis -= 1
            if operand == 0:
                out.beat[row] = run
            if operand != command[t.INDEXED]:
                listed = 0
            for axis in range(rank - 1, -1, -1):  # one side may go on, in the order in which the DMA walks
                if not taken >> axis & 1:
                    if listed >> axis & 1 or stride[operand, axis] != run:
                        break
                    run, taken = run * extents[axis], taken | 1 << axis
            pitch = 0
            for axis in range(rank):
                step = abs(stride[operand, axis])
                if not taken >> axis & 1 and step and (step < pitch or not pitch):
                    pitch = step
            if lane >= 0 and abs(stride[operand, lane]) > 1:
                run, pitch = 1, abs(stride[operand, lane])
            out.run[row, operand], out.pitch[row, operand] = run, pitch
            place = operand_table[commands[row], operand]
            if is_side and place[t.MEMORY] == 0 and len(out.descriptor) and out.moved[row, operand]:
                write, bits, first = operand >= command[t.READS], place[t.BITS], address[row, operand]
                descriptor, column = out.descriptor[row, int(write)], out.descriptor.shape[2]
                for axis in range(rank - 1, -1, -1):
                    if taken >> axis & 1:
                        first += min(stride[operand, axis], 0) * (extents[axis] - 1) * bits
                    elif not listed >> axis & 1 and column > AXES + 2:
                        column -= 2
                        descriptor[column], descriptor[column + 1] = (
                            extents[axis],
                            int(stride[operand, axis] * bits / 8),
                        )
                    elif not listed >> axis & 1:  # past what a descriptor holds: the same bytes again
                        descriptor[AXES] = max(descriptor[AXES], 1) * extents[axis]
                descriptor[WRITE], descriptor[ADDRESS], descriptor[RUN_BYTES] = write, first >> 3, (run * bits + 7) >> 3


def measure(columns: Columns, chunk: Chunk, *, descriptors: bool) -> Geometry:
    rows, (_, width, rank) = len(chunk.command), columns.stride.shape
    out = Geometry(
        elements=np.ones(rows, np.int64),
        sizes=np.ones((rows, 6), np.int64),
        beat=np.ones(rows, np.int64),
        moved=np.ones((rows, width), np.int64),
        run=np.ones((rows, width), np.int64),
        pitch=np.zeros((rows, width), np.int64),
        descriptor=np.zeros((rows * descriptors, 2, AXES + 2 * min(rank + 1, _DESCRIPTOR_AXES)), np.int64),
    )
    _measure(*columns, chunk.command, chunk.shape, chunk.shape - chunk.before - chunk.after, chunk.address, out)
    out.moved[out.elements == 0] = 0
    return out
