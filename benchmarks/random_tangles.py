"""Random graphs in which any tensor may have several readers, as fusion and work in place must allow for."""

from __future__ import annotations

import math
import random
from typing import Any

import numpy as np

import simaccel as sa
from simaccel import ops
from simaccel.graph import Tensor


class Tangle:
    """Tensors of one shape, each made from any of the few before it, or from what their makers had in between."""

    def __init__(self, rng: random.Random) -> None:
        self.rng, self.values = rng, np.random.default_rng(rng.getrandbits(32))
        self.graph, self.side = sa.Graph("tangle"), rng.choice([1, 2, 3, 4, 6, 11])
        self.shape = (*rng.choice([(), (1,), (2,)]), rng.choice([1, 3, self.side]), self.side, self.side)
        self.dtype = rng.choice(["float32"] * 6 + ["bfloat16", "float16"])
        self.made = [self.graph.input("x", self.shape, self.dtype)]
        self.depth = 0

    def any(self) -> Tensor:
        return self.rng.choice(self.made[-self.rng.choice([2, 4, 8]) :])

    def share(self, x: Tensor) -> Tensor:
        self.made.append(x.broadcast_to(self.shape).astype(self.dtype))
        return x

    def axis(self) -> int:
        return self.rng.choice([-1, -1, -2, -3])

    def constant(self, *shape: int, scale: float = 1.0) -> Tensor:
        return sa.graph.constant(self.values.standard_normal(shape) * scale, self.dtype)

    def small(self) -> Tensor:
        return self.constant(*(self.rng.choice([1, extent]) for extent in self.shape))

    def pair(self, x: Tensor) -> Tensor:
        return self.rng.choice([ops.add, ops.subtract, ops.maximum, lambda a, b: ops.tanh(a) * b])(x, self.any())

    def single(self, x: Tensor) -> Tensor:
        return self.rng.choice([ops.relu, ops.silu, ops.gelu, ops.negative, lambda a: a * 0.5, lambda a: a + a])(x)

    def affine(self, x: Tensor) -> Tensor:
        return self.share(x * self.small()) + self.small()

    def choose(self, x: Tensor) -> Tensor:
        return ops.where(self.small() > 0 if self.rng.random() < 0.5 else self.made[0] > 0, x, self.any())

    def centre(self, x: Tensor) -> Tensor:
        reduce = self.rng.choice([ops.reduce_mean, ops.reduce_max])
        axes = self.rng.choice([self.axis(), self.axis(), (-1, -2), None])
        return self.any() - self.share(reduce(x, axes, keepdims=True))

    def rows(self, x: Tensor) -> Tensor:
        if self.rng.random() < 0.4:
            return self.rng.choice([ops.layer_norm, ops.rms_norm])(x, axis=self.axis(), epsilon=0.1)
        return self.rng.choice([ops.softmax, ops.log_softmax, lambda *a: ops.cumsum(*a) / self.side])(x, self.axis())

    def view(self, x: Tensor) -> Tensor:
        if self.rng.random() < 0.3:
            return ops.flip(x, self.axis())
        return ops.moveaxis(x, self.axis(), self.axis()).reshape(self.shape)

    def splice(self, x: Tensor) -> Tensor:
        axis = self.axis()
        extent = self.shape[axis]
        start = self.rng.randint(0, extent)
        return ops.slice_axis(ops.concat([x, self.any()], axis), axis, start, start + extent)

    def shift(self, x: Tensor) -> Tensor:
        sizes = [0] * (2 * x.ndim)
        sizes[-2] = 1
        return ops.pad(x, sizes, value=self.rng.choice([0, 1]))[..., :-1]

    def dense(self, x: Tensor) -> Tensor:
        weights = self.constant(self.side, self.side, scale=self.side**-0.5)
        return self.rng.choice([lambda: x @ weights, lambda: weights @ x, lambda: x @ weights + self.any() @ weights])()

    def product(self, x: Tensor) -> Tensor:
        return self.share(ops.tanh(x)) @ self.any() / self.side

    def attention(self, x: Tensor) -> Tensor:
        keep = self.rng.choice([self.share, lambda y: y, lambda y: y])
        scores = keep(ops.tanh(x) @ ops.moveaxis(self.any(), -1, -2))
        return keep(ops.softmax(scores + self.any() if self.rng.random() < 0.3 else scores)) @ self.any()

    def window(self, x: Tensor) -> Tensor:
        channels, space = self.shape[1], len(self.shape) - 2
        size, groups = self.rng.choice([1, 3]), self.rng.choice([1, channels])
        if self.rng.random() < 0.2:
            return self.rng.choice([ops.max_pool, ops.avg_pool])(x, [3] * space, [1] * space, 1)
        shape = (channels, channels // groups, *[size] * space)
        weights = self.constant(*shape, scale=math.prod(shape[1:]) ** -0.5)
        return ops.conv(x, weights, self.constant(channels), padding=size // 2, groups=groups)

    def narrow(self, x: Tensor) -> Tensor:
        if self.rng.random() < 0.5:
            return x.astype(self.rng.choice(["float32", "float16", "bfloat16"])).astype(self.dtype)
        return ops.dequantize(ops.quantize(x, np.float32(1 / 16)), np.float32(1 / 16)).astype(self.dtype)

    def indexed(self, x: Tensor) -> Tensor:
        axis = self.axis()
        order = self.values.permutation(self.shape[axis])
        if self.rng.random() < 0.4:
            return ops.gather(x, order, axis)
        some = order[: self.rng.randint(1, len(order))]
        updates = ops.slice_axis(self.any(), axis, 0, len(some))
        return ops.scatter(x, some, updates, axis, combine=self.rng.choice([None, "add"]))

    def region(self, *given: Tensor) -> tuple[Tensor, Tensor]:
        """What is made here is lost outside, but for the two results."""
        outside, self.made, self.depth = self.made, [*self.made, *given], self.depth + 1
        self.add(self.rng.randint(0, 2))
        results = self.made[-1], self.any()
        self.made, self.depth = outside, self.depth - 1
        return results

    def control(self, x: Tensor) -> Tensor:
        if self.rng.random() < 0.5:
            first, second = ops.cond(self.made[0].reshape(-1)[:1] > 0, self.region, self.region)
        else:
            first, second = ops.repeat_loop(lambda s: self.region(*s), (x, self.any()), times=self.rng.randint(1, 3))
        self.share(second)
        return first

    def add(self, count: int) -> None:
        for _ in range(count):
            self.share(self.rng.choice(self.moves)(self.rng.choice(self.made[-2:])))

    def grow(self) -> sa.Graph:
        moves: list[Any] = [self.single, self.affine, self.choose, self.centre, self.rows, self.view, self.splice]
        moves += [self.shift, self.dense, self.product, self.attention, self.window, self.narrow, self.indexed]
        # A few kinds at a time, so that each meets the others often.
        self.moves = [self.pair, *self.rng.choices([*moves, self.rows, self.centre], k=self.rng.choice([1, 2, 3, 6]))]
        self.add(self.rng.randint(1, 6))
        if self.dtype == "float32" and self.narrow not in self.moves and self.rng.random() < 0.2:
            self.share(self.control(self.any()))
            self.add(self.rng.randint(0, 2))
        self.graph.output("y", self.made[-1] + self.any())
        if self.rng.random() < 0.3:
            self.graph.output("tap", self.any())
        return self.graph
