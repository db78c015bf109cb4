"""The units that compute: each kind's YAML keys beside its cost. Counts may be NumPy arrays."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator

from simaccel.dtypes import DType
from simaccel.elementwise import OPERATIONS
from simaccel.hardware.quantities import Bandwidth, Count, Duration, Rate, ceil
from simaccel.hardware.section import Cost, Counts, ElementType, Kind, Section, one_of
from simaccel.integers import sparsity_ratio

Operations = Sequence[tuple[str, DType]]
LastAxes = tuple[Counts, Counts]  # the innermost of the axes that make up m, and of those that make up k
OperationName = Annotated[str, one_of("alu", "divide", "special", "reduce", *OPERATIONS)]


def _ratio(text: Any) -> tuple[int, int]:
    if not (ratio := sparsity_ratio(str(text))):
        raise ValueError("must be N:M with N under M, like 2:4")
    return ratio


class Matrix(Kind):
    """`arrays` arrays of `rows` x `cols` PEs, which share the folds of a command."""

    kinds = {}  # noqa: RUF012
    default_kind = "systolic"

    rows: Count
    cols: Count
    arrays: Count = 1
    rates: dict[ElementType, Rate] | None = None
    sparsity: tuple[Annotated[tuple[int, int], BeforeValidator(_ratio)], ...] = ()

    @property
    def granules(self) -> tuple[int, int, int]:
        """The multiples of m, n and k that fill an array."""
        return 1, self.cols, self.rows

    @abstractmethod
    def cost(self, rate: float, batch: Counts, m: Counts, n: Counts, k: Counts, last: LastAxes) -> Cost:
        """Of `batch` products of m x k and k x n, at `rate` MACs a PE a cycle."""

    def traffic(self, m: Counts, n: Counts, k: Counts) -> tuple[Counts, Counts, Counts]:
        """The elements of a, b and the target that cross scratchpad ports for one product."""
        return m * k * ceil(n / self.cols), k * n, m * n * (2 * ceil(k / self.rows) - 1)


class Systolic(Matrix, kind="systolic"):
    """A fold shifts its stationary operand in, or its sums out, and streams the third dimension through."""

    dataflow: Annotated[str, one_of("ws", "os", "is")] = "ws"
    shift_rows: Rate = 1
    overlap_preload: bool = True
    overlap_folds: bool = True
    drain: bool = True
    min_pass: Duration = 0
    pass_rows: Count | None = None

    @property
    def granules(self) -> tuple[int, int, int]:
        rows, cols = self.rows, self.cols
        return {"ws": (1, cols, rows), "os": (rows, cols, 1), "is": (cols, 1, rows)}[self.dataflow]

    def cost(self, rate: float, batch: Counts, m: Counts, n: Counts, k: Counts, last: LastAxes) -> Cost:
        if self.pass_rows:  # an instruction for each pass, so only the innermost axes fill the array
            passes, rest = np.divmod(last[0], self.pass_rows)
            shortest = self.min_pass * rate
            m = m / last[0] * (passes * np.maximum(self.pass_rows, shortest) + (rest > 0) * np.maximum(rest, shortest))
            k = k / last[1] * ceil(last[1] / self.rows) * self.rows
        down, across, streamed = {"ws": (k, n, m), "os": (m, n, k), "is": (k, m, n)}[self.dataflow]
        folds = batch * ceil(down / self.rows) * ceil(across / self.cols)
        shift = self.rows / self.shift_rows if self.drain or self.dataflow != "os" else 0
        skew = self.rows + self.cols - 2

        def timed(folds: Counts, streamed: Counts) -> Cost:
            stream = np.maximum(streamed / rate, self.min_pass)
            period = np.maximum(stream, shift) if self.overlap_preload else stream + shift
            period = period if self.overlap_folds else period + skew
            return Cost(ceil(folds * period), ceil((folds - 1) * period + shift + stream + skew))

        by_folds = timed(ceil(folds / self.arrays), streamed)
        if self.arrays == 1 or self.dataflow == "os":
            return by_folds
        by_stream = timed(folds, ceil(streamed / self.arrays))
        return Cost(*map(np.minimum, by_folds, by_stream))

    def traffic(self, m: Counts, n: Counts, k: Counts) -> tuple[Counts, Counts, Counts]:
        if self.dataflow == "os":
            return m * k * ceil(n / self.cols), k * n * ceil(m / self.rows), m * n
        if self.dataflow == "is":
            b, a, target = super().traffic(n, m, k)
            return a, b, target
        return super().traffic(m, n, k)


class DotProduct(Matrix, kind="dot"):
    """`cols` adder trees over `rows` multipliers each. One input vector is broadcast to all, so nothing is skewed."""

    def cost(self, rate: float, batch: Counts, m: Counts, n: Counts, k: Counts, last: LastAxes) -> Cost:
        vectors = batch * ceil(k / self.rows) * ceil(n / self.cols) * m
        occupancy = ceil(ceil(vectors / self.arrays) / rate)
        return Cost(occupancy, occupancy + math.ceil(math.log2(self.rows)))


class Lanes(Section):
    """Lanes that pass over the elements once for each operation."""

    lanes: Count = 1
    rates: dict[OperationName, Rate] = {}  # noqa: RUF012
    type_rates: dict[ElementType, Rate] = {}  # noqa: RUF012
    setup: Duration = 0
    latency: Duration = 0

    def _passes(self, name: str, dtype: DType | None) -> float:
        family = OPERATIONS[name].rate_class if name in OPERATIONS else "alu"
        type_rate = 1 if dtype is None else self.type_rates.get(dtype, 1)
        return 1 / (self.rates.get(name, self.rates.get(family, 1)) * type_rate)

    def cost(self, operations: Operations, elements: Counts, reduce: str | None, results: Counts) -> Cost:
        passes = sum(self._passes("mul" if name == "mac" else name, dtype) for name, dtype in operations)
        steps, tree = ceil(elements / self.lanes), 0
        if reduce is not None:
            last, dtype = operations[-1] if operations else (None, None)
            if not (reduce == "add" and last in ("mul", "mac")):
                passes += self._passes("reduce", dtype)
            # The lanes lie along each row or across the rows, whichever wastes fewer.
            rows = np.maximum(results, 1)
            length = elements / rows
            steps = np.minimum(rows * ceil(length / self.lanes), ceil(rows / self.lanes) * length)
            tree = math.ceil(math.log2(self.lanes))
        occupancy = ceil(self.setup + steps * (passes or 1))
        return Cost(occupancy, ceil(occupancy + self.latency + tree))


class Vector(Kind, Lanes):
    kinds = {}  # noqa: RUF012
    default_kind = "simd"

    lanes: Count
    lacks: tuple[OperationName, ...] = ()

    def missing(self, operations: Operations, reduce: str | None) -> list[str]:
        """Those of a command's operations that this unit cannot do."""
        names = [name for name, _ in operations if name in OPERATIONS]
        lacking = [name for name in names if name in self.lacks or OPERATIONS[name].rate_class in self.lacks]
        return lacking + ["reduce"] * (reduce is not None and "reduce" in self.lacks)


class Simd(Vector, kind="simd"):
    pass


class Host(Lanes):
    """One CPU for all cores. It runs the vector commands that they cannot, and gets tiles ready for the DMA."""

    repack: Bandwidth = math.inf
    flush: Bandwidth = math.inf


class Unit(Kind):
    """An added unit, with a queue of its own on each core. It takes over the operators named in `operators`."""

    kinds = {}  # noqa: RUF012
    operators: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def cost(self, operator: str, dtype: DType, rows: Counts, row_length: Counts) -> Cost:
        """Of one command. The counts are NumPy arrays when many commands are costed at once."""

    @abstractmethod
    def kernel(self, operator: str) -> Callable[..., None]:
        """A function `(*input_rows, output_row, parameters)` that Numba can compile."""
