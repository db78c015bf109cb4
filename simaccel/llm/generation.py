"""A whole generation: the prefill, which gives the first token, and a decode step for each of the others."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from simaccel.api import expect_options
from simaccel.errors import ConfigError, WorkloadError, expect
from simaccel.files import StrPath
from simaccel.frontends.arguments import whole_number
from simaccel.frontends.precision import Precision, parse_precision
from simaccel.frontends.weights import generator
from simaccel.graph.tensor import as_array
from simaccel.hardware import load_config
from simaccel.limits import MAX_CHIPS, MAX_LLM_TOKENS
from simaccel.llm.checkpoint import Checkpoint, weights_of
from simaccel.llm.config import LanguageModel, load_llm
from simaccel.llm.decoder import Decoder
from simaccel.llm.passes import Runner
from simaccel.llm.result import LlmResult, bytes_by_role
from simaccel.llm.reuse import sample_steps
from simaccel.llm.tally import Pass, tally
from simaccel.progress import Progress, silent
from simaccel.suggestions import has_no

if TYPE_CHECKING:
    from simaccel.hardware.loader import Config

SIZES = ("prompt", "generate", "batch", "chips")  # the options that act as a model's dimensions
_DEFAULT_PROMPT = 128


def simulate_llm(
    model: StrPath | LanguageModel,
    config: Config = "edge",
    *,
    prompt: int | None = None,
    generate: int = 32,
    batch: int | None = None,
    chips: int = 1,
    precision: str | Precision | None = None,
    inputs: Mapping[str, Any] | None = None,
    check: bool = False,
    exact: bool = False,
    seed: int = 0,
    mapping: StrPath | None = None,
    keep_runs: bool = False,
    progress: Progress = silent,
) -> LlmResult:
    """Generate `generate` tokens after a prompt, for each of `batch` sequences, on `chips` chips together.

    The run is timing only unless `inputs` or `check` asks for values, which are then decoded greedily.
    `inputs["input_ids"]` gives the prompt's tokens, and with them `batch` and `prompt`: else 1 and 128.
    """
    expect_options(inputs, seed)
    hw, model, with_values = load_config(config), load_llm(model), check or inputs is not None
    tokens = _given_tokens(inputs or {}, model, batch, prompt)
    defaults = (1, _DEFAULT_PROMPT) if tokens is None else tokens.shape
    batch = whole_number("--batch", defaults[0] if batch is None else batch, most=MAX_LLM_TOKENS)
    prompt = whole_number("--prompt", defaults[1] if prompt is None else prompt, most=MAX_LLM_TOKENS // batch)
    generate = whole_number("--generate", generate, most=MAX_LLM_TOKENS)
    chips = whole_number("--chips", chips, most=min(MAX_CHIPS, model.heads))
    if chips > 1 and hw.links is None:
        raise ConfigError(f"--chips {chips} needs links in {hw.name}, as in links: {{bandwidth: 100 GB/s}}")
    expect(chips == 1 or not with_values, f"values are computed on one chip, so --chips {chips} is for timing only")
    fits = not with_values or model.rope or prompt + generate - 1 <= (model.positions or 0)
    expect(fits, f"{model.name} has embeddings for {model.positions} positions, not {prompt + generate - 1}")

    length = prompt + max(generate - 1, 1)
    decoder = Decoder(model.shard(chips), weights_of(model, seed), batch, prompt, length, chips, not with_values)
    types = _with_own_type(parse_precision(precision), model)
    runner = Runner(decoder, hw, types, exact, mapping, keep_runs, progress)
    runner.expect_room()
    if with_values:
        drawn = generator(seed, "input_ids").integers(0, model.vocabulary, (batch, prompt))
        state = {"input_ids": drawn if tokens is None else tokens}
        prefill = runner.compute(range(prompt), state, check)
        steps = [range(position, position + 1) for position in range(prompt, prompt + generate - 1)]
        decode = [(1.0, runner.compute(step, state, check)) for step in steps] or _timed_decode(runner)
    else:
        prefill, decode = runner.time(range(prompt)), _timed_decode(runner)
    result = _result(decoder, prefill, decode, generate, with_values)
    result.notes[:0] = [*model.notes, *_notes(decoder, prefill, decode, generate, inputs, with_values, seed)]
    return result


def _timed_decode(runner: Runner) -> list[tuple[float, Pass]]:
    """Steps, and how many each stands for. A step goes by the position of the token that it takes in."""
    positions = range(runner.decoder.prompt, runner.decoder.length)

    @functools.cache
    def step(position: int) -> Pass:
        return runner.time(range(position, position + 1))

    def cycles(position: int) -> float:
        """Only attention's work grows. In what other layers differ from step to step, there is no shape to follow."""
        return first.cycles() - first.cycles("attention") + step(position).cycles("attention")

    if runner.exact:
        return [(1.0, step(position)) for position in positions]
    first, windows = step(positions[0]), {block.window for block in runner.decoder.model.blocks}
    corners = {positions[0], positions[-1], *(window - 1 for window in windows if window and window - 1 in positions)}
    return [(times, step(position)) for position, times in sample_steps(sorted(corners), cycles).items()]


def _given_tokens(
    inputs: Mapping[str, Any], model: LanguageModel, batch: int | None, prompt: int | None
) -> np.ndarray | None:
    for name in inputs:
        expect(name == "input_ids", has_no(model.name, "input", name, ["input_ids"]))
    if not inputs:
        return None
    tokens = np.atleast_2d(as_array(inputs["input_ids"], "input_ids"))
    described = f"{tokens.dtype} of shape {tokens.shape}"
    expect(
        tokens.ndim == 2 and tokens.dtype.kind in "iu", f"input_ids are integers of (batch, prompt), not {described}"
    )
    for option, asked, found in zip(("--batch", "--prompt"), (batch, prompt), tokens.shape):
        expect(asked in (None, found), f"{option} {asked} does not suit input_ids, which are {described}")
    if (unknown := tokens[(tokens < 0) | (tokens >= model.vocabulary)]).size:
        raise WorkloadError(
            f"input_ids holds {unknown[0]}, but {model.name} has the tokens 0 to {model.vocabulary - 1}"
        )
    return tokens


def _with_own_type(precision: Precision, model: LanguageModel) -> Precision:
    return dataclasses.replace(
        precision, weights=precision.weights or model.dtype, activations=precision.activations or model.dtype
    )


def _result(
    decoder: Decoder, prefill: Pass, decode: list[tuple[float, Pass]], generate: int, with_values: bool
) -> LlmResult:
    counted = [(1.0, prefill), *decode * (generate > 1)]
    first, later, total = tally(counted[:1]), tally(decode), tally(counted)
    steps, total.workload = max(generate - 1, 1), decoder.model.name
    if with_values:
        total.outputs = {
            name: np.stack([run.result.outputs[output] for _, run in counted], 1)
            for name, output in (("tokens", "next_token"), ("logits", "logits"))
        }
    return LlmResult(
        **vars(total),
        prompt=decoder.prompt,
        generate=generate,
        batch=decoder.batch,
        chips=decoder.chips,
        time_to_first_token=first.seconds,
        tokens_per_second=decoder.batch * steps / later.seconds,
        energy_per_token=decoder.chips * later.energy_joules / (decoder.batch * steps),
        bytes=bytes_by_role(total),
        bytes_per_decode_step={role: round(size / steps) for role, size in bytes_by_role(later).items()},
        link_bytes=round(sum(times * run.link_bytes for times, run in counted)),
        tokens=total.outputs["tokens"].tolist() if with_values else None,
        prefill=first,
        decode=later,
        timed_passes={"prefill": prefill.result, "decode": decode[0][1].result},
    )


def _notes(
    decoder: Decoder,
    prefill: Pass,
    decode: list[tuple[float, Pass]],
    generate: int,
    inputs: Mapping[str, Any] | None,
    with_values: bool,
    seed: int,
) -> Iterator[str]:
    model = decoder.model
    if (timed := min(len(prefill.blocks), len(decode[0][1].blocks))) < len(model.blocks):
        yield f"Repeated blocks are reused: {timed} of {len(model.blocks)} were timed, and the rest extrapolated."
    if len(decode) < generate - 1:
        yield f"Decode steps are reused: {len(decode)} of {generate - 1} were timed, and the rest interpolated."
    if generate == 1:
        yield "The prefill gives the only token. Decode figures are of one more step, left out of the totals."
    if model.positions and decoder.length > model.positions:
        yield f"{decoder.length:,} positions are more than the {model.positions:,} that {model.name} was made for."
    if any(block.has_experts for block in model.blocks):
        room = "Tokens are taken to spread evenly over the experts."
        yield "Where all experts run, each has room for every token, so that none is dropped." if with_values else room
    if decoder.chips > 1:
        yield (
            f"Cycles, MACs, bytes, energy and area are those of the busiest of {decoder.chips} chips; tokens a second "
            "and energy a token are of all. No compute overlaps a collective."
        )
    if with_values and not isinstance(decoder.weights, Checkpoint):
        yield f"{model.name} has no safetensors files, so its weights are random with seed {seed}."
    if with_values and not inputs:
        yield f"No input_ids were given, so the prompt is random with seed {seed}."
