"""The studies in examples/, at a small size."""

import itertools
import runpy
from pathlib import Path

import simaccel as sa

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_mobilenet_scratchpad(tmp_path):
    vary = {"scratchpads.spad.size": ["16KiB", "1MiB"], "scratchpads.acc.size": ["16KiB"]}
    vary["matrix.rows+matrix.cols"] = [16, 64]
    study = sa.load_study(EXAMPLES / "mobilenet_scratchpad.yaml", dims={"size": 32}, vary=vary)
    small, too_big, large, _ = sa.sweep(study, tmp_path, workers=1).points
    assert "area_mm2 <= 3" in too_big["error"]
    assert large["dram_write_bytes"] < small["dram_write_bytes"]
    assert small["area_mm2"] < large["area_mm2"] <= 3


def test_llm_memory(tmp_path):
    study = sa.load_study(EXAMPLES / "llm_memory.yaml", workloads="gpt2", dims={"prompt": 4, "generate": 2})
    result = sa.sweep(study, tmp_path, workers=1)
    lpddr_int8, lpddr_int4, hbm_int8, hbm_int4 = (point["tokens_per_second"] for point in result.points)
    assert 1.4 * lpddr_int8 < lpddr_int4 < hbm_int8 < hbm_int4
    assert lpddr_int8 < 51.2e9 / 123e6  # no faster than the DRAM can deliver GPT-2's weights
    assert result.points[3]["pareto"]


def test_schedule_steps():
    steps = runpy.run_path(str(EXAMPLES / "schedule_steps.py"))["main"](256).values()
    assert all(later.cycles < earlier.cycles for earlier, later in itertools.pairwise(steps))
    assert [*steps][-1].dram_read_bytes == 2 * 256 * 256  # each operand once
