"""Commands timed for each bare SimPy time-out in the same CPU time, and what extrapolation saves and costs."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import simpy

from simaccel.compiler import compile_graph
from simaccel.frontends import load_workload
from simaccel.hardware import Hardware, load_config
from simaccel.timing import time_program

TIMEOUTS = 200_000
FIXED = {"dram": {"kind": "fixed", "bandwidth": "19.3 GB/s", "latency": "40 ns"}}
CASES = [
    ("gemm:m=768,n=768,k=768", "tiny", {}),
    ("gemm:m=4096,n=4096,k=4096", "edge", FIXED),
    ("gemm:m=4096,n=4096,k=4096", "edge", {}),
    ("resnet50", "edge", FIXED),
    ("resnet50", "edge", {}),
    ("resnet50", "server", {}),
]


def bare_timeouts() -> None:
    env = simpy.Environment()

    def tick() -> Iterator[simpy.Event]:
        for _ in range(TIMEOUTS):
            yield env.timeout(1)

    env.process(tick())
    env.run()


def race(*jobs: Callable[[], Any]) -> list[tuple[float, Any]]:
    """Each job's least CPU time in five turns, and its result."""
    best = [(float("inf"), None)] * len(jobs)
    for _ in range(5):
        for number, job in enumerate(jobs):
            start = time.process_time()
            result = job()
            best[number] = min(best[number][0], time.process_time() - start), result
    return best


class Pace(NamedTuple):
    commands: int
    per_timeout: float
    exact_seconds: float
    default_seconds: float
    error: float


def measure(workload: str, hw: Hardware) -> Pace:
    timed = partial(time_program, compile_graph(load_workload(workload), hw), hw)
    (bare, _), (slow, exact), (quick, default) = race(bare_timeouts, partial(timed, exact=True), timed)
    per_timeout = exact.commands / slow / (TIMEOUTS / bare)
    return Pace(exact.commands, per_timeout, slow, quick, default.cycles / exact.cycles - 1)


def main() -> None:
    print(f"{'workload':28}{'config':16}{'commands':>10}{'a time-out':>12}{'exact':>9}{'default':>9}{'error':>8}")
    for workload, config, overrides in CASES:
        hw = load_config(config, overrides)
        figures = "{:10,}{:12.2f}{:8.3f}s{:8.3f}s{:8.2%}".format(*measure(workload, hw))
        print(f"{workload:28}{f'{config}, {hw.dram.kind}':16}{figures}")


if __name__ == "__main__":
    main()
