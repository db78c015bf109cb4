"""The verifier's kernels: a vector clock for each engine, and who last touched each bit of memory.

All memories lie end to end in one space of bits, cut into segments that have one last writer and one list of readers
since. Segments are nodes of a splay tree, so work follows the contiguous pieces that commands touch, not their sizes.
A run is known by its stamp, which holds its id and its engine and grows with the id. Kernels allocate nothing: they
stop with NO_ROOM, and go on from the same piece once the arrays have grown.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from simaccel.jit import callee, kernel
from simaccel.program import tables as t
from simaccel.program.tables import Columns
from simaccel.program.walker import Chunk, operand_extent

ENGINE_BITS = 16
ENGINE_MASK = (1 << ENGINE_BITS) - 1
UNWRITTEN, FROM_THE_START = -1, 0  # the writers that are not runs

START, LEFT, RIGHT, NEXT, WRITER, READERS = range(6)  # of a segment; row 0 is "none"
STAMP, OLDER, NEWER, LENGTH, SEEN = range(5)  # of a reader; lists share their tails, and row 0 is the empty one
# The cursor. Its last three entries describe a fault.
ROOT, FREE_SEGMENT, FREE_READER, FREE_CLOCKS, RUN, OPERAND, PIECE, INDEX, OTHER, LOW, HIGH = range(11)
# How an operand is used, as bits. A `GUESSED` one may or may not touch the place, as its indices are unknown.
NEEDS_VALUE, IS_READ, IS_WRITTEN, GUESSED, MAY_REPEAT = 1, 2, 4, 8, 16
CLEAN, NO_ROOM, AFTER_WRITE, AFTER_READ, NOT_WRITTEN, WRITTEN_TWICE, OVERWRITES_INPUT, BAD_RECORD = range(8)


class Shadow(NamedTuple):
    cursor: np.ndarray
    segment: np.ndarray
    reader: np.ndarray
    clock: np.ndarray  # [engine, engine]: the last run of the second that has finished when the first's run starts
    kept: np.ndarray  # the clock at the finish of each run that is still to be waited for, then that run's stamp
    free_kept: np.ndarray
    waiters: np.ndarray  # by run, how many waits for it are still to come
    kept_row: np.ndarray  # by run
    use: np.ndarray  # [command, operand]; 0 for one that needs no watching
    origin: np.ndarray  # [memory, core]: where it starts in the space of bits
    indices: np.ndarray
    axes: np.ndarray  # scratch: (extent, stride in bits)
    newest: np.ndarray  # scratch, by engine


@callee
def _splay(segment: np.ndarray, node: int, key: int) -> int:
    """The new root of a subtree: the segment that starts at `key`, or one next to it."""
    segment[0, LEFT] = segment[0, RIGHT] = lower = higher = 0
    while key != segment[node, START]:
        down = key < segment[node, START]
        near, far = (LEFT, RIGHT) if down else (RIGHT, LEFT)
        child = segment[node, near]
        if child and key != segment[child, START] and (key < segment[child, START]) == down:
            segment[node, near], segment[child, far] = segment[child, far], node
            node, child = child, segment[child, near]
        if not child:
            break
        if down:
            segment[higher, LEFT] = higher = node
        else:
            segment[lower, RIGHT] = lower = node
        node = child
    segment[lower, RIGHT], segment[higher, LEFT] = segment[node, LEFT], segment[node, RIGHT]
    segment[node, LEFT], segment[node, RIGHT] = segment[0, RIGHT], segment[0, LEFT]
    return node


@callee
def _split(segment: np.ndarray, cursor: np.ndarray, node: int, at: int) -> int:
    """Cut a segment in two. The upper part becomes its right child."""
    new = cursor[FREE_SEGMENT]
    cursor[FREE_SEGMENT] = segment[new, NEXT]
    for column in range(READERS + 1):
        segment[new, column] = segment[node, column]
    segment[new, START], segment[new, LEFT] = at, 0
    segment[node, RIGHT] = segment[node, NEXT] = new
    return new


@callee
def _add_reader(
    reader: np.ndarray, cursor: np.ndarray, newest: np.ndarray, clock: np.ndarray, old: int, stamp: int
) -> int:
    """A list with `stamp` in front, less readers that whatever follows this run must follow too."""
    if reader[old, STAMP] == stamp:
        return old
    if reader[reader[old, NEWER], STAMP] == stamp:
        return reader[old, NEWER]
    tail, engine = old, stamp & ENGINE_MASK
    while tail:
        other = reader[tail, STAMP]
        if other & ENGINE_MASK != engine and other > clock[other & ENGINE_MASK]:
            break
        tail = reader[tail, OLDER]
    first, count = engine, 1
    if reader[tail, LENGTH] > 2 * len(clock):  # rebuild it from the newest reader of each engine
        count = len(clock)
        first = (engine + 1) % count
        while tail:
            other = reader[tail, STAMP]
            newest[other & ENGINE_MASK] = max(newest[other & ENGINE_MASK], other)
            tail = reader[tail, OLDER]
    newest[engine] = stamp
    for step in range(count):
        lane = first + step - (len(clock) if first + step >= len(clock) else 0)
        if newest[lane]:
            new = cursor[FREE_READER]
            cursor[FREE_READER] += 1
            reader[new, STAMP], reader[new, OLDER], reader[new, LENGTH] = newest[lane], tail, reader[tail, LENGTH] + 1
            tail, newest[lane] = new, 0
    reader[old, NEWER] = tail
    return tail


@kernel(_nrt=False, forceinline=True)  # a call would copy every array of `shadow`, for each piece
def touch(shadow: Shadow, low: int, high: int, use: int, stamp: int) -> int:
    """Check and record one run's use of the bits from `low` up to `high`."""
    segment, reader, cursor = shadow.segment, shadow.reader, shadow.cursor
    engine = stamp & ENGINE_MASK
    clock = shadow.clock[engine]
    if not segment[cursor[FREE_SEGMENT], NEXT]:
        return NO_ROOM
    first = _splay(segment, cursor[ROOT], low)
    if segment[first, START] > low:
        above, first = first, _splay(segment, segment[first, LEFT], low)
        segment[above, LEFT], segment[first, RIGHT] = 0, above
    if segment[first, START] < low:
        below, first = first, _split(segment, cursor, first, low)
        segment[below, RIGHT], segment[first, LEFT] = 0, below
    cursor[ROOT] = node = last = first
    while segment[node, START] < high:
        if segment[segment[node, NEXT], START] > high:
            _split(segment, cursor, node, high)
        other, fault = segment[node, WRITER], CLEAN
        if other == UNWRITTEN:
            fault = NOT_WRITTEN if use & NEEDS_VALUE else CLEAN
        elif other == stamp:
            fault = CLEAN if use & MAY_REPEAT else WRITTEN_TWICE
        elif other > clock[other & ENGINE_MASK] and not (use & IS_WRITTEN and other & ENGINE_MASK == engine):
            fault = AFTER_WRITE
        link = segment[node, READERS] if use & IS_WRITTEN else 0
        while link and fault == CLEAN and reader[link, SEEN] != stamp:
            other, reader[link, SEEN] = reader[link, STAMP], stamp
            if other == stamp and not use & GUESSED:
                fault = OVERWRITES_INPUT
            elif other > clock[other & ENGINE_MASK] and other & ENGINE_MASK != engine:
                fault = AFTER_READ
            link = reader[link, OLDER]
        if fault != CLEAN:
            cursor[OTHER], cursor[LOW], cursor[HIGH] = other, segment[node, START], segment[segment[node, NEXT], START]
            return fault
        if use & IS_READ:
            if cursor[FREE_READER] + len(clock) > len(reader):
                return NO_ROOM
            segment[node, READERS] = _add_reader(reader, cursor, shadow.newest, clock, segment[node, READERS], stamp)
        last, node = node, segment[node, NEXT]
    if use & IS_WRITTEN:
        segment[first, WRITER], segment[first, READERS] = stamp, 0
        if last != first:
            segment[first, RIGHT] = _splay(segment, segment[first, RIGHT], high)
            segment[node, LEFT] = 0
            segment[last, NEXT], cursor[FREE_SEGMENT] = cursor[FREE_SEGMENT], segment[first, NEXT]
            segment[first, NEXT] = node
    return CLEAN


@callee
def _merge_axes(axes: np.ndarray, count: int) -> tuple[int, bool]:
    """Sort axes by stride and join those that cover one even grid. Axis 0, of bits, stays first.

    Returns how many are left, and whether any two visited the same place.
    """
    for i in range(2, count):
        while i > 1 and axes[i, 1] < axes[i - 1, 1]:
            axes[i, 0], axes[i, 1], axes[i - 1, 0], axes[i - 1, 1] = (
                axes[i - 1, 0],
                axes[i - 1, 1],
                axes[i, 0],
                axes[i, 1],
            )
            i -= 1
    top, repeats = 0, False
    for i in range(1, count):
        steps = axes[i, 1] // axes[top, 1]
        if steps <= axes[top, 0] and steps * axes[top, 1] == axes[i, 1]:
            repeats |= steps < axes[top, 0]
            axes[top, 0] += (axes[i, 0] - 1) * steps
        else:
            top += 1
            axes[top, 0], axes[top, 1] = axes[i, 0], axes[i, 1]
    return top + 1, repeats


@callee
def _touch_operand(columns: Columns, chunk: Chunk, shadow: Shadow, run: int, operand: int, stamp: int) -> int:
    command, cursor, axes = chunk.command[run], shadow.cursor, shadow.axes
    row, place, stride = columns.command[command], columns.operand[command], columns.stride[command]
    use, bits, target = shadow.use[command, operand], place[operand, t.BITS], row[t.OPERANDS] - 1
    reduces = operand == target and (row[t.KIND] == t.MATMUL or row[t.KIND] == t.VECTOR)
    if reduces and chunk.flag[run]:
        use |= NEEDS_VALUE
    core = place[operand, t.OWNER] if place[operand, t.OWNER] >= 0 else chunk.core[run]
    base = shadow.origin[place[operand, t.MEMORY], core] + chunk.address[run, operand]
    follows_record = operand == row[t.INDEXED] and not use & GUESSED
    axes[0, 0], axes[0, 1], count = bits, 1, np.int64(1)  # a literal would compile `_merge_axes` twice
    for axis in range(row[t.RANK] + (operand == row[t.INDEXED] and not follows_record)):
        extent, step = row[t.LIMIT], row[t.STEP] * bits
        if axis < row[t.RANK]:
            extent, step = operand_extent(columns, chunk, run, operand, axis), stride[operand, axis] * bits
        if extent == 0:
            return CLEAN
        if extent > 1 and not (follows_record and stride[1, axis]) and not (reduces and step == 0):
            base += min(step, 0) * (extent - 1)
            axes[count, 0], axes[count, 1] = extent, abs(step)
            count += 1
    count, repeats = _merge_axes(axes, count)
    if repeats and use & IS_WRITTEN and not use & MAY_REPEAT:
        cursor[LOW], cursor[HIGH] = base, base + axes[0, 0]
        return WRITTEN_TWICE
    for step in range(1, row[t.OPERANDS] - row[t.READS] + 1):
        # An input that a vector command overwrites in step is checked here, and recorded as that write.
        output = row[t.OPERANDS] - step
        in_step = row[t.KIND] == t.VECTOR and operand < row[t.READS] and bits == place[output, t.BITS]
        in_step &= place[operand, t.MEMORY] == place[output, t.MEMORY]
        in_step &= chunk.address[run, operand] == chunk.address[run, output]
        for axis in range(row[t.RANK] if in_step else 0):
            same = stride[operand, axis] == stride[output, axis] and stride[output, axis] != 0
            in_step &= same or chunk.shape[run, axis] == 1
        if in_step:
            use &= ~IS_READ
    pieces = 1
    for i in range(1, count):
        pieces *= axes[i, 0]
    per_index = pieces
    for axis in range(row[t.RANK] - 1 if follows_record else -1, -1, -1):
        if stride[1, axis]:
            axes[count, 0], axes[count, 1] = chunk.shape[run, axis], stride[operand, axis] * bits
            pieces *= axes[count, 0]
            count += 1
    for piece in range(cursor[PIECE], pieces):
        low, rest = base, piece
        for i in range(1, count - 1):
            low += rest % axes[i, 0] * axes[i, 1]
            rest //= axes[i, 0]
        low += rest * axes[count - 1, 1]
        if follows_record:
            number = cursor[INDEX] + piece // per_index
            if number >= len(shadow.indices) or not 0 <= shadow.indices[number] < row[t.LIMIT]:
                return BAD_RECORD
            low += shadow.indices[number] * row[t.STEP] * bits
        status = touch(shadow, low, low + axes[0, 0], use, stamp)
        if status != CLEAN:
            cursor[PIECE] = piece
            return status
    cursor[PIECE] = 0
    return CLEAN


@kernel(_nrt=False)
def check_runs(columns: Columns, chunk: Chunk, shadow: Shadow, queues: int) -> int:
    """Check a chunk from the cursor on, where OPERAND is -1 until a run's waits have been taken."""
    cursor, kept, engines = shadow.cursor, shadow.kept, len(shadow.clock)
    while cursor[RUN] < len(chunk.command):
        run = cursor[RUN]
        command, number = chunk.command[run], chunk.first + run
        row = columns.command[command]
        engine = chunk.core[run] * queues + row[t.QUEUE]
        stamp, clock = (number + 1) << ENGINE_BITS | engine, shadow.clock[engine]
        if cursor[OPERAND] < 0:
            if cursor[FREE_CLOCKS] == 0:
                return NO_ROOM
            for wait in range(chunk.wait_start[run], chunk.wait_start[run + 1]):
                on = chunk.wait_on[wait]
                theirs = kept[shadow.kept_row[on]]
                for lane in range(engines if theirs[engines] > clock[theirs[engines] & ENGINE_MASK] else 0):
                    clock[lane] = max(clock[lane], theirs[lane])
                shadow.waiters[on] -= 1
                if shadow.waiters[on] == 0:
                    shadow.free_kept[cursor[FREE_CLOCKS]] = shadow.kept_row[on]
                    cursor[FREE_CLOCKS] += 1
            if shadow.waiters[number]:
                cursor[FREE_CLOCKS] -= 1
                shadow.kept_row[number] = shadow.free_kept[cursor[FREE_CLOCKS]]
                mine = kept[shadow.kept_row[number]]
                for lane in range(engines):
                    mine[lane] = clock[lane]
                mine[engine] = mine[engines] = stamp
            cursor[OPERAND] = 0
        empty, indices = False, int(row[t.INDEXED] >= 0)
        for axis in range(row[t.RANK]):
            empty |= chunk.shape[run, axis] == 0
            if indices and columns.stride[command, 1, axis]:
                indices *= chunk.shape[run, axis]
        while not empty and cursor[OPERAND] < row[t.OPERANDS]:
            if shadow.use[command, cursor[OPERAND]]:
                status = _touch_operand(columns, chunk, shadow, run, cursor[OPERAND], stamp)
                if status != CLEAN:
                    return status
            cursor[OPERAND] += 1
        cursor[INDEX] += 0 if empty else indices
        cursor[RUN], cursor[OPERAND] = run + 1, -1
    return CLEAN
