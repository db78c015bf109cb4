"""Transformer encoders."""

from __future__ import annotations

from simaccel import ops
from simaccel.errors import expect
from simaccel.frontends.models.layers import CLASSES, add, dense, join_heads, layer_norm, split_heads
from simaccel.frontends.weights import Weights
from simaccel.graph import Graph, Tensor, origin

_HIDDEN, _HEADS, _BLOCKS = 768, 12, 12  # the base size of both models
_VOCABULARY = 30_522
_PATCH = 16


def _self_attention(weights: Weights, name: str, x: Tensor, heads: int) -> Tensor:
    hidden = x.shape[-1]
    projections = [dense(weights, f"{name}.{part}", x, hidden) for part in ("query", "key", "value")]
    with origin("attention", name):
        mixed = join_heads(ops.attention(*(split_heads(part, heads) for part in projections)))
    return dense(weights, f"{name}.output", mixed, hidden)


def _feed_forward(weights: Weights, name: str, x: Tensor) -> Tensor:
    wide = dense(weights, f"{name}.up", x, 4 * x.shape[-1])
    with origin("gelu", f"{name}.gelu"):
        wide = ops.gelu(wide)
    return dense(weights, f"{name}.down", wide, x.shape[-1])


def bert_block(weights: Weights, name: str, x: Tensor, heads: int) -> Tensor:
    """One encoder block on (batch, sequence, hidden), with each norm after its residual sum."""
    x = add(f"{name}.attention.add", _self_attention(weights, f"{name}.attention", x, heads), x)
    x = layer_norm(weights, f"{name}.attention.norm", x)
    x = add(f"{name}.mlp.add", _feed_forward(weights, f"{name}.mlp", x), x)
    return layer_norm(weights, f"{name}.mlp.norm", x)


def bert_base(weights: Weights, *, batch: int = 1, sequence: int = 128) -> Graph:
    """Every sequence is one segment, with no padding to mask."""
    graph = Graph("bert_base")
    tokens = graph.input("input_ids", (batch, sequence), "int64")
    with origin("gather", "embeddings.words"):
        x = ops.gather(weights.random("embeddings.words", (_VOCABULARY, _HIDDEN), 1), tokens)
    x = add("embeddings.add", x, weights.random("embeddings.positions", (sequence, _HIDDEN), 1))
    x = layer_norm(weights, "embeddings.norm", x)
    for block in range(_BLOCKS):
        x = bert_block(weights, f"block{block}", x, _HEADS)
    graph.output("last_hidden_state", x)
    pooled = dense(weights, "pooler", x[:, 0], _HIDDEN)
    with origin("tanh", "pooler.tanh"):
        graph.output("pooler_output", ops.tanh(pooled))
    return graph


def vit_base(weights: Weights, *, batch: int = 1, size: int = 224) -> Graph:
    expect(size % _PATCH == 0, f"vit_base needs a size that is a multiple of {_PATCH}, not {size}")
    graph = Graph("vit_base")
    image = graph.input("image", (batch, 3, size, size))
    kernel = weights.matrix("patches.weight", (_HIDDEN, 3, _PATCH, _PATCH), 3 * _PATCH**2)
    with origin("conv", "patches"):
        x = ops.conv(image, kernel, weights.random("patches.bias", (_HIDDEN,)), stride=_PATCH)
        x = x.reshape(batch, _HIDDEN, -1).transpose(0, 2, 1)
    with origin("concat", "class_token"):
        x = ops.concat([weights.random("class_token", (_HIDDEN,), 1).broadcast_to((batch, 1, _HIDDEN)), x], 1)
    x = add("positions.add", x, weights.random("positions", x.shape[1:]))
    for block in range(_BLOCKS):
        name = f"block{block}.attention"
        x = add(f"{name}.add", _self_attention(weights, name, layer_norm(weights, f"{name}.norm", x), _HEADS), x)
        name = f"block{block}.mlp"
        x = add(f"{name}.add", _feed_forward(weights, name, layer_norm(weights, f"{name}.norm", x)), x)
    graph.output("logits", dense(weights, "classifier", layer_norm(weights, "norm", x[:, 0]), CLASSES))
    return graph
