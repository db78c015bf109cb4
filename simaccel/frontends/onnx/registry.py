"""The table from ONNX operators to functions over tensors, and what those functions may ask of the importer."""

from __future__ import annotations

import functools
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from simaccel.errors import UnsupportedError, WorkloadError
from simaccel.graph import Tensor, evaluate, inputs_behind
from simaccel.limits import MAX_SHAPE_VALUES

_F = TypeVar("_F", bound=Callable[..., Any])
CONTRIB = "com.microsoft"  # the domain of onnxruntime's own operators


@dataclass(frozen=True)
class OnnxNode:
    """What a binding gets if it has a parameter named `node`."""

    name: str
    op_type: str
    opset: int
    outputs: tuple[str, ...]  # an empty name stands for an output that is not wanted


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute. Calling it on tensors imports its nodes, in the scope of its own node, and gives a list."""

    proto: Any
    build: Callable[..., list[Tensor]]

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        return self.build(*inputs)


@dataclass(frozen=True, eq=False)
class TensorSequence:
    """An ONNX sequence, which exists only while the model is read."""

    tensors: tuple[Tensor, ...]


@dataclass(frozen=True)
class Binding:
    function: Callable[..., Any]

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def call(self, inputs: Sequence[Any], arguments: dict[str, Any], node: OnnxNode) -> Sequence[Any]:
        """One result for each output."""
        parameters = self.signature.parameters
        takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
        if not takes_any and (unknown := arguments.keys() - parameters.keys()):
            raise UnsupportedError(f"the attribute {min(unknown)!r} is not supported")
        if "node" in parameters:
            arguments["node"] = node
        results = self.function(*inputs, **arguments)
        return results if isinstance(results, list | tuple) else [results]


_BINDINGS: dict[tuple[str, str], Binding] = {}
given_values: ContextVar[Mapping[Tensor, np.ndarray]] = ContextVar("given_values")
specialised_inputs: ContextVar[set[Tensor]] = ContextVar("specialised_inputs")
shape_deciders: ContextVar[list[Tensor]] = ContextVar("shape_deciders")  # what was computed from those inputs


def onnx_operator(*op_types: str, domain: str = "") -> Callable[[_F], _F]:
    """Bind a function to ONNX operators. It returns a tensor, or a sequence with one for each output.

    Inputs come by position, with None for one that is skipped. Attributes come by keyword: numbers, str, lists,
    constant tensors and `Subgraph`s. A node with an attribute that the function does not name is refused.
    Returning `NotImplemented` leaves the node to the standard's function body.
    """

    def register(function: _F) -> _F:
        _BINDINGS.update({(domain, op_type): Binding(function) for op_type in op_types})
        return function

    return register


@functools.cache
def bindings() -> Mapping[tuple[str, str], Binding]:
    """Every binding by (domain, operator). Those of plugins take the place of ours."""
    plugged_in = dict(_BINDINGS)
    package = importlib.import_module(f"{__package__}.operators")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
    _BINDINGS.update(plugged_in)
    return _BINDINGS


def is_static(value: Any) -> bool:
    """Whether a value follows from constants, shapes and the inputs that the program is already specialised to."""
    return not isinstance(value, Tensor) or set(inputs_behind(value)) <= specialised_inputs.get()


def known(value: Any) -> np.ndarray:
    """The value of a tensor (or attribute) at compile time. The program is specialised to the inputs behind it."""
    if not isinstance(value, Tensor):
        return np.asarray(value)
    if value.size > MAX_SHAPE_VALUES:
        raise WorkloadError(f"{value} decides a shape, but has more than {MAX_SHAPE_VALUES:,} elements")
    given, needed = given_values.get(), set(inputs_behind(value))
    for tensor in sorted(needed, key=lambda tensor: tensor.node.serial):
        if (name := tensor.name) is None:
            raise WorkloadError("a shape depends on the state of a loop, and shapes must be the same in every round")
        if tensor not in given:
            raise WorkloadError(f"the value of input {name!r} decides a shape, so give it: --input {name}=FILE.npy")
    if needed:
        specialised_inputs.get().update(needed)
        shape_deciders.get().append(value)
    return evaluate([value], given)[0]


def integers(value: Any) -> Any:
    """`known`, as a flat tuple of ints. None stays None."""
    return None if value is None else tuple(map(int, known(value).ravel()))
