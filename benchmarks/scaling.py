"""How CPU time and memory grow from a usual input to one ten times as large, for every subcommand and feature.

    python -m benchmarks.scaling [PATTERN...] [--shrink N]

Each case runs as a whole process at size 1, which gives the cost of starting, then at a tenth of its size and at its
size. Growth compares what the last two add to the first. The exit status is 1 if anything grows faster than the work.
"""

from __future__ import annotations

import argparse
import fnmatch
import shlex
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks import scaling_inputs as inputs
from benchmarks.speed_processes import MIB, Usage, process, simaccel

SLACK = 1.5  # for noise, and for the host's caches
NOISE = 0.2  # of the cost of starting: less than this cannot be told from nothing
FILES = {
    "deep.onnx": inputs.deep_onnx,
    "rolled.yaml": inputs.rolled_trace,
    "flat.yaml": inputs.flat_trace,
    "scattered.yaml": inputs.scattered_trace,
    "pins.yaml": inputs.pins,
    "decoder.json": inputs.decoder,
    "layers.csv": inputs.layer_table,
    "measured.csv": inputs.measurements,
}
SCRIPT = Path(__file__).with_name("scaling_script.py")
DEEP, GEMM = "{graphs}:deep --dim nodes={n}", "gemm:m=256,n=256,k=256"
LLM = "llm llama3_8b -c server --precision int8"


class Case(NamedTuple):
    size: int
    line: str
    work: Callable[[int], float] = float


CASES = {
    "nodes-deep": Case(20_000, f"run {DEEP}"),
    "nodes-wide": Case(20_000, "run {graphs}:wide --dim nodes={n}"),
    "nodes-elementwise": Case(20_000, "run {graphs}:elementwise --dim nodes={n}"),
    "nodes-wide-files": Case(20_000, "run {graphs}:wide --dim nodes={n} -c server --timeline a.json --report a.html"),
    "nodes-outputs": Case(5_000, "run {graphs}:tapped --dim nodes={n} --check --output a.npz"),
    "nodes-check": Case(20_000, f"run {DEEP} --check"),
    "nodes-precision": Case(20_000, f"run {DEEP} --precision int8"),
    "nodes-files": Case(20_000, f"run {DEEP} --json --csv a.csv --report a.html --timeline a.json"),
    "nodes-table": Case(20_000, f"run {DEEP} --all-layers"),
    "nodes-inspect": Case(20_000, f"inspect {DEEP}"),
    "nodes-lower": Case(20_000, f"lower {DEEP} -o a.yaml"),
    "nodes-compare": Case(20_000, f"compare {DEEP} -c edge -c server --report a.html"),
    "nodes-explain": Case(2_000, f"explain {DEEP}"),
    "nodes-python": Case(20_000, "python graph {n}"),
    "onnx": Case(20_000, "run deep.onnx"),
    "onnx-check": Case(20_000, "run deep.onnx --check"),
    "onnx-mapping": Case(20_000, "run deep.onnx --mapping pins.yaml"),
    "onnx-lower": Case(20_000, "lower deep.onnx --check -o a.yaml"),
    "table": Case(2_000, "run layers.csv"),
    "cores": Case(64, "run resnet50 -c server --set cores={n}"),
    "cores-check": Case(64, "run resnet18 -c server --set cores={n} --check"),
    "cores-files": Case(64, "run resnet18 -c server --set cores={n} --exact --timeline a.json --report a.html"),
    "batch": Case(64, "run resnet50 --dim batch={n}"),
    "batch-check": Case(64, "run resnet18 --dim batch={n} --check"),
    "sequence": Case(512, "run bert_base --dim sequence={n}"),
    "rounds": Case(100_000, "run {graphs}:looped --dim rounds={n} --output a.npz"),
    "trace-rolled": Case(1_000_000, "run rolled.yaml --check --exact"),
    "trace-timeline": Case(1_000_000, "run rolled.yaml --exact --timeline a.json --report a.html"),
    "trace-flat": Case(1_000_000, "run flat.yaml --check"),
    "trace-flat-files": Case(200_000, "run flat.yaml --json --timeline a.json --report a.html"),
    "trace-inspect": Case(200_000, "inspect flat.yaml"),
    "trace-scattered": Case(50_000, "run scattered.yaml --check --timeline a.json --report a.html"),
    "trace-python": Case(200_000, "python trace {n}"),
    "llm-prompt": Case(8_000, f"{LLM} --prompt {{n}} --generate 2", lambda n: n + n * n / 30_000),  # attention
    "llm-generate": Case(4_000, f"{LLM} --generate {{n}}"),
    "llm-batch": Case(64, f"{LLM} --batch {{n}}"),
    "llm-chips": Case(64, "llm llama3_70b -c server --precision int8 --chips {n}"),
    "llm-check": Case(100, "llm decoder.json --prompt 8 --generate 2 --check --report a.html"),
    "sweep": Case(500, f"sweep {GEMM} --vary 'dma.setup={{cycles}}' -o study --report a.html"),
    "search": Case(200, f"search {GEMM} --vary 'dma.setup={{cycles}}' --vary cores=1,2 --trials {{n}} -o study"),
    "calibrate": Case(200, "calibrate measured.csv --fit dma.setup --folds 4 -o a.yaml"),
}


def run(case: Case, size: int) -> Usage:
    cycles = ",".join(f"{n} cycles" for n in range(size)) if "{cycles}" in case.line else ""
    arguments = shlex.split(case.line.format(n=size, graphs=shlex.quote(inputs.__file__), cycles=cycles))
    with tempfile.TemporaryDirectory() as folder:
        for name in FILES.keys() & arguments:
            FILES[name](size, Path(folder, name))
        if arguments[0] == "python":
            return process(sys.executable, SCRIPT, *arguments[1:], cwd=Path(folder))
        return simaccel(*arguments, cwd=Path(folder))


def growth(start: float, usual: float, large: float) -> float:
    return max(large - start, NOISE * start) / max(usual - start, NOISE * start)


def measure(name: str, shrink: int) -> bool:
    case = CASES[name]
    large = max(case.size // shrink, min(case.size, 40))
    sizes = [1, large // 10, large]
    run(case, 1)  # warms the caches
    runs = [run(case, size) for size in sizes]
    seconds, mebibytes = [usage.cpu_seconds for usage in runs], [usage.peak_bytes / MIB for usage in runs]
    least, usual, most = map(case.work, sizes)
    work = (most - least) / (usual - least)
    fine = max(growth(*seconds), growth(*mebibytes)) <= SLACK * work
    cells = [name, f"{sizes[1]:,} to {sizes[2]:,}", f"{work:.1f}"]
    cells += [", ".join(f"{value:.1f}" for value in seconds), f"{growth(*seconds):.1f}"]
    cells += [", ".join(f"{value:.0f}" for value in mebibytes), f"{growth(*mebibytes):.1f}", "yes" if fine else "NO"]
    print(f"| {' | '.join(cells)} |", flush=True)
    return fine


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="PATTERN", help=", ".join(CASES))
    parser.add_argument("--shrink", type=int, default=1, help="divide every size, for a quick look")
    given = parser.parse_args()
    names = [name for name in CASES if any(fnmatch.fnmatch(name, pattern) for pattern in given.patterns)]
    if not names:
        parser.error(f"no case is named like {', '.join(given.patterns)}")
    print("| Case | Size | Work grows | CPU seconds | Growth | Peak MiB | Growth | In step |\n" + "|---" * 8 + "|")
    return int(not all([measure(name, given.shrink) for name in names]))  # noqa: C419


if __name__ == "__main__":
    sys.exit(main())
