"""Where primitives come from: the source node that results name, and the operator calls that passes recognise."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")

serials = itertools.count()  # creation order, which is a topological order of all nodes


@dataclass(frozen=True, eq=False)
class Origin:
    """One node of the user's model. Without a name, it is numbered when the graph is compiled."""

    op: str
    name: str | None = None


current_origin: ContextVar[Origin | None] = ContextVar("origin", default=None)


@contextlib.contextmanager
def origin(op: str, name: str | None = None) -> Iterator[None]:
    """Attribute the primitives made inside the block to one source node."""
    token = current_origin.set(Origin(op, name))
    try:
        yield
    finally:
        current_origin.reset(token)


@dataclass(frozen=True, eq=False)
class Call:
    """A call of an operator, kept on the tensors that it made."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @functools.cached_property
    def arguments(self) -> dict[str, Any]:
        """Every argument by name, defaults included."""
        bound = inspect.signature(self.function).bind(*self.args, **self.kwargs)
        bound.apply_defaults()
        return bound.arguments


def operator(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Mark a function over tensors as an operator: layers are named after it, and a unit can take it over."""

    @functools.wraps(function)
    def recorded(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        first = next(serials)
        with contextlib.nullcontext() if current_origin.get() else origin(function.__name__):
            result = function(*args, **kwargs)
        node = getattr(result, "node", None)
        if node is not None and node.serial > first:
            result.calls[function.__name__] = Call(function, args, kwargs)  # type: ignore[attr-defined]
        return result

    return recorded
