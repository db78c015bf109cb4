"""ONNX's backend API. Every run is compiled to commands for a config, and executed on the simulated chip."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from simaccel.api import simulate
from simaccel.errors import UnsupportedError, expect
from simaccel.frontends.onnx.types import declaration
from simaccel.hardware import Hardware, load_config

__all__ = ["Backend", "PreparedModel", "prepare", "run_model", "run_node", "supports_device"]


@dataclass
class PreparedModel(base.BackendRep):
    """A model and a chip. It is compiled at each run, since shapes may depend on the inputs."""

    model: onnx.ModelProto
    hardware: Hardware
    options: dict[str, Any]

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position or by name, for inputs by name, by position, or a single array."""
        arrays = {name: _array(value) for name, value in self._by_name(inputs).items()}
        result = simulate(self.model, self.hardware, inputs=arrays, **self.options, **kwargs)
        names = [output.name for output in self.model.graph.output]
        return base.namedtupledict("Outputs", names)(*(result.outputs[name] for name in names))

    def _by_name(self, inputs: Any) -> Mapping[str, Any]:
        graph = self.model.graph
        stored = {proto.name for proto in graph.initializer}
        needed = [info.name for info in graph.input if info.name not in stored]
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, Sequence) else [inputs]
            names = [info.name for info in graph.input] if len(values) == len(graph.input) else needed
            expect(len(values) == len(names), f"the model takes {len(names)} inputs, not {len(values)}")
            inputs = dict(zip(names, values))
        missing = [name for name in needed if name not in inputs]
        expect(not missing, f"the inputs {', '.join(missing)} are missing")
        return inputs


def _array(value: Any) -> Any:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


class Backend(base.Backend):
    @classmethod
    def prepare(
        cls, model: onnx.ModelProto, device: str = "CPU", config: Any = "edge", **options: Any
    ) -> PreparedModel:
        """`config` is what `load_config` takes, and `options`, such as `check`, are those of `simulate`."""
        if not cls.supports_device(device):
            raise UnsupportedError(f"the simulator runs on the CPU, not on {device!r}")
        # ONNX's test runner passes each case's tolerances along with its other settings.
        options = {key: value for key, value in options.items() if key not in ("rtol", "atol")}
        return PreparedModel(model, load_config(config), options)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> tuple[Any, ...]:
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs)))
        declared = [declaration(*item) for item in arrays.items()]
        results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opset = onnx.helper.make_opsetid(node.domain, options.pop("opset_version", onnx.defs.onnx_opset_version()))
        model = onnx.helper.make_model(onnx.helper.make_graph([node], "node", declared, results), opset_imports=[opset])
        return cls.run_model(model, arrays, device, **options)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.split(":")[0] == "CPU"


prepare, run_model, run_node = Backend.prepare, Backend.run_model, Backend.run_node
supports_device = Backend.supports_device
