import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from simaccel.ops.smaug import OPERATORS
from tests.ops.through_commands import assert_close, normal, run

X, OTHER = normal(2, 6, 8, 3), normal(2, 6, 8, 3).round()  # NHWC
KERNELS, MATRIX, STATISTICS = normal(5, 4, 3, 3), normal(7, 144), normal(4, 3)
# A 4 x 3 kernel at stride 2: `same` pads by 3 and 2, the larger half first.
PATCHES = sliding_window_view(np.pad(X, [(0, 0), (2, 1), (1, 1), (0, 0)]), (4, 3), (1, 2))[:, ::2, ::2]
POOLS = sliding_window_view(X, (3, 3), (1, 2))[:, ::2, ::2]
RELU, NHWC = OPERATORS["ReLU"], {"layout": "NHWC"}

CASES = {
    "Data": (lambda op, x: op(OTHER), OTHER),
    "Convolution3d": (
        lambda op, x: op(x, KERNELS, 2, "same", RELU, **NHWC),
        np.einsum("bhwcrs,nrsc->bhwn", PATCHES, KERNELS).clip(0),
    ),
    "ConvolutionDepthwise": (
        lambda op, x: op(x, KERNELS[:1], 2, **NHWC),
        np.einsum("bhwcrs,rsc->bhwc", PATCHES, KERNELS[0]),
    ),
    "InnerProduct": (lambda op, x: op(x, MATRIX, RELU), (X.reshape(2, -1) @ MATRIX.T).clip(0)),
    "MaxPooling": (lambda op, x: op(x, 3, 2, **NHWC), POOLS.max((-1, -2))),
    "AveragePooling": (lambda op, x: op(x, 3, 2, **NHWC), POOLS.mean((-1, -2))),
    "BatchNorm": (
        lambda op, x: op(x, *STATISTICS, **NHWC),
        (X - STATISTICS[0]) * STATISTICS[1] * STATISTICS[2] + STATISTICS[3],
    ),
    "ReLU": (lambda op, x: op(x), X.clip(0)),
    "LReLU": (lambda op, x: op(op(x), slope=0.5), np.where(X < 0, 0.2 * 0.5 * X, X)),
    "ELU": (lambda op, x: op(x), np.where(X < 0, 0.1 * np.expm1(X), X)),
    "SELU": (lambda op, x: op(x), 1.0507 * np.where(X < 0, 1.6733 * np.expm1(X), X)),
    "Tanh": (lambda op, x: op(x), np.tanh(X)),
    "HardTanh": (lambda op, x: op(x), X.clip(-1, 1)),
    "Sigmoid": (lambda op, x: op(x), 1 / (1 + np.exp(-X))),
    "Softmax": (lambda op, x: op(x), np.exp(X) / np.exp(X).sum(-1, keepdims=True)),
    "EltwiseAdd": (lambda op, x: op(x, OTHER[:1]), X + OTHER[:1]),
    "EltwiseMul": (lambda op, x: op(x, OTHER), X * OTHER),
    "Less": (lambda op, x: op(x, X.clip(0)), X < 0),
    "LessEqual": (lambda op, x: op(x, X.clip(max=0)), X <= 0),
    "Greater": (lambda op, x: op(x, X.clip(max=0)), X > 0),
    "GreaterEqual": (lambda op, x: op(x, X.clip(0)), X >= 0),
    "Reorder": (lambda op, x: op(x, "NHWC", "NCHW"), X.transpose(0, 3, 1, 2)),
    "Concat": (lambda op, x: op([x, OTHER], 2), np.concatenate([X, OTHER], 2)),
    "Split": (lambda op, x: op(x, [1, 5], 1)[1], X[:, 1:]),
    "Reshape": (lambda op, x: op(x, [12, 24]), X.reshape(12, 24)),
    "Repeat": (lambda op, x: op(x, [1, 2]), np.tile(X, [1, 2, 1, 1])),
    "Padding": (lambda op, x: op(x, [0, 0, 1, 2, 3, 0, 0, 0]), np.pad(X, [(0, 0), (1, 2), (3, 0), (0, 0)])),
    "Switch": (lambda op, x: op(x, x[0, 0, 0, 0] > 99)[0], X),
    "Merge": (lambda op, x: op([-side for side in OPERATORS["Switch"](x, x[0, 0, 0, 0] < 99)]), -X),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_each_type(name):
    build, expected = CASES[name]
    assert_close(run(lambda x: build(OPERATORS[name], x), X), expected)
