"""Mistakes that other simulators have made, each with the outcome that first principles give."""

import itertools
import tracemalloc

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import simaccel as sa
from simaccel.errors import MappingError
from simaccel.testing import assert_correct
from tests.compiler.chips import chip, graph_of


def conv(size, channels, filters, kernel=3, **more):
    keys = {"h": size, "w": size, "cin": channels, "cout": filters, "kernel": kernel, "dtype": "int8", **more}
    return "conv:" + ",".join(f"{key}={value}" for key, value in keys.items())


def gemm(m, n, k, dtype="int8"):
    return f"gemm:m={m},n={n},k={k},dtype={dtype}"


@pytest.mark.parametrize(("workload", "array", "macs"), [(conv(18, 16, 32), 16, 1_179_648), (gemm(4, 4, 4), 1, 64)])
def test_an_array_does_no_more_than_one_mac_a_pe_a_cycle(workload, array, macs):
    result = sa.simulate(workload, chip(array=array, dram={"kind": "ideal"}))
    assert result.macs == macs
    assert result.cycles >= macs / array**2
    assert result.utilization <= 1


@pytest.mark.parametrize(("drain", "cycles"), [(False, 4 + 4 + 4 - 2), (True, 4 + 4 + 4 - 2 + 4)])
def test_fill_and_drain_are_counted(drain, cycles):
    matrix = {"rows": 4, "cols": 4, "dataflow": "os", "drain": drain}
    assert sa.simulate(gemm(4, 4, 4), chip(dram={"kind": "ideal"}, matrix=matrix)).cycles == cycles


def test_ample_bandwidth_leaves_no_memory_stall():
    workload = conv(224, 3, 96, 11, stride=4)
    pads = {role: {"size": "64 KiB", "holds": [role]} for role in ("input", "weight", "output")}
    ladder = [sa.simulate(workload, chip(array=32, bandwidth=f"{4**n} B/cycle", scratchpads=pads)) for n in range(6)]
    ideal = sa.simulate(workload, chip(array=32, dram={"kind": "ideal"}, scratchpads=pads))
    assert ideal.macs == 101_616_768
    assert ideal.dram_write_bytes == 54 * 54 * 96 * 4
    assert 99_236 <= ideal.units["matrix"].busy <= ideal.cycles <= ideal.units["matrix"].busy + 3 * 32
    assert all(later.cycles <= 1.02 * earlier.cycles for earlier, later in itertools.pairwise([*ladder, ideal]))


def test_scratchpad_size_matters():
    sizes = ["8 KiB", "32 KiB", "128 KiB", "1 MiB"]
    results = [sa.simulate(gemm(256, 256, 256), chip(size, bandwidth="1 B/cycle")) for size in sizes]
    assert results[0].dram_read_bytes > 350_000
    assert results[-1].dram_read_bytes == 131_072
    assert results[0].cycles > results[-1].cycles
    assert all(later.cycles <= 1.005 * earlier.cycles for earlier, later in itertools.pairwise(results))


@pytest.mark.parametrize(
    ("types", "read"), [("int8", 8192), ("fp16", 16384), ("float32", 32768), ("int8,weights=int4", 6144)]
)
def test_bytes_follow_the_width_of_a_word(types, read):
    result = assert_correct(gemm(64, 64, 64, types), chip())
    assert (result.dram_read_bytes, result.macs) == (read, 262_144)


@pytest.mark.parametrize(("groups", "macs", "weights"), [(8, 4608, 72), (2, 18432, 288), (1, 36864, 576)])
def test_groups_change_the_work_and_not_the_outputs(groups, macs, weights):
    result = assert_correct(conv(10, 8, 8, groups=groups), chip())
    assert [output.size for output in result.outputs.values()] == [512]
    assert (result.macs, result.dram_read_bytes) == (macs, 800 + weights)


@pytest.mark.parametrize("bandwidth", ["1 B/cycle", "16 B/cycle", "256 B/cycle"])
def test_padding_is_not_read_from_memory(bandwidth):
    result = assert_correct(conv(8, 4, 4, pad=1), chip(bandwidth=bandwidth))
    assert (result.macs, result.dram_read_bytes) == (9216, 256 + 144)


def test_a_partial_tile_counts_as_what_it_holds():
    assert sa.simulate(gemm(8, 8, 8), chip(array=6)).macs == 512
    result = assert_correct(gemm(17, 40, 19), chip())
    assert (result.macs, result.dram_read_bytes, result.dram_write_bytes) == (12_920, 1083, 680 * 4)


@pytest.mark.parametrize(("rows", "cols"), [(2, 2), (4, 4), (3, 5), (8, 8), (16, 16)])
def test_small_arrays_give_the_same_sums(rows, cols):
    rng = np.random.default_rng(0)
    x, w = rng.integers(-128, 128, (1, 8, 8, 8), np.int8), rng.integers(-128, 128, (8, 8, 3, 3), np.int8)
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(np.int32), (3, 3), (2, 3))
    graph = graph_of(lambda image: sa.ops.conv(image, w), x.shape, dtype="int8")
    result = sa.simulate(graph, chip(matrix={"rows": rows, "cols": cols}), inputs={"x0": x})
    np.testing.assert_array_equal(result.outputs["y"], np.einsum("bchwrs,kcrs->bkhw", windows, w), strict=True)
    assert result.macs == 20_736


@pytest.mark.parametrize("form", ["initializer", "constant", "input"])
def test_a_symbolic_batch_runs_however_the_weights_come(form):
    weights = numpy_helper.from_array(np.ones((4, 3, 3, 3), np.float32), "w")
    shapes = {"x": ["N", 3, 8, 8], "w": [4, 3, 3, 3], "y": ["N", 4, 6, 6]}
    x, w, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items())
    nodes = [helper.make_node("Constant", [], ["w"], value=weights)] * (form == "constant")
    nodes.append(helper.make_node("Conv", ["x", "w"], ["y"]))
    graph = helper.make_graph(nodes, "g", [x, w] if form == "input" else [x], [y], [weights] * (form == "initializer"))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    assert sa.simulate(model, chip(), dims={"N": 4}).macs == 15_552
    try:
        unbound = sa.simulate(model, chip())
    except sa.SimaccelError as error:
        assert "N" in str(error)
    else:
        assert unbound.macs == 3888
        assert any("N" in note for note in unbound.notes)


@pytest.mark.parametrize(("right", "elements"), [((2, 4, 5), 40), ((4, 5), 20)])
def test_matmul_takes_batches(right, elements):
    result = assert_correct(graph_of(lambda a, b: a @ b, (2, 3, 4), right, dtype="int8"), chip())
    assert (result.outputs["y"].shape, result.macs, result.dram_read_bytes) == ((2, 3, 5), 120, 24 + elements)


def test_a_huge_gemm_allocates_no_tensor():
    hardware = chip(array=128, bandwidth="256 B/cycle")
    sa.simulate(gemm(2048, 2048, 2048), hardware)  # loads the kernels
    tracemalloc.start()
    result = sa.simulate(gemm(16384, 16384, 16384), hardware)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.macs == 4_398_046_511_104
    assert result.cycles >= 268_435_456
    assert peak < 16384**2 / 4


def test_an_impossible_mapping_is_refused():
    one_tap = {"layers": {"conv": {"extent": {"k0": 1, "k1": 1}}}}
    with pytest.raises(MappingError, match="576 of its 5,184 MACs"):
        sa.simulate(conv(8, 4, 4), chip(), mapping=one_tap)
    pads = {"near": {"size": "1 KiB", "holds": ["input"]}, "far": {"size": "1 MiB", "holds": ["weight", "output"]}}
    too_large = {"layers": {"gemm": {"tile": {"m": 64, "k": 64}}}}
    with pytest.raises(MappingError, match="'near': 4,096 B needed and 1,024 B available"):
        sa.simulate(gemm(64, 64, 64), chip(scratchpads=pads), mapping=too_large)
