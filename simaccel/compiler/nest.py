"""What fusion makes of a graph: loop nests that compute one stored tensor each, and the control flow around them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from simaccel.compiler.indexing import Axis, Form, Index
from simaccel.dtypes import DType
from simaccel.graph import Node, Tensor
from simaccel.graph.primitives import Shape
from simaccel.integers import row_major


@dataclass(eq=False)
class Storage:
    """Where a tensor is kept between nests. Storages that turn out to be one place are merged."""

    name: str
    shape: Shape
    dtype: DType
    role: str = "activations"
    data: Callable[[], np.ndarray] | None = None
    external: bool = False  # an input, an output or a constant, and so in DRAM throughout
    order: Shape | None = None  # of its dimensions in memory, outermost first
    merged: Storage | None = None

    @property
    def home(self) -> Storage:
        storage = self
        while storage.merged is not None:
            storage = storage.merged
        return storage

    @property
    def nbytes(self) -> int:
        return self.dtype.bytes(math.prod(self.shape))

    @property
    def strides(self) -> list[int]:
        order = self.order or range(len(self.shape))
        by_dimension = dict(zip(order, row_major([self.shape[dimension] for dimension in order])))
        return [by_dimension[dimension] for dimension in range(len(self.shape))]

    def keep_row_major(self) -> None:
        self.order = tuple(range(len(self.shape)))

    def merge_into(self, other: Storage) -> None:
        other.order = other.order or self.order
        other.external |= self.external
        if other.role == "activations":
            other.role = self.role
        self.merged = other


class Kind(Enum):
    PENDING = auto()  # its producer has not been reached yet
    SAME = auto()  # another name for its argument
    LOAD = auto()  # its argument, if any, is the run-time index
    PACKED = auto()  # a constant, which may be laid out in any way
    NUMBER = auto()
    POSITION = auto()
    MAP = auto()
    REDUCE = auto()
    RUNNING = auto()
    CONTRACT = auto()
    CUSTOM = auto()


@dataclass(eq=False)
class Value:
    """What is known at each point of a nest. Which fields matter depends on its kind."""

    dtype: DType
    kind: Kind = Kind.PENDING
    operation: str = ""
    arguments: list[Value] = field(default_factory=list)
    over: list[Axis] = field(default_factory=list)  # the axes that it reduces, or runs along
    axes: list[Axis] = field(default_factory=list)  # the axes along which it varies
    number: float | int = 0
    storage: Storage | None = None
    index: Index = Index(())
    address: Form = Form()
    data: Callable[[], np.ndarray] | None = None  # for a packed constant: an array over `axes`
    running_max: Value | None = None  # for a sum in an online softmax: rescale it whenever this rises
    sparsity: tuple[int, int] | None = None
    parameters: tuple[float, ...] = ()
    unit: str = ""

    def become(self, kind: Kind, operation: str = "", *arguments: Value) -> Value:
        self.kind, self.operation, self.arguments = kind, operation, list(arguments)
        return self

    @property
    def resolved(self) -> Value:
        value = self
        while value.kind is Kind.SAME:
            value = value.arguments[0]
        return value


def mapped(operation: str, dtype: DType, *arguments: Value) -> Value:
    return Value(dtype, Kind.MAP, operation, list(arguments))


def converted(value: Value, dtype: DType) -> Value:
    return value if value.dtype is dtype else mapped("cast", dtype, value)


@dataclass(eq=False)
class Nest:
    """Computes `root` at every point of `axes` and writes it to `target`. One layer of the result."""

    target: Storage
    index: Index
    root: Value
    axes: list[Axis]
    address: Form = Form()
    indices: Value | None = None  # for a scatter
    combine: str | None = None
    nodes: list[Node] = field(default_factory=list)
    anchor: Node | None = None  # the contraction, or the first reduction, that it is built around
    fusions: list[tuple[str, Node]] = field(default_factory=list)  # what to give up, in order, if it doesn't fit
    copies: Storage | None = None  # set if it only copies that storage, whole

    def scattered_axes(self) -> set[Axis]:
        """Those along which results are written in order. A sparse product's groups are ordered too, but summed."""
        contracted = {axis for value in self.values() if value.kind is Kind.CONTRACT for axis in value.over}
        return {axis for axis in self.axes if axis.ordered and not axis.summed} - contracted

    def values(self) -> list[Value]:
        """Every value once, arguments first."""
        found: dict[Value, None] = {}

        def visit(value: Value) -> Value:
            value = value.resolved
            if value not in found:
                value.arguments = [visit(argument) for argument in value.arguments]
                found[value] = None
            return value

        if self.indices is not None:
            self.indices = visit(self.indices)
        self.root = visit(self.root)
        return list(found)


@dataclass(eq=False)
class Tiled:
    """Writes `source` into `target` as many times along each dimension as fit."""

    node: Node
    source: Storage
    target: Storage


@dataclass(eq=False)
class Assertion:
    node: Node
    flag: Storage
    message: str


@dataclass(eq=False)
class Checkpoint:
    """From here `storage` holds `tensor`."""

    tensor: Tensor
    storage: Storage


@dataclass(eq=False)
class Rounds:
    """A loop. Its flag is read after `body`, and then `carry` moves the next state into place."""

    node: Node
    index: Axis
    limit: int | None
    count: Storage | None
    state: list[Storage]
    body: list[Task]
    stop: Storage | None
    carry: list[Task]


@dataclass(eq=False)
class Choice:
    node: Node
    flag: Storage
    if_true: list[Task]
    if_false: list[Task]


Task = Nest | Tiled | Assertion | Checkpoint | Rounds | Choice


def inner_tasks(task: Task) -> list[Task]:
    if isinstance(task, Rounds):
        return task.body + task.carry
    return task.if_true + task.if_false if isinstance(task, Choice) else []


def every_task(tasks: Sequence[Task]) -> Iterator[Task]:
    for task in tasks:
        yield task
        yield from every_task(inner_tasks(task))


def own_storages(task: Task) -> list[Storage]:
    """The storages that a task touches, leaving out the tasks inside it."""
    used: list[Storage | None]
    match task:
        case Nest():
            used = [*(value.storage for value in task.values() if value.kind is Kind.LOAD), task.target]
        case Tiled():
            used = [task.source, task.target]
        case Rounds():
            used = [task.count, task.stop, *task.state]
        case Checkpoint():
            used = [task.storage]
        case _:
            used = [task.flag]
    return [storage.home for storage in used if storage is not None]
