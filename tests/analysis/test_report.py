"""The slow tests open reports in Debian's `chromium`."""

import base64
import html
import json
import re
import shutil
import subprocess
import zlib

import numpy as np
import pytest

import simaccel as sa
from simaccel.analysis.report.run import _pack
from simaccel.explore.table import StudyResult
from simaccel.program.commands import Layer

NAME = '</script><img src=x onerror="document.title=1"><!--'
# Counts each canvas's inked pixels, then zooms the last timeline and points along each chart until a tip shows.
PROBE = """<script>
const errors = [];
addEventListener("error", (event) => errors.push(event.message));
drawn.then(() => {
  const ink = (it) => it.getContext("2d").getImageData(0, 0, it.width, it.height).data.filter(Boolean).length;
  const charts = [...document.querySelectorAll("canvas")].map((canvas) => {
    const box = canvas.getBoundingClientRect(), whole = canvas.toDataURL();
    const at = (x, y) => ({ clientX: box.left + x * box.width, clientY: box.top + y * box.height });
    canvas.dispatchEvent(new WheelEvent("wheel", { deltaY: -3000, ...at(0.5, 0.5) }));
    dispatchEvent(new Event("resize"));
    for (let step = 0; step < 400 && (!step || tip.hidden); step++)
      canvas.dispatchEvent(new PointerEvent("pointermove", at((step % 20) / 20, Math.floor(step / 20) / 20)));
    const zooms = canvas.toDataURL() !== whole;
    return { kind: canvas.ariaLabel, ink: ink(canvas), zooms, tip: tip.textContent };
  });
  document.querySelector("th").click();
  document.body.dataset.probe = JSON.stringify({ charts, errors, images: document.images.length });
});
</script>"""


def copies(rounds):
    program = sa.Builder(NAME, "tiny")
    program.layer = Layer(NAME, NAME)
    x, y = program.input("x", (8, 8), "int8"), program.output("y", (8, 8), "int32")
    tile, sums = program.buffer("tile", "spad", (8, 8), "int8"), program.buffer("sums", "spad", (8, 8), "int32")
    with program.loop("i", rounds):
        program.copy(x, tile)
        program.matmul(tile, tile, sums)
        program.copy(sums, y)
    return sa.simulate(program.trace(), exact=True, keep_runs=True)


def study(tmp_path, side):
    grid = sa.load_study(workloads=NAME, vary={"a": [f"{NAME}{n}" for n in range(side)], "b": list(range(side))})
    rows = [
        {"workload": NAME, **grid.values((a, b)), "bound_by": "matrix"}
        | {"cycles": 10**7 // (1 + a * b), "energy_joules": (a + 2 * b + 9) / 1e4, "area_mm2": 1.0 + a + b}
        for a in range(side)
        for b in range(side)
    ]
    return StudyResult.save(grid, rows, len(rows), tmp_path)


def test_a_report_needs_no_other_file_and_names_stay_text(tmp_path):
    for result in copies(3), study(tmp_path, 3), sa.compare(copies(3).program, ["tiny", "tiny"], keep_runs=True):
        result.write_report(tmp_path / "r.html")
        for page in (tmp_path / "r.html").read_text(), result._repr_html_():
            assert html.escape(NAME) in page
            assert not re.search(r"<img|<link|<!--|https?:|<script src", page)


@pytest.mark.parametrize(
    ("merged", "expected"), [(1, [2, 0, 3, 3, 2, 1, 7, 7, 8]), (2, [2, 3, 5, 1, 7, 8])], ids=["each", "in pairs"]
)
def test_slices_keep_their_busy_time(merged, expected):
    packed = _pack(np.array([2, 4, 10]), np.array([5, 7, 11]), np.array([7, 7, 8]), merged)
    assert np.frombuffer(zlib.decompress(base64.b64decode(packed))).tolist() == expected


def in_browser(path):
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags = ["--headless", "--no-sandbox", f"--user-data-dir={path.parent / 'profile'}", "--window-size=1300,900"]
    command = ["chromium", *flags, *offline, "--virtual-time-budget=60000", "--dump-dom", path.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, check=True).stdout


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["a million commands", "ten thousand points"])
def test_a_large_report_draws_zooms_and_tells_in_a_browser(tmp_path, kind):
    path = tmp_path / "r.html"
    (copies(340_000) if "commands" in kind else study(tmp_path, 100)).write_report(path)
    page = path.read_text()
    assert len(page) < 10e6
    assert re.search("<canvas[^>]* width=", in_browser(path))  # the page's policy lets its script run
    path.write_text(re.sub('<meta http-equiv="Content-Security-Policy"[^>]*>', "", page) + PROBE)
    probe = json.loads(html.unescape(re.search('data-probe="([^"]*)"', in_browser(path))[1]))
    assert (probe["errors"], probe["images"]) == ([], 0)
    assert len(probe["charts"]) >= 3
    for chart in probe["charts"]:
        assert chart["ink"] > 5000
        assert chart["zooms"] == (chart["kind"] == "timeline")
    assert NAME in probe["charts"][1]["tip"]
