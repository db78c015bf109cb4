"""The onnx package's node tests, through commands and at their own tolerances.

python -m benchmarks.onnx_nodes [CONFIG]
"""

import sys
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.runner import Runner
from onnx.reference import ReferenceEvaluator

from simaccel import SimaccelError, onnx_backend
from simaccel.errors import ProgramError


def node_tests() -> list[Any]:
    with warnings.catch_warnings(action="ignore"):
        return sorted(collect_testcases(None), key=lambda case: case.name)


def _matches(case: Any, run: Callable[[list[Any]], Sequence[Any]]) -> bool:
    for data_set in case.data_sets:
        inputs, expected = (
            [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in side] for side in data_set
        )
        outputs = run(inputs)
        try:
            Runner.assert_similar_outputs(list(map(np.asarray, expected)), outputs, case.rtol, case.atol)
        except AssertionError:
            return False
    return True


def outcome(case: Any, config: str = "tiny") -> str:
    try:
        if _matches(case, onnx_backend.prepare(case.model, config=config).run):
            return "passed"
    except ProgramError:
        raise
    except SimaccelError:
        return "refused"
    names = [info.name for info in case.model.graph.input]
    reference_matches = _matches(case, lambda x: ReferenceEvaluator(case.model).run(None, dict(zip(names, x))))
    return "differs" if reference_matches else "differs, as ONNX's reference evaluator does"


if __name__ == "__main__":
    outcomes = {case.name: outcome(case, *sys.argv[1:]) for case in node_tests()}
    for name, result in outcomes.items():
        if result.startswith("differs"):
            print(f"{name}: {result}")
    for result, count in Counter(outcomes.values()).most_common():
        print(f"{count:5} {count / len(outcomes):6.1%} {result}")
