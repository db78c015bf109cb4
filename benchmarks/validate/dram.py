"""DMA streams on banked DRAM, against DRAMsim3. The unit is nanoseconds."""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from benchmarks.validate.cases import Case
from simaccel.hardware.dram import BankedDram
from simaccel.timing.dram import BankedMemory

MEASURED, PART = "ns", "family"


@functools.cache
def _dram(device: str) -> BankedDram:
    return BankedDram(device=device)


def payload(case: Case) -> int:
    return sum(stream["run_bytes"] * math.prod(count for count, _ in stream["dims"]) for stream in case["streams"])


def predict(case: Case) -> float:
    """Each stream has its own cap, which no config can say, so this drives the memory as the DMA queues do."""
    dram, streams = _dram(case["device"]), case["streams"]
    caps = [stream["max_outstanding"] for stream in streams]
    memory = BankedMemory(dram, 1e9 / dram.device.clock_ns, caps, ports=range(len(streams)))
    for lane, stream in enumerate(streams):
        descriptor = [
            stream["op"] == "write",
            stream["base"],
            stream["run_bytes"],
            0,
            *itertools.chain(*stream["dims"]),
        ]
        memory.start(lane, 0, np.array([descriptor], np.int64), 0)
    return max(memory.advance(2**62)[2] for _ in streams) * dram.device.clock_ns
