"""data/ has every fifth of the cases that DRAMsim3 and SCALE-Sim timed."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import simaccel as sa
from benchmarks import refit
from benchmarks.validate import gemmini, tpu_v3
from benchmarks.validate.__main__ import validate
from benchmarks.validate.cases import read_cases
from simaccel.hardware import load_config
from simaccel.timing import time_program

DATA = Path(__file__).with_name("data")


def predictions(name, path, folder):
    validate(name, path, folder / "out.csv", folder / "out.svg")
    with open(folder / "out.csv") as file:
        return {row["id"]: float(row["predicted"]) for row in csv.DictReader(file)}


def test_systolic_cycles_are_exact(tmp_path):
    path = DATA / "systolic.csv"
    assert predictions("systolic", path, tmp_path) == {case["id"]: case["cycles"] for case in read_cases(path)}


def test_dram_is_close_to_dramsim3(tmp_path, capsys):
    predicted = predictions("dram", DATA / "dram.jsonl", tmp_path)
    errors = [abs(predicted[case["id"]] / case["ns"] - 1) for case in read_cases(DATA / "dram.jsonl")]
    assert np.mean(errors) < 0.04
    assert np.percentile(errors, 95) < 0.14
    assert f"{np.mean(errors):.1%}" in capsys.readouterr().out


def test_cases_need_no_measurements(tmp_path):
    case = {"id": "x", "device": "hbm2_8ch"}
    case["streams"] = [{"op": "read", "base": 0, "run_bytes": 64, "dims": [], "max_outstanding": 4}]
    (tmp_path / "cases.jsonl").write_text(json.dumps(case))
    assert predictions("dram", tmp_path / "cases.jsonl", tmp_path) == {"x": 1 + 14 + 14 + 2}


def test_cases_of_another_set_are_refused():
    with pytest.raises(sa.SimaccelError, match="does not hold cases of the set dram"):
        validate("dram", DATA / "systolic.csv")


def test_a_gemmini_program_reloads_for_every_tile_and_stores_once():
    case = {"op": "conv", "array_dim": 16, "C": 40, "K": 24, "in_size": 10, "out_w": 10, "out_h": 10, "kernel": 3}
    case |= {"stride": 1, "pad": 1, "loop_order": "CQPKSR"}
    case |= {f"tile_{axis}": size for axis, size in zip("PQRSCK", (10, 4, 3, 3, 32, 16))}
    timing = time_program(gemmini.program(case), load_config("gemmini"))
    assert timing.macs == 10 * 10 * 9 * 40 * 24
    assert timing.dram_write_bytes == 10 * 10 * 24
    image_rows = 5 + 6 + 3  # of the three windows, less the padding
    assert timing.dram_read_bytes == 2 * image_rows * 10 * 40 + 3 * 9 * 40 * 24
    assert gemmini.predict(case) > timing.macs / 256


@pytest.mark.parametrize(
    ("op", "shape", "elements", "macs"),
    [
        ("gemm", "100x200x300", 110_000, 6_000_000),
        ("conv", "2x8x8x4x16x3x2x1", 512 + 576 + 512, 2 * 16 * 16 * 36),
        ("softmax", "64x300", 2 * 19_200, 0),
        ("layernorm", "64x300", 2 * 19_200, 0),
        ("attention", "2x256x32", 4 * 16_384, 2 * 2 * 256 * 256 * 32),
        ("bert_block", "64x128x2", 12 * 128 * 128, 64 * 12 * 128 * 128),
    ],
)
def test_tpu_cases_lie_above_their_roofline(op, shape, elements, macs):
    assert tpu_v3.predict({"op": op, "shape": shape}) > max(4 * elements * 0.94 / 450, macs / (2 * 128 * 128))


def test_refitting_keeps_a_presets_comments(tmp_path):
    path = tmp_path / "chip.yaml"
    path.write_text("dma:\n  setup: 4 cycles   # fitted\nvector: {lanes: 8, latency: 2 ns}  # both\n")
    refit.rewrite(path, {"dma.setup": "9.5 cycles", "vector.lanes": 16})
    assert path.read_text() == "dma:\n  setup: 9.5 cycles   # fitted\nvector: {lanes: 16, latency: 2 ns}  # both\n"


@pytest.mark.parametrize(
    ("preset", "precision", "peak"),
    [
        ("gemmini", "int8", 256),
        ("tpu_v1", "int8", 65_536),
        ("tpu_v3", "bf16", 2 * 128 * 128),
        ("tpu_v4", "bf16", 8 * 128 * 128),
        ("nvdla", "int8", 2048),
        ("smv", "fp16", 256),
        ("ethos_u65", "int8", 512),
    ],
)
def test_each_preset_runs_resnet50_under_its_published_peak(preset, precision, peak):
    result = sa.simulate("resnet50", preset, precision=precision)
    assert result.utilization == pytest.approx(result.macs / peak / result.cycles)
    assert 0.02 < result.utilization < 1
