"""A graph in narrower types, which knows the graph that it stands for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from simaccel import ops
from simaccel.dtypes import DType
from simaccel.elementwise import widen
from simaccel.errors import WorkloadError
from simaccel.frontends.precision.codes import encode, scale_for, scales_constant
from simaccel.graph import Graph, Tensor, evaluate


class Accuracy(NamedTuple):
    """Errors against the model in its own types: the 2-norm of the difference, over that of the model's values."""

    tensors: dict[Tensor, float]
    outputs: dict[str, float]


def _relative_error(values: np.ndarray, reference: np.ndarray) -> float:
    """Masked scores are left out. An overflow or a NaN counts as an error of the largest float32."""
    reference = widen(reference).astype(np.float64)
    counted = np.abs(reference) < 1e30
    with np.errstate(all="ignore"):
        difference = np.linalg.norm((values - reference)[counted])
        error = difference / (np.linalg.norm(reference[counted]) or 1)
    return float(np.fmin(error, np.finfo(np.float32).max))


class NarrowedGraph(Graph):
    """Its float inputs are narrow, and its outputs of the model's own types. The first inputs given fix its scales."""

    def __init__(self, source: Graph) -> None:
        super().__init__(source.name)
        self.source = source
        self.measured = source  # what calibration runs: the source after any pruning
        self.counterparts: dict[Tensor, tuple[Tensor, Tensor | None]] = {}  # the source's tensor, and the scale
        self.cache_ranges: dict[str, float] = {}  # by output name; graphs that pass a cache on share this
        self._ranges: dict[Tensor, float | None] = {}
        self._inputs: dict[Tensor, np.ndarray] = {}

    def scale(self, tensor: Tensor, dtype: DType) -> Tensor:
        """A constant that fits the values of a tensor of `measured` into `dtype`."""
        self._ranges[tensor] = None

        def load() -> np.ndarray:
            if (largest := self._ranges[tensor]) is None:
                raise WorkloadError(f"the scales of {self.name} are not calibrated: call `sample_inputs` on it first")
            return scale_for(largest, dtype)

        return scales_constant((), DType.FLOAT32, load)

    def calibrate(self, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The source's inputs in their narrow types. They fix the scales that are still open."""
        caches = {name: tensor for name, tensor in self.measured.outputs.items() if tensor.role == "kv"}
        self._ranges |= {caches[name]: largest for name, largest in self.cache_ranges.items()}
        self._inputs = {self.source.inputs[name]: array for name, array in inputs.items()}
        unmeasured = [tensor for tensor, largest in self._ranges.items() if largest is None]
        magnitudes = [abs(tensor.astype(DType.FLOAT32)) for tensor in unmeasured]
        peaks = [ops.reduce_max(ops.where(x < np.inf, x, 0)) for x in magnitudes]
        known = {self.measured.inputs[name]: array for name, array in inputs.items()}
        self._ranges.update(zip(unmeasured, map(float, evaluate(peaks, known))))
        self.cache_ranges |= {name: self._ranges[t] or 0 for name, t in caches.items() if t in self._ranges}
        return {name: self._encode(self.inputs[name], array) for name, array in inputs.items()}

    def accuracy(self, labelled: Mapping[Tensor, np.ndarray], outputs: Mapping[str, np.ndarray]) -> Accuracy:
        """How far a run on the latest inputs lies from the source, at the float tensors that it has too."""
        pairs = {t: self.counterparts[t][0] for t in labelled if t in self.counterparts}
        pairs = {tensor: original for tensor, original in pairs.items() if original.dtype.is_float}
        names = [name for name in outputs if self.source.outputs[name].role != "kv"]
        wanted = [*pairs.values(), *(self.source.outputs[name] for name in names)]
        references = dict(zip(wanted, evaluate(wanted, self._inputs)))
        return Accuracy(
            {t: _relative_error(self.decode(t, labelled[t]), references[pairs[t]]) for t in pairs},
            {name: _relative_error(widen(outputs[name]), references[self.source.outputs[name]]) for name in names},
        )

    def decode(self, tensor: Tensor, codes: np.ndarray) -> np.ndarray:
        """The values that the codes of one of its tensors stand for."""
        scale = self.counterparts[tensor][1]
        return widen(codes) if scale is None else widen(codes) * evaluate([scale])[0]

    def _encode(self, tensor: Tensor, values: np.ndarray) -> np.ndarray:
        if (scale := self.counterparts[tensor][1]) is not None:
            return encode(values, evaluate([scale])[0], tensor.dtype)
        with np.errstate(over="ignore"):
            return widen(values).astype(tensor.dtype.numpy, copy=False)
