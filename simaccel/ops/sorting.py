"""Sorting."""

from __future__ import annotations

from typing import Any

from simaccel.dtypes import DType
from simaccel.elementwise import identity
from simaccel.errors import expect
from simaccel.graph import Tensor, as_tensor, constant, loop, operator
from simaccel.ops.assembling import pad
from simaccel.ops.indexing import dynamic_update, gather_elements, scatter_elements
from simaccel.ops.math import bitcast, where, widen
from simaccel.ops.reductions import cumsum, reduce_max, reduce_min, reduce_sum
from simaccel.ops.shapes import arange, concat, moveaxis, positions

__all__ = ["top_k"]

_MOST_SELECTED = 32  # beyond this many, a pass for each bit of a key costs less than one for each element
_LEAST_GROUP = 8
_DIGIT_BITS = 4


@operator
def top_k(x: Any, k: int, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest along `axis`, in order, and their indices. Ties go to the first; NaN is largest."""
    x = as_tensor(x)
    rows = moveaxis(x, axis, -1)
    expect(0 <= k <= rows.shape[-1], f"cannot take the top {k} along axis {axis} of {x}")
    found = _select_by_groups(rows, k, largest) if k and x.size else constant(0).broadcast_to((*rows.shape[:-1], k))
    indices = moveaxis(found.astype(DType.INT64), -1, axis)
    return gather_elements(x, indices, axis), indices


def _integer_keys(x: Tensor, largest: bool) -> Tensor:
    """Integers, so that every two compare. The best value has the largest."""
    keys = widen(x)
    if keys.dtype.is_float:
        magnitude = bitcast(abs(keys), f"int{keys.dtype.bits}")
        keys = where(keys < 0, -magnitude, magnitude)
    return keys if largest else ~keys


def _unsigned(keys: Tensor) -> Tensor:
    """In the same order."""
    unsigned = DType(f"uint{keys.dtype.bits}")
    return keys.astype(unsigned) ^ constant((keys.dtype.kind == "i") << (unsigned.bits - 1), unsigned)


def _positions(keys: Tensor) -> Tensor:
    return positions(keys.shape, -1).astype(DType.INT32)


def _select_by_groups(rows: Tensor, k: int, largest: bool) -> Tensor:
    """The best `k` lie in the `k` groups with the best maxima, so a long row takes just one pass."""
    *batch, count = rows.shape
    size = 1 << (count // k).bit_length() // 2
    if k == 1 or size < _LEAST_GROUP:
        return _select(_integer_keys(rows, largest), _positions(rows), k)

    def keys_of(members: Tensor, index: Tensor) -> Tensor:
        keys = _integer_keys(members, largest)
        return where(index < count, keys, identity("max", keys.dtype)) if count % size else keys

    padded = pad(rows, [0, 0] * len(batch) + [0, -count % size], constant(1, rows.dtype))
    groups = padded.reshape(*batch, -1, size)
    maxima = reduce_max(keys_of(padded, _positions(padded)).reshape(groups.shape), -1)
    chosen = (_places_of_best(maxima, k) if k > _MOST_SELECTED else _select(maxima, _positions(maxima), k))[..., None]
    candidates = gather_elements(groups, chosen.broadcast_to((*batch, k, size)), -2).reshape(*batch, -1)
    index = (chosen * size + _positions(groups)).reshape(*batch, -1)
    return _select(keys_of(candidates, index), index, k)


def _select(keys: Tensor, index: Tensor, k: int) -> Tensor:
    """The `index` of the best `k`. Finds each in turn, as the best of those that come after the one before."""
    if k > _MOST_SELECTED:
        if k < keys.shape[-1]:
            places = _places_of_best(keys, k)
            keys, index = (gather_elements(x.broadcast_to(keys.shape), places, -1) for x in (keys, index))
        return _sort(keys, index)

    def best(among: Tensor, eligible: Tensor | None = None) -> list[Tensor]:
        key = reduce_max(among, -1, keepdims=True)
        ties = keys == key if eligible is None else eligible & (keys == key)
        return [key, reduce_min(where(ties, index, identity("min", index.dtype)), -1, keepdims=True)]

    def after(key: Tensor, position: Tensor) -> list[Tensor]:
        eligible = (keys < key) | ((keys == key) & (index > position))
        return best(where(eligible, keys, constant(identity("max", keys.dtype), keys.dtype)), eligible)

    def one_round(done: Tensor, state: list[Tensor]) -> tuple[list[Tensor], None]:
        key, position = after(*state[:2])
        return [key, position, dynamic_update(state[2], position, done + 1, -1)], None

    first = best(keys)
    if k <= 2:
        return concat([first[1], after(*first)[1]][:k], -1)
    return loop(one_round, [*first, first[1].broadcast_to((*keys.shape[:-1], k))], limit=k - 1)[2]


def _places_of_best(keys: Tensor, k: int) -> Tensor:
    """Where the best `k` are, from first to last. The worst key among them is found a bit at a time."""
    keys = _unsigned(keys)
    batch, bits = keys.shape[:-1], keys.dtype.bits

    def count(marks: Tensor) -> Tensor:
        return reduce_sum(marks.astype(DType.INT32), -1, keepdims=True)

    def one_bit(done: Tensor, state: list[Tensor]) -> tuple[list[Tensor], None]:
        raised = state[0] | (constant(1 << bits - 1, keys.dtype) >> done.astype(keys.dtype))
        return [where(count(keys >= raised) >= k, raised, state[0])], None

    (worst,) = loop(one_bit, [constant(0, keys.dtype).broadcast_to((*batch, 1))], limit=bits)
    better, ties = keys > worst, keys == worst
    chosen = better | (ties & (cumsum(ties.astype(DType.INT32), -1) <= k - count(better)))
    targets = where(chosen, cumsum(chosen.astype(DType.INT32), -1) - 1, k)
    room = constant(0, DType.INT32).broadcast_to((*batch, k + 1))
    return scatter_elements(room, targets, _positions(keys), -1)[..., :k]


def _sort(keys: Tensor, index: Tensor) -> Tensor:
    """All of `index`, best key first, by a stable radix sort."""
    ascending = _unsigned(~keys)
    unsigned, digits = ascending.dtype, 1 << _DIGIT_BITS

    def one_digit(place: Tensor, state: list[Tensor]) -> tuple[list[Tensor], None]:
        digit = (state[0] >> (place * _DIGIT_BITS).astype(unsigned)) & (digits - 1)
        marks = (digit[..., None, :] == arange(digits, dtype=unsigned)[:, None]).astype(DType.INT32)
        counted = cumsum(marks.reshape(*keys.shape[:-1], -1)).reshape(marks.shape)
        targets = reduce_sum(counted * marks, -2) - 1
        return [scatter_elements(tensor, targets, tensor, -1) for tensor in state], None

    return loop(one_digit, [ascending, index.broadcast_to(keys.shape)], limit=unsigned.bits // _DIGIT_BITS)[1]
