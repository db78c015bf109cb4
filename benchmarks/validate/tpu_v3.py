"""Operators and networks, through the compiler, against cycles measured on one core of a TPU v3."""

from __future__ import annotations

import functools

from benchmarks.validate.cases import Case
from simaccel import ops
from simaccel.compiler import compile_graph
from simaccel.frontends import load_workload
from simaccel.frontends.models.layers import layer_norm
from simaccel.frontends.models.transformers import bert_block
from simaccel.frontends.weights import Weights
from simaccel.graph import Graph, origin
from simaccel.hardware import Hardware, load_config
from simaccel.timing import time_program

MEASURED, PART = "cycles", "op"
PRESET, LAYER, FOLDS = "tpu_v3", ("op", "shape"), 100  # each case is held out alone
START = {  # what benchmarks.refit fits
    "software.launch": "1000 cycles",
    "software.narrow_penalty": 1.5,
    "matrix.rates.float32": 1,
    "+".join(f"vector.rates.{family}" for family in ("alu", "reduce", "divide", "special")): 2,
}


def _operator(op: str, sizes: list[int]) -> Graph:
    graph = Graph(op)
    if op == "bert_block":
        result = bert_block(Weights(0), op, graph.input("x", (1, *sizes[:2])), heads=sizes[2])
    elif op == "layernorm":
        result = layer_norm(Weights(0), op, graph.input("x", sizes))
    elif op == "softmax":
        with origin(op, op):
            result = ops.softmax(graph.input("x", sizes))
    elif op == "attention":
        with origin(op, op):
            result = ops.attention(*(graph.input(name, sizes) for name in "qkv"))
    else:
        raise ValueError(f"the op {op!r} is not known")
    graph.output("y", result)
    return graph


@functools.cache
def _graph(op: str, shape: str) -> Graph:
    sizes = [int(size) for size in shape.split("x")]
    if op == "gemm":
        return load_workload("gemm:m={},k={},n={}".format(*sizes))
    if op == "conv":
        return load_workload(
            "conv:batch={},h={},w={},cin={},cout={},kernel={},stride={},pad={},layout=nhwc".format(*sizes)
        )
    if op.startswith("resnet"):
        return load_workload(op, dims={"batch": sizes[0], "size": sizes[2]})
    return _operator(op, sizes)


def is_quick(case: Case) -> bool:
    return True


def predict(case: Case, hardware: Hardware | None = None) -> int:
    hardware = hardware or load_config(PRESET)
    return time_program(compile_graph(_graph(case["op"], case["shape"]), hardware), hardware).cycles
