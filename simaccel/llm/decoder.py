"""The graph of one pass through a language model: the whole prompt, or one more token."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from simaccel import ops
from simaccel.frontends.models.layers import add, dense, join_heads, layer_norm, split_heads
from simaccel.frontends.weights import Weights
from simaccel.graph import Graph, Tensor, origin
from simaccel.integers import ceil_div
from simaccel.llm.config import Experts, LanguageModel
from simaccel.llm.experts import mix_experts
from simaccel.llm.positions import rotary_tables

SENT = ".sent"  # ends the name of each output that the chips sum

_QUERY_CHUNK = 2048  # a longer prompt attends in chunks, each to the keys that its mask leaves
_MOST_CHUNKS = 16


@dataclass(frozen=True)
class Decoder:
    """A model on one chip. With `chips` above one, `model` is that chip's shard."""

    model: LanguageModel
    weights: Weights
    batch: int
    prompt: int
    length: int  # the positions that the cache has room for
    chips: int = 1
    even_routing: bool = True

    def graph(self, positions: range, blocks: Sequence[int]) -> Graph:
        """From `input_ids` at `positions`, which are the first ones or a single one, to `logits` and `next_token`."""
        return _Pass(self, positions).build(blocks)


class _Pass:
    def __init__(self, decoder: Decoder, positions: range) -> None:
        self.decoder, self.model, self.weights, self.positions = decoder, decoder.model, decoder.weights, positions
        self.graph = Graph(f"{self.model.name} {'decode' if positions.start else 'prefill'}")
        self.angles = self.model.rope and rotary_tables(self.model.rope, self.model.head_size, positions)

    def build(self, blocks: Sequence[int]) -> Graph:
        model = self.model
        tokens = self.graph.input("input_ids", (self.decoder.batch, len(self.positions)), "int32")
        table = self.weights.matrix("embed_tokens.weight", (model.vocabulary, model.hidden), model.hidden)
        with origin("gather", "embed_tokens"):
            x = self._summed_over_chips("embed_tokens", ops.gather(table, tokens))
        if not model.rope:
            rows = max(model.positions or 0, self.positions.stop)
            learned = self.weights.matrix("embed_positions.weight", (rows, model.hidden), model.hidden)
            with origin("gather", "embed_positions"):
                x = x + ops.gather(learned, np.array(self.positions, np.int32))
        for block in blocks:
            x = self._block(f"layers.{block}", x, *model.blocks[block])
        last = self._norm("norm", x[:, -1])
        if not model.tied:
            table = self.weights.matrix("lm_head.weight", table.shape, model.hidden)
        with origin("linear", "lm_head"):
            logits = self.graph.output("logits", ops.linear(last, table))
        with origin("argmax", "next_token"):
            self.graph.output("next_token", ops.argmax(logits).astype("int32"))
        return self.graph

    def _block(self, name: str, x: Tensor, window: int | None, has_experts: bool) -> Tensor:
        y = self._attention(f"{name}.self_attn", self._norm(f"{name}.input_layernorm", x), window)
        x = add(f"{name}.self_attn.add", self._summed_over_chips(f"{name}.self_attn", y), x)
        y = self._norm(f"{name}.post_attention_layernorm", x)
        if has_experts and self.model.experts:
            y = self._experts(f"{name}.mlp", y.reshape(-1, self.model.hidden), self.model.experts).reshape(x.shape)
        else:
            y = self._mlp(f"{name}.mlp", y, self.model.mlp_width)
        return add(f"{name}.mlp.add", self._summed_over_chips(f"{name}.mlp", y), x)

    def _summed_over_chips(self, name: str, part: Tensor) -> Tensor:
        """This chip's side of an all-reduce: its part goes out through DRAM, and the sum of the others' comes in."""
        if self.decoder.chips == 1:
            return part
        self.graph.output(name + SENT, part).role = "activations"
        return add(f"{name}.add_received", part, self.graph.input(f"{name}.received", part.shape))

    def _norm(self, name: str, x: Tensor) -> Tensor:
        if not self.model.rope:
            return layer_norm(self.weights, name, x, self.model.epsilon)
        scale = self.weights.random(f"{name}.weight", x.shape[-1:], mean=1)
        with origin("rms_norm", name):
            return ops.rms_norm(x, scale, epsilon=self.model.epsilon)

    def _linear(self, name: str, x: Tensor, features: int, place: str = "") -> Tensor:
        return dense(self.weights, name, x, features, place in self.model.biases)

    def _heads(self, name: str, part: str, x: Tensor, heads: int) -> Tensor:
        x = split_heads(self._linear(f"{name}.{part}_proj", x, heads * self.model.head_size, "qkv"), heads)
        if part != "v" and self.model.normalises_heads:
            x = self._norm(f"{name}.{part}_norm", x)
        if part == "v" or not self.angles:
            return x
        with origin("rotary", f"{name}.{part}_rotary"):
            return ops.rotary(x, *self.angles)

    def _remember(self, name: str, new: Tensor, window: int | None) -> Tensor:
        """Write keys or values to their cache, and give all that count.

        The prefill writes the front of the cache, and each step one more position, in place. A window's cache is a
        ring, which starts at the oldest position that the prefill keeps.
        """
        room = min(self.decoder.length, window or self.decoder.length)
        with origin("scatter", name):
            if not self.positions.start:
                self.graph.output(name, new[:, :, -room:]).role = "kv"
                return new
            cache = self.graph.input(name, (*new.shape[:2], room, new.shape[3]))
            slot = (self.positions.start - max(self.decoder.prompt - room, 0)) % room
            updated = self.graph.output(name, ops.scatter(cache, [slot], new, axis=2), overwrites=cache)
            cache.role = updated.role = "kv"
            return updated[:, :, : self.positions.stop]

    def _attention(self, name: str, x: Tensor, window: int | None) -> Tensor:
        model, count = self.model, len(self.positions)
        query = self._heads(name, "q", x, model.heads)
        key = self._remember(f"{name}.keys", self._heads(name, "k", x, model.kv_heads), window)
        value = self._remember(f"{name}.values", self._heads(name, "v", x, model.kv_heads), window)
        with origin("attention", f"{name}.attention"):
            if count == 1:
                mixed = ops.attention(query, key, value)
            else:
                window = window if window and window < count else None
                size, chunks = max(_QUERY_CHUNK, ceil_div(count, _MOST_CHUNKS)), []
                for first in range(0, count, size):
                    seen = slice(max(first + 1 - (window or count), 0), first + size)
                    operands = query[:, :, first : first + size], key[:, :, seen], value[:, :, seen]
                    chunks.append(ops.attention(*operands, causal=True, window=window))
                mixed = ops.concat(chunks, 2)
        return self._linear(f"{name}.o_proj", join_heads(mixed), model.hidden, "output")

    def _activate(self, name: str, x: Tensor) -> Tensor:
        kind = self.model.activation.partition("_")[0].replace("swish", "silu")
        with origin(kind, f"{name}.{kind}"):
            return ops.gelu(x, approximate=self.model.activation != kind) if kind == "gelu" else getattr(ops, kind)(x)

    def _gate(self, name: str, up: Tensor, gate: Tensor) -> Tensor:
        active = self._activate(name, gate)
        with origin("mul", f"{name}.mul"):
            return active * up

    def _mlp(self, name: str, x: Tensor, width: int) -> Tensor:
        up = self._linear(f"{name}.up_proj", x, width, "mlp")
        if self.model.rope:
            x = self._gate(name, up, self._linear(f"{name}.gate_proj", x, width, "mlp"))
        else:
            x = self._activate(name, up)
        return self._linear(f"{name}.down_proj", x, self.model.hidden, "mlp")

    def _experts(self, name: str, x: Tensor, experts: Experts) -> Tensor:
        def run(rows: Tensor, numbers: Tensor | None) -> Tensor:
            def project(part: str, x: Tensor, features: int) -> Tensor:
                shape = (experts.total, features, x.shape[-1])
                weight = self.weights.matrix(f"{name}.experts.{part}.weight", shape, x.shape[-1])
                with origin("linear", f"{name}.experts.{part}"):
                    return ops.einsum("emk,enk->emn", x, weight if numbers is None else ops.gather(weight, numbers))

            up, gate = project("up_proj", rows, experts.width), project("gate_proj", rows, experts.width)
            return project("down_proj", self._gate(f"{name}.experts", up, gate), self.model.hidden)

        scores = self._linear(f"{name}.gate", x, experts.total)
        mixed = mix_experts(name, x, scores, experts, run, self.decoder.even_routing)
        if not experts.shared_width:
            return mixed
        gate = self._linear(f"{name}.shared_expert_gate", x, 1)
        shared = self._mlp(f"{name}.shared_expert", x, experts.shared_width)
        with origin("add", f"{name}.shared_expert.add"):
            return shared * ops.sigmoid(gate) + mixed
