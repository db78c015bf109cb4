"""simaccel list"""

from __future__ import annotations

from simaccel.analysis import text
from simaccel.cli import options, terminal


def list_(json: options.Json = False) -> None:
    """List the presets and the built-in workloads."""
    from simaccel.frontends import BUILT_INS
    from simaccel.hardware import load_config, preset_names
    from simaccel.hardware.dram import device_names
    from simaccel.llm import llm_names

    listed = {
        "presets": {name: load_config(name).description for name in preset_names()},
        "workloads": BUILT_INS,
    }
    models, devices = llm_names(), device_names()
    if json:
        named = {"language_models": models, "dram_devices": devices}
        terminal.show_json({**listed, **named})
        return
    for kind, described in listed.items():
        lines = [(f"  {name}", description) for name, description in described.items()]
        terminal.show(f"{text.words(kind).capitalize()}\n{text.facts(lines, terminal.width())}\n")
    terminal.show(
        text.facts([("Language models", ", ".join(models)), ("DRAM devices", ", ".join(devices))], terminal.width())
    )
