"""Presets with one value or word spoilt: each runs or is refused, and none gives a traceback."""

import random
import re

import pytest

import simaccel as sa
from simaccel.hardware import preset_names
from simaccel.paths import CONFIGS

NUMBERS = ["0", "-1", "3", "0.5", "1e-300", "1e999", ".inf", ".nan", "9" * 30, "1,024"]
UNITS = ["", "", " B", " KiB", " GHz", " ns", " cycles", " B/cycle", " GB/s", " b"]
WORDS = ["", "[]", "{}", "null", "true", "[1]", "{a: 1}", "*a", "!!binary x", "'", "\t", "é", "int8", "banked", "<<"]


@pytest.mark.parametrize("preset", preset_names())
def test_no_damage_gives_a_traceback(preset, tmp_path):
    draw, path, refused = random.Random(preset), tmp_path / "chip.yaml", 0
    parts = re.split(r"([:,{}\n])", re.sub("#.*", "", (CONFIGS / f"{preset}.yaml").read_text(encoding="utf-8")))
    values = [place + 1 for place, part in enumerate(parts) if part == ":"]
    dtype = next(iter(sa.load_config(preset).matrix.rates or ["int8"]))
    for _ in range(150):
        at = draw.choice(values) if draw.random() < 0.8 else draw.randrange(len(parts))
        noise = draw.choice(NUMBERS) + draw.choice(UNITS) if draw.random() < 0.7 else draw.choice(WORDS)
        path.write_text("".join([*parts[:at], f" {noise}", *parts[at + 1 :]]), encoding="utf-8")
        try:
            assert sa.simulate(f"gemm:m=9,n=9,k=9,dtype={dtype}", path).macs == 9**3
        except sa.SimaccelError:
            refused += 1
    assert 0 < refused < 150
