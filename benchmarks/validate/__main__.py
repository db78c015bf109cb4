"""python -m benchmarks.validate SET CASES [--predictions OUT.csv] [--plot OUT.svg]"""

from __future__ import annotations

import argparse
import importlib
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import ModuleType

from benchmarks.validate.cases import Case, read_cases, summarise
from benchmarks.validate.plot import plot
from simaccel.cli.options import require_outputs
from simaccel.errors import SimaccelError, WorkloadError
from simaccel.files import write_csv

_NOT_INPUTS = {"id", "split", "family", "cycles", "ns", "stream_ns", "row_hits", "activates"}


def _predict(name: str, reference: ModuleType, cases: list[Case]) -> list[float]:
    """The model sees a case's inputs, and nothing else."""
    inputs = [{key: case[key] for key in case.keys() - _NOT_INPUTS} for case in cases]
    reference.predict(inputs[0])  # loads the kernels
    if name == "gemmini":  # the one set that takes minutes
        with ProcessPoolExecutor() as pool:
            return list(pool.map(reference.predict, inputs))
    start = time.process_time()
    predicted = [reference.predict(case) for case in inputs]
    if name == "dram":
        seconds = time.process_time() - start
        print(f"{sum(map(reference.payload, cases)) / seconds / 1e9:.1f} GB of payload a CPU second")
    return predicted


def validate(name: str, path: Path, predictions: Path | None = None, picture: Path | None = None) -> None:
    require_outputs(predictions, picture, keep=[path])
    reference = importlib.import_module(f"benchmarks.validate.{name.replace('-', '_')}")
    try:
        cases = read_cases(path)
        predicted = _predict(name, reference, cases)
        records = [{"id": case["id"], "predicted": value} for case, value in zip(cases, predicted)]
        known = [
            (str(case.get(reference.PART, name)), float(case[reference.MEASURED]), value)
            for case, value in zip(cases, predicted)
            if case.get(reference.MEASURED)
        ]
    except (LookupError, ValueError, TypeError, AttributeError, ZeroDivisionError) as error:
        raise WorkloadError(f"{path} does not hold cases of the set {name}: {error!r}") from None
    if predictions:
        write_csv(predictions, records)
    if not known:
        print(f"{len(cases)} cases predicted; none has a measurement")
        return
    columns = [list(column) for column in zip(*known)]
    print(f"{name}: |predicted / measured - 1|\n{summarise(*columns)}")
    if picture:
        plot(picture, f"{name}, in {reference.MEASURED}", *columns)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.validate", description="Predict an outside reference.")
    parser.add_argument("set", choices=["dram", "systolic", "gemmini", "tpu-v3"])
    parser.add_argument("cases", type=Path)
    parser.add_argument("--predictions", type=Path, metavar="OUT.csv")
    parser.add_argument("--plot", type=Path, metavar="OUT.svg")
    arguments = parser.parse_args()
    try:
        validate(arguments.set, arguments.cases, arguments.predictions, arguments.plot)
    except SimaccelError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)


if __name__ == "__main__":
    main()
