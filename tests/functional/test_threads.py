import numba
import numpy as np
import pytest

import simaccel as sa
from benchmarks.random_cases import random_case
from simaccel.compiler import compile_graph
from simaccel.errors import MappingError, WorkloadError
from simaccel.frontends import sample_inputs
from simaccel.functional import execute, execution, shares
from simaccel.program.commands import Loop, flatten


@pytest.fixture
def threads(monkeypatch):
    """Sets the number of threads, which share even the smallest work, and the most runs in a chunk."""
    monkeypatch.setattr(shares, "LEAST_SHARE", 1)

    def choose(count, rows=16384):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", count)
        monkeypatch.setattr(execution, "_ROWS", rows)

    return choose


def bits(program, hardware, inputs):
    labelled = []
    outputs, record, *_ = execute(program, hardware, inputs, on_label=lambda _, tensor: labelled.append(tensor))
    return [array.tobytes() for array in (*outputs.values(), *labelled, record.indices, record.scalars)]


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_threads_change_no_bit_wherever_chunks_end(threads, first):
    compared = 0
    for seed in range(first, first + 20):
        graph, hardware = random_case(seed)
        try:
            program = compile_graph(graph, hardware)
        except MappingError:
            continue
        inputs = sample_inputs(graph, {}, seed)
        threads(1)
        expected = bits(program, hardware, inputs)
        for count, rows in ((2, 16384), (3, 97)):
            threads(count, rows)
            assert bits(program, hardware, inputs) == expected, (seed, count)
        compared += 1
    assert compared > 10


def test_two_threads_take_half_of_a_product_each_and_both_load_what_stays(threads, monkeypatch):
    graph = sa.Graph("product")
    graph.output("y", graph.input("x", (64, 16), "int8") @ graph.input("w", (16, 16), "int8"))
    layer = sa.simulate(graph).layers[0].name
    hardware, seen, share_out = sa.load_config("edge"), [], shares.share_out
    program = compile_graph(graph, hardware, {"layers": {layer: {"tile": {"m": 16, "n": 16, "k": 16}}}})
    inputs = sample_inputs(graph, {}, 0)
    execute(program, hardware, inputs)
    monkeypatch.setattr(shares, "share_out", lambda *given: seen.append(given[-2]) or share_out(*given))
    threads(2)
    outputs = execute(program, hardware, inputs).outputs
    (loop,) = (item for item in flatten(program.body) if isinstance(item, Loop))
    assert seen[0].tolist() == [0b11] + [0b01] * 2 * len(loop.body) + [0b10] * 2 * len(loop.body)
    np.testing.assert_array_equal(outputs["y"], inputs["x"].astype(np.int32) @ inputs["w"])


@pytest.mark.parametrize("count", [1, 2, 3])
def test_the_first_fault_in_program_order_is_reported(threads, count):
    graph = sa.Graph("lookup")
    graph.output("y", sa.ops.gather(graph.input("table", (5, 64)), graph.input("ids", (6000,), "int32")))
    threads(count)
    with pytest.raises(WorkloadError, match="index 5 is out of range"):
        sa.simulate(graph, "edge", inputs={"ids": np.maximum(np.arange(-1000, 5000), 0, dtype=np.int32)})
