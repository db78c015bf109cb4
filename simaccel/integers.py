"""The integer arithmetic of tiles, layouts and sparsity."""

import re
from collections.abc import Sequence


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def sparsity_ratio(text: str) -> tuple[int, int] | None:
    """What `N:M` says, if N is from 1 to under M."""
    match = re.fullmatch(r"\s*([0-9]{1,3})\s*:\s*([0-9]{1,3})\s*", text)
    return (int(match[1]), int(match[2])) if match and 0 < int(match[1]) < int(match[2]) else None


def row_major(shape: Sequence[int]) -> list[int]:
    """The strides of a dense array, in elements."""
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return strides
