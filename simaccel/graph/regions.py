"""Control flow. A region's body is traced once, and may use any tensor made before it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from simaccel.dtypes import DType
from simaccel.errors import expect
from simaccel.graph.origin import serials
from simaccel.graph.primitives import Input, Primitive, Spec
from simaccel.graph.tensor import Node, Tensor, as_tensor, topological


@dataclass(frozen=True, eq=False)
class Region:
    results: tuple[Tensor, ...]
    nodes: tuple[Node, ...]  # producers first
    captured: tuple[Tensor, ...]  # what it reads from outside


def _trace(build: Callable[[], Sequence[Tensor]], parameters: Sequence[Tensor] = ()) -> Region:
    first = next(serials)
    results = tuple(map(as_tensor, build()))
    nodes = topological(results, since=first)
    used = dict.fromkeys([*(tensor for node in nodes for tensor in node.inputs), *results])
    own = set(parameters)
    return Region(results, tuple(nodes), tuple(t for t in used if t.node.serial < first and t not in own))


@dataclass(frozen=True, eq=False)
class Loop(Primitive):
    """Inputs: the first state, the count of rounds if `counted`, then what the body captures.

    The body's results are the next state, then a flag if it `stops`. It runs at most `limit` rounds.
    """

    index: Tensor
    state: tuple[Tensor, ...]
    body: Region
    limit: int | None
    counted: bool
    stops: bool


@dataclass(frozen=True, eq=False)
class Branch(Primitive):
    """Inputs: one bool, then what the two sides capture."""

    if_true: Region
    if_false: Region


def _specs(tensors: Sequence[Tensor]) -> list[Spec]:
    return [Spec(tensor.shape, tensor.dtype) for tensor in tensors]


def _expect_one(tensor: Tensor, kinds: str, what: str) -> None:
    expect(tensor.size == 1 and tensor.dtype.kind in kinds, f"{what}, not {tensor}")


def loop(
    body: Callable[[Tensor, list[Tensor]], tuple[Sequence[Tensor], Tensor | None]],
    state: Sequence[Tensor],
    *,
    limit: int | None = None,
    count: Tensor | None = None,
) -> list[Tensor]:
    """The last state of `state, stop = body(index, state)`, where `index` is an int64 scalar that counts rounds.

    The loop ends after `limit` rounds, after `count` rounds (an integer known at run time), or after a round whose
    `stop` (one bool, or None) is true, whichever comes first.
    """
    specs = _specs(state)
    index, *carried = Node(Input("state"), (), [Spec((), DType.INT64), *specs]).outputs

    def one_round() -> list[Tensor]:
        following, stop = body(index, list(carried))
        following = list(map(as_tensor, following))
        expect(_specs(following) == specs, f"a loop's body must keep its state {list(state)}, but gives {following}")
        if stop is None:
            return following
        _expect_one(stop, "b", "a stop flag is one bool")
        return [*following, stop]

    region = _trace(one_round, [index, *carried])
    stops = len(region.results) > len(specs)
    expect(stops or limit is not None or count is not None, "a loop needs a count or a stop flag")
    if count is not None:
        _expect_one(count, "iu", "a count of rounds is one integer")
    primitive = Loop(index, tuple(carried), region, limit, count is not None, stops)
    return list(Node(primitive, [*state, *([] if count is None else [count]), *region.captured], specs).outputs)


def branch(
    flag: Tensor, if_true: Callable[[], Sequence[Tensor]], if_false: Callable[[], Sequence[Tensor]]
) -> list[Tensor]:
    """The results of one side, chosen at run time. The other side costs nothing."""
    _expect_one(flag, "b", "a condition is one bool")
    yes, no = _trace(if_true), _trace(if_false)
    expect(_specs(yes.results) == _specs(no.results), f"the sides of a branch give {yes.results} and {no.results}")
    captured = dict.fromkeys(yes.captured + no.captured)
    return list(Node(Branch(yes, no), [flag, *captured], _specs(yes.results)).outputs)
