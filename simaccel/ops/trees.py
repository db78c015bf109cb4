"""Tuples, lists and dicts of tensors, nested to any depth."""

from __future__ import annotations

from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np

from simaccel.errors import expect


def _is_plain(tree: Any) -> bool:
    """A list of numbers is one value, as it is to NumPy."""
    return all(map(_is_plain, tree)) if isinstance(tree, list) else isinstance(tree, Number | np.generic)


def map_leaves(function: Callable[..., Any], tree: Any, *alike: Any) -> Any:
    """A tree like `tree`, of `function` applied to each leaf and to those at the same place in the trees `alike`."""
    if isinstance(tree, dict):
        fits = all(isinstance(other, dict) and other.keys() == tree.keys() for other in alike)
        expect(fits, "" if fits else f"expected values under the keys {list(tree)}, but got {alike[0]}")
        return {key: map_leaves(function, item, *(other[key] for other in alike)) for key, item in tree.items()}
    if isinstance(tree, tuple | list) and not _is_plain(tree):
        fits = all(isinstance(other, tuple | list) and len(other) == len(tree) for other in alike)
        expect(fits, "" if fits else f"expected {len(tree)} values, but got {alike[0]}")
        return getattr(tree, "_make", type(tree))(map_leaves(function, *items) for items in zip(tree, *alike))
    return function(tree, *alike)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def with_leaves(tree: Any, values: list[Any]) -> Any:
    """A tree like `tree` that holds `values`, in the order of `leaves`."""
    remaining = iter(values)
    return map_leaves(lambda _: next(remaining), tree)
