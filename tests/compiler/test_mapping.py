import math

import numpy as np
import pytest

import simaccel as sa
from benchmarks import random_cases
from simaccel.errors import MappingError
from simaccel.hardware import costs
from simaccel.testing import assert_correct
from tests.compiler.chips import chip, graph_of


def test_a_compute_bound_gemm_keeps_the_array_busy():
    assert sa.simulate("gemm:m=700,n=650,k=630,dtype=int8", chip("64 KiB")).utilization > 0.9


def test_a_matrix_vector_product_runs_at_the_bandwidth():
    result = sa.simulate("gemm:m=1,n=1500,k=1300", chip("64 KiB", bandwidth="4 B/cycle"))
    assert result.cycles < 1.05 * (1500 * 1300 + 1500 + 1300)


def test_a_matmul_that_fills_its_port_does_not_idle_the_dram():
    hardware = sa.load_config("edge", {"dram": {"kind": "fixed", "bandwidth": "24 B/cycle", "latency": "80 ns"}})
    assert sa.simulate("gemm:m=1,n=2048,k=2048", hardware).cycles < 1.05 * 2048 * 2048 * 4 / 24


def test_traffic_is_near_the_io_bound_when_bandwidth_is_starved():
    result = sa.simulate("gemm:m=900,n=800,k=700", chip("16 KiB", bandwidth="0.25 B/cycle"))
    assert result.dram_read_bytes / 4 < 1.5 * 2 * 900 * 800 * 700 / math.sqrt(4096)


def test_a_depthwise_layer_leaves_an_array_that_it_would_waste():
    result = assert_correct("conv:h=20,w=20,cin=32,cout=32,kernel=3,groups=32,layout=nhwc,dtype=int8", chip())
    assert result.layers[0].tiling["unit"] == "vector"
    assert result.cycles < result.macs / 9  # the array would do one channel's nine taps a cycle


def test_four_cores_share_a_gemm():
    one, four = (sa.simulate("gemm:m=500,n=600,k=700", chip(bandwidth="512 B/cycle", cores=n)) for n in (1, 4))
    assert one.cycles / four.cycles > 3.6


@pytest.mark.parametrize(
    ("workload", "bandwidth"),
    [("conv:h=14,w=14,cin=256,cout=256,kernel=3,pad=1", "4 B/cycle"), ("gemm:m=128,n=1024,k=1024", "8 B/cycle")],
)
def test_cores_are_left_idle_where_they_would_only_add_traffic(workload, bandwidth):
    chips = (chip("64 KiB", 32, bandwidth, cores=count) for count in (1, 8, 16))
    one, *many = (sa.simulate(f"{workload},dtype=int8", hardware).cycles for hardware in chips)
    assert max(many) < 1.02 * one


def test_cores_that_miss_the_last_round_do_not_leave_the_dram_idle():
    workload = "conv:h=56,w=56,cin=64,cout=64,kernel=3,pad=1,dtype=int8"
    two, four = (sa.simulate(workload, sa.load_config("edge", {"cores": count})).cycles for count in (2, 4))
    assert four < 1.05 * two


def test_cores_share_a_long_sum_with_few_results():
    one, eight = (assert_correct("gemm:m=8,n=16,k=4096", chip(dram={"kind": "ideal"}, cores=n)) for n in (1, 8))
    assert one.macs == eight.macs
    assert one.cycles / eight.cycles > 5


def test_multicast_reads_shared_weights_once():
    mapping = {"layers": {"gemm": {"cores": {"m": 4}, "tile": {"m": 16, "n": 32, "k": 32}}}}
    for multicast, copies in ((False, 4), (True, 1)):
        hardware = chip(cores=4, interconnect={"multicast": multicast})
        result = sa.simulate("gemm:m=64,n=32,k=32,dtype=int8", hardware, mapping=mapping, check=True)
        assert result.check.passed
        assert result.dram_read_bytes == 64 * 32 + copies * 32 * 32


@pytest.mark.parametrize("cores", [1, 4])
def test_a_shared_scratchpad_spares_the_dram_repeated_reads(cores):
    workload, pads = "gemm:m=100,n=110,k=90", {"spad": {"size": "2 KiB"}, "l2": {"size": "1 MiB", "shared": True}}
    result = assert_correct(workload, chip(bandwidth="1 B/cycle", cores=cores, scratchpads=pads))
    assert result.dram_read_bytes < 1.1 * 4 * (100 + 110) * 90
    assert 2 * result.cycles < sa.simulate(workload, chip("2 KiB", bandwidth="1 B/cycle", cores=cores)).cycles


def test_a_larger_array_is_no_slower_when_bandwidth_is_starved():
    small, large = (sa.simulate("gemm:m=256,n=256,k=256", chip("64 KiB", n, "8 B/cycle")).cycles for n in (16, 32))
    assert large < 1.02 * small


def test_independent_branches_run_side_by_side():
    graph = sa.Graph()
    for name in "ab":
        graph.output(f"{name}_sums", sa.ops.cumsum(graph.input(name, (4096,)), 0))
    one, two = (assert_correct(graph, chip(dram={"kind": "ideal"}, cores=n)).cycles for n in (1, 2))
    assert two < 0.55 * one


def test_sparse_weights_are_stored_compressed():
    workload = "gemm:m=64,n=32,k=128,dtype=int8,sparsity=2:4"
    dense, sparse = (
        assert_correct(workload, chip(matrix={"rows": 16, "cols": 16, "sparsity": kinds})) for kinds in ([], ["2:4"])
    )
    assert dense.dram_read_bytes - sparse.dram_read_bytes == 128 * 32 // 2 - 128 * 32 // 2 * 2 // 8
    assert any("dense" in note for note in dense.notes)


def test_a_reported_tiling_can_be_pinned_again():
    workload, hardware = "conv:h=20,w=20,cin=12,cout=24,kernel=3,pad=1", chip("8 KiB", cores=2)
    free = sa.simulate(workload, hardware)
    pinned = sa.simulate(workload, hardware, mapping={"layers": {"conv": free.layers[0].tiling}})
    assert (pinned.cycles, pinned.layers[0].tiling) == (free.cycles, free.layers[0].tiling)


@pytest.mark.parametrize(("stays", "read"), [([], 4 * 4096 + 4 * 4096), (["a"], 5 * 4096), (["a", "b"], 2 * 4096)])
def test_a_mapping_file_pins_a_tiling(tmp_path, stays, read):
    path = tmp_path / "mapping.yaml"
    path.write_text(f"layers:\n  gemm: {{tile: {{m: 16, n: 16, k: 16}}, order: [m, n], stays: {stays}}}\n")
    result = sa.simulate("gemm:m=64,n=64,k=64,dtype=int8", chip(), mapping=path, check=True)
    assert result.check.passed
    assert result.dram_read_bytes == read


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ({"layers": {"gem": {}}}, "did you mean 'gemm'"),
        ({"layers": {"gemm": {"tile": {"q": 4}}}}, "no axis 'q'; its axes are m, n, k"),
        ({"layers": {"gemm": {"tile": {"m": 0}}}}, "layers.gemm.tile.m"),
        ({"layers": {"gemm": {"tiles": {}}}}, "tiles is not a key here; did you mean 'tile'"),
        ({"layers": {"gemm": {"tile": {"m": True}}}}, "tile.m is True"),
        ({"layers": {"gemm": {"order": ["n", "n"]}}}, "names one twice"),
        ({"layers": {"gemm": {"order": ["k", "m"]}}}, "summed axes innermost"),
        ({"layers": {"gemm": {"cores": {"m": 2}}}}, "2 cores, and there are 1"),
        ({"layers": {"gemm": {"depth": {"a": 10**9}}}}, "depth.a"),
        ({"unfused": ["everything"]}, "unfused"),
    ],
)
def test_a_bad_mapping_is_refused(mapping, message):
    with pytest.raises(MappingError, match=message):
        sa.simulate("gemm:m=64,n=64,k=64", chip(), mapping=mapping)


def test_more_staying_tiles_than_a_wait_can_span_are_refused():
    mapping = {"layers": {"gemm": {"tile": {"m": 1, "k": 1}, "stays": ["b"]}}}
    with pytest.raises(MappingError, match="5,000 tiles would stay"):
        sa.simulate("gemm:m=2,n=1,k=5000,dtype=int8", chip(), mapping=mapping)


@pytest.mark.parametrize("pins", [{"unit": "matrix"}, {"shared": ["a"]}])
def test_a_choice_that_only_products_have_is_refused_elsewhere(pins):
    graph = graph_of(sa.ops.relu, (8, 8))
    with pytest.raises(MappingError, match="is no product"):
        sa.simulate(graph, chip(), mapping={"layers": {sa.simulate(graph, chip()).layers[0].name: pins}})


def test_the_smallest_scratchpad_holds_one_element_of_each_operand():
    assert_correct("conv:h=5,w=5,cin=2,cout=3,kernel=3,pad=1", chip("12 B"))
    with pytest.raises(MappingError, match="12 B needed and 11 B available"):
        sa.simulate("conv:h=5,w=5,cin=2,cout=3,kernel=3,pad=1", chip("11 B"))


def test_a_tensor_past_the_limit_is_refused():
    with pytest.raises(sa.SimaccelError, match="more than the limit"):
        sa.simulate(graph_of(lambda: sa.ops.fill([10**10] * 3, 1.0)), chip())


@pytest.mark.parametrize("first", range(0, 300, 20))
def test_random_graphs_on_random_hardware(first):
    for seed in range(first, first + 20):
        if (result := random_cases.run_case(seed)) is None:
            continue
        graph, hardware = random_cases.random_case(seed)
        assert result.macs <= result.cycles * hardware.matrix.rows * hardware.matrix.cols * hardware.cores, seed
        assert result.dram_read_bytes + result.dram_write_bytes <= (result.cycles + 1) * costs.dram_bandwidth(
            hardware
        ), seed
        if seed % 5 == 0:
            again = assert_correct(graph, hardware)
            assert again.cycles == result.cycles, seed
            for name, values in result.outputs.items():
                assert np.asarray(again.outputs[name]).tobytes() == np.asarray(values).tobytes(), seed


@pytest.mark.parametrize("weights, bits", [("int8", 8), ("int4", 4)])
def test_cores_that_stream_weights_do_not_meet_in_the_same_banks(weights, bits):
    """Four channels of LPDDR5-6400 move 51.2 bytes a nanosecond."""
    hardware = chip("512 KiB", 64, cores=8, dram={"kind": "banked", "device": "lpddr5_6400"})
    result = assert_correct(f"gemm:m=1,n=4096,k=4096,dtype=int8,weights={weights}", hardware)
    assert result.cycles < 1.25 * 4096**2 * bits / 8 / 51.2
