"""How far rounding may move each element of a result, however its work is tiled and ordered.

Every value is carried with a radius. Sums add to it by the size of their terms, so cancellation raises no alarm.
A step such as a quantiser passes it on only where the value is within that radius of a tie.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from simaccel import elementwise
from simaccel.dtypes import DType
from simaccel.graph import Node, Tensor, topological
from simaccel.graph import primitives as p
from simaccel.graph.regions import Branch, Loop
from simaccel.limits import MAX_OPEN_ROUNDS

_ROUNDED = {"add", "sub", "mul", "div", "sqrt", "mod"}  # to the nearest value; the "special" ones are approximated
_SPECIAL_UNITS = 16  # of rounding, that a vectorised exp, erf or tanh may be off by
_MOST_DRIFT = 4096  # units of rounding, when every addition of a long sum rounds the same way
_WHOLE = 2.0**20
_FAR = 2.0**40  # the radius of an integer that could be anything


class Estimate(NamedTuple):
    value: np.ndarray
    radius: np.ndarray | None = None  # float64, in the value's shape; None where every element is exact

    @property
    def spread(self) -> np.ndarray:
        return np.broadcast_to(0.0, self.value.shape) if self.radius is None else self.radius


def rounding_unit(dtype: DType) -> float:
    """The greatest relative error of rounding to a float type."""
    return float(_limits(dtype).eps) / 2


def _limits(dtype: DType) -> np.finfo:
    if dtype.numpy.isbuiltin == 1:
        return np.finfo(dtype.numpy)
    import ml_dtypes

    return ml_dtypes.finfo(dtype.numpy)


def real(array: np.ndarray) -> np.ndarray:
    return elementwise.widen(array).astype(np.float64, copy=False)


def estimate(results: Sequence[Tensor], known: Mapping[Tensor, Estimate], any_runtime: bool = False) -> list[Estimate]:
    """Like `graph.evaluate`, with radii. With `any_runtime`, they also cover the liberties that runtimes take."""
    values = dict(known)
    nodes = topological(results, values)
    uses = Counter([*results, *(tensor for node in nodes for tensor in node.inputs)])
    for node in nodes:
        with np.errstate(all="ignore"):
            made = _estimate_node(node, [values[tensor] for tensor in node.inputs], any_runtime)
        for tensor, one in zip(node.outputs, made):
            values.setdefault(tensor, one)
        for tensor in node.inputs:
            uses[tensor] -= 1
            if not uses[tensor]:
                del values[tensor]
    return [values[tensor] for tensor in results]


def _estimate_node(node: Node, inputs: list[Estimate], any_runtime: bool) -> list[Estimate]:
    primitive = node.primitive
    if isinstance(primitive, Branch):
        side = primitive.if_true if inputs[0].value.item() else primitive.if_false
        results = estimate(side.results, dict(zip(node.inputs, inputs)), any_runtime)
        return [Estimate(one.value, one.spread + np.inf) for one in results] if inputs[0].spread.any() else results
    if isinstance(primitive, Loop):
        return _loop(primitive, inputs, dict(zip(node.inputs, inputs)), any_runtime)
    value = np.asarray(primitive.compute(*(one.value for one in inputs)))
    radius = _radius(node, inputs, value)
    if any_runtime and isinstance(primitive, p.Map) and (more := _liberty(node, inputs[0], value)) is not None:
        radius = more if radius is None else radius + more
    return [Estimate(value, None if radius is None else np.where(np.isfinite(real(value)), np.fmax(radius, 0), 0))]


def _liberty(node: Node, operand: Estimate, value: np.ndarray) -> np.ndarray | None:
    """A runtime may keep float32 between steps on narrow floats, and make any integer of a float that fits none."""
    dtype = node.outputs[0].dtype
    if dtype.is_float and dtype.bits == 16:
        return rounding_unit(dtype) * (np.abs(real(value)) + float(_limits(dtype).tiny))
    if dtype.is_integer and node.primitive == p.Map("cast", dtype) and node.inputs[0].dtype.is_float:
        fits = (np.trunc(real(operand.value)) == real(value)) & (operand.spread < 2.0**dtype.bits)
        return np.where(fits, 0, _FAR)
    return None


def _radius(node: Node, inputs: list[Estimate], value: np.ndarray) -> np.ndarray | None:
    primitive, dtype = node.primitive, node.outputs[0].dtype
    match primitive:
        case p.Map():
            return _map(node, primitive, inputs, value)
        case p.Contract():
            return _contraction(primitive, inputs[0], inputs[1], value, dtype)
        case p.Reduce() | p.Running():
            return _reduction(primitive, inputs[0], value, dtype)
        case p.Gather() | p.Scatter():
            return _indexing(primitive, inputs, value, dtype)
    if all(one.radius is None for one in inputs):
        return None
    if isinstance(primitive, p.Require):
        return inputs[0].radius
    mover = p.Pad(primitive.widths) if isinstance(primitive, p.Pad) else primitive
    return mover.compute(*(one.spread for one in inputs))


def _ends(x: Estimate) -> list[np.ndarray]:
    """The least and the greatest that each element may be."""
    if x.value.dtype == bool:
        return [x.value & (x.spread == 0), x.value | (x.spread > 0)]
    if DType(x.value.dtype.name).is_float:
        return [real(x.value) - x.spread, real(x.value) + x.spread]
    steps = np.minimum(np.ceil(x.spread), _FAR).astype(np.int64)
    return [x.value.astype(np.int64) - steps, x.value.astype(np.int64) + steps]


def _swing(function: Callable[[np.ndarray], np.ndarray], x: Estimate, centre: np.ndarray) -> np.ndarray:
    """How far a function that is monotonic over the radius of `x` can move from its value at the centre."""
    dtype = DType(centre.dtype.name)
    most = float(_limits(dtype).max) if dtype.is_float else np.inf  # masks sit at the very end of their type's range
    low, high = (np.abs(real(function(end)).clip(-most, most) - real(centre)) for end in _ends(x))
    return np.fmax(np.fmax(low, high), 0)


def _map(node: Node, step: p.Map, inputs: list[Estimate], value: np.ndarray) -> np.ndarray | None:
    name, dtype, arrays = step.operation, step.dtype, [one.value for one in inputs]
    special = elementwise.OPERATIONS[name].rate_class == "special"
    units = (_SPECIAL_UNITS if special else 2 * (name in _ROUNDED)) * dtype.is_float
    if not units and all(one.radius is None for one in inputs):
        return None
    if name == "bitcast":
        return np.where(inputs[0].spread > 0, np.inf, 0)
    if elementwise.OPERATIONS[name].gives_bool:
        return None if node.inputs[0] is node.inputs[1] else _comparison(name, *inputs)
    wide = dtype.accumulator if dtype.is_float else dtype
    centre = value if wide is dtype else elementwise.apply(name, wide, *arrays)
    radius = np.zeros(value.shape)
    if units:
        size = np.abs(real(centre))
        # Small whole numbers are exact: a zero point is added to one, and a mask multiplies one by a huge value.
        inexact = special or (size != np.rint(size)) | (size > _WHOLE)
        radius += inexact * (units * rounding_unit(wide) * size + _limits(wide).tiny)
    if name in ("sin", "cos"):
        radius += units * rounding_unit(wide)
    for i, one in enumerate(inputs):
        if one.radius is not None:
            changed = lambda end, i=i: elementwise.apply(name, wide, *arrays[:i], end, *arrays[i + 1 :])  # noqa: E731
            radius += _swing(changed, one, centre)
    if wide is dtype:
        return radius
    radius = _swing(lambda end: elementwise.apply("cast", dtype, end), Estimate(centre, radius), value)
    # Online attention rounds its weights before it divides them by their sum, and so rounds all of them otherwise.
    is_weight = "softmax" in node.outputs[0].calls or "softmax" in node.inputs[0].calls
    return radius + 4 * rounding_unit(dtype) * (np.abs(real(value)) + float(_limits(dtype).tiny)) * is_weight


def _comparison(name: str, a: Estimate, b: Estimate) -> np.ndarray:
    gap, reach = np.abs(real(a.value) - real(b.value)), a.spread + b.spread
    close = (gap <= reach) & (reach > 0)
    row = tuple(axis for axis, stride in enumerate(b.value.strides) if not stride)
    if name in ("eq", "ne") and row:  # an element stays equal to the maximum of its row unless another comes close
        close = close & ((gap > 0) | (close.sum(row, keepdims=True) > 1))
    return close.astype(np.float64)


def _summing(terms: int, magnitude: np.ndarray, total: np.ndarray, dtype: DType) -> np.ndarray:
    """Errors that add up like a random walk, and those that all lean one way, as with equal terms."""
    units = (math.sqrt(terms) + 2) * magnitude + min(terms / 2, _MOST_DRIFT) * np.abs(real(total))
    return rounding_unit(dtype) * units + _limits(dtype).tiny * (magnitude > 0)


def _contraction(step: p.Contract, a: Estimate, b: Estimate, value: np.ndarray, dtype: DType) -> np.ndarray | None:
    if not dtype.is_float and a.radius is None and b.radius is None:
        return None
    left, right = np.abs(real(a.value)), np.abs(real(b.value))
    radius = np.zeros(value.shape)
    if dtype.is_float:
        extents = step.extents(a.value.shape, b.value.shape)
        radius += _summing(
            math.prod(extents[letter] for letter in step.summed), step.compute(left, right), value, dtype
        )
    for own, pair in ((a, (a.spread, right)), (b, (left, b.spread))):
        if own.radius is not None:
            # A few ties may all fall the same way, while the small errors of many terms mostly cancel.
            power = 1 if own.value.itemsize == 1 or not dtype.is_float else 2
            combined = step.compute(*(np.minimum(x, 1e100) ** power for x in pair)) ** (1 / power)
            radius += combined
            if own.value.itemsize == 2 and dtype.is_float:  # weights that share a rounded divisor err together
                radius += combined + rounding_unit(DType(own.value.dtype.name)) * np.abs(real(value))
    return radius


def _reduction(step: p.Reduce | p.Running, x: Estimate, value: np.ndarray, dtype: DType) -> np.ndarray | None:
    if x.radius is None and (not dtype.is_float or step.operation in ("max", "min")):
        return None
    if step.operation in ("max", "min"):
        return _swing(step.compute, x, value)
    terms = x.value.shape[step.axis] if isinstance(step, p.Running) else x.value.size // max(value.size, 1)
    sizes = np.abs(real(x.value))
    magnitude = step.compute(sizes)
    carried = step.compute(x.spread) if step.operation == "add" else step.compute(sizes + x.spread) - magnitude
    return carried + _summing(terms, magnitude, value, dtype) if dtype.is_float else carried


def _indexing(step: p.Gather | p.Scatter, inputs: list[Estimate], value: np.ndarray, dtype: DType) -> np.ndarray | None:
    table, indices, *updates = inputs
    rounds = isinstance(step, p.Scatter) and step.combine in ("add", "mul") and dtype.is_float
    if not rounds and all(one.radius is None for one in inputs):
        return None
    if isinstance(step, p.Gather):
        return np.where(indices.spread > 0, np.inf, step.compute(table.spread, indices.value))
    if indices.spread.any():
        return np.full(value.shape, np.inf)

    def scattered(measure: Callable[[Estimate], np.ndarray]) -> np.ndarray:
        return p.Scatter(step.axis, step.combine and "add").compute(measure(table), indices.value, measure(updates[0]))

    radius = scattered(lambda one: one.spread)
    if rounds:
        magnitude = scattered(lambda one: np.abs(real(one.value))) + np.abs(real(value))
        radius += _summing(indices.value.shape[step.axis], magnitude, value, dtype)
    return radius


def _greatest(array: np.ndarray) -> float:
    sizes = np.abs(real(array))
    return np.max(sizes, initial=0, where=np.isfinite(sizes))


def _loop(loop: Loop, inputs: list[Estimate], outside: dict[Tensor, Estimate], any_runtime: bool) -> list[Estimate]:
    """Carried through every round, radii would soon allow anything. So each round's greatest is added up instead.

    One float of the state may pass its error on to another, so they share the greatest relative one.
    """
    state, totals, shared = inputs[: len(loop.state)], np.zeros(len(loop.state)), 0.0
    is_float = np.array([tensor.dtype.is_float for tensor in loop.state], bool)
    bounds = [loop.limit, inputs[len(state)].value.item() if loop.counted else None]
    tied = loop.counted and inputs[len(state)].spread.any()

    def peaks() -> np.ndarray:
        return np.array([_greatest(one.value) for one in state]) * is_float

    for index in range(min((bound for bound in bounds if bound is not None), default=MAX_OPEN_ROUNDS)):
        own = {loop.index: Estimate(np.array(index, np.int64)), **dict(zip(loop.state, state))}
        results = estimate(loop.body.results, outside | own, any_runtime)
        stop = results.pop() if loop.stops else Estimate(np.array(False))
        state, radii = (
            [Estimate(one.value) for one in results],
            np.array([one.spread.max(initial=0) for one in results]),
        )
        totals, shared = totals + radii, shared + np.max(radii / peaks(), initial=0, where=peaks() > 0)
        tied = tied or stop.spread.any()
        if stop.value.item():
            break
    allowed = np.full(len(state), np.inf) if tied else 2 * np.fmax(totals, shared * peaks())
    return [Estimate(one.value, one.spread + radius) for one, radius in zip(state, allowed)]
