"""Seeded random pairs of graph and hardware. Each must give the reference's values, or a clear refusal.

python -m benchmarks.random_cases FIRST_SEED COUNT
"""

from __future__ import annotations

import math
import random
import sys
import traceback
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

import simaccel as sa
from benchmarks.random_tangles import Tangle
from simaccel import ops
from simaccel.dtypes import DType
from simaccel.errors import MappingError
from simaccel.graph import Tensor
from simaccel.hardware import Hardware
from simaccel.hardware.schema import FUSIONS


def random_hardware(rng: random.Random) -> Hardware:
    def size() -> str:
        return f"{rng.choice([96, 200, 512, 1000, 4096, 20_000, 1 << 20])} B"

    roles = rng.choice(
        [[["input", "weight", "output"]], [["input", "weight"], ["output"]], [["input"], ["weight"], ["output"]]]
    )
    pads: dict[str, Any] = {f"pad{number}": {"size": size(), "holds": holds} for number, holds in enumerate(roles)}
    if rng.random() < 0.3:
        pads["pad0"] |= {"banks": 4, "bandwidth": "32 B/cycle"}
    if rng.random() < 0.25:
        pads["level2"] = {"size": size(), "shared": True, "bandwidth": "64 B/cycle"}
    dram = rng.choice(
        [
            {"kind": "ideal"},
            {"kind": "banked", "device": "lpddr4_2400"},
            *[{"kind": "fixed", "bandwidth": f"{rng.choice([1, 8, 64])} B/cycle", "latency": "30 cycles"}] * 2,
        ]
    )
    dma = {"bandwidth": "16 B/cycle", "setup": f"{rng.choice([0, 8])} cycles"}
    limits = {"dimensions": rng.randint(1, 3), "stride_zero": rng.random() < 0.5} if rng.random() < 0.25 else {}
    return sa.load_config(
        {
            "clock": "1 GHz",
            "cores": rng.choice([1, 1, 1, 2, 3, 4, 8, 64]),
            "dram": dram,
            "scratchpads": pads,
            "dma": dma | limits,
            "interconnect": {"kind": rng.choice(["bus", "crossbar", "mesh"]), "multicast": rng.random() < 0.5},
            "matrix": {
                "rows": rng.randint(1, 9),
                "cols": rng.randint(1, 9),
                "dataflow": rng.choice(["ws", "os", "is"]),
            },
            "vector": {"lanes": rng.choice([1, 4, 16])},
            "software": {"unfused": [fusion for fusion in FUSIONS if rng.random() < 0.08]},
        }
    )


class Grower:
    """Grows a graph one random operator at a time. Values stay near 1, so that rounding does not build up."""

    def __init__(self, rng: random.Random) -> None:
        self.rng, self.values = rng, np.random.default_rng(rng.getrandbits(32))
        self.graph = sa.Graph("random")
        self.depth = 0

    def extent(self) -> int:
        return self.rng.choices([0, 1, 2, 3, 4, 6, 7, 12, 17, 33], [0.15, 3, 3, 3, 4, 3, 2, 2, 1, 0.5])[0]

    def operand(self, shape: Any, dtype: Any, scale: float = 1.0) -> Any:
        if self.rng.random() < 0.4 and not self.depth:
            return self.graph.input(f"in{len(self.graph.inputs)}", shape, dtype)
        values = self.values.standard_normal(shape) * scale if dtype.is_float else self.values.integers(0, 4, shape)
        return sa.graph.constant(np.asarray(values), dtype)

    def axis(self, x: Tensor) -> int:
        return self.rng.randrange(x.ndim)

    def narrow(self, y: Tensor, x: Tensor) -> Tensor:
        return y if y.dtype is x.dtype else (y % 5).astype(x.dtype)

    def reshape(self, x: Tensor) -> Tensor:
        if not x.size:
            return x.reshape(0, 3)
        shape, left = [], x.size
        for _ in range(self.rng.randint(0, 3)):
            shape.append(self.rng.choice([n for n in range(1, min(left, 40) + 1) if left % n == 0]))
            left //= shape[-1]
        return x.reshape(*shape, left)

    def transpose(self, x: Tensor) -> Tensor:
        return x.transpose(self.rng.sample(range(x.ndim), x.ndim))

    def slice(self, x: Tensor) -> Tensor:
        options = [
            slice(None),
            slice(None),
            slice(1, None),
            slice(None, None, 2),
            slice(None, None, -1),
            slice(-2, 0, -2),
        ]
        return x[tuple(self.rng.choice(options if extent > 2 else options[:1]) for extent in x.shape)]

    def pad(self, x: Tensor) -> Tensor:
        return ops.pad(x, [self.rng.choice([0, 0, 1, 3]) for _ in range(2 * x.ndim)], value=self.rng.choice([0, 1]))

    def repeat(self, x: Tensor) -> Tensor:
        return ops.repeat(x, [self.rng.choice([1, 1, 2, 3]) for _ in x.shape])

    def broadcast(self, x: Tensor) -> Tensor:
        axis = self.axis(x)
        return ops.expand_dims(x, axis).broadcast_to((*x.shape[:axis], 3, *x.shape[axis:]))

    def concat(self, x: Tensor) -> Tensor:
        axis = self.axis(x)
        other = self.operand((*x.shape[:axis], self.extent(), *x.shape[axis + 1 :]), x.dtype)
        return ops.concat(self.rng.choice([[x, other], [other, x, x]]), axis)

    def elementwise(self, x: Tensor) -> Tensor:
        other = self.operand([self.rng.choice([1, extent]) for extent in x.shape], x.dtype)
        return self.rng.choice([ops.add, ops.multiply, ops.maximum, ops.subtract])(x, other)

    def activation(self, x: Tensor) -> Tensor:
        return self.rng.choice([ops.relu, ops.gelu, ops.tanh, ops.silu] if x.dtype.is_float else [ops.absolute])(x)

    def residual(self, x: Tensor) -> Tensor:
        return x + self.keep_shape(x)

    def reduce(self, x: Tensor) -> Tensor:
        axes = tuple(self.rng.sample(range(x.ndim), self.rng.randint(1, x.ndim)))
        if not x.size:
            return ops.reduce_sum(x, axes, keepdims=True).astype(x.dtype)
        reduce = self.rng.choice([ops.reduce_max, ops.reduce_mean if x.dtype.is_float else ops.reduce_min])
        return reduce(x, axes, keepdims=len(axes) == x.ndim or self.rng.random() < 0.5)

    def rows(self, x: Tensor) -> Tensor:
        if not x.dtype.is_float or not x.size:
            return ops.cumsum(x, self.axis(x)).astype(x.dtype)
        return self.rng.choice([ops.softmax, ops.log_softmax, ops.cumsum])(x, self.axis(x))

    def matmul(self, x: Tensor) -> Tensor:
        batch = x.shape[:-2] if self.rng.random() < 0.3 else ()
        weights = self.operand((*batch, x.shape[-1], self.extent()), x.dtype, 1 / math.sqrt(x.shape[-1] or 1))
        return self.narrow(x @ weights, x)

    def attention(self, x: Tensor) -> Tensor:
        if x.ndim < 3 or not x.size or x.dtype not in (DType.FLOAT32, DType.BFLOAT16):
            return x
        shape = (*x.shape[:-2], x.shape[-2] + self.rng.choice([0, 9, 30]), x.shape[-1])
        keys, values = self.operand(shape, x.dtype), self.operand(shape, x.dtype)
        return ops.attention(x, keys, values, causal=self.rng.random() < 0.5)

    def window(self, x: Tensor) -> Tensor:
        if not 3 <= x.ndim <= 5 or not x.size:
            return x
        rng, space, channels = self.rng, x.shape[2:], x.shape[1]
        padding = [(rng.randint(0, 2), rng.randint(0, 2)) for _ in space]
        stride, dilation = ([rng.randint(1, most) for _ in space] for most in (3, 2))
        kernel = [rng.randint(1, min(3, (n + sum(p) - 1) // d + 1)) for n, p, d in zip(space, padding, dilation)]
        if rng.random() < 0.25:
            return ops.max_pool(x, [min(2, extent) for extent in space], stride)
        groups = rng.choice([n for n in range(1, channels + 1) if channels % n == 0][:: rng.choice([1, 99])])
        shape = (groups * rng.choice([1, 2, 5]), channels // groups, *kernel)
        weights = self.operand(shape, x.dtype, 1 / math.sqrt(math.prod(shape[1:])))
        y = ops.conv(x, weights, stride=stride, padding=padding, dilation=dilation, groups=groups)
        return self.narrow(y, x)

    def indexed(self, x: Tensor) -> Tensor:
        axis = self.axis(x)
        if not x.shape[axis]:
            return x
        indices = self.values.integers(-x.shape[axis], x.shape[axis], self.rng.randint(1, 9))
        taken = ops.gather(x, indices, axis)
        if self.rng.random() < 0.5:
            return taken
        return ops.scatter(x, indices[::-1].copy(), taken, axis, combine=self.rng.choice([None, "max"]))

    def keep_shape(self, x: Tensor) -> Tensor:
        self.depth += 1
        for _ in range(self.rng.randint(1, 3)):
            y = self.step(x)
            x = y if (y.shape, y.dtype) == (x.shape, x.dtype) else x[::-1]
        self.depth -= 1
        return x

    def control(self, x: Tensor) -> Tensor:
        if self.depth > 1 or not x.size:
            return x

        def holds(y: Tensor) -> Tensor:
            return y.reshape(-1)[:1] > y.reshape(-1)[-1:] + 1

        if self.rng.random() < 0.4:
            return ops.cond(holds(x), lambda: self.keep_shape(x), lambda: self.keep_shape(x))
        until = (lambda state: holds(state[0])) if self.rng.random() < 0.5 else None
        swap, times = self.rng.choice([1, -1]), self.rng.randint(1, 3)
        state = ops.repeat_loop(lambda s: (self.keep_shape(s[0]), s[1])[::swap], (x, x[::-1]), times=times, until=until)
        return ops.maximum(*state)

    def step(self, x: Tensor) -> Tensor:
        moves: list[Callable[[Tensor], Tensor]] = [
            *(self.reshape, self.transpose, self.slice, self.pad, self.repeat, self.broadcast, self.concat),
            *(self.elementwise, self.elementwise, self.activation, self.reduce, self.rows, self.indexed),
            *(self.matmul, self.matmul, self.window, self.window, self.attention),
            *[self.residual, self.control] * (self.depth < 2),
        ]
        y = self.rng.choice(moves)(x)
        return y if y.size <= 6000 and 1 <= y.ndim <= 6 else x

    def grow(self) -> sa.Graph:
        common = [DType.FLOAT32] * 12 + [DType.INT8, DType.BFLOAT16] * 3
        dtype = self.rng.choice([*common, *(t for t in DType if t not in (DType.BOOL, DType.FLOAT8_E8M0FNU))])
        shape = [self.extent() for _ in range(self.rng.choice([1, 2, 3, 3, 4, 4, 5]))]
        while math.prod(shape) > 3000:
            shape[shape.index(max(shape))] //= 2
        x = self.graph.input("x", shape, dtype)
        for _ in range(self.rng.randint(1, 7)):
            x = self.step(x)
            if self.rng.random() < 0.1:
                self.graph.output(f"tap{len(self.graph.outputs)}", x)
        self.graph.output("y", x)
        return self.graph


def random_case(seed: int) -> tuple[sa.Graph, Hardware]:
    rng = random.Random(seed)
    return (Grower if seed % 3 else Tangle)(rng).grow(), random_hardware(rng)


def run_case(seed: int) -> sa.Result | None:
    """The checked result, or None if the hardware cannot hold the smallest tiles."""
    graph, hardware = random_case(seed)
    try:
        return sa.testing.assert_correct(graph, hardware)
    except MappingError as error:
        if "does not fit" not in str(error):
            raise
        return None


def main(first: int, count: int) -> int:
    outcomes = Counter[str]()
    for seed in range(first, first + count):
        try:
            outcomes["right" if run_case(seed) else "refused"] += 1
        except Exception as error:
            outcomes["faulty"] += 1
            where = traceback.extract_tb(error.__traceback__)[-1]
            print(f"seed {seed}: {type(error).__name__} in {where.name}: {str(error)[:200]}", flush=True)
    print(dict(outcomes))
    return outcomes["faulty"] > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
