"""Hardware files: quantities, `extends`, overrides, and what is refused."""

import math
import pickle
import subprocess
import sys

import numpy as np
import pytest

import simaccel as sa
from simaccel.dtypes import DType
from simaccel.errors import ConfigError
from simaccel.hardware import costs, load_config, preset_names

SMALLEST = """\
clock: 2 GHz
dram: {kind: fixed, bandwidth: 25.6 GB/s, latency: 80 ns}
scratchpads:
  spad: {size: 256 KiB}
matrix: {rows: 8, cols: 16}
vector: {lanes: 4}
"""


@pytest.fixture
def smallest(tmp_path):
    (tmp_path / "chip.yaml").write_text(SMALLEST)
    return tmp_path / "chip.yaml"


def test_what_is_left_out_does_not_bind(smallest):
    hw = load_config(smallest)
    assert (hw.name, hw.cores, hw.clock, hw.dram.bandwidth, hw.dram.latency) == ("chip", 1, 2e9, 12.8, 160)
    assert hw.scratchpads["spad"].holds == ("input", "weight", "output")
    assert (hw.dma.bandwidth, hw.dma.outstanding, hw.dram.capacity) == (math.inf, None, None)
    assert costs.matrix_peak(hw, DType.FLOAT64, DType.FLOAT64) == 128
    assert costs.transfer_cost(hw, "dram", "spad", 1, 1280, 0) == (100, 100, 160)


@pytest.mark.parametrize(
    ("text", "size"),
    [("1 KB", 1000), ("1KiB", 1024), ("1.5 mib", 3 * 2**19), ("4.1 MB", 4_100_000), (512, 512), ("2e3 B", 2000)],
)
def test_sizes(text, size):
    assert load_config("tiny", {"scratchpads.spad.size": text}).scratchpads["spad"].size == size


@pytest.mark.parametrize(("text", "rate"), [("8 GB/s", 16), ("256 bit/cycle", 32), ("1.9 B / cycle", 1.9)])
def test_bandwidths_are_in_bytes_a_core_cycle(text, rate):
    assert load_config("tiny", {"dma.bandwidth": text}).dma.bandwidth == rate


def test_a_new_clock_keeps_seconds_and_cycles_as_they_were_written(smallest):
    hw = load_config(load_config(smallest, {"dma.setup": "7 cycles"}), {"clock": "1 GHz"})
    assert (hw.dram.bandwidth, hw.dram.latency, hw.dma.setup) == (25.6, 80, 7)


def test_a_file_extends_one_beside_it_and_null_deletes(smallest):
    child = smallest.with_name("child.yaml")
    child.write_text("extends: chip.yaml\nmatrix: {rows: 2}\ndram: {latency: null}\n")
    hw = load_config(child)
    assert (hw.name, hw.matrix.rows, hw.matrix.cols, hw.dram.latency, hw.dram.bandwidth) == ("child", 2, 16, 0, 12.8)


def test_a_new_kind_replaces_its_section_and_the_same_kind_does_not(smallest):
    hw = load_config("edge", {"dram.bandwidth": "4 B/cycle", "dram.kind": "fixed"})
    assert hw.resolved()["dram"] == {"kind": "fixed", "bandwidth": "4 B/cycle"}
    assert load_config(smallest, {"matrix.kind": "Systolic"}).matrix.rows == 8


def test_overrides_take_text_and_values():
    overrides = {"matrix.rows": "64", "matrix.cols": np.int64(8), "matrix.sparsity": "[2:4]", "scratchpads.acc": "null"}
    hw = load_config("edge", overrides | {"scratchpads.spad.holds": None, "matrix.dataflow": "OS"})
    assert (hw.matrix.granules, hw.matrix.sparsity, list(hw.scratchpads)) == ((64, 8, 1), ((2, 4),), ["spad"])
    assert load_config("edge").matrix.rows == 32


def test_a_type_is_the_same_under_any_of_its_names():
    assert load_config("edge", {"matrix.rates.bf16": 3}).matrix.rates[DType.BFLOAT16] == 3
    assert DType.FLOAT32 not in load_config("edge", {"matrix.rates.fp32": None}).matrix.rates


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"matrix.row": 4}, "matrix.row is not a key here; did you mean 'rows'"),
        ({"Clock": "1 GHz"}, "did you mean 'clock'"),
        ({"matrix.rows": 0}, "matrix.rows is 0"),
        ({"matrix.rows": True}, "matrix.rows is True"),
        ({"matrix.rows": "2.5"}, "matrix.rows is 2.5"),
        ({"matrix.rates.flaot32": 1}, "did you mean 'float32'"),
        ({"matrix.rates.int8": ".nan"}, "matrix.rates.int8 is nan"),
        ({"matrix.sparsity": "[4:2]"}, "'4:2', which must be N:M"),
        ({"matrix.kind": "sistolic"}, "did you mean 'systolic'"),
        ({"matrix.kind": "dot"}, "matrix.rows is missing"),
        ({"dram.bandwidth": "8 GB/s"}, "bandwidth is a key of the kind 'fixed', but this is 'banked'"),
        ({"cores": 65}, "cores is 65"),
        ({"clock": 1000}, "clock is 1000, which needs a number and a unit"),
        ({"dma.setup": "-1 cycles"}, "'-1 cycles'"),
        ({"dma.bandwidth": "32 Gb/s"}, "bits or bytes"),
        ({"dma.width": "128b"}, "bits or bytes"),
        ({"dma.bandwidth": "256 b/cycle"}, "bits or bytes"),
        ({"matrix": "{rows:64}"}, "'rows:64' has no value"),
        ({"dma.bandwidth": "32 KiB"}, "like 32 B/cycle"),
        ({"dma.bandwidth": "0 B/cycle"}, "'0 B/cycle'"),
        ({"dma.setpu": None}, "did you mean 'setup'"),
        ({"scratchpads.spad.size": "1e999 B"}, "'1e999 B'"),
        ({"scratchpads.spad.size": "1,5 MiB"}, "'1,5 MiB'"),
        ({"scratchpads.sapd.size": "1 KiB"}, "did you mean 'spad'"),
        ({"scratchpads.acc": None}, "holds 'output'"),
        ({"scratchpads.dram.size": "1 KiB"}, "scratchpads.dram has the name of the DRAM"),
        ({"vector.lacks": "[exp]"}, "add a `host` section"),
        ({"issue.queues.lode": 2}, "issue.queues.lode is not a queue"),
        ({"units.sm.kind": "unheard_of"}, "units.sm.kind is 'unheard_of'.*--plugin"),
        ({"cache.size": "64 B"}, "cache.size must hold"),
        ({"dma": "{"}, "with dma set"),
        ({"scratchpads": 3}, "scratchpads is 3"),
    ],
)
def test_a_bad_key_is_refused_with_its_file(overrides, message):
    with pytest.raises(ConfigError, match=message) as refusal:
        load_config("edge", overrides)
    assert "edge.yaml" in str(refusal.value)


def test_a_fault_is_reported_where_it_was_written(smallest):
    smallest.write_text(SMALLEST.replace("256 KiB", "256 KiBs"))
    smallest.with_name("child.yaml").write_text("extends: chip.yaml\ncores: 2\n")
    with pytest.raises(ConfigError, match=r"chip\.yaml, line 4: scratchpads\.spad\.size is '256 KiBs'"):
        load_config(smallest.with_name("child.yaml"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("- 1", "must hold keys"),
        ("extends: chip.yaml", "circle"),
        ("extends: egde", "did you mean 'edge'"),
        ("format: 2\nextends: edge", "format 1, not 2"),
        ("extends: [edge]", "one preset or file"),
        (SMALLEST + "clock: 1 GHz", "line 7: the key 'clock' is repeated"),
        ("extends: edge\nmatrix: {rates: {bf16: 1, bfloat16: 2}}", "bfloat16 is repeated"),
        ("extends: edge\ndma: {outstandng: null}", "line 2: there is no 'outstandng' to delete"),
        ("extends: edge\ndma:\n\tchannels: 1", r"line 3: .*\\tchannels"),
        ("extends: edge\nmatrix.rows: 4", r"chip\.yaml, line 2: matrix\.rows is how --set"),
        ("extends: edge\n7: 1", "7 is not a key"),
        ("extends: edge\nmatrix: {dataflow:os}", "line 2: 'dataflow:os' has no value"),
        ("extends: edge\ndma:\n#  channels: 4", "line 2: 'dma' has no value"),
        ("extends: edge\nscratchpads:\n  Spad: {size: 1 MiB}", "line 3: .*did you mean 'spad'"),
    ],
)
def test_a_bad_file_is_refused(smallest, text, message):
    smallest.write_text(text)
    with pytest.raises(ConfigError, match=message):
        load_config(smallest)


@pytest.mark.parametrize("name", preset_names())
def test_a_preset_survives_pickling_and_resolving(name):
    hw = load_config(name)
    assert hw.name == name
    assert pickle.loads(pickle.dumps(hw)) == hw == load_config(hw.resolved())


@pytest.mark.parametrize("name", ["tiny", "edge", "server"])
def test_the_three_presets_run_every_type(name):
    assert all(costs.matrix_peak(load_config(name), dtype, dtype) > 0 for dtype in DType)


def test_loading_a_config_imports_nothing_heavy():
    code = "import sys, simaccel.hardware as h; h.load_config('edge'); print({'numba', 'onnx'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("key", ["scratchpads.spad.banks", "scratchpads.spad.ports", "dma.width"])
def test_what_divides_a_bandwidth_that_is_left_out_does_not_bind_and_the_result_says_so(smallest, key):
    plain, divided = (sa.simulate("gemm:m=8,n=8,k=8", load_config(smallest, keys)) for keys in ({}, {key: 4}))
    assert divided.cycles == plain.cycles
    (added,) = set(divided.notes) - set(plain.notes)
    assert "has no bandwidth" in added


def test_one_timing_of_a_named_device_can_be_set():
    before, after = (load_config("edge", change).dram.device for change in ({}, {"dram.device.timing.CL": 99}))
    assert (after.timing.CL, after.timing.RCD, after.validated) == (99, before.timing.RCD, False)


def test_the_later_energy_figure_holds_under_any_name_of_its_type():
    hw = load_config(load_config("edge", {"energy.mac_pj.fp16": 1}), {"energy.mac_pj.float16": 2})
    assert hw.energy.mac_pj[DType.FLOAT16] == 2


@pytest.mark.parametrize("key", ["matrix..rows", "a." * 3000 + "b"], ids=["empty", "deep"])
def test_a_malformed_override_is_refused(key):
    with pytest.raises(ConfigError, match="is not a key, such as"):
        load_config("edge", {key: 1})


def test_a_scratchpad_can_be_renamed(smallest):
    assert list(load_config(smallest, {"scratchpads": {"spad": None, "spad0": {"size": 64}}}).scratchpads) == ["spad0"]
