"""Whether one simulated tensor is right. A plain, tight tolerance comes first, as working out rounding takes longer."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from simaccel.check.rounding import Estimate, estimate, real, rounding_unit
from simaccel.dtypes import DType
from simaccel.elementwise import widen
from simaccel.graph import Tensor, evaluate, topological

LAYER_TOLERANCE = 1e-5  # of each float32 element, so that a difference within it needs no explaining
END_TO_END_TOLERANCE = 1e-3
_RUNTIME_SLACK = 1e-3  # onnxruntime's approximations and orders of work are its own
_RUNTIME_FLOOR = 1e-6  # its sigmoid, tanh and erf are good to an absolute error only
_SAMPLE = 4096


class Verdict(NamedTuple):
    error: float
    difference: str = ""  # empty if the tensor is right


def _typical(array: np.ndarray, quantile: float) -> float:
    """A quantile of the magnitudes, leaving out zeros and the huge values of masks."""
    sizes = np.abs(real(array.flat[:: array.size // _SAMPLE | 1]))
    sizes = sizes[(sizes > 0) & (sizes < 1e30)]
    return float(np.quantile(sizes, quantile, method="lower")) if sizes.size else 0.0


def compare(got: np.ndarray, expected: np.ndarray, tolerance: Any = 0) -> Verdict:
    """A NaN equals a NaN, an infinity itself, and neither is within any tolerance of anything else."""
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return Verdict(1.0, f"it is {got.dtype}{list(got.shape)}, not {expected.dtype}{list(expected.shape)}")
    got, expected = widen(got), widen(expected)
    unequal = got != expected
    if not unequal.any():
        return Verdict(0.0)
    with np.errstate(all="ignore"):
        if got.dtype.kind == "f":
            gap, peak = np.abs(got - expected), float(np.abs(expected).max())
            if not np.isfinite(gap.max()):
                gap = np.where(unequal & ~(np.isnan(got) & np.isnan(expected)), gap, 0)
                peak = float(np.abs(expected).max(initial=0, where=np.isfinite(expected)))
        else:
            gap, peak = np.maximum(np.abs(real(got) - real(expected)), unequal), float(np.abs(real(expected)).max())
        wrong = ~(gap <= tolerance) & (gap != 0) | np.isinf(gap) & np.isfinite(tolerance)
    worst = float(gap.max())
    error = worst / max(peak, worst) if 0 < worst < np.inf else float(worst != 0)
    if not wrong.any():
        return Verdict(error)
    first = np.unravel_index(wrong.argmax(), got.shape)
    place = f"the first, at {list(map(int, first))}, is {got[first]:.7g} in place of {expected[first]:.7g}"
    return Verdict(error, f"{np.count_nonzero(wrong):,} of its {got.size:,} elements are wrong; {place}")


@dataclass(frozen=True)
class Judge:
    known: Mapping[Tensor, np.ndarray]  # what NumPy starts from
    fed: Mapping[Tensor, np.ndarray]  # what onnxruntime started from
    tolerance: float

    def against_numpy(self, tensor: Tensor, got: np.ndarray) -> Verdict:
        expected = self._expected(tensor)
        verdict = compare(got, expected, self._plain(tensor.dtype, expected))
        if verdict.difference:
            return compare(got, expected, self._plain(tensor.dtype, expected) + self._radius(tensor, self.known))
        return verdict

    def plainly_agrees(self, tensor: Tensor, got: np.ndarray, theirs: np.ndarray) -> Verdict:
        return compare(got, theirs, self._plain(tensor.dtype, theirs))

    def means_the_same(self, tensor: Tensor, got: np.ndarray, theirs: np.ndarray) -> Verdict:
        """For a tensor that NumPy has found right: whether onnxruntime reads the model as the importer did."""
        radius = self._radius(tensor, self.fed, any_runtime=True)
        if tensor.dtype.is_float:
            share = max(_RUNTIME_SLACK, 8 * rounding_unit(tensor.dtype))
            slack = share * (np.abs(real(theirs)) + _typical(theirs, 0.9)) + _RUNTIME_FLOOR
        else:
            slack = int(
                tensor.dtype.is_integer and tensor.dtype.bits <= 16 and np.ndim(radius) > 0
            )  # a quantiser's tie
        return compare(got, theirs, 2 * radius + slack if theirs.shape == got.shape else 0)

    def _expected(self, tensor: Tensor) -> np.ndarray:
        return evaluate([tensor], _sources(tensor, self.known))[0]

    def _radius(self, tensor: Tensor, start: Mapping[Tensor, np.ndarray], any_runtime: bool = False) -> Any:
        return _radii([tensor], _sources(tensor, start), any_runtime)[0]

    def _plain(self, dtype: DType, expected: np.ndarray) -> Any:
        if not dtype.is_float:
            return 0
        share = self.tolerance * rounding_unit(dtype.accumulator) / rounding_unit(DType.FLOAT32)
        return share * np.abs(widen(expected)) + 10 * share * _typical(expected, 0.1)


@dataclass(frozen=True)
class EndToEndJudge(Judge):
    """Goes through the whole graph once for all of `outputs`, however many they are."""

    outputs: Sequence[Tensor]

    def _expected(self, tensor: Tensor) -> np.ndarray:
        return self._all_expected[tensor]

    def _radius(self, tensor: Tensor, start: Mapping[Tensor, np.ndarray], any_runtime: bool = False) -> Any:
        return self._all_radii[tensor]

    @functools.cached_property
    def _all_expected(self) -> dict[Tensor, np.ndarray]:
        return dict(zip(self.outputs, evaluate(self.outputs, self.known)))

    @functools.cached_property
    def _all_radii(self) -> dict[Tensor, Any]:
        return dict(zip(self.outputs, _radii(self.outputs, self.known, any_runtime=True)))


def _sources(tensor: Tensor, known: Mapping[Tensor, np.ndarray]) -> dict[Tensor, np.ndarray]:
    """The known values that a tensor is made from, whether or not it is known itself."""
    nodes = [*topological(tensor.node.inputs, known), tensor.node]
    return {source: known[source] for node in nodes for source in node.inputs if source in known}


def _radii(tensors: Sequence[Tensor], known: Mapping[Tensor, np.ndarray], any_runtime: bool) -> list[Any]:
    results = estimate(tensors, {source: Estimate(value) for source, value in known.items()}, any_runtime)
    return [0 if result.radius is None else result.radius for result in results]
