import json
import pickle

import numpy as np
import pytest

import simaccel as sa

WEIGHTS = np.arange(-6, 6, dtype=np.float32).reshape(4, 3)


def network():
    g = sa.Graph("net")
    g.output("y", sa.ops.relu(g.input("x", (2, 4), "float32") @ WEIGHTS))
    return g


def test_every_public_name_exists():
    assert all(getattr(sa, name) is not None for name in sa.__all__)


def test_inputs_ask_for_values():
    x = np.arange(8, dtype=np.float32).reshape(2, 4) - 3
    result = sa.simulate(network(), "tiny", inputs={"x": x})
    assert np.array_equal(result.outputs["y"], np.maximum(x @ WEIGHTS, 0))
    assert result.check is None


def test_a_timing_run_says_why_it_has_no_values():
    with pytest.raises(KeyError, match="timing only"):
        sa.simulate(network(), "tiny").outputs["y"]


def test_the_seed_decides_the_inputs_that_are_not_given():
    first, again, other = (sa.simulate(network(), "tiny", inputs={}, seed=seed).outputs["y"] for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_a_result_reads_as_objects_json_a_frame_and_html():
    result = sa.testing.assert_correct(network(), "tiny")
    plain = json.loads(json.dumps(result.to_dict()))
    assert plain["layers"][0]["macs"] == result.layers[0].macs == result["layers"][0]["macs"] == 24
    assert plain["check"]["passed"] is result.check.passed is True
    assert result.to_dataframe()["cycles"].sum() == result.cycles
    assert f"{result.cycles:,}" in result._repr_html_()


def test_assert_correct_fails_on_a_wrong_value():
    program = sa.Builder("copy", "tiny")
    x = program.input("x", (2,), "int8", values=[1, 2])
    tile = program.buffer("tile", "spad", (2,), "int8")
    program.copy(x, tile)
    program.copy(tile, program.output("y", (2,), "int8", expect=[1, 3]))
    with pytest.raises(AssertionError, match="output 'y'"):
        sa.testing.assert_correct(program.trace())
    other_inputs = sa.simulate(program.trace(), inputs={"x": [5, 6]}, check=True)
    assert (other_inputs.check.passed, other_inputs.check.reference) == (True, "verifier")


def test_a_narrow_precision_reports_its_error_against_float32():
    result = sa.testing.assert_correct(network(), "tiny", precision="bf16", inputs={"x": np.full((2, 4), -0.1)})
    assert 0 < result.precision_error < 2**-5
    assert result.layers[-1].precision_error is not None


@pytest.mark.parametrize(
    "options", [{"inputs": np.ones((2, 4))}, {"inputs": [1]}, {"seed": -1}, {"seed": 0.5}, {"config": 5}]
)
def test_options_of_the_wrong_kind_are_refused(options):
    with pytest.raises(sa.SimaccelError, match=next(iter(options))):
        sa.simulate(network(), check=True, **options)


@pytest.mark.parametrize("options", [{}, {"check": True, "keep_runs": True, "precision": "int8"}])
def test_a_result_can_come_back_from_another_process(tmp_path, options):
    result = sa.simulate(network(), "tiny", **options)
    copy = pickle.loads(pickle.dumps(result))
    assert (copy.to_dict(), str(copy), copy.hardware) == (result.to_dict(), str(result), result.hardware)
    np.testing.assert_equal(dict(copy.outputs), dict(result.outputs))
    copy.write_report(tmp_path / "report.html")
    assert f"{result.cycles:,}" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert result.program.commands()


def test_a_graph_without_outputs_does_not_pass_for_correct():
    with pytest.raises(sa.WorkloadError, match="no outputs"):
        sa.testing.assert_correct(sa.Graph())


def test_an_energy_figure_for_another_dram_is_noted():
    hw = sa.load_config("edge", {"energy.dram_pj_per_bit.lpdr4": 1})
    assert any("lpdr4 is not used" in note for note in sa.simulate(network(), hw).notes)
