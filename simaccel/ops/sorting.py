"""Sorting."""

from __future__ import annotations

from typing import Any

from simaccel.dtypes import DType
from simaccel.elementwise import identity
from simaccel.graph import Tensor, as_tensor, constant, loop, operator
from simaccel.graph.primitives import expect
from simaccel.ops.assembling import pad
from simaccel.ops.indexing import dynamic_update, gather_elements, scatter_elements
from simaccel.ops.math import bitcast, where, widen
from simaccel.ops.reductions import cumsum, reduce_max, reduce_min, reduce_sum
from simaccel.ops.shapes import arange, concat, moveaxis, positions

__all__ = ["top_k"]

_MOST_SELECTED = 256  # beyond this many, sorting costs less than a pass for each
_LEAST_GROUP = 8
_DIGIT_BITS = 4


@operator
def top_k(x: Any, k: int, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest along `axis`, in order, and their indices. Ties go to the first; NaN is largest."""
    x = as_tensor(x)
    rows = moveaxis(x, axis, -1)
    expect(0 <= k <= rows.shape[-1], f"cannot take the top {k} along axis {axis} of {x}")
    keys = _integer_keys(rows) if largest else ~_integer_keys(rows)
    found = _select_by_groups(keys, k) if k and x.size else constant(0).broadcast_to((*rows.shape[:-1], k))
    indices = moveaxis(found.astype(DType.INT64), -1, axis)
    return gather_elements(x, indices, axis), indices


def _integer_keys(x: Tensor) -> Tensor:
    """Integers in the order of the values, so that every two compare."""
    x = widen(x)
    if not x.dtype.is_float:
        return x
    magnitude = bitcast(abs(x), f"int{x.dtype.bits}")
    return where(x < 0, -magnitude, magnitude)


def _positions(keys: Tensor) -> Tensor:
    return positions(keys.shape, -1).astype(DType.INT32)


def _select_by_groups(keys: Tensor, k: int) -> Tensor:
    """The best `k` lie in the `k` groups with the best maxima, so a long row takes just one pass."""
    *batch, count = keys.shape
    size = 1 << (count // k).bit_length() // 2
    if k == 1 or size < _LEAST_GROUP:
        return _select(keys, _positions(keys), k)
    padded = pad(keys, [0, 0] * len(batch) + [0, -count % size], identity("max", keys.dtype))
    groups = padded.reshape(*batch, -1, size)
    maxima = reduce_max(groups, -1)
    chosen = _select(maxima, _positions(maxima), k)
    if k > _MOST_SELECTED:  # sorting breaks ties by place, so the groups must keep their order
        chosen = _sort(~chosen, chosen)
    chosen = chosen[..., None]
    candidates = gather_elements(groups, chosen.broadcast_to((*batch, k, size)), -2)
    return _select(candidates.reshape(*batch, -1), (chosen * size + _positions(groups)).reshape(*batch, -1), k)


def _select(keys: Tensor, index: Tensor, k: int) -> Tensor:
    """The `index` of the best `k`. Finds each in turn, as the best of those that come after the one before."""
    if k > _MOST_SELECTED:
        return _sort(keys, index)[..., :k]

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


def _sort(keys: Tensor, index: Tensor) -> Tensor:
    """All of `index`, best key first, by a stable radix sort."""
    unsigned, digits = DType(f"uint{keys.dtype.bits}"), 1 << _DIGIT_BITS
    ascending = (~keys).astype(unsigned) ^ constant((keys.dtype.kind == "i") << (unsigned.bits - 1), unsigned)

    def one_digit(place: Tensor, state: list[Tensor]) -> tuple[list[Tensor], None]:
        digit = (state[0] >> (place * _DIGIT_BITS).astype(unsigned)) & (digits - 1)
        marks = (digit[..., None, :] == arange(digits, dtype=unsigned)[:, None]).astype(DType.INT32)
        counted = cumsum(marks.reshape(*keys.shape[:-1], -1)).reshape(marks.shape)
        targets = reduce_sum(counted * marks, -2) - 1
        return [scatter_elements(tensor, targets, tensor, -1) for tensor in state], None

    return loop(one_digit, [ascending, index.broadcast_to(keys.shape)], limit=unsigned.bits // _DIGIT_BITS)[1]
