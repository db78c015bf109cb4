"""The shape of a decoder-only language model, read from a Hugging Face `config.json`."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from simaccel.dtypes import DType
from simaccel.errors import UnsupportedError, WorkloadError
from simaccel.frontends.arguments import whole_number
from simaccel.frontends.precision.spec import PLAIN
from simaccel.integers import ceil_div
from simaccel.limits import MAX_DIMENSION, MAX_LLM_BLOCKS, MAX_LLM_CONFIG_BYTES
from simaccel.paths import CONFIGS
from simaccel.suggestions import did_you_mean

FAMILIES = ("gpt2", "llama", "mistral", "mixtral", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe")
ACTIVATIONS = ("silu", "swish", "relu", "gelu", "gelu_new", "gelu_pytorch_tanh")

_BUILT_INS = CONFIGS / "llm"
_GPT2_KEYS = {
    "hidden_size": "n_embd",
    "intermediate_size": "n_inner",
    "num_hidden_layers": "n_layer",
    "num_attention_heads": "n_head",
    "max_position_embeddings": "n_positions",
    "hidden_act": "activation_function",
    "rms_norm_eps": "layer_norm_epsilon",
}


class Block(NamedTuple):
    """All in which one block of a model may differ from another."""

    window: int | None  # the most positions that a token attends to, its own included
    has_experts: bool


class Experts(NamedTuple):
    total: int
    active: int  # for each token
    width: int
    shared_width: int  # of one more, that every token uses; or 0
    normalised: bool  # whether the shares of a token's experts sum to one


@dataclass(frozen=True)
class LanguageModel:
    name: str
    family: str
    blocks: tuple[Block, ...]
    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    mlp_width: int
    experts: Experts | None
    vocabulary: int
    positions: int | None  # the longest sequence that it was made for
    tied: bool  # whether the embeddings are the output layer's weights too
    biases: frozenset[str]  # among "qkv", "output" and "mlp"
    activation: str
    epsilon: float
    rope: Mapping[str, Any] | None  # None with learned positions, layer norms and no gate, as in GPT-2
    normalises_heads: bool  # queries and keys, before they are rotated
    dtype: DType
    folder: Path | None = None  # where its weights may be
    notes: tuple[str, ...] = ()

    def shard(self, chips: int) -> LanguageModel:
        """The share of the busiest chip. Where there are too few key and value heads, chips hold copies."""

        def share(count: int, parts: int = chips) -> int:
            return ceil_div(count, parts)

        kv_heads = share(self.kv_heads)
        experts = self.experts
        return replace(
            self,
            heads=kv_heads * share(self.heads // self.kv_heads, max(chips // self.kv_heads, 1)),
            kv_heads=kv_heads,
            mlp_width=share(self.mlp_width),
            experts=experts and experts._replace(width=share(experts.width), shared_width=share(experts.shared_width)),
            vocabulary=share(self.vocabulary),
        )


class _Reader:
    """Typed access to a config's keys, under their Llama names. A null counts as left out."""

    def __init__(self, path: Path, values: dict[str, Any]) -> None:
        self.path, self.values = path, values
        self.names = _GPT2_KEYS if values["model_type"] == "gpt2" else {}

    def get(self, key: str, kind: Any, default: Any = None) -> Any:
        key = self.names.get(key, key)
        value = self.values.get(key)
        if value is None and default is None:
            raise WorkloadError(f"{self.path}: the key {key} is missing")
        if value is not None and not isinstance(value, kind):
            raise WorkloadError(f"{self.path}: {key} cannot be {value!r}")
        return default if value is None else value

    def number(self, key: str, default: int | None = None, least: int = 1, most: int = MAX_DIMENSION) -> int:
        return whole_number(f"{self.path}: {self.names.get(key, key)}", self.get(key, int, default), least, most)

    def positive(self, key: str, default: float) -> float:
        value = self.get(key, int | float, default)
        self.expect(0 < value < math.inf, f"{self.names.get(key, key)} must be above 0, not {value!r}")
        return float(value)

    def expect(self, condition: object, message: str) -> None:
        if not condition:
            raise WorkloadError(f"{self.path}: {message}")


def _windows(read: _Reader, family: str, count: int) -> list[int | None]:
    is_qwen = family.startswith("qwen")
    size = read.values.get("sliding_window", 4096 if is_qwen or family == "mistral" else None)
    if size is None or family in ("gpt2", "llama") or (is_qwen and not read.get("use_sliding_window", bool, False)):
        return [None] * count
    if kinds := read.get("layer_types", list, []):
        known = len(kinds) == count and all(kind in ("full_attention", "sliding_attention") for kind in kinds)
        read.expect(known, f"layer_types must give full_attention or sliding_attention {count} times, not {kinds}")
        slides = [kind == "sliding_attention" for kind in kinds]
    elif family in ("qwen2", "qwen3"):
        slides = [block >= read.number("max_window_layers", 28, least=0) for block in range(count)]
    elif family == "qwen2_moe":
        slides = [block % 2 == 0 and block < read.number("max_window_layers", 28, least=0) for block in range(count)]
    else:
        slides = [True] * count
    return [read.number("sliding_window", size) if slid else None for slid in slides]


def _experts(read: _Reader, family: str) -> Experts | None:
    if family != "mixtral" and not family.endswith("_moe"):
        return None
    total = read.number(
        "num_local_experts" if family == "mixtral" or "num_local_experts" in read.values else "num_experts"
    )
    return Experts(
        total,
        read.number("num_experts_per_tok", 2 if family == "mixtral" else None, most=total),
        read.number("intermediate_size" if family == "mixtral" else "moe_intermediate_size"),
        read.number("shared_expert_intermediate_size", least=0) if family == "qwen2_moe" else 0,
        family == "mixtral" or read.get("norm_topk_prob", bool, False),
    )


def _biases(read: _Reader, family: str) -> frozenset[str]:
    everywhere = family == "gpt2"
    in_attention = everywhere or (family in ("llama", "qwen3", "qwen3_moe") and read.get("attention_bias", bool, False))
    has = {
        "qkv": in_attention or (family.startswith("qwen2") and read.get("qkv_bias", bool, True)),
        "output": in_attention,
        "mlp": everywhere or (family == "llama" and read.get("mlp_bias", bool, False)),
    }
    return frozenset(place for place, present in has.items() if present)


def _rope(read: _Reader, family: str) -> dict[str, Any]:
    given = read.get("rope_scaling", dict, {}) or read.get("rope_parameters", dict, {})
    theta = read.positive("rope_theta", 1e6 if family == "mixtral" else 1e4)
    return {"rope_theta": theta, "rope_type": given.get("type", "default"), **given}


def _model(name: str, path: Path, values: dict[str, Any]) -> LanguageModel:
    read, family = _Reader(path, values), values["model_type"]
    is_gpt2 = family == "gpt2"
    hidden, heads = read.number("hidden_size"), read.number("num_attention_heads")
    kv_heads = heads if is_gpt2 else read.number("num_key_value_heads", heads)
    read.expect(heads % kv_heads == 0, f"{heads} attention heads cannot share {kv_heads} key and value heads")
    read.expect(values.get("head_dim") or hidden % heads == 0, f"{heads} heads do not divide a hidden size of {hidden}")
    head_size = read.number("head_dim", 128 if family == "qwen3" else hidden // heads)
    read.expect(is_gpt2 or head_size % 2 == 0, f"heads of {head_size} features cannot be rotated in pairs")
    activation = read.get("hidden_act", str, "gelu_new" if is_gpt2 else "silu")
    read.expect(activation in ACTIVATIONS, f"the activation {activation!r} is none of {', '.join(ACTIVATIONS)}")
    for key, usual in (("scale_attn_weights", True), ("scale_attn_by_inverse_layer_idx", False)):
        read.expect(read.get(key, bool, usual) == usual, f"{key}: {not usual} is not supported")
    experts, windows = (
        _experts(read, family),
        _windows(read, family, read.number("num_hidden_layers", most=MAX_LLM_BLOCKS)),
    )
    every, dense = read.number("decoder_sparse_step", 1), read.get("mlp_only_layers", list, [])
    dtype = read.get("dtype", str, read.get("torch_dtype", str, "float32"))
    read.expect(dtype in PLAIN, f"the dtype {dtype!r} is none of {', '.join(PLAIN)}")
    unread = "The config's quantization_config is not read: --precision sets the types."
    return LanguageModel(
        name=name,
        family=family,
        blocks=tuple(
            Block(window, bool(experts) and (block + 1) % every == 0 and block not in dense)
            for block, window in enumerate(windows)
        ),
        hidden=hidden,
        heads=heads,
        kv_heads=kv_heads,
        head_size=head_size,
        mlp_width=read.number("intermediate_size", 4 * hidden if is_gpt2 else None),
        experts=experts,
        vocabulary=read.number("vocab_size"),
        positions=read.number("max_position_embeddings", 1024 if is_gpt2 else 0, least=0) or None,
        tied=read.get("tie_word_embeddings", bool, is_gpt2),
        biases=_biases(read, family),
        activation=activation,
        epsilon=read.positive("rms_norm_eps", 1e-5 if family in ("gpt2", "mixtral") else 1e-6),
        rope=None if is_gpt2 else _rope(read, family),
        normalises_heads=family.startswith("qwen3"),
        dtype=DType(dtype),
        notes=(unread,) * bool(values.get("quantization_config")),
    )


def llm_names() -> list[str]:
    return sorted(path.stem for path in _BUILT_INS.glob("*.json"))


def _built_in(spec: str | os.PathLike[str]) -> str | None:
    name = spec.strip().lower().replace("-", "_") if isinstance(spec, str) else None
    return name if name in llm_names() else None


def is_llm(spec: Any) -> bool:
    """Whether a workload is for `simulate_llm`."""
    if not isinstance(spec, str | os.PathLike):
        return isinstance(spec, LanguageModel)
    return bool(_built_in(spec)) or Path(spec).suffix.lower() == ".json" or os.path.isfile(Path(spec, "config.json"))


def load_llm(spec: str | os.PathLike[str] | LanguageModel) -> LanguageModel:
    """A model from a `config.json`, a folder that holds one, or a built-in name. No weight is read."""
    if isinstance(spec, LanguageModel):
        return spec
    if not isinstance(spec, str | os.PathLike):
        raise WorkloadError(f"a language model is a name or a path, not a {type(spec).__name__}")
    path = Path(spec, "config.json") if os.path.isdir(spec) else Path(spec)
    built_in = None if os.path.isfile(path) else _built_in(spec)
    if built_in:
        path = _BUILT_INS / f"{built_in}.json"
    elif not os.path.isfile(path):
        raise WorkloadError(
            f"there is no model {str(path)!r}{did_you_mean(str(spec), llm_names())}. A model is a config.json, "
            f"a folder that holds one, or one of {', '.join(llm_names())}"
        )
    try:
        if path.stat().st_size > MAX_LLM_CONFIG_BYTES:
            raise WorkloadError(f"{path} is over {MAX_LLM_CONFIG_BYTES:,} bytes, which no config.json is")
        values = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise WorkloadError(f"cannot read {path} as JSON: {error}") from None
    family = values.get("model_type") if isinstance(values, dict) else None
    if family not in FAMILIES:
        raise UnsupportedError(f"{path}: the model_type {family!r} is none of {', '.join(FAMILIES)}")
    if path.name != "config.json":
        return _model(path.stem, path, values)
    return replace(_model(path.absolute().parent.name, path, values), folder=path.parent)
