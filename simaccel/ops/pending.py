"""Tensors whose shape waits for the value of an input, as the result of `fill` does when its shape is an input.

What is done to such a tensor is noted, and `specialise` does it once the value has been given.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import typing
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

import numpy as np

from simaccel.errors import WorkloadError
from simaccel.graph import Graph, Origin, Tensor, evaluate, origin, topological
from simaccel.graph.origin import current_origin, serials
from simaccel.graph.primitives import Input, expect
from simaccel.ops.trees import leaves, map_leaves

_P = ParamSpec("_P")
_R = TypeVar("_R")


class _NoShapeYet(WorkloadError, AttributeError):
    pass


class Pending(Tensor):
    """A call that is yet to be made. Without a function, it stands for the array that its one argument holds."""

    __slots__ = ("arguments", "function", "serial")
    __hash__ = object.__hash__

    def __init__(self, function: Callable[..., Any] | None, *args: Any, **kwargs: Any) -> None:
        self.function, self.arguments, self.serial = function, (args, kwargs), next(serials)

    def __getattr__(self, name: str) -> Any:
        raise _NoShapeYet(
            f"this tensor has no {name} until the input that decides its shape is given: "
            "pass the tensor to operators only, or give that shape as plain numbers"
        )

    def __iter__(self) -> Any:
        return self.__getattr__("length")

    def __repr__(self) -> str:
        return "a tensor whose shape is yet to be given"


def _note(method: str) -> Callable[..., Pending]:
    return lambda self, *args: Pending(lambda tensor, *rest: getattr(tensor, method)(*rest), self, *args)


for _method, _function in vars(Tensor).items():
    if inspect.isfunction(_function) and _method not in {*vars(Pending), "__bool__", "axis"}:
        setattr(Pending, _method, _note(_method))


def postponable(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Lets an operator take pending tensors."""

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> Any:
        if not any(isinstance(leaf, Pending) for leaf in leaves((args, kwargs))):
            return function(*args, **kwargs)
        result, gives = Pending(function, *args, **kwargs), typing.get_type_hints(function).get("return")
        if typing.get_origin(gives) is tuple and ... not in typing.get_args(gives):
            return tuple(result[item] for item in range(len(typing.get_args(gives))))
        return result

    return call


def with_value(value: Any, build: Callable[[np.ndarray], Any]) -> Any:
    """`build(array)`, for an argument that decides a shape. If that depends on an input, the result is pending."""
    if isinstance(value, Pending) or (isinstance(value, Tensor) and inputs_behind(value)):
        return Pending(functools.partial(_within, current_origin.get(), build), Pending(None, value))
    return build(evaluate([value])[0] if isinstance(value, Tensor) else np.asarray(value))


def _within(source: Origin | None, build: Callable[[np.ndarray], Any], value: np.ndarray) -> Any:
    with origin(source.op, source.name) if source else contextlib.nullcontext():
        return build(value)


def inputs_behind(tensor: Tensor) -> list[Tensor]:
    return [node.outputs[0] for node in topological([tensor]) if isinstance(node.primitive, Input)]


def specialise(graph: Graph, inputs: Mapping[str, Any]) -> Graph:
    """`graph` with every shape decided by the given inputs: itself if none was pending, or else a copy."""
    calls: set[Pending] = set()
    unseen = list(graph.outputs.values())
    while unseen:
        if isinstance(item := unseen.pop(), Pending) and item not in calls:
            calls.add(item)
            unseen += leaves(item.arguments)
    if not calls:
        return graph
    results: dict[Pending, Any] = {}

    def resolve(item: Any) -> Any:
        return results[item] if isinstance(item, Pending) else item

    special = copy.copy(graph)
    special.notes = list(graph.notes)
    for call in sorted(calls, key=lambda call: call.serial):
        args, kwargs = map_leaves(resolve, call.arguments)
        results[call] = call.function(*args, **kwargs) if call.function else _given_value(args[0], special, inputs)
    special.outputs = {name: resolve(tensor) for name, tensor in graph.outputs.items()}
    return special


def _given_value(tensor: Tensor, graph: Graph, inputs: Mapping[str, Any]) -> np.ndarray:
    known = {}
    for source in inputs_behind(tensor):
        expect(source.name in inputs, f"input {source.name!r} decides a shape, so its value must be given")
        value = np.asarray(inputs[str(source.name)])
        known[source] = value.astype(source.dtype.numpy)
        fits = value.shape == source.shape and (source.dtype.is_float or np.array_equal(value, known[source]))
        expect(fits, f"input {source.name!r} must be {source}, but is {value}")
        if (note := f"The program is specialised to the given value of input {source.name!r}.") not in graph.notes:
            graph.notes.append(note)
    return evaluate([tensor], known)[0]
