"""What onnxruntime's optimiser makes of several standard operators, taken apart again for our own compiler to fuse."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from simaccel import ops
from simaccel.errors import UnsupportedError
from simaccel.frontends.onnx.operators import layers
from simaccel.frontends.onnx.registry import CONTRIB, OnnxNode, bindings, onnx_operator
from simaccel.graph import Tensor
from simaccel.graph.tensor import matmul_sums
from simaccel.ops.math import widen

# The parameters of each activation, in the order that a FusedConv lists them.
_PARAMETERS = {"LeakyRelu": ("alpha",), "HardSigmoid": ("alpha", "beta"), "Clip": ("min", "max")}


def _activated(x: Tensor, op_type: str, parameters: dict[str, float]) -> Tensor:
    if not op_type:
        return x
    if ("", op_type) not in bindings():
        raise UnsupportedError(f"the activation {op_type!r} is not supported")
    return bindings()["", op_type].function(x, **parameters)


@onnx_operator("FusedConv", domain=CONTRIB)
def fused_conv(
    *inputs: Tensor, activation: str = "", activation_params: Sequence[float] = (), **attributes: Any
) -> Tensor:
    total = sum(inputs[3:], layers.conv(*inputs[:3], **attributes))
    return _activated(total, activation, dict(zip(_PARAMETERS.get(activation, ()), activation_params)))


@onnx_operator("FusedGemm", domain=CONTRIB)
def fused_gemm(*inputs: Tensor, activation: str = "", **attributes: Any) -> Tensor:
    own = [name for name in attributes if name.startswith("activation_")]
    parameters = {name.removeprefix("activation_"): attributes.pop(name) for name in own}
    return _activated(layers.gemm(*inputs, **attributes), activation, parameters)


@onnx_operator("FusedMatMul", domain=CONTRIB)
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def arranged(x: Tensor, rows_lead: int, transposed: int) -> Tensor:
        x = ops.moveaxis(x, 0, -2) if rows_lead else x
        return ops.moveaxis(x, -1, -2) if transposed and x.ndim > 1 else x

    total = matmul_sums(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB))
    return (total if alpha == 1 else total * alpha).astype(a.dtype)


@onnx_operator("Gelu", "BiasGelu", "FastGelu", domain=CONTRIB)
def gelu(x: Tensor, bias: Tensor | None = None, *, node: OnnxNode) -> Tensor:
    return ops.gelu(x if bias is None else x + bias, approximate=node.op_type == "FastGelu")


@onnx_operator("QuickGelu", domain=CONTRIB)
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return ops.silu(x) if alpha == 1 else x * ops.sigmoid(x * alpha)


def _sum(*terms: Tensor | None) -> Tensor:
    first, *others = (widen(term) for term in terms if term is not None)
    return sum(others, first)


@onnx_operator("SkipLayerNormalization", domain=CONTRIB)
def skip_layer_normalization(
    x: Tensor, skip: Tensor, scale: Tensor, shift: Any = None, bias: Any = None, *, epsilon: float = 1e-12
) -> list[Tensor | None]:
    total = _sum(x, bias, skip)
    return [ops.layer_norm(total, scale, shift, -1, epsilon).astype(x.dtype), None, None, total.astype(x.dtype)]


@onnx_operator("SkipSimplifiedLayerNormalization", domain=CONTRIB)
def skip_rms_normalization(
    x: Tensor, skip: Tensor, scale: Tensor, bias: Any = None, *, epsilon: float = 1e-12
) -> list[Tensor | None]:
    total = _sum(x, bias, skip)
    return [ops.rms_norm(total, scale, -1, epsilon).astype(x.dtype), None, None, total.astype(x.dtype)]
