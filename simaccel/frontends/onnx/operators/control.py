"""Branches and loops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from simaccel import ops
from simaccel.dtypes import DType
from simaccel.errors import UnsupportedError, WorkloadError, expect
from simaccel.frontends.onnx.registry import OnnxNode, Subgraph, TensorSequence, is_static, known, onnx_operator
from simaccel.graph import Tensor, branch, constant, loop
from simaccel.ops.control import empty_stacks, stand_in
from simaccel.ops.requirements import require

_ENDLESS = 2**31 - 1  # exporters give a `while` loop the largest integer as its trip count
_MOST_UNROLLED = 4096  # rounds


@onnx_operator("If")
def if_(flag: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> Sequence[Tensor]:
    """A flag decides a shape if the sides' shapes differ. With a static one, the other side may be unbuildable."""
    shapes: list[list[tuple[int, ...]]] = []

    def side(body: Subgraph) -> tuple[Tensor, ...]:
        results = tuple(body())
        if any(isinstance(result, TensorSequence) for result in results):
            raise UnsupportedError("a sequence cannot depend on computed data")
        shapes.append([result.shape for result in results])
        return results

    if not is_static(flag):
        try:
            return ops.cond(flag, lambda: side(then_branch), lambda: side(else_branch))
        except WorkloadError:
            if len(shapes) < 2 or shapes[0] == shapes[1]:
                raise
    return then_branch() if known(flag).item() else else_branch()


def _is_true(flag: Tensor) -> bool:
    return is_static(flag) and known(flag).item()


@onnx_operator("Loop")
def loop_(trips: Tensor | None = None, going: Tensor | None = None, *state: Any, body: Subgraph) -> list[Any]:
    """A loop of the program if it can be one. It cannot if its rounds differ in their shapes."""
    if any(isinstance(part, TensorSequence) for part in state):
        refusal: WorkloadError = UnsupportedError("the length of a sequence depends on computed data")
    else:
        try:
            return _rolled(trips, going, state, body)
        except WorkloadError as error:
            refusal = error
    if (results := _unrolled(trips, going, state, body)) is None:
        raise refusal
    return results


def _unrolled(trips: Tensor | None, going: Tensor | None, state: Sequence[Any], body: Subgraph) -> list[Any] | None:
    """The body once for each round. None unless the rounds are known ahead of time."""
    if not is_static(trips):
        return None
    going = constant(True) if going is None else going
    rows = []
    for index in range(_ENDLESS if trips is None else known(trips).item()):
        if not is_static(going):
            return None
        if not known(going).item():
            break
        if index == _MOST_UNROLLED:
            raise UnsupportedError(f"its rounds differ in their shapes, and are more than {_MOST_UNROLLED:,}")
        going, *results = body(constant(index, DType.INT64), going, *state)
        state, row = results[: len(state)], results[len(state) :]
        rows.append(row)
    if not rows and len(body.proto.output) > 1 + len(state):
        return None
    return [*state, *map(ops.stack, zip(*rows))]


def _rolled(trips: Tensor | None, going: Tensor | None, state: Sequence[Tensor], body: Subgraph) -> list[Tensor]:
    """Stacked outputs have a row for each trip, so a loop that has them must not stop early."""
    true, kept = constant(True), len(state)
    stacked = len(body.proto.output) > 1 + kept
    limit, count = None, trips
    if trips is not None and (stacked or is_static(trips)):
        limit, count = max(int(known(trips).item()), 0), None
        limit = None if limit >= _ENDLESS else limit
    if stacked and limit is None:
        raise UnsupportedError("without a trip count, the shape of its stacked outputs depends on computed data")
    carried = list(state)
    if stacked:
        done = constant(0, DType.INT64)
        outputs = body(stand_in(done), true, *map(stand_in, state))[1 + kept :]
        carried += [*empty_stacks(tuple(outputs), limit or 0), done]

    def one_round(index: Tensor, carried: list[Tensor]) -> tuple[list[Tensor], Tensor | None]:
        again, *results = body(index, true, *carried[:kept])
        if stacked:
            rows = [ops.scatter(stack, index, row) for stack, row in zip(carried[kept:], results[kept:])]
            results[kept:] = [*rows, index + 1]
        return results, None if _is_true(again) else ~again

    def run() -> list[Tensor]:
        return carried if limit == 0 else loop(one_round, carried, limit=limit, count=count)

    last = run() if going is None or _is_true(going) else branch(going, run, lambda: carried)
    if not stacked:
        return last
    message = f"a loop with stacked outputs stopped before its {limit} trips, so their shape depends on computed data"
    return [*last[:kept], *(require(stack, last[-1] == limit, message) for stack in last[kept:-1])]


@onnx_operator("Scan")
def scan(
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    node: OnnxNode,
) -> list[Tensor]:
    if node.opset < 9:
        raise UnsupportedError("Scan is supported from opset 9")
    kept = len(inputs) - num_scan_inputs
    expect(0 <= kept < len(inputs), f"{num_scan_inputs} of {len(inputs)} inputs cannot be scanned")

    def step(state: tuple[Tensor, ...], slices: tuple[Tensor, ...]) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
        results = tuple(body(*state, *slices))
        return results[:kept], results[kept:]

    def directed(tensors: Sequence[Tensor], directions: Sequence[int]) -> tuple[Tensor, ...]:
        return tuple(ops.flip(x, 0) if back else x for x, back in zip(tensors, directions or [0] * len(tensors)))

    over = [ops.moveaxis(x, axis, 0) for x, axis in zip(inputs[kept:], scan_input_axes or [0] * num_scan_inputs)]
    state, stacks = ops.scan(step, inputs[:kept], directed(over, scan_input_directions))
    stacks = directed(stacks, scan_output_directions)
    return [*state, *(ops.moveaxis(x, 0, axis) for x, axis in zip(stacks, scan_output_axes or [0] * len(stacks)))]
