"""A hand-written GEMM schedule, improved step by step. Each step is verified, checked and timed.

python examples/schedule_steps.py [SIZE]
"""

import sys

import numpy as np

import simaccel as sa

STEPS = {
    "small tiles, one slot each": {"rows": 32, "slots": 1, "keeps_weights": False},
    "double-buffered": {"rows": 32, "slots": 2, "keeps_weights": False},
    "taller tiles": {"rows": 128, "slots": 2, "keeps_weights": False},
    "weights kept on chip": {"rows": 128, "slots": 2, "keeps_weights": True},
}
COLUMNS = 32  # of the array


def schedule(a, b, rows, slots, keeps_weights):
    """c = a @ b, for square int8 matrices, in tiles of `rows` x 32 results."""
    size = len(a)
    program = sa.Builder("gemm", "edge")
    left = program.input("a", a.shape, "int8", values=a)
    right = program.constant("b", b)
    result = program.output("c", a.shape, "int32", expect=a.astype(np.int32) @ b)
    strip = program.buffer("strip", "spad", (rows, size), "int8", slots=slots)
    sums = program.buffer("sums", "acc", (rows, COLUMNS), "int32", slots=slots)
    if keeps_weights:
        weights = program.buffer("weights", "spad", b.shape, "int8")
        program.copy(right, weights)
    else:
        weights = program.buffer("weights", "spad", (size, COLUMNS), "int8", slots=slots)
    with program.loop("i", size // rows) as i:
        down = slice(i * rows, i * rows + rows)
        program.copy(left[down], strip.by(i))
        with program.loop("j", size // COLUMNS) as j:
            across = slice(j * COLUMNS, j * COLUMNS + COLUMNS)
            if not keeps_weights:
                program.copy(right[:, across], weights.by(j))
            program.matmul(strip.by(i), weights[:, across] if keeps_weights else weights.by(j), sums.by(j))
            program.copy(sums.by(j), result[down, across])
    return program.trace()


def main(size=384):
    a, b = np.random.default_rng(0).integers(-128, 128, (2, size, size), np.int8)
    results = {step: sa.testing.assert_correct(schedule(a, b, **choices)) for step, choices in STEPS.items()}
    for step, result in results.items():
        print(
            f"{step:28}{result.cycles:>9,} cycles {result.utilization:>5.0%} utilised"
            f"{result.dram_read_bytes:>11,} bytes read, bound by {result.bound_by}"
        )
    return results


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
