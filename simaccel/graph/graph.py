"""A graph: named inputs, named outputs, and whatever lies between them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from simaccel.dtypes import as_dtype
from simaccel.errors import expect
from simaccel.graph.primitives import Input, Spec
from simaccel.graph.tensor import Node, Tensor, as_tensor, topological


class Graph:
    """A workload built in Python, or read by a front end."""

    def __init__(self, name: str = "graph") -> None:
        self.name = name
        self.inputs: dict[str, Tensor] = {}
        self.outputs: dict[str, Tensor] = {}
        self.overwrites: dict[str, Tensor] = {}  # output name: the input whose place in DRAM it takes
        self.notes: list[str] = []  # what the front end assumed

    def input(
        self,
        name: str,
        shape: Sequence[int] | int,
        dtype: Any = "float32",
        *,
        sample: Callable[[np.random.Generator], np.ndarray] | None = None,
    ) -> Tensor:
        """Declare an input. `sample` draws its value when none is given, where not any value will do."""
        expect(name not in self.inputs, f"input {name!r} is declared twice")
        shape = (shape,) if isinstance(shape, int | np.integer) else shape
        whole = all(isinstance(extent, int | np.integer) and extent >= 0 for extent in shape)
        expect(whole, f"input {name!r} has the impossible shape {tuple(shape)}")
        tensor = Node(Input(name, sample), (), [Spec(tuple(map(int, shape)), as_dtype(dtype))]).outputs[0]
        tensor.name = name
        self.inputs[name] = tensor
        return tensor

    def output(self, name: str, value: Any, *, overwrites: Tensor | None = None) -> Tensor:
        """Declare an output. It may overwrite an input of its shape and type, as a cache updated in place does."""
        expect(name not in self.outputs, f"output {name!r} is declared twice")
        tensor = self.outputs[name] = as_tensor(value)
        if overwrites is not None:
            suits = (overwrites.shape, overwrites.dtype) == (tensor.shape, tensor.dtype)
            is_input = self.inputs.get(overwrites.name or "") is overwrites
            expect(suits and is_input, f"output {name!r} can overwrite only an input that is {tensor} too")
            self.overwrites[name] = overwrites
        return tensor

    def nodes(self) -> list[Node]:
        """The nodes that the outputs need, producers first. Those inside regions are not listed."""
        return topological(self.outputs.values())
