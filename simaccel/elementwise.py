"""The elementwise operations and reductions that graphs and the vector unit share, with their NumPy meaning.

The arguments of an operation have one type, except the condition of `where`. Narrow types compute in their
accumulator type, and every result is rounded or wrapped to its own type, so fusing operations changes no value.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from simaccel.dtypes import DType


class Operation(NamedTuple):
    arity: int
    meaning: Callable[..., np.ndarray]
    kinds: str  # the kinds of element that it takes
    rate_class: str  # what a vector unit's rates call it: "alu", "divide" or "special"
    gives_bool: bool = False


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Integers round towards zero, and give zero for a zero divisor."""
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A negative power of an integer rounds towards zero."""
    if a.dtype.kind == "f":
        return np.power(a, b)
    return np.where(b < 0, np.where(np.abs(a) == 1, np.power(a, b & 1), 0), np.power(a, np.maximum(b, 0)))


def _erf(x: np.ndarray) -> np.ndarray:
    return np.fromiter(map(math.erf, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)


_SPECIAL: dict[str, Callable[..., np.ndarray]] = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "erf": _erf,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
}

OPERATIONS: dict[str, Operation] = {
    # `cast` takes floats to integers towards zero and wraps integers; both conversions are completed by `apply`.
    "cast": Operation(1, np.asarray, "biuf", "alu"),
    "bitcast": Operation(1, np.asarray, "biuf", "alu"),
    "where": Operation(3, np.where, "biuf", "alu"),
    "add": Operation(2, np.add, "iuf", "alu"),
    "sub": Operation(2, np.subtract, "iuf", "alu"),
    "mul": Operation(2, np.multiply, "iuf", "alu"),
    "min": Operation(2, np.minimum, "biuf", "alu"),
    "max": Operation(2, np.maximum, "biuf", "alu"),
    "neg": Operation(1, np.negative, "iuf", "alu"),
    "abs": Operation(1, np.abs, "iuf", "alu"),
    "sign": Operation(1, np.sign, "iuf", "alu"),
    "floor": Operation(1, np.floor, "f", "alu"),
    "ceil": Operation(1, np.ceil, "f", "alu"),
    "round": Operation(1, np.rint, "f", "alu"),
    "eq": Operation(2, np.equal, "biuf", "alu", gives_bool=True),
    "ne": Operation(2, np.not_equal, "biuf", "alu", gives_bool=True),
    "lt": Operation(2, np.less, "biuf", "alu", gives_bool=True),
    "le": Operation(2, np.less_equal, "biuf", "alu", gives_bool=True),
    "and": Operation(2, np.bitwise_and, "biu", "alu"),
    "or": Operation(2, np.bitwise_or, "biu", "alu"),
    "xor": Operation(2, np.bitwise_xor, "biu", "alu"),
    "not": Operation(1, np.invert, "biu", "alu"),
    "shl": Operation(2, np.left_shift, "iu", "alu"),
    "shr": Operation(2, np.right_shift, "iu", "alu"),
    "div": Operation(2, _divide, "iuf", "divide"),
    "mod": Operation(2, np.mod, "iuf", "divide"),
    "fmod": Operation(2, np.fmod, "iuf", "divide"),
    "sqrt": Operation(1, np.sqrt, "f", "divide"),
    "pow": Operation(2, _power, "iuf", "special"),
    **{name: Operation(1, meaning, "f", "special") for name, meaning in _SPECIAL.items()},
}

# The operations that a reduction, a running reduction or a scatter may combine with.
REDUCTIONS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
ON_BOOLS = {"add": "max", "mul": "min"}  # as in NumPy, a sum is `or` and a product `and`


def identity(reduction: str, dtype: DType) -> float | int:
    """What a reduction of no elements gives."""
    if reduction in ("add", "mul"):
        return int(reduction == "mul")
    lowest, highest = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    return lowest if reduction == "max" else highest


def widen(array: np.ndarray) -> np.ndarray:
    """The same values in a type that NumPy computes with directly."""
    name = array.dtype.name
    if "float" in name:
        return array if array.itemsize >= 4 else array.astype(np.float32)
    return array.astype(np.int32) if name in ("int2", "int4", "uint2", "uint4") else array


def apply(name: str, dtype: DType, *arguments: np.ndarray) -> np.ndarray:
    """One operation on arrays, giving `dtype`."""
    if name == "bitcast":
        return np.array(arguments[0]).view(dtype.numpy)
    with np.errstate(all="ignore"):
        result = np.asarray(OPERATIONS[name].meaning(*map(widen, arguments)))
        if dtype.is_integer and dtype.bits < 64 and result.dtype.kind == "f":
            result = result.astype(np.int64)
        return result.astype(dtype.numpy, copy=False)
