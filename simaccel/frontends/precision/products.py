"""Contractions of narrow operands, and the scaling of their sums."""

from __future__ import annotations

import math
import string
from dataclasses import replace

from simaccel.dtypes import DType
from simaccel.frontends.precision.codes import Coded
from simaccel.frontends.precision.scaling import Scaler, combined
from simaccel.graph import Tensor, fold
from simaccel.graph.primitives import Contract, Reduce, Shape
from simaccel.graph.tensor import apply
from simaccel.ops.quantization import onto_result

_FEW_SUMS = 0.25  # for each weight: up to this many sums of groups are cheaper to scale than the weights


def split_axis(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], shape[axis] // size, size, *shape[axis + 1 :])


def split_letter(contraction: Contract, letter: str) -> tuple[Contract, str]:
    """The contraction with a new letter, which counts groups, before a summed one."""
    left, right = contraction.left, contraction.right
    group = next(c for c in string.ascii_letters if c not in left + right)
    return replace(
        contraction, left=left.replace(letter, group + letter), right=right.replace(letter, group + letter)
    ), group


def _float_type(partner: Tensor) -> DType:
    """The type in which integer codes meet a float operand: one that holds both exactly."""
    return partner.dtype if partner.dtype.bits >= 16 else DType.BFLOAT16


def _contract(contraction: Contract, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.is_float != b.dtype.is_float:
        dtype = _float_type(a if a.dtype.is_float else b)
        a, b = a.astype(dtype), b.astype(dtype)
    if DType.FLOAT64 in (a.dtype, b.dtype):
        a, b = a.astype(DType.FLOAT64), b.astype(DType.FLOAT64)
    return apply(contraction, a, b)


def _on_result(scales: Tensor, letters: str, result: str) -> Tensor:
    """An operand's scales on the axes of a result."""
    if scales.size == 1:
        return scales.reshape(())
    moved = onto_result(scales, letters, result)
    if scales.is_constant:
        moved = fold(moved)
        moved.role = scales.role
    return moved


def _grouped(contraction: Contract, a: Coded, b: Coded, group: str) -> Tensor:
    """With few rows it is cheapest to scale the sum of each group. With many, it is to scale the weights."""
    weight, other, letters = (b, a, contraction.right) if a.group_scales is None else (a, b, contraction.left)
    assert weight.group_scales is not None
    extents = contraction.extents(a.codes.shape, b.codes.shape)
    position = next((i for i, c in enumerate(contraction.result) if c in letters), len(contraction.result))
    by_group = replace(contraction, result=contraction.result[:position] + group + contraction.result[position:])
    if contraction.sparsity or math.prod(extents[c] for c in by_group.result) <= _FEW_SUMS * weight.codes.size:
        sums = _contract(by_group, a.codes, b.codes)
        scaled = sums * _on_result(weight.group_scales, letters, by_group.result).broadcast_to(sums.shape).astype(
            sums.dtype
        )
        return apply(Reduce("add", (position,)), scaled).reshape([extents[c] for c in contraction.result])
    dtype = _float_type(other.codes) if weight.group_scales.dtype.is_float else DType.INT8
    scaled = weight.codes.astype(dtype) * weight.group_scales.broadcast_to(weight.codes.shape).astype(dtype)
    return _contract(contraction, *((other.codes, scaled) if weight is b else (scaled, other.codes)))


def multiply(contraction: Contract, a: Coded, b: Coded, group: str, scaler: Scaler) -> Tensor:
    """The float32 result. `group` is the letter that counts groups, if an operand has them."""
    sums = _grouped(contraction, a, b, group) if group else _contract(contraction, a.codes, b.codes)
    operands = ((a.scales, contraction.left), (b.scales, contraction.right))
    scales = [_on_result(scales, letters, contraction.result) for scales, letters in operands if scales is not None]
    if len(scales) == 2:
        scales = [combined(scales[0] * scales[1])]
    return scaler.widen(sums, scales[0] if scales else None)
