"""How much of each memory a program takes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from simaccel.program.commands import DRAM, Buffer, Layer, Program


def dram_peak(program: Program) -> int:
    """The DRAM that it needs: up to the end of its highest buffer."""
    return max((buffer.end for buffer in program.buffers() if buffer.memory == DRAM), default=0)


def scratchpad_use(program: Program) -> dict[Layer | None, dict[str, int]]:
    """For each layer, the bytes of each scratchpad that hold its buffers, or ones kept for a later layer."""
    position: dict[Layer | None, int] = {}
    users: dict[Buffer, list[int]] = defaultdict(list)
    for command in program.commands():
        now = position.setdefault(command.layer, len(position))
        for access in command.operands:
            if access.buffer is not None and access.buffer.memory != DRAM:
                users[access.buffer].append(now)
    live: list[dict[str, list[Buffer]]] = [defaultdict(list) for _ in position]
    for buffer, layers in users.items():
        for now in range(min(layers), max(layers) + 1):
            live[now][buffer.memory].append(buffer)
    return {layer: {name: bytes_covered(held) for name, held in live[now].items()} for layer, now in position.items()}


def bytes_covered(buffers: Iterable[Buffer]) -> int:
    """Bytes that two buffers share count once."""
    total = reached = 0
    for start, end in sorted((buffer.address, buffer.end) for buffer in buffers):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total
