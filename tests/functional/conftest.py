import math

import numpy as np
import pytest

from simaccel.dtypes import DType, as_dtype
from simaccel.functional import execute
from simaccel.hardware import load_config
from simaccel.program.commands import DRAM, Access, Buffer, Program


class Bench:
    """Runs a few commands on arrays. Each array becomes a buffer, which is both an input and an output."""

    def __init__(self, hw, seed=0):
        self.hw, self.rng = hw, np.random.default_rng(seed)
        self.arrays, self.buffers, self.end = {}, {}, 0

    def values(self, dtype, shape):
        """Small whole numbers, whose sums and products are exact in any order."""
        dtype = as_dtype(dtype)
        low, high = (-2, 2) if dtype.kind in "if" else (0, 2 if dtype is DType.BOOL else 4)
        return self.rng.integers(low, high, shape).astype(dtype.numpy)

    def buffer(self, array):
        name = f"t{len(self.arrays)}"
        self.arrays[name] = array
        self.buffers[name] = buffer = Buffer(name, DRAM, self.end, as_dtype(array.dtype), array.shape)
        self.end = buffer.end
        return buffer

    def whole(self, array):
        return Access(self.buffer(array), 0, tuple(math.prod(array.shape[a + 1 :]) for a in range(array.ndim)))

    def scrambled(self, dtype, shape, repeats=(), tidy=False):
        """An operand with its axes in any order, with gaps and reversed, and with stride 0 along `repeats`."""
        strides, offset, size = [0] * len(shape), int(self.rng.integers(3)), 1
        for axis in reversed(range(len(shape))) if tidy else self.rng.permutation(len(shape)):
            if axis not in repeats:
                stride = size if tidy else size * int(self.rng.choice([1, 1, 1, 1, 2]))
                size = stride * shape[axis] + int(self.rng.choice([0, 0, 0, 3]))
                backwards = not tidy and self.rng.random() < 0.15
                strides[axis] = -stride if backwards else stride
                offset += backwards * stride * (shape[axis] - 1)
        return Access(self.buffer(self.values(dtype, size + 3)), offset, tuple(strides))

    def positions(self, access, shape):
        return access.offset + np.tensordot(np.array(access.strides, int), np.indices(shape, int), 1)

    def flat(self, access):
        return self.arrays[access.buffer.name].reshape(-1).copy()

    def view(self, access, shape):
        return self.flat(access)[self.positions(access, shape)]

    def run(self, *body, **options):
        program = Program("test", list(body), self.buffers, self.buffers)
        self.execution = execute(program, self.hw, self.arrays, **options)
        return self

    def result(self, access):
        return self.execution.outputs[access.buffer.name]

    def expect(self, access, shape, values):
        """The operand now holds `values`, and nothing else in its buffer has changed."""
        expected = self.flat(access)
        with np.errstate(all="ignore"):
            expected[self.positions(access, shape)] = np.asarray(values).astype(expected.dtype)
        wide = np.float64 if access.buffer.dtype.is_float else np.int64
        np.testing.assert_array_equal(self.result(access).reshape(-1).astype(wide), expected.astype(wide))

    def shape(self, most=20_000):
        while True:
            shape = tuple(self.rng.choice([1, 1, 2, 3, 5, 8, 16, 37, 70, 1100], self.rng.integers(6)).tolist())
            if math.prod(shape) <= most:
                return shape

    def some_axes(self, shape):
        return tuple(axis for axis in range(len(shape)) if self.rng.random() < 0.4)


@pytest.fixture(scope="session")
def hw():
    return load_config("edge")


@pytest.fixture
def bench(hw):
    return Bench(hw)


@pytest.fixture
def benches(hw):
    return lambda count: (Bench(hw, seed) for seed in range(count))
