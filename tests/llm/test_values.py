"""Greedy decoding on the simulated chip, against models written out in NumPy with no cache."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import simaccel as sa
from simaccel.llm import simulate_llm
from tests.support import softmax

HIDDEN, WIDTH, HEADS, SIZE, VOCABULARY, BLOCKS = 16, 24, 4, 4, 40, 2
PROMPT = [3, 17, 8, 31, 22]


class Drawn(dict):
    """Weights under their names in a checkpoint, drawn when they are first used."""

    def __call__(self, name, *shape):
        spread, mean = (0.2, 1) if len(shape) == 1 else (0.3, 0)
        return self.setdefault(name, np.random.default_rng(len(self)).normal(mean, spread, shape).astype(np.float32))


def attend(q, k, v, window=99):
    behind = np.subtract.outer(range(len(q)), range(len(q)))
    scores = np.where((behind >= 0) & (behind < window), np.einsum("qhd,khd->hqk", q, k) / SIZE**0.5, -np.inf)
    return np.einsum("hqk,khd->qhd", softmax(scores), v).reshape(len(q), -1)


def gpt2(w, tokens, config):
    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * w(f"{name}.weight", HIDDEN) + w(f"{name}.bias", HIDDEN)

    def linear(x, name, features):
        return x @ w(f"{name}.weight", x.shape[-1], features) + w(f"{name}.bias", features)

    x = w("wte.weight", VOCABULARY, HIDDEN)[tokens] + w("wpe.weight", 16, HIDDEN)[: len(tokens)]
    for block in (f"h.{number}" for number in range(BLOCKS)):
        qkv = linear(norm(x, f"{block}.ln_1"), f"{block}.attn.c_attn", 3 * HIDDEN).reshape(-1, 3, HEADS, SIZE)
        x = x + linear(attend(*qkv.transpose(1, 0, 2, 3)), f"{block}.attn.c_proj", HIDDEN)
        y = linear(norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc", 4 * HIDDEN)
        y = y / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (y + 0.044715 * y**3)))
        x = x + linear(y, f"{block}.mlp.c_proj", HIDDEN)
    return norm(x, "ln_f")[-1] @ w["wte.weight"].T


def llama(w, tokens, config):
    family = config["model_type"]

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w(f"{name}.weight", x.shape[-1])

    def linear(x, name, features):
        return x @ w(f"{name}.weight", features, x.shape[-1]).T

    def heads(x, name, count):
        y = linear(x, f"{name}_proj", count * SIZE) + (w(f"{name}_proj.bias", count * SIZE) if family == "qwen2" else 0)
        y = y.reshape(-1, count, SIZE).repeat(HEADS // count, 1)
        if name.endswith("v"):
            return y
        y = norm(y, f"{name}_norm") if family == "qwen3" else y
        pairs = (y[..., :2] + 1j * y[..., 2:]) * np.exp(1j * np.outer(range(len(y)), [1, 100**-0.5]))[:, None]
        return np.concatenate([pairs.real, pairs.imag], -1)

    def mlp(x, name, gate="gate_proj", up="up_proj", down="down_proj"):
        gated = linear(x, f"{name}.{gate}", WIDTH)
        return linear(gated / (1 + np.exp(-gated)) * linear(x, f"{name}.{up}", WIDTH), f"{name}.{down}", HIDDEN)

    def experts(x, name):
        scores = linear(x, f"{name}.gate", 4)
        shares = softmax(np.where(scores >= np.sort(scores)[:, -2:-1], scores, -np.inf))
        return sum(shares[:, [e]] * mlp(x, f"{name}.experts.{e}", "w1", "w3", "w2") for e in range(4))

    x = w("model.embed_tokens.weight", VOCABULARY, HIDDEN)[tokens]
    for block in (f"model.layers.{number}" for number in range(BLOCKS)):
        y = norm(x, f"{block}.input_layernorm")
        qkv = (heads(y, f"{block}.self_attn.{part}", count) for part, count in zip("qkv", (HEADS, 2, 2)))
        x = x + linear(attend(*qkv, config.get("sliding_window", 99)), f"{block}.self_attn.o_proj", HIDDEN)
        y = norm(x, f"{block}.post_attention_layernorm")
        x = x + (experts(y, f"{block}.block_sparse_moe") if family == "mixtral" else mlp(y, f"{block}.mlp"))
    head = "model.embed_tokens" if config.get("tie_word_embeddings") else "lm_head"
    return linear(norm(x, "model.norm")[-1], head, VOCABULARY)


LLAMA = {
    "hidden_size": HIDDEN,
    "intermediate_size": WIDTH,
    "num_hidden_layers": BLOCKS,
    "num_attention_heads": HEADS,
    "num_key_value_heads": 2,
    "head_dim": SIZE,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100,
}
FAMILIES = {
    "gpt2": {"n_embd": HIDDEN, "n_layer": BLOCKS, "n_head": HEADS, "n_positions": 16},
    "mistral": LLAMA | {"sliding_window": 4},
    "mixtral": LLAMA | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen2": LLAMA | {"tie_word_embeddings": True},
    "qwen3": LLAMA,
}


def save_model(folder, family):
    """Gives the logits of three greedy tokens."""
    config, weights, logits = FAMILIES[family] | {"model_type": family, "vocab_size": VOCABULARY}, Drawn(), []
    for _ in range(3):
        tokens = PROMPT + [int(row.argmax()) for row in logits]
        logits.append((gpt2 if family == "gpt2" else llama)(weights, tokens, config))
    (folder / "config.json").write_text(json.dumps(config))
    save_file(dict(weights), folder / "model.safetensors")
    return np.array([logits])


@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_decoding(tmp_path, family):
    logits = save_model(tmp_path, family)
    result = simulate_llm(tmp_path, "edge", generate=3, inputs={"input_ids": PROMPT}, check=True)
    assert result.check.passed, result.check.message
    assert result.tokens == logits.argmax(-1).tolist()
    np.testing.assert_allclose(result.outputs["logits"], logits, atol=1e-4)


def test_a_batch_of_long_prompts_attends_in_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr("simaccel.llm.decoder._QUERY_CHUNK", 2)
    logits = save_model(tmp_path, "mistral")
    result = simulate_llm(tmp_path, "tiny", generate=2, inputs={"input_ids": [PROMPT[::-1], PROMPT]})
    np.testing.assert_allclose(result.outputs["logits"][1], logits[0, :2], atol=1e-4)


@pytest.mark.parametrize(("precision", "most"), [("bf16,kv=int8", 0.1), ("int4,group=4,kv=fp8", 0.6)])
def test_narrow_weights_and_caches_carry_values_from_pass_to_pass(tmp_path, precision, most):
    logits = save_model(tmp_path, "qwen2")[:, :2]
    result = simulate_llm(tmp_path, "edge", generate=2, precision=precision, inputs={"input_ids": PROMPT}, check=True)
    assert result.check.passed, result.check.message
    assert 0 < result.precision_error < most
    assert np.linalg.norm(result.outputs["logits"] - logits) < most * np.linalg.norm(logits)


def test_bad_prompts_and_checkpoints_are_refused(tmp_path):
    save_model(tmp_path, "qwen3")
    for tokens, options, message in [
        ([1, 40], {}, "holds 40"),
        ([0.5], {}, "integers"),
        ([1], {"prompt": 2}, "2 does"),
    ]:
        with pytest.raises(sa.SimaccelError, match=message):
            simulate_llm(tmp_path, inputs={"input_ids": tokens}, **options)
    save_file({"other": np.zeros(1)}, tmp_path / "model.safetensors")
    with pytest.raises(sa.SimaccelError, match="no safetensors file holds"):
        simulate_llm(tmp_path, generate=1, inputs={"input_ids": [1]})
    (tmp_path / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(sa.SimaccelError, match=r"cannot read .*model\.safetensors"):
        simulate_llm(tmp_path, generate=1, inputs={"input_ids": [1]})


@pytest.mark.download
def test_smollm2_says_what_transformers_says():
    hub = pytest.importorskip("huggingface_hub")
    folder = hub.snapshot_download(
        "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"]
    )
    # "The three laws of motion, as Newton first stated them, are", and transformers 5.27's greedy tokens in float32.
    prompt = [504, 1296, 3707, 282, 5522, 28, 347, 15903, 808, 6549, 601, 28, 359]
    reply = [42, 198, 198, 504, 808, 1525, 282, 5522, 2496, 338, 354, 1569, 418, 1532, 523, 2612, 418, 1532, 28, 284]
    assert simulate_llm(folder, "server", generate=20, precision="fp32", inputs={"input_ids": prompt}).tokens == [reply]
