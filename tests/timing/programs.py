"""Small machines and programs, built by hand."""

import math

from simaccel.dtypes import DType
from simaccel.hardware import load_config
from simaccel.program.commands import DRAM, Access, Buffer, Copy, Layer, Loop, Matmul, Program, Step, Vector, Wait
from simaccel.program.expr import Variable, minimum
from simaccel.program.waits import derive_waits
from simaccel.timing import time_program

BARE = {
    "clock": "1 GHz",
    "dram": {"kind": "ideal"},
    "scratchpads": {"spad": {"size": "1 MiB"}},
    "matrix": {"rows": 4, "cols": 4},
    "vector": {"lanes": 4},
}


def machine(**sections):
    """Only what is given limits it."""
    return load_config(BARE | sections)


def pipe(bytes_a_cycle, latency=0, **keys):
    return {"kind": "fixed", "bandwidth": f"{bytes_a_cycle} B/cycle", "latency": f"{latency} cycles", **keys}


def spad(**keys):
    return {"spad": {"size": "1 MiB", **keys}}


def at(memory, *strides, offset=0, dtype=DType.INT8, core=None):
    return Access(Buffer(memory, memory, 0, dtype, (2**18,), core=core), offset, strides)


def after(*commands):
    return [Wait(command) for command in commands]


def move(size, source, target, *, rows=1, pitch=0, offset=0, **keys):
    """`rows` runs of `size` bytes, which are `pitch` apart in the source."""
    return Copy(shape=(rows, size), source=at(source, pitch, 1, offset=offset), target=at(target, size, 1), **keys)


def load(size, **keys):
    return move(size, DRAM, "spad", **keys)


def store(size, **keys):
    return move(size, "spad", DRAM, **keys)


def matmul(m, n, k, dtype=DType.INT8, **keys):
    a, b = at("spad", k, 0, 1, dtype=dtype), at("spad", 0, 1, n, dtype=dtype)
    return Matmul(shape=(m, n, k), a=a, b=b, target=at("spad", n, 1, 0, dtype=dtype.accumulator), **keys)


def vector(elements, *operations, stride=1, **keys):
    kind = DType.FLOAT32
    steps = (Step("input", kind), *(Step(name, kind, (number,)) for number, name in enumerate(operations)))
    source, target = at("spad", stride, dtype=kind), at("spad", 0 if "reduce" in keys else 1, dtype=kind)
    return Vector(shape=(elements,), inputs=(source,), expression=steps, target=target, **keys)


def run(hw, *items, **options):
    return time_program(Program("test", list(items)), hw, **options)


def causes(timing):
    return {cause: cycles for cause, cycles in timing.causes.items() if cycles}


def tiled_gemm(m, n, k, tile, depth=2):
    """An int8 product in square tiles, with `depth` buffers for each operand."""
    buffers = []
    for memory, slots, shapes in ((DRAM, 1, [(m, k), (k, n), (m, n)]), ("spad", depth, [(tile, tile)] * 3)):
        address = 0
        for name, shape, dtype in zip("abc", shapes, (DType.INT8, DType.INT8, DType.INT32)):
            buffers.append(Buffer(name, memory, address, dtype, shape, slots))
            address = buffers[-1].end
    a, b, c, a_tile, b_tile, c_tile = buffers

    def loop(name, size):
        rounds = math.ceil(size / tile)
        index = Variable(name, 0, rounds - 1)
        return Loop(index, rounds), index.value * tile, minimum(tile, size - index.value * tile)

    (rows, i, height), (columns, j, width), (sums, s, length) = loop("i", m), loop("j", n), loop("s", k)
    layer = Layer("gemm", "matmul")

    def copy(shape, source, target):
        return Copy(shape=shape, source=source, target=target, layer=layer)

    sums.body = [
        copy((height, length), Access(a, i * k + s, (k, 1)), Access(a_tile, 0, (tile, 1), sums)),
        copy((length, width), Access(b, s * n + j, (n, 1)), Access(b_tile, 0, (tile, 1), sums)),
        Matmul(
            shape=(height, width, length),
            a=Access(a_tile, 0, (tile, 0, 1), sums),
            b=Access(b_tile, 0, (0, 1, tile), sums),
            target=Access(c_tile, 0, (tile, 1, 0), columns),
            accumulate=s,
            layer=layer,
        ),
    ]
    columns.body = [sums, copy((height, width), Access(c_tile, 0, (tile, 1), columns), Access(c, i * n + j, (n, 1)))]
    rows.body = [columns]
    program = Program("gemm", [rows], {"a": a, "b": b}, {"c": c})
    derive_waits(program)
    return program
