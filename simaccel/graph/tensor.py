"""Tensors and the nodes that make them. A tensor behaves like a NumPy array, but records instead of computing."""

from __future__ import annotations

import math
import reprlib
import string
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from simaccel.dtypes import DType, as_dtype
from simaccel.elementwise import ON_BOOLS, OPERATIONS
from simaccel.errors import WorkloadError, expect
from simaccel.graph import primitives as p
from simaccel.graph.origin import Call, Origin, current_origin, operator, serials
from simaccel.graph.primitives import Shape, Spec
from simaccel.limits import MAX_RANK


class Node:
    """A primitive applied to tensors."""

    __slots__ = ("inputs", "origin", "outputs", "primitive", "serial")

    def __init__(self, primitive: p.Primitive, inputs: Sequence[Tensor], results: Iterable[Spec]) -> None:
        self.primitive = primitive
        self.inputs = tuple(inputs)
        self.outputs = tuple(Tensor(self, *spec) for spec in results)
        self.origin: Origin | None = current_origin.get()
        self.serial = next(serials)


def _binary(operation: str, swap: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def method(self: Tensor, other: Any) -> Tensor:
        return elementwise(operation, other, self) if swap else elementwise(operation, self, other)

    return method


class Tensor:
    """A value of static shape. `==` compares elements, so keep tensors in dicts and sets, and compare with `is`."""

    __slots__ = ("calls", "dtype", "name", "node", "role", "shape")
    __array_ufunc__ = None  # so that `array + tensor` comes here
    __hash__ = object.__hash__

    def __init__(self, node: Node, shape: Shape, dtype: DType) -> None:
        if len(shape) > MAX_RANK:
            raise WorkloadError(f"a tensor has {len(shape)} axes, and the limit is {MAX_RANK}")
        self.node, self.shape, self.dtype = node, shape, dtype
        self.name: str | None = None  # what the source model calls it
        self.role: str | None = None  # what its traffic counts as, where not plain weights or activations
        self.calls: dict[str, Call] = {}  # the operator calls that returned it, by operator name

    def __repr__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no value yet: use `cond` or `where` to choose by it")

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.dtype.bytes(self.size)

    @property
    def is_constant(self) -> bool:
        return isinstance(self.node.primitive, p.Constant)

    def axis(self, axis: int) -> int:
        """An axis counted from the front."""
        expect(-self.ndim <= axis < self.ndim, f"{self} has no axis {axis}")
        return int(axis) % self.ndim

    def astype(self, dtype: Any) -> Tensor:
        dtype = as_dtype(dtype)
        return self if dtype is self.dtype else apply(p.Map("cast", dtype), self)

    def reshape(self, *shape: Any) -> Tensor:
        extents = _integers(shape)
        if extents.count(-1) == 1 and (known := -math.prod(extents)):
            extents = tuple(self.size // known if extent == -1 else extent for extent in extents)
        return self if extents == self.shape else apply(p.Reshape(extents), self)

    def transpose(self, *order: Any) -> Tensor:
        axes = tuple(map(self.axis, _integers(order))) or tuple(reversed(range(self.ndim)))
        return self if axes == tuple(range(self.ndim)) else apply(p.Permute(axes), self)

    @property
    def T(self) -> Tensor:
        return self.transpose()

    def broadcast_to(self, shape: Sequence[int]) -> Tensor:
        shape = _integers(shape)
        ranked = self.reshape((1,) * (len(shape) - self.ndim) + self.shape)
        return ranked if ranked.shape == shape else apply(p.Broadcast(shape), ranked)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[position] for position in range(self.shape[self.axis(0)]))

    def __getitem__(self, key: Any) -> Tensor:
        """NumPy's basic indexing: integers, slices, None and an ellipsis."""
        items = list(key) if isinstance(key, tuple) else [key]
        named = sum(item is not None and item is not ... for item in items)
        expect(named <= self.ndim, f"too many indices for {self}")
        rest = next((position for position, item in enumerate(items) if item is ...), len(items))
        items[rest : rest + 1] = [slice(None)] * (self.ndim - named)
        ranges: list[range] = []
        shape = []
        for item in items:
            if item is None:
                shape.append(1)
                continue
            whole = range(self.shape[len(ranges)])
            if isinstance(item, slice):
                ranges.append(whole[item])
                shape.append(len(ranges[-1]))
            else:
                expect(isinstance(item, int | np.integer), f"cannot index by {item!r}: use `gather`")
                expect(-len(whole) <= item < len(whole), f"index {item} is outside axis {len(ranges)} of {self}")
                ranges.append(range(whole[item], whole[item] + 1))
        unchanged = ranges == [range(extent) for extent in self.shape]
        return (self if unchanged else apply(p.Slice(tuple(ranges)), self)).reshape(shape)

    __add__, __radd__ = _binary("add"), _binary("add", swap=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swap=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swap=True)
    __mod__, __rmod__ = _binary("mod"), _binary("mod", swap=True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", swap=True)
    __and__, __rand__ = _binary("and"), _binary("and", swap=True)
    __or__, __ror__ = _binary("or"), _binary("or", swap=True)
    __xor__, __rxor__ = _binary("xor"), _binary("xor", swap=True)
    __lshift__, __rlshift__ = _binary("shl"), _binary("shl", swap=True)
    __rshift__, __rrshift__ = _binary("shr"), _binary("shr", swap=True)
    __lt__, __gt__ = _binary("lt"), _binary("lt", swap=True)
    __le__, __ge__ = _binary("le"), _binary("le", swap=True)
    __eq__, __ne__ = _binary("eq"), _binary("ne")  # type: ignore[assignment]

    def __neg__(self) -> Tensor:
        return elementwise("neg", self)

    def __pos__(self) -> Tensor:
        return self

    def __abs__(self) -> Tensor:
        return self if self.dtype is DType.BOOL else elementwise("abs", self)

    def __invert__(self) -> Tensor:
        return elementwise("not", self)

    def __truediv__(self, other: Any) -> Tensor:
        return _true_divide(self, other)

    def __rtruediv__(self, other: Any) -> Tensor:
        return _true_divide(other, self)

    def __floordiv__(self, other: Any) -> Tensor:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Any) -> Tensor:
        return _floor_divide(other, self)

    def __matmul__(self, other: Any) -> Tensor:
        return matmul(self, other)

    def __rmatmul__(self, other: Any) -> Tensor:
        return matmul(other, self)


def _integers(values: Sequence[Any]) -> Shape:
    """Takes `(2, 3)` or `((2, 3),)`, as NumPy's methods do."""
    if len(values) == 1 and not isinstance(values[0], int | np.integer):
        values = values[0]
    whole = tuple(map(int, values))
    if whole != tuple(values):
        raise WorkloadError(f"extents and axes are whole numbers, not {tuple(values)}")
    return whole


def apply(primitive: p.Primitive, *inputs: Tensor) -> Tensor:
    """Apply a primitive that has one result."""
    return Node(primitive, inputs, [primitive.infer(*inputs)]).outputs[0]


def as_array(value: Any, what: str = "") -> np.ndarray:
    """`what` names the value in a refusal."""
    try:
        return np.asarray(value)
    except ValueError:
        raise WorkloadError(f"{what or reprlib.repr(value)} is not one array of numbers") from None


def _numbers(value: Any) -> np.ndarray:
    array = as_array(value)
    if array.dtype.kind in "OSUc":
        raise WorkloadError(f"expected one tensor, or real numbers, but got {reprlib.repr(value)}")
    return array


def type_of(value: Any) -> DType:
    """Plain Python floats are float32, and integers int32 unless they need more."""
    if isinstance(value, Tensor | np.ndarray | np.generic):
        return as_dtype(value.dtype)
    array = _numbers(value)
    if array.dtype == np.int64 and np.array_equal(array, array.astype(np.int32)):
        return DType.INT32
    return DType.FLOAT32 if array.dtype == np.float64 else as_dtype(array.dtype)


def constant(value: Any, dtype: Any = None) -> Tensor:
    """A tensor with a known value."""
    array, dtype = _numbers(value), type_of(value) if dtype is None else as_dtype(dtype)
    with np.errstate(over="ignore"):
        array = array.astype(dtype.numpy)  # a copy, since the caller may go on to change theirs
    return Node(p.Constant(lambda: array, lazy=False), (), [Spec(array.shape, dtype)]).outputs[0]


def lazy_constant(shape: Sequence[int], dtype: Any, load: Callable[[], np.ndarray]) -> Tensor:
    """A constant that is loaded only when values are asked for, and anew each time."""
    return Node(p.Constant(load, lazy=True), (), [Spec(tuple(map(int, shape)), as_dtype(dtype))]).outputs[0]


def as_tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else constant(value)


def _common_type(a: DType, b: DType) -> DType:
    if a is b:
        return a
    if a.is_float != b.is_float:
        return a if a.is_float else b
    if a.is_float:
        return max(a, b, key=lambda dtype: dtype.bits) if a.bits != b.bits else DType.FLOAT32
    wider = as_dtype(np.promote_types(*("int8" if dtype.bits < 8 else dtype.value for dtype in (a, b))))
    return DType.INT64 if wider.is_float else wider


def promote(*values: Any) -> list[Tensor]:
    """Bring values to one type. Tensors decide it; arrays and scalars follow, unless they are of a higher kind."""
    typed = [value.dtype for value in values if isinstance(value, Tensor)] or [type_of(values[0])]
    dtype = typed[0]
    for other in typed[1:]:
        dtype = _common_type(dtype, other)
    for value in values:
        if isinstance(value, Tensor) or dtype.is_float:
            continue
        own = type_of(value)
        if own.is_float or dtype is DType.BOOL or not np.array_equal(value, np.asarray(value).astype(dtype.numpy)):
            dtype = _common_type(dtype, own)
    return [value.astype(dtype) if isinstance(value, Tensor) else constant(value, dtype) for value in values]


def broadcast_shape(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    columns = [set(column) - {1} for column in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes))]
    expect(all(len(column) <= 1 for column in columns), f"shapes {', '.join(map(str, shapes))} do not broadcast")
    return tuple(column.pop() if column else 1 for column in columns)


def elementwise(operation: str, *values: Any) -> Tensor:
    """One of `elementwise.OPERATIONS`, with promotion and broadcasting."""
    if operation == "where":
        inputs = [as_tensor(values[0]).astype(DType.BOOL), *promote(*values[1:])]
    else:
        inputs = promote(*values)
    if inputs[-1].dtype is DType.BOOL:
        operation = ON_BOOLS.get(operation, operation)
        if operation in ("mod", "pow", "shl", "shr"):  # as in NumPy
            inputs = [tensor.astype(DType.INT8) for tensor in inputs]
    shape = broadcast_shape(*(tensor.shape for tensor in inputs))
    dtype = DType.BOOL if OPERATIONS[operation].gives_bool else inputs[-1].dtype
    return apply(p.Map(operation, dtype), *(tensor.broadcast_to(shape) for tensor in inputs))


def _true_divide(a: Any, b: Any) -> Tensor:
    return elementwise("div", *(x if x.dtype.is_float else x.astype(DType.FLOAT32) for x in promote(a, b)))


def _floor_divide(a: Any, b: Any) -> Tensor:
    a, b = promote(a, b)
    if a.dtype.is_float:
        return elementwise("round", elementwise("div", a - a % b, b))
    if a.dtype is DType.BOOL:
        a, b = a.astype(DType.INT8), b.astype(DType.INT8)
    towards_zero = elementwise("div", a, b)
    return towards_zero if a.dtype.kind == "u" else towards_zero - (a % b != elementwise("fmod", a, b))


# Other ways to a product's sums, each giving None where it does not apply. Operators that have one add it here.
PRODUCT_FORMS: list[Callable[[p.Contract, Tensor, Tensor], Tensor | None]] = []


def product(equation: str, a: Any, b: Any, sparsity: tuple[int, int] | None = None) -> Tensor:
    """A `Contract` by its einsum equation, not yet narrowed."""
    operands, result = equation.split("->")
    left, right = operands.split(",")
    contraction = p.Contract(left, right, result, sparsity)
    if not (type_of(a).is_integer and type_of(a).accumulator is type_of(b).accumulator):
        a, b = promote(a, b)
    a, b = as_tensor(a), as_tensor(b)
    for form in PRODUCT_FORMS:
        if (sums := form(contraction, a, b)) is not None:
            return sums
    return apply(contraction, a, b)


def finish(total: Tensor, bias: Any, *operands: Any) -> Tensor:
    """Add a bias to the sums of a `product`, and only then round them to the float type of its operands."""
    total = total if bias is None else total + bias
    floats = [x for x in operands if isinstance(x, Tensor) and x.dtype.is_float]
    return total.astype(promote(*floats)[0].dtype) if floats else total


def without_broadcast_axes(x: Any, letters: str, other: Any, other_letters: str) -> tuple[Any, str]:
    """An operand of a product and its letters, less the axes of extent one that the other operand stretches."""
    extents = dict(zip(other_letters, other.shape))
    kept = [(c, extent) for c, extent in zip(letters, x.shape) if extent != 1 or extents.get(c, 1) == 1]
    return x.reshape([extent for _, extent in kept]), "".join(c for c, _ in kept)


def matmul_sums(a: Any, b: Any) -> Tensor:
    """`matmul`, not yet narrowed."""
    a, b = (x if isinstance(x, Tensor) else _numbers(x) for x in (a, b))
    fits = a.ndim and b.ndim and a.shape[-1] == b.shape[-min(b.ndim, 2)]
    expect(fits, f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
    batch = string.ascii_uppercase[: len(broadcast_shape(a.shape[:-2], b.shape[:-2]))]
    rows, columns = "m" * (a.ndim > 1), "n" * (b.ndim > 1)
    left, right = f"{batch}{rows}k"[-a.ndim :], f"{batch}k{columns}"[-b.ndim :]
    (a, left), (b, right) = without_broadcast_axes(a, left, b, right), without_broadcast_axes(b, right, a, left)
    return product(f"{left},{right}->{batch}{rows}{columns}", a, b)


@operator
def matmul(a: Any, b: Any, bias: Any = None) -> Tensor:
    """NumPy's `matmul`, batched and broadcast, plus `bias`."""
    return finish(matmul_sums(a, b), bias, a, b)


def topological(results: Iterable[Tensor], known: Container[Tensor] = (), since: int = 0) -> list[Node]:
    """The nodes that `results` need, producers first, short of `known` tensors and of nodes made before `since`."""
    found: set[Node] = set()
    pending = list(results)
    while pending:
        tensor = pending.pop()
        if tensor.node not in found and tensor.node.serial >= since and tensor not in known:
            found.add(tensor.node)
            pending.extend(tensor.node.inputs)
    return sorted(found, key=lambda node: node.serial)


def inputs_behind(tensor: Tensor) -> list[Tensor]:
    """The inputs that a tensor is computed from."""
    return [node.outputs[0] for node in topological([tensor]) if isinstance(node.primitive, p.Input)]
