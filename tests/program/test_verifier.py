import random
import subprocess
import sys

import numpy as np
import pytest

from simaccel.errors import ProgramError
from simaccel.hardware import load_config
from simaccel.program import verify
from simaccel.program.builder import Builder
from simaccel.program.commands import Record, Step
from simaccel.program.views import apply
from tests.program.slow_verifier import is_sound

CHIP = {
    "clock": "1 GHz",
    "cores": 3,
    "dram": {"kind": "ideal"},
    "scratchpads": {
        "spad": {"size": "4 KiB"},
        "acc": {"size": "1 KiB", "holds": ["output"]},
        "l2": {"size": "4 KiB", "shared": True},
    },
    "matrix": {"rows": 4, "cols": 4},
    "vector": {"lanes": 4},
}


def start(derive=True):
    b = Builder("test", CHIP, derive_waits=derive)
    return b, b.input("x", (8, 8)), b.buffer("tile", "spad", (8, 8))


def fault(builder, record=None, **overrides):
    try:
        verify(builder.trace().program, load_config(CHIP, overrides=overrides), record)
    except ProgramError as error:
        return str(error)
    return "none"


def indices(*values):
    return Record(np.zeros(0, np.int64), np.array(values, np.int64))


def test_a_race_names_both_commands_their_lines_and_the_bytes():
    b, x, tile = start(derive=False)
    load = b.copy(x[2], tile[2], name="load", line=7)
    store = b.copy(tile[2, 1:4], b.output("y", (3,)), name="store", line=9)
    assert fault(b).startswith(
        "race: copy 'store' (line 9) reads bytes 68 to 79 of 'tile' (at 68 in spad), which copy 'load' (line 7) writes"
    )
    b.wait(store, on=load)
    assert fault(b) == "none"


@pytest.mark.parametrize(("distance", "sound"), [(1, True), (2, True), (3, False)])
def test_two_slots_allow_a_load_to_run_two_rounds_ahead(distance, sound):
    b, x, _ = start(derive=False)
    rows, y = b.buffer("rows", "spad", (8,), slots=2), b.output("y", (8, 8))
    with b.loop("i", 8) as i:
        load, store = b.copy(x[i], rows.by(i)), b.copy(rows.by(i), y[i])
    b.wait(store, on=load)
    b.wait(load, on=store, ago=(i, distance))
    assert fault(b) == "none" if sound else fault(b).startswith("race: run 3 of copy (test) writes bytes 0 to 31")


def test_an_engine_may_overwrite_and_accumulate_without_a_wait_but_not_read():
    b, x, tile = start(derive=False)
    sums, load = b.buffer("sums", "spad", (8, 8)), b.copy(x, tile)
    b.wait(b.matmul(tile, tile, sums), on=load)
    b.matmul(tile, tile, sums, accumulate=1)
    assert fault(b) == "none"
    b.matmul(sums, tile, b.buffer("more", "acc", (8, 8)))
    assert fault(b).startswith("race: matmul (test) reads bytes 0 to 255 of 'sums'")


def test_the_two_halves_of_a_byte_are_told_apart():
    b, _, _ = start(derive=False)
    nibbles = b.buffer("nibbles", "spad", (8,), "int4")
    b.fill(1, nibbles[0::2])
    b.fill(2, nibbles[1::2], store=True)
    assert fault(b) == "none"
    b.fill(3, nibbles[5:6])
    assert "bytes 2 to 2 of 'nibbles'" in fault(b)


@pytest.mark.parametrize("all_cores", [False, True])
def test_reading_what_another_core_wrote_needs_a_wait_on_all_cores(all_cores):
    b, x, tile = start(derive=False)
    shared = b.buffer("shared", "l2", (3, 8))
    mine = b.copy(x[b.core], shared[b.core], cores=range(3))
    b.wait(b.copy(shared, tile[:3], cores=range(3)), on=mine, all_cores=all_cores)
    assert fault(b) == "none" if all_cores else "on core 0 reads bytes 32 to 63 of 'shared'" in fault(b)


def test_unwritten_memory_and_outputs():
    b, x, tile = start()
    b.copy(x[:, :7], tile[:, :7])
    y = b.output("y", (8, 8))
    b.copy(tile[:, :7], y[:, :7])
    assert fault(b).startswith("output 'y' is not fully written: nothing writes bytes 28 to 31")
    b.copy(tile, y)
    assert fault(b).startswith("read of unwritten memory: copy (test) reads bytes 28 to 31 of 'tile'")


def test_recorded_indices_are_exact_and_unknown_ones_may_be_any():
    b, x, tile = start(derive=False)
    where, table = b.buffer("where", "spad", (2,), "int32"), b.buffer("table", "dram", (8, 8))
    b.fill(0, where)
    load = b.copy(x, tile)
    b.fill(0, table[5], store=False)
    b.wait(b.scatter(tile[:2], table, indices=where), on=load)
    assert fault(b, indices(4, 4)) == "none"
    assert "writes bytes 160 to 191 of 'table'" in fault(b, indices(4, 5))
    assert "whole table" in fault(b)
    assert "lacks valid indices" in fault(b, indices(4, 8))


def test_a_wait_on_a_later_command_is_a_deadlock_unless_a_loop_holds_both():
    b, _, tile = start(derive=False)
    with b.loop("i", 2):
        first, second = b.fill(0, tile[0]), b.fill(0, tile[1])
    b.wait(first, on=second)
    assert fault(b) == "none"
    b.wait(first, on=b.fill(0, tile[2], line=5))
    assert fault(b).startswith("deadlock: fill (test) waits for fill (line 5)")


def _outside_its_loop(b, x, tile):
    with b.loop("i", 2) as i:
        pass
    b.fill(0, tile[i])


def _past_the_end(b, x, tile):
    with b.loop("i", 9) as i:
        b.fill(0, tile[i])


def _bad_step(b, x, tile):
    b.vector(tile + 1, tile).expression = (Step("add", tile.dtype, (0, 1)),)


@pytest.mark.parametrize(
    ("write", "overrides", "message"),
    [
        (_past_the_end, {}, "out of bounds: fill (test) touches bytes 256 to 287 of 'tile', which has 256"),
        (lambda b, x, t: b.fill(0, b.buffer("big", "acc", (257,))), {}, "bytes 0 to 1027 of acc, which has 1024"),
        (lambda b, x, t: b.fill(0, b.buffer("lost", "sram", (1,))), {}, "lies in 'sram'"),
        (lambda b, x, t: b.vector(x + 1, t), {}, "computes on 'x' in dram"),
        (lambda b, x, t: b.matmul(b.buffer("a", "acc", (8, 8)), t, t), {}, "acc, which holds no input"),
        (lambda b, x, t: b.matmul(t, t, b.buffer("c", "acc", (8, 8), "int32")), {}, "are summed in float32"),
        (lambda b, x, t: b.matmul(t, t, b.buffer("c", "acc", (8, 8))), {"matrix.rates": {"int8": 1}}, "cannot run"),
        (lambda b, x, t: b.copy(x, b.buffer("n", "spad", (8, 8), "int32")), {}, "only a vector command converts"),
        (lambda b, x, t: b.fill(300, b.buffer("n", "spad", (1,), "int8")), {}, "300, which int8 does not hold"),
        (lambda b, x, t: b.fill(0, t, cores=range(4)), {}, "runs on cores 0 to 3"),
        (lambda b, x, t: b.copy(x[0], t), {"dma.stride_zero": False}, "stride of 0"),
        (lambda b, x, t: b.copy(x[:, :4], t[:, :4]), {"dma.dimensions": 1}, "has 2 dimensions"),
        (lambda b, x, t: b.copy(x, t), {"dma.dimensions": 1}, "none"),
        (lambda b, x, t: b.vector(apply("shl", t, 1), t), {}, "applies shl to float32"),
        (lambda b, x, t: b.vector(t.astype("int8"), t), {}, "computes int8 for a target of float32"),
        (lambda b, x, t: b.vector(t, b.buffer("s", "spad", (1,))), {}, "names no reduction"),
        (_bad_step, {}, "2 earlier steps"),
        (lambda b, x, t: b.custom("softmax", t, unit="magic", inputs=[t]), {}, "the unit 'magic'"),
        (lambda b, x, t: b.gather(x, t[:1], indices=t[0, :1]), {}, "int32 or int64 indices"),
        (_outside_its_loop, {}, "uses 'i' where it has no value"),
        (lambda b, x, t: (b.fill(0, t), b.copy(t[:7], t[1:])), {}, "which it also reads"),
        (lambda b, x, t: (b.fill(0, t), b.vector(t.T + 1, t)), {}, "which it also reads"),
        (lambda b, x, t: (b.fill(0, t), b.vector(t + 1, t)), {}, "none"),
        (lambda b, x, t: b.copy(x, t.at(0, [4, 1]), shape=(8, 8)), {}, "writes more than once"),
        (lambda b, x, t: (b.fill(0, t), b.matmul(t, t, b.buffer("c", "acc", (8, 8)), accumulate=1)), {}, "accumulates"),
    ],
)
def test_what_cannot_run(write, overrides, message):
    b, x, tile = start()
    write(b, x, tile)
    assert message in fault(b, **overrides)


def test_importing_the_package_loads_no_numba():
    code = "import sys, simaccel.program; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def random_program(seed):
    """Strided commands on aliased buffers, with their waits derived and then a few of them dropped."""
    draw, b = random.Random(seed), Builder("random", CHIP)
    dtype = draw.choice(["int4", "int8", "int32"])
    memories = ("spad", "spad", "spad", "l2", "dram")
    buffers = [b.buffer(f"b{i}", memory, (80,), dtype, slots=1) for i, memory in enumerate(memories)]
    buffers.append(b.buffer("alias", "spad", (80,), dtype, address=draw.randrange(0, 32, 4)))
    buffers.append(b.buffer("remote", "spad", (80,), dtype, core=1))
    for view in buffers:
        b.fill(0, view[: draw.choice([80] * 30 + [20])], cores=range(3 if view in buffers[:3] else 1))

    def part(view, index, spread):
        strides = draw.choice([(4, 1), (1, 4), (8, 2), (-4, 1), (5, -1)] * 4 + [(0, 1), (2, 1)])
        return view.at(12 + draw.randrange(4) + index * draw.randrange(3) + b.core * 16 * spread, strides)

    def commands(index):
        for _ in range(draw.randint(1, 4)):
            cores = draw.choice([range(1), range(1), range(1, 2), range(3)])
            fields = {"shape": (draw.randint(0, 3), draw.randint(1, 4)), "cores": cores}
            computes = draw.random() < 0.3
            source, target = draw.sample(buffers[:3] if computes else buffers, 2)
            source, target = part(source, index, draw.random() < 0.5), part(target, index, True)
            if computes:
                target = target if all(target.strides) else buffers[0].at(0, (4, 1))
                b.vector(source + target, target, **fields)
            else:
                b.copy(source, target, store=draw.random() < 0.5, **fields)

    for _ in range(2):
        commands(0)
        with b.loop("i", draw.randint(1, 4)) as i:
            commands(i)
    program = b.trace().program
    for command in program.commands()[len(buffers) :]:
        command.waits = [wait for wait in command.waits if draw.random() > 0.08]
    return program


def test_it_agrees_with_brute_force_on_random_programs():
    hw, verdicts = load_config(CHIP), []
    for seed in range(200):
        program = random_program(seed)
        verdicts.append(is_sound(program, hw))
        if verdicts[-1]:
            verify(program, hw)
        else:
            with pytest.raises(ProgramError, match=r"race|unwritten"):
                verify(program, hw)
    assert 40 < sum(verdicts) < 160


@pytest.mark.parametrize("forgotten", [None, 0, 1, 2])
def test_no_reader_is_lost_among_many(forgotten):
    b, _, _ = start(derive=False)
    shared, own = b.buffer("shared", "l2", (900,), "int8"), b.buffer("own", "spad", (900,), "int8")
    first = b.fill(0, shared)
    with b.loop("i", 800) as i:
        reads = [b.copy(shared[i : i + 100], own[:100], cores=range(core, core + 1)) for core in range(3)]
    last = b.fill(1, shared[90:91], store=True)
    for core, read in enumerate(reads):
        b.wait(read, on=first, all_cores=True)
        if core != forgotten:
            b.wait(last, on=read, all_cores=True)
    assert fault(b) == "none" if forgotten is None else f"run 91 of copy (test) on core {forgotten} reads" in fault(b)
