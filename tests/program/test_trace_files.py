import random
import re

import numpy as np
import pytest

from simaccel.errors import ProgramError, SimaccelError, WorkloadError
from simaccel.functional import execute
from simaccel.hardware import load_config
from simaccel.program import verify
from simaccel.program.builder import Builder
from simaccel.program.legality import check_commands
from simaccel.program.trace import read_trace, write_trace
from simaccel.program.views import POSITION, apply
from simaccel.timing import time_program
from tests.support import ROOT

TRACES = sorted((ROOT / "traces").glob("*.yaml"))
SMALL = """simaccel_trace: 1
config: tiny
buffers:
  x: {type: int32, shape: [4], input: true, values: [1, 2, 3, 4]}
  y: {type: int32, shape: [4], output: true, expect: [2, 4, 6, 8]}
  tile: {in: spad, type: int32, shape: [4]}
program:
  - {id: load, copy: x, to: tile}
  - {id: double, vector: tile * 2, to: tile, wait: [load]}
  - {copy: tile, to: y, wait: [double]}
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "t.yaml").write_bytes(text.encode())
        return read_trace(tmp_path / "t.yaml")

    return read


def run(trace):
    hw = load_config(trace.config)
    check_commands(trace.program, hw)
    execution = execute(trace.program, hw, trace.inputs)
    verify(trace.program, hw, execution.record)
    return execution.outputs, time_program(trace.program, hw, execution.record).cycles


def passes(trace):
    verdicts = trace.compare(run(trace)[0])
    return bool(verdicts) and all(passed for passed, _ in verdicts.values())


@pytest.mark.parametrize("path", TRACES, ids=lambda path: path.stem)
def test_shipped_traces_give_what_they_expect_also_when_written_again(path, tmp_path):
    trace = read_trace(path)
    verify(trace.program, load_config(trace.config))
    write_trace(trace, tmp_path / "again.yaml")
    again = read_trace(tmp_path / "again.yaml")
    assert passes(trace) and passes(again)
    assert run(again)[1] == run(trace)[1]


def test_the_traces_teach_what_they_say():
    traces = {path.stem: read_trace(path) for path in TRACES}
    assert run(traces["gemm_double_buffered"])[1] < 0.8 * run(traces["gemm_serial"])[1]
    newton = traces["early_exit"]
    assert run(newton)[1] < time_program(newton.program, load_config(newton.config)).cycles / 2


def test_a_wrong_expectation_fails_and_a_fault_names_its_lines(read):
    assert passes(read("\ufeff" + SMALL.replace("\n", "\r\n")))
    trace = read(SMALL.replace("6, 8", "6, 10"))
    assert trace.compare(run(trace)[0]) == {"y": (False, 0.2)}
    with pytest.raises(ProgramError, match=r"race: copy \(line 10\) reads .* vector 'double' \(line 9\) writes"):
        run(read(SMALL.replace("[double]", "[load]")))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("trace: 1", "trace: 2", "line 1: .*version 1, not 2"),
        ("simaccel_trace: 1", "clock: 1 GHz", "is not a trace"),
        ("wait: [load]", "waits: [load]", "line 9: unknown key 'waits'; did you mean 'wait'"),
        ("tile * 2", "tiel * 2", "line 9: 'tiel' is no buffer.*did you mean 'tile'"),
        ("tile * 2", "max(tile, 2)", "line 9: .*put quotes around"),
        ("tile * 2", "\"__import__('os').getpid()\"", "line 9: cannot make sense"),
        ("tile * 2", "tile.buffer", "line 9: cannot make sense"),
        ("copy: x,", "copy: 'x[:3]',", r"line 8: x\[3\] does not fit the shape \[4\]"),
        ("[1, 2, 3, 4]", "[1, 2, 3]", r"line 4: the values of 'x' are not int32\[4\]"),
        ("[1, 2, 3, 4]", "[1, 2, 3, 4.5]", "line 4: the values"),
        (", values: [1, 2, 3, 4]", "", "input 'x' needs its values"),
        ("config: tiny", "data: ../secret.npz", "line 2: .*own folder"),
        ("id: double", "id: load", "line 9: the id 'load' is taken by line 8"),
        ("[load]", "[load@k-1]", "line 9: there is no loop 'k'"),
        ("program:", "program:\n  - {for: i, rounds: 1000000000000, do: []}", "unroll to more than"),
    ],
)
def test_malformed_traces_are_refused_by_line(read, old, new, message):
    with pytest.raises(WorkloadError, match=message):
        read(SMALL.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("[load]", "[lod]", "line 9: deadlock: .*did you mean 'load'"), ("copy: x,", "copy: 'x[1:5]',", "out of bounds")],
)
def test_some_faults_show_while_reading(read, old, new, message):
    with pytest.raises(ProgramError, match=message):
        read(SMALL.replace(old, new))


def test_lines_that_are_spelt_alike_keep_what_is_their_own(read):
    adding = "{vector: 'tile + int32(position.at(i, [0]))', to: tile, shape: [4]"
    body = f"""  - {{id: load, copy: x, to: tile}}
  - {{for: i, rounds: 2, do: [{adding}, id: a, wait: [load, a]}}]}}
  - layer: second
  - for: i
    rounds: 3
    do:
      - {adding}, id: b, wait: [a, c]}}
      - layer: third
      - {adding}, id: c, wait: [b]}}
  - {{copy: tile, to: y, wait: [c]}}
"""
    trace = read(SMALL[: SMALL.index("  - ")] + body)
    assert run(trace)[0]["y"].tolist() == [x + (0 + 1) + 2 * (0 + 1 + 2) for x in (1, 2, 3, 4)]
    own = [(c.name, c.line, c.layer.name, [wait.on.name for wait in c.waits]) for c in trace.program.commands()[2:4]]
    assert own == [("b", 14, "second", ["a", "c"]), ("c", 16, "third", ["b"])]
    with pytest.raises(WorkloadError, match="line 17: 'i' is no buffer"):
        read(SMALL[: SMALL.index("  - ")] + body.replace("{copy: tile, to: y", adding))


def test_one_very_wide_command_among_many_is_refused(read):
    wide = f"  - {{vector: x0, to: tile, inputs: [{'tile, ' * 8000}]}}\n"
    with pytest.raises(WorkloadError, match=r"4,004 commands times the 8,001 operands of vector \(line 11\)"):
        run(read(SMALL + wide + "  - {fill: 0, to: tile}\n" * 4000))


def test_an_aliased_block_may_be_used_twice(read):
    doubling = "  - {for: i, rounds: 1, do: &d [{vector: tile * 2, to: tile, wait: load}]}\n"
    trace = read(SMALL[: SMALL.index("  - {id: double")] + doubling + "  - {for: i, rounds: 1, do: *d}")
    assert [command.kind for command in trace.program.commands()] == ["copy", "vector", "vector"]


@pytest.mark.parametrize("stored", [np.array([{}] * 4), np.zeros(5, np.int32), np.zeros(4, np.float32), None])
def test_the_data_file_is_read_late_and_must_match(read, tmp_path, stored):
    if stored is not None:
        np.savez(tmp_path / "t.npz", x=stored)
    trace = read(SMALL.replace("[1, 2, 3, 4]", "stored") + "data: t.npz")
    with pytest.raises(WorkloadError, match=r"cannot read 'x' from .*t\.npz"):
        trace.inputs  # noqa: B018


def test_the_builder_derives_waits_and_its_programs_survive_a_file(tmp_path):
    draw = np.random.default_rng(0)
    x, w = draw.integers(-8, 8, (10, 6)), draw.integers(-8, 8, (5, 6))
    sums = np.maximum(x @ w.T, 0) + np.arange(5)
    table = np.zeros((3, 5), int)
    np.add.at(table, np.arange(10) % 3, sums * np.where(np.arange(10) < 4, 1, -1)[:, None])
    b = Builder("odd: name", "tiny")
    source, target = b.input("in/x", x.shape, "int4", x), b.output("1e5", (3, 5), "int32", table)
    weights, rows = b.buffer("for", "spad", w.shape, "int8"), b.buffer("core", "spad", (2, 6), "int4", slots=2)
    acc, where = b.buffer("acc", "spad", (2, 5), "int32"), b.buffer("acc", "spad", (2,), "int64")
    b.copy(b.constant("w", w.astype(np.int8)), weights)
    b.fill(0, target)
    with b.loop("i", 5) as i:
        b.copy(source[2 * i : 2 * i + 2], rows.by(i))
        b.matmul(rows.by(i), weights.T, acc)
        shifted = apply("max", acc, 0) + POSITION.at(0, (0, 1)).astype("int32")
        with b.when(2 - i):
            b.vector(shifted, acc, shape=(2, 5))
        with b.otherwise():
            b.vector(shifted - shifted * 2, acc, shape=(2, 5))
        b.vector(apply("mod", POSITION.at(2 * i, (1,)), 3), where, shape=(2,))
        b.scatter(acc, target, indices=where, combine="add")
    write_trace(b.trace(), tmp_path / "t.yaml")
    again = read_trace(tmp_path / "t.yaml")
    assert passes(b.trace()) and passes(again)
    assert (again.program.name, list(again.inputs), list(again.expected)) == ("odd: name", ["in/x"], ["1e5"])


@pytest.mark.parametrize("text", ["no", "null", "1e5", "0x1", "e1", "a: b, c", "it's [1])", "two\nlines", "µ # 1"])
def test_any_text_survives_a_file(tmp_path, text):
    b = Builder("text", "tiny")
    b.read(b.input("flag", (), "int32"), require=text, name="null")
    write_trace(b.trace(), tmp_path / "t.yaml")
    (command,) = read_trace(tmp_path / "t.yaml").program.commands()
    assert (command.name, command.require) == ("null", text)


NOISE = ["0", "-1", "1", "7", "2.5", "9" * 20, "4294967296", "nan", "null", "true", "[]", "{}", "[[1]]", "''"]
NOISE += ["x", "core", "i", "int4", "bool", "float16", "dram", "a.T"]


def damaged(text, draw):
    words = re.split(r"([\w.]+)", re.sub(r"#.*\n", "\n", text))
    for _ in range(draw.randint(1, 2)):
        words[draw.randrange(1, len(words), 2)] = draw.choice(NOISE if draw.random() < 0.6 else words[1::2])
    return "".join(words)


def test_no_damage_gives_a_traceback_or_reaches_a_kernel(read):
    draw, survived = random.Random(0), 0
    texts = [path.read_text() for path in TRACES if "serial" not in path.name]
    for _ in range(400):
        try:
            trace = read(damaged(draw.choice(texts), draw))
            trace.config = trace.config or "tiny"
            if trace.inputs.keys() == trace.program.inputs.keys():
                run(trace)
                survived += 1
        except SimaccelError:
            pass
    assert 0 < survived < 400
