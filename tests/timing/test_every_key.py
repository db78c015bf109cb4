"""Each key of the hardware schema changes some result."""

import typing

import pytest
from pydantic import BaseModel

import simaccel as sa
from simaccel.hardware import Hardware, load_config
from simaccel.hardware.memory import Dram, Interconnect
from simaccel.hardware.units import Matrix, Vector
from simaccel.program.commands import DRAM, Layer
from tests.timing.programs import BARE, after, load, matmul, move, pipe, run, spad, store, vector

BASE = BARE | {
    "cores": 4,
    "dram": pipe(8, 20),
    "scratchpads": spad(bandwidth="32 B/cycle"),
    "dma": {"bandwidth": "4 B/cycle", "outstanding": 2},
}
BANKED = {"dram": {"kind": "banked", "device": "lpddr4_2400"}}
CACHE = {"cache": {"size": "2 KiB", "ways": 1}}
HOST = {"host.lanes": 1, "vector.lacks": ["neg"]}
MESH = {"interconnect.kind": "mesh", "interconnect.latency": "5 cycles"}

# Each key's other value, and what it needs beside it to matter.
TIMED = {
    "clock": ("2 GHz", {"dram.latency": "20 ns"}),
    "dram.kind": ("ideal", {}),
    "dram.bandwidth": ("1 B/cycle", {}),
    "dram.latency": ("90 cycles", {}),
    "dram.burst": ("128 B", {}),
    "dram.device": ("hbm2_8ch", BANKED),
    "dram.channels": (4, BANKED),
    "dram.hashed": (True, BANKED | {"dram.channels": 4}),
    "cache.size": ("1 MiB", CACHE),
    "cache.line": ("256 B", CACHE),
    "cache.ways": (16, CACHE),
    "cache.bandwidth": ("1 B/cycle", CACHE),
    "cache.latency": ("50 cycles", CACHE),
    "cache.warm": (True, {"cache.size": "1 MiB"}),
    "scratchpads.spad.bandwidth": ("4 B/cycle", {}),
    "scratchpads.spad.ports": (2, {}),
    "scratchpads.spad.banks": (4, {}),
    "dma.channels": (2, {}),
    "dma.bandwidth": ("1 B/cycle", {}),
    "dma.width": ("64 B", {}),
    "dma.setup": ("9 cycles", {}),
    "dma.row_setup": ("9 cycles", {}),
    "dma.outstanding": (1, {}),
    "dma.request": ("4 B", {}),
    "interconnect.kind": ("bus", {"interconnect.bandwidth": "1 B/cycle"}),
    "interconnect.bandwidth": ("1 B/cycle", {}),
    "interconnect.latency": ("9 cycles", {}),
    "interconnect.columns": (4, MESH),
    "matrix.kind": ({"kind": "dot", "rows": 4, "cols": 4}, {}),
    "matrix.rows": (2, {}),
    "matrix.cols": (2, {}),
    "matrix.arrays": (2, {"scratchpads.spad.bandwidth": "256 B/cycle"}),
    "matrix.rates": ({"int8": 0.25}, {}),
    "matrix.dataflow": ("os", {}),
    "matrix.shift_rows": (0.25, {}),
    "matrix.overlap_preload": (False, {}),
    "matrix.overlap_folds": (False, {}),
    "matrix.drain": (False, {"matrix.dataflow": "os"}),
    "matrix.min_pass": ("50 cycles", {}),
    "matrix.pass_rows": (4, {"matrix.min_pass": "4 cycles"}),
    "vector.lanes": (1, {}),
    "vector.rates": ({"neg": 0.1}, {}),
    "vector.type_rates": ({"float32": 0.1}, {}),
    "vector.setup": ("500 cycles", {}),
    "vector.latency": ("9 cycles", {}),
    "vector.lacks": (["neg"], {"host.lanes": 1}),
    "host.lanes": (2, HOST),
    "host.rates": ({"alu": 0.5}, HOST),
    "host.type_rates": ({"float32": 0.5}, HOST),
    "host.setup": ("9 cycles", HOST),
    "host.latency": ("9 cycles", HOST),
    "host.repack": ("1 B/cycle", HOST),
    "host.flush": ("1 B/cycle", HOST),
    "issue.cost": ("9 cycles", {}),
    "issue.axis_cost": ("9 cycles", {}),
    "issue.queue": (1, {}),
    "issue.queues": ({"load": 1}, {"dram.latency": "200 cycles"}),
    "software.startup": ("9 cycles", {}),
    "software.launch": ("9 cycles", {}),
    "software.narrow_penalty": (9, {"matrix.rows": 16}),
}


def repeats():
    graph = sa.Graph("repeats")
    graph.output("y", sa.ops.repeat(graph.input("x", (4, 6, 8), "float32"), (8, 1, 1)))
    return graph


def two_maps():
    graph = sa.Graph("two_maps")
    graph.output("y", sa.ops.relu(graph.input("x", (64, 64), "float32") + 1))
    return graph


GEMM = "gemm:m=256,n=256,k=256"
# These act through the compiler, so each has a workload too.
COMPILED = {
    "cores": (2, {}, GEMM),
    "dram.capacity": ("1 KiB", {}, GEMM),
    "scratchpads.spad.size": ("2 KiB", {}, GEMM),
    "scratchpads.spad.holds": (
        ["output"],
        {"scratchpads.small": {"size": "1 KiB", "holds": ["input", "weight", "output"]}},
        GEMM,
    ),
    "scratchpads.spad.shared": (True, {"scratchpads.small": {"size": "1 KiB", "shared": False}}, GEMM),
    "dma.dimensions": (1, {"dma.setup": "50000 cycles"}, repeats),
    "dma.stride_zero": (False, {"dma.setup": "50000 cycles"}, repeats),
    "interconnect.multicast": (True, {"scratchpads.spad.size": "16 KiB"}, GEMM),
    "matrix.sparsity": (["2:4"], {}, GEMM + ",sparsity=2:4"),
    "software.unfused": (["elementwise"], {}, two_maps),
}
# Text for the reader, and sections that the tests of energy, language models and plugins vary.
ELSEWHERE = ("name", "description", "notes", "energy", "links", "units", "vector.kind")


def schema_keys(model, prefix=""):
    for name, field in model.model_fields.items():
        family = {"dram": Dram, "matrix": Matrix, "vector": Vector, "interconnect": Interconnect}.get(prefix + name)
        options = family.kinds.values() if family else [field.annotation, *typing.get_args(field.annotation)]
        sections = [option for option in options if isinstance(option, type) and issubclass(option, BaseModel)]
        if prefix + name in ELSEWHERE:
            continue
        if prefix or not sections:
            yield prefix + name
        for section in () if prefix else sections:
            yield from schema_keys(section, "scratchpads.spad." if name == "scratchpads" else f"{name}.")


def test_every_key_is_listed():
    assert set(schema_keys(Hardware)) == TIMED.keys() | COMPILED.keys()


def pair(key, value, needs):
    base = load_config(BASE, needs)
    if key == "interconnect.kind":
        return base, load_config(base, needs | {key: value})
    return base, load_config(base, {key.removesuffix(".kind") if isinstance(value, dict) else key: value})


@pytest.mark.parametrize("key", TIMED)
def test_a_key_changes_when_commands_end(key):
    rows = load(20, rows=12, pitch=2048, cores=range(4), layer=Layer("first", "copy"))
    product = matmul(21, 8, 8, waits=after(rows))
    scaled = vector(400, "neg", stride=8, waits=after(product))
    items = [rows, load(900), product, scaled, store(300, waits=after(scaled)), move(500, DRAM, DRAM), vector(400)]
    items.insert(2, store(40))
    before, changed = (run(hw, *items, keep_runs=True).runs.end.tolist() for hw in pair(key, *TIMED[key]))
    assert before != changed


@pytest.mark.parametrize("key", COMPILED)
def test_a_key_changes_the_program(key):
    value, needs, workload = COMPILED[key]

    def outcome(hw):
        try:
            return sa.simulate(workload if isinstance(workload, str) else workload(), hw).cycles
        except sa.SimaccelError:
            return None

    before, changed = map(outcome, pair(key, value, needs))
    assert before != changed
