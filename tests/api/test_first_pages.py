"""The README and the tutorial, run as a reader would run them."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import simaccel as sa
from simaccel.cli import invoke
from simaccel.frontends import BUILT_INS
from tests.support import DOCS, blocks

README = "../README.md"
ONE_LAYER = dict.fromkeys(BUILT_INS, "conv:h=8,cin=16,cout=16,kernel=3")
SMALLER = {"llm": ["--prompt", "2", "--generate", "2"], "sweep": ["--workers", "1"]}


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command_lines(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("simaccel ")]


def small(arguments):
    return [ONE_LAYER.get(argument, argument) for argument in arguments] + SMALLER.get(arguments[0], [])


def tutorial(capsys, resize):
    """Each step's JSON, by its subcommand."""
    names = re.findall(r"Save .* as `(\w+\.yaml)`", (DOCS / "tutorial.md").read_text(encoding="utf-8"))
    for name, text in zip(names, blocks("tutorial.md", "yaml"), strict=True):
        Path(name).write_text(text)
    steps = {}
    for arguments in command_lines("tutorial.md"):
        assert invoke([*resize(arguments), "--json"]) == 0
        steps[arguments[0]] = json.loads(capsys.readouterr().out)
    return steps


@pytest.mark.parametrize("arguments", command_lines(README), ids=lambda arguments: arguments[0])
def test_the_readmes_command_lines_run(arguments, capsys):
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [4, 4]) for name in "xy")
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "x"], ["y"])], "square", [x], [y])
    onnx.save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)]), "model.onnx")
    assert invoke(small(arguments)) == 0
    assert capsys.readouterr().out


def test_the_readmes_chip_and_python_run():
    Path("chip.yaml").write_text(blocks(README, "yaml")[0])
    names = {}
    exec(blocks(README, "python")[0], names)
    assert np.array_equal(names["result"].outputs["y"], np.full((8, 4), 16))
    assert sa.testing.assert_correct(names["graph"], "chip.yaml").macs == 8 * 16 * 4


def test_the_tutorial_runs(capsys):
    steps = tutorial(capsys, small)
    assert steps["run"]["check"]["passed"]
    assert steps["run"]["cycles"] == steps["explain"]["cycles"] == steps["compare"]["cycles"][0]
    assert Path("study/results.csv").exists() and Path("decision.html").exists()


@pytest.mark.slow
def test_the_tutorial_says_what_its_commands_show(capsys):
    run, explain, sweep, compare = tutorial(capsys, list).values()
    assert run["utilization"] < 0.5 and run["attribution"]["dram_bandwidth"] > 0.85 * run["cycles"]
    assert max(run["layers"], key=lambda layer: layer["cycles"])["name"].startswith("layer4")
    changes = {change["key"]: change for change in explain["changes"]}
    assert next(iter(changes)) == "dram.bandwidth" and changes["matrix.rows"]["speedup"] < 1.05
    keys = ("matrix.rows", "dram.bandwidth", "scratchpads.spad.size")
    cycles = {" ".join(map(point.get, keys)): point["cycles"] for point in sweep["points"] if not point["error"]}
    assert len(cycles) == 10 and min(cycles, key=cycles.get) == "64 16GB/s 128KiB"
    assert cycles["64 4GB/s 128KiB"] > 0.95 * cycles["32 4GB/s 128KiB"]
    assert 0.6 < cycles["64 16GB/s 128KiB"] / cycles["32 16GB/s 128KiB"] < 0.75
    assert cycles["32 16GB/s 512KiB"] > 0.95 * cycles["32 16GB/s 128KiB"]
    assert compare["speedups"][1] > 3 and compare["results"][1]["bound_by"] == "dram_bandwidth"
