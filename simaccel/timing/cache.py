"""The last-level cache behind a coherent port. Transfers meet it in program order, line by line."""

from __future__ import annotations

import numpy as np

from simaccel.hardware.memory import Cache
from simaccel.jit import kernel
from simaccel.program.commands import DRAM, Buffer
from simaccel.timing.dram import ADDRESS, AXES, RUN_BYTES, WRITE


@kernel(_nrt=False)
def _touch(tags: np.ndarray, line: int, descriptor: np.ndarray, offsets: np.ndarray, misses: np.ndarray) -> None:
    """Each set holds twice its lines' numbers, plus 1 if dirty, most recently used first."""
    runs, write = 1, descriptor[WRITE]
    for column in range(AXES, len(descriptor), 2):
        runs *= max(descriptor[column], 1)
    for number in range(runs * len(offsets)):
        address, rest = descriptor[ADDRESS] + offsets[number // runs], number % runs
        for column in range(len(descriptor) - 2, AXES - 1, -2):
            if descriptor[column] > 1:
                address, rest = address + rest % descriptor[column] * descriptor[column + 1], rest // descriptor[column]
        for wanted in range(address // line, (address + descriptor[RUN_BYTES] - 1) // line + 1):
            ways, moved = tags[wanted % len(tags)], 2 * wanted + write
            for way in range(len(ways)):
                ways[way], moved = moved, ways[way]
                if moved >> 1 == wanted:
                    ways[0] |= moved & 1
                    break
            else:
                for side, needed, lost in ((0, 1 - write, wanted), (1, moved & 1, moved >> 1)):
                    if needed and not misses[side, RUN_BYTES]:
                        misses[side, ADDRESS] = lost * line
                    misses[side, RUN_BYTES] += needed * line


class LastLevelCache:
    """A write takes a line without fetching it. A warm cache starts as if the host had just read all the buffers."""

    def __init__(self, cache: Cache, buffers: list[Buffer]) -> None:
        self._line = cache.line
        self._tags = np.full((cache.size // cache.line // cache.ways, cache.ways), -2, np.int64)
        ranges = sorted((buffer.address, buffer.end) for buffer in buffers if cache.warm and buffer.memory == DRAM)
        reads = np.zeros((len(ranges), 2, AXES), np.int64)
        for read, (start, end) in zip(reads[:, 0], ranges):
            read[RUN_BYTES] = min(end - start, cache.size)
            read[ADDRESS] = end - read[RUN_BYTES]
        self.filter(reads, {})

    def filter(self, descriptors: np.ndarray, offsets: dict[tuple[int, int], np.ndarray]) -> np.ndarray:
        """What is left for DRAM of each run's read and write: lines fetched and written back, as one stretch each."""
        misses, whole = np.zeros_like(descriptors), np.zeros(1, np.int64)
        misses[:, 1, WRITE] = 1
        for row, side in np.argwhere(descriptors[:, :, RUN_BYTES]).tolist():
            _touch(self._tags, self._line, descriptors[row, side], offsets.get((row, side), whole), misses[row])
        return misses
