"""The examples on the pages about the command line, Python, energy and sweeps."""

import dataclasses
import re

import pytest

import simaccel as sa
from simaccel.analysis.result import CheckResult, DramResult, LayerResult, Result
from simaccel.cli import invoke
from tests.support import DOCS, ROOT, blocks


def test_python_examples_run():
    names = {}
    exec("\n".join(blocks("python.md", "python")), names)
    assert names["best"].speedup > 1


@pytest.mark.parametrize("line", blocks("cli.md", "sh"))
def test_command_lines_run(line):
    assert invoke(line.split()[1:]) == 0


def test_yaml_examples_load(tmp_path):
    for page in "energy.md", "sweeps.md":
        (tmp_path / page).write_text(blocks(page, "yaml")[0])
    assert sa.load_config(tmp_path / "energy.md").energy.node_nm == 16
    assert sa.load_study(tmp_path / "sweeps.md").designs == 6


def test_every_field_of_a_result_is_described():
    fields = {key.name for kind in (Result, LayerResult, DramResult, CheckResult) for key in dataclasses.fields(kind)}
    assert fields <= set(re.findall(r"`(\w+)`", (DOCS / "results.md").read_text()))


def test_examples_of_operators_and_workloads_run():
    names = {}
    exec("\n".join(blocks("operators.md", "python") + blocks("workloads.md", "python")), names)
    names["test_softsign"]()
    assert sa.testing.assert_correct(names["build"](batch=2), "tiny").macs == 2 * 64 * 10


def test_the_hardware_pages_files_load(tmp_path):
    for number, text in enumerate(blocks("hardware.md", "yaml")):
        (tmp_path / f"{number}.yaml").write_text(text)
    assert [sa.load_config(path).matrix.rows for path in sorted(tmp_path.iterdir())] == [32, 64]


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\]\(docs/(\w+\.md)", (ROOT / "README.md").read_text(encoding="utf-8")))
    assert listed == {page.name for page in DOCS.glob("*.md")}
