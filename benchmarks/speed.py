"""Every speed target, as a ratio to a peer in the same run, with warm caches and one thread.

    python -m benchmarks.speed [SECTION...] [--topology Resnet18.csv] [--cache FOLDER]

The peers and the pretrained models are installed in the cache folder on first use. The exit status is 1 if a target is
missed or cannot be measured.
"""

from __future__ import annotations

import argparse
import functools
import operator
import os
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

# First, as it sets the threads that Numba starts with.
from benchmarks import values  # isort: split

from benchmarks import speed_peers as peers
from benchmarks import timing_loop
from benchmarks.speed_processes import MIB, Usage, process, simaccel
from simaccel.hardware import load_config, preset_names

FOUR_CORES = ("-c", "server", "--set", "matrix.arrays=1", "--set", "dram.channels=16")
MOST_EXACT_COMMANDS = 20_000_000
CACHED_CALL = "import numba\nnumba.njit(cache=True)(lambda x: x + 1)(1)\n"
RELATIONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt}


class Figure(NamedTuple):
    work: str
    detail: str
    value: float
    relation: str
    target: float

    @property
    def met(self) -> bool:
        return RELATIONS[self.relation](self.value, self.target)

    def __str__(self) -> str:
        target = f"{self.relation} {self.target:g}"
        return f"| {self.work} | {self.detail} | {self.value:.3g} | {target} | {'yes' if self.met else 'NO'} |"


@dataclass
class Bench:
    cache: Path
    scratch: Path
    topology: Path | None
    rounds: int
    cpu_time: bool

    def seconds(self, usage: Usage) -> float:
        return usage.cpu_seconds if self.cpu_time else usage.seconds

    def repeat(self, job: Callable[..., Usage], *arguments: Any, **options: Any) -> list[Usage]:
        """One run warms the caches, and is left out."""
        return [job(*arguments, **options) for _ in range(self.rounds + 1)][1:]

    def best(self, *arguments: str | Path) -> Usage:
        return min(self.repeat(simaccel, "run", *arguments, "--json"), key=self.seconds)


def ratio(work: str, top: float, bottom: float, relation: str, target: float, unit: str = "s") -> Figure:
    return Figure(work, f"{top:,.4g} {unit} / {bottom:,.3g} {unit}", top / bottom, relation, target)


def scalesim(bench: Bench) -> Iterator[Figure]:
    installed, work = peers.environment("scalesim", bench.cache), "`Resnet18.csv` on 128 x 128"
    topology = bench.topology or next(installed.rglob("Resnet18.csv"), None)
    if topology is None:
        hint = "not measured: give `--topology`, from topologies/conv_nets/ in SCALE-Sim's repository"
        yield Figure(work, hint, float("nan"), ">=", 60)
        return
    config = peers.write_scalesim_config(bench.scratch)
    ours, theirs = bench.best(topology, "-c", config), peers.run_scalesim(installed, config, topology.resolve())
    yield ratio(f"{work}: SCALE-Sim's time / ours", bench.seconds(theirs), bench.seconds(ours), ">=", 60)
    yield ratio(f"{work}: SCALE-Sim's memory / ours", theirs.peak_bytes / MIB, ours.peak_bytes / MIB, ">=", 10, "MiB")


def zigzag(bench: Bench) -> Iterator[Figure]:
    installed = peers.environment("zigzag", bench.cache)
    ours, built_in = bench.best(peers.zigzag_inputs(installed)[0]), bench.best("resnet18")
    theirs = bench.seconds(peers.run_zigzag(installed, bench.scratch))
    yield ratio("ZigZag's `resnet18.onnx` on `edge`: its time / ours", theirs, bench.seconds(ours), ">=", 25)
    yield ratio("Built-in `resnet18` on `edge`: ZigZag's time / ours", theirs, bench.seconds(built_in), ">=", 20)
    yield Figure("Built-in `resnet18` on `edge`: peak MiB", "", built_in.peak_bytes / MIB, "<", 400)


def resnet50(bench: Bench) -> Iterator[Figure]:
    """Each run is a new process, so that no mapping is remembered and kernels have to be loaded."""
    path = peers.export("resnet50_torchscript", bench.cache)
    infer = functools.partial(values.one_thread_session(path).run, None, {"pixel_values": values.random_image()})
    for name, config in {"`edge`": ("-c", "edge"), "four 128 x 128 cores with HBM2": FOUR_CORES}.items():
        stages = [run.result["host_seconds"] for run in bench.repeat(simaccel, "run", path, *config, "--json")]
        ours = min(stage["compile"] + stage["timing"] for stage in stages)
        theirs = min(timeit.repeat(infer, number=1, repeat=4 * bench.rounds))
        yield ratio(f"ResNet-50 on {name}: compiling and timing / an onnxruntime inference", ours, theirs, "<=", 12)
    runs = bench.repeat(simaccel, "run", path, "--json", PYTHONPROFILEIMPORTTIME="1")
    compiling = min(run.result["host_seconds"]["compile"] for run in runs)
    importing = min(sum(run.imports.values()) for run in runs)
    yield ratio("ResNet-50 on `edge`: compiling / the process's imports", compiling, importing, "<", 1)


def computing(bench: Bench) -> Iterator[Figure]:
    for name in ("resnet50", "bert", "vit"):
        peers.export(f"{name}_torchscript", bench.cache)
    for name, model in values.MODELS.items():
        theirs, one, two, same = values.measure(model(bench.cache / "models"), load_config("edge"), bench.rounds)
        target = 5 if name in ("mobilenet_v2", "resnet50_int8") else 3
        yield ratio(f"Values of `{name}`: our time / onnxruntime's", one, theirs, "<=", target)
        speed_up = ratio(f"Values of `{name}`: one thread / two, with the same bits", one, two, ">=", 1.5)
        yield speed_up if same else speed_up._replace(detail="the bits differ", value=float("nan"))


def loop(bench: Bench) -> Iterator[Figure]:
    """On fixed DRAM: banked DRAM takes its time by the byte, not by the command."""
    for workload, config, overrides in timing_loop.CASES:
        if (hw := load_config(config, overrides)).dram.kind != "fixed":
            continue
        pace = timing_loop.measure(workload, hw)
        work = f"`{workload}` on `{config}`, fixed DRAM: commands timed for each bare SimPy time-out"
        yield Figure(work, f"{pace.commands:,} commands in {pace.exact_seconds:.3g} s", pace.per_timeout, ">=", 0.2)


def gemm(bench: Bench) -> Iterator[Figure]:
    for preset in (name for name in preset_names() if name != "tiny"):
        rates = load_config(preset).matrix.rates
        dtype = next(name for name in ("int8", "bfloat16", "float16") if not rates or name in rates)
        small, large = ((f"gemm:m={n},n={n},k={n},dtype={dtype}", "-c", preset) for n in (1024, 16384))
        base, run, work = bench.best(*small), bench.best(*large), f"16384-cubed {dtype} GEMM on `{preset}`"
        yield ratio(f"{work}: time / a 1024-cubed one's", bench.seconds(run), bench.seconds(base), "<=", 3)
        yield Figure(f"{work}: peak MiB", "", run.peak_bytes / MIB, "<", 500)
        yield extrapolation_error(preset, dtype, run.result["commands"])


def extrapolation_error(preset: str, dtype: str, commands: int) -> Figure:
    """On the largest GEMM whose every command can be timed in reasonable time."""
    size = 16384
    while commands > MOST_EXACT_COMMANDS:
        size, commands = size // 2, commands // 8
    arguments = "run", f"gemm:m={size},n={size},k={size},dtype={dtype}", "-c", preset, "--json"
    default, exact = (simaccel(*arguments, *flag).result["cycles"] for flag in ((), ("--exact",)))
    work = f"{size}-cubed {dtype} GEMM on `{preset}`: % from `--exact`"
    return Figure(work, f"{default:,} and {exact:,} cycles", 100 * abs(default / exact - 1), "<=", 1)


def light(bench: Bench) -> Iterator[Figure]:
    for line, status in {"--help": 0, "list": 0, "run resnet18 --set matrix.row=8": 2}.items():
        seconds = min(map(bench.seconds, bench.repeat(simaccel, *line.split(), status=status)))
        imported = simaccel(*line.split(), status=status, PYTHONPROFILEIMPORTTIME="1").imports
        heavy = len({"numba", "onnx"} & imported.keys())
        yield Figure(f"`{line}`: imports of Numba or onnx", f"{seconds:.2f} s", heavy, "<=", 0)


def first_run(bench: Bench) -> Iterator[Figure]:
    (script := bench.scratch / "cached_call.py").write_text(CACHED_CALL)
    floor = min(map(bench.seconds, bench.repeat(process, sys.executable, script)))
    job = functools.partial(simaccel, "run", "resnet50", "--check")
    alone, shared = (functools.partial(job, NUMBA_CACHE_DIR=str(bench.scratch / name)) for name in ("one", "two"))
    cold, warm = bench.seconds(alone()), bench.seconds(alone())
    with ThreadPoolExecutor() as pool:
        together = max(bench.seconds(run.result()) for run in [pool.submit(shared), pool.submit(shared)])
    for name, seconds in {"The first `run resnet50 --check`": cold, "Two at once": together}.items():
        yield ratio(f"{name}: compiling kernels / importing Numba for a cached call", seconds - warm, floor, "<", 40)


SECTIONS = {
    "scalesim": scalesim,
    "zigzag": zigzag,
    "resnet50": resnet50,
    "values": computing,
    "loop": loop,
    "gemm": gemm,
    "light": light,
    "first-run": first_run,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS), metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--topology", type=Path, help="SCALE-Sim's Resnet18.csv, which its package leaves out")
    parser.add_argument("--cache", type=Path, default=platformdirs.user_cache_path("simaccel-benchmarks"))
    parser.add_argument("--rounds", type=int, default=5, help="runs of ours to take the best of; peers run once")
    parser.add_argument("--cpu-time", action="store_true", help="time whole processes by CPU time, on a busy machine")
    given = parser.parse_args()
    if unknown := set(given.sections) - SECTIONS.keys():
        parser.error(f"no such section: {', '.join(unknown)}")
    print(f"Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores\n")
    print("| Work | Measured | Figure | Target | Met |\n|---|---|--:|--:|---|", flush=True)
    met = True
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(given.cache.resolve(), Path(scratch), given.topology, given.rounds, given.cpu_time)
        for name in given.sections:
            for figure in SECTIONS[name](bench):
                print(figure, flush=True)
                met &= figure.met
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
