"""Compiled programs with one fault put in: the check must name the layer that has it."""

import numpy as np
import pytest

import simaccel as sa
from simaccel.compiler import compile_graph
from simaccel.frontends.onnx import load_onnx
from simaccel.program.commands import Command, Copy, flatten
from simaccel.program.expr import bounds, maximum
from simaccel.program.tables import Tables
from simaccel.progress import silent
from simaccel.values import compute_values
from tests.onnx.models import parse

RANDOM = np.random.default_rng(0)
MODEL = parse(
    """g (float[1, 6, 12, 12] x) => (float[1, 10] y) {
        [conv] a = Conv<pads = [1, 1, 1, 1]>(x, kernel)
        [pool] b = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(a)
        [flat] c = Flatten(b)
        [dense] y = MatMul(c, matrix)
    }""",
    kernel=RANDOM.standard_normal((8, 6, 3, 3), np.float32),
    matrix=RANDOM.standard_normal((288, 10), np.float32),
)


@pytest.fixture(params=["onnxruntime", "numpy"])
def graph(request):
    imported = load_onnx(MODEL)
    if request.param == "onnxruntime":
        return imported
    plain = sa.Graph()
    plain.inputs, plain.outputs = imported.inputs, imported.outputs
    return plain


def failed_layers(graph, spoil):
    """For each command that `spoil` can put a fault in: its layer, and the layer that the check then names."""
    hw = sa.load_config("tiny")
    program = compile_graph(graph, hw)
    assert compute_values(graph, Tables(program), hw, {}, True, 0, silent).check.passed
    for command in flatten(program.body):
        intact = dict(vars(command))
        if isinstance(command, Command) and spoil(command):
            yield command.layer.name, compute_values(graph, Tables(program), hw, {}, True, 0, silent).check.failed_layer
            vars(command).update(intact)


def drop(command):
    command.shape = (0, *command.shape[1:])
    return True


def shift(command):
    """Every tile but the first is read from one element too early."""
    if tiled := isinstance(command, Copy) and bounds(command.source.offset)[1] > 0:
        command.source = command.source._replace(offset=maximum(command.source.offset - 1, 0))
    return tiled


def soil_the_border(command):
    if padded := isinstance(command, Copy) and bool(command.before):
        command.value = 0.01
    return padded


@pytest.mark.parametrize("spoil", [drop, shift, soil_the_border])
def test_the_faulty_layer_is_named(graph, spoil):
    faulty, named = zip(*failed_layers(graph, spoil))
    assert named == faulty
