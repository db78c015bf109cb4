"""Makes transfers cheaper: indices that only count become addresses, and short strides become whole rows."""

from __future__ import annotations

from simaccel.compiler.indexing import Form, Index, Span, combine
from simaccel.compiler.nest import Kind, Nest, Value
from simaccel.hardware import Hardware, costs
from simaccel.program.commands import DRAM

_SAMPLE = 256  # elements of a row, by which to compare two ways to load it


def _as_form(value: Value) -> Form | None:
    """An integer value as an affine form of positions and loop indices, if it is one."""
    value = value.resolved
    if not value.dtype.is_integer or value.dtype.bits < 32:
        return None
    if value.kind is Kind.NUMBER:
        return Form((), int(value.number))
    if value.kind is Kind.POSITION:
        return value.address
    linear = value.kind is Kind.MAP and value.operation in ("cast", "add", "sub", "neg", "mul")
    forms = [form for argument in value.arguments if linear and (form := _as_form(argument)) is not None]
    if not linear or len(forms) < len(value.arguments):
        return None
    if value.operation == "mul":
        number, other = sorted(forms, key=lambda form: len(form.factors))
        form = None if number.factors else combine([other], [number.constant])
    else:
        form = combine(forms, {"sub": (1, -1), "neg": (-1,)}.get(value.operation, (1, 1)))
    return form if form and max(map(abs, form.bounds)) < 2**31 else None


def _substituted(index: Index, indices: Value) -> Index | None:
    lookup, form = index.lookup, _as_form(indices)
    if lookup is None or form is None or index.spans or form.bounds[0] < 0 or form.bounds[1] >= lookup.extent:
        return None

    def resolved(own: Form) -> Form:
        others = Form(tuple(term for term in own.factors if term[0] is not lookup), own.constant)
        return combine([others, form], [1, own.terms.get(lookup, 0)])

    return index._replace(forms=tuple(map(resolved, index.forms)), lookup=None)


def resolve_counting_indices(nest: Nest) -> None:
    """A gather or a scatter by positions or a loop's index, provably in range, is a plain transfer."""
    for value in nest.values():
        if value.kind is Kind.LOAD and value.arguments and (index := _substituted(value.index, value.arguments[0])):
            value.index, value.arguments = index, []
    if nest.indices is None or nest.combine or not (index := _substituted(nest.index, nest.indices)):
        return
    # Only if each update has a place of its own.
    scattered = {axis for axis in nest.axes if axis.ordered}
    form = _as_form(nest.indices)
    terms = {axis: factor for axis, factor in form.terms.items() if not axis.counts_rounds} if form else {}
    if terms.keys() == scattered and all(factor > 0 for factor in terms.values()):
        nest.index, nest.indices = index, None
        for axis in scattered:
            # Where rounds may write over each other, one core must do it.
            axis.ordered = form is not None and len(terms) < len(form.terms)


def load_whole_rows(value: Value, hardware: Hardware) -> None:
    """Where picking elements one by one costs more than loading the gaps between them too, load those too."""
    terms, tied = value.address.terms, {axis for span in value.index.spans for axis in span.form.terms}
    axis = min(value.axes, key=lambda axis: abs(terms.get(axis, 0)) or 2**62, default=None)
    if axis is None or axis in tied or value.index.lookup or terms.get(axis, 0) in (0, 1):
        return
    step, pad = terms[axis], next(iter(hardware.scratchpads))
    picked = costs.transfer_cost(hardware, DRAM, pad, _SAMPLE, value.dtype.bytes(1), value.dtype.bytes(abs(step)))
    whole = costs.transfer_cost(hardware, DRAM, pad, 1, value.dtype.bytes(_SAMPLE * abs(step)), 0)
    if whole.dma < 0.8 * picked.dma:
        value.index = value.index._replace(spans=(*value.index.spans, Span(Form(((axis, step),)))))
