"""Fourier transforms and determinants. Complex numbers have a last axis of (real, imaginary), and real ones of one."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from simaccel.errors import expect
from simaccel.graph import Tensor, as_tensor, constant, lazy_constant, loop
from simaccel.graph.primitives import Window
from simaccel.graph.tensor import apply
from simaccel.ops.assembling import pad
from simaccel.ops.indexing import gather, gather_elements
from simaccel.ops.linear import einsum
from simaccel.ops.math import float_operator, where
from simaccel.ops.reductions import argmax, reduce_sum
from simaccel.ops.shapes import arange, concat, flip, moveaxis

__all__ = ["det", "dft", "stft"]

_DIRECT = 512  # points up to which one product is better than two and a transposition


def _rotations(like: Tensor, rows: int, columns: int, period: int, sign: int) -> Tensor:
    """(rows, from, columns, to): the matrices that turn a complex number by `sign * row * column / period`."""

    def load() -> np.ndarray:
        angle = sign * 2 * np.pi / period * (np.outer(np.arange(rows), np.arange(columns)) % period)
        cos, sin = np.round(np.cos(angle), 15), np.round(np.sin(angle), 15)  # so that zeros are exact
        return np.stack([np.stack([cos, sin], -1), np.stack([-sin, cos], -1)], 1).astype(like.dtype.numpy)

    return lazy_constant((rows, 2, columns, 2), like.dtype, load)


def _transform(x: Tensor, bins: int, sign: int) -> Tensor:
    """The first `bins` of the transform along the last axis but one. Long ones split, after Cooley and Tukey."""
    *batch, points, parts = x.shape
    outer = max(factor for factor in range(1, math.isqrt(points) + 1) if points % factor == 0)
    if points <= _DIRECT or outer == 1:
        return einsum("...na,nakb->...kb", x, _rotations(x, points, bins, points, sign)[:, :parts])
    inner = points // outer
    columns = _transform(moveaxis(x.reshape(*batch, inner, outer, parts), -2, -3), inner, sign)
    turned = reduce_sum(columns[..., None] * moveaxis(_rotations(x, outer, inner, points, sign), 1, 2), -2)
    rows = _transform(moveaxis(turned, -2, -3), outer, sign)
    return moveaxis(rows, -2, -3).reshape(*batch, points, 2)[..., :bins, :]


def _fitted(x: Tensor, points: int) -> Tensor:
    return pad(x[..., :points, :], [0] * (2 * x.ndim - 3) + [max(points - x.shape[-2], 0), 0, 0])


@float_operator
def dft(x: Tensor, length: int | None = None, axis: int = -2, inverse: bool = False, onesided: bool = False) -> Tensor:
    """The discrete Fourier transform, as matrix products. `onesided` means half a spectrum, and a real signal."""
    expect(x.ndim > 1 and x.shape[-1] in (1, 2) and x.axis(axis) < x.ndim - 1, f"{x} has no signal on axis {axis}")
    signal = moveaxis(x, axis, -2)
    if length is None:
        length = 2 * (signal.shape[-2] - 1) if inverse and onesided else signal.shape[-2]
    expect(length > 0, f"a transform cannot have {length} points")
    half = length // 2 + 1
    if inverse and onesided:
        signal = _fitted(signal, half)
        signal = concat([signal, flip(signal[..., 1 : length - half + 1, :], -2) * [1, -1][: x.shape[-1]]], -2)
    result = _transform(_fitted(signal, length), half if onesided and not inverse else length, 1 if inverse else -1)
    if inverse:
        result = (result[..., :1] if onesided else result) / length
    return moveaxis(result, -2, axis)


@float_operator
def stft(x: Tensor, length: int, step: int, window: Any = None, onesided: bool = True) -> Tensor:
    """The `dft` of each frame of `x` (batch, samples, parts), as (batch, frames, bins, 2)."""
    expect(x.ndim == 3, f"{x} is not (batch, samples, parts)")
    frames = moveaxis(apply(Window((1,), (length,), (step,), (1,)), x), -1, -2)
    return dft(frames if window is None else frames * as_tensor(window)[:, None], onesided=onesided)


@float_operator
def det(x: Tensor) -> Tensor:
    """The determinant of the last two axes, by elimination with partial pivoting."""
    expect(x.ndim > 1 and x.shape[-1] == x.shape[-2], f"{x} is not square")
    row = arange(x.shape[-1])[:, None]

    def eliminate(step: Tensor, state: list[Tensor]) -> tuple[list[Tensor], None]:
        matrix, product = state
        column = gather(matrix, step[None], -1)
        best = argmax(where(row >= step, abs(column), -1), -2, keepdims=True)
        pivot, pivot_row = (gather_elements(t, best.broadcast_to(t[..., :1, :].shape), -2) for t in (column, matrix))
        column, matrix = (where(row == best, gather(t, step[None], -2), t) for t in (column, matrix))
        reduced = matrix - where(pivot == 0, 0, column / pivot) * pivot_row
        return [reduced, product * where(best == step, pivot, -pivot)], None

    ones = constant(1, x.dtype).broadcast_to((*x.shape[:-2], 1, 1))
    return (loop(eliminate, [x, ones], limit=x.shape[-1])[1] if x.size else ones)[..., 0, 0]
