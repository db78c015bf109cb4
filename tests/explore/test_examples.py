"""The studies in examples/, at a small size."""

import itertools
import json
import runpy

import simaccel as sa
from tests.support import ROOT

EXAMPLES = ROOT / "examples"


def test_mobilenet_scratchpad(tmp_path):
    vary = {"scratchpads.spad.size": ["16KiB", "1MiB"], "matrix.rows+matrix.cols": [16, 64], "vector.lanes": [32]}
    study = sa.load_study(EXAMPLES / "mobilenet_scratchpad.yaml", dims={"size": 96}, vary=vary)
    small, too_big, large, _ = sa.sweep(study, tmp_path, workers=1).points
    assert "area_mm2 <= 3" in too_big["error"]
    assert large["dram_write_bytes"] < small["dram_write_bytes"]
    assert small["area_mm2"] < large["area_mm2"] <= 3


def test_llm_memory(tmp_path):
    sizes = {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 8, "vocab_size": 256}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama", "num_hidden_layers": 1, **sizes}))
    study = sa.load_study(EXAMPLES / "llm_memory.yaml", workloads=tmp_path, dims={"prompt": 4, "generate": 2})
    result = sa.sweep(study, tmp_path, workers=1)
    lpddr_int8, lpddr_int4, hbm_int8, hbm_int4 = (point["tokens_per_second"] for point in result.points)
    assert lpddr_int8 < lpddr_int4 < min(hbm_int8, hbm_int4)
    assert lpddr_int8 < 51.2e9 / (16 * 1024**2)  # no faster than the DRAM can deliver the block's weights
    assert not result.points[0]["pareto"]


def test_schedule_steps():
    steps = runpy.run_path(str(EXAMPLES / "schedule_steps.py"))["main"](256).values()
    assert all(later.cycles < earlier.cycles for earlier, later in itertools.pairwise(steps))
    assert [*steps][-1].dram_read_bytes == 2 * 256 * 256  # each operand once
