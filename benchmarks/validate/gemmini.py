"""Tiled layers as Gemmini's loop unroller runs them, against its RTL. The programs are timed and never executed."""

from __future__ import annotations

import contextlib
import functools
import math

from benchmarks.validate.cases import Case
from simaccel.hardware import Hardware, load_config
from simaccel.program.builder import Builder
from simaccel.program.commands import DRAM, Program
from simaccel.program.expr import Index, maximum, minimum
from simaccel.program.views import View
from simaccel.timing import time_program

MEASURED, PART = "cycles", "split"
PRESET, LAYER, FOLDS = "gemmini", ("op", "C", "K", "in_size", "out_w", "out_h", "kernel", "stride"), 5
START = {  # what benchmarks.refit fits
    "issue.axis_cost": "20 cycles",
    "software.startup": "500 cycles",
    "dma.bandwidth": "10 B/cycle",
    "dma.row_setup": "0.5 cycles",
    "dram.bandwidth": "8 B/cycle",
    "matrix.min_pass": "8 cycles",
}
# The tile loops: output column and row, kernel column and row, input and output channel.
_EXTENTS = {"P": "out_w", "Q": "out_h", "R": "kernel", "S": "kernel", "C": "C", "K": "K"}


@functools.lru_cache(maxsize=64)
def _as_measured(preset: Hardware, side: int) -> Hardware:
    """The measured builds have larger scratchpads than the default one, and arrays of several sizes."""
    scale = side / preset.matrix.rows
    overrides = {f"matrix.{key}": side for key in ("rows", "cols", "pass_rows")}
    overrides |= {f"scratchpads.{name}.size": "4 MiB" for name in preset.scratchpads}
    return load_config(preset, overrides | {"matrix.min_pass": f"{max(preset.matrix.min_pass * scale, 4)} cycles"})


class _Tiles:
    """For each tile: load its inputs and weights, multiply, and store after the last of its reduction."""

    def __init__(self, case: Case) -> None:
        self.case, self.builder = case, Builder(case["op"])
        self.whole = {axis: case[column] for axis, column in _EXTENTS.items()}
        self.most = {axis: min(case[f"tile_{axis}"], self.whole[axis]) for axis in _EXTENTS}
        rounds = {axis: -(-self.whole[axis] // self.most[axis]) for axis in case["loop_order"]}
        with contextlib.ExitStack() as nest:
            loops = [axis for axis in rounds if rounds[axis] > 1] or ["P"]
            index = {axis: nest.enter_context(self.builder.loop(axis, rounds[axis])) for axis in loops}
            self.innermost = index[loops[-1]]
            self.at = {axis: index.get(axis, 0) * self.most[axis] for axis in _EXTENTS}
            self.size = {axis: minimum(self.most[axis], self.whole[axis] - self.at[axis]) for axis in _EXTENTS}
            self.summed = sum(index.get(axis, 0) for axis in "RSC")
            self.last = self.summed + 1 - sum(rounds[axis] - 1 for axis in "RSC")
            {"conv": self._conv, "matmul": self._matmul}[case["op"]]()

    def _on_chip(self, name: str, memory: str, *shape: int) -> View:
        """Two slots of rows as wide as the array. Sums leave as int8, and are cleared a row at a time, so they
        move one byte each too."""
        side = self.case["array_dim"]
        padded = (*shape[:-1], -(-shape[-1] // side) * side)
        return self.builder.buffer(name, memory, padded, "int8", slots=2).by(self.innermost)

    def _operand(self, name: str, memory: str, axes: str) -> tuple[View, View]:
        """The tile in DRAM and on chip, as operands of a copy."""
        tensor = self.builder.buffer(name, DRAM, [self.whole.get(axis, 1) for axis in axes], "int8")
        slot = self._on_chip(f"{name}_tile", memory, *(self.most.get(axis, 1) for axis in axes))
        offset = sum(self.at.get(axis, 0) * stride for axis, stride in zip(axes, tensor.strides))
        return tensor.at(offset, tensor.strides), slot.at(0, slot.strides)

    def _shape(self, axes: str) -> tuple[Index, ...]:
        return tuple(self.size.get(axis, 1) for axis in axes)

    def _finish(self, axes: str, a: View, strides: dict[str, int], weight_axes: str, output_axes: str) -> None:
        """All that follows the load of the inputs, which the product visits by `strides`."""
        weights, b = self._operand("weights", "spad", weight_axes)
        outputs, sums = self._operand("outputs", "acc", output_axes)
        self.builder.copy(weights, b, shape=self._shape(weight_axes))
        if self.case["op"] == "conv":
            with self.builder.when(1 - self.summed):
                self.builder.fill(0, sums, shape=self._shape(output_axes))
        named = (a, strides), (b, dict(zip(weight_axes, b.strides))), (sums, dict(zip(output_axes, sums.strides)))
        operands = (view.at(0, [own.get(axis, 0) for axis in axes]) for view, own in named)
        self.builder.matmul(*operands, shape=self._shape(axes), accumulate=self.summed)
        with self.builder.when(self.last):
            self.builder.copy(sums, outputs, shape=self._shape(output_axes))

    def _matmul(self) -> None:
        inputs, a = self._operand("inputs", "spad", "PC")
        self.builder.copy(inputs, a, shape=self._shape("PC"))
        self._finish("PKC", a, dict(zip("PC", a.strides)), "CK", "PK")

    def _conv(self) -> None:
        side, stride, pad = (self.case[key] for key in ("in_size", "stride", "pad"))
        image = self.builder.buffer("inputs", DRAM, (1, side, side, self.whole["C"]), "int8")
        offset, extents, before, after, most = self.at["C"], [], [], [], []
        for (out, tap), step in zip(("QS", "PR"), image.strides[1:]):
            first, extent = self.at[out] * stride + self.at[tap] - pad, self.size[out] * stride + self.size[tap] - 1
            offset += maximum(first, 0) * step
            extents.append(extent)
            before.append(minimum(maximum(0 - first, 0), extent))
            after.append(minimum(maximum(first + extent - side, 0), extent))
            most.append(self.most[out] * stride + self.most[tap] - 1)
        a = self._on_chip("inputs_tile", "spad", 1, *most, self.most["C"])
        borders = {"before": (0, *before, 0), "after": (0, *after, 0)}
        shape = (1, *extents, self.size["C"])
        self.builder.copy(image.at(offset, image.strides), a.at(0, a.strides), shape=shape, **borders)
        strides = dict(zip("NSRC", a.strides)) | {"Q": a.strides[1] * stride, "P": a.strides[2] * stride}
        self._finish("NQPKSRC", a, strides, "SRCK", "NQPK")


def is_quick(case: Case) -> bool:
    """Whether a fit can afford to run it many times."""
    return math.prod(-(-case[column] // case[f"tile_{axis}"]) for axis, column in _EXTENTS.items()) <= 10_000


def program(case: Case) -> Program:
    return _Tiles(case).builder.trace().program


def predict(case: Case, hardware: Hardware | None = None) -> int:
    return time_program(program(case), _as_measured(hardware or _preset(), case["array_dim"])).cycles


@functools.cache
def _preset() -> Hardware:
    return load_config(PRESET)
