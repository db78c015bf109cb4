"""Seeded values: the same for a name and a seed whatever else is drawn, and made only when they are asked for."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from simaccel.dtypes import DType, as_dtype
from simaccel.graph import Tensor, lazy_constant


def generator(seed: int, name: str) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(name.encode(errors="replace"))])


def any_integers(random: np.random.Generator, shape: Sequence[int], dtype: DType) -> np.ndarray:
    """Integers from the whole range of a type."""
    low, high = dtype.limits
    drawn = random.integers(low, high, shape, dtype.numpy if dtype.bits >= 8 else np.int8, endpoint=True)
    return drawn.astype(dtype.numpy, copy=False)


@dataclass(frozen=True)
class Weights:
    """Makes a model's constants."""

    seed: int = 0

    def random(
        self, name: str, shape: Sequence[int], deviation: float = 0.1, mean: float = 0.0, dtype: Any = "float32"
    ) -> Tensor:
        """Floats with this mean and standard deviation, or integers from the whole range of their type."""
        dtype = as_dtype(dtype)

        def load() -> np.ndarray:
            random = generator(self.seed, name)
            if not dtype.is_float:
                return any_integers(random, shape, dtype)
            # Uniform values are several times quicker to draw than normal ones.
            width = deviation * math.sqrt(12)
            values = random.random(tuple(shape), np.float32)
            values *= width
            values += mean - width / 2
            return values.astype(dtype.numpy, copy=False)

        tensor = lazy_constant(shape, dtype, load)
        tensor.name = name
        return tensor

    def matrix(self, name: str, shape: Sequence[int], fan_in: float, dtype: Any = "float32") -> Tensor:
        """Weights that keep the variance of their input, where each output sums `fan_in` products."""
        return self.random(name, shape, fan_in**-0.5, dtype=dtype)
