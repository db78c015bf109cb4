"""Finishes nests: decides how each stored tensor lies in memory, frees constants from their layout, merges axes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from simaccel.compiler.indexing import Axis, Form, Index, Span, combine, leaves, volume
from simaccel.compiler.nest import Kind, Nest, Storage, Value


def _address(storage: Storage, index: Index) -> Form:
    form = index.forms[0] if index.flat else combine(index.forms, storage.home.strides)
    return Form(tuple(form.terms.items()), form.constant)


def aligned(data: Callable[[], np.ndarray], own: Sequence[Axis], axes: Sequence[Axis]) -> np.ndarray:
    """An array over the axes `own`, viewed so that it broadcasts over `axes`."""
    array = data().reshape([axis.extent for axis in own]).transpose([own.index(a) for a in axes if a in own])
    return array[tuple(slice(None) if axis in own else None for axis in axes)]


def _free_constant(value: Value, load: Callable[[], np.ndarray]) -> None:
    extents = [axis.extent for axis in value.axes]
    steps, start = [value.address.terms[axis] for axis in value.axes], value.address.constant

    def data() -> np.ndarray:
        flat = np.ascontiguousarray(load()).reshape(-1)
        strides = [step * flat.itemsize for step in steps]
        return np.ndarray(extents, flat.dtype, flat.view(np.uint8), start * flat.itemsize, strides)

    value.kind, value.data = Kind.PACKED, data


def find_axes(nest: Nest) -> None:
    """Work out the address of each load, and the axes along which each value varies."""
    nest.axes = leaves(nest.axes)
    for value in nest.values():
        value.over = leaves(value.over)
        own = {axis for argument in value.arguments for axis in argument.axes}
        if value.kind is Kind.LOAD:
            assert value.storage is not None
            value.address = _address(value.storage, value.index)
            own.update(axis for span in value.index.spans for axis in span.form.terms)
        if value.kind in (Kind.LOAD, Kind.POSITION):
            own.update(axis for axis, factor in value.address.terms.items() if factor)
        elif value.kind is Kind.REDUCE:
            own.difference_update(value.over)
        elif value.kind is Kind.RUNNING:
            own.update(value.over)
        elif value.kind in (Kind.CONTRACT, Kind.CUSTOM):
            own = set(leaves(value.axes))
        value.axes = [axis for axis in nest.axes if axis in own]
        constant = value.kind is Kind.LOAD and value.storage and value.storage.data
        moves = value.index.lookup or any(axis.counts_rounds for axis in value.address.terms)
        if constant and not value.index.spans and not moves:
            _free_constant(value, constant)


def _speeds(nest: Nest, values: Sequence[Value]) -> dict[Axis, tuple[int, int]]:
    """Sorts axes outermost first: as the largest input has them, but with a product's columns innermost."""
    loads = [value for value in values if value.kind is Kind.LOAD]
    strides = max(loads, key=lambda value: volume(value.axes)).address.terms if loads else {}
    rank = {axis: (0, -abs(strides[axis])) if strides.get(axis) else (-1, 0) for axis in nest.axes}
    product = next((value for value in reversed(values) if value.kind is Kind.CONTRACT), None)
    if product is not None:
        left, right = product.arguments
        columns = [axis for axis in product.axes if axis not in left.axes]
        # Without columns, as in a depthwise convolution, the channels take their place.
        for axis in columns or [axis for axis in product.axes if axis in right.axes]:
            rank[axis] = (1, 0)
    return rank


def lay_out(nest: Nest) -> None:
    """Order the target's dimensions if that is still open, order the nest's axes to match, and merge axes."""
    values, target = nest.values(), nest.target.home
    speeds = _speeds(nest, values)
    if target.order is None:
        lookup = nest.index.lookup
        own = [[speeds[axis] for axis in form.terms if axis in speeds] for form in nest.index.forms]
        thin = any(not ranks and extent > 1 for ranks, extent in zip(own, target.shape))
        ranks = [(0, 0) if thin or lookup else max(ranks, default=(-2, 0)) for ranks in own]
        target.order = tuple(sorted(range(len(target.shape)), key=ranks.__getitem__))
    nest.address = _address(target, nest.index)
    written = nest.address.terms
    results = set(nest.index.axes) | nest.scattered_axes()
    step = written.get(nest.index.lookup, 0) if nest.index.lookup else 0
    # Of the summed axes, channels come last, where an array that takes one axis at a time finds most to do.
    taps = {axis for value in values for span in value.index.spans for axis in span.form.terms}
    nest.axes.sort(key=lambda a: (0, (0, -written.get(a, step))) if a in results else (1 + (a not in taps), speeds[a]))
    _merge_axes(nest, values)


def _merge_axes(nest: Nest, values: Sequence[Value]) -> None:
    """Fewer, longer axes give the mapper more sizes of tile to choose from."""
    addressed = [value for value in values if value.kind in (Kind.LOAD, Kind.POSITION)]
    forms = [nest.address, *(v.address for v in addressed), *(s.form for v in addressed for s in v.index.spans)]
    terms = [form.terms for form in forms]
    sets = [{*value.axes} for value in values] + [{*value.over} for value in values]

    def joins(outer: Axis, inner: Axis) -> bool:
        alike = (outer.summed, outer.whole) == (inner.summed, inner.whole) and not (outer.ordered or inner.ordered)
        adjacent = all(form.get(outer, 0) == form.get(inner, 0) * inner.extent for form in terms)
        return alike and adjacent and all((outer in axes) == (inner in axes) for axes in sets)

    runs: list[list[Axis]] = [nest.axes[:1]] if nest.axes else []
    for outer, inner in itertools.pairwise(nest.axes):
        if joins(outer, inner):
            runs[-1].append(inner)
        else:
            runs.append([inner])
    # A run of axes is known by its innermost from here on.
    merged = {run[-1]: run[-1] if len(run) == 1 else Axis(volume(run), run[0].summed, run[0].whole) for run in runs}

    def rewritten(form: Form) -> Form:
        gone = set(nest.axes) - merged.keys()
        return Form(tuple((merged.get(a, a), f) for a, f in form.terms.items() if a not in gone), form.constant)

    for value in values:
        ordered = [axis for axis in nest.axes if axis in value.axes]
        if value.kind is Kind.PACKED:
            value.data = _reordered(value, ordered)
        value.axes = [merged[axis] for axis in ordered if axis in merged]
        value.over = [merged[axis] for axis in nest.axes if axis in value.over and axis in merged]
    for value in addressed:
        value.address = rewritten(value.address)
        value.index = value.index._replace(spans=tuple(Span(rewritten(s.form), s.limit) for s in value.index.spans))
    nest.address, nest.axes = rewritten(nest.address), list(merged.values())


def _reordered(value: Value, axes: Sequence[Axis]) -> Callable[[], np.ndarray]:
    data, own = value.data, value.axes
    assert data is not None
    return lambda: aligned(data, own, axes)
