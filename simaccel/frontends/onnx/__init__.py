"""The ONNX front end. The onnx library is imported only when a model is read."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from simaccel.frontends.onnx.registry import OnnxNode, Subgraph, bindings, integers, is_static, known, onnx_operator
from simaccel.graph import Tensor
from simaccel.ops.pending import SpecialisedGraph

__all__ = [
    "OnnxGraph",
    "OnnxNode",
    "Subgraph",
    "bindings",
    "integers",
    "is_static",
    "known",
    "load_onnx",
    "onnx_operator",
]


class OnnxGraph(SpecialisedGraph):
    """A graph that knows the model it came from, so that onnxruntime can check it."""

    def __init__(self, name: str, model: Any, folder: Path | None) -> None:
        super().__init__(name)
        self.model = model  # without its external data
        self.folder = folder  # where that data is
        self.data_files: list[Path] = []
        self.values: dict[str, Tensor] = {}  # by their names in the model's main graph
        self.imported: list[str] = []  # those names and the names of sequences, producers first


def load_onnx(source: Any, dims: Mapping[str, int] | None = None, inputs: Mapping[str, Any] | None = None) -> OnnxGraph:
    """Import a file or a ModelProto. `inputs` give sizes to symbolic dimensions, and values to what decides a shape."""
    from simaccel.frontends.onnx.model import import_model

    return import_model(source, dims or {}, inputs or {})
