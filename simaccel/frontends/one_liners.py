"""Workloads of one operator, such as `gemm:m=512,n=512,k=512`. They read exactly their two operands."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from simaccel import ops
from simaccel.dtypes import DType, as_dtype
from simaccel.errors import expect
from simaccel.frontends.arguments import read_pairs, whole_number
from simaccel.frontends.builders import expect_no_dims
from simaccel.frontends.precision.sparsity import Pruner
from simaccel.frontends.precision.spec import parse_sparsity
from simaccel.frontends.weights import Weights
from simaccel.graph import Graph, Tensor, origin
from simaccel.limits import MAX_MEMORY_BYTES

_SHARED_KEYS = ("batch", "dtype", "weights", "sparsity")
_KEYS = {
    "gemm": ("m", "n", "k", *_SHARED_KEYS),
    "conv": ("h", "w", "cin", "cout", "kernel", "stride", "pad", "dilation", "groups", "layout", *_SHARED_KEYS),
}
_CONV_ALIASES = {
    "height": "h",
    "width": "w",
    "channels": "cin",
    "c": "cin",
    "filters": "cout",
    "padding": "pad",
    "n": "batch",
}
_EXAMPLES = {"gemm": "gemm:m=512,n=512,k=512", "conv": "conv:h=56,w=56,cin=64,cout=64,kernel=3,pad=1"}


class _OneLiner:
    def __init__(self, kind: str, text: str, given: Mapping[str, Any], seed: int) -> None:
        self.kind, self.given, self.seed = kind, given, seed
        self.pairs = read_pairs(kind, text, _KEYS[kind], _CONV_ALIASES if kind == "conv" else {})
        self.graph = Graph(f"{kind}:{','.join(map('='.join, self.pairs.items()))}")
        self.dtype = as_dtype(self.pairs.get("dtype", DType.FLOAT32))
        self.weight_type = as_dtype(self.pairs.get("weights", self.dtype))
        expect(self.dtype is not DType.BOOL, f"{kind} cannot multiply the dtype 'bool'")
        expect(
            self.dtype.accumulator is self.weight_type.accumulator and self.weight_type is not DType.BOOL,
            f"{kind} cannot multiply {self.dtype} by {self.weight_type} as they are; "
            "for weights with scales, use --precision weights=...",
        )

    def text(self, key: str, default: Any = None) -> str:
        value = self.pairs.get(key, default)
        expect(value is not None, f"{self.kind} needs {key}, as in {_EXAMPLES[self.kind]}")
        return str(value)

    def number(self, key: str, default: int | None = None) -> int:
        return whole_number(f"{self.kind}: {key}", self.text(key, default))

    def plane(self, key: str, default: int | None = None, least: int = 1) -> list[int]:
        """A number for rows and one for columns, from `3` or `3x5`."""
        rows, cross, columns = self.text(key, default).partition("x")
        return [whole_number(f"{self.kind}: {key}", part.strip(), least) for part in (rows, columns if cross else rows)]

    def weight(self, name: str, shape: Sequence[int], fan_in: int) -> Tensor:
        """A constant, unless its value is given."""
        if name in self.given:
            return self.graph.input(name, shape, self.weight_type)
        return Weights(self.seed).matrix(name, shape, fan_in, self.weight_type)

    def gemm(self) -> tuple[str, Tensor]:
        m, n, k = (self.number(key) for key in "mnk")
        batch = (self.number("batch"),) if "batch" in self.pairs else ()
        return "c", ops.matmul(self.graph.input("a", (*batch, m, k), self.dtype), self.weight("b", (*batch, k, n), k))

    def conv(self) -> tuple[str, Tensor]:
        height, channels, filters = self.number("h"), self.number("cin"), self.number("cout")
        groups, kernel, layout = self.number("groups", 1), self.plane("kernel"), self.text("layout", "nchw")
        expect(layout in ("nchw", "nhwc"), f"conv: layout is nchw or nhwc, not {layout!r}")
        expect(channels % groups == filters % groups == 0, f"conv: groups={groups} must divide both cin and cout")
        extents = {"n": self.number("batch", 1), "c": channels, "h": height, "w": self.number("w", height)}
        x = self.graph.input("x", [extents[letter] for letter in layout], self.dtype)
        shape = (filters, channels // groups, *kernel)
        y = ops.conv(
            x.transpose([layout.index(letter) for letter in "nchw"]),
            self.weight("w", shape, math.prod(shape[1:])),
            stride=self.plane("stride", 1),
            padding="same" if self.pairs.get("pad") == "same" else self.plane("pad", 0, least=0),
            dilation=self.plane("dilation", 1),
            groups=groups,
        )
        return "y", y.transpose(["nchw".index(letter) for letter in layout])


def load_one_liner(kind: str, text: str, dims: Mapping[str, int], inputs: Mapping[str, Any], seed: int) -> Graph:
    expect_no_dims(kind, dims)
    line = _OneLiner(kind, text, inputs, seed)
    with origin(kind, kind):
        line.graph.output(*(line.gemm() if kind == "gemm" else line.conv()))
    largest = max(node.outputs[0].nbytes for node in line.graph.nodes())
    expect(largest <= MAX_MEMORY_BYTES, f"{line.graph.name} has a tensor of over {MAX_MEMORY_BYTES:,} bytes")
    if "sparsity" in line.pairs:
        return Pruner(parse_sparsity(line.pairs["sparsity"])).rewrite(line.graph)
    return line.graph
