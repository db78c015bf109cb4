"""Raw memory and calls by address: what lets kernels be compiled one by one, and only when a program needs them.

The walker has checked every access, so nothing here does.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from simaccel.jit import CALLEE_OPTIONS, intrinsic, kernel

LINE = 64  # bytes: the alignment of working storage, and how far past an operand a vector load may read

_routines: list[Any] = []  # keeps the code alive


def fields(*names: str, **nested: np.dtype) -> np.dtype:
    """A structure that Python and kernels share: the `nested` structures, then integers."""
    return np.dtype([*nested.items(), *((name, np.int64) for name in names)], align=True)


def _named(function: Callable[..., Any], variant: tuple[object, ...]) -> Callable[..., Any]:
    """The cache and the linker both go by name, so each variant of a nested function needs its own."""
    function.__qualname__ = "_".join(map(str, (function.__qualname__.replace(".<locals>", ""), *variant)))
    return function


def helper(function: Callable[..., Any], *variant: object, fastmath: Any = False) -> Any:
    """A function that is compiled into each kernel that calls it."""
    return extending.register_jitable(fastmath=fastmath, forceinline=True, **CALLEE_OPTIONS)(_named(function, variant))


def address_of(compiled: Any, arity: int) -> int:
    """Where `call` finds a Numba function of that many integers. It is compiled now, unless it is cached."""
    signature = (types.int64,) * arity
    compiled.compile(signature)
    result = compiled.overloads[signature]
    _routines.append(compiled)
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


def routine(function: Callable[..., None], *variant: object) -> int:
    """The address of a cached kernel that takes only integers, and returns nothing."""
    compiled = kernel(_named(function, variant), _nrt=False, no_cpython_wrapper=True)
    return address_of(compiled, function.__code__.co_argcount)


fixed_routine = functools.cache(routine)


@intrinsic
def call(typing: Any, address: Any, *arguments: Any) -> Any:
    """Run the routine at `address`. What it raises passes up to Python."""
    given = types.StarArgTuple.from_types(arguments)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pairs = zip(cgutils.unpack_tuple(builder, values[1]), arguments)
        words = [
            builder.ptrtoint(value, cgutils.intp_t)
            if isinstance(kind, types.CPointer)
            else context.cast(builder, value, kind, types.int64)
            for value, kind in pairs
        ]
        kinds = [types.int64] * len(words)
        callee = builder.inttoptr(values[0], context.call_conv.get_function_type(types.none, kinds).as_pointer())
        status, _ = context.call_conv.call_function(builder, callee, types.none, kinds, words)
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)

    return types.none(types.int64, given), emit


@intrinsic
def at(typing: Any, address: Any, dtype: Any) -> Any:
    """The structure at an address, or a pointer to the numbers there."""
    result = dtype.dtype if isinstance(dtype.dtype, types.Record) else types.CPointer(dtype.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(result))

    return result(types.int64, dtype), emit


@intrinsic
def stack(typing: Any, count: Any) -> Any:
    """The address of `count` integers, all zero, which last until the calling function returns."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        room = builder.alloca(cgutils.intp_t, values[0])
        cgutils.memset(builder, room, builder.shl(values[0], cgutils.intp_t(3)), 0)
        return builder.ptrtoint(room, cgutils.intp_t)

    return types.int64(types.int64), emit


@intrinsic
def move_bytes(typing: Any, target: Any, source: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        to, start = (builder.inttoptr(value, cgutils.voidptr_t) for value in values[:2])
        cgutils.raw_memmove(builder, to, start, values[2], 1)

    return types.none(types.int64, types.int64, types.int64), emit


@intrinsic
def table(typing: Any, address: Any, rows: Any, width: Any) -> Any:
    """The matrix of integers at an address."""
    result = types.Array(types.int64, 2, "C")

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array, size = context.make_array(result)(context, builder), ir.Constant(cgutils.intp_t, 8)
        data = builder.inttoptr(values[0], array.data.type)
        strides = [builder.mul(values[2], size), size]
        context.populate_array(array, data=data, shape=values[1:], strides=strides, itemsize=size, meminfo=None)
        return array._getvalue()

    return result(types.int64, types.int64, types.int64), emit


@intrinsic
def fetch_add(typing: Any, address: Any, amount: Any) -> Any:
    """Atomic. What a thread wrote before it is seen by one that then `peek`s the result."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", builder.inttoptr(values[0], cgutils.intp_t.as_pointer()), values[1], "acq_rel")

    return types.int64(types.int64, types.int64), emit


@intrinsic
def peek(typing: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(builder.inttoptr(values[0], cgutils.intp_t.as_pointer()), "acquire", 8)

    return types.int64(types.int64), emit
