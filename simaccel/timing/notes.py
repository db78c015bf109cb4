"""Says what timing assumed or extrapolated."""

from __future__ import annotations

import math
from collections.abc import Iterator

from simaccel.hardware.dram import BankedDram
from simaccel.program.commands import Indexed, Record
from simaccel.timing.demands import Demands, VectorWork, work_of
from simaccel.timing.doubt import MOST_DOUBT
from simaccel.timing.result import Timing


def notes(demands: Demands, timing: Timing, timed_commands: int, thinning: int, record: Record | None) -> Iterator[str]:
    hw, commands = demands.hw, demands.tables.commands
    yield from hw.notes
    if thinning > 1:
        yield f"Large transfers were extrapolated from 1 in {thinning} DRAM channels; --exact times them all."
    if timing.commands > timed_commands:
        uneven = "The samples were not steady, so the cycles may be over 1% off. " * (timing.doubt > MOST_DOUBT)
        yield (
            f"Long loops were extrapolated: {timed_commands:,} of {timing.commands:,} commands were timed. {uneven}"
            "Counts of commands, MACs and bytes are exact; --exact times every command."
        )
    if record is None and demands.tables.is_steered:
        yield (
            "Without values, loops were assumed to run to their limit, or once if they have none, "
            "and branches to take their slower side."
        )
    if record is None and any(isinstance(command, Indexed) for command in commands):
        yield "Without values, the indices of gathers and scatters were assumed to be spread evenly."
    if isinstance(hw.dram, BankedDram) and not hw.dram.validated:
        yield "The timings of this DRAM device are not validated against a reference."
    for name, pad in hw.scratchpads.items():
        if pad.bandwidth == math.inf and (pad.banks or pad.ports > 1):
            yield f"Scratchpad {name!r} has no bandwidth, so its banks and ports limit nothing."
    if hw.dma.bandwidth == math.inf and hw.dma.width:
        yield "The DMA has no bandwidth, so its width limits nothing."
    if hw.host:
        works = [work for work in map(work_of, commands) if isinstance(work, VectorWork)]
        if lacking := sorted({name for work in works for name in hw.vector.missing(*work)}):
            yield f"The host CPU ran the vector commands that use {', '.join(lacking)}."
        if busy := timing.engines["host"].busy:
            yield f"The host CPU worked for {busy:,} cycles, preparing tiles or running what the accelerator lacks."
