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

if TYPE_CHECKING:
    from simaccel import ops, testing
    from simaccel.analysis.result import Result
    from simaccel.api import simulate
    from simaccel.frontends import load_workload
    from simaccel.graph import Graph, Tensor
    from simaccel.hardware import Hardware, load_config

__version__ = "0.1.0"

__all__ = [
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
    "load_config",
    "load_workload",
    "ops",
    "simulate",
    "testing",
]

_MODULES = ("onnx_backend", "ops", "testing")
_HOMES = {
    "Graph": "graph",
    "Hardware": "hardware",
    "Result": "analysis.result",
    "Tensor": "graph",
    "load_config": "hardware",
    "load_workload": "frontends",
    "simulate": "api",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"simaccel.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"simaccel.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'simaccel' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
