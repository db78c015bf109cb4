"""The other simulators, and the exporter of pretrained models, each in an environment of its own."""

from __future__ import annotations

import configparser
import subprocess
import sys
from pathlib import Path

from benchmarks import export_models
from benchmarks.speed_processes import Usage, process

REQUIREMENTS = {
    "scalesim": ["scalesim==3.0.0", "numpy<2.4"],
    "zigzag": ["zigzag-dse==3.10.0"],
    "exporter": ["torch", "transformers", "onnx", "onnxscript"],
}
# An array of 128 x 128 that never waits for memory. SCALE-Sim requires every one of these keys.
SCALESIM_CONFIG = {
    "general": {"run_name": "speed"},
    "architecture_presets": {
        "ArrayHeight": 128,
        "ArrayWidth": 128,
        "Dataflow": "ws",
        **{f"{operand}SramSzkB": 1024 for operand in ("Ifmap", "Filter", "Ofmap")},
        **{f"{operand}Offset": 10**7 * number for number, operand in enumerate(("Ifmap", "Filter", "Ofmap"))},
        **{f"{direction}RequestBuffer": 32 for direction in ("Read", "Write")},
    },
    "layout": {
        operand + key: value
        for operand in ("Ifmap", "Filter")
        for key, value in {"CustomLayout": False, "SRAMBankBandwidth": 10, "SRAMBankNum": 10, "SRAMBankPort": 2}.items()
    },
    "sparsity": {"SparsitySupport": False},
    "run_presets": {"InterfaceBandwidth": "CALC", "UseRamulatorTrace": False},
}
SCALESIM = """
import sys
from scalesim.scale_sim import scalesim
scalesim(save_disk_space=True, config=sys.argv[1], topology=sys.argv[2], layout=sys.argv[3]).run_scale()
"""
ZIGZAG = """
import sys
from zigzag.api import get_hardware_performance_zigzag
get_hardware_performance_zigzag(*sys.argv[1:], loma_show_progress_bar=False)
"""


def environment(name: str, cache: Path) -> Path:
    """The virtual environment `cache/name`, with whatever it lacks installed."""
    folder = cache / name
    if not (folder / "bin/pip").exists():
        print(f"Installing {name} in {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", *REQUIREMENTS[name]]
    subprocess.run([folder / "bin/python", *install], check=True)
    return folder


def export(name: str, cache: Path) -> Path:
    path = cache / "models" / f"{name}.onnx"
    if not path.exists():
        python = environment("exporter", cache) / "bin/python"
        subprocess.run([python, export_models.__file__, path.parent, name], check=True, stdout=sys.stderr)
    return path


def write_scalesim_config(folder: Path) -> Path:
    config, path = configparser.ConfigParser(), folder / "128x128.cfg"
    config.read_dict(SCALESIM_CONFIG)
    with path.open("w") as file:
        config.write(file)
    return path


def run_scalesim(installed: Path, config: Path, topology: Path) -> Usage:
    layout = config.with_name("layout.csv")  # required, but unused without custom layouts
    layout.write_text("")
    return process(installed / "bin/python", "-c", SCALESIM, config, topology, layout, cwd=config.parent)


def zigzag_inputs(installed: Path) -> list[Path]:
    """The workload, the hardware and the mapping, all of which come with ZigZag."""
    inputs = next(installed.glob("lib/*/site-packages/zigzag/inputs"))
    return [inputs / name for name in ("workload/resnet18.onnx", "hardware/tpu_like.yaml", "mapping/tpu_like.yaml")]


def run_zigzag(installed: Path, folder: Path) -> Usage:
    return process(installed / "bin/python", "-c", ZIGZAG, *zigzag_inputs(installed), cwd=folder)
