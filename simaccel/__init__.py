"""A simulator of neural-network accelerators: cycle counts backed by checked tensors.

Names are imported when first used, so that the command line starts quickly.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from simaccel.errors import (
    CheckError,
    ConfigError,
    MappingError,
    ProgramError,
    SimaccelError,
    UnsupportedError,
    WorkloadError,
)
from simaccel.version import __version__

if TYPE_CHECKING:
    from simaccel import ops, testing
    from simaccel.analysis.result import Result
    from simaccel.api import simulate
    from simaccel.explore.compare import compare
    from simaccel.explore.explain import explain
    from simaccel.explore.search import search
    from simaccel.explore.study import load_study
    from simaccel.explore.sweep import sweep
    from simaccel.frontends import load_workload
    from simaccel.frontends.onnx import onnx_operator
    from simaccel.graph import Graph, Tensor, operator
    from simaccel.hardware import Hardware, load_config
    from simaccel.llm import simulate_llm
    from simaccel.plugins import load_plugins
    from simaccel.program.builder import Builder
    from simaccel.program.trace import read_trace, write_trace

__all__ = [
    "Builder",
    "CheckError",
    "ConfigError",
    "Graph",
    "Hardware",
    "MappingError",
    "ProgramError",
    "Result",
    "SimaccelError",
    "Tensor",
    "UnsupportedError",
    "WorkloadError",
    "__version__",
    "compare",
    "explain",
    "load_config",
    "load_plugins",
    "load_study",
    "load_workload",
    "onnx_operator",
    "operator",
    "ops",
    "read_trace",
    "search",
    "simulate",
    "simulate_llm",
    "sweep",
    "testing",
    "write_trace",
]

_MODULES = ("llm", "onnx_backend", "ops", "testing")
_HOMES = {
    "Builder": "program.builder",
    "Graph": "graph",
    "Hardware": "hardware",
    "Result": "analysis.result",
    "Tensor": "graph",
    "compare": "explore.compare",
    "explain": "explore.explain",
    "load_config": "hardware",
    "load_plugins": "plugins",
    "load_study": "explore.study",
    "load_workload": "frontends",
    "onnx_operator": "frontends.onnx",
    "operator": "graph",
    "read_trace": "program.trace",
    "search": "explore.search",
    "simulate": "api",
    "simulate_llm": "llm",
    "sweep": "explore.sweep",
    "write_trace": "program.trace",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"simaccel.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"simaccel.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'simaccel' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
