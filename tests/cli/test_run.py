import csv
import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support import ROOT

GEMM = "gemm:m=17,n=40,k=19,dtype=int8"
TRACE = ROOT / "traces" / "gemm_serial.yaml"
COMMAND = [sys.executable, "-m", "simaccel"]
NET = """
import simaccel as sa
from simaccel.graph import origin

def build(layers=1):
    g = sa.Graph("net")
    x = g.input("x", (2, 3), "float32")
    with origin("Relu", "=cmd|[red]<b>\\x1b[2J" + "long" * 30):
        g.output("file", sa.ops.relu(x))
    for n in range(1, layers):
        g.output(f"y{n}", g.input(f"x{n}", (n % 7 + 1,)) + 1)
    return g
"""


@pytest.fixture
def net(tmp_path):
    (tmp_path / "net.py").write_text(NET)
    return "net.py:build"


def test_json_has_the_documented_keys_and_they_add_up(simaccel):
    result = simaccel(f"run {GEMM} -c edge --json").json
    assert result["format_version"] == 1
    assert (result["macs"], result["dram_read_bytes"], result["dram_write_bytes"]) == (12_920, 1083, 680 * 4)
    assert result["seconds"] == result["cycles"] / 1e9
    assert result["utilization"] == pytest.approx(12_920 / (32 * 32 * result["cycles"]))
    assert result["check"] is None
    assert set(result["host_seconds"]) == {"load", "compile", "timing", "functional"}
    assert result["host_seconds"]["functional"] == 0
    assert sum(layer["cycles"] for layer in result["layers"]) == result["cycles"]
    assert sum(result["attribution"].values()) == result["cycles"]
    assert all(sum(unit.values()) == result["cycles"] for unit in result["units"].values())
    assert result["energy_joules"] == pytest.approx(sum(layer["energy_joules"] for layer in result["layers"]))
    assert result["area_mm2"] == pytest.approx(sum(result["area_breakdown"].values()))
    assert 1083 + 680 * 4 <= result["dram"]["peak_bytes"] < result["dram"]["capacity_bytes"]
    assert result["dram"]["achieved_bandwidth"] == pytest.approx((1083 + 680 * 4) / result["seconds"])
    assert result["dram"]["row_hits"] > 0


def test_values_and_reports_never_change_the_cycles(simaccel):
    plain = simaccel(f"run {GEMM} -c tiny --json").json
    full = simaccel(f"run {GEMM} -c tiny --json --check --report r.html --timeline t.json").json
    assert full["check"]["passed"]
    assert full["cycles"] == plain["cycles"]


def test_inputs_and_outputs_go_by_name(simaccel, net):
    np.save("x.npy", np.asfortranarray([[1, -2, 3], [-4, 5, -6]], ">f4"))
    assert simaccel(f"run {net} -c tiny --input x=x.npy --output out").status == 0
    assert np.load("out")["file"].tolist() == [[1, 0, 3], [0, 5, 0]]


def test_what_a_script_prints_stays_out_of_the_json(simaccel, net):
    Path("net.py").write_text(NET + "print('building')")
    outcome = simaccel(f"run {net} -c tiny --json")
    assert (outcome.json["workload"], outcome.err) == ("net", "building\n")


def test_names_stay_text(simaccel, net, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    shown = simaccel(f"run {net} -c tiny --csv layers.csv --report r.html").out
    assert "=cmd|[red]" in shown
    assert "\x1b" not in shown
    assert max(map(len, shown.splitlines())) <= 80
    assert next(csv.DictReader(Path("layers.csv").read_text().splitlines()))["name"].startswith("'=cmd|")
    assert "<b>" not in Path("r.html").read_text()


def test_a_long_table_keeps_its_slowest_layers(simaccel, net):
    assert len(simaccel(f"run {net} -c tiny --dim layers=160").out.splitlines()) < 80
    assert len(simaccel(f"run {net} -c tiny --dim layers=160 --all-layers").out.splitlines()) > 160


def test_a_trace_runs_on_its_own_config_unless_told_otherwise(simaccel):
    assert simaccel("run --json --check", TRACE).json["config"] == "tiny"
    assert simaccel("run --json -c tiny --set name=mine", TRACE).json["config"] == "mine"


def test_a_failed_check_exits_1_and_still_prints_the_result(simaccel):
    Path("wrong.yaml").write_text(TRACE.read_text().replace("[ 56,  86,", "[ 57,  86,"))
    outcome = simaccel("run wrong.yaml --check --json")
    assert outcome.status == 1
    assert '"passed": false' in outcome.out
    assert "output 'c'" in outcome.err


def test_a_race_exits_1_even_in_a_timing_run(simaccel):
    Path("race.yaml").write_text(TRACE.read_text().replace("wait: [load, store]", "wait: [load]"))
    outcome = simaccel("run race.yaml")
    assert (outcome.status, outcome.out) == (1, "")
    assert "race" in outcome.err


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (f"run {GEMM} --set matrix.rows", "'matrix.rows'"),
        (f"run {GEMM} --set matrix.row=4", "matrix.row"),
        (f"run {GEMM} -c nowhere.yaml", "nowhere.yaml"),
        ("run resnet18 --dim batch=two", "'two'"),
        ("run missing.onnx", "missing.onnx"),
        (f"run {GEMM} --input a=missing.npy", "missing.npy"),
        (f"run {GEMM} --input a=text.npy", "text.npy"),
        (f"run {GEMM} --input a=pickled.npy", "pickled.npy"),
        ("run missing.onnx --csv no/folder.csv", "no/folder.csv"),
        ("run missing.onnx --report .", "'.'"),
        (f"run {GEMM} --input a=text.npy --output text.npy", "reads or writes that file already"),
        ("inspect text.npy:build --csv text.npy", "reads or writes that file already"),
        (f"run {GEMM} --csv same --report same", "'same'"),
        (f"run {TRACE} --precision int8", "'int8'"),
        (f"compare {GEMM} -c tiny", "two configs"),
        (f"run {GEMM} --seed -1", "--seed"),
        (f"sweep {GEMM} -o out --constraint tokens_per_second>5", "tokens_per_second is a figure of language models"),
        ("run resnet18 --dim batch=2 --batch 3", "contradicts"),
        (f"run {GEMM} --batch 2", "no dimension 'batch'"),
        ("walk", "walk"),
    ],
)
def test_bad_input_exits_2_and_names_the_cause(simaccel, arguments, named):
    Path("text.npy").write_text("1, 2, 3")
    np.save("pickled.npy", np.array([{}]))
    outcome = simaccel(arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert named in outcome.err
    assert sorted(os.listdir()) == ["pickled.npy", "text.npy"]


@pytest.mark.parametrize("arguments", ["--help", "list", "run resnet50 --set matrix.rows=0"])
def test_quick_answers_import_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments.split()]
    log = subprocess.run(command, capture_output=True, text=True, cwd=ROOT).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & {"numba", "onnx", "ml_dtypes", "rich", "distributed"}


def test_a_reader_that_has_gone_is_no_fault():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "list"], stdout=writer, stderr=subprocess.PIPE, cwd=ROOT)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_ctrl_c_leaves_no_traceback_and_the_old_file(simaccel):
    Path("stop.py").write_text("import signal\ndef build(): signal.raise_signal(signal.SIGINT)")
    Path("old.csv").write_text("good")
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        outcome = simaccel("run stop.py:build --csv old.csv")
    finally:
        signal.signal(signal.SIGINT, previous)
    assert outcome.status == 130
    assert Path("old.csv").read_text() == "good"


def test_inspect_counts_macs_and_bytes(simaccel):
    found = simaccel(f"inspect {GEMM} --json").json
    assert found["macs"] == 17 * 40 * 19
    assert (found["input_bytes"] + found["weight_bytes"], found["output_bytes"]) == (1083, 680 * 4)
    assert "matmul" in simaccel("inspect", TRACE).out


def test_list_names_presets_and_workloads(simaccel):
    listed = simaccel("list --json").json
    assert {"tiny", "edge", "server"} <= listed["presets"].keys()
    assert "resnet50" in listed["workloads"]
    assert "llama3_8b" in simaccel("list").out


def test_compare_and_explain_print_tables(simaccel):
    Path("wide.yaml").write_text("extends: tiny\nmatrix: {cols: 8}")
    assert "speed-up" in simaccel(f"compare {GEMM} -c tiny -c wide.yaml --csv c.csv --report c.html").out
    assert Path("c.csv").read_text().startswith("name,nodes,tiny cycles,wide cycles")
    assert "matrix.cols=8" in simaccel(f"explain {TRACE}").out


def test_sweep_takes_values_with_commas_and_moves_keys_together(simaccel):
    points = simaccel(
        "sweep gemm:m=8,n=8,k=8 -c tiny -o out --json --report out/report.html --constraint area_mm2<1e-9",
        *("--vary", "matrix.rows+matrix.cols=2, 3", "--vary", 'precision="weights=int4,activations=bf16"'),
        *("--vary", "software.unfused=[rows,chain]"),
    ).json["points"]
    assert [(point["matrix.rows"], point["matrix.cols"]) for point in points] == [("2", "2"), ("3", "3")]
    assert (points[0]["precision"], points[0]["software.unfused"]) == ("weights=int4,activations=bf16", "[rows,chain]")


def test_a_trace_says_whether_its_check_compared_values(simaccel):
    assert simaccel("lower gemm:m=8,n=8,k=8 -c tiny -o bare.yaml --json").json["files"][0] == "bare.yaml"
    assert "compared no values" in simaccel("run bare.yaml --check").out
    simaccel("lower gemm:m=8,n=8,k=8 -c tiny -o held.yaml --check")
    assert "passed against trace" in simaccel("run held.yaml --check").out


def test_json_is_one_object_however_the_run_ends(simaccel):
    Path("race.yaml").write_text(TRACE.read_text().replace("wait: [load, store]", "wait: [load]"))
    Path("wrong.yaml").write_text(TRACE.read_text().replace("[ 56,  86,", "[ 57,  86,"))
    outcomes = [simaccel(f"run {name}.yaml --check --json") for name in ("race", "wrong", "missing")]
    race, wrong, missing = (json.loads(outcome.out) for outcome in outcomes)
    assert [outcome.status for outcome in outcomes] == [1, 1, 2]
    assert race["check"]["passed"] is wrong["check"]["passed"] is False
    assert "race" in race["error"] and race["error"] in outcomes[0].err
    assert wrong["cycles"] > 0
    assert missing["check"] is None and "missing.yaml" in missing["error"]


def test_a_seed_of_zero_replaces_that_of_a_study_file(simaccel):
    Path("study.yaml").write_text("workloads: ['gemm:m=8,n=8,k=8']\nseed: 7\nconstraints: [area_mm2 < 1e-9]")
    for options, has_its_own in (("", True), ("--seed 0", False)):
        assert simaccel(f"sweep --study study.yaml -o out --report r.html {options}").status == 0
        assert ("seed: 7" in Path("r.html").read_text(encoding="utf-8")) == has_its_own


def test_an_output_never_replaces_a_file_that_is_read_on_the_way(simaccel):
    np.savez("weights.npz", w=np.ones(3))
    Path("net.py").write_text(f"import numpy\nnumpy.load('weights.npz').close()\n{NET}")
    Path("base.yaml").write_text("extends: tiny")
    Path("chip.yaml").write_text("extends: base.yaml")
    for line, file in (("run net.py --output", "weights.npz"), (f"lower {GEMM} -c chip.yaml -o", "base.yaml")):
        before = Path(file).read_bytes()
        outcome = simaccel(line, file)
        assert (outcome.status, Path(file).read_bytes()) == (2, before)
        assert f"cannot write '{file}': this command reads that file" in outcome.err


@pytest.mark.parametrize("option", ["--dim batch=3", "--batch 3", "--batch 3 --dim batch=3"])
def test_a_batch_multiplies_the_work_however_it_is_given(simaccel, option):
    assert simaccel(f"run resnet18 {option} --json").json["macs"] == 3 * simaccel("run resnet18 --json").json["macs"]


def test_a_sweep_replaces_neither_its_workload_nor_its_own_table(simaccel):
    Path("results.csv").write_text(table := "name,M,N,K\na,8,8,8\n")
    assert simaccel("sweep results.csv -o . --vary cores=1,2").status == 2
    assert Path("results.csv").read_text() == table
    assert simaccel(f"sweep {GEMM} -o study --report study/results.csv").status == 2


def test_a_varied_role_replaces_that_of_the_precision(simaccel):
    line = "search gemm:m=8,n=8,k=8 -o study --workers 1 --trials 2 --seed 99999999999 --json"
    found = simaccel(line, "--precision", "weights=int8,activations=fp16", "--vary", "precision.weights=fp16,fp32").json
    read = {point["precision.weights"]: point["dram_read_bytes"] for point in found["points"]}
    assert read == {"fp16": 64 * (2 + 2), "fp32": 64 * (2 + 4)}


@pytest.mark.parametrize("then", ["raise RuntimeError", "while True: pass"])
def test_ctrl_c_in_a_callback_is_not_lost(simaccel, then):
    Path("net.py").write_text(f"class Lost:\n    def __del__(self): raise KeyboardInterrupt\nLost()\n{then}")
    assert simaccel("run net.py") == (130, "", "")


def test_a_check_that_would_not_fit_is_refused_though_the_values_would(simaccel, monkeypatch):
    result_bytes = 512 * 512 * 4
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=4 * result_bytes))
    assert simaccel("run gemm:m=512,n=512,k=2 --output y.npz").status == 0
    assert "checking gemm" in simaccel("run gemm:m=512,n=512,k=2 --check").err


@pytest.mark.parametrize("line", ["run stops.py", f"run {GEMM} --plugin stops.py"])
@pytest.mark.parametrize("status", [0, "no such model"])
def test_a_script_that_exits_is_no_finished_run(simaccel, line, status):
    Path("stops.py").write_text(f"import sys\nsys.exit({status!r})")
    outcome = simaccel(line)
    assert outcome.status == 2 and "stops.py, line 2" in outcome.err


def test_a_language_model_takes_its_sizes_as_dimensions_too(simaccel):
    result = simaccel("llm gpt2 --dim prompt=3 --generate 1 --precision int8 --json").json
    assert (result["prompt"], result["generate"]) == (3, 1)
