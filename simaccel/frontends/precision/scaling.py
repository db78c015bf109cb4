"""Multiplying by scales. Between two narrow tensors, they merge with each other, with biases and with batch norms."""

from __future__ import annotations

from simaccel.dtypes import DType
from simaccel.frontends.precision.spec import LARGEST
from simaccel.graph import Tensor, elementwise, evaluate, fold
from simaccel.graph import primitives as p
from simaccel.graph.rewrite import origin_of
from simaccel.graph.tensor import apply
from simaccel.ops.quantization import reshaped_parameter

_REACH = 8  # operations that a factor moves back through


def unbroadcast(x: Tensor) -> Tensor:
    return x.node.inputs[0] if isinstance(x.node.primitive, p.Broadcast) else x


def as_constant(x: Tensor) -> Tensor | None:
    """The constant that `x` broadcasts, in the rank of `x`."""
    root = x = unbroadcast(x)
    while isinstance(root.node.primitive, p.Reshape):
        root = root.node.inputs[0]
    return x if root.is_constant else None


def _is_zero(x: Tensor) -> bool:
    folded = fold(x).node.primitive
    return isinstance(folded, p.Constant) and not folded.lazy and not evaluate([x])[0].any()


def combined(x: Tensor, role: str | None = "scales") -> Tensor:
    """An expression of scales, worked out ahead of time if they are all constants."""
    if all(as_constant(tensor) is not None for tensor in x.node.inputs):
        x = fold(x)
        x.role = role
    return x


def _with_constant(x: Tensor, operation: str) -> tuple[Tensor, Tensor | None]:
    """The other operand and the constant, if `x` is this operation on those. Else `x`, and None."""
    if x.node.primitive == p.Map(operation, x.dtype):
        for other, operand in (x.node.inputs, x.node.inputs[::-1]):
            if (constant := as_constant(operand)) is not None:
                return other, constant
    return x, None


def _plus_half(x: Tensor) -> Tensor | None:
    """`x + 0.5` at no cost, if `x` is a sum with a bias in it."""
    other, bias = _with_constant(x, "add")
    with origin_of(x.node):
        if bias is not None:
            return other + combined(bias + 0.5, role=None)
        if x.node.primitive == p.Map("add", x.dtype):
            for first, second in (x.node.inputs, x.node.inputs[::-1]):
                if (raised := _plus_half(first)) is not None:
                    return raised + second
    return None


class Scaler:
    def __init__(self) -> None:
        self.shared: set[Tensor] = set()  # tensors with several readers, which must stay as they are
        self._products: dict[Tensor, tuple[Tensor, Tensor]] = {}

    def widen(self, codes: Tensor, scale: Tensor | None) -> Tensor:
        """Codes times their scale, in float32."""
        wide = codes.astype(codes.dtype.accumulator if codes.dtype.is_float else DType.FLOAT32)
        if scale is None:
            return wide
        product = wide * scale
        self._products[product] = wide, scale
        return product

    def narrow(self, x: Tensor, scale: Tensor, dtype: DType) -> Tensor:
        """The codes of `x`, which saturate. Each operation is a pass of the vector unit, so a ReLU is the clamp too."""
        inverse, largest = combined(1 / scale), LARGEST[dtype]
        merged = self.merge(x, inverse, positive=True)
        if merged is None:
            steps, low, high = x * inverse, None, None
        else:
            steps, high = _with_constant(merged, "min")
            steps, low = _with_constant(steps, "max")
        # Where nothing is negative, the cast rounds down, so half a step more in the bias rounds to nearest.
        raised = _plus_half(steps) if dtype.is_integer and low is not None and _is_zero(low) else None
        if raised is not None:
            steps, high = raised, None if high is None else combined(high + 0.5)

        def bound(own: Tensor | None, limit: float) -> Tensor | float:
            if own is None or _is_zero(own):
                return limit if own is None else own
            return combined(elementwise("max", combined(elementwise("min", own, largest)), -largest))

        steps = elementwise("min", elementwise("max", steps, bound(low, -largest)), bound(high, largest))
        return (elementwise("round", steps) if dtype.is_integer and raised is None else steps).astype(dtype)

    def merge(self, x: Tensor, factor: Tensor, positive: bool = False, reach: int = _REACH) -> Tensor | None:
        """`x * factor` at no cost, by changing the scales and constants that made `x`. None where that can't be."""
        if not reach or (x in self.shared and reach < _REACH) or as_constant(factor) is None:
            return None
        factor = factor.reshape((1,) * (x.ndim - factor.ndim) + factor.shape)
        primitive, inputs = x.node.primitive, x.node.inputs
        with origin_of(x.node):
            if x in self._products:
                wide, scale = self._products[x]
                return self.widen(wide, combined(scale * factor))
            if isinstance(primitive, p.Reshape | p.Permute):
                if isinstance(primitive, p.Permute):
                    moved: Tensor | None = factor.transpose(sorted(range(x.ndim), key=primitive.order.__getitem__))
                else:
                    moved = reshaped_parameter(factor, x.shape, inputs[0].shape)
                inner = None if moved is None else self.merge(inputs[0], fold(moved), positive, reach - 1)
                return None if inner is None else apply(primitive, inner)
            if isinstance(primitive, p.Map) and primitive.operation in ("add", "sub", *["max", "min"] * positive):
                terms = [self._merge_term(tensor, factor, positive, reach - 1) for tensor in inputs]
                if all(term is not None for term in terms):
                    return elementwise(primitive.operation, *terms).broadcast_to(x.shape)
        return None

    def _merge_term(self, x: Tensor, factor: Tensor, positive: bool, reach: int) -> Tensor | None:
        if (term := as_constant(x)) is None:
            return self.merge(x, factor, positive, reach)
        if term.size == 1 and _is_zero(term):
            return term
        # A constant that grew, or a large one in float32, would cost more to read than the product saves.
        product = term * factor
        small = product.size <= max(product.shape, default=1) or product.size == max(term.size, factor.size) < 1 << 16
        return combined(product, role=None) if small else None
