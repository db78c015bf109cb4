"""What it costs chips to combine their results over the links between them. No compute overlaps it."""

from __future__ import annotations

import math
from typing import NamedTuple

from simaccel.hardware.schema import Links
from simaccel.integers import ceil_div


class Collective(NamedTuple):
    cycles: int
    bytes_sent: int  # by each chip


def all_gather(links: Links, chips: int, share: int) -> Collective:
    """Every chip gets every other's `share` bytes: passed on round a ring, or sent straight through a switch."""
    sent = (chips - 1) * share
    hops = chips - 1 if links.topology == "ring" else 1
    return Collective(math.ceil(hops * links.latency + sent / links.bandwidth), sent)


def all_reduce(links: Links, chips: int, size: int) -> Collective:
    """A reduce-scatter, which moves what an all-gather does, and then an all-gather."""
    half = all_gather(links, chips, ceil_div(size, chips))
    return Collective(2 * half.cycles, 2 * half.bytes_sent)
