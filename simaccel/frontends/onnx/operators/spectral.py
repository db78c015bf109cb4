"""Fourier transforms and determinants."""

from __future__ import annotations

from typing import Any

from simaccel import ops
from simaccel.dtypes import DType
from simaccel.errors import UnsupportedError
from simaccel.frontends.onnx.registry import OnnxNode, known, onnx_operator
from simaccel.graph import Tensor


@onnx_operator("DFT")
def dft(
    x: Tensor, length: Tensor | None = None, axis: Any = None, *, inverse: int = 0, onesided: int = 0, node: OnnxNode
) -> Tensor:
    if inverse and not onesided and x.dtype is DType.FLOAT32:
        # The standard's cases expect one FFT library's rounding errors, at a tolerance below those errors.
        raise UnsupportedError("a two-sided inverse cannot meet the standard's float32 tolerance; use float64")
    axis = (1 if node.opset < 20 else -2) if axis is None else known(axis).item()
    return ops.dft(x, None if length is None else known(length).item(), axis, bool(inverse), bool(onesided))


@onnx_operator("STFT")
def stft(
    x: Tensor, step: Tensor, window: Tensor | None = None, length: Tensor | None = None, *, onesided: int = 1
) -> Tensor:
    x = x[..., None] if x.ndim == 2 else x  # as PyTorch exports a real signal
    points = window.size if window is not None else x.shape[-2] if length is None else known(length).item()
    return ops.stft(x, points, known(step).item(), window, bool(onesided))


@onnx_operator("Det")
def det(x: Tensor) -> Tensor:
    return ops.det(x)
