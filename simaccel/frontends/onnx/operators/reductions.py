"""Reductions, and their running and arg forms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from simaccel import ops
from simaccel.dtypes import DType
from simaccel.frontends.onnx.registry import OnnxNode, integers, onnx_operator
from simaccel.graph import Tensor, elementwise
from simaccel.ops.math import widen
from simaccel.ops.reductions import axes_of


def _mean(x: Tensor, axes: Any, keep: bool) -> Tensor:
    return elementwise("div", ops.reduce_sum(x, axes, keep), math.prod(x.shape[axis] for axis in axes_of(x, axes)))


def _real(x: Tensor) -> Tensor:
    return x if x.dtype.is_float else x.astype(DType.FLOAT64)


_REDUCTIONS: dict[str, Callable[[Tensor, Any, bool], Tensor]] = {
    "ReduceSum": ops.reduce_sum,
    "ReduceProd": ops.reduce_prod,
    "ReduceMax": ops.reduce_max,
    "ReduceMin": ops.reduce_min,
    "ReduceMean": _mean,
    "ReduceL1": lambda x, *how: ops.reduce_sum(abs(x), *how),
    "ReduceL2": lambda x, *how: ops.sqrt(_real(ops.reduce_sum(x * x, *how))),
    "ReduceSumSquare": lambda x, *how: ops.reduce_sum(x * x, *how),
    "ReduceLogSum": lambda x, *how: ops.log(_real(ops.reduce_sum(x, *how))),
    "ReduceLogSumExp": lambda x, *how: ops.logsumexp(_real(x), *how),
}


@onnx_operator(*_REDUCTIONS)
def reduce(x: Tensor, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0, node: OnnxNode) -> Tensor:
    axes = integers(axes) or (() if noop_with_empty_axes else None)
    return _REDUCTIONS[node.op_type](widen(x) if x.dtype.is_float else x, axes, bool(keepdims)).astype(x.dtype)


@onnx_operator("ArgMax", "ArgMin")
def arg_reduce(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0, node: OnnxNode) -> Tensor:
    function = ops.argmax if node.op_type == "ArgMax" else ops.argmin
    return function(x, axis, bool(keepdims), last=bool(select_last_index))


@onnx_operator("CumSum", "CumProd")
def running(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0, node: OnnxNode) -> Tensor:
    function = ops.cumsum if node.op_type == "CumSum" else ops.cumprod
    return function(x, *integers(axis), exclusive=bool(exclusive), reverse=bool(reverse)).astype(x.dtype)
