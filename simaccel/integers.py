"""The integer arithmetic of tiles and layouts."""

from collections.abc import Sequence


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def row_major(shape: Sequence[int]) -> list[int]:
    """The strides of a dense array, in elements."""
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return strides
