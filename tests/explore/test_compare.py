from types import SimpleNamespace

import pytest

import simaccel as sa
from simaccel.explore.compare import align

GEMM = "gemm:m=32,n=32,k=32,dtype=int8"
STARVED = {"dram.bandwidth": "0.25 B/cycle"}


def test_layers_that_share_a_source_node_are_aligned():
    def run(*fused):
        return [SimpleNamespace(name=nodes, nodes=list(nodes)) for nodes in fused]

    groups = align([run("ab", "c", "d", "e"), run("a", "bc", "d", "f")])
    assert [[[layer.name for layer in layers] for layers in group] for group in groups] == [
        [["ab", "c"], ["a", "bc"]],
        [["d"], ["d"]],
        [["e"], []],
        [[], ["f"]],
    ]


def test_compare_names_what_moved_a_layer():
    comparison = sa.compare(GEMM, ["tiny", sa.load_config("tiny", STARVED)])
    assert list(comparison.results) == ["tiny #1", "tiny #2"]
    assert "more time on DRAM bandwidth" in comparison.layers[0].why[1]
    assert comparison.differences == {"dram.bandwidth": ["4 GB/s", "0.25 B/cycle"]}
    for number, result in enumerate(comparison.results.values()):
        assert sum(layer.cycles[number] for layer in comparison.layers) == result.cycles
    assert not any("software" in note for note in comparison.notes)


def test_compare_points_out_software_and_counts_in_time():
    launched = sa.compare(GEMM, ["tiny", sa.load_config("tiny", {"software.launch": "1 us"})])
    assert any("software.launch" in note for note in launched.notes)
    ideal = sa.load_config("tiny", {"dram.kind": "ideal"})
    assert sa.compare(GEMM, [ideal, sa.load_config(ideal, {"clock": "1 GHz"})]).speedups == pytest.approx([1, 2])


@pytest.mark.parametrize(
    ("overrides", "cause", "remedy"),
    [(STARVED, "dram_bandwidth", "dram.bandwidth"), ({"matrix.rates.int8": 0.01}, "matrix", ("matrix.", "cores"))],
)
def test_explain_ranks_the_remedy_first_and_its_figure_is_a_real_run(overrides, cause, remedy):
    hw = sa.load_config("tiny", overrides)
    explanation = sa.explain(GEMM, hw)
    best = explanation.changes[0]
    assert explanation.result.bound_by == cause
    assert best.key.startswith(remedy)
    assert best.cycles == sa.simulate(GEMM, sa.load_config(hw, {best.key: best.value})).cycles
    assert 1.8 < best.speedup < 2.2
    assert not any(change.error for change in explanation.changes)


def test_explain_tries_only_what_can_bind_and_a_vendors_delays():
    tried = {change.key: change for change in sa.explain("gemm:m=8,n=8,k=8", "tpu_v3").changes}
    assert not tried.keys() & {"dma.channels", "scratchpads.vmem.ports"}
    assert max(tried.values(), key=lambda change: change.speedup).key == "software.launch"
