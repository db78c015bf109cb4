"""Lays a constant out tile by tile, in the order in which the loops read them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from simaccel.compiler.plan import Plan, Tile, Tiling
from simaccel.hardware import Hardware
from simaccel.hardware.dram import BankedDram
from simaccel.integers import ceil_div, row_major


class Packing(NamedTuple):
    steps: dict[int, int]  # by axis, the elements from one tile to the next
    shape: tuple[int, ...]
    data: Callable[[], np.ndarray]


def pack(home: Tile, plan: Plan, tiling: Tiling, hardware: Hardware) -> Packing:
    assert home.value is not None and home.value.data is not None
    own = [plan.numbers[axis] for axis in home.value.axes]
    between, within = [axis for axis in tiling.order if axis in home.axes], [dim.terms[0][0] for dim in home.dims]
    extents, sizes = ([table[axis] for axis in own] for table in (plan.extents, tiling.sizes))
    data = functools.partial(_cut, home.value.data, extents, sizes, [own.index(axis) for axis in between + within])
    shape = (*(ceil_div(plan.extents[axis], tiling.sizes[axis]) for axis in between), *home.shape(tiling.sizes))
    steps = row_major(shape)
    outer = max((place + 1 for place, axis in enumerate(between) if tiling.splits[axis] > 1), default=0)
    share, is_copied = math.prod(shape[outer:]), any(tile.copy_of for tile in plan.owners)
    if outer and not is_copied and (gap := _gap(hardware, share * home.dtype.bits) // home.dtype.bits):
        shape, data = (math.prod(shape[:outer]), share + gap), functools.partial(_spaced, data, share, gap)
        steps = [*(step // share * (share + gap) for step in steps[:outer]), *steps[outer:]]
    return Packing(dict(zip(between, steps)), shape, data)


def _gap(hardware: Hardware, bits: int) -> int:
    """The bits to leave after each core's tiles, where cores that read in step would fight over the same banks."""
    dram = hardware.dram
    stripe = 8 * dram.stripe_bytes if isinstance(dram, BankedDram) and not dram.hashed else 0
    return stripe if stripe and bits % (2 * stripe) == 0 else 0


def _spaced(data: Callable[[], np.ndarray], share: int, gap: int) -> np.ndarray:
    shares = data().reshape(-1, share)
    return np.hstack([shares, np.zeros((len(shares), gap), shares.dtype)])


def _cut(
    data: Callable[[], np.ndarray], extents: Sequence[int], sizes: Sequence[int], order: Sequence[int]
) -> np.ndarray:
    """An array cut into tiles of `sizes`, each contiguous. `order` lists its tile counts, then its tile's axes."""
    array = data().reshape(extents)
    if any(extent % size for extent, size in zip(extents, sizes)):
        padded = np.zeros([extent + -extent % size for extent, size in zip(extents, sizes)], array.dtype)
        padded[tuple(map(slice, extents))] = array
        array = padded
    cut = array.reshape([n for extent, size in zip(array.shape, sizes) for n in (extent // size, size)])
    return cut.transpose([2 * axis + (position >= len(sizes)) for position, axis in enumerate(order)]).copy()
