"""Sorting."""

from __future__ import annotations

from typing import Any

from simaccel.dtypes import DType
from simaccel.elementwise import identity
from simaccel.graph import Tensor, as_tensor, constant, elementwise, loop, operator
from simaccel.graph.primitives import Map, Pad, Reduce, expect
from simaccel.graph.tensor import apply
from simaccel.ops.indexing import dynamic_update, gather_elements
from simaccel.ops.shapes import concat, flip, moveaxis, positions, stack

__all__ = ["top_k"]

_UNROLLED = 8  # selections that are worth a layer each
_SELECTED = 128  # beyond this many, a sorting network makes fewer passes than selection does


@operator
def top_k(x: Any, k: int, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest along `axis`, in order, and their indices. Ties go to the first; NaN is largest."""
    x = as_tensor(x)
    rows = moveaxis(x, axis, -1)
    expect(0 <= k <= rows.shape[-1], f"cannot take the top {k} along axis {axis} of {x}")
    keys = _integer_keys(rows) if largest else ~_integer_keys(rows)
    if k and x.size:
        found = (_select if k <= _SELECTED else _sort)(keys, k)
    else:
        found = constant(0).broadcast_to((*rows.shape[:-1], k))
    indices = moveaxis(found.astype(DType.INT64), -1, axis)
    return gather_elements(x, indices, axis), indices


def _integer_keys(x: Tensor) -> Tensor:
    """Integers in the order of the values, so that every two compare."""
    x = x.astype(x.dtype.accumulator)
    if not x.dtype.is_float:
        return x
    magnitude = apply(Map("bitcast", DType(f"int{x.dtype.bits}")), abs(x))
    return elementwise("where", x < 0, -magnitude, magnitude)


def _precedes(key: Tensor, index: Tensor, other_key: Tensor, other_index: Tensor) -> Tensor:
    return (key > other_key) | ((key == other_key) & (index < other_index))


def _select(keys: Tensor, k: int) -> Tensor:
    """Finds each in turn: the best of those that come after the one before."""
    last_axis, index = (keys.ndim - 1,), positions(keys.shape, -1).astype(DType.INT32)

    def best(eligible: Tensor | None) -> list[Tensor]:
        lowest = constant(identity("max", keys.dtype), keys.dtype)
        key = apply(
            Reduce("max", last_axis), keys if eligible is None else elementwise("where", eligible, keys, lowest)
        )
        ties = keys == key if eligible is None else eligible & (keys == key)
        return [key, apply(Reduce("min", last_axis), elementwise("where", ties, index, keys.shape[-1]))]

    def after(key: Tensor, position: Tensor) -> list[Tensor]:
        return best(_precedes(key, position, keys, index))

    chosen = [best(None)]
    if k <= _UNROLLED:
        while len(chosen) < k:
            chosen.append(after(*chosen[-1]))
        return concat([position for _, position in chosen], -1)

    def one_round(done: Tensor, state: list[Tensor]) -> tuple[list[Tensor], None]:
        key, position = after(*state[:2])
        return [key, position, dynamic_update(state[2], position, done + 1, -1)], None

    return loop(one_round, [*chosen[0], chosen[0][1].broadcast_to((*keys.shape[:-1], k))], limit=k - 1)[2]


def _sort(keys: Tensor, k: int) -> Tensor:
    """A bitonic network that sorts runs of at least `k`, then keeps the better half of every two runs."""
    *batch, count = keys.shape
    width = 1 << (count - 1).bit_length()
    widths = ((0, 0),) * len(batch) + ((0, width - count),)
    keys = apply(Pad(widths, identity("max", keys.dtype)), keys)
    pair = [keys, positions(keys.shape, -1).astype(DType.INT32).broadcast_to(keys.shape)]
    run = 1
    while run < pair[0].shape[-1]:
        halve = run >= k
        pair = _exchange(pair, run, mirrored=True, halve=halve)
        for shift in range(1, run.bit_length()):
            pair = _exchange(pair, run >> shift)
        run *= 1 if halve else 2
    return pair[1][..., :k]


def _exchange(pair: list[Tensor], distance: int, mirrored: bool = False, halve: bool = False) -> list[Tensor]:
    """Compares the halves of every block of twice `distance`, and puts the better of each two elements first."""
    batch = pair[0].shape[:-1]
    blocks = [tensor.reshape(*batch, -1, 2, distance) for tensor in pair]
    left = [block[..., 0, :] for block in blocks]
    right = [flip(block[..., 1, :], -1) if mirrored else block[..., 1, :] for block in blocks]
    ordered = _precedes(*left, *right)
    halves = [[elementwise("where", ordered, a, b), elementwise("where", ordered, b, a)] for a, b in zip(left, right)]
    return [(both[0] if halve else stack(both, -2)).reshape(*batch, -1) for both in halves]
