"""Matrix products. Narrow integers give their int32 sums, and two dequantised operands are multiplied as stored."""

from __future__ import annotations

import string
from collections import Counter
from typing import Any

from simaccel.errors import expect
from simaccel.graph import Tensor, as_tensor, operator
from simaccel.graph.tensor import finish, matmul, product, without_broadcast_axes
from simaccel.ops.reductions import reduce_sum

__all__ = ["einsum", "linear", "matmul"]


def _pair(a: Tensor, left: str, b: Tensor, right: str, result: str) -> Tensor:
    """A product in which a letter that both operands have may be of extent one in either."""

    def without_own_sums(x: Tensor, letters: str, needed: str) -> tuple[Tensor, str]:
        own = [axis for axis, c in enumerate(letters) if c not in needed]
        return reduce_sum(x, own) if own else x, "".join(c for c in letters if c in needed)

    (a, left), (b, right) = without_broadcast_axes(a, left, b, right), without_broadcast_axes(b, right, a, left)
    (a, left), (b, right) = without_own_sums(a, left, right + result), without_own_sums(b, right, left + result)
    return product(f"{left},{right}->{result}", a, b)


@operator
def linear(x: Any, weight: Any, bias: Any = None, *, sparsity: tuple[int, int] | None = None) -> Tensor:
    """A fully connected layer: `x @ weight.T + bias`, with a weight of (outputs, inputs).

    `sparsity` (n, m) promises a constant weight with at most n nonzeros in each m inputs.
    """
    x = as_tensor(x)
    rows = string.ascii_uppercase[: x.ndim - 1]
    return finish(product(f"{rows}k,nk->{rows}n", x, weight, sparsity), bias, x, weight)


def _diagonals(x: Tensor, letters: str) -> tuple[Tensor, str]:
    for letter in [letter for letter, count in Counter(letters).items() if count > 1]:
        same = [axis for axis, c in enumerate(letters) if c == letter]
        others = [axis for axis in range(x.ndim) if axis not in same]
        extent = x.shape[same[0]]
        expect(all(x.shape[axis] == extent for axis in same), f"{x} has no diagonal {letters!r}")
        flat = x.transpose(others + same).reshape(*(x.shape[axis] for axis in others), extent ** len(same))
        x, letters = (
            flat[..., :: sum(extent**power for power in range(len(same)))],
            letters.replace(letter, "") + letter,
        )
    return x, letters


def _spelt_out(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """An equation's terms and result, with letters in place of ellipses."""
    operands, arrow, result = equation.replace(" ", "").partition("->")
    terms = operands.split(",")
    named = "".join(terms).replace("...", "")
    unsuited = f"the equation {equation!r} does not suit operands of ranks {ranks}"
    expect(len(terms) == len(ranks) and set(named) <= set(string.ascii_letters), unsuited)
    spare = "".join(letter for letter in string.ascii_letters if letter not in named)
    unnamed = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(terms, ranks)]
    batch = spare[: max(unnamed)]
    terms = [term.replace("...", batch[len(batch) - count :]) for term, count in zip(terms, unnamed)]
    once = "".join(sorted(letter for letter in named if named.count(letter) == 1))
    result = result.replace("...", batch) if arrow else batch + once
    known = len(set(result)) == len(result) and set(result) <= set(named + batch)
    expect(known and list(map(len, terms)) == ranks, unsuited)
    return terms, result


@operator
def einsum(equation: str, *operands: Any) -> Tensor:
    """NumPy's `einsum`. Operands are multiplied in the order given."""
    tensors = [as_tensor(x) for x in operands]
    terms, result = _spelt_out(equation, [x.ndim for x in tensors])
    (total, letters), *rest = map(_diagonals, tensors, terms)
    for position, (x, own) in enumerate(rest, 1):
        later = "".join(term for _, term in rest[position:])
        kept = "".join(c for c in dict.fromkeys(result + later) if c in letters + own)
        total, letters = _pair(total, letters, x, own, kept), kept
    if summed := [axis for axis, c in enumerate(letters) if c not in result]:
        total, letters = reduce_sum(total, summed), "".join(c for c in letters if c in result)
    return finish(total.transpose([letters.index(c) for c in result]), None, *tensors)
