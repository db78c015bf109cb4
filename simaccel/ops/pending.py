"""Tensors whose shape waits for the value of an input, as the result of `fill` does when its shape is an input.

What is done to such a tensor is noted, and `specialise` does it once the value has been given.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import typing
from collections.abc import Callable, Container, Mapping
from typing import Any, ParamSpec, TypeVar

import numpy as np

from simaccel.errors import WorkloadError, expect
from simaccel.graph import Graph, Origin, Tensor, evaluate, inputs_behind, origin
from simaccel.graph.origin import current_origin, serials
from simaccel.graph.tensor import as_array
from simaccel.ops.trees import leaves, map_leaves

_P = ParamSpec("_P")
_R = TypeVar("_R")
_F = TypeVar("_F", bound=Callable[..., Any])


class _NoShapeYet(WorkloadError, AttributeError):
    pass


class Pending(Tensor):
    """A call that is yet to be made. Without a function, it is the array that its argument holds, or a parameter."""

    __slots__ = ("arguments", "function", "serial")
    __hash__ = object.__hash__

    def __init__(self, function: Callable[..., Any] | None, *args: Any, **kwargs: Any) -> None:
        self.function, self.serial = function, next(serials)
        self.arguments = map_leaves(lambda leaf: leaf, (args, kwargs))  # the caller may go on to change its lists

    def __getattr__(self, name: str) -> Any:
        raise _NoShapeYet(
            f"this tensor has no {name} until the input that decides its shape is given: "
            "pass the tensor to operators only, or give that shape as plain numbers"
        )

    def __iter__(self) -> Any:
        return self.__getattr__("length")

    def __repr__(self) -> str:
        return "a tensor whose shape is yet to be given"


class SpecialisedGraph(Graph):
    """A graph whose shapes may hold for only one value of some inputs."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.fixed_inputs: dict[str, np.ndarray] = {}

    def fix(self, name: str, given: Any) -> np.ndarray:
        if name not in self.fixed_inputs:
            tensor, value = self.inputs[name], as_array(given)
            fits = value.shape == tensor.shape and value.dtype.kind not in "cOSU"
            fits = fits and (tensor.dtype.is_float or np.array_equal(value, value.astype(tensor.dtype.numpy)))
            expect(fits, f"input {name!r} must be {tensor}, but is {value}")
            self.fixed_inputs[name] = value.astype(tensor.dtype.numpy)
            self.notes.append(f"The program is specialised to the given value of input {name!r}.")
        return self.fixed_inputs[name]


class _Recording:
    """What a body does to pending arguments. It is called at once, since the variables that it reads may change."""

    def __init__(self, body: Callable[..., Any], like: Any) -> None:
        self.parameters = map_leaves(lambda _: Pending(None), like)
        first = next(serials)
        self.results = body(*self.parameters)
        own = set(leaves(self.parameters))
        self.captured = [call for call in _calls_behind(self.results, own) if call.serial < first]


def _note(method: str) -> Callable[..., Pending]:
    def call(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        return getattr(tensor, method)(*args, **kwargs)

    return lambda self, *args, **kwargs: Pending(call, self, *args, **kwargs)


for _method, _function in vars(Tensor).items():
    if inspect.isfunction(_function) and _method not in {*vars(Pending), "__bool__", "axis"}:
        setattr(Pending, _method, _note(_method))


def calls_back(**bodies: Callable[[Mapping[str, Any]], tuple[Any, ...]]) -> Callable[[_F], _F]:
    """Names an operator's arguments that are functions, each with what it is called on, given all the arguments."""

    def mark(function: _F) -> _F:
        vars(function)["bodies"] = bodies
        return function

    return mark


def postponable(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Lets an operator take pending tensors, and its bodies use them."""
    bodies = getattr(function, "bodies", {})

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> Any:
        if not any(isinstance(leaf, Pending) for leaf in leaves((args, kwargs))):
            with contextlib.suppress(_NoShapeYet) if bodies else contextlib.nullcontext():
                return function(*args, **kwargs)
        bound = inspect.signature(function).bind(*args, **kwargs)
        for name, like in bodies.items():
            if body := bound.arguments.get(name):
                bound.arguments[name] = _Recording(body, like(bound.arguments))
        result = Pending(function, *bound.args, **bound.kwargs)
        gives = typing.get_type_hints(function).get("return")
        if typing.get_origin(gives) is tuple and ... not in typing.get_args(gives):
            return tuple(result[item] for item in range(len(typing.get_args(gives))))
        return result

    return call


def with_value(value: Any, build: Callable[[np.ndarray], Any]) -> Any:
    """`build(array)`, for an argument that decides a shape. If that depends on an input, the result is pending."""
    if isinstance(value, Pending) or (isinstance(value, Tensor) and inputs_behind(value)):
        return Pending(functools.partial(_within, current_origin.get(), build), Pending(None, value))
    return build(evaluate([value])[0] if isinstance(value, Tensor) else as_array(value))


def _within(source: Origin | None, build: Callable[[np.ndarray], Any], value: np.ndarray) -> Any:
    with origin(source.op, source.name) if source else contextlib.nullcontext():
        return build(value)


def specialise(graph: Graph, inputs: Mapping[str, Any]) -> Graph:
    """`graph` with every shape decided by the given inputs: itself if none was pending, or else a copy."""
    if not any(isinstance(tensor, Pending) for tensor in graph.outputs.values()):
        return graph
    special = SpecialisedGraph(graph.name)
    special.inputs, special.overwrites, special.notes = dict(graph.inputs), dict(graph.overwrites), list(graph.notes)

    def value_of(tensor: Tensor) -> np.ndarray:
        known = {}
        for source in inputs_behind(tensor):
            expect(source.name, "a shape depends on the state of a loop, and shapes must be the same in every round")
            expect(source.name in inputs, f"input {source.name!r} decides a shape, so its value must be given")
            known[source] = special.fix(str(source.name), inputs[str(source.name)])
        return evaluate([tensor], known)[0]

    def made(tree: Any, results: dict[Pending, Any]) -> Any:
        def resolve(item: Any) -> Any:
            if isinstance(item, _Recording):
                return lambda *args: made(item.results, results | dict(zip(leaves(item.parameters), leaves(args))))
            return results[item] if isinstance(item, Pending) else item

        for call in _calls_behind(tree, results):
            args, kwargs = map_leaves(resolve, call.arguments)
            results[call] = (call.function or value_of)(*args, **kwargs)
        return map_leaves(resolve, tree)

    special.outputs = made(graph.outputs, {})
    return special


def _calls_behind(tree: Any, done: Container[Pending]) -> list[Pending]:
    """In the order in which they were noted."""
    calls: set[Pending] = set()
    unseen = leaves(tree)
    while unseen:
        if isinstance(item := unseen.pop(), _Recording):
            unseen += item.captured
        elif isinstance(item, Pending) and item not in calls and item not in done:
            calls.add(item)
            unseen += leaves(item.arguments)
    return sorted(calls, key=lambda call: call.serial)
