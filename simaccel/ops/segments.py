"""Packed batches of ragged segments."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from simaccel.dtypes import DType
from simaccel.errors import expect
from simaccel.graph import Tensor, as_tensor, constant, elementwise, evaluate, operator
from simaccel.graph.primitives import Reduce, Running
from simaccel.graph.tensor import apply, as_array
from simaccel.ops.assembling import counts
from simaccel.ops.indexing import as_type_of, gather, scatter
from simaccel.ops.pending import with_value
from simaccel.ops.requirements import all_true, require, sample_with
from simaccel.ops.shapes import along, arange, concat, split

__all__ = ["add_padding", "gather_padding", "pad_empty_samples", "remove_padding"]

_FEW = 32  # segments of known lengths that are worth a copy each; more are gathered row by row


class _Segments:
    """Axis 0 of `data`, cut into segments that are to be padded or, if `padded`, already are."""

    def __init__(self, data: Any, lengths: Any, start: int, end: int | None, padded: bool) -> None:
        self.data = as_tensor(data)
        expect(self.data.ndim, "data that is cut into segments cannot be a scalar")
        as_start = end is None or (isinstance(end, int | np.integer) and end < 0)
        self.start, self.end = counts(as_array([start, start if as_start else end]), "padding widths")
        self.extra = self.start + self.end
        rows, least = self.data.shape[0], self.extra if padded else 0
        given = as_tensor([rows] if lengths is None else lengths)
        expect(given.ndim == 1 and (given.dtype.is_integer or not given.size), f"{given} is no list of lengths")
        self.count = given.size
        rule = f"lengths must each be {least} or more and sum to the {rows} rows of the data"
        expect(self.count * least <= rows and (self.count or not rows), f"{rule}, but there are {self.count}")
        self.known: list[int] | None = None
        self.lengths = given.astype(DType.INT64)
        if given.is_constant or not self.count:
            known = evaluate([given])[0].tolist() if self.count else []
            expect(sum(known) == rows and min(known, default=least) >= least, f"{rule}, but are {np.array(known)}")
            self.known = known if self.count <= _FEW else None
            return
        spare = rows - self.count * least
        sample_with(given, lambda random: least + random.multinomial(spare, random.dirichlet(np.ones(given.size))))
        total = apply(Reduce("add", (0,)), self.lengths)
        valid = all_true((self.lengths >= least) & (self.lengths <= rows)) & (total == rows)
        self.lengths = require(self.lengths, valid, rule)

    def checked(self, result: Tensor) -> Tensor:
        """Makes a result that did not need the lengths wait for their check."""
        check = self.lengths.node
        return apply(check.primitive, result, check.inputs[1]) if len(check.inputs) == 2 else result

    def pad_rows(self, padded_lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The row numbers of the start pads and of the end pads."""
        ends = apply(Running("add", 0), padded_lengths)[:, None]
        return ends - padded_lengths[:, None] + arange(self.start), ends + arange(-self.end, 0)


def _zeros(dtype: DType, *shape: int) -> Tensor:
    return constant(0, dtype).broadcast_to(shape)


def _padding_row(data: Tensor, given: Any) -> Tensor:
    row = as_tensor(given) if isinstance(given, np.ndarray) else as_type_of(data, given)
    fits = row.shape == data.shape[1:] or (data.ndim == 1 and row.shape == (1,))
    expect(fits and row.dtype is data.dtype, f"a padding must be one row of {data}, not {row}")
    return row.reshape(data.shape[1:])


@operator
def add_padding(
    data: Any,
    lengths: Any = None,
    start_padding: Any = None,
    end_padding: Any = None,
    *,
    padding_width: int = 1,
    end_padding_width: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Puts start and end rows around each segment of axis 0. Gives the padded data and the padded lengths."""
    segments = _Segments(data, lengths, padding_width, end_padding_width, padded=False)
    data, row_shape = segments.data, segments.data.shape[1:]
    first = constant(0, data.dtype) if start_padding is None else _padding_row(data, start_padding)
    last = first if end_padding is None else _padding_row(data, end_padding)
    padded_lengths = segments.lengths + segments.extra
    rows = data.shape[0] + segments.count * segments.extra
    if rows == data.shape[0]:
        padded = segments.checked(data)
    elif segments.known is not None:
        before, after = first.broadcast_to((segments.start, *row_shape)), last.broadcast_to((segments.end, *row_shape))
        padded = concat([part for own in split(data, segments.known) for part in (before, own, after)])
    else:
        kinds = _zeros(DType.INT8, rows)  # 0 for a row of data, 1 for a start pad, 2 for an end pad
        for kind, pads in enumerate(segments.pad_rows(padded_lengths), 1):
            kinds = scatter(kinds, pads, kind) if pads.size else kinds
        kind_of_row = along(kinds, 0, data.ndim)
        padded = first if last is first else elementwise("where", kind_of_row == 1, first, last)
        if data.shape[0]:
            sources = apply(Running("add", 0), (kinds == 0).astype(DType.INT32)) - 1
            padded = elementwise("where", kind_of_row == 0, gather(data, sources), padded)
        else:
            padded = segments.checked(padded).broadcast_to((rows, *row_shape))
    return padded, padded_lengths.astype(DType.INT32)


@operator
def remove_padding(
    data: Any, lengths: Any = None, *, padding_width: int = 1, end_padding_width: int | None = None
) -> tuple[Tensor, Tensor]:
    """The inverse of `add_padding`; `lengths` counts the padded rows. Gives the data and its lengths."""
    segments = _Segments(data, lengths, padding_width, end_padding_width, padded=True)
    data, bare_lengths = segments.data, segments.lengths - segments.extra
    rows = data.shape[0] - segments.count * segments.extra
    if rows in (0, data.shape[0]):
        bare = segments.checked(data[:rows])
    elif segments.known is not None:
        bare = concat([own[segments.start : own.shape[0] - segments.end] for own in split(data, segments.known)])
    else:
        endings = scatter(_zeros(DType.INT32, rows + 1), apply(Running("add", 0), bare_lengths), 1, combine="add")
        segment_of_row = apply(Running("add", 0), endings[:rows])
        bare = gather(data, arange(segments.start, segments.start + rows) + segment_of_row * segments.extra)
    return bare, bare_lengths.astype(DType.INT32)


@operator
def gather_padding(
    data: Any, lengths: Any = None, *, padding_width: int = 1, end_padding_width: int | None = None, total: bool = False
) -> Any:
    """The sum of all start pads and the sum of all end pads or, with `total`, the one sum of both."""
    segments = _Segments(data, lengths, padding_width, end_padding_width, padded=True)
    data = segments.data
    expect(data.dtype is not DType.BOOL, "pads of bool cannot be summed")

    def summed(pads: Tensor) -> Tensor:
        if not pads.size:
            return segments.checked(_zeros(data.dtype)).broadcast_to(data.shape[1:])
        rows = gather(data, pads.reshape(-1)).astype(data.dtype.accumulator)
        return apply(Reduce("add", (0,)), rows)[0].astype(data.dtype)

    starts, ends = segments.pad_rows(segments.lengths)
    return summed(concat([starts, ends], 1)) if total else (summed(starts), summed(ends))


@operator
def pad_empty_samples(lengths: Any, *features: Any) -> tuple[Tensor, ...]:
    """Gives each empty segment one row of zeros. Gives the new lengths, then each feature."""
    lengths = as_tensor(lengths)

    def build(given: np.ndarray) -> list[Tensor]:
        expect(given.ndim == 1, f"{lengths} is no list of lengths")
        sizes = counts(given, "lengths")
        blanks = [row for row, size in zip(itertools.accumulate(sizes), sizes) if not size]
        return [_with_blank_rows(as_tensor(feature), sum(sizes), blanks) for feature in features]

    padded = with_value(lengths, build)
    new_lengths = elementwise("max", lengths, 1) if lengths.size else lengths.astype(DType.INT32)
    return new_lengths, *(padded[position] for position in range(len(features)))


def _with_blank_rows(feature: Tensor, rows: int, blanks: list[int]) -> Tensor:
    expect(feature.shape[:1] == (rows,), f"lengths that sum to {rows} cannot cut {feature}")
    runs = np.diff([0, *blanks, rows])
    return add_padding(feature, runs, padding_width=0, end_padding_width=1)[0][:-1]
