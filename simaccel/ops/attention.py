"""Attention over (..., heads, positions, features), and rotary position embeddings."""

from __future__ import annotations

import math
from typing import Any

from simaccel.dtypes import DType
from simaccel.errors import expect
from simaccel.graph import Tensor, as_tensor, constant, operator
from simaccel.graph.primitives import Concat
from simaccel.graph.tensor import apply, matmul, matmul_sums
from simaccel.ops.activations import softmax
from simaccel.ops.math import tanh, where, widen
from simaccel.ops.shapes import positions

__all__ = ["attention", "rotary"]


@operator
def attention(
    query: Any,
    key: Any,
    value: Any,
    mask: Any = None,
    *,
    scale: float | None = None,
    causal: bool = False,
    window: int | None = None,
    softcap: float | None = None,
    score_dtype: Any = None,
) -> Tensor:
    """`softmax(query @ key.T * scale + mask) @ value`. Query heads may share fewer key and value heads.

    A bool mask is true where a key counts. With `causal`, the queries are the last positions of the keys, and see
    those up to their own; `window` is how many of those they see. Scores are not rounded but to a `score_dtype`.
    """
    query, key, value = map(as_tensor, (query, key, value))
    expect(min(query.ndim, key.ndim, value.ndim) > 1, f"attention takes matrices, not {query}, {key} and {value}")
    mask = None if mask is None else as_tensor(mask)
    grouped = min(query.ndim, key.ndim) > 2 and key.shape[-3] not in (1, query.shape[-3])
    if grouped:
        groups = key.shape[-3]
        expect(query.shape[-3] % groups == 0, f"the heads of {query} cannot share those of {key}")

        def split(x: Tensor) -> Tensor:
            return x if x.ndim < 3 else x.reshape(*x.shape[:-3], min(groups, x.shape[-3]), -1, *x.shape[-2:])

        query, key, value, mask = split(query), split(key), split(value), None if mask is None else split(mask)
    scores = matmul_sums(query, key.transpose(*range(key.ndim - 2), -1, -2))
    scores = scores * (query.shape[-1] ** -0.5 if scale is None else scale)
    if score_dtype:
        scores = scores.astype(score_dtype)
    if softcap:
        scores = tanh(scores * (1 / softcap)) * softcap
    if mask is not None:
        scores = where(mask, scores, -math.inf) if mask.dtype is DType.BOOL else scores + mask
    if causal or window:
        own = positions(scores.shape, -2).astype(DType.INT32) + (key.shape[-2] - query.shape[-2])
        seen = positions(scores.shape, -1).astype(DType.INT32)
        scores = where((seen <= own) & (seen > own - window) if window else seen <= own, scores, -math.inf)
    weights = softmax(scores, -1)
    result = matmul(weights.astype(value.dtype) if value.dtype.is_float else weights, value)
    return result.reshape(*result.shape[:-4], -1, *result.shape[-2:]) if grouped else result


@operator
def rotary(x: Any, cos: Any, sin: Any, *, interleaved: bool = False) -> Tensor:
    """Rotate pairs of features by angles whose `cos` and `sin` broadcast against (..., pairs).

    A pair is one feature of each half, or two neighbours if `interleaved`. Features beyond the pairs pass unchanged.
    """
    x, cos, sin = map(as_tensor, (x, cos, sin))
    pairs = cos.shape[-1]
    expect(2 * pairs <= x.shape[-1], f"{x} does not have {pairs} pairs of features")
    paired = x[..., : 2 * pairs].reshape(*x.shape[:-1], *((pairs, 2) if interleaved else (2, pairs)))
    signs = constant([-1, 1], x.dtype.accumulator)
    if interleaved:
        partners, cos, sin = paired[..., ::-1], cos[..., None], sin[..., None]
    else:
        partners, cos, sin, signs = paired[..., ::-1, :], cos[..., None, :], sin[..., None, :], signs[:, None]
    turned = (widen(paired) * cos + widen(partners) * sin * signs).astype(x.dtype).reshape(*x.shape[:-1], 2 * pairs)
    return turned if turned.shape == x.shape else apply(Concat(x.ndim - 1), turned, x[..., 2 * pairs :])
