"""From whatever names a workload to a graph. Each front end is imported when it is first needed."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from simaccel.dtypes import DType
from simaccel.errors import WorkloadError
from simaccel.files import file_of, is_script, is_trace_file
from simaccel.frontends.builders import BUILT_INS, build_built_in, build_from_file, expect_no_dims
from simaccel.frontends.inputs import sample_inputs
from simaccel.frontends.precision import Precision, apply_precision, parse_precision
from simaccel.graph import Graph
from simaccel.suggestions import did_you_mean

__all__ = ["BUILT_INS", "load_workload", "sample_inputs"]


def load_workload(
    spec: Any,
    *,
    dims: Mapping[str, int] | None = None,
    inputs: Mapping[str, Any] | None = None,
    precision: str | Precision | None = None,
    seed: int = 0,
) -> Graph:
    """The graph of an ONNX file or model, a built-in name, a one-liner, `net.py:build`, a layer table or a Graph."""
    from simaccel.ops.pending import specialise

    wanted = parse_precision(precision)
    if isinstance(spec, str | os.PathLike) and Path(spec).suffix.lower() == ".csv":
        expect_no_dims(str(spec), dims or {})
        return _load_table(spec, wanted, seed)
    graph = _load(spec, dims or {}, inputs or {}, seed)
    if not graph.outputs:
        raise WorkloadError(f"{graph.name} has no outputs, so there is nothing to run: declare one with `graph.output`")
    return apply_precision(specialise(graph, inputs or {}), wanted)


def _load_table(path: str | os.PathLike[str], wanted: Precision, seed: int) -> Graph:
    """A table's own type is int8. For any other it is read as a float model, which is then narrowed."""
    from simaccel.frontends.layer_table import load_layer_table

    wanted = replace(wanted, weights=wanted.weights or DType.INT8, activations=wanted.activations or DType.INT8)
    if wanted.weights is wanted.activations is DType.INT8:
        return apply_precision(load_layer_table(Path(path), DType.INT8, seed), Precision(sparsity=wanted.sparsity))
    return apply_precision(load_layer_table(Path(path), DType.FLOAT32, seed), wanted)


def _load(spec: Any, dims: Mapping[str, int], inputs: Mapping[str, Any], seed: int) -> Graph:
    if isinstance(spec, Graph):
        expect_no_dims(spec.name, dims)
        return spec
    is_model = type(spec).__name__ == "ModelProto"
    if not is_model and not isinstance(spec, str | os.PathLike):
        raise WorkloadError(f"a workload is a name, a path, a Graph or an ONNX model, not a {type(spec).__name__}")
    text = "" if is_model else os.fspath(spec).strip()
    suffix = Path(text).suffix.lower()
    if is_model or suffix == ".onnx":
        from simaccel.frontends.onnx import load_onnx

        return load_onnx(spec, dims=dims, inputs=inputs)
    if is_trace_file(text):
        raise WorkloadError(f"{text} is a trace, which holds commands and no graph: read it with `read_trace`")
    if is_script(text):
        file = file_of(text)
        return build_from_file(Path(file), text[len(file) + 1 :] or "build", dims)
    kind, _, arguments = (part.strip() for part in text.partition(":"))
    if kind.lower() in ("gemm", "conv"):
        from simaccel.frontends.one_liners import load_one_liner

        return load_one_liner(kind.lower(), arguments, dims, inputs, seed)
    if (name := text.lower().replace("-", "_")) in BUILT_INS:
        return build_built_in(name, dims, seed)
    raise WorkloadError(
        f"unknown workload {text!r}{did_you_mean(name, BUILT_INS)}. A workload is an .onnx file, a layer .csv, a trace "
        f".yaml, net.py:build, gemm:m=8,n=8,k=8, conv:..., or one of {', '.join(BUILT_INS)}. "
        "Language models are for `simaccel llm`"
    )
