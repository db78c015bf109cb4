"""Pretrained models. SIMACCEL_MODELS names a folder that benchmarks/export_models.py has filled, or may fill."""

import os
from pathlib import Path

import pytest

import simaccel as sa
from benchmarks.export_models import NAMES, fetch

RUNS = [(name, "edge") for name in NAMES] + [("resnet50_torchscript", "server"), ("minilm", "server")]


@pytest.mark.download
@pytest.mark.parametrize(("name", "config"), RUNS)
def test_agrees_with_onnxruntime(name, config, tmp_path):
    try:
        path = fetch(name, Path(os.environ.get("SIMACCEL_MODELS", tmp_path)))
    except ImportError as missing:
        pytest.skip(f"fetching it needs {missing.name}")
    result = sa.testing.assert_correct(path, config, dims={"sequence_length": 128} if "minilm" in name else {})
    assert result.check.reference == "onnxruntime"
