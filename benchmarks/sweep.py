"""How sweeps scale, and how much of a grid's Pareto front a search finds.

python -m benchmarks.sweep [scaling] [search] [--workload W] [--points N]
"""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import simaccel as sa
from simaccel.explore.pareto import hypervolume

SIDES = [8, 16, 24, 32, 40, 48, 64, 80, 96, 128]
SIZES = ["64KiB", "128KiB", "256KiB", "512KiB", "1MiB"]
COUNTING = """
import simaccel as sa

def build():
    with open({log!r}, "a") as log:
        log.write("loaded\\n")
    return sa.load_workload({workload!r})
"""


def scaling(workload: str, points: int, folder: Path) -> None:
    """A script logs each load of the workload. The sweep itself loads it once too, to check it."""
    log, script = folder / "loads.txt", folder / "counted.py"
    script.write_text(COUNTING.format(log=str(log), workload=workload))
    vary = {"matrix.rows": SIDES[: max(points // 20, 1)], "matrix.cols": [16, 32, 64, 128]}
    study = sa.load_study(workloads=f"{script}:build", vary=vary | {"scratchpads.spad.size": SIZES})
    sa.simulate("gemm:m=8,n=8,k=8")  # so that neither run compiles kernels
    seconds = {}
    for workers in (1, 2):
        log.write_text("")
        start = time.perf_counter()
        result = sa.sweep(study, folder / str(workers), workers=workers)
        seconds[workers] = time.perf_counter() - start
        loads, failed = len(log.read_text().split()) - 1, sum(bool(row["error"]) for row in result.points)
        print(
            f"{workers} workers: {result.simulated} points ({failed} failed), {seconds[workers]:.1f} s, {loads} loads"
        )
    print(f"two workers are {seconds[1] / seconds[2]:.2f} times as fast as one (target 1.7)")


def search(workload: str, folder: Path) -> None:
    """Objectives are scaled so that the grid's front spans 0 to 1 in each. The reference point is 1.1."""
    vary = {
        "matrix.rows": SIDES,
        "matrix.cols": SIDES[1::2],
        "scratchpads.spad.size": SIZES,
        "dram.channels": [1, 2, 4, 8],
    }
    keys = {"workloads": workload, "vary": vary, "precision": "int8"}
    grid = sa.sweep(sa.load_study(**keys), folder)

    def front(result):
        return np.array([[row[goal] for goal in result.study.goals] for row in result.points if row["pareto"]])

    best = front(grid)

    def volume(points):
        return hypervolume((points - best.min(axis=0)) / np.ptp(best, axis=0), np.full(3, 1.1))

    found = front(sa.search(sa.load_study(**keys, trials=150), folder))
    print(f"150 trials of {len(grid.points)} reach {volume(found) / volume(best):.1%} of the hypervolume (target 95%)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["scaling", "search"])
    parser.add_argument("--workload", help="by default ResNet-50 for scaling, and ResNet-18 for the search")
    parser.add_argument("--points", type=int, default=200, help="of the scaling sweep: a multiple of 20, up to 200")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if "scaling" in options.parts:
            scaling(options.workload or "resnet50", options.points, Path(folder))
        if "search" in options.parts:
            search(options.workload or "resnet18", Path(folder, "search"))


if __name__ == "__main__":
    main()
