"""Sequences whose length is known when the model is read. They cost nothing: only their tensors exist."""

from __future__ import annotations

from simaccel import ops
from simaccel.dtypes import DType
from simaccel.errors import expect
from simaccel.frontends.onnx.registry import TensorSequence, known, onnx_operator
from simaccel.graph import Tensor, constant


@onnx_operator("SequenceEmpty", "SequenceConstruct")
def construct(*tensors: Tensor, dtype: int = 1) -> TensorSequence:
    return TensorSequence(tensors)


@onnx_operator("SplitToSequence")
def split(x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1) -> TensorSequence:
    if split is None and not keepdims:
        return TensorSequence(tuple(ops.unstack(x, axis)))
    sizes, extent = 1 if split is None else known(split).tolist(), x.shape[x.axis(axis)]
    if isinstance(sizes, int):
        expect(sizes > 0, f"cannot split {x} into parts of {sizes}")
        sizes = [min(sizes, extent - start) for start in range(0, extent, sizes)]
    return TensorSequence(tuple(ops.split(x, sizes, axis)))


@onnx_operator("ConcatFromSequence")
def concat(sequence: TensorSequence, *, axis: int, new_axis: int = 0) -> Tensor:
    return (ops.stack if new_axis else ops.concat)(sequence.tensors, axis)


@onnx_operator("SequenceLength")
def length(sequence: TensorSequence) -> Tensor:
    return constant(len(sequence.tensors), DType.INT64)


@onnx_operator("SequenceAt")
def at(sequence: TensorSequence, position: Tensor) -> Tensor:
    return sequence.tensors[known(position).item()]


@onnx_operator("SequenceInsert")
def insert(sequence: TensorSequence, x: Tensor, position: Tensor | None = None) -> TensorSequence:
    count = len(sequence.tensors)
    place = count if position is None else known(position).item()
    expect(abs(place) <= count, f"a sequence of {count} has no position {place}")
    return TensorSequence((*sequence.tensors[:place], x, *sequence.tensors[place:]))


@onnx_operator("SequenceErase")
def erase(sequence: TensorSequence, position: Tensor | None = None) -> TensorSequence:
    tensors = list(sequence.tensors)
    del tensors[-1 if position is None else known(position).item()]
    return TensorSequence(tuple(tensors))
