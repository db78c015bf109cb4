"""Extrapolation over channels. Huge transfers load all of a banked DRAM's channels alike, so a part of each transfer
on the same part of the channels takes as long as the whole."""

from __future__ import annotations

import numpy as np

from simaccel.hardware import Hardware
from simaccel.hardware.dram import BankedDram
from simaccel.timing.blocks import Block
from simaccel.timing.dram import ADDRESS, AXES, RUN_BYTES

_LEAST_BYTES = 2**32  # in all: fewer are quick enough to time whole
_LEAST_MEAN_BYTES = 2**17  # of a run
_LEAST_CHANNELS = 8
_LEAST_IN_FLIGHT = 32


def choose_thinning(hw: Hardware, size: float, runs: int) -> int:
    """How many channels each timed one stands for, when `runs` that move `size` bytes are to be timed."""
    if not isinstance(hw.dram, BankedDram) or hw.cache or size < max(_LEAST_BYTES, runs * _LEAST_MEAN_BYTES):
        return 1
    channels, in_flight, factor = hw.dram.channel_count, hw.dma.in_flight, 1
    while channels % (2 * factor) == 0 and channels >= 2 * factor * _LEAST_CHANNELS:
        if in_flight and in_flight < 2 * factor * _LEAST_IN_FLIGHT:
            break
        factor *= 2
    return factor


def thin(block: Block, dram: BankedDram, factor: int) -> None:
    """Shorten the runs that span many channels. Of shorter ones, keep fewer."""
    streams, burst, offsets = block.streams, dram.burst_bytes, block.demand.offsets
    is_long = streams[:, RUN_BYTES] >= factor * dram.device.interleave_bytes
    streams[:, ADDRESS] = streams[:, ADDRESS] // (factor * burst) * burst
    streams[is_long, RUN_BYTES] = -(-streams[is_long, RUN_BYTES] // factor)
    streams[is_long, AXES + 1 :: 2] = streams[is_long, AXES + 1 :: 2] // (factor * burst) * burst
    for (sort, side), listed in offsets.items():
        stream = 2 * int(np.argmax(block.sort == sort)) + side
        if is_long[stream]:
            offsets[sort, side] = listed // (factor * burst) * burst
        elif len(listed) >= streams[stream, AXES::2].max():
            offsets[sort, side], is_long[stream] = listed[::factor], True
    short = np.flatnonzero(~is_long)
    longest = AXES + 2 * streams[short, AXES::2].argmax(1)
    streams[short, longest] = (streams[short, longest] + factor // 2) // factor
