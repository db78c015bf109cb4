"""A language model's counts against its shapes, reuse against `exact`, and what is refused."""

import json
import pickle

import pytest

import simaccel as sa
from simaccel.cli import invoke
from simaccel.llm import load_llm, simulate_llm
from simaccel.llm.config import Block
from simaccel.llm.reuse import sample_blocks, sample_steps

HIDDEN, WIDTH, BLOCKS, VOCABULARY, KV = 256, 512, 5, 512, 128
ATTENTION, MLP = 2 * HIDDEN * HIDDEN + 2 * HIDDEN * KV, 3 * HIDDEN * WIDTH  # weights of a block
SMALL = {
    "model_type": "llama",
    "hidden_size": HIDDEN,
    "intermediate_size": WIDTH,
    "num_hidden_layers": BLOCKS,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": VOCABULARY,
}
STARVED = {
    "dram": {"kind": "fixed", "bandwidth": "8 GB/s", "latency": "50 ns"},
    "links": {"bandwidth": "2 GB/s", "latency": "1 us"},
}


@pytest.fixture
def hw():
    return sa.load_config("edge", overrides=STARVED)


@pytest.fixture
def config(tmp_path):
    def write(**changes):
        (tmp_path / "config.json").write_text(json.dumps(SMALL | changes))
        return tmp_path

    return write


def test_macs_and_bytes_follow_from_the_shapes(config, hw):
    result = simulate_llm(config(), hw, prompt=16, generate=4, precision="bf16")
    weights, contexts = BLOCKS * (ATTENTION + MLP), 17 + 18 + 19
    assert result.prefill.macs == 16 * weights + BLOCKS * 2 * 16 * 16 * HIDDEN + HIDDEN * VOCABULARY
    assert result.decode.macs == 3 * (weights + HIDDEN * VOCABULARY) + BLOCKS * 2 * contexts * HIDDEN
    # Each step writes one position of the cache and reads those so far, once for all the heads that share them.
    assert result.decode.dram.bytes_by_role["kv"] == BLOCKS * 2 * (3 + contexts) * KV * 2
    assert result.bytes_per_decode_step["weights"] == pytest.approx(2 * (weights + HIDDEN * VOCABULARY), rel=0.005)
    assert sum(result.bytes.values()) == pytest.approx(result.dram_read_bytes + result.dram_write_bytes)
    assert result.seconds == pytest.approx(result.time_to_first_token + 3 / result.tokens_per_second)
    assert sum(layer.cycles for layer in result.layers) == result.cycles
    assert {unit.busy + unit.stalled + unit.idle for unit in result.units.values()} == {result.cycles}


@pytest.mark.parametrize(("precision", "weight_bytes", "least"), [("bf16", 2, 0.85), ("int4", 0.5 + 2 / 128, 0.75)])
@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_decode_nears_the_roof_of_the_bytes_that_it_touches(config, hw, family, precision, weight_bytes, least):
    model = config(model_type=family, num_local_experts=8, num_experts_per_tok=2)
    result = simulate_llm(model, hw, prompt=2, generate=2, precision=precision)
    mlp = 2 * MLP + 8 * HIDDEN if family == "mixtral" else MLP
    touched = weight_bytes * (BLOCKS * (ATTENTION + mlp) + HIDDEN * VOCABULARY + HIDDEN) + BLOCKS * 2 * 3 * KV * 2
    assert least < result.tokens_per_second / (8e9 / touched) <= 1


def test_a_window_bounds_the_cache_and_its_type_sets_the_bytes(config, hw):
    model = config(model_type="mistral", sliding_window=8, num_hidden_layers=1)
    result = simulate_llm(model, hw, prompt=20, generate=9, batch=3, precision="bf16,kv=fp8")
    assert result.bytes_per_decode_step["kv"] == 3 * 2 * (8 + 1) * KV


def test_reuse_is_noted_and_within_a_hundredth_of_exact(config, hw):
    model = config(hidden_size=64, intermediate_size=64, vocab_size=64)
    quick, exact = (simulate_llm(model, hw, prompt=24, generate=12, exact=exact) for exact in (False, True))
    for key in ("time_to_first_token", "tokens_per_second", "energy_per_token", "dram_read_bytes"):
        assert quick[key] == pytest.approx(exact[key], rel=0.01)
    assert quick.macs == exact.macs
    assert [sum("reused" in note for note in result.notes) for result in (quick, exact)] == [2, 0]


def test_samples_stand_for_all():
    assert sample_blocks([Block(None, False)] * 8, 1) == {0: (1, 7), 7: (7, 1)}
    assert sample_blocks([Block(None, False)] * 3 + [Block(4, False)] * 4, 1) == {0: (1, 3), 1: (2, 3), 6: (4, 1)}
    for cycles in (lambda step: 1000 + step, lambda step: 100 + 20 * (step // 32), lambda step: 100 + step**2 / 50):
        weights = sample_steps([10, 138], cycles)
        assert sum(weights.values()) == 129 > 2 * len(weights)
        estimate = sum(times * cycles(step) for step, times in weights.items())
        assert estimate == pytest.approx(sum(map(cycles, range(10, 139))), rel=0.005)


@pytest.mark.parametrize(("topology", "hops"), [("ring", 3), ("switch", 1)])
def test_chips_share_the_work_and_pay_for_each_collective(config, topology, hops):
    hw = sa.load_config("edge", overrides=STARVED | {"links.topology": topology})
    model = config(num_key_value_heads=4)
    one, four = (simulate_llm(model, hw, prompt=8, generate=2, chips=chips, precision="bf16") for chips in (1, 4))
    assert 4 * four.macs == one.macs
    all_reduce = 2 * (hops * 1000 + 3 * (2 * HIDDEN // 4) // 2)  # 1 us a hop, and 2 bytes a cycle
    all_gather = hops * 1000 + 3 * 8 // 2
    assert four.decode.attribution["interconnect"] == (2 * BLOCKS + 1) * all_reduce + all_gather
    assert 1 < four.tokens_per_second / one.tokens_per_second < 4


@pytest.mark.parametrize(("name", "billions"), [("llama3_8b", 8.03), ("llama3_70b", 70.6), ("mixtral_8x7b", 46.7)])
def test_a_model_that_does_not_fit_is_refused_with_both_sizes(name, billions):
    hw = sa.load_config("edge", overrides={"dram": STARVED["dram"] | {"capacity": "1 GiB"}})
    with pytest.raises(sa.SimaccelError, match=r"is 1 GiB \(1,073,741,824 bytes\)") as refusal:
        simulate_llm(name, hw, prompt=1, generate=1, precision="bf16")
    needed = int(str(refusal.value).split("(")[1].split()[0].replace(",", ""))
    assert needed / 2 == pytest.approx(billions * 1e9, rel=1e-3)  # the published counts of parameters


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "mamba"}, "'mamba' is none of"),
        ({"model_type": ["llama"]}, "none of"),
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"hidden_size": "big"}, "hidden_size cannot be 'big'"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers must be"),
        ({"num_key_value_heads": 3}, "cannot share 3"),
        ({"hidden_act": "xielu"}, "'xielu'"),
        ({"model_type": "mixtral", "num_local_experts": 2, "num_experts_per_tok": 3}, "from 1 to 2, not 3"),
    ],
)
def test_bad_configs(config, changes, message):
    with pytest.raises(sa.SimaccelError, match=message):
        load_llm(config(**changes))


def test_a_config_as_windows_saves_it(config, tmp_path):
    clean = load_llm(config())
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "config.json").write_text(json.dumps(SMALL, indent=2), encoding, newline="\r\n")
        assert load_llm(tmp_path / "config.json") == clean


def test_the_command(config, tmp_path, capsys):
    model, report = str(config(num_hidden_layers=1)), tmp_path / "report.html"
    assert invoke(["llm", model, "--prompt", "4", "--generate", "1", "--json", "--report", str(report)]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["seconds"] == printed["time_to_first_token"] > 1 / printed["tokens_per_second"] / 2
    assert "tokens a second" in report.read_text()
    for arguments, message in [(["--prompt", "0"], "--prompt must be"), (["--chips", "2"], "needs links")]:
        assert invoke(["llm", model, *arguments]) == 2
        assert message in capsys.readouterr().err


def test_compare_and_explain_take_a_language_model(config, hw, capsys, tmp_path):
    model, sizes = config(num_hidden_layers=1), {"prompt": 4, "generate": 2, "chips": 2}
    alone = simulate_llm(model, hw, **sizes)
    comparison = sa.compare(model, [hw, sa.load_config(hw, {"dram.bandwidth": "16 GB/s"})], dims=sizes)
    assert sum(layer.cycles[0] for layer in comparison.layers) == alone.cycles
    assert 1.2 < comparison.speedups[1] <= 2
    assert "tokens a second" in str(pickle.loads(pickle.dumps(comparison)))
    comparison.write_report(tmp_path / "report.html")
    (tmp_path / "chip.yaml").write_text(json.dumps(hw.resolved()))
    options = [f"--{name}={size}" for name, size in sizes.items()]
    assert invoke(["explain", str(model), "-c", str(tmp_path / "chip.yaml"), "--json", *options]) == 0
    explained = json.loads(capsys.readouterr().out)
    speedups = {change["key"]: change["speedup"] for change in explained["changes"]}
    assert explained["cycles"] == alone.cycles
    assert max(speedups, key=speedups.get) == "dram.bandwidth"
    assert speedups["links.latency"] > 1
