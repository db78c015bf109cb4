"""Inputs of any size. The graphs are workloads of their own: `scaling_inputs.py:deep --dim nodes=N`."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np

import simaccel as sa

WIDTH = 16
TRACE = """simaccel_trace: 1
config: tiny
buffers:
  x: {{type: float32, shape: [{rows}, 8], input: true}}
  y: {{type: float32, shape: [{rows}, 8], output: true}}
  row: {{in: spad, type: float32, shape: [8]}}
program:
"""
ROUND = """  - {{id: load{name}, copy: "x[{i}]", to: row, wait: [{before}]}}
  - {{id: relu{name}, vector: "max(row, 0)", to: row, wait: [load{name}]}}
  - {{id: store{name}, copy: row, to: "y[{i}]", wait: [relu{name}]}}
"""


def weights(seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((WIDTH, WIDTH), np.float32) / WIDTH


def deep(nodes: int) -> sa.Graph:
    """Residual blocks, one after another."""
    graph = sa.Graph("deep")
    x = graph.input("x", (8, WIDTH))
    for block in range(nodes // 3 + 1):
        x = sa.ops.tanh(x @ weights(block) + x)
    graph.output("y", x)
    return graph


def wide(nodes: int) -> sa.Graph:
    """Branches side by side, whose results are all live at once."""
    graph = sa.Graph("wide")
    x = graph.input("x", (8, WIDTH))
    graph.output("y", sa.ops.concat([sa.ops.relu(x @ weights(branch)) for branch in range(nodes // 2 + 1)]))
    return graph


def elementwise(nodes: int) -> sa.Graph:
    """One chain, all of which could fuse."""
    graph = sa.Graph("elementwise")
    x = y = graph.input("x", (8, WIDTH))
    for _ in range(nodes // 2 + 1):
        y = sa.ops.tanh(y + x)
    graph.output("y", y)
    return graph


def tapped(nodes: int) -> sa.Graph:
    """A chain with an input and an output at every block."""
    graph = sa.Graph("tapped")
    x = graph.input("x", (8, WIDTH))
    for block in range(nodes // 3 + 1):
        x = sa.ops.tanh(x @ weights(block) + graph.input(f"x{block}", (8, WIDTH)))
        graph.output(f"y{block}", x)
    return graph


def looped(rounds: int) -> sa.Graph:
    graph = sa.Graph("looped")
    x, matrix = graph.input("x", (8, WIDTH)), weights(0)
    graph.output("y", sa.ops.repeat_loop(lambda state: sa.ops.tanh(state @ matrix + x), x, times=rounds))
    return graph


def deep_onnx(nodes: int, path: Path) -> None:
    import onnx
    from onnx import helper, numpy_helper

    blocks, steps = nodes // 3 + 1, []
    for n in range(blocks):
        steps += [
            helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"product{n}"], f"layer{n}"),
            helper.make_node("Add", [f"product{n}", f"x{n}"], [f"sum{n}"]),
            helper.make_node("Tanh", [f"sum{n}"], [f"x{n + 1}"]),
        ]
    first, last = ([helper.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, (8, WIDTH))] for n in (0, blocks))
    constants = [numpy_helper.from_array(weights(n), f"w{n}") for n in range(blocks)]
    graph = helper.make_graph(steps, "deep", first, last, constants)
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)]), path)


def pins(nodes: int, path: Path) -> None:
    """A mapping for every layer of `deep_onnx`."""
    path.write_text("layers:\n" + "".join(f"  layer{n}: {{tile: {{m: 4}}}}\n" for n in range(nodes // 3 + 1)))


def decoder(blocks: int, path: Path) -> None:
    sizes = {"n_layer": blocks, "n_embd": 32, "n_head": 2, "n_positions": 1024, "vocab_size": 64}
    path.write_text(json.dumps({"model_type": "gpt2", **sizes}))


def rolled_trace(commands: int, path: Path) -> None:
    rows, body = commands // 3 + 1, ROUND.format(name="", i="i", before="store").replace("  - ", "      - ")
    path.write_text(TRACE.format(rows=rows) + f"  - for: i\n    rounds: {rows}\n    do:\n{body}")


def flat_trace(commands: int, path: Path) -> None:
    """A line for every command."""
    rows = commands // 3 + 1
    rounds = (ROUND.format(name=i, i=i, before=f"store{i - 1}" if i else "") for i in range(rows))
    path.write_text(TRACE.format(rows=rows) + "".join(rounds))


def scattered_trace(commands: int, path: Path) -> None:
    """Every three commands have buffers and a layer of their own."""
    rows = range(commands // 3 + 1)
    kinds = {"x": "input: true", "y": "output: true", "row": "in: spad, address: 0"}
    buffers = (f"  {name}{i}: {{type: float32, shape: [8], {kind}}}\n" for i in rows for name, kind in kinds.items())
    rounds = (
        f"  - layer: part{i}\n"
        + ROUND.replace("row", "row{i}")
        .replace("[{i}]", "{i}")
        .format(name=i, i=i, before=f"store{i - 1}" if i else "")
        for i in rows
    )
    path.write_text(f"simaccel_trace: 1\nconfig: tiny\nbuffers:\n{''.join(buffers)}program:\n{''.join(rounds)}")


def layer_table(rows: int, path: Path) -> None:
    """No two rows are alike, so each is mapped."""
    path.write_text("Layer,M,N,K\n" + "".join(f"layer{n},{64 + n % 50},{64 + n // 50},64\n" for n in range(rows)))


def measurements(rows: int, path: Path) -> None:
    lines = (f'"gemm:m={32 + n},n=64,k=64",{2000 + 20 * n}\n' for n in range(rows + 3))
    path.write_text("workload,cycles\n" + "".join(lines))
