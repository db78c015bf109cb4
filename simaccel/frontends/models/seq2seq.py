"""A translator: ragged sentences, a bidirectional LSTM encoder, and an attention decoder that stops at an end token."""

from __future__ import annotations

from simaccel import ops
from simaccel.errors import expect
from simaccel.frontends.weights import Weights
from simaccel.graph import Graph, Tensor, constant
from simaccel.integers import ceil_div

BLANK, START, END = range(3)  # tokens; words follow


def seq2seq(weights: Weights, *, batch: int = 4, length: int = 16, hidden: int = 128, vocabulary: int = 1000) -> Graph:
    """Sentences have at most `length` words, and three quarters of that on average. Translations may double that."""
    expect(vocabulary > END + 1, f"a vocabulary of {vocabulary} has no room for words")
    graph, words = Graph("seq2seq"), ceil_div(3 * batch * length, 4)
    tokens = graph.input("tokens", (words,), "int32", sample=lambda r: r.integers(END + 1, vocabulary, words, "int32"))
    lengths = graph.input(
        "lengths",
        (batch,),
        "int32",
        sample=lambda r: r.multivariate_hypergeometric([length] * batch, words).astype("int32"),
    )

    def matrix(name: str, outputs: int, inputs: int) -> Tensor:
        return weights.matrix(name, (outputs, inputs), inputs)

    packed, marked_lengths = ops.add_padding(tokens, lengths, START, END)
    steps = ops.arange(length + 2)
    starts = ops.cumsum(marked_lengths, exclusive=True)
    sentences = ops.gather(
        ops.pad(packed, [0, length], BLANK), starts[:, None] + steps
    )  # the last needs room to overrun
    embedded = ops.gather(weights.random("source.embedding", (vocabulary, hidden), 1.0), sentences)
    directions = [
        (matrix(f"encoder.{way}.weight", 4 * hidden, hidden), matrix(f"encoder.{way}.recurrent", 4 * hidden, hidden))
        for way in ("forward", "backward")
    ]
    memory, (summary, _) = ops.bidirectional_lstm(embedded, *directions, lengths=marked_lengths)

    keys, real = ops.linear(memory, matrix("attention.keys", hidden, 2 * hidden)), steps < marked_lengths[:, None]
    attention = matrix("attention.query", hidden, hidden), matrix("attention.scores", 1, hidden)
    embedding = weights.random("target.embedding", (vocabulary, hidden), 1.0)
    weight, recurrent = (
        matrix("decoder.weight", 4 * hidden, 3 * hidden),
        matrix("decoder.recurrent", 4 * hidden, hidden),
    )
    projection = matrix("decoder.projection", vocabulary, hidden)

    def decode(state: dict[str, Tensor]) -> dict[str, Tensor]:
        context = ops.bahdanau_attention(state["h"], memory, None, *attention, mask=real, keys=keys)
        given = ops.concat([ops.gather(embedding, state["token"]), context], -1)
        h, c = ops.lstm_cell(ops.linear(given, weight), (state["h"], state["c"]), recurrent)
        # Untrained weights never choose to end, so a prior favours the end token once the source's length is reached.
        prior = 0.1 * (state["step"] - lengths)[:, None] * (ops.arange(vocabulary) == END)
        best = ops.argmax(ops.linear(h, projection) + prior).astype("int32")
        token = ops.where(state["done"], BLANK, best)
        text = ops.dynamic_update(state["text"], token[:, None], state["step"], axis=1)
        return {
            "h": h,
            "c": c,
            "token": token,
            "text": text,
            "done": state["done"] | (token == END),
            "step": state["step"] + 1,
        }

    first = {
        "h": ops.tanh(ops.linear(summary, matrix("bridge", hidden, 2 * hidden))),
        "c": ops.repeat(weights.random("decoder.first_cell", (1, hidden)), [batch]),
        "token": ops.fill([batch], START),
        "text": ops.fill([batch, 2 * length], BLANK),
        "done": ops.fill([batch], False),
        "step": constant(0),
    }
    last = ops.repeat_loop(decode, first, times=2 * length, until=lambda state: ops.reduce_min(state["done"]))
    graph.output("translation", last["text"])
    graph.output("steps", last["step"])
    return graph
