import pytest

from simaccel.dtypes import DType
from simaccel.errors import ConfigError
from simaccel.hardware import costs, load_config

CLEAN = """[general]
run_name = 50% stale

[architecture_presets]
ArrayHeight: 6
ArrayWidth: 10
IfmapSramSzkB: 3
FilterSramSzkB: 5
OfmapSramSzkB: 7
Dataflow: ws
Bandwidth: 12,99

[run_presets]
InterfaceBandwidth: CALC
"""


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "chip.cfg").write_bytes(text.encode())
        return load_config(tmp_path / "chip.cfg")

    return load


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", " \r\n"),
        CLEAN.upper().replace(":", " ="),
        CLEAN.replace("\nArrayW", " # PEs\n  ArrayW"),
    ],
)
def test_the_array_and_its_three_buffers(load, text):
    hw = load(text)
    assert (hw.matrix.rows, hw.matrix.cols, hw.dram.kind, hw.matrix.sparsity) == (6, 10, "ideal", ())
    sizes = {pad.holds: pad.size for pad in hw.scratchpads.values()}
    assert sizes == {("input",): 3072, ("weight",): 5120, ("output",): 7168}
    assert not any("ignored" in note for note in hw.notes)


@pytest.mark.parametrize(
    ("dataflow", "cycles"),
    [("ws", 3 * 2 * (12 + 10 + 25 - 2)), ("is", 3 * 3 * (12 + 10 + 11 - 2)), ("os", 5 * 2 * (6 + 10 + 13 - 2))],
)
def test_folds_cost_what_scalesim_counts(load, dataflow, cycles):
    hw = load(CLEAN.replace("ws", dataflow))
    assert costs.matrix_cost(hw, DType.INT8, DType.INT8, 1, 25, 11, 13).latency == cycles


def test_user_bandwidth_sparsity_and_what_is_ignored(load):
    hw = load(
        CLEAN.replace("CALC", "USER") + "Typo: 1\n[sparsity]\nSparsitySupport: True\n[layout]\nIfmapCustomLayout: True"
    )
    assert hw.dram.bandwidth == 12
    assert {(2, 4), (3, 4), (1, 8)} <= set(hw.matrix.sparsity)
    assert "Bandwidth = 12" in " ".join(hw.notes)
    assert "chip.cfg: ignored IfmapCustomLayout, typo." in hw.notes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("ArrayWidth", "ArrayWidht"), "ArrayWidth is missing; is 'arraywidht' meant"),
        (CLEAN.replace("6", "-6"), "ArrayHeight is '-6'"),
        (CLEAN.replace("ws", "rs"), "Dataflow is 'rs'"),
        (CLEAN + "ArrayHeight: 8", "arrayheight is both '6' and '8'"),
        (CLEAN + "InterfaceBandwidth: USER", "already exists"),
        ("rows: 4", "not a SCALE-Sim config"),
    ],
)
def test_refusals_name_the_file_the_key_and_the_value(load, text, message):
    with pytest.raises(ConfigError, match=f"chip.cfg.*{message}"):
        load(text)
