import numpy as np

import simaccel as sa
from simaccel import ops
from tests.ops.through_commands import assert_close, int32, normal, run


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm(sentence, weight, recurrent):
    h = c = np.zeros(recurrent.shape[1])
    for step in sentence:
        admit, forget, candidate, output = np.split(weight @ step + recurrent @ h, 4)
        c = sigmoid(forget) * c + sigmoid(admit) * np.tanh(candidate)
        h = sigmoid(output) * np.tanh(c)
        yield h


def test_both_directions_of_an_lstm_are_in_time_order():
    x, lengths = normal(3, 5, 7), int32([5, 2, 0])
    forward, backward = zip(normal(2, 24, 7), normal(2, 24, 6))
    got, last, _ = run(lambda x, n: ops.bidirectional_lstm(x, forward, backward, lengths=n), x, lengths)
    expected = np.zeros((3, 5, 12))
    for row, length in enumerate(lengths[:2]):
        expected[row, :length, :6] = list(lstm(x[row, :length], *forward))
        expected[row, :length, 6:] = list(lstm(x[row, :length][::-1], *backward))[::-1]
    assert_close(got, expected)
    assert_close(last, np.concatenate([expected[range(3), lengths - 1, :6], expected[:, 0, 6:]], -1))


def test_bahdanau_attention():
    query, memory, weights = normal(2, 5), normal(2, 9, 6), (normal(4, 6), normal(4, 5), normal(4))
    powers = np.exp(np.tanh(memory @ weights[0].T + (query @ weights[1].T)[:, None]) @ weights[2])
    expected = (powers[..., None] * memory).sum(1) / powers.sum(1, keepdims=True)
    assert_close(run(lambda *x: ops.bahdanau_attention(*x, *weights), query, memory), expected)


def test_seq2seq_stops_when_every_sentence_has_ended():
    dims = {"batch": 2, "length": 12, "hidden": 8, "vocabulary": 20}
    outputs = sa.simulate("seq2seq", "tiny", dims=dims, check=True).outputs
    ends = [sentence.tolist().index(2) for sentence in outputs["translation"]]
    assert max(ends) + 1 == outputs["steps"] < 24
    assert not any(sentence[end + 1 :].any() for sentence, end in zip(outputs["translation"], ends))
