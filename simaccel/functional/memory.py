"""The simulated memories, and the way that tensors enter and leave them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import psutil

from simaccel.dtypes import DType
from simaccel.errors import ProgramError, WorkloadError
from simaccel.functional.native import LINE
from simaccel.hardware import Hardware
from simaccel.program import tables as t
from simaccel.program.commands import DRAM, Buffer, Label, Program
from simaccel.program.tables import Tables

POISON = 0xFF  # a NaN in every float type that has one


def _sizes(buffers: Sequence[Buffer], hw: Hardware) -> dict[str, tuple[int, int]]:
    """For each memory, how many copies there are and the bytes of one, up to the last that a buffer uses."""
    ends = {DRAM: 0}
    limits = {DRAM: hw.dram.capacity, **{name: pad.size for name, pad in hw.scratchpads.items()}}
    for buffer in buffers:
        if buffer.memory not in limits:
            raise ProgramError(f"buffer {buffer.name!r} is in {buffer.memory!r}, which {hw.name} does not have")
        end, limit = buffer.end, limits[buffer.memory]
        if buffer.address < 0 or (limit is not None and end > limit):
            raise ProgramError(
                f"out of bounds: buffer {buffer.name!r} takes bytes {buffer.address:,} to {end:,} of {buffer.memory}"
                + (f", which has {limit:,}" if limit is not None else "")
            )
        if buffer.core is not None and not 0 <= buffer.core < hw.cores:
            raise ProgramError(f"buffer {buffer.name!r} is on core {buffer.core}, but {hw.name} has {hw.cores}")
        ends[buffer.memory] = max(ends.get(buffer.memory, 0), end)
    return {
        name: (1 if name == DRAM or hw.scratchpads[name].shared else hw.cores, (end // LINE + 2) * LINE)
        for name, end in ends.items()
    }


def _too_large(program: Program, needed: int) -> WorkloadError:
    return WorkloadError(
        f"the values of {program.name} need {needed / 2**30:,.1f} GiB, which this computer cannot spare; "
        "a run for timing alone needs none"
    )


def _require_room(program: Program, sizes: dict[str, tuple[int, int]]) -> int:
    """Returns the bytes that are left over."""
    tensors = sum(buffer.slot_bytes for buffer in (*program.inputs.values(), *program.outputs.values()))
    needed = tensors + sum(copies * size for copies, size in sizes.values())
    if (spare := psutil.virtual_memory().available - needed) < 0:
        raise _too_large(program, needed)
    return spare


def check_fits(program: Program, hw: Hardware) -> None:
    """Refuse a program whose memories, inputs and outputs this computer could not hold."""
    _require_room(program, _sizes(program.buffers(), hw))


def aligned(size: int) -> np.ndarray:
    room = np.empty(size + LINE, np.uint8)
    return room[-room.ctypes.data % LINE :][:size]


def _alone(buffers: Sequence[Buffer]) -> set[Buffer]:
    """Of buffers in the order of their addresses, those of one slot that share no byte with another."""
    reached = itertools.accumulate((buffer.end for buffer in buffers), max, initial=0)
    following = (*(buffer.address for buffer in buffers[1:]), math.inf)
    spans = zip(reached, buffers, following)
    return {buffer for low, buffer, high in spans if buffer.depth == 1 and low <= buffer.address < buffer.end <= high}


def _stretches(buffers: Iterable[Buffer]) -> list[list[int]]:
    """The bytes that some buffers cover, as few ranges."""
    stretches: list[list[int]] = []
    for low, high in sorted((buffer.address, buffer.end) for buffer in buffers):
        if not stretches or low > stretches[-1][1]:
            stretches.append([low, high])
        stretches[-1][1] = max(stretches[-1][1], high)
    return stretches


def _needs_own_bytes(tables: Tables) -> set[Buffer]:
    """The buffers that are written, or that a matrix kernel may read past the end of."""
    command, numbers = tables.columns.command, tables.columns.operand[..., t.BUFFER]
    kind, reads = command[:, t.KIND, None], command[:, t.READS, None]
    chosen = (np.arange(tables.width) >= reads) | (kind == t.MATMUL) | (kind == t.VECTOR)
    return set(map(tables.buffers.__getitem__, numbers[chosen & (numbers >= 0)].tolist()))


class Memories:
    """All buffers start poisoned, except those of constants and inputs, which the caller must write.

    They are one array, but for inputs and outputs that overlap nothing. Those lie `apart`, which saves copying them.
    """

    def __init__(self, tables: Tables, hw: Hardware, shares: int, is_tile: np.ndarray) -> None:
        """Each share but the first has scratchpads of its own for the buffers that are tiles, if there is room."""
        program, labelled = tables.program, (label.access.buffer for label in tables.labels)
        buffers = list(dict.fromkeys([*tables.buffers, *filter(None, labelled)]))
        sizes = _sizes(buffers, hw)
        spare = _require_room(program, sizes)
        self.starts: dict[str, np.ndarray] = {}  # by core
        total = 0
        for name, (copies, size) in sizes.items():
            self.starts[name] = total + np.arange(hw.cores) % copies * size
            total += copies * size
        self.is_tile, self.pads_start = is_tile, sizes[DRAM][1]
        pad_bytes = total - self.pads_start
        copies = min(shares - 1, spare // (2 * pad_bytes)) if is_tile.any() else 0
        in_dram = sorted((buffer for buffer in buffers if buffer.memory == DRAM), key=lambda buffer: buffer.address)
        alone, outputs = _alone(in_dram), program.outputs.values()
        self.borrowable = alone.intersection(program.inputs.values()).difference(outputs, _needs_own_bytes(tables))
        try:
            self.bytes, self.copies = aligned(total), [aligned(pad_bytes) for _ in range(copies)]
            self.apart = {buffer: aligned(buffer.slot_bytes + LINE) for buffer in alone.intersection(outputs)}
        except MemoryError:
            raise _too_large(program, total) from None
        self.constants = [buffer for buffer in buffers if buffer.data is not None]
        given = {b for b in (*self.constants, *program.inputs.values()) if b.depth == 1}
        self._poison([buffer for buffer in buffers if buffer not in given and buffer not in self.apart], sizes)

    def _poison(self, buffers: Sequence[Buffer], sizes: dict[str, tuple[int, int]]) -> None:
        for own_bytes in self.apart.values():
            own_bytes[:] = POISON
        for name, (count, size) in sizes.items():
            start = self.starts[name][0]
            rooms = [self.bytes[start:], *(pads[start - self.pads_start :] for pads in self.copies if name != DRAM)]
            for low, high in _stretches(buffer for buffer in buffers if buffer.memory == name):
                for room in rooms:
                    room[: count * size].reshape(count, size)[:, low:high] = POISON

    def bases(self, tables: Tables) -> np.ndarray:
        """The host's address, in bits, of each buffer's memory as each core sees it: [share, buffer, core]."""
        start, memories = self.bytes.ctypes.data, [tables.memories.index(buffer.memory) for buffer in tables.buffers]
        bases = start + np.array([self.starts[name] for name in tables.memories])[memories]
        for buffer, own_bytes in self.apart.items():
            bases[tables.number[buffer]] = own_bytes.ctypes.data - buffer.address
        moved = np.array([0, *(pads.ctypes.data - start - self.pads_start for pads in self.copies)], np.int64)
        return 8 * (bases + moved[:, None, None] * self.is_tile[:, None])

    def load_constants(self) -> None:
        for buffer in self.constants:
            assert buffer.data is not None
            self.write(buffer, buffer.data())

    def _bytes_of(self, buffer: Buffer, core: int = 0) -> np.ndarray:
        start = self.starts[buffer.memory][core if buffer.core is None else buffer.core] + buffer.address
        return self.apart.get(buffer, self.bytes[start:])[: buffer.end - buffer.address]

    def write(self, buffer: Buffer, array: np.ndarray) -> None:
        dtype, slot = buffer.dtype, self._bytes_of(buffer)[: buffer.slot_bytes]
        if array.size != math.prod(buffer.shape) or array.dtype.name != dtype:
            raise WorkloadError(
                f"{buffer.name!r} takes {dtype} of shape {buffer.shape}, not {array.dtype} of shape {array.shape}"
            )
        if dtype.bits < 8:
            slot[:] = _regroup(array.reshape(-1).view(np.uint8), dtype.bits, 8)[: len(slot)]
        elif buffer in self.borrowable:
            self.apart[buffer] = np.require(array, dtype.numpy, ("C", "A")).reshape(-1).view(np.uint8)
        else:
            slot.view(dtype.numpy).reshape(array.shape)[...] = array

    def read(self, buffer: Buffer) -> np.ndarray:
        """The first slot, flat. It may be a view of the memory."""
        dtype, slot = buffer.dtype, self._bytes_of(buffer)[: buffer.slot_bytes]
        if dtype.bits < 8:
            slot = _regroup(slot, 8, dtype.bits)[: math.prod(buffer.shape)]
        return slot != 0 if dtype is DType.BOOL else slot.view(dtype.numpy)

    def read_output(self, buffer: Buffer) -> np.ndarray:
        """It does not keep the rest of the memory alive."""
        tensor = self.read(buffer).reshape(buffer.shape)
        return tensor if buffer in self.apart else tensor.copy()

    def read_label(self, label: Label) -> np.ndarray:
        buffer, offset, strides, _ = label.access
        assert buffer is not None and isinstance(offset, int)
        if 0 in label.shape:
            return np.empty(label.shape, buffer.dtype.numpy)
        flat = self.read(buffer)
        reaches = [(extent - 1) * stride for extent, stride in zip(label.shape, strides)]
        if offset + sum(min(r, 0) for r in reaches) < 0 or offset + sum(max(r, 0) for r in reaches) >= len(flat):
            raise ProgramError(f"out of bounds: a label reaches outside {buffer.name!r}")
        held = flat[offset:].view(f"u{flat.itemsize}")
        view = np.lib.stride_tricks.as_strided(held, label.shape, [stride * flat.itemsize for stride in strides])
        return view.copy().view(flat.dtype)

    def read_scalar(self, buffer: Buffer, core: int, address: int) -> int:
        """The integer or bool at an address in bits."""
        dtype, held = buffer.dtype, self._bytes_of(buffer, core)[address // 8 - buffer.address :]
        value = int.from_bytes(held[: dtype.bytes(1)].tobytes(), "little") >> address % 8
        value %= 2**dtype.bits
        if dtype.kind == "i" and value >= 2 ** (dtype.bits - 1):
            value -= 2**dtype.bits
        return int(value != 0) if dtype is DType.BOOL else value


def _regroup(parts: np.ndarray, bits: int, new_bits: int) -> np.ndarray:
    """Cut a stream of bits, held `bits` to a byte and low bits first, into pieces of `new_bits`."""
    group = math.lcm(bits, new_bits)
    word = np.dtype(np.uint8 if group == 8 else np.uint32)
    words: Any = np.zeros(-(-len(parts) * bits // group), word)
    for part in range(group // bits):
        column = parts[part :: group // bits]
        words[: len(column)] |= (column & 2**bits - 1).astype(word) << part * bits
    pieces = [(words >> shift & 2**new_bits - 1).astype(np.uint8) for shift in range(0, group, new_bits)]
    return np.stack(pieces, axis=1).reshape(-1)
