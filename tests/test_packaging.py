"""simaccel as users install it: from a wheel or a git URL, without extras, and run far from the checkout.

These tests install packages with pip. SIMACCEL_TEST_PYTHONS names more interpreters to try, separated as in PATH.
"""

import json
import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PYTHONS = [sys.executable, *filter(None, os.environ.get("SIMACCEL_TEST_PYTHONS", "").split(os.pathsep))]
GEMM = "gemm:m=40,n=50,k=60"
COMPILING = "compiling kernels"
WRITE_MODEL = """
import onnx.parser
onnx.save(onnx.parser.parse_model('''<ir_version: 9, opset_import: ["" : 19]>
    net (float[4, 8] x, float[8, 8] w) => (float[4, 8] y) { p = MatMul(x, w)  y = Softmax(p) }'''), "net.onnx")
"""


def call(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    return done


class Install:
    def __init__(self, folder, *requirements, python=sys.executable):
        self.folder, self.venv = folder, folder / "venv"
        call(python, "-m", "venv", self.venv)
        call(self.venv / "bin/pip", "install", "--quiet", *requirements)

    def run(self, line, status=0, **environment):
        settings = {"PATH": os.defpath, "HOME": str(self.folder), **environment}
        return call(self.venv / "bin/simaccel", *line.split(), status=status, cwd=self.folder, env=settings)

    def files(self):
        return {path: path.stat().st_mtime_ns for path in self.venv.rglob("*")}

    def assert_works(self):
        call(self.venv / "bin/python", "-c", WRITE_MODEL, cwd=self.folder)
        assert "--check" in self.run("run --help").stdout
        assert "Missing argument" in self.run("run", status=2).stderr
        assert "did you mean 'rows'" in self.run(f"run {GEMM} --set matrix.row=8", status=2).stderr
        for workload, macs in {GEMM: 40 * 50 * 60, "net.onnx --precision bf16": 4 * 8 * 8}.items():
            result = json.loads(self.run(f"run {workload} --check --json --report report.html").stdout)
            assert result["check"]["passed"] and result["macs"] == macs and result["energy_joules"] > 0
        assert (ROOT / "simaccel/analysis/report/page.css").read_text() in (self.folder / "report.html").read_text()
        assert json.loads(self.run("llm gpt2 -c server --prompt 8 --generate 2 --json").stdout)["tokens_per_second"] > 0


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed afresh, so that edits count before they are committed here."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("simaccel", "configs"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    for line in ("init", "add .", "-c user.name=Test -c user.email=test@example.com commit -m Test"):
        call("git", *line.split(), cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    call(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", folder, repository)
    return next(folder.glob("simaccel-*.whl"))


@pytest.fixture(scope="module")
def base(wheel, tmp_path_factory):
    return Install(tmp_path_factory.mktemp("base"), wheel)


def test_the_wheel_holds_every_file(repository, wheel):
    sources = call("git", "ls-files", "simaccel", "configs", cwd=repository).stdout.split()
    expected = {name if name.startswith("simaccel/") else f"simaccel/{name}" for name in sources}
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == expected


def test_the_wheel_works(base):
    base.assert_works()
    listed = base.run("list").stdout
    named = [path for pattern in ("*.yaml", "dram/*", "llm/*") for path in (ROOT / "configs").glob(pattern)]
    assert named and all(path.stem in listed for path in named)


@pytest.mark.parametrize("command", ["sweep", "search --trials 2"])
def test_studies_name_the_extra_that_they_need(base, command):
    message = base.run(f"{command} {GEMM} --vary cores=1,2,4 -o study", status=2).stderr
    assert "simaccel[sweep]" in message and "Traceback" not in message


def test_kernels_compile_once_for_two_processes_with_no_home_and_leave_the_install_alone(base, tmp_path):
    (tmp_path / "file").touch()
    homeless = {"HOME": str(tmp_path / "file/home"), "TMPDIR": str(tmp_path)}  # not even root can make this folder
    before = base.files()
    with ThreadPoolExecutor() as pool:
        first = list(pool.map(lambda _: base.run(f"run {GEMM} --check", **homeless), range(2)))
    later = base.run(f"run {GEMM} --check", **homeless)
    assert any(COMPILING in run.stderr for run in first) and COMPILING not in later.stderr
    assert first[0].stdout == first[1].stdout == later.stdout
    assert base.files() == before


@pytest.mark.parametrize("python", PYTHONS)
def test_an_install_from_a_git_url_works(repository, python, tmp_path):
    Install(tmp_path, f"git+{repository.as_uri()}", python=python).assert_works()


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the oldest libraries have wheels only for the oldest Python")
def test_the_oldest_libraries_that_are_allowed_work(wheel, tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    required = project["dependencies"] + project["optional-dependencies"]["sweep"]
    oldest = Install(tmp_path, wheel, *(requirement.replace(">=", "==") for requirement in required))
    oldest.assert_works()
    oldest.run(f"search {GEMM} --vary cores=1,2,4 --trials 2 -o study")
    assert len((tmp_path / "study/results.csv").read_text().splitlines()) == 3
