"""What a program is made of: buffers, commands on them, waits between commands, and the regions around them.

A command has one `shape`. Each operand visits it with strides of its own, as in `numpy.nditer`: stride 0 repeats an
input, and on an output it marks an axis that is reduced. A command with an extent of zero does nothing and waits
for nothing, for free.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from simaccel.dtypes import DType
from simaccel.hardware.costs import DRAM
from simaccel.program.expr import Index, Variable

Number = int | float


@dataclass(eq=False)
class Buffer:
    """`depth` slots in a memory, each of `shape`, row-major, and starting on a whole byte.

    In a private scratchpad each core has its own copy, unless `core` names the one that all cores' DMAs reach.
    """

    name: str
    memory: str
    address: int
    dtype: DType
    shape: tuple[int, ...]
    depth: int = 1
    core: int | None = None
    data: Callable[[], np.ndarray] | None = None  # a constant's values, in DRAM before the first command
    role: str = "activations"  # what its DRAM traffic counts as: or "weights", "scales", "kv"

    @functools.cached_property
    def slot_bytes(self) -> int:
        return self.dtype.bytes(math.prod(self.shape))

    @property
    def end(self) -> int:
        return self.address + self.depth * self.slot_bytes


class Access(NamedTuple):
    """Elements of a buffer: `offset` plus a stride for each axis of the command, all in elements, within one slot.

    The slot advances with each round of the loop `rotate`, and does not start again when that loop does.
    With no buffer, the operand of a vector command is the int64 position itself.
    """

    buffer: Buffer | None
    offset: Index
    strides: tuple[int, ...]
    rotate: Loop | None = None


class Wait(NamedTuple):
    """Start only after a run of command `on` has finished; if there has been none, there is nothing to wait for.

    It is the latest run in program order or, with `loop`, the latest when the round `distance` rounds ago ended.
    It is the run on the waiting core or, with `all_cores`, on each core.
    """

    on: Command
    loop: Loop | None = None
    distance: int = 0
    all_cores: bool = False


@dataclass(eq=False)
class Layer:
    """What results report a group of commands as."""

    name: str
    op: str
    nodes: tuple[str, ...] = ()
    tiling: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class TileNest:
    """The compiler's promise about a layer's commands, which lets the host make its tiles of results side by side.

    They write `tiles` and one tensor, which they do not otherwise read. Each tile of results has bytes of its own
    there, and a core finishes one before it writes the next. A write that begins at the start of a slot of `tiles`, and
    does not accumulate, ends the use of all that the slot held. Another command runs between two passes of the layer.
    """

    tiles: tuple[Buffer, ...]


@dataclass(eq=False, kw_only=True)
class Command:
    """Each of `cores` runs the command, with its own number as `CORE`, on the engine that `queue` names.

    An engine starts and finishes its commands in order, so a later one may overwrite what an earlier one read or
    wrote, and may accumulate onto it. To read an earlier one's result in any other way it needs a wait.
    """

    shape: tuple[Index, ...]
    cores: range = range(1)
    waits: list[Wait] = field(default_factory=list)
    layer: Layer | None = None
    nest: TileNest | None = None
    name: str = ""
    line: int | None = None  # in a trace file

    kind: ClassVar[str]

    @property
    def queue(self) -> str:
        raise NotImplementedError

    @property
    def reads(self) -> tuple[Access, ...]:
        raise NotImplementedError

    @property
    def writes(self) -> tuple[Access, ...]:
        raise NotImplementedError

    @property
    def operands(self) -> tuple[Access, ...]:
        return self.reads + self.writes

    def __str__(self) -> str:
        place = f"line {self.line}" if self.line else self.layer.name if self.layer else ""
        return " ".join(filter(None, [self.kind, self.name and repr(self.name), place and f"({place})"]))


@dataclass(eq=False, kw_only=True)
class Transfer(Command):
    """A DMA command. It joins the load queue or the store queue: by default stores are those that end in DRAM."""

    target: Access
    store: bool | None = None

    @property
    def queue(self) -> str:
        to_dram = self.target.buffer is not None and self.target.buffer.memory == DRAM
        return "store" if (to_dram if self.store is None else self.store) else "load"

    @property
    def writes(self) -> tuple[Access, ...]:
        return (self.target,)


@dataclass(eq=False, kw_only=True)
class Copy(Transfer):
    """A strided copy between any two memories.

    With `before` and `after`, the target has a border of `value` that wide on each axis. The source then covers
    only the inside, and its offset is that of the first element inside.
    `multicast` gives the core whose read this core shares: that core must read the same elements.
    """

    source: Access
    before: tuple[Index, ...] = ()
    after: tuple[Index, ...] = ()
    value: Number = 0
    multicast: Index | None = None

    kind = "copy"

    @property
    def reads(self) -> tuple[Access, ...]:
        return (self.source,)


@dataclass(eq=False, kw_only=True)
class Fill(Transfer):
    value: Number

    kind = "fill"

    @property
    def reads(self) -> tuple[Access, ...]:
        return ()


@dataclass(eq=False, kw_only=True)
class Indexed(Transfer):
    """A copy in which one side moves by `step` elements times an index, which is read from a scratchpad.

    An index is at least `-limit` and under `limit`, or the run is refused. Negative ones count from `limit`.
    """

    source: Access
    indices: Access
    step: int
    limit: int

    @property
    def reads(self) -> tuple[Access, ...]:
        return (self.source, self.indices)


@dataclass(eq=False, kw_only=True)
class Gather(Indexed):
    """The source is indexed."""

    kind = "gather"


@dataclass(eq=False, kw_only=True)
class Scatter(Indexed):
    """The target is indexed. With `combine`, a reduction, it is read and merged with; without, the last one wins."""

    combine: str | None = None

    kind = "scatter"


@dataclass(eq=False, kw_only=True)
class Matmul(Command):
    """`target = a * b`, summed over the axes where the target's stride is 0, plus its old value if `accumulate` > 0.

    Of the other axes, those where `b` has stride 0 are rows, those where only `a` has are columns, and the rest are
    batches. With `sparsity` (n, m) the last axis is summed and has extent m. Along it `b` and `positions` have
    only n elements: the weights that are kept, and which of the m places each belongs in.
    """

    a: Access
    b: Access
    target: Access
    accumulate: Index = 0
    sparsity: tuple[int, int] | None = None
    positions: Access | None = None

    kind = "matmul"

    @property
    def queue(self) -> str:
        return "matrix"

    @property
    def reads(self) -> tuple[Access, ...]:
        return (self.a, self.b) if self.positions is None else (self.a, self.b, self.positions)

    @property
    def writes(self) -> tuple[Access, ...]:
        return (self.target,)


class Step(NamedTuple):
    """One step of a vector expression, giving `dtype`: `input` number `value`, the `constant` `value`, or one of
    `elementwise.OPERATIONS` on the results of the earlier steps that `arguments` number."""

    operation: str
    dtype: DType
    arguments: tuple[int, ...] = ()
    value: Number = 0


@dataclass(eq=False, kw_only=True)
class Vector(Command):
    """`target` is the last step of `expression`. It may be an input too, if it visits the same elements in step.

    With `reduce`, results are combined over the axes where the target's stride is 0, starting from its old value
    if `accumulate` > 0, and `running`, if given, receives each partial result. `counts_macs` marks a contraction
    that runs here rather than on the matrix unit.
    """

    inputs: tuple[Access, ...]
    expression: tuple[Step, ...]
    target: Access
    reduce: str | None = None
    accumulate: Index = 0
    running: Access | None = None
    counts_macs: bool = False

    kind = "vector"

    @property
    def queue(self) -> str:
        return "vector"

    @property
    def reads(self) -> tuple[Access, ...]:
        return self.inputs

    @property
    def writes(self) -> tuple[Access, ...]:
        return (self.target,) if self.running is None else (self.running, self.target)


@dataclass(eq=False, kw_only=True)
class Custom(Command):
    """Runs `operator` on the added unit named `unit`. Rows are the last axis, and arrive whole."""

    unit: str
    operator: str
    inputs: tuple[Access, ...]
    target: Access
    parameters: tuple[float, ...] = ()

    kind = "custom"

    @property
    def queue(self) -> str:
        return self.unit

    @property
    def reads(self) -> tuple[Access, ...]:
        return self.inputs

    @property
    def writes(self) -> tuple[Access, ...]:
        return (self.target,)


@dataclass(eq=False, kw_only=True)
class Read(Command):
    """Reads one integer or bool into `scalar`. No later command, on any core, is issued until it has arrived.

    Without values the scalar is `assume`. With `require`, this is an assertion: zero refuses the run with that message.
    """

    source: Access
    scalar: Variable
    assume: int = 0
    require: str | None = None
    shape: tuple[Index, ...] = ()

    kind = "read"

    @property
    def queue(self) -> str:
        return "load"

    @property
    def reads(self) -> tuple[Access, ...]:
        return (self.source,)

    @property
    def writes(self) -> tuple[Access, ...]:
        return ()


@dataclass(eq=False)
class Loop:
    """Runs `body` for `index` from 0 to `rounds` - 1, or until a round ends with `until` above 0.

    A loop that is `open` has no count of its own: using up its rounds refuses the run.
    """

    index: Variable
    rounds: Index
    body: list[Item] = field(default_factory=list)
    until: Index = 0
    open: bool = False


@dataclass(eq=False)
class Branch:
    """Runs `if_true` when `condition` is above 0."""

    condition: Index
    if_true: list[Item] = field(default_factory=list)
    if_false: list[Item] = field(default_factory=list)


@dataclass(eq=False)
class Label:
    """Says that a whole tensor lies at `access` at this point, so that a check can look at it. Costs nothing."""

    key: Hashable
    shape: tuple[int, ...]
    access: Access
    layer: Layer | None = None


Item = Command | Loop | Branch | Label


def flatten(items: Sequence[Item]) -> Iterator[Item]:
    """Every item once, in the order written, regions before what they hold."""
    for item in items:
        yield item
        if isinstance(item, Loop):
            yield from flatten(item.body)
        elif isinstance(item, Branch):
            yield from flatten(item.if_true + item.if_false)


@dataclass(eq=False)
class Program:
    """Inputs are in their DRAM buffers before the first command, and outputs must be in theirs after the last."""

    name: str
    body: list[Item] = field(default_factory=list)
    inputs: dict[str, Buffer] = field(default_factory=dict)
    outputs: dict[str, Buffer] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def commands(self) -> list[Command]:
        return [item for item in flatten(self.body) if isinstance(item, Command)]

    def buffers(self) -> list[Buffer]:
        used = {access.buffer: None for command in self.commands() for access in command.operands}
        return [b for b in dict.fromkeys([*self.inputs.values(), *self.outputs.values(), *used]) if b is not None]

    def layers(self) -> list[Layer]:
        return [layer for layer in dict.fromkeys(command.layer for command in self.commands()) if layer is not None]


@dataclass
class Record:
    """What the data decided, in program order: the scalar of each read, and the indices of each gather and scatter.

    Indices are not negative. A command gives one for each position on the axes where its indices' stride is not 0.
    """

    scalars: np.ndarray
    indices: np.ndarray
