import numpy as np
import pytest

from simaccel.errors import ConfigError
from simaccel.hardware import load_config
from simaccel.hardware.dram import device_names


def dram(**keys):
    return load_config("edge", {"dram.channels": None} | {f"dram.{key}": value for key, value in keys.items()}).dram


@pytest.mark.parametrize(
    ("device", "gigatransfers", "bus_bits", "validated"),
    [
        ("ddr4_3200_1ch", 3.2, 64, True),
        ("ddr4_3200_2ch", 3.2, 128, True),
        ("lpddr4_2400", 2.4, 64, True),
        ("hbm2_8ch", 2.0, 1024, True),
        ("ddr5_4800", 4.8, 64, False),
        ("lpddr5_6400", 6.4, 64, False),
        ("hbm3_6400", 6.4, 1024, False),
    ],
)
def test_the_peak_is_the_data_rate_times_the_bus(device, gigatransfers, bus_bits, validated):
    section = dram(device=device)
    assert section.bandwidth == pytest.approx(gigatransfers * 1e9 * bus_bits / 8, rel=0.005)
    assert section.validated == validated


def test_capacity_follows_the_channels_unless_it_is_given():
    assert dram(device="ddr4_3200_1ch").capacity == 8 * 2**30  # eight chips of 8 Gb
    assert dram(device="ddr4_3200_1ch", channels=3).capacity == 24 * 2**30
    assert dram(capacity="1 TiB").capacity == 2**40


def test_a_device_that_extends_another_is_not_validated():
    section = dram(device={"extends": "hbm2_8ch", "timing": {"CL": 20}})
    assert (section.device.timing.CL, section.device.timing.RCD, section.validated) == (20, 14, False)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"device": "lpddr4_240"}, "did you mean 'lpddr4_2400'"),
        ({"device": "../edge"}, "names no device"),
        ({"channels": 0}, "dram.channels"),
        ({"device": {"extends": "hbm2_8ch", "geometry": {"bank": 3}}}, "geometry.bank is 3.*power of two"),
        ({"device": {"extends": "hbm2_8ch", "timing": {"tCL": 3}}}, "tCL is not a key"),
        ({"device": {"extends": "hbm2_8ch", "timing": {"REFI": 100}}}, "no time between refreshes"),
        ({"device": {"extends": "hbm2_8ch", "mapping": ["bank"]}}, "mapping must name each"),
    ],
)
def test_an_impossible_section_is_refused(keys, message):
    with pytest.raises(ConfigError, match=message):
        dram(**keys)


@pytest.mark.parametrize("device", device_names())
def test_the_estimate_takes_arrays_and_never_beats_the_peak(device):
    section = dram(device=device)
    runs, run_bytes, stride = np.meshgrid([0, 1, 7, 5000], [0, 1, 100, 1 << 20], [0, -300, 1 << 12, 1 << 24])
    used, alone = section.estimate(runs, run_bytes, stride, 16)
    assert np.all((runs * run_bytes / section.bandwidth <= used) & (used <= alone))
    assert np.all((alone == 0) == (runs * run_bytes == 0))
    assert used[2, 2, 2] == section.estimate(7, 100, 1 << 12)[0]
