"""Rotary position embeddings: the tables of angles that a pass reads."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from simaccel.errors import UnsupportedError, WorkloadError
from simaccel.graph import Tensor, lazy_constant


def _frequencies(rope: Mapping[str, Any], head_size: int) -> np.ndarray:
    plain = float(rope["rope_theta"]) ** -(np.arange(0, head_size, 2) / head_size)
    match rope["rope_type"]:
        case "default":
            return plain
        case "linear":
            return plain / rope["factor"]
        case "llama3":  # slow waves are stretched, fast ones are kept, and those between are blended
            turns = rope["original_max_position_embeddings"] * plain / (2 * np.pi)
            kept = np.interp(turns, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
            return plain * (kept + (1 - kept) / rope["factor"])
    raise UnsupportedError(f"the rope_type {rope['rope_type']!r} can be timed, but its values cannot be computed")


def rotary_tables(rope: Mapping[str, Any], head_size: int, positions: range) -> tuple[Tensor, Tensor]:
    """Cosines and sines, of (positions, pairs)."""

    def table(function: Callable[[np.ndarray], np.ndarray]) -> Tensor:
        def load() -> np.ndarray:
            try:
                frequencies = _frequencies(rope, head_size)
            except (KeyError, TypeError, ValueError) as error:
                raise WorkloadError(f"cannot use the config's rope parameters {dict(rope)}: {error!r}") from None
            return function(np.outer(positions, frequencies)).astype(np.float32)

        return lazy_constant((len(positions), head_size // 2), "float32", load)

    return table(np.cos), table(np.sin)
