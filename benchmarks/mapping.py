"""How good the compiler's programs are, on seeded shapes and hardware.

python -m benchmarks.mapping [SECTION...] [--cases N] [--seed N]
"""

from __future__ import annotations

import argparse
import itertools
import math
import random
import statistics
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import simaccel as sa
from simaccel.compiler import compile_graph
from simaccel.dtypes import DType, as_dtype
from simaccel.errors import MappingError
from simaccel.frontends import load_workload
from simaccel.hardware import Hardware, costs
from simaccel.timing import time_program

DEPTHS = [(1, 1, 1), (2, 2, 1), (2, 1, 2), (1, 2, 2), (2, 2, 2), (3, 3, 3)]  # of a, b and the result


def chip(
    rng: random.Random, array: int, size: int, bandwidth: float, cores: int = 1, one_pad: bool = False
) -> Hardware:
    pads: dict[str, Any] = {"spad": {"size": f"{size} B"}}
    if not one_pad and rng.random() < 0.5:
        pads = {
            "spad": {"size": f"{size * 3 // 4} B", "holds": ["input", "weight"]},
            "acc": {"size": f"{size // 4} B", "holds": ["output"]},
        }
    latency = rng.choice([0, 30, 100])
    return sa.load_config(
        {
            "clock": "1 GHz",
            "cores": cores,
            "dram": {"kind": "fixed", "bandwidth": f"{bandwidth} B/cycle", "latency": f"{latency} cycles"},
            "scratchpads": pads,
            "dma": {"setup": f"{rng.choice([0, 4, 16])} cycles"},
            "matrix": {"rows": array, "cols": array, "dataflow": rng.choice(["ws", "ws", "os", "is"])},
            "vector": {"lanes": array},
        }
    )


def _gemm(rng: random.Random, low: int, high: int, dtype: str) -> str:
    m, n, k = (rng.randint(low, high) for _ in range(3))
    return f"gemm:m={m},n={n},k={k},dtype={dtype}"


def _conv(rng: random.Random, side: tuple[int, int], channels: tuple[int, int], dtype: str) -> str:
    h, kernel = rng.randint(*side), rng.choice([1, 3, 3])
    cin, cout = rng.randint(*channels), rng.randint(*channels)
    return f"conv:h={h},w={h},cin={cin},cout={cout},kernel={kernel},pad={kernel // 2},dtype={dtype}"


def candidates(tiling: dict[str, Any], array: int) -> Iterator[dict[str, Any]]:
    """Each axis in 1 to 8 pieces or in arrays' worths, in both loop orders, with each operand staying or not."""

    def sizes(name: str, extent: int) -> set[int]:
        cuts = {math.ceil(extent / pieces) for pieces in ((1, 2, 4) if name[-1].isdigit() else (1, 2, 3, 4, 8))}
        return {extent} if extent <= 3 else cuts | {n for n in (array, 2 * array) if n < extent}

    names = list(tiling["extent"])
    for tile in itertools.product(*itertools.starmap(sizes, tiling["extent"].items())):
        cut = {name[0] for name, size in zip(names, tile) if size < tiling["extent"][name]}
        for order in ("mn", "nm") if {"m", "n"} <= cut else ("mn",):
            can_stay = ["a"] * ("n" in cut) + ["b"] * ("m" in cut)
            choices = (list(c) for count in range(len(can_stay) + 1) for c in itertools.combinations(can_stay, count))
            for stays, depth in itertools.product(choices, DEPTHS):
                yield {
                    "tile": dict(zip(names, tile)),
                    "order": [name for letter in order for name in names if name[0] == letter],
                    "stays": stays,
                    "depth": dict(zip(("a", "b", "result"), depth)),
                }


def small_case(rng: random.Random) -> tuple[str, Hardware]:
    dtype = rng.choice(["int8", "float32"])
    workload = _gemm(rng, 12, 96, dtype) if rng.random() < 0.7 else _conv(rng, (6, 14), (4, 24), dtype)
    return workload, chip(rng, rng.choice([4, 8, 16]), rng.choice([2048, 4096, 16384]), rng.choice([1, 4, 16]))


def _array_cycles(hardware: Hardware, extents: dict[str, int], tile: dict[str, int]) -> float:
    """Of all tiles, on an array that takes every type at one rate."""
    cuts = [[(tile[name], extent // tile[name]), (extent % tile[name], 1)] for name, extent in extents.items()]
    total = 0.0
    for corner in itertools.product(*([cut for cut in own if cut[0]] for own in cuts)):
        sizes = [math.prod(size for name, (size, _) in zip(extents, corner) if name[0] == c) for c in "bmnk"]
        each = costs.matrix_cost(hardware, DType.INT8, DType.INT8, *sizes).occupancy
        total += each * math.prod(count for _, count in corner)
    return total


def optimality(rng: random.Random, cases: int) -> str:
    gaps = []
    for _ in range(cases):
        workload, hardware = small_case(rng)
        graph = load_workload(workload)
        chosen = sa.simulate(graph, hardware, exact=True)
        layer, best = chosen.layers[0], chosen.cycles
        # A candidate is skipped only where its time on the array, or its traffic, proves that it cannot win.
        least: dict[str, float] = defaultdict(float)
        for pins in candidates(layer.tiling, hardware.matrix.rows):
            nest = repr([pins[key] for key in ("tile", "order", "stays")])
            if least[nest] >= best or _array_cycles(hardware, layer.tiling["extent"], pins["tile"]) >= best:
                continue
            try:
                program = compile_graph(graph, hardware, {"layers": {layer.name: pins}})
            except MappingError:
                least[nest] = math.inf if max(pins["depth"].values()) == 1 else least[nest]
                continue
            timing = time_program(program, hardware, exact=True)
            least[nest] = (timing.dram_read_bytes + timing.dram_write_bytes) / costs.dram_bandwidth(hardware)
            best = min(best, timing.cycles)
        gaps.append(chosen.cycles / best - 1)
        print(f"  {workload}: {gaps[-1]:.1%}", flush=True)
    return f"over the best simulated candidate: mean {statistics.mean(gaps):.1%}, worst {max(gaps):.1%}"


def compute_bound(rng: random.Random, cases: int) -> str:
    worst = 1.0
    for _ in range(cases):
        array, dtype = rng.choice([16, 32, 64, 128]), rng.choice(["int8", "bfloat16", "float32"])
        hardware = chip(rng, array, array * array * 512, array * as_dtype(dtype).bits // 4)
        cin, cout = (array * rng.randint(4, 8) for _ in range(2))
        conv = f"conv:h={rng.randint(48, 96)},w=64,cin={cin},cout={cout},kernel=3,pad=1,dtype={dtype}"
        workload = rng.choice([_gemm(rng, 32 * array, 48 * array, dtype), conv])
        utilization = sa.simulate(workload, hardware).utilization
        print(f"  {workload} on {array} x {array}: {utilization:.1%}")
        worst = min(worst, utilization)
    return f"lowest utilisation {worst:.1%}"


def memory_bound(rng: random.Random, cases: int) -> str:
    worst = 0.0
    for _ in range(cases):
        dtype, bandwidth = rng.choice(["int8", "bfloat16", "float32"]), rng.choice([1, 4, 8])
        m, n, k = rng.sample([rng.randint(1, 8), rng.randint(1000, 4000), rng.randint(1000, 4000)], 3)
        conv = f"conv:h={rng.randint(100, 200)},w=128,cin=32,cout=32,kernel=1,dtype={dtype}"
        workload = rng.choice([f"gemm:m={m},n={n},k={k},dtype={dtype}"] * 3 + [conv])
        graph = load_workload(workload)
        result = sa.simulate(graph, chip(rng, 32, rng.choice([1 << 17, 1 << 20]), bandwidth))
        constants = [node.outputs[0] for node in graph.nodes() if node.outputs[0].is_constant]
        least = sum(tensor.nbytes for tensor in (*graph.inputs.values(), *constants, *graph.outputs.values()))
        over = result.cycles * bandwidth / least - 1
        print(f"  {workload} at {bandwidth} B/cycle: {over:.1%}")
        worst = max(worst, over)
    return f"at most {worst:.1%} over the time to move each tensor once"


def starved(rng: random.Random, cases: int) -> str:
    worst = 0.0
    for _ in range(cases):
        m, n, k = (rng.randint(1000, 3000) for _ in range(3))
        size = rng.choice([8, 32, 100, 256]) * 1024
        result = sa.simulate(f"gemm:m={m},n={n},k={k}", chip(rng, rng.choice([16, 32]), size, 0.25, one_pad=True))
        moved = (result.dram_read_bytes + result.dram_write_bytes) / 4 - m * n
        ratio = moved / (2 * m * n * k / math.sqrt(size / 4))
        print(f"  {m} x {n} x {k} in {size} B: {ratio:.2f}")
        worst = max(worst, ratio)
    return f"traffic at most {worst:.2f} times 2MNK/sqrt(S)"


def ladders(rng: random.Random, cases: int) -> str:
    worst = 0.0
    for _ in range(cases):
        name = rng.choice(["resnet18", "resnet50", "mobilenet_v2", "bert_base"])
        precision, base = rng.choice([None, "int8"]), rng.choice(["edge", "edge", "server"])
        graph, banked = load_workload(name, precision=precision), rng.random() < 0.5
        scale = 1 if base == "edge" else 8
        fixed = {"dram": {"kind": "fixed", "bandwidth": f"{16 * scale} B/cycle", "latency": "80 cycles"}}
        steps: list[dict[str, Any]]
        if rng.random() < 0.6:
            what = "scratchpad"
            steps = [
                {"scratchpads.spad.size": f"{64 * scale << step} KiB"} | ({} if banked else fixed) for step in range(8)
            ]
        elif banked:
            what, steps = "channels", [{"dram.channels": scale << step} for step in range(4)]
        else:
            what, steps = "bandwidth", [fixed | {"dram.bandwidth": f"{2 * scale << step} B/cycle"} for step in range(7)]
        cycles = [sa.simulate(graph, sa.load_config(base, step)).cycles for step in steps]
        rise = max(later / earlier - 1 for earlier, later in itertools.pairwise(cycles))
        memory = "banked" if banked else "fixed"
        print(f"  {name} {precision or 'float32'} on {base}, {memory}, {what}: {rise:+.1%} {cycles}", flush=True)
        worst = max(worst, rise)
    return f"more never costs over {worst:.1%}"


def on_chip(rng: random.Random, cases: int) -> str:
    extra = 0
    for name in ["resnet18", "mobilenet_v2", "bert_base", "resnet50"][:cases]:
        graph = load_workload(name, precision=rng.choice([None, "int8"]))
        result = sa.simulate(graph, chip(rng, 32, 64 << 20, 16, cores=rng.choice([1, 4])))
        extra += result.dram_write_bytes - sum(tensor.nbytes for tensor in graph.outputs.values())
    return f"{extra} bytes written besides the outputs"


def cores(rng: random.Random, cases: int) -> str:
    speedups, fastest = [], 0.0
    for _ in range(cases):
        workload, seed = _gemm(rng, 1000, 3000, "int8"), rng.random()
        one, four = (sa.simulate(workload, chip(random.Random(seed), 32, 1 << 19, 256, n)).cycles for n in (1, 4))
        speedups.append(one / four)
        thin = sa.simulate("gemm:m=2,n=4096,k=4096,dtype=int8", chip(rng, 32, 1 << 19, 8, 4))
        fastest = max(fastest, 4096 * 4096 / 8 / thin.cycles)
    return f"four cores at least {min(speedups):.2f} times as fast; memory-bound, {fastest:.1%} of the DRAM's limit"


SECTIONS = {f.__name__: f for f in (optimality, compute_bound, memory_bound, starved, ladders, on_chip, cores)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--cases", type=int, default=16)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for section in arguments.sections or SECTIONS:
        print(f"{section}: {SECTIONS[section](random.Random(arguments.seed), arguments.cases)}", flush=True)
