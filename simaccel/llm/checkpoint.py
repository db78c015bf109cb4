"""A model's weights: from the safetensors files of its folder, or else seeded. They go by their Llama names."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from simaccel.dtypes import DType
from simaccel.errors import WorkloadError, expect
from simaccel.frontends.weights import Weights
from simaccel.graph import Tensor, lazy_constant
from simaccel.llm.config import LanguageModel

_GPT2_NAMES = {
    "embed_tokens": "wte",
    "embed_positions": "wpe",
    "^norm": "ln_f",
    "^layers": "h",
    "input_layernorm": "ln_1",
    "post_attention_layernorm": "ln_2",
    "self_attn.[qkv]_proj": "attn.c_attn",
    "self_attn.o_proj": "attn.c_proj",
    "up_proj": "c_fc",
    "down_proj": "c_proj",
}
_MIXTRAL_NAMES = {"mlp": "block_sparse_moe", "gate_proj": "w1", "down_proj": "w2", "up_proj": "w3"}


@dataclass(frozen=True, kw_only=True)
class Checkpoint(Weights):
    model: LanguageModel
    files: Sequence[Path]

    def random(
        self, name: str, shape: Sequence[int], deviation: float = 0.1, mean: float = 0.0, dtype: Any = "float32"
    ) -> Tensor:
        def load() -> np.ndarray:
            values = self._arranged(name, shape[0])
            expect(
                values.shape == tuple(shape),
                f"{self.model.folder}: the weights {name} have the shape {values.shape}, but the config says {shape}",
            )
            return values.astype(np.float32)

        tensor = lazy_constant(shape, dtype, load)
        tensor.name = name
        return tensor

    def _arranged(self, name: str, rows: int) -> np.ndarray:
        if ".experts." in name:
            return np.stack([self._read(name.replace(".experts.", f".experts.{number}.")) for number in range(rows)])
        values = self._read(name)
        if self.model.family == "gpt2" and "_proj." in name:  # it stores (inputs, outputs), and q, k and v as one
            part = re.search(r"\.([qkv])_proj", name)
            return np.array_split(values.T, 3)["qkv".index(part[1])] if part else values.T
        return values

    def _read(self, name: str) -> np.ndarray:
        for ours, theirs in {"gpt2": _GPT2_NAMES, "mixtral": _MIXTRAL_NAMES}.get(self.model.family, {}).items():
            name = re.sub(ours, theirs, name)
        expect(name in self._stored, f"{self.model.folder}: no safetensors file holds the weights {name}")
        file, key = self._stored[name]
        kind = file.get_slice(key).get_dtype()
        expect(kind in ("F16", "BF16", "F32", "F64"), f"{self.model.folder}: {key} is {kind}, not a plain float type")
        return file.get_tensor(key)

    @functools.cached_property
    def _stored(self) -> dict[str, tuple[Any, str]]:
        from safetensors import SafetensorError, safe_open

        _ = DType.BFLOAT16.numpy  # which makes the type known to NumPy
        stored: dict[str, tuple[Any, str]] = {}
        for path in self.files:
            try:
                file = safe_open(path, "numpy")
            except (SafetensorError, OSError) as error:
                raise WorkloadError(f"cannot read {path}: {error}") from None
            stored |= {re.sub(r"^(model|transformer)\.", "", key): (file, key) for key in file.keys()}  # noqa: SIM118
        return stored


def weights_of(model: LanguageModel, seed: int) -> Weights:
    files = sorted(model.folder.glob("*.safetensors")) if model.folder else []
    return Checkpoint(model=model, files=files) if files else Weights(seed)
