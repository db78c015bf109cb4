"""Which element of a tensor each point of a loop nest needs, as affine forms that views pass on to their inputs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from simaccel.graph import primitives as p
from simaccel.graph.primitives import Shape
from simaccel.integers import row_major


@dataclass(eq=False)
class Axis:
    """An axis of a loop nest. A reshape may split it into `parts`, and forms over it follow."""

    extent: int
    summed: bool = False  # reduced over, one tile after another
    whole: bool = False  # must not be tiled
    ordered: bool = False  # must be walked in order, by one core, and so stays one axis
    counts_rounds: bool = False  # the index of a loop around the nest, and so the same throughout it
    parts: tuple[Axis, Axis] | None = None

    def leaves(self) -> list[Axis]:
        return [self] if self.parts is None else self.parts[0].leaves() + self.parts[1].leaves()

    def split(self, inner: int) -> tuple[Axis, Axis]:
        self.parts = Axis(self.extent // inner, self.summed, self.whole), Axis(inner, self.summed, self.whole)
        return self.parts


def leaves(axes: Iterable[Axis]) -> list[Axis]:
    return [leaf for axis in axes for leaf in axis.leaves()]


class Form(NamedTuple):
    """A constant plus multiples of axes."""

    factors: tuple[tuple[Axis, int], ...] = ()
    constant: int = 0

    @property
    def terms(self) -> dict[Axis, int]:
        """The factor of each axis, as they are split now."""
        terms: dict[Axis, int] = {}
        pending = list(self.factors[::-1])
        while pending:
            axis, factor = pending.pop()
            if axis.parts is None:
                terms[axis] = terms.get(axis, 0) + factor
            else:
                pending += [(axis.parts[1], factor), (axis.parts[0], factor * axis.parts[1].extent)]
        return terms

    @property
    def bounds(self) -> tuple[int, int]:
        reaches = [factor * (axis.extent - 1) for axis, factor in self.factors]
        return self.constant + sum(r for r in reaches if r < 0), self.constant + sum(r for r in reaches if r > 0)

    def shifted(self, by: int) -> Form:
        return Form(self.factors, self.constant + by)


def combine(forms: Iterable[Form], weights: Iterable[int]) -> Form:
    factors: list[tuple[Axis, int]] = []
    constant = 0
    for form, weight in zip(forms, weights):
        factors += [(axis, factor * weight) for axis, factor in form.factors if weight]
        constant += form.constant * weight
    return Form(tuple(factors), constant)


def along(axis: Axis) -> Form:
    """An axis of one point is no axis."""
    return Form(((axis, 1),)) if axis.extent != 1 else Form()


class Span(NamedTuple):
    """Axes that move along one dimension together, as a window's do. Outside 0 to `limit` lies padding."""

    form: Form
    limit: int | None = None


class Index(NamedTuple):
    """A form for each dimension of a tensor or, if `flat`, one form for the row-major position."""

    forms: tuple[Form, ...]
    spans: tuple[Span, ...] = ()
    border: float | int = 0
    lookup: Axis | None = None  # stands for a run-time index
    flat: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether each point names one element directly, so that the element can be computed in its place."""
        return not (self.spans or self.flat or self.lookup)

    @property
    def is_padded(self) -> bool:
        return any(span.limit is not None for span in self.spans)

    @property
    def axes(self) -> list[Axis]:
        return [axis for form in self.forms for axis in form.terms]

    def key(self) -> tuple[object, ...]:
        def plain(form: Form) -> tuple[object, ...]:
            return frozenset(form.terms.items()), form.constant

        spans = tuple((plain(span.form), span.limit) for span in self.spans)
        return tuple(map(plain, self.forms)), spans, repr(self.border), self.lookup, self.flat


def unflatten(position: Form, shape: Shape) -> list[Form] | None:
    """The forms over `shape` with this row-major position, splitting axes where that makes them affine."""
    forms = []
    for size in shape[:0:-1]:
        outer, inner = [], []
        for axis, factor in position.terms.items():
            steps = size // abs(factor)
            if factor % size == 0:
                outer.append((axis, factor // size))
            elif axis.extent <= steps or size % factor or axis.extent % steps or axis.ordered:
                inner.append((axis, factor))
            else:
                slow, fast = axis.split(steps)
                outer.append((slow, factor * steps // size))
                inner.append((fast, factor))
        low, high = Form(tuple(inner), position.constant).bounds
        carry = low // size
        if high // size != carry:
            return None
        forms.append(Form(tuple(inner), position.constant - carry * size))
        position = Form(tuple(outer), carry)
    return [position, *forms[::-1]] if shape else []


def _groups(before: Shape, after: Shape) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of dimensions that hold the same elements on both sides of a reshape."""
    i = j = 0
    while i < len(before):
        if before[i] == 1:
            yield slice(i, i + 1), slice(j, j)
            i += 1
            continue
        start_i, start_j, left, right = i, j, before[i], 1
        i += 1
        while left != right:
            if left < right:
                left, i = left * before[i], i + 1
            else:
                right, j = right * after[j], j + 1
        yield slice(start_i, i), slice(start_j, j)


def _through_reshape(index: Index, before: Shape, after: Shape) -> Index:
    tied = {axis for span in index.spans for axis in span.form.terms}
    forms: list[Form] = []
    for source, result in _groups(before, after):
        position = combine(index.forms[result], row_major(after[result]))
        divisible = len(before[source]) == 1 or tied.isdisjoint(position.terms)
        own = unflatten(position, before[source]) if divisible else None
        if own is None:
            return index._replace(forms=(combine(index.forms, row_major(after)),), flat=True)
        forms += own
    return index._replace(forms=tuple(forms))


def _with_span(index: Index, span: Span) -> Index | None:
    axes = span.form.terms.keys()
    touched = [other for other in index.spans if not axes.isdisjoint(other.form.terms)]
    if index.lookup in axes or any(other.limit is not None for other in touched):
        return None
    return index._replace(spans=(*(other for other in index.spans if other not in touched), span))


def _through_window(index: Index, window: p.Window) -> Index | None:
    rank = len(index.forms) - len(window.axes)
    forms = list(index.forms[:rank])
    for axis, taps, stride, dilation in zip(window.axes, index.forms[rank:], window.strides, window.dilations):
        overlaps = forms[axis].factors and taps.factors and taps.bounds[1] * dilation >= stride
        forms[axis] = combine((forms[axis], taps), (stride, dilation))
        if overlaps:
            spanned = _with_span(index, Span(forms[axis]))
            if spanned is None:
                return None
            index = spanned
    return index._replace(forms=tuple(forms))


def _through_pad(index: Index, pad: p.Pad, shape: Shape) -> Index | None:
    forms = tuple(form.shifted(-before) for form, (before, _) in zip(index.forms, pad.widths))
    for form, extent, widths in zip(forms, shape, pad.widths):
        low, high = form.bounds
        if any(widths) and (low < 0 or high >= extent):
            spanned = _with_span(index, Span(form, extent))
            if spanned is None or index.lookup or (index.is_padded and repr(index.border) != repr(pad.value)):
                return None
            index = spanned._replace(border=pad.value)
    return index._replace(forms=forms)


def through(view: p.View, index: Index, before: Shape, after: Shape) -> Index | None:
    """The index into a view's input, or None if descriptors cannot express it."""
    match view:
        case p.Reshape():
            return index if index.flat else _through_reshape(index, before, after)
        case _ if index.flat:
            return None
        case p.Window():
            return _through_window(index, view)
        case p.Pad():
            return _through_pad(index, view, before)
        case p.Permute():
            forms = [form for _, form in sorted(zip(view.order, index.forms), key=lambda pair: pair[0])]
        case p.Slice():
            forms = [combine([form], [kept.step]).shifted(kept.start) for form, kept in zip(index.forms, view.ranges)]
        case _:
            forms = [form if old == new else Form() for form, old, new in zip(index.forms, before, after)]
    return index._replace(forms=tuple(forms))


def volume(axes: Iterable[Axis]) -> int:
    return math.prod(axis.extent for axis in axes)
