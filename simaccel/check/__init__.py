"""Holds every layer's simulated values against a reference that is fed that layer's simulated inputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from simaccel.check.cuts import Cut, find_cuts
from simaccel.check.verdicts import END_TO_END_TOLERANCE, LAYER_TOLERANCE, EndToEndJudge, Judge, Verdict, compare
from simaccel.dtypes import DType
from simaccel.frontends.onnx import OnnxGraph
from simaccel.graph import Graph, Tensor
from simaccel.graph.primitives import Map
from simaccel.program.commands import Layer

__all__ = ["Check", "check_values"]

_NOTABLE = 0.01  # an error from end to end that the user would take for a fault


@dataclass
class Check:
    """An error is the greatest difference in a tensor, as a share of its greatest magnitude."""

    reference: str  # "onnxruntime" or "numpy"
    passed: bool = True
    max_error: float = 0.0
    failed_layer: str | None = None  # the first that differs
    message: str = ""  # where and how it differs
    layers: dict[str, float] = field(default_factory=dict)  # each one's error
    notes: list[str] = field(default_factory=list)

    def record(self, verdict: Verdict, layer: Layer | None, what: str) -> None:
        self.max_error = max(self.max_error, verdict.error)
        if layer is not None:
            self.layers[layer.name] = max(self.layers.get(layer.name, 0.0), verdict.error)
        if self.passed and verdict.difference:
            self.passed, self.failed_layer = False, layer.name if layer else None
            where = what if layer is None else f"layer {layer.name!r} ({what})"
            self.message = f"{where} differs from the reference: {verdict.difference}"


def check_values(
    graph: Graph,
    inputs: Mapping[str, np.ndarray],
    labelled: Mapping[Tensor, np.ndarray],
    layers: Mapping[Tensor, Layer | None],
    outputs: Mapping[str, np.ndarray],
    progress: Callable[[float], None] | None = None,
) -> Check:
    """Check the `labelled` tensors in the order they were made, then the outputs, and float32 ones end to end too."""
    check = Check("numpy")
    given = {tensor: np.asarray(inputs[name]) for name, tensor in graph.inputs.items()}
    made = {tensor: value for tensor, value in labelled.items() if tensor not in given}
    cuts = find_cuts(graph, made) if isinstance(graph, OnnxGraph) else {}
    theirs = _ask_runtime(graph, given, cuts, check)
    fed = {cut.tensor: cut.value for cut in cuts.values()}
    judge = Judge(made | given, fed | given, LAYER_TOLERANCE)
    for done, (tensor, value) in enumerate(made.items(), 1):
        verdict = _verdict(judge, tensor, value, cuts.get(tensor), theirs)
        check.record(verdict, layers.get(tensor), f"tensor {tensor.name or tensor!r}")
        if progress:
            progress(done / len(made))
    for name, tensor in graph.outputs.items():
        if tensor in judge.known:
            verdict = compare(outputs[name], judge.known[tensor])
        else:
            verdict = _verdict(judge, tensor, outputs[name], Cut(name, tensor, outputs[name]), theirs)
        check.record(verdict, layers.get(tensor), f"output {name!r}")
    if check.passed and len(made) > 1 and _is_unquantised(graph):
        ends = {name: end for name, end in graph.outputs.items() if end.dtype is DType.FLOAT32 and end not in given}
        theirs = theirs and _ask_runtime(graph, given, {}, check)
        judge = EndToEndJudge(given, given, END_TO_END_TOLERANCE, list(ends.values()))
        for name, tensor in ends.items():
            verdict = _verdict(judge, tensor, outputs[name], Cut(name, tensor, outputs[name]), theirs)
            check.record(verdict, None, f"from end to end, output {name!r}")
            if verdict.error > _NOTABLE and not verdict.difference:
                check.notes.append(
                    f"From end to end, output {name!r} is {verdict.error:.0%} off the reference. The model can amplify "
                    "rounding that far, so only the check of each layer vouches for it."
                )
    return check


def _verdict(
    judge: Judge, tensor: Tensor, got: np.ndarray, cut: Cut | None, theirs: Mapping[str, np.ndarray]
) -> Verdict:
    if cut is None or cut.name not in theirs:
        return judge.against_numpy(tensor, got)
    verdict = judge.plainly_agrees(cut.tensor, cut.value, theirs[cut.name])
    if not verdict.difference:
        return verdict
    verdict = judge.against_numpy(tensor, got)
    return verdict if verdict.difference else judge.means_the_same(cut.tensor, cut.value, theirs[cut.name])


def _ask_runtime(
    graph: Graph, given: Mapping[Tensor, np.ndarray], cuts: Mapping[Tensor, Cut], check: Check
) -> dict[str, np.ndarray]:
    """onnxruntime's values by name, or none if it cannot be the reference."""
    if not isinstance(graph, OnnxGraph):
        return {}
    from simaccel.check.runtime import Unavailable, run_cut

    try:
        inputs = {name: given[tensor] for name, tensor in graph.inputs.items()}
        theirs = run_cut(graph, inputs, {cut.name: cut.value for cut in cuts.values()})
    except Unavailable as reason:
        check.notes.append(f"The check used NumPy, as onnxruntime cannot run this model: {reason}")
        return {}
    check.reference = "onnxruntime"
    return theirs


def _is_unquantised(graph: Graph) -> bool:
    """Whether no float is rounded to a narrow type, which would turn a last bit's difference into a whole step."""
    maps = (node for node in graph.nodes() if isinstance(node.primitive, Map) and node.inputs[-1].dtype.is_float)
    return all(node.outputs[0].dtype.bits >= 32 or node.outputs[0].dtype is DType.BOOL for node in maps)
