"""Integer expressions over loop indices: what lets a tile loop stay rolled."""

from __future__ import annotations

from dataclasses import dataclass

UNBOUNDED = 2**62


class Expr:
    """A constant plus multiples of variables. Arithmetic that leaves no variable gives a plain int."""

    __slots__ = ("constant", "terms")

    def __init__(self, constant: int, terms: dict[Variable | Derived, int]) -> None:
        self.constant, self.terms = constant, terms

    def __add__(self, other: Index) -> Index:
        if not isinstance(other, Expr):
            return Expr(self.constant + other, self.terms) if other else self
        terms = dict(self.terms)
        for variable, factor in other.terms.items():
            if total := terms.pop(variable, 0) + factor:
                terms[variable] = total
        constant = self.constant + other.constant
        return Expr(constant, terms) if terms else constant

    def __mul__(self, factor: int) -> Index:
        if factor in (0, 1):
            return self if factor else 0
        return Expr(self.constant * factor, {variable: own * factor for variable, own in self.terms.items()})

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index) -> Index:
        return self + other * -1

    def __rsub__(self, other: int) -> Index:
        return self * -1 + other

    def __floordiv__(self, divisor: int) -> Index:
        low, high = (bound // divisor for bound in bounds(self))
        return self if divisor == 1 else _derive("//", self, divisor, low, high)

    def __mod__(self, divisor: int) -> Index:
        low, high = bounds(self)
        return self if low >= 0 and high < divisor else _derive("%", self, divisor, 0, divisor - 1)

    def __str__(self) -> str:
        parts = [{1: f"{v}", -1: f"-{v}"}.get(factor, f"{factor}*{v}") for v, factor in self.terms.items()]
        return " + ".join([str(self.constant)] * bool(self.constant) + parts).replace("+ -", "- ")

    __repr__ = __str__


Index = Expr | int


@dataclass(frozen=True, eq=False)
class Variable:
    """A loop's index, the number of the core, or a scalar read from memory. It stays within `low` to `high`."""

    name: str
    low: int = -UNBOUNDED
    high: int = UNBOUNDED

    def __str__(self) -> str:
        return self.name

    @property
    def value(self) -> Expr:
        return Expr(0, {self: 1})


@dataclass(frozen=True, eq=False)
class Derived:
    """`min`, `max`, or `//` or `%` by a positive constant."""

    operation: str
    left: Index
    right: Index
    low: int
    high: int

    def __str__(self) -> str:
        if self.operation in ("min", "max"):
            return f"{self.operation}({self.left}, {self.right})"
        left = str(self.left)
        return f"({left if left.isidentifier() else f'({left})'} {self.operation} {self.right})"


CORE = Variable("core", 0)  # the core that runs a command


def bounds(index: Index) -> tuple[int, int]:
    """The least and the greatest value that an expression may take."""
    if not isinstance(index, Expr):
        return index, index
    low = high = index.constant
    for variable, factor in index.terms.items():
        low += factor * (variable.low if factor > 0 else variable.high)
        high += factor * (variable.high if factor > 0 else variable.low)
    return low, high


def _derive(operation: str, left: Index, right: Index, low: int, high: int) -> Index:
    return low if low == high else Expr(0, {Derived(operation, left, right, low, high): 1})


def minimum(a: Index, b: Index) -> Index:
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    if a_high <= b_low or b_high <= a_low:
        return a if a_high <= b_low else b
    return _derive("min", a, b, min(a_low, b_low), min(a_high, b_high))


def maximum(a: Index, b: Index) -> Index:
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    if a_high <= b_low or b_high <= a_low:
        return b if a_high <= b_low else a
    return _derive("max", a, b, max(a_low, b_low), max(a_high, b_high))
