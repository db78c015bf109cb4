"""The simulated memories, as one array of bytes, and the way that tensors enter and leave them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import psutil

from simaccel.dtypes import DType
from simaccel.errors import ProgramError, WorkloadError
from simaccel.functional.native import LINE
from simaccel.hardware import Hardware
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


def _require_room(program: Program, sizes: dict[str, tuple[int, int]]) -> None:
    tensors = sum(buffer.slot_bytes for buffer in (*program.inputs.values(), *program.outputs.values()))
    needed = tensors + sum(copies * size for copies, size in sizes.values())
    if needed > psutil.virtual_memory().available:
        raise _too_large(program, needed)


def check_fits(program: Program, hw: Hardware) -> None:
    """Refuse a program whose memories, inputs and outputs this computer could not hold."""
    _require_room(program, _sizes(program.buffers(), hw))


def aligned(size: int) -> np.ndarray:
    room = np.empty(size + LINE, np.uint8)
    return room[-room.ctypes.data % LINE :][:size]


class Memories:
    """All bytes start poisoned, except those of constants and inputs, which the caller must write."""

    def __init__(self, tables: Tables, hw: Hardware) -> None:
        program, labelled = tables.program, (label.access.buffer for label in tables.labels)
        buffers = list(dict.fromkeys([*tables.buffers, *filter(None, labelled)]))
        sizes = _sizes(buffers, hw)
        _require_room(program, sizes)
        self.starts: dict[str, list[int]] = {}  # by core
        total = 0
        for name, (copies, size) in sizes.items():
            self.starts[name] = [total + core % copies * size for core in range(hw.cores)]
            total += copies * size
        try:
            self.bytes = aligned(total)
        except MemoryError:
            raise _too_large(program, total) from None
        self.constants = [buffer for buffer in buffers if buffer.data is not None]
        self.bytes[sizes[DRAM][1] :] = POISON
        given, done = {b for b in (*self.constants, *program.inputs.values()) if b.depth == 1}, 0
        for start, end in sorted((b.address, b.end) for b in buffers if b.memory == DRAM and b not in given):
            self.bytes[max(start, done) : end] = POISON
            done = max(done, end)

    def bases(self, names: Sequence[str]) -> np.ndarray:
        """The host's address, in bits, of each memory as each core sees it."""
        return 8 * (self.bytes.ctypes.data + np.array([self.starts[name] for name in names], np.int64))

    def load_constants(self) -> None:
        for buffer in self.constants:
            assert buffer.data is not None
            self.write(buffer, buffer.data())

    def _slot(self, buffer: Buffer) -> np.ndarray:
        start = self.starts[buffer.memory][buffer.core or 0] + buffer.address
        return self.bytes[start : start + buffer.slot_bytes]

    def write(self, buffer: Buffer, array: np.ndarray) -> None:
        dtype, slot = buffer.dtype, self._slot(buffer)
        if array.size != math.prod(buffer.shape) or array.dtype.name != dtype:
            raise WorkloadError(
                f"{buffer.name!r} takes {dtype} of shape {buffer.shape}, not {array.dtype} of shape {array.shape}"
            )
        if dtype.bits >= 8:
            slot.view(dtype.numpy).reshape(array.shape)[...] = array
        else:
            slot[:] = _regroup(array.reshape(-1).view(np.uint8), dtype.bits, 8)[: len(slot)]

    def read(self, buffer: Buffer) -> np.ndarray:
        """The first slot, flat. It may be a view of the memory."""
        dtype, slot = buffer.dtype, self._slot(buffer)
        if dtype.bits < 8:
            slot = _regroup(slot, 8, dtype.bits)[: math.prod(buffer.shape)]
        return slot != 0 if dtype is DType.BOOL else slot.view(dtype.numpy)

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

    def read_scalar(self, memory: str, core: int, address: int, dtype: DType) -> int:
        """The integer or bool at an address in bits."""
        start = self.starts[memory][core] + address // 8
        value = int.from_bytes(self.bytes[start : start + dtype.bytes(1)].tobytes(), "little") >> address % 8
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
