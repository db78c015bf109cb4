"""The slow tests start schedulers and workers of their own, on loopback."""

import contextlib
import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import simaccel as sa
from simaccel.explore import cluster
from tests.support import ROOT

ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}
GEMM = "gemm:m=24,n=24,k=24,dtype=int8"
NET = """
import pathlib
import simaccel as sa
from {helper} import COLUMNS

def build(batch=1):
    with open({log!r}, "a") as log:
        print(batch, file=log)
    g = sa.Graph("net")
    depth = int(pathlib.Path(__file__).with_name("depth.txt").read_text())
    g.output("y", g.input("a", (batch, depth)) @ g.input("b", (depth, COLUMNS)))
    return g
"""


def read_rows(folder):
    with open(folder / "results.csv", newline="") as file:
        return list(csv.DictReader(file))


def assert_equal_to_single_runs(rows, keys, workload=None):
    for row in rows:
        single = sa.simulate(workload or row["workload"], sa.load_config("tiny", {key: row[key] for key in keys}))
        assert {name: row[name] for name in single.totals()} == {k: str(v) for k, v in single.totals().items()}


@pytest.fixture
def no_cluster(monkeypatch):
    return lambda: monkeypatch.setattr(cluster.Cluster, "__init__", lambda *_: pytest.fail("a cluster was started"))


def test_rows_equal_single_runs_and_a_rerun_starts_no_cluster(tmp_path, no_cluster):
    vary = {"matrix.rows+matrix.cols": [0, 4, 8, 64], "scratchpads.spad.size": ["2B", "4KiB"]}
    study = sa.load_study(workloads=GEMM, config="tiny", vary=vary, constraints=["area_mm2 < 1", "utilization > 0.99"])
    listening = set()

    def progress(stage, fraction):
        if fraction:
            listening.update(c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN")

    result = sa.sweep(study, tmp_path, workers=1, progress=progress)
    rows = read_rows(tmp_path)
    assert not listening
    assert [bool(row["error"]) for row in rows] == [True, True, True, False, True, False, True, True]
    assert ["matrix.rows" in rows[0]["error"], "spad" in rows[2]["error"], "area" in rows[7]["error"]] == [True] * 3
    assert rows[3]["violates"] == "utilization > 0.99"
    assert_equal_to_single_runs([rows[3], rows[5]], result.keys)
    no_cluster()
    assert sa.sweep(study, tmp_path).simulated == 0
    assert read_rows(tmp_path) == rows


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"vary": {"matrix.row": [2, 4]}}, "did you mean 'rows'"),
        ({"vary": {"dim.batch": ["two"]}}, "'two'"),
        ({"workloads": "missing.onnx"}, "missing.onnx"),
        ({"workloads": "gpt2", "dims": {"size": 4}}, "no dimension 'size'"),
        ({"mapping": "missing.yaml"}, "missing.yaml"),
        ({"vary": {key: list(range(1, 100)) for key in ("matrix.rows", "matrix.cols", "vector.lanes")}}, "970,299"),
    ],
)
def test_a_study_of_which_nothing_can_run_is_refused_at_once(tmp_path, no_cluster, keys, message):
    no_cluster()
    with pytest.raises(sa.SimaccelError, match=message):
        sa.sweep(sa.load_study(**{"workloads": GEMM} | keys), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.fixture
def script(tmp_path):
    folder, helper = tmp_path / "model", f"helper_{tmp_path.name}"
    folder.mkdir()
    (folder / "net.py").write_text(NET.format(log=str(tmp_path / "loads"), helper=helper))
    (folder / f"{helper}.py").write_text("COLUMNS = 3")
    (folder / "depth.txt").write_text("5")
    (folder / "plugin.py").write_text("# nothing yet")
    (folder / "chip.yaml").write_text("extends: tiny")
    return folder


def test_a_point_is_stale_when_anything_behind_it_changes(tmp_path, script, no_cluster):
    study = sa.load_study(
        workloads=script / "net.py", config=script / "chip.yaml", vary={"cores": [1, 2], "batch": [2]}
    )

    def sweep():
        return sa.sweep(study, tmp_path / "out", plugins=[script / "plugin.py"], workers=1)

    assert [point["macs"] for point in sweep().points] == [2 * 5 * 3] * 2
    assert (tmp_path / "loads").read_text().split() == ["2", "2"]  # here, and on the one worker
    no_cluster()
    stored = next((tmp_path / "out" / "points").iterdir())
    edits = dict.fromkeys(script.glob("*.py"), "\n#") | {script / "depth.txt": "0", stored: "damage"}
    for path, addition in (edits | {script / "chip.yaml": "\nclock: 1 GHz"}).items():
        before = path.read_text()
        path.write_text(before + addition)
        with pytest.raises(pytest.fail.Exception, match="a cluster was started"):
            sweep()
        path.write_text(before)
        assert sweep().simulated == 0


def test_a_search_tries_different_designs_on_every_workload_and_replays(tmp_path, no_cluster):
    vary = {"matrix.rows": [2, 4, 8], "matrix.cols": [2, 4, 8]}
    study = sa.load_study(workloads=[GEMM, "gemm:m=8,n=8,k=8"], config="tiny", vary=vary, trials=6)
    points = sa.search(study, tmp_path, workers=1).points
    assert len(points) == len({(p["workload"], p["matrix.rows"], p["matrix.cols"]) for p in points}) == 12
    assert min(points, key=lambda point: (point["area_mm2"], point["cycles"]))["pareto"]
    no_cluster()
    assert sa.search(study, tmp_path).points == points


def wait_until(condition):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextlib.contextmanager
def process(folder, *arguments):
    started = subprocess.Popen(
        [sys.executable, "-m", *map(str, arguments)], cwd=folder, env=ENVIRONMENT, process_group=0
    )
    try:
        yield started
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(started.pid, signal.SIGKILL)
        started.wait()


@pytest.fixture
def remote(tmp_path_factory):
    """A scheduler's address, and its two workers."""
    folder = tmp_path_factory.mktemp("cluster")
    local = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        "at.json",
    ]
    with contextlib.ExitStack() as stack:
        stack.enter_context(process(folder, "dask", "scheduler", "--port", 0, *local))
        worker = ["dask", "worker", "--nthreads", 1, "--no-nanny", "--local-directory", folder, *local]
        workers = [stack.enter_context(process(folder, *worker)) for _ in range(2)]
        wait_until(lambda: (folder / "at.json").exists() and (folder / "at.json").read_text().endswith("}"))
        yield json.loads((folder / "at.json").read_text())["address"], workers


@pytest.mark.slow
def test_workers_need_no_shared_files(tmp_path, remote, monkeypatch):
    import onnx
    from onnx import TensorProto, helper, numpy_helper

    folder = tmp_path / "private"
    folder.mkdir()
    constants = [numpy_helper.from_array(np.array([4, 6]), "shape"), numpy_helper.from_array(np.ones((6, 5), "f"), "w")]
    nodes = [
        helper.make_node("Reshape", ["x", "shape"], ["r"]),
        helper.make_node("MatMul", ["r", "w"], ["m"]),
        helper.make_node("Twice", ["m"], ["y"], domain="sweep.test"),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, s) for name, s in (("x", [24]), ("y", [4, 5])))
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("sweep.test", 1)]
    model = helper.make_model(helper.make_graph(nodes, "m", [x], [y], constants), opset_imports=opsets)
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    (folder / "plugin.py").write_text(
        "import simaccel\nsimaccel.onnx_operator('Twice', domain='sweep.test')(lambda x: x + x)"
    )
    shutil.copytree(folder, tmp_path / "kept")
    run = cluster.Cluster.run
    monkeypatch.setattr(cluster.Cluster, "run", lambda *arguments: shutil.rmtree(folder) or run(*arguments))
    study = sa.load_study(workloads=folder / "m.onnx", config="tiny", vary={"matrix.rows": [1, 2, 3, 4]})
    sa.sweep(study, tmp_path / "out", plugins=[folder / "plugin.py"], scheduler=remote[0])
    assert_equal_to_single_runs(read_rows(tmp_path / "out"), ["matrix.rows"], tmp_path / "kept" / "m.onnx")


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["sweep", "simulator", "remote worker", "remote sweep", "ctrl-c"])
def test_no_point_is_lost_or_doubled_by_a_kill(tmp_path, request, victim):
    sides = ",".join(map(str, range(1, 9)))
    address, workers = request.getfixturevalue("remote") if "remote" in victim else (None, None)
    command = [
        "simaccel",
        "sweep",
        GEMM,
        "-c",
        "tiny",
        "--vary",
        f"matrix.rows={sides}",
        "--vary",
        f"matrix.cols={sides}",
    ]
    command += ["-o", "out", *(["--scheduler", address] if address else ["--workers", 2])]

    def stored():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "out" / "points").glob("*.json")}

    with process(tmp_path, *command) as sweep:
        wait_until(lambda: len(stored()) >= 3 or sweep.poll() is not None)
        simulators = psutil.Process(sweep.pid).children()
        if victim == "ctrl-c":
            os.killpg(sweep.pid, signal.SIGINT)
        else:
            (simulators[0] if victim == "simulator" else workers[0] if victim == "remote worker" else sweep).kill()
        assert sweep.wait(200) == (130 if victim == "ctrl-c" else -signal.SIGKILL if "sweep" in victim else 0)
        wait_until(lambda: all(not it.is_running() or it.status() == psutil.STATUS_ZOMBIE for it in simulators))
    before = stored()
    with process(tmp_path, *command) as again:
        assert again.wait(200) == 0
    rows = read_rows(tmp_path / "out")
    assert before.items() <= stored().items()
    assert len(rows) == len({(row["matrix.rows"], row["matrix.cols"]) for row in rows}) == len(stored()) == 64
    assert_equal_to_single_runs(rows, ["matrix.rows", "matrix.cols"])
