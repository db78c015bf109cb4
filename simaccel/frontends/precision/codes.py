"""Narrow forms of tensors. All are symmetric: a value is its code times its scales, with no zero point."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from simaccel.dtypes import DType
from simaccel.elementwise import widen
from simaccel.frontends.precision.spec import LARGEST
from simaccel.graph import Tensor, evaluate, lazy_constant
from simaccel.graph.primitives import Shape

_MULTIPLIER_STEPS = 18  # the largest whole multiple of an int4 code that int8 holds


class Coded(NamedTuple):
    """Stands for `codes * group_scales * scales`, where those that are given broadcast against the codes."""

    codes: Tensor
    scales: Tensor | None = None
    group_scales: Tensor | None = None


def scale_for(largest: np.ndarray | float, dtype: DType) -> np.ndarray:
    """The scale that takes the largest magnitude to the largest code. Its inverse never overflows."""
    scale = np.asarray(largest, np.float32) / np.float32(LARGEST[dtype])
    return np.where(scale > 1e-30, scale, np.float32(1))


def encode(values: np.ndarray, scale: np.ndarray, dtype: DType) -> np.ndarray:
    steps = np.clip(widen(values) / scale, -LARGEST[dtype], LARGEST[dtype])
    if dtype.is_integer:
        steps = np.rint(np.nan_to_num(steps)).astype(np.int8)
    return np.asarray(steps).astype(dtype.numpy, copy=False)


def scales_constant(shape: Shape, dtype: DType, load: Callable[[], np.ndarray]) -> Tensor:
    tensor = lazy_constant(shape, dtype, load)
    tensor.role = "scales"
    return tensor


def group_size(extent: int, most: int) -> int:
    """The largest group that divides an axis. An axis that has only tiny divisors is one group."""
    return next((size for size in range(min(most, extent), most // 8, -1) if extent % size == 0), extent)


def quantise(weight: Tensor, axes: Shape, dtype: DType, groups: tuple[int, DType] | None = None) -> Coded:
    """A constant with one scale for all that lies along `axes`.

    `groups` gives an axis that counts groups, and the type of their scales. Integer ones are small multipliers under
    a float scale that the groups share, so that scaled weights are still int8.
    """

    def shape_without(reduced: Shape) -> Shape:
        return tuple(1 if axis in reduced else extent for axis, extent in enumerate(weight.shape))

    @functools.cache
    def factors() -> list[np.ndarray]:
        """The scales, then the group scales."""
        values = widen(evaluate([weight])[0])
        largest = np.maximum(values.max(axes, keepdims=True, initial=0), -values.min(axes, keepdims=True, initial=0))
        fine = scale_for(largest, dtype)
        if groups is None:
            return [fine, np.ones((), np.float32)]
        if groups[1].is_float:
            smallest = 2.0**-24  # of float16
            return [np.ones((), np.float32), np.maximum(fine, smallest).astype(groups[1].numpy)]
        coarse = scale_for(largest.max(groups[0], keepdims=True) / _MULTIPLIER_STEPS, dtype)
        return [coarse, np.clip(np.ceil(largest / LARGEST[dtype] / coarse), 1, _MULTIPLIER_STEPS).astype(np.int8)]

    def load() -> np.ndarray:
        return encode(evaluate([weight])[0], factors()[0] * widen(factors()[1]), dtype)

    codes = lazy_constant(weight.shape, dtype, load)
    codes.name = weight.name
    if groups is None:
        return Coded(codes, scales_constant(shape_without(axes), DType.FLOAT32, lambda: factors()[0]))
    fine = scales_constant(shape_without(axes), groups[1], lambda: factors()[1])
    if groups[1].is_float:
        return Coded(codes, None, fine)
    return Coded(codes, scales_constant(shape_without((*axes, groups[0])), DType.FLOAT32, lambda: factors()[0]), fine)
