import numpy as np
import pytest

import simaccel as sa
from simaccel import ops
from tests.ops.through_commands import assert_same, normal, run

X = normal(2, 8, 6, 10)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda x: ops.reorder(x, "NCHW", "NHWC"), X.transpose(0, 2, 3, 1)),
        (lambda x: ops.reorder(x, "NHWC", "CN"), X.reshape(2, -1).T),
        (lambda x: ops.flatten(ops.moveaxis(x, 1, -1), 2), np.moveaxis(X, 1, -1).reshape(12, 80)),
        (lambda x: ops.squeeze(ops.expand_dims(x, [0, -1]), -1), X[None]),
        (
            lambda x: ops.concat([ops.flip(x, 2), x[:, :, :0], x[:, :, 1::2]], 2),
            np.concatenate([X[:, :, ::-1], X[:, :, 1::2]], 2),
        ),
        (lambda x: ops.stack(ops.split(x, 2, 1), -1), np.stack(np.split(X, 2, 1), -1)),
        (lambda x: ops.unstack(x, 2)[4], X[:, :, 4]),
        (lambda x: ops.trilu(x, -1, upper=False), np.tril(X, -1)),
        (lambda x: ops.depth_to_space(x, 2, "CRD")[:, 1, 1::2, ::2], X[:, 4 + 2]),
        (lambda x: ops.space_to_depth(x, 2)[:, 8:16], X[:, :, ::2, 1::2]),
        (lambda x: ops.arange(900, -3, -2), np.arange(900, -3, -2)),
        (lambda x: ops.eye(3, 5, 1), np.eye(3, 5, 1, np.float32)),
    ],
)
def test_against_numpy(build, expected):
    assert_same(run(build, X), expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ops.split(X, 3, 1),
        lambda: ops.split(X, [9, -1], 1),
        lambda: ops.concat([X, X[:0, :1]]),
        lambda: ops.squeeze(X, 0),
        lambda: ops.expand_dims(X, [1, 1]),
        lambda: ops.reorder(X, "NCHW", "NTC"),
        lambda: ops.depth_to_space(X, 3),
    ],
)
def test_what_does_not_fit_is_refused(call):
    with pytest.raises(sa.SimaccelError):
        call()
