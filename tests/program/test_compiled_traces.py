"""Compiled programs: they survive a trace file, and the verifier misses no wait that they need."""

import json

import numpy as np
import pytest

import simaccel as sa
from simaccel.cli import invoke
from simaccel.errors import ProgramError
from simaccel.frontends import sample_inputs
from simaccel.functional import execute
from simaccel.lowering import lower
from simaccel.program import verify
from simaccel.program.trace import write_trace
from tests.program.slow_verifier import is_sound


def lookup():
    graph, draw = sa.Graph("lookup"), np.random.default_rng(0)
    rows = sa.ops.gather(draw.standard_normal((7, 12), np.float32), graph.input("ids", (9,), "int64"))
    graph.output("y", sa.ops.softmax(rows @ draw.standard_normal((12, 20), np.float32)))
    return graph


def halving():
    graph = sa.Graph("halving")
    x = graph.input("x", (3, 5))
    graph.output("y", sa.ops.repeat_loop(lambda s: s * 0.5, x * x, times=9, until=lambda s: sa.ops.reduce_max(s) < 0.5))
    return graph


def ragged():
    graph = sa.Graph("ragged")
    padded, lengths = sa.ops.add_padding(graph.input("data", (9, 2)), graph.input("lengths", (3,), "int32"))
    graph.output("padded", padded)
    graph.output("padded lengths", lengths)
    return graph


SMALL = {"scratchpads.spad.size": "1 KiB"}
CASES = {
    "gemm": (lambda: "gemm:m=21,n=18,k=19", SMALL, None),
    "conv": (lambda: "conv:h=7,w=6,cin=3,cout=5,kernel=3,pad=1", SMALL, None),
    "cores": (lambda: "gemm:m=21,n=18,k=19", {**SMALL, "cores": 3, "interconnect.multicast": True}, None),
    "sparse": (lambda: "gemm:m=9,n=8,k=32,dtype=int8,sparsity=2:4", {"matrix.sparsity": ["2:4"]}, None),
    "narrow": (lookup, SMALL, "weights=int4,activations=bf16"),
    "lookup": (lookup, SMALL, None),
    "halving": (halving, {}, None),
    "ragged": (ragged, {}, None),
}


@pytest.mark.parametrize("name", CASES)
def test_a_lowered_trace_gives_the_same_cycles_layers_and_values(name, tmp_path):
    build, overrides, precision = CASES[name]
    hw, path = sa.load_config("tiny", overrides), tmp_path / "t.yaml"
    write_trace(lower(build(), hw, precision=precision), path)
    for inputs in (None, {}):
        direct, traced = sa.simulate(build(), hw, inputs=inputs, precision=precision), sa.simulate(path, inputs=inputs)
        assert traced.cycles == direct.cycles
        assert traced.to_dict()["layers"] == direct.to_dict()["layers"]
    assert {k: v.tobytes() for k, v in traced.outputs.items()} == {k: v.tobytes() for k, v in direct.outputs.items()}


@pytest.mark.parametrize("name", ["gemm", "conv", "cores", "lookup", "halving"])
def test_removing_a_wait_is_caught_exactly_when_brute_force_needs_it(name):
    build, overrides, _ = CASES[name]
    hw, graph = sa.load_config("tiny", overrides), sa.load_workload(build())
    program = lower(graph, hw).program
    record, needed = execute(program, hw, sample_inputs(graph)).record, 0
    for command in program.commands():
        waits = command.waits
        for wait in waits:
            command.waits = [other for other in waits if other is not wait]
            if is_sound(program, hw, record):
                verify(program, hw, record)
            else:
                needed += 1
                with pytest.raises(ProgramError, match="race"):
                    verify(program, hw, record)
        command.waits = waits
    assert needed >= 3


def test_lower_with_check_holds_edits_to_the_checked_outputs(tmp_path, capsys):
    path = tmp_path / "gemm.yaml"
    assert invoke(["lower", "gemm:m=40,n=40,k=200", "-c", "tiny", "--check", "-o", str(path)]) == 0
    capsys.readouterr()
    assert invoke(["run", str(path), "--check", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["check"]["reference"] == "trace"
    text = path.read_text()
    path.write_text(text.replace(", accumulate: ", ", accumulate: -9999 + "))
    assert invoke(["run", str(path), "--check"]) == 1
    assert "differs from what the trace expects" in capsys.readouterr().err
    path.write_text(text[: text.rindex(", wait: ")] + "}\n")
    assert invoke(["run", str(path)]) == 1
    assert "race" in capsys.readouterr().err
