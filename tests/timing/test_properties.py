"""What holds on any machine, and what extrapolation must keep."""

import random

import numpy as np
import pytest

from simaccel import simulate
from simaccel.errors import WorkloadError
from simaccel.hardware import costs, load_config
from simaccel.program.commands import DRAM, Branch, Copy, Label, Loop, Read, Record, Wait
from simaccel.program.expr import CORE, Variable, maximum, minimum
from simaccel.timing import time_program
from tests.timing.programs import after, at, load, machine, matmul, pipe, run, spad, store, tiled_gemm, vector


@pytest.fixture
def short_samples(monkeypatch):
    """So that even a short loop is extrapolated, from its first samples."""
    monkeypatch.setattr("simaccel.timing.shortcuts._SAMPLES", 0)
    monkeypatch.setattr("simaccel.timing.shortcuts._MOST_EFFORT", 0)


def random_machine(seed, **sections):
    pick = random.Random(seed).choice
    optional = {
        "dram": pick([pipe(pick([1, 3.3, 16]), pick([0, 70]), burst=pick([1, 32])), {"kind": "ideal"}]),
        "dma": {
            "bandwidth": pick([None, "2.5 B/cycle", "16 B/cycle"]),
            "channels": pick([1, 3]),
            "setup": pick([None, "9.5 cycles"]),
            "outstanding": pick([None, 1, 8]),
        },
        "scratchpads": spad(bandwidth=pick([None, "8 B/cycle", "64 B/cycle"]), ports=pick([1, 2])),
        "matrix": {"rows": pick([1, 3, 8]), "cols": pick([1, 5, 8]), "dataflow": pick(["ws", "os", "is"])},
        "interconnect": {"kind": pick(["bus", "mesh"]), "bandwidth": pick([None, "6 B/cycle"]), "latency": "2 cycles"},
    }
    return machine(**optional | sections)


def counts(timing):
    return timing.commands, timing.macs, timing.dram_read_bytes, timing.dram_write_bytes, timing.scratchpad_bytes


@pytest.mark.parametrize("seed", range(40))
def test_a_transfer_alone_takes_what_the_mapper_is_told(seed):
    hw, (rows, size) = random_machine(seed), np.random.default_rng(seed).integers(1, [20, 300]).tolist()
    cost = costs.transfer_cost(hw, DRAM, "spad", rows, size, 1000)
    runs = run(hw, load(size, rows=rows, pitch=1000), keep_runs=True).runs
    assert (runs.released[0], runs.end[0]) == (cost.dma, cost.dma + cost.latency)


@pytest.mark.parametrize("seed", range(40))
def test_cycles_add_up_and_never_beat_the_bounds(seed):
    draw = random.Random(seed)
    banked = {"dram": {"kind": "banked", "device": "lpddr4_2400"}} if seed % 4 == 0 else {}
    hw = random_machine(seed, issue={"queue": draw.choice([None, 1, 3])}, **banked)
    m, n, k = (draw.randint(1, 70) for _ in range(3))
    program = tiled_gemm(m, n, k, 16, draw.randint(1, 3))
    timing = time_program(program, hw)
    assert timing == time_program(program, hw)
    assert (timing.macs, timing.dram_write_bytes) == (m * n * k, 4 * m * n)
    assert timing.dram_read_bytes == m * k * -(-n // 16) + k * n * -(-m // 16)
    assert timing.cycles >= m * n * k / (hw.matrix.rows * hw.matrix.cols)
    assert timing.cycles >= (timing.dram_read_bytes + timing.dram_write_bytes) / costs.dram_bandwidth(hw)
    assert timing.cycles == sum(timing.causes.values()) == timing.layers[0].cycles == timing.layers[0].end
    assert all(sum(engine) == timing.cycles and min(engine) >= 0 for engine in timing.engines.values())


@pytest.mark.parametrize("seed", range(6))
def test_more_bandwidth_never_adds_cycles(seed):
    program = tiled_gemm(40, 50, 60, 16)
    ladder = [*(pipe(2**step, 40) for step in range(11)), {"kind": "ideal"}]
    cycles = [time_program(program, random_machine(seed, dram=dram)).cycles for dram in ladder]
    assert cycles == sorted(cycles, reverse=True)


def test_ideal_memory_never_stalls_the_array():
    timing = time_program(tiled_gemm(64, 64, 64, 16), machine())
    assert timing.causes["matrix"] == timing.engines["matrix"].busy == timing.cycles == 64**3 / 16 + 10


@pytest.mark.parametrize("seed", range(8))
def test_extrapolation_keeps_counts_exactly_and_cycles_within_a_percent(seed):
    draw = random.Random(seed)
    hw = random_machine(seed) if seed > 1 else load_config(["edge", "server"][seed])
    program = tiled_gemm(*(draw.randint(450, 560) for _ in range(3)), 16, draw.randint(1, 3))
    quick, exact = time_program(program, hw), time_program(program, hw, exact=True)
    assert quick.extrapolated and "extrapolated" in quick.notes[0] and not exact.extrapolated
    assert counts(quick) == counts(exact)
    assert quick.cycles == pytest.approx(exact.cycles, rel=0.01)
    assert quick.layers[0].end == quick.cycles == sum(quick.causes.values())


@pytest.mark.parametrize(
    "workload, preset, changes",
    [
        pytest.param("gemm:m=5280,n=200,k=1215,dtype=int8", "gemmini", {}, id="a cache recalls"),
        pytest.param("gemm:m=2499,n=6336,k=166,dtype=int8", "gemmini", {}, id="lines straddle rounds"),
        pytest.param("conv:h=900,cin=17,cout=35,kernel=1,pad=1,dtype=float16", "smv", {}, id="the last is all border"),
        pytest.param("gemm:m=12341,n=1336,k=2383,dtype=int8", "edge", {"cores": 4}, id="rounds differ"),
        pytest.param("gemm:m=3448,n=7159,k=4056,dtype=bfloat16", "edge", {"cores": 8}, id="cores drift apart"),
    ],
)
def test_loops_that_only_look_steady_stay_within_a_percent(workload, preset, changes):
    hw = load_config(preset, changes)
    assert simulate(workload, hw).cycles == pytest.approx(simulate(workload, hw, exact=True).cycles, rel=0.01)


def test_samples_that_cannot_be_made_steady_are_noted(short_samples):
    result = simulate("gemm:m=12341,n=1336,k=2383,dtype=int8", load_config("edge", {"cores": 4}))
    assert "may be over 1% off" in result.notes[0]


def test_a_huge_product_is_timed_from_few_of_its_commands():
    timing = time_program(tiled_gemm(*[16384] * 3, 256), machine(matrix={"rows": 128, "cols": 128}), keep_runs=True)
    assert timing.macs == 4_398_046_511_104
    assert 268_435_456 <= timing.cycles <= 268_435_456 * 1.01
    assert len(timing.runs.end) < 40_000 and timing.runs.weight.sum() == timing.commands == 64**2 * (3 * 64 + 1)


def _loop(body, rounds=6000):
    index = Variable("i", 0, rounds - 1)
    return Loop(index, rounds, body(index.value))


SHARE = 7000 - 6000 * CORE.value
IRREGULAR = {
    "growing": lambda: [_loop(lambda i: [vector(i + 1)])],
    "periodic": lambda: [_loop(lambda i: [vector(40 * (i % 7) + 1)])],
    "rare branch": lambda: [_loop(lambda i: [vector(4), Branch(1 - i % 50, [vector(4000)])])],
    "step": lambda: [_loop(lambda i: [vector(minimum(maximum(100 * (i - 1500), 8), 108))])],
    "early exit": lambda: [(loop := _loop(lambda i: [vector(8)]), setattr(loop, "until", loop.index.value - 4000))[0]],
    "hidden load": lambda: [fetch := load(9000), _loop(lambda i: [vector(8)]), store(1, waits=after(fetch))],
    "longer load": lambda: [fetch := load(90000), _loop(lambda i: [vector(8)]), store(1, waits=after(fetch))],
    "side by side": lambda: [_loop(lambda i: [vector(400)], 3000), _loop(lambda i: [matmul(4, 4, 4)], 30000)],
    "contention at first": lambda: [store(20000), _loop(lambda i: [load(8)], 20000)],
    "triangle": lambda: [_loop(lambda i: [Loop(Variable("j", 0, 199), i + 1, [vector(8)])], 200)],
    "ragged cores": lambda: [_loop(lambda i: [vector(minimum(maximum(SHARE - i, 0), 1), cores=range(2))])],
}


@pytest.mark.parametrize("name", IRREGULAR)
def test_irregular_loops_are_not_mistaken_for_steady_ones(name, short_samples):
    hw, items = machine(cores=2, dram=pipe(1)), IRREGULAR[name]()
    quick, exact = run(hw, *items), run(hw, *items, exact=True)
    assert counts(quick) == counts(exact)
    assert quick.cycles == pytest.approx(exact.cycles, rel=0.01)


def test_assertions_and_labels_change_no_cycle(short_samples):
    check = Read(source=at("spad"), scalar=Variable("holds", 0, 1), assume=1, require="it must hold")
    loop = _loop(lambda i: [check, load(100)])
    hw, labels = machine(dram=pipe(3)), [Label(number, (), at(DRAM)) for number in range(20)]
    assumed = run(hw, store(999), loop)
    assert assumed.extrapolated
    assert assumed == run(hw, store(999), *labels, loop, record=Record(np.ones(6000, np.int64), np.array([])))


def test_a_loop_that_the_data_steers_follows_the_record_round_by_round():
    length = Variable("length", 0, 400)
    loop = _loop(lambda i: [Read(source=at("spad"), scalar=length, assume=400), vector(length.value)])
    lengths = np.random.default_rng(0).integers(1, 100, 6000) * 4
    assert run(machine(), loop, record=Record(lengths, np.array([]))).cycles == 1 + lengths.sum() // 4


def test_a_matrix_unit_that_runs_far_ahead_still_takes_its_ports():
    """Each matmul moves 2,016 bytes in 100 cycles, so the port is full until the last has gone."""
    product = matmul(100, 4, 4)
    hw, loop = machine(scratchpads=spad(bandwidth="20.16 B/cycle")), _loop(lambda i: [product], 70_000)
    assert run(hw, loop, store(2016, waits=[Wait(product)]), exact=True).cycles == 70_000 * 100 + 10 + 100


def test_counts_past_64_bits_are_refused():
    with pytest.raises(WorkloadError, match="too many"):
        run(machine(), _loop(lambda i: [_loop(lambda j: [vector(2**18)], 2**30)], 2**30))


def test_a_part_of_the_channels_stands_for_all_under_huge_transfers(monkeypatch):
    monkeypatch.setattr("simaccel.timing.thinning._LEAST_BYTES", 2**20)

    def fetch(i):
        source, target = at(DRAM, 1, offset=i * 2**22), at("spad", 1)
        source.buffer.shape = target.buffer.shape = (2**30,)
        return [Copy(shape=(2**22 - i,), source=source, target=target)]

    hw = load_config("server")
    quick, exact = run(hw, _loop(fetch, 24)), run(hw, _loop(fetch, 24), exact=True)
    assert "1 in 4 DRAM channels" in quick.notes[0] and not exact.extrapolated
    assert counts(quick) == counts(exact)
    assert (quick.cycles, quick.row_hits) == pytest.approx((exact.cycles, exact.row_hits), rel=0.01)
