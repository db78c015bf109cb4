import os
import subprocess
import sys

import numpy as np
import pytest

from simaccel.dtypes import DType
from simaccel.errors import ProgramError, WorkloadError
from simaccel.functional import check_fits, execute
from simaccel.hardware import load_config
from simaccel.program.commands import (
    DRAM,
    Access,
    Branch,
    Buffer,
    Copy,
    Fill,
    Gather,
    Label,
    Loop,
    Matmul,
    Program,
    Read,
)
from simaccel.program.expr import CORE, Variable

F32 = DType.FLOAT32


def row(buffer, offset=0):
    return Access(buffer, offset, (1,))


@pytest.mark.parametrize("memory", [DRAM, "spad"])
def test_unwritten_memory_is_poisoned(bench, memory):
    target = bench.whole(np.zeros(4, np.float32))
    bench.run(Copy(shape=(4,), source=row(Buffer("unwritten", memory, 64, F32, (4,))), target=target))
    assert np.isnan(bench.result(target)).all()


@pytest.mark.parametrize("written", [None, "itself", "an alias"])
@pytest.mark.parametrize(
    "given", [np.float32([1, 2, 3, 4]), np.float32([4, 3, 2, 1])[::-1], np.arange(1, 5, dtype=">f4")]
)
def test_the_callers_arrays_are_never_written_or_returned(hw, given, written):
    x, alias, y = (Buffer(name, DRAM, address, F32, (4,)) for name, address in (("x", 0), ("alias", 0), ("y", 16)))
    fills = [Fill(shape=(1,), target=row(x if written == "itself" else alias), value=9)] * bool(written)
    program = Program("test", [*fills, Copy(shape=(3,), source=row(x), target=row(y))], {"x": x}, {"y": y})
    first, second = (execute(program, hw, {"x": given}).outputs["y"] for _ in range(2))
    np.testing.assert_array_equal(first, [9 if written else 1, 2, 3, np.nan])
    assert given.tolist() == [1, 2, 3, 4]
    assert not np.shares_memory(first, second)


def test_buffers_at_one_address_share_their_bytes(bench):
    words, nibbles = Buffer("words", "spad", 0, DType.UINT16, (1,)), Buffer("nibbles", "spad", 0, DType.UINT4, (4,))
    target = bench.whole(bench.values("uint4", 4))
    bench.run(Fill(shape=(1,), target=row(words), value=0x4321), Copy(shape=(4,), source=row(nibbles), target=target))
    assert bench.result(target).astype(int).tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("memory", "core", "expected"), [("spad", None, [0, 1, 2]), ("spad", 1, [2, 2, 2]), ("level", None, [2, 2, 2])]
)
def test_each_core_has_its_own_scratchpad_unless_it_is_shared(bench, memory, core, expected):
    bench.hw = load_config("edge", {"cores": 3, "scratchpads.level": {"size": "1 KiB", "shared": True}})
    source, target = bench.buffer(np.arange(3, dtype=np.float32)), bench.buffer(np.zeros(3, np.float32))
    tile = row(Buffer("tile", memory, 0, F32, (1,), core=core))
    bench.run(
        Copy(shape=(1,), cores=range(3), source=row(source, CORE.value), target=tile),
        Copy(shape=(1,), cores=range(3), source=tile, target=row(target, CORE.value)),
    )
    assert bench.result(row(target)).tolist() == expected


def test_a_buffer_must_end_inside_its_memory(bench):
    size = bench.hw.scratchpads["acc"].size
    bench.run(Fill(shape=(1,), target=row(Buffer("last", "acc", size - 4, F32, (1,))), value=0))
    with pytest.raises(ProgramError, match=f"'over' takes bytes {size - 4:,} to {size + 4:,} of acc"):
        bench.run(Fill(shape=(1,), target=row(Buffer("over", "acc", size - 4, F32, (1,), depth=2)), value=0))


def test_a_run_too_large_for_the_host_is_refused_before_any_weight_is_read():
    hw = load_config("edge", {"dram": {"kind": "ideal"}})
    weights = Buffer("weights", DRAM, 0, F32, (2**50,), data=pytest.fail)
    program = Program("huge", outputs={"weights": weights})
    for attempt in (lambda: check_fits(program, hw), lambda: execute(program, hw, {})):
        with pytest.raises(WorkloadError, match=r"values of huge need .* GiB"):
            attempt()


@pytest.mark.parametrize("dtype", DType)
def test_constants_reach_labels_unchanged(hw, dtype):
    codes = np.random.default_rng(0).integers(0, 2 if dtype is DType.BOOL else 2 ** min(dtype.bits, 8), (3, 5))
    values = codes.astype(f"u{dtype.bytes(1)}").view(dtype.numpy)
    constant = Buffer("constant", DRAM, 3, dtype, (3, 5), data=lambda: values)
    seen = []
    label = Label("turned", (5, 3), Access(constant, 4, (-1, 5)))
    execute(Program("labelled", [label]), hw, {}, on_label=lambda *pair: seen.append(pair))
    assert [(key, array.dtype, array.tobytes()) for key, array in seen] == [
        (label, dtype.numpy, values.T[::-1].tobytes())
    ]


@pytest.mark.parametrize("inputs", [{}, {"x": np.zeros(4)}, {"x": np.zeros(5, np.float32)}])
def test_an_input_must_be_given_as_its_buffer_takes_it(hw, inputs):
    with pytest.raises(WorkloadError, match="'x'"):
        execute(Program("p", inputs={"x": Buffer("x", DRAM, 0, F32, (4,))}), hw, inputs)


def test_reads_steer_loops_and_branches_and_are_recorded(bench):
    data, marks = bench.buffer(np.int8([0, -3, 0, 5, 0])), bench.buffer(np.zeros(5, np.float32))
    index, value = Variable("i", 0, 4), Variable("value")
    mark = Branch(-value.value, [Fill(shape=(1,), target=row(marks, index.value), value=1)])
    bench.run(Loop(index, 5, [Read(source=Access(data, index.value, ()), scalar=value), mark], until=value.value))
    assert bench.execution.record.scalars.tolist() == [0, -3, 0, 5]
    assert bench.result(row(marks)).tolist() == [0, 1, 0, 0, 0]


def test_a_failed_requirement_refuses_the_run(bench):
    flags = bench.buffer(np.array([True, False]))
    checks = [Read(source=Access(flags, i, ()), scalar=Variable("ok"), require=f"check {i} failed") for i in range(2)]
    with pytest.raises(WorkloadError, match="check 1 failed"):
        bench.run(*checks)


def test_an_empty_run_does_nothing(bench):
    target, indices = bench.whole(np.ones((2, 2), np.float32)), bench.whole(np.full((2, 2), 99, np.int32))
    bench.run(
        Matmul(shape=(2, 0), a=target, b=target, target=target._replace(strides=(1, 0))),
        Gather(shape=(2, 0), source=target, indices=indices._replace(strides=(1, 0)), target=target, step=0, limit=1),
    )
    assert bench.result(target).all()
    assert not len(bench.execution.record.indices)


def test_a_tile_larger_than_the_first_workspace(bench):
    x, w = bench.values("bfloat16", (2, 900)), bench.values("bfloat16", (900, 700))
    a, b = Access(bench.buffer(x), 0, (900, 0, 1)), Access(bench.buffer(w), 0, (0, 1, 700))
    target = Access(bench.buffer(np.ones((2, 700), np.float32)), 0, (700, 1, 0))
    bench.run(Matmul(shape=(2, 700, 900), a=a, b=b, target=target, accumulate=1))
    np.testing.assert_array_equal(bench.result(target), x.astype(int) @ w.astype(int) + 1)


KERNEL = """
from simaccel.compiling import on_compile
from simaccel.jit import kernel

@kernel
def answer():
    return {}

events = []
with on_compile(events.append):
    print(answer(), events)
"""


def test_a_kernel_compiles_once_for_each_version_of_its_source(tmp_path):
    def run(value, cache):
        (tmp_path / "script.py").write_text(KERNEL.format(value))
        environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "TMPDIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, tmp_path / "script.py"], env=environment, text=True).strip()

    assert run(1, tmp_path / "cache") == "1 [True, False]"
    assert run(1, tmp_path / "cache") == "1 []"
    assert run(2, tmp_path / "cache") == "2 [True, False]"
    assert run(2, tmp_path / "script.py" / "unwritable") == "2 [True, False]"


CALLER = """
import sys
import numpy as np
from simaccel.jit import kernel

@kernel(_nrt=False)
def twice(x):
    return 2 * x

@kernel
def doubled_range(count):
    return np.array([twice(i) for i in range(count)])

print(twice(4), doubled_range(3).tolist() if sys.argv[1:] else "")
"""


def test_a_cached_kernel_can_be_compiled_into_another_that_allocates(tmp_path):
    (tmp_path / "script.py").write_text(CALLER)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    printed = [
        subprocess.check_output([sys.executable, tmp_path / "script.py", *arguments], env=environment, text=True)
        for arguments in ((), ("compiles the caller",), ("loads both",))
    ]
    assert [line.strip() for line in printed] == ["8", "8 [0, 2, 4]", "8 [0, 2, 4]"]
