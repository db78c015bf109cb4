"""Plugins, through the examples in the docs, which are run as they stand."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, save

import simaccel as sa
from simaccel.cli import invoke
from simaccel.plugins import load_plugins
from tests.support import ROOT, blocks


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("\n".join(blocks("extending.md", "python")))
    Path("chip.yaml").write_text(blocks("extending.md", "yaml")[0])
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, (5, 70)) for name in "xy")
    node = helper.make_node("SquaredRelu", ["x"], ["y"], domain="com.example", scale=3.0)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.example", 1)]
    save(helper.make_model(helper.make_graph([node], "net", [x], [y]), opset_imports=opsets), "net.onnx")
    return tmp_path


@pytest.mark.parametrize("config", ["edge", "chip.yaml"])
def test_one_file_adds_an_onnx_operator_and_a_unit_that_takes_it_over(folder, config, capsys):
    x = np.random.default_rng(0).standard_normal((5, 70), np.float32)
    np.save("x.npy", x)
    options = ["--plugin", "mine.py", "--input", "x=x.npy"]
    assert invoke(["run", "net.onnx", "-c", config, *options, "--check", "--json", "--output", "y.npz"]) == 0
    result = json.loads(capsys.readouterr().out)
    np.testing.assert_allclose(np.load("y.npz")["y"], 3 * np.maximum(x, 0) ** 2, rtol=1e-6)
    if config == "chip.yaml":
        assert result["units"]["square"]["busy"] >= 5 * 2  # rows of 70 on 64 lanes
        assert result["units"]["vector"]["busy"] == 0
    assert invoke(["lower", "net.onnx", "-c", config, *options, "--check", "-o", "t.yaml"]) == 0
    assert sa.simulate("t.yaml", check=True).cycles == result["cycles"]


def test_only_an_entry_point_or_an_option_loads_one(folder):
    def loads():
        code = "from simaccel.cli import options; options.hardware('chip.yaml')"
        paths = os.pathsep.join([str(ROOT), str(folder)])
        return subprocess.run(
            [sys.executable, "-c", code], env={**os.environ, "PYTHONPATH": paths}, capture_output=True
        )

    assert b"--plugin" in loads().stderr
    (installed := folder / "mine-1.0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (installed / "entry_points.txt").write_text("[simaccel.plugins]\nmine = mine\n")
    assert loads().returncode == 0


def test_a_plugin_runs_once_and_its_faults_name_its_line(folder, capsys):
    Path("loud.py").write_text(f"print('loaded')  # {folder}")
    load_plugins(["loud.py", folder / "loud.py"])
    assert capsys.readouterr().out == "loaded\n"
    Path("bad.py").write_text("x = 1\n1 / 0\n")
    with pytest.raises(sa.SimaccelError, match=r"bad\.py, line 2: ZeroDivisionError"):
        load_plugins(["bad.py"])
    with pytest.raises(sa.SimaccelError, match=r"cannot read the plugin absent\.py"):
        load_plugins(["absent.py"])


def test_the_softmax_example_on_a_small_attention():
    path = ROOT / "examples" / "softmax_unit.py"
    graph = sa.Graph("attention")
    graph.output("y", sa.ops.attention(*(graph.input(name, (2, 48, 8)) for name in "qkv")))
    before, after = runpy.run_path(str(path))["compare"](graph)
    assert before.check.passed and after.check.passed
    assert after.units["softmax"].busy >= 2 * 48 * 2  # two passes over each row
    assert after.units["vector"].busy < before.units["vector"].busy
    assert len(path.read_text().splitlines()) < 80


def test_the_trace_page_examples(folder):
    Path("example.yaml").write_text(blocks("traces.md", "yaml")[0])
    assert sa.simulate("example.yaml", check=True).check.passed
    exec(blocks("traces.md", "python")[0], {})
    assert sa.simulate("gemm.yaml").macs == 16 * 8 * 8
