"""How near decode comes to its roof, what reuse costs in accuracy, and how long a large model takes to time.

python -m benchmarks.llm [roof] [reuse] [speed]
"""

from __future__ import annotations

import functools
import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import simaccel as sa
from simaccel.llm import LanguageModel, load_llm, simulate_llm

FIXED = "{kind: fixed, bandwidth: %s, latency: 100 ns}"
ROOMY = "dram.capacity=256 GiB"  # which holds the largest model in bfloat16
CHIPS = {
    "edge, fixed 8 GB/s": ("edge", {"dram": FIXED % "8 GB/s"}),
    "edge": ("edge", {}),
    "server, fixed 500 GB/s": ("server", {"dram": FIXED % "500 GB/s"}),
    "server": ("server", {}),
}
WEIGHT_BYTES = {"bf16": 2, "int4": 0.5 + 2 / 128}  # with a scale for each group
SMALL = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 12, "num_attention_heads": 4}
SMALL_MODELS = {
    "llama": {"num_key_value_heads": 2},
    "mistral": {"num_key_value_heads": 1, "sliding_window": 48},
    "mixtral": {"num_key_value_heads": 2, "num_local_experts": 8},
}


def touched_bytes(model: LanguageModel, context: int, weight_bytes: float) -> float:
    """What one token needs: its row of embeddings, its experts, the other matrices, and a bfloat16 cache."""
    kv, experts = model.kv_heads * model.head_size, model.experts
    mlp = 3 * experts.active * experts.width + experts.total if experts else (3 if model.rope else 2) * model.mlp_width
    rows = len(model.blocks) * (2 * model.heads * model.head_size + 2 * kv + mlp) + model.vocabulary + 1
    return weight_bytes * rows * model.hidden + len(model.blocks) * 2 * context * kv * 2


def roof() -> None:
    print("Batch-1 decode after 256 tokens, as a share of the roof (targets: bf16 85%, int4 75%)")
    for label, (preset, overrides) in CHIPS.items():
        hw = sa.load_config(preset, overrides=overrides)
        for name in ("gpt2", "llama3_8b", "mixtral_8x7b"):
            shares = []
            for precision, weight_bytes in WEIGHT_BYTES.items():
                try:
                    result = simulate_llm(name, hw, prompt=256, generate=2, precision=precision)
                except sa.MappingError:
                    shares.append(f"{precision} refused")
                    continue
                most = result.dram.peak_bandwidth / touched_bytes(load_llm(name), 257, weight_bytes)
                shares.append(f"{precision} {result.tokens_per_second / most:.1%}")
            print(f"  {label:24}{name:14}{', '.join(shares)}", flush=True)


def reuse() -> None:
    print("Reuse against --exact: 12 blocks of 256, 24 + 40 tokens, bf16 (target 1%)")
    for (label, (preset, overrides)), (family, keys) in zip(CHIPS.items(), SMALL_MODELS.items()):
        hw = sa.load_config(preset, overrides=overrides)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "config.json").write_text(json.dumps(SMALL | keys | {"model_type": family, "vocab_size": 512}))
            model = load_llm(folder)
        run = functools.partial(simulate_llm, model, hw, prompt=24, generate=40, precision="bf16")
        quick, exact = run(), run(exact=True)
        errors = (f"{key} {quick[key] / exact[key] - 1:+.2%}" for key in ("time_to_first_token", "tokens_per_second"))
        print(f"  {label:24}{family:10}{', '.join(errors)}", flush=True)


def whole_process(*arguments: str) -> tuple[float, float]:
    """CPU seconds, and peak MiB."""
    child = subprocess.Popen([sys.executable, "-m", "simaccel", *arguments, "--json"], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"simaccel {' '.join(arguments)} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def speed() -> None:
    print("llama3_70b, 2,048 + 128 tokens, bf16, against timing resnet50 (targets: 5 times, 1 GiB)")
    whole_process("run", "resnet18")  # so that no timed run compiles kernels
    for preset, setting in itertools.product(("edge", "server"), ("dram=" + FIXED % "100 GB/s", ROOMY)):
        config = ("-c", preset, "--set", setting)
        base, _ = whole_process("run", "resnet50", *config)
        seconds, peak = whole_process(
            "llm", "llama3_70b", "--prompt=2048", "--generate=128", "--precision=bf16", *config
        )
        print(f"  {preset}, {setting}: {seconds:.1f} s, {seconds / base:.1f} times, {peak:.0f} MiB", flush=True)


if __name__ == "__main__":
    for part in (speed, roof, reuse):  # a child's peak memory is at least what this process has come to
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
