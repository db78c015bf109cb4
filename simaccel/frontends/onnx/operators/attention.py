"""Attention in its common forms, which the compiler fuses. The standard's function body stores every score."""

from __future__ import annotations

import math
from typing import Any

from simaccel import ops
from simaccel.dtypes import DType
from simaccel.errors import expect
from simaccel.frontends.onnx.registry import OnnxNode, onnx_operator
from simaccel.frontends.onnx.types import onnx_dtype
from simaccel.graph import Tensor


def _heads(x: Tensor, count: int) -> Tensor:
    """As (batch, heads, positions, features)."""
    if x.ndim == 4:
        return x
    expect(x.ndim == 3 and count > 0 and x.shape[2] % count == 0, f"{x} does not have {count} heads")
    return x.reshape(*x.shape[:2], count, x.shape[2] // count).transpose(0, 2, 1, 3)


@onnx_operator("Attention")
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    is_causal: int = 0,
    softcap: float = 0.0,
    softmax_precision: int = 1,
    qk_matmul_output_mode: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    node: OnnxNode,
) -> Any:
    queries, new_keys = _heads(query, q_num_heads), _heads(key, kv_num_heads)
    keys, values = (
        new if past is None else ops.concat([past, new], 2)
        for past, new in ((past_key, new_keys), (past_value, _heads(value, kv_num_heads)))
    )
    if is_causal:  # the standard counts positions from the first new key, and we from the last
        is_common = mask is None and queries.shape[2] == new_keys.shape[2]
    else:
        is_common = left_window_size < 0 and (mask is None or mask.shape[-1:] == keys.shape[2:3])
    wants_more = any(node.outputs[3:]) or lengths is not None or right_window_size != -1 or left_window_size < -1
    if wants_more or not is_common or onnx_dtype(softmax_precision) is DType.FLOAT64:
        return NotImplemented
    result = ops.attention(
        queries,
        keys,
        values,
        mask,
        scale=scale,
        causal=bool(is_causal),
        window=left_window_size + 1,
        softcap=max(softcap, 0),
        score_dtype=query.dtype,
    ).astype(query.dtype)
    if mask is not None:  # a query that sees no key gives zeros
        most = ops.reduce_max(mask, -1, keepdims=True)
        result = ops.where(most if mask.dtype is DType.BOOL else most != -math.inf, result, 0)
    if query.ndim == 3:
        result = result.transpose(0, 2, 1, 3).reshape(*query.shape[:2], q_num_heads * values.shape[3])
    return result, keys, values
