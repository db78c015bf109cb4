"""Tells a front end when kernels are being compiled, without importing Numba."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

_listeners: list[Callable[[bool], None]] = []


@contextlib.contextmanager
def on_compile(listener: Callable[[bool], None]) -> Iterator[None]:
    """Within the block, `listener` gets True as each kernel that was not cached starts to compile, then False."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def announce(compiling: bool) -> None:
    for listener in _listeners:
        listener(compiling)
