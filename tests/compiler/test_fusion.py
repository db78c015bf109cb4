"""What is fused shows in the bytes that reach DRAM, which can be counted by hand."""

import functools

import numpy as np
import pytest

import simaccel as sa
from simaccel import ops
from simaccel.testing import assert_correct
from tests.compiler.chips import chip, graph_of

RNG = np.random.default_rng(0)


def weights(*shape):
    return (RNG.standard_normal(shape) / np.sqrt(shape[0])).astype(np.float32)


def without(*fusions, **arguments):
    """Tensors go through DRAM, so that what is not fused is seen there."""
    return chip(software={"unfused": ["residency", *fusions]}, **arguments)


def residual_block(x):
    gamma, beta, mean = (weights(8) for _ in range(3))
    y = ops.batch_norm(ops.conv(x, weights(8, 8, 3, 3), weights(8), padding=1), gamma, beta, mean, 1 + mean**2)
    return ops.relu(y + x)


def test_a_convolution_takes_its_batch_norm_residual_and_activation():
    graph, image = graph_of(residual_block, (1, 8, 6, 6)), 8 * 6 * 6 * 4
    result = assert_correct(graph, without())
    assert len(result.layers) == 1
    assert (result.dram_read_bytes, result.dram_write_bytes) == (2 * image + 4 * (8 * 8 * 9 + 8), image)
    assert assert_correct(graph, without("batch_norm")).dram_read_bytes == result.dram_read_bytes + 2 * 8 * 4
    assert assert_correct(graph, without("epilogue")).dram_write_bytes == 2 * image


def test_a_row_is_read_once_for_a_softmax():
    graph = graph_of(ops.softmax, (32, 100))
    assert assert_correct(graph, without(size="2 KiB")).dram_read_bytes == 32 * 100 * 4
    assert assert_correct(graph, without("rows", size="2 KiB")).dram_read_bytes >= 3 * 32 * 100 * 4


def test_a_row_longer_than_the_scratchpad_takes_several_passes():
    assert len(assert_correct(graph_of(ops.softmax, (2, 1000)), without(size="512 B")).layers) > 1


@pytest.mark.parametrize("causal", [False, True])
def test_attention_keeps_its_scores_on_chip(causal):
    graph = graph_of(lambda q, k, v: ops.attention(q, k, v, causal=causal), *[(2, 300, 8)] * 3)
    result = assert_correct(graph, without(size="1 KiB"))  # less than one row of scores
    assert (result.macs, result.dram_write_bytes) == (2 * 2 * 300 * 300 * 8, 2 * 300 * 8 * 4)
    assert sa.simulate(graph, without("attention", size="1 KiB")).dram_write_bytes > 2 * 300 * 300 * 4


def test_guarded_attention_gives_zeros_for_a_row_that_is_all_masked():
    mask = np.zeros((4, 40), np.float32)
    mask[1], mask[2, :30] = -np.inf, -np.inf

    def attend(q, k, v):
        p = ops.softmax(q @ k + mask)
        return ops.where(p != p, 0, p) @ v

    result = assert_correct(graph_of(attend, (4, 4), (4, 40), (40, 4)), without(size="256 B"))
    assert len(result.layers) == 1
    assert not result.outputs["y"][1].any()


def test_a_chain_runs_tile_by_tile_where_its_middle_does_not_fit():
    up, down = weights(8, 64), weights(64, 8)
    graph = graph_of(lambda x: ops.relu(x @ up) @ down, (1024, 8))
    result = assert_correct(graph, chip("16 KiB", bandwidth="2 B/cycle"))
    assert (result.macs, result.dram_write_bytes) == (2 * 1024 * 8 * 64, 1024 * 8 * 4)
    assert sa.simulate(graph, without("chain", size="16 KiB", bandwidth="2 B/cycle")).cycles > 4 * result.cycles


def test_views_fold_into_descriptors():
    graph = graph_of(lambda x: x.reshape(6, 4, 5).transpose(1, 0, 2)[::-1].reshape(24, 5) @ weights(5, 3), (24, 5))
    result = assert_correct(graph, without())
    assert (len(result.layers), result.units["vector"].busy) == (1, 0)


def test_a_narrow_tensor_is_stored_narrow():
    w = sa.graph.constant(weights(16, 16), "bfloat16")
    result = assert_correct(graph_of(lambda x: ops.softmax(x @ w), (8, 16), dtype="bfloat16"), without())
    assert result.dram_write_bytes == 2 * 8 * 16 * 2


def test_a_value_with_a_later_reader_is_not_overwritten():
    def scaled(x, s, m):
        factor = ops.exp(s)
        return x * factor.reshape(3, 1) + (m * factor).reshape(3, 1)

    assert_correct(graph_of(scaled, (2, 3, 4), (3,), (3,)), "tiny")


def test_a_constant_keeps_the_value_that_it_was_given():
    def twice(x):
        w = np.ones((3, 3), np.float32)
        y = x @ w
        w *= 2
        return y @ w

    result = sa.simulate(graph_of(twice, (1, 3)), chip(), inputs={"x0": np.ones((1, 3), np.float32)})
    assert result.outputs["y"].tolist() == [[18, 18, 18]]


def test_a_concat_inside_another_is_written_in_place():
    graph = graph_of(lambda a, b, c: ops.concat([c, ops.concat([a, b], 1)], 0), (2, 3), (2, 5), (4, 8))
    assert assert_correct(graph, without()).dram_write_bytes == 6 * 8 * 4


def test_a_repeated_source_is_read_once():
    assert assert_correct(graph_of(lambda x: ops.repeat(x, [64, 1]), (1, 64)), chip()).dram_read_bytes == 64 * 4


def test_a_cache_is_updated_in_place():
    graph = sa.Graph()
    cache, row = graph.input("cache", (100, 8)), graph.input("row", (1, 8))
    graph.output("updated", ops.scatter(cache, [7], row), overwrites=cache)
    assert assert_correct(graph, chip()).dram_write_bytes == 8 * 4


def test_a_network_that_fits_writes_only_its_output():
    graph = graph_of(lambda x: residual_block(residual_block(residual_block(x))), (1, 8, 6, 6))
    for hardware in (chip(), chip(cores=4), "server"):
        assert assert_correct(graph, hardware).dram_write_bytes == 8 * 6 * 6 * 4


def test_dram_is_reused_by_lifetime():
    def deep(x):
        for _ in range(12):
            x = x @ weights(4, 4)
        return x

    graph, tensor = graph_of(deep, (4096, 4)), 4096 * 4 * 4
    assert_correct(graph, without("chain", dram={"kind": "ideal", "capacity": f"{5 * tensor} B"}))
    with pytest.raises(sa.SimaccelError, match=r"needs [\d,]+ B of DRAM"):
        sa.simulate(graph, without("chain", dram={"kind": "ideal", "capacity": f"{3 * tensor} B"}))


def test_weights_arrive_while_the_layer_before_runs():
    graph = graph_of(lambda x: x @ weights(64, 64) @ weights(64, 64) @ weights(64, 64), (64, 64))
    assert sa.simulate(graph, without()).cycles < sa.simulate(graph, without("prefetch")).cycles


def test_a_layer_is_named_after_its_convolution_and_not_the_pooling_that_ends_it():
    graph = graph_of(lambda x: ops.global_avg_pool(ops.relu(ops.conv(x, weights(4, 3, 3, 3)))), (1, 3, 8, 8))
    (layer,) = assert_correct(graph, chip()).layers
    assert (layer.name, layer.op, layer.macs) == ("conv_1", "conv", 6 * 6 * 4 * 27)


def test_a_long_chain_of_concatenations_writes_each_element_once():
    graph = graph_of(lambda x: functools.reduce(lambda y, _: ops.concat([y, x]), range(1199), x), (2,))
    result = sa.simulate(graph, chip(), inputs={"x0": np.float32([1, 2])})
    assert (result.outputs["y"].tolist(), result.dram_write_bytes) == ([1, 2] * 1200, 1200 * 8)


def test_a_norm_is_still_there_to_add_after_a_softmax_of_it():
    x = np.random.default_rng(0).standard_normal((5, 12)).astype(np.float32)
    graph = graph_of(lambda x: (y := ops.layer_norm(x)) + ops.log_softmax(y), x.shape)
    y = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    expected = y + y - np.log(np.exp(y).sum(1, keepdims=True))
    np.testing.assert_allclose(sa.simulate(graph, chip(), inputs={"x0": x}).outputs["y"], expected, atol=1e-5)


def test_a_norm_across_a_channels_last_tensor_takes_passes_and_not_slivers_of_bursts():
    """Only a channel or two fit whole. Three reads and a write of float32 take a cycle an element."""
    hardware = chip("56 KiB", dram={"kind": "fixed", "bandwidth": "16 B/cycle", "burst": "64 B"})
    kernel = weights(16, 16, 1, 1)
    graph = graph_of(lambda x: ops.conv(ops.instance_norm(ops.conv(x, kernel)), kernel), (1, 16, 64, 64))
    norm = [layer for layer in assert_correct(graph, hardware).layers if layer.op == "instance_norm"]
    assert sum(layer.cycles for layer in norm) < 1.25 * 16 * 64 * 64
