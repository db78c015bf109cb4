import json

import pytest

import simaccel as sa
from simaccel.cli import invoke
from simaccel.explore.calibrate import calibrate
from simaccel.explore.measurements import Measurement, read_measurements

CHIP = {
    "clock": "1 GHz",
    "dram": {"kind": "fixed", "bandwidth": "16 GB/s"},
    "scratchpads": {"spad": {"size": "64 KiB"}},
    "matrix": {"rows": 16, "cols": 16},
    "vector": {"lanes": 16},
}


def formula(size, cycles, group=None):
    """A start-up cost and then a stream of bytes."""
    return Measurement(str(size), cycles, lambda hw: hw.software.startup + size / hw.dram.bandwidth, group or str(size))


def number(text):
    return float(text.split()[0])


def test_known_constants_are_found_even_from_an_unset_key():
    result = calibrate(
        [formula(4**n, 3000 + 4**n / 5) for n in range(4, 11)], CHIP, ["dram.bandwidth", "software.startup"]
    )
    assert result.fitted["dram.bandwidth"].endswith(" GB/s")
    assert [number(value) for value in result.fitted.values()] == pytest.approx([5, 3000], rel=0.01)
    assert result.held_out_error < 0.01 < 0.5 < result.error_before


def test_one_odd_measurement_does_not_drag_the_fit():
    rows = [formula(size, size / 4) for size in (1000, 2000, 3000, 4000)] + [formula(5000, 50_000)]
    assert number(calibrate(rows, CHIP, ["dram.bandwidth"]).fitted["dram.bandwidth"]) == pytest.approx(4, rel=0.02)


def test_a_group_is_predicted_by_the_other_groups_alone():
    rows = [formula(size, size / 4, "slow") for size in (1000, 2000)] + [formula(8000, 1000, "fast")]
    held_out = [row["held_out"] for row in calibrate(rows, CHIP, ["dram.bandwidth"]).measurements]
    assert held_out == pytest.approx([1000 / 8, 2000 / 8, 8000 / 4], rel=0.02)


def test_whole_numbers_stay_whole_and_joined_keys_move_together():
    rows = [
        Measurement(str(n), n / 40**2, lambda hw, n=n: n / hw.matrix.rows / hw.matrix.cols, str(n)) for n in (1e6, 1e7)
    ]
    assert calibrate(rows, CHIP, ["matrix.rows+matrix.cols"]).fitted == {"matrix.rows": 40, "matrix.cols": 40}


def test_a_limit_that_does_not_bind_at_first_is_found():
    rows = [
        Measurement(str(n), n / 2, lambda hw, n=n: n / min(hw.dram.bandwidth, 6) + hw.dram.bandwidth % 0.7, str(n))
        for n in (1000, 9000)
    ]
    assert number(calibrate(rows, CHIP, ["dram.bandwidth"]).fitted["dram.bandwidth"]) == pytest.approx(2, rel=0.02)


def test_what_cannot_be_learnt_is_said():
    result = calibrate([formula(1000, 90, "all"), formula(2000, 180, "all")], CHIP, ["dram.bandwidth", "dma.setup"])
    assert result.held_out_error is None
    assert "No measurement depends on dma.setup" in result.to_text()
    assert "Nothing was cross-validated" in result.to_text()
    assert sa.load_config(result.config).dma.setup == 0


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["dram.bandwith"], "did you mean 'bandwidth'"),
        (["dram.kind"], "'fixed', which is not a number"),
        (["matrix"], "not a number"),
        (["dram.bandwidth", "dram.latency"], "2 keys to 1 measurement"),
    ],
)
def test_keys_that_cannot_be_fitted_are_refused(keys, message):
    with pytest.raises(sa.SimaccelError, match=message):
        calibrate([formula(1000, 100)], CHIP, keys)


def test_the_command_recovers_a_chip_from_its_cycle_counts(tmp_path, capsys):
    truth = sa.load_config(CHIP, {"dram.bandwidth": "3 GB/s", "software.startup": "700 cycles"})
    workloads = [f"gemm:m={m},n=64,k={k}" for m, k in ((1, 16), (4, 512), (16, 64), (2, 2048), (8, 8))]
    lines = ["workload,cycles", *(f'"{name}",{sa.simulate(name, truth).cycles}' for name in workloads)]
    table, base, output = (tmp_path / name for name in ("measured.csv", "base.yaml", "fitted.yaml"))
    table.write_text("\n".join(lines))
    base.write_text(json.dumps(CHIP))
    fit = ["--fit", "dram.bandwidth", "software.startup"]
    assert invoke(["calibrate", str(table), "-c", str(base), *fit, "-o", str(output), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["held_out_error"] < 0.02
    assert "format: 1" in output.read_text().splitlines()
    fitted = sa.load_config(output)
    assert (fitted.dram.bandwidth, fitted.software.startup) == pytest.approx((3, 700), rel=0.03)
    assert invoke(["calibrate", str(table), "-c", str(base), *fit, "-o", str(base)]) == 2
    assert json.loads(base.read_text()) == CHIP


def test_a_table_is_read_as_spreadsheets_save_it(tmp_path):
    path = tmp_path / "measured.csv"
    lines = [
        "Board A",
        "Cycles;Workload;precision;matrix.rows;overrides;who",
        ";;",
        "12 345;gemm:m=64,n=64,k=64;int8;8;vector.lanes=4 clock=2 GHz;me",
    ]
    path.write_text("\r\n".join(lines), "utf-8-sig")
    [row], notes = read_measurements(path)
    changed = sa.load_config(CHIP, {"matrix.rows": 8, "vector.lanes": 4, "clock": "2 GHz"})
    assert row.cycles == 12_345
    assert row.predict(sa.load_config(CHIP)) == sa.simulate("gemm:m=64,n=64,k=64", changed, precision="int8").cycles
    assert notes == ["These columns were not used: 'who'."]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a header"),
        ("workload,cycles\n", "no measurements"),
        ("workload,cycles,cycles\nresnet18,1,2", "'cycles' is repeated"),
        ("workload,cycles\nresnet18,-5", "line 2: cycles must be a number.*'-5'"),
        ("workload,cycles\nresnet18,nan", "line 2: cycles must be a number"),
        ("workload;cycles\nresnet18;12.345", "may mark thousands"),
        ("workload,cycles\ngemm:m=8,n=8,k=8,100", "line 2.*quotes"),
        ("workload,cycles,dims\nresnet18,100,batch", "line 2.*name=value"),
        ("workload,cycles\n\nresnet19,100", "line 3: unknown workload 'resnet19'"),
    ],
)
def test_a_bad_table_is_refused_with_its_line(tmp_path, text, message):
    (tmp_path / "measured.csv").write_text(text)
    with pytest.raises(sa.SimaccelError, match=message):
        calibrate(read_measurements(tmp_path / "measured.csv")[0], CHIP, ["dram.bandwidth"])


def test_a_rows_dimensions_reach_a_script_as_numbers(tmp_path):
    script = "import simaccel as sa\ndef build(n):\n g = sa.Graph(); g.output('y', -g.input('x', [2 * n])); return g"
    (tmp_path / "net.py").write_text(script)
    (tmp_path / "m.csv").write_text("workload,cycles,dims\nnet.py:build,100,n=3")
    (measurement,), _ = read_measurements(tmp_path / "m.csv")
    assert (
        measurement.predict(sa.load_config("tiny")) == sa.simulate(f"{tmp_path}/net.py", "tiny", dims={"n": 3}).cycles
    )
