"""What operators ask of their data: refusing bad values at run time, and drawing good ones for inputs not given."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import numpy as np

from simaccel.dtypes import DType
from simaccel.graph import Tensor, constant
from simaccel.graph.primitives import Input, Map, Reduce, Require, Reshape
from simaccel.graph.tensor import apply


def all_true(flags: Tensor) -> Tensor:
    """One bool: whether no element is zero."""
    return _combined("min", flags) if flags.size else constant(True)


def any_true(flags: Tensor) -> Tensor:
    """One bool: whether some element is not zero."""
    return _combined("max", flags) if flags.size else constant(False)


def _combined(reduction: str, flags: Tensor) -> Tensor:
    flags = flags.astype(DType.BOOL)
    return (flags if flags.size == 1 else apply(Reduce(reduction, tuple(range(flags.ndim))), flags)).reshape(())


def require(x: Tensor, holds: Tensor, message: str) -> Tensor:
    """`x`, once every element of `holds` has proved true. Otherwise the run is refused with `message`."""
    return apply(Require(message), x, all_true(holds))


def sample_with(tensor: Tensor, draw: Callable[[np.random.Generator], np.ndarray]) -> None:
    """If `tensor` is an input, reshaped or cast at most, that has no way to be sampled yet, give it this one."""
    while isinstance(tensor.node.primitive, Reshape) or tensor.node.primitive == Map("cast", tensor.dtype):
        tensor = tensor.node.inputs[0]
    source = tensor.node.primitive
    if isinstance(source, Input) and source.sample is None:

        def sample(random: np.random.Generator) -> np.ndarray:
            return np.reshape(draw(random), tensor.shape).astype(tensor.dtype.numpy)

        tensor.node.primitive = dataclasses.replace(source, sample=sample)
