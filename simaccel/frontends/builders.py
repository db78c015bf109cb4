"""Workloads that a Python function builds, ours or a user's. Its keyword arguments are the `--dim` names."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import runpy
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from simaccel.errors import SimaccelError, WorkloadError
from simaccel.frontends.arguments import whole_number
from simaccel.frontends.weights import Weights
from simaccel.graph import Graph
from simaccel.plugins import place_of
from simaccel.suggestions import has_no

_MODELS = {  # name: (module, description)
    "resnet18": ("convolutional", "ResNet-18 on 224 x 224 images; --dim batch, size"),
    "resnet50": ("convolutional", "ResNet-50 v1.5 on 224 x 224 images; --dim batch, size"),
    "mobilenet_v2": ("convolutional", "MobileNetV2 on 224 x 224 images; --dim batch, size"),
    "bert_base": ("transformers", "BERT-base with its pooler, on 128 tokens; --dim batch, sequence"),
    "vit_base": ("transformers", "ViT-B/16 on 224 x 224 images; --dim batch, size"),
    "seq2seq": ("seq2seq", "An LSTM encoder and an attention decoder, on ragged sentences"),
}
BUILT_INS = {name: description for name, (_, description) in _MODELS.items()}


def expect_no_dims(workload: str, dims: Mapping[str, int]) -> None:
    if dims:
        raise WorkloadError(f"{workload} has no dimension {next(iter(dims))!r}: its shapes are fixed")


def _check_dims(workload: str, function: Callable[..., Any], dims: Mapping[str, int], given: int = 0) -> None:
    """`given` counts the leading parameters that are not dimensions."""
    parameters = list(inspect.signature(function).parameters.values())[given:]
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    names = [p.name for p in named]
    for name in dims:
        if name not in names and all(p.kind is not p.VAR_KEYWORD for p in parameters):
            raise WorkloadError(has_no(workload, "dimension", name, names))
    for parameter in named:
        if parameter.default is parameter.empty and parameter.name not in dims:
            raise WorkloadError(f"{workload} needs --dim {parameter.name}=N")


def build_built_in(name: str, dims: Mapping[str, int], seed: int) -> Graph:
    function = getattr(importlib.import_module(f"simaccel.frontends.models.{_MODELS[name][0]}"), name)
    _check_dims(name, function, dims, given=1)
    return function(Weights(seed), **{key: whole_number(f"dimension {key}", value) for key, value in dims.items()})


@contextlib.contextmanager
def _users_code(path: Path) -> Iterator[None]:
    """Let a script import its neighbours, and turn its faults into refusals that name its line."""
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)
    try:
        yield
    except (Exception, SystemExit) as error:  # or its sys.exit(0) would pass for a run that went well
        place = place_of(error, path)
        if isinstance(error, SimaccelError):
            raise type(error)(f"{place}: {error}") from error
        raise WorkloadError(f"{place}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)


def build_from_file(path: Path, name: str, dims: Mapping[str, int]) -> Graph:
    """The graph that the function `name` in a Python file returns."""
    with _users_code(path):
        function = runpy.run_path(str(path)).get(name)
    if not callable(function):
        raise WorkloadError(f"{path} has no function {name!r}")
    _check_dims(f"{path}:{name}", function, dims)
    with _users_code(path):
        graph = function(**dims)
    if not isinstance(graph, Graph):
        raise WorkloadError(f"{path}:{name} must return a simaccel.Graph, not a {type(graph).__name__}")
    return graph
