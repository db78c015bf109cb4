"""One matrix product on the simplest systolic array, against SCALE-Sim's compute cycles."""

from __future__ import annotations

from benchmarks.validate.cases import Case
from simaccel.hardware import load_config
from simaccel.program.builder import Builder
from simaccel.timing import time_program

MEASURED, PART = "cycles", "dataflow"


def predict(case: Case) -> int:
    array = {key: case[key] for key in ("dataflow", "rows", "cols")}
    hardware = load_config(
        {
            "clock": "1 GHz",
            "dram": {"kind": "ideal"},
            "scratchpads": {"spad": {"size": "1 TiB"}},
            "matrix": array | {"overlap_preload": False, "overlap_folds": False, "drain": False},
            "vector": {"lanes": 1},
        }
    )
    builder, (m, n, k) = Builder(), (case[key] for key in "mnk")
    a, b = builder.buffer("a", "spad", (m, k), "int8"), builder.buffer("b", "spad", (k, n), "int8")
    builder.matmul(a, b, builder.buffer("c", "spad", (m, n), "int32"))
    return time_program(builder.trace().program, hardware).cycles
