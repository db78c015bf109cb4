"""The expressions in trace files. `ast` parses them, as they look like Python, but Python never runs them."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from numbers import Integral
from typing import Any

from simaccel import limits
from simaccel.dtypes import DType
from simaccel.errors import WorkloadError
from simaccel.program.commands import Loop, Number, Step
from simaccel.program.expr import CORE, Derived, Expr, Index, Variable, maximum, minimum
from simaccel.program.views import POSITION, Formula, View, apply, structure

BUILT_IN: dict[str, Any] = {
    "core": CORE.value,
    "position": POSITION,
    "inf": math.inf,
    "nan": math.nan,
    "true": 1,
    "false": 0,
}
_SIGNS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_OPERATIONS: dict[type, str] = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.FloorDiv: "//"}
_OPERATIONS |= {ast.Mod: "mod", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"}
_KEYWORDS = {"bit_and": "and", "bit_or": "or", "bit_xor": "xor", "bit_not": "not"}
_ON_INDICES: dict[str, Callable[[Any, Any], Index]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "//": operator.floordiv,
    "mod": operator.mod,
    "min": minimum,
    "max": maximum,
    "lt": lambda a, b: _flag(b - a),
    "le": lambda a, b: _flag(b - a + 1),
    "ne": lambda a, b: _flag(maximum(a - b, b - a)),
    "eq": lambda a, b: 1 - _flag(maximum(a - b, b - a)),
}
_LONGEST_STEP = 70  # characters, past which a step of a formula is given a name


def _flag(index: Index) -> Index:
    return minimum(maximum(index, 0), 1)


class Parser:
    """Gives numbers, indices, views and formulas. `find` gives a buffer or a variable by name, and `loop` a loop."""

    def __init__(self, find: Callable[[str], Any], loop: Callable[[str], Loop]) -> None:
        self._find, self._loop = find, loop
        self._local: dict[str, Any] = {}
        self._seen: dict[Hashable, Index] = {}  # one object for each `min(...)`, so that it cancels against itself

    def parse(self, text: str, local: Mapping[str, Any] | None = None) -> list[Any]:
        """The value of each statement of `name = ...; ...`."""
        if len(text) > limits.MAX_TRACE_EXPRESSION:
            raise WorkloadError(f"an expression is longer than {limits.MAX_TRACE_EXPRESSION:,} characters")
        self._local = dict(local or {})
        try:
            values = [self._statement(statement) for statement in ast.parse(text.strip()).body]
        except (SyntaxError, ValueError, TypeError, OverflowError, RecursionError, MemoryError):
            values = []
        if not values:
            raise WorkloadError(f"cannot make sense of {text[:200]!r}")
        return values

    def _statement(self, node: ast.stmt) -> Any:
        match node:
            case ast.Expr(value):
                return self._value(value)
            case ast.Assign([ast.Name(name)], value):
                self._local[name] = self._value(value)
                return self._local[name]
        raise SyntaxError

    def _value(self, node: ast.expr | None) -> Any:
        match node:
            case ast.Constant() if isinstance(node.value, Number):
                return in_range(+node.value)
            case None | ast.Constant(None):
                return None
            case ast.Name(name):
                if name not in self._local:
                    self._local[name] = BUILT_IN[name] if name in BUILT_IN else self._find(name)
                return self._local[name]
            case ast.Tuple(items) | ast.List(items):
                return tuple(map(self._value, items))
            case ast.Slice(start, stop, step):
                return slice(self._value(start), self._value(stop), self._value(step))
            case ast.UnaryOp(ast.USub(), operand):
                return -self._value(operand)
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if type(sign) in _OPERATIONS:
                return self._apply(_OPERATIONS[type(sign)], self._value(left), self._value(right))
            case ast.Subscript(whole, key):
                return self._view(whole)[self._value(key)]
            case ast.Attribute(whole, "T"):
                return self._view(whole).T
            case ast.Call(ast.Attribute(whole, "by"), [ast.Name(name)], []):
                return self._view(whole).by(self._loop(name))
            case ast.Call(ast.Attribute(whole, "at" | "reshape" | "transpose" as method), arguments, []):
                return getattr(self._view(whole), method)(*map(self._value, arguments))
            case ast.Call(ast.Name("bitcast"), [argument, ast.Name(name)], []):
                if isinstance(formula := self._value(argument), Formula):
                    return formula.bitcast(name)
            case ast.Call(ast.Name(name), [argument], []) if name in DType._value2member_map_:
                if isinstance(value := self._value(argument), Formula):
                    return value.astype(name)
                if isinstance(value, Number):
                    return Formula("constant", DType(name), value=value)
            case ast.Call(ast.Name(name), arguments, []):
                return self._apply(_KEYWORDS.get(name, name), *map(self._value, arguments))
        raise SyntaxError

    def _view(self, node: ast.expr) -> View:
        if not isinstance(view := self._value(node), View):
            raise WorkloadError(f"{ast.unparse(node)} is not a buffer")
        return view

    def _apply(self, name: str, *values: Any) -> Any:
        if name in ("gt", "ge"):
            name, values = {"gt": "lt", "ge": "le"}[name], values[::-1]
        if name not in _ON_INDICES or not all(isinstance(value, Index) for value in values):
            return apply(name, *values)
        left, right = values
        if name == "mul" and isinstance(left, Expr) and isinstance(right, Expr):
            raise WorkloadError(f"cannot multiply {left} by {right}: one must be a plain number")
        if name in ("//", "mod") and (isinstance(right, Expr) or right <= 0):
            raise WorkloadError(f"cannot divide by {right}, which is not a plain number above 0")
        result = in_range(_ON_INDICES[name](left, right))
        return result if name in ("add", "sub", "mul") else self._seen.setdefault(structure(result), result)


def in_range(value: Any) -> Any:
    for number in (value.constant, *value.terms.values()) if isinstance(value, Expr) else (value,):
        if isinstance(number, int) and abs(number) >= 2**64:
            raise WorkloadError("a number does not fit in 64 bits")
    return value


def index_text(index: Index, name_of: Callable[[Variable], str]) -> str:
    """An index as `Parser` reads it back."""

    def renamed(index: Index) -> Index:
        if not isinstance(index, Expr):
            return int(index)
        terms: dict[Variable | Derived, int] = {}
        for v, factor in index.terms.items():
            if isinstance(v, Derived):
                terms[Derived(v.operation, renamed(v.left), renamed(v.right), v.low, v.high)] = factor
            else:
                terms[Variable(name_of(v))] = factor
        return Expr(index.constant, terms)

    return str(renamed(index))


def number_text(number: Number) -> str:
    return str(int(number)) if isinstance(number, Integral) else repr(float(number))


def formula_text(steps: Sequence[Step]) -> str:
    """A vector expression over `x0`, `x1`, ..., in which a step that is not used exactly once is named."""
    uses = [0] * len(steps)
    for step in steps:
        for argument in step.arguments:
            uses[argument] += 1
    spelt = {operation: word for word, operation in _KEYWORDS.items()}
    statements: list[str] = []
    texts: list[str] = []
    infix: set[int] = set()
    for number, step in enumerate(steps):
        arguments = ", ".join(texts[argument] for argument in step.arguments)
        if step.operation == "input":
            text = f"x{int(step.value)}"
        elif step.operation == "constant":
            text = f"{step.dtype}({number_text(step.value)})"
        elif step.operation in _SIGNS:
            text = f" {_SIGNS[step.operation]} ".join(
                f"({texts[i]})" if i in infix else texts[i] for i in step.arguments
            )
        elif step.operation == "cast":
            text = f"{step.dtype}({arguments})"
        elif step.operation == "bitcast":
            text = f"bitcast({arguments}, {step.dtype})"
        else:
            text = f"{spelt.get(step.operation, step.operation)}({arguments})"
        if number < len(steps) - 1 and step.operation != "input" and (uses[number] != 1 or len(text) > _LONGEST_STEP):
            statements.append(f"t{len(statements)} = {text}")
            text = f"t{len(statements) - 1}"
        elif step.operation in _SIGNS:
            infix.add(number)
        texts.append(text)
    return "; ".join([*statements, texts[-1]])
