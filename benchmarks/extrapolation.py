"""How far extrapolated cycles are from `--exact`, on seeded random layers and networks and varied presets.

python -m benchmarks.extrapolation FIRST_SEED COUNT
"""

from __future__ import annotations

import random
import sys

import numpy as np

import simaccel as sa
from simaccel.compiler import compile_graph
from simaccel.frontends import load_workload
from simaccel.hardware import Hardware, preset_names
from simaccel.program.commands import Program
from simaccel.timing import time_program

MOST_COMMANDS, MOST_BYTES = 1_000_000, 8e9  # of a case whose exact run is waited for


def random_case(seed: int) -> tuple[Program, Hardware]:
    rng = random.Random(seed)

    def size(low: int, high: int) -> int:
        return int(low * (high / low) ** rng.random())

    preset, changes = rng.choice([*preset_names(), "edge", "server"]), {}
    if rng.random() < 0.3:
        changes["cores"] = rng.choice([1, 2, 4, 8, 16])
    if rng.random() < 0.4:
        changes["matrix.rows"] = changes["matrix.cols"] = rng.choice([16, 32, 64, 128])
    hw = sa.load_config(preset, changes)
    dtype = rng.choice([t for t in ("int8", "bfloat16", "float16") if not hw.matrix.rates or t in hw.matrix.rates])
    if rng.random() < 0.03:
        network = rng.choice(["resnet18", "mobilenet_v2", "bert_base"])
        return compile_graph(load_workload(network, dims={"batch": size(1, 32)}, precision=dtype), hw), hw
    gemm = f"gemm:m={size(200, 16000)},n={size(200, 9000)},k={size(30, 6000)}"
    conv = f"conv:h={size(28, 400)},cin={size(3, 512)},cout={size(16, 512)},batch={size(1, 8)},pad=1"
    conv += f",kernel={rng.choice([1, 3, 5])},stride={rng.choice([1, 1, 2])}"
    return compile_graph(load_workload(f"{rng.choice([gemm, conv])},dtype={dtype}"), hw), hw


def main(first: int, count: int) -> int:
    errors = []
    for seed in range(first, first + count):
        program, hw = random_case(seed)
        quick = time_program(program, hw)
        if quick.extrapolated and quick.commands <= MOST_COMMANDS and quick.dram_read_bytes <= MOST_BYTES:
            errors.append(abs(quick.cycles / time_program(program, hw, exact=True).cycles - 1))
            if errors[-1] > 0.01:
                print(f"seed {seed}: {program.name} on {hw.name}: {errors[-1]:.1%}. {quick.notes}", flush=True)
    print(f"{len(errors)} extrapolated cases: {np.mean(errors):.2%} on average, {max(errors):.2%} at worst")
    return max(errors) > 0.01


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
