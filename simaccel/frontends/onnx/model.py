"""From an ONNX file to a graph: its inputs and their sizes, its nodes, and one refusal that lists every obstacle."""

from __future__ import annotations

import mmap
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from simaccel.dtypes import DType
from simaccel.errors import SimaccelError, UnsupportedError, WorkloadError, expect
from simaccel.frontends.onnx import OnnxGraph
from simaccel.frontends.onnx.constants import Storage
from simaccel.frontends.onnx.functions import opsets_of
from simaccel.frontends.onnx.importer import Importer, Problem, Scope, lookup
from simaccel.frontends.onnx.protos import ModelProto, ValueInfoProto
from simaccel.frontends.onnx.registry import TensorSequence, given_values, shape_deciders, specialised_inputs
from simaccel.frontends.onnx.types import onnx_dtype
from simaccel.graph import Tensor, topological
from simaccel.graph.primitives import Contract, Reduce
from simaccel.graph.rewrite import all_nodes
from simaccel.graph.tensor import as_array
from simaccel.suggestions import first_few, has_no

NEWEST_OPSET = 29  # a later one may change what an operator means
_NAMES_SHOWN = 5  # of the nodes that share one problem or note


def import_model(source: Any, dims: Mapping[str, int], inputs: Mapping[str, Any]) -> OnnxGraph:
    path = None if isinstance(source, ModelProto) else Path(source)
    try:
        return _import(source if path is None else _read(path), path, dims, inputs)
    except WorkloadError as error:
        raise type(error)(f"{path or 'the ONNX model'}: {error}") from error.__cause__
    except TypeError as error:  # protobuf gives bytes for a name that is not UTF-8
        raise WorkloadError(f"{path or 'the ONNX model'} is damaged: a name or a version in it is not valid") from error


def _read(path: Path) -> ModelProto:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return ModelProto.FromString(memoryview(data))  # type: ignore[arg-type]
    except OSError as error:
        raise WorkloadError(f"cannot read it: {error.strerror}") from None
    except (DecodeError, ValueError):
        raise WorkloadError("this is not an ONNX file, or it is cut short") from None


def _import(model: ModelProto, path: Path | None, dims: Mapping[str, int], inputs: Mapping[str, Any]) -> OnnxGraph:
    expect(model.graph.output, "the model has no outputs")
    scope = Scope(opsets_of(model))
    expect(scope.opsets, "the model does not say which opset it uses")
    if scope.opsets.get("", 0) > NEWEST_OPSET:
        raise UnsupportedError(f"opset {scope.opsets['']} is newer than {NEWEST_OPSET}, the newest that is supported")
    graph = OnnxGraph(path.stem if path else model.graph.name or "model", model, path and path.parent)
    arrays = {name: as_array(value, f"input {name!r}") for name, value in inputs.items()}
    problems = _declare_inputs(graph, dims, arrays)
    scope.values.update(graph.inputs)
    given = {tensor: arrays[name] for name, tensor in graph.inputs.items() if name in arrays}
    given_values.set({tensor: _typed(array, tensor.dtype) for tensor, array in given.items()})
    specialised: set[Tensor] = set()
    specialised_inputs.set(specialised)
    deciders: list[Tensor] = []
    shape_deciders.set(deciders)
    importer = Importer(model, Storage(path))
    try:
        importer.initialise(model.graph, scope)
        problems += importer.main_graph(model.graph, scope, {problem.node for problem in problems})
    finally:
        given_values.set({})
        shape_deciders.set([])
    if problems:
        raise _refusal(problems)
    for info in model.graph.output:
        if isinstance(lookup(scope, info.name), TensorSequence):
            raise UnsupportedError(f"output {info.name!r} is a sequence, and only tensors are supported")
        if info.name not in graph.outputs:
            graph.output(info.name, lookup(scope, info.name))
    for name, tensor in scope.values.items():
        expect(isinstance(name, str), f"the name {name!r} is not UTF-8")
        if isinstance(tensor, Tensor):
            graph.values[name], tensor.name = tensor, tensor.name or name
    graph.imported = list(scope.values)
    graph.data_files = [path.parent / location for location in importer.storage.files] if path else []
    for name, tensor in graph.inputs.items():
        if tensor in specialised:
            graph.fix(name, arrays[name])
    if deciders and (names := _untimed_work(graph, deciders)):
        listed = first_few(names, _NAMES_SHOWN)
        graph.notes.append(f"These nodes only decide shapes, so they ran ahead of time and cost no cycles: {listed}.")
    return graph


def _untimed_work(graph: OnnxGraph, deciders: list[Tensor]) -> list[str]:
    """The products and reductions that a shape needed and no output does."""
    timed = set(all_nodes(graph.nodes()))
    work = (node for node in all_nodes(topological(deciders)) if isinstance(node.primitive, Contract | Reduce))
    return list(dict.fromkeys(repr(node.origin.name) for node in work if node not in timed and node.origin))


def _typed(array: np.ndarray, dtype: DType) -> np.ndarray:
    try:
        return array.astype(dtype.numpy, copy=False)
    except (TypeError, ValueError):
        raise WorkloadError(f"an input of type {dtype} cannot take an array of {array.dtype}") from None


def _declare_inputs(graph: OnnxGraph, dims: Mapping[str, int], arrays: Mapping[str, np.ndarray]) -> list[Problem]:
    """An input with an initializer is a constant unless it is given."""
    stored = {proto.name for proto in graph.model.graph.initializer}
    infos = [info for info in graph.model.graph.input if info.name in arrays or info.name not in stored]
    names = [info.name for info in infos]
    for name in arrays:
        if name not in names:
            raise WorkloadError(has_no("it", "input", name, names))
    problems, dtypes = [], {}
    for info in infos:
        try:
            if not info.type.HasField("tensor_type"):
                raise UnsupportedError("only tensors are supported, not sequences, maps or optionals")
            dtypes[info.name] = onnx_dtype(info.type.tensor_type.elem_type)
        except UnsupportedError as error:
            problems.append(Problem(info.name, "input", error))
    declared = {info.name: _declared_shape(info, arrays.get(info.name)) for info in infos if info.name in dtypes}
    sizes = _bind_dimensions(declared, dims, arrays, graph.notes)
    for name, shape in declared.items():
        extents = [sizes[extent] if isinstance(extent, str) else extent for extent in shape]
        graph.input(name, extents, dtypes[name], sample=_mask_sample(extents) if "mask" in name.lower() else None)
    return problems


def _mask_sample(shape: list[int]) -> Callable[[np.random.Generator], np.ndarray]:
    """Ones, and then padding: each row keeps at least half of its positions."""

    def draw(random: np.random.Generator) -> np.ndarray:
        length = shape[-1] if shape else 1
        kept = random.integers((length + 1) // 2, length + 1, (*shape[:-1], 1))
        return (np.arange(length) < kept).reshape(shape)

    return draw


def _declared_shape(info: ValueInfoProto, array: np.ndarray | None) -> list[int | str]:
    """A dimension with neither size nor name is called after its place, as in `x.0`."""
    if not info.type.tensor_type.HasField("shape"):
        if array is None:
            raise WorkloadError(f"input {info.name!r} has no shape, so give it: --input {info.name}=FILE.npy")
        return list(array.shape)
    return [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or f"{info.name}.{axis}"
        for axis, dim in enumerate(info.type.tensor_type.shape.dim)
    ]


def _bind_dimensions(
    shapes: Mapping[str, list[int | str]], dims: Mapping[str, int], arrays: Mapping[str, np.ndarray], notes: list[str]
) -> dict[str, int]:
    symbols = dict.fromkeys(extent for shape in shapes.values() for extent in shape if isinstance(extent, str))
    for symbol, size in dims.items():
        expect(symbol in symbols, has_no("it", "symbolic dimension", symbol, symbols))
        expect(isinstance(size, int | np.integer) and size >= 0, f"dimension {symbol!r} cannot be {size!r}")
    sizes = dict(dims)
    for name in filter(arrays.__contains__, shapes):
        shape, actual = shapes[name], arrays[name].shape
        wanted = [sizes.setdefault(e, size) if isinstance(e, str) else e for e, size in zip(shape, actual)]
        shown = ", ".join(f"{extent}={sizes[extent]}" if extent in sizes else str(extent) for extent in shape)  # type: ignore[index]
        expect(len(shape) == len(actual) and tuple(wanted) == actual, f"input {name!r} is {actual}, not ({shown})")
    inner = {extent for shape in shapes.values() for extent in shape[1:]}
    batches = {shape[0] for shape in shapes.values() if len(shape) > 1} - inner
    unbound = [symbol for symbol in symbols if symbol not in sizes]
    missing = [symbol for symbol in unbound if symbol not in batches]
    expect(not missing, f"give a size to each symbolic dimension: {' '.join(f'--dim {name}=N' for name in missing)}")
    notes += [f"The batch dimension {symbol!r} was taken as 1. Set it with --dim {symbol}=N." for symbol in unbound]
    return sizes | dict.fromkeys(unbound, 1)


def _refusal(problems: list[Problem]) -> SimaccelError:
    nodes = defaultdict(list)
    for problem in problems:
        nodes[problem.op_type, str(problem.error)].append(repr(problem.node))
    lines = [f"{len(problems)} part{'s' * (len(problems) > 1)} of it cannot run"]
    for (op_type, reason), names in nodes.items():
        lines.append(f"  {op_type} {first_few(names, _NAMES_SHOWN)}: {reason}")
    unsupported = any(isinstance(problem.error, UnsupportedError) for problem in problems)
    refusal = (UnsupportedError if unsupported else WorkloadError)("\n".join(lines))
    refusal.__cause__ = problems[0].error.__cause__
    return refusal
