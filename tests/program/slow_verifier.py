"""The verifier's rules, said as plainly as possible: sets of bits, and sets of runs known to have finished."""

import itertools
import math
from collections import defaultdict

from simaccel.program.commands import DRAM, Copy, Gather, Indexed, Matmul, Scatter, Vector
from simaccel.program.tables import Tables
from simaccel.program.walker import Walker


def _runs(program, record):
    tables = Tables(program)
    indices = iter(() if record is None else record.indices.tolist())
    for chunk in Walker(tables, scalars=None if record is None else record.scalars):
        for row, number in enumerate(chunk.command):
            command = tables.commands[number]
            rank = len(command.shape)
            shape = chunk.shape[row, :rank].tolist()
            inside = (chunk.shape[row] - chunk.before[row] - chunk.after[row])[:rank].tolist()
            picked, visits = {}, []
            for place, (access, address) in enumerate(zip(command.operands, chunk.address[row].tolist())):
                extents = inside if place == 0 else list(shape)
                if isinstance(command, Matmul) and command.sparsity and place in (1, 2):
                    extents[-1] = command.sparsity[0]
                indexed = isinstance(command, Indexed) and place == (0 if isinstance(command, Gather) else 2)
                bits, visited = access.buffer.dtype.bits if access.buffer else 0, []
                for point in itertools.product(*map(range, extents)) if math.prod(shape) and bits else ():
                    offset = sum(i * stride for i, stride in zip(point, access.strides))
                    if indexed:
                        key = tuple(i for i, stride in zip(point, command.indices.strides) if stride)
                        picked[key] = picked[key] if key in picked else next(indices)
                        offset += picked[key] * command.step
                    visited.append(address + offset * bits)
                visits.append(visited)
            waits = chunk.wait_on[chunk.wait_start[row] : chunk.wait_start[row + 1]].tolist()
            accumulates = bool(chunk.flag[row]) and not isinstance(command, Copy)
            yield command, int(chunk.core[row]), visits, waits, accumulates or getattr(command, "combine", None)


def is_sound(program, hw, record=None):
    buffers = program.buffers()
    grain = math.gcd(
        *(b.dtype.bits for b in buffers), *(8 * b.address for b in buffers), *(8 * b.slot_bytes for b in buffers)
    )

    def cells(buffer, starts, core=0):
        shared = buffer.memory == DRAM or hw.scratchpads[buffer.memory].shared
        owner = None if shared else core if buffer.core is None else buffer.core
        return {(buffer.memory, owner, start + bit) for start in starts for bit in range(0, buffer.dtype.bits, grain)}

    def whole(buffer):
        return cells(buffer, [8 * buffer.address + i * buffer.dtype.bits for i in range(math.prod(buffer.shape))])

    written = set().union(*(whole(b) for b in buffers if b.data or b in program.inputs.values()))
    readers, writers = defaultdict(int), defaultdict(int)  # sets of runs are the bits of an int
    on_engine, known, done_with = defaultdict(int), defaultdict(int), []
    for run, (command, core, visits, waits, accumulates) in enumerate(_runs(program, record)):
        engine = core, command.queue
        for wait in waits:
            known[engine] |= done_with[wait]
        on_engine[engine] |= 1 << run
        done_with.append(known[engine] | on_engine[engine])
        touched = [
            cells(a.buffer, visited, core) if a.buffer else set() for a, visited in zip(command.operands, visits)
        ]
        reads = len(command.reads)
        target = set().union(*touched[reads:])
        for visited, own in zip(visits[:reads], touched):
            in_step = isinstance(command, Vector) and not command.reduce and own == target and visited == visits[-1]
            if not own <= written or (own & target and not in_step) or any(writers[c] & ~known[engine] for c in own):
                return False
        if accumulates and not touched[-1] <= written:
            return False
        merges = isinstance(command, Matmul | Scatter) or getattr(command, "reduce", None)
        if command.writes and not merges and len(set(visits[-1])) < len(visits[-1]):
            return False
        if any((writers[cell] | readers[cell]) & ~done_with[run] for cell in target):
            return False
        for cell in set().union(*touched[:reads]):
            readers[cell] |= 1 << run
        for cell in target:
            writers[cell] |= 1 << run
        written |= target
    return all(whole(buffer) <= written for buffer in program.outputs.values())
