import itertools
import json
from collections import defaultdict

import pytest

import simaccel as sa
from simaccel.analysis.timeline import write_timeline
from tests.support import ROOT

TRACES = ROOT / "traces"


@pytest.fixture
def timeline(tmp_path):
    def timeline(name, layers=()):
        result = sa.simulate(TRACES / f"{name}.yaml", keep_runs=True)
        write_timeline(tmp_path / "t.json", result.program, result.hardware, result.timing, layers)
        events = defaultdict(list)
        for event in json.loads((tmp_path / "t.json").read_text())["traceEvents"]:
            events[event["ph"]].append(event)
        return result, events

    return timeline


def test_each_run_is_a_slice_on_its_engines_lane(timeline):
    result, events = timeline("gemm_double_buffered")
    lanes = {e["tid"]: e["args"]["name"] for e in events["M"] if e["name"] == "thread_name"}
    matmuls = [e for e in events["X"] if lanes[e["tid"]] == "matrix"]
    assert len(events["X"]) == 1 + 3 * 4
    assert [e["name"] for e in matmuls] == [f"gemm_double_buffered: multiply, tile {i}" for i in range(4)]
    assert matmuls[0]["ts"] == pytest.approx(matmuls[0]["args"]["start_cycle"] / 500)  # microseconds at 500 MHz
    assert max(e["args"]["done_cycle"] for e in events["X"]) == result.cycles
    for lane in lanes:
        for one, following in itertools.pairwise(e for e in events["X"] if e["tid"] == lane):
            assert one["ts"] + one["dur"] <= following["ts"] + 1e-9


def test_an_arrow_joins_a_command_to_the_one_that_let_it_start(timeline):
    _, events = timeline("gemm_serial")
    slices = {(e["tid"], e["ts"]): e["args"] for e in events["X"]}
    assert len(events["s"]) == len(events["f"]) >= 8
    for tail, head in zip(events["s"], events["f"]):
        assert tail["id"] == head["id"]
        assert slices[tail["tid"], tail["ts"]]["done_cycle"] == slices[head["tid"], head["ts"]]["start_cycle"]


def test_counters_add_up_to_the_traffic_and_the_buffers(timeline):
    _, events = timeline("gemm_double_buffered")
    bandwidth = [e for e in events["C"] if e["name"] == "DRAM bandwidth"]
    moved = sum(e["args"]["GB/s"] * 1e3 * (after["ts"] - e["ts"]) for e, after in itertools.pairwise(bandwidth))
    assert moved == pytest.approx(16 * 8 + 8 * 8 + 4 * 16 * 8, rel=1e-4)
    use = [e["args"]["bytes"] for e in events["C"] if e["name"] == "spad in use"]
    assert (max(use), use[-1]) == (64 + 2 * 32 + 2 * 128, 0)


def test_it_can_be_kept_to_some_layers(timeline):
    assert {e["pid"] for e in timeline("embedding_on_two_cores")[1]["X"]} == {1, 2}
    names = [e["name"] for e in timeline("embedding_on_two_cores", ["comb*"])[1]["X"]]
    assert len(names) == 3 and all(name.startswith("combine: ") for name in names)
    with pytest.raises(sa.SimaccelError, match="no layer is named 'conv'"):
        timeline("embedding_on_two_cores", ["conv"])


@pytest.mark.parametrize("config", ["edge", "server"])
def test_the_bandwidth_never_exceeds_the_drams_peak(config, tmp_path):
    result = sa.simulate("conv:h=12,cin=16,cout=64,kernel=3", config, keep_runs=True)
    write_timeline(tmp_path / "t.json", result.program, result.hardware, result.timing)
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    levels = [e["args"]["GB/s"] * 1e9 for e in events if e["name"] == "DRAM bandwidth"]
    assert result.dram.achieved_bandwidth <= max(levels) <= result.dram.peak_bandwidth * (1 + 1e-6)
