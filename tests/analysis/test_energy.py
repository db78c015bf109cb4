import pytest

import simaccel as sa
from simaccel.analysis.energy import area

CHIP = {
    "clock": "1 GHz",
    "dram": {"kind": "ideal"},
    "scratchpads": {"spad": {"size": "32 KiB"}},
    "matrix": {"rows": 8, "cols": 8},
    "vector": {"lanes": 4},
    "energy": {"node_nm": 45},
}


def one_tile():
    program = sa.Builder("tile", CHIP)
    a, b = (program.buffer(name, "spad", (8, 8), "int8") for name in "ab")
    sums = program.buffer("sums", "spad", (8, 8), "int32")
    program.copy(program.input("x", (8, 8), "int8"), a)
    program.copy(program.input("w", (8, 8), "int8"), b)
    program.matmul(a, b, sums)
    program.copy(sums, program.output("y", (8, 8), "int32"))
    return program.trace()


def test_energy_of_one_tile_on_paper():
    result = sa.simulate(one_tile())
    moved = 64 + 64 + 256
    mm2 = 68 * 11884e-6 + 0.098  # PEs that run any type are float32 ones, and so are the lanes
    picojoules = {part: joules * 1e12 for part, joules in result.energy_breakdown.items()}
    assert picojoules["matrix"] == pytest.approx(512 * 0.3)
    assert picojoules["dram"] == pytest.approx(moved * 8 * 8)
    assert picojoules["scratchpads"] == pytest.approx(2 * moved * 1.27)  # each byte is written once and read once
    assert picojoules["leakage"] == pytest.approx(10 * mm2 * result.cycles)  # a milliwatt for a nanosecond
    assert picojoules["vector"] == 0
    assert result.area_mm2 == pytest.approx(mm2)
    assert result.scratchpads["spad"].peak_bytes == moved


@pytest.mark.parametrize(("node", "picojoules", "mm2"), [(45, 76.1, 0.89), (22, 17.8, 0.26)])
def test_the_scaling_laws_meet_cacti(node, picojoules, mm2):
    table = sa.load_config(CHIP, {"energy.node_nm": node}).energy
    assert 16e12 * table.sram_joules_per_byte(256 * 1024) == pytest.approx(picojoules, rel=0.01)
    assert table.sram_area(256 * 1024) == pytest.approx(mm2, rel=0.01)


def test_one_figure_can_be_replaced_and_the_rest_stay():
    base, changed = (sa.simulate(one_tile(), sa.load_config(CHIP, keys)) for keys in ({}, {"energy.mac_pj.int8": 0.6}))
    assert changed.energy_breakdown == pytest.approx(base.energy_breakdown | {"matrix": 512 * 0.6e-12}, abs=0)


def test_area_follows_cores_and_the_types_that_a_pe_has():
    parts = area(sa.load_config(CHIP, {"cores": 2, "matrix.rates": {"uint8": 1}}))
    assert parts["matrix"] == pytest.approx(2 * 64 * 432e-6)
    assert parts["scratchpads"] == pytest.approx(2 * 0.098)


def test_a_negative_figure_is_refused():
    with pytest.raises(sa.ConfigError, match=r"energy\.sram_mm2"):
        sa.load_config(CHIP, {"energy.sram_mm2": -1})


@pytest.mark.parametrize(
    ("change", "said"), [({"matrix.rates": None}, "area of a float32 one"), ({"energy.node_nm": 7}, "extrapolation")]
)
def test_what_area_assumes_is_noted(change, said):
    plain, changed = (sa.simulate("gemm:m=4,n=4,k=4", sa.load_config("tiny", keys)) for keys in ({}, change))
    assert said in str(changed.notes) and said not in str(plain.notes)
