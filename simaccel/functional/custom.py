"""Compiles the row kernel of an added unit, and gives it the signature of a step."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core.errors import NumbaError
from numba.extending import is_jitted

from simaccel.compiling import announce
from simaccel.dtypes import DType
from simaccel.errors import ConfigError
from simaccel.functional.native import address_of, at
from simaccel.functional.numbers import working


@functools.cache
def _rows_of(dtypes: tuple[DType, ...]) -> Any:
    """A function that gives one row of each source, as a tuple of arrays."""
    if not dtypes:
        return numba.njit(lambda sources, first, cols: ())
    earlier, number, element, size = _rows_of(dtypes[:-1]), len(dtypes) - 1, dtypes[-1].numpy, dtypes[-1].bytes(1)

    def rows(sources: Any, first: int, cols: int) -> Any:
        row = numba.carray(at(sources[number] + first * size, element), cols)
        return earlier(sources, first, cols) + (row,)  # noqa: RUF005

    return numba.njit(rows)


@functools.cache
def row_kernel(function: Callable[..., None], inputs: tuple[DType, ...], target: DType) -> int:
    """The address of a step that calls `function(*input_rows, target_row, parameters)` on each row.

    It is compiled in each process: a cache could not see all that a user's function depends on.
    """
    inputs, target = tuple(map(working, inputs)), working(target)
    compiled: Any = function if is_jitted(function) else numba.njit(boundscheck=True, error_model="numpy")(function)
    input_rows, element, size = _rows_of(inputs), target.numpy, target.bytes(1)

    def step(rows: int, cols: int, out: int, sources: int, detail: int) -> None:
        parameters = numba.carray(at(detail + 8, np.float64), int(at(detail, np.float64)[0]))
        for first in range(0, rows * cols, cols):
            result = numba.carray(at(out + first * size, element), cols)
            result.view(np.uint8)[:] = 0xFF  # what the kernel does not write stays poisoned
            compiled(*input_rows(at(sources, np.int64), first, cols), result, parameters)

    announce(True)
    try:
        return address_of(numba.njit(step), 5)
    except (NumbaError, TypeError) as error:
        rows = ", ".join(f"{dtype} row" for dtype in (*inputs, target))
        raise ConfigError(f"Numba cannot compile {function.__name__}({rows}, parameters): {error}") from None
    finally:
        announce(False)
