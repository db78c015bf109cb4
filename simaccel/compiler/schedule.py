"""Turns a graph into tasks: nests for what fusion stores, and control flow around them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from simaccel.compiler.affinity import Affinity
from simaccel.compiler.copies import Handover, copy_nest, elide_copies
from simaccel.compiler.fusion import Fuser, Policy, Use, Zone, load, looked_up, open_nest, set_number
from simaccel.compiler.indexing import Axis, along
from simaccel.compiler.naming import every_node
from simaccel.compiler.nest import Assertion, Checkpoint, Choice, Kind, Rounds, Storage, Task, Tiled
from simaccel.errors import WorkloadError
from simaccel.graph import Graph, Node, Tensor
from simaccel.graph import primitives as p
from simaccel.graph.regions import Branch, Loop, Region
from simaccel.limits import MAX_COMMAND_ELEMENTS


@dataclass
class Schedule:
    tasks: list[Task]
    inputs: dict[str, Storage]
    outputs: dict[str, Storage]


def schedule(graph: Graph, policy: Policy) -> Schedule:
    scheduler = _Scheduler(policy)
    inputs = {name: scheduler.home(tensor) for name, tensor in graph.inputs.items()}
    outputs = {
        name: inputs[graph.overwrites[name].name or ""] if name in graph.overwrites else _new_storage(name, tensor)
        for name, tensor in graph.outputs.items()
    }
    for storage in (*inputs.values(), *outputs.values()):
        storage.external = True
        storage.keep_row_major()
    nodes = graph.nodes()
    for tensor in (tensor for node in every_node(nodes) for tensor in node.outputs):
        if tensor.size > MAX_COMMAND_ELEMENTS:
            raise WorkloadError(f"the tensor {tensor} has more than the limit of {MAX_COMMAND_ELEMENTS:,} elements")
    for node in nodes:
        if isinstance(node.primitive, p.Input) and node.outputs[0] not in scheduler.homes:
            raise WorkloadError(f"input {node.primitive.name!r} belongs to another graph, or to the body of a loop")
    overwritten = [outputs[name] for name in graph.overwrites]
    body, carry = scheduler.region(nodes, list(graph.outputs.values()), list(outputs.values()), overwritten, top=True)
    return Schedule(body + carry, inputs, outputs)


def _new_storage(name: str, tensor: Tensor) -> Storage:
    return Storage(name, tensor.shape, tensor.dtype, tensor.role or "activations")


def _parts(concat: Node, origin: Sequence[int]) -> list[tuple[Tensor, Node, list[int]]]:
    """Each input, with its reader and where it begins, last first."""
    assert isinstance(concat.primitive, p.Concat)
    parts, axis, start = [], concat.primitive.axis, [*origin]
    for part in concat.inputs:
        parts.append((part, concat, [*start]))
        start[axis] += part.shape[axis]
    return parts[::-1]


class _Scheduler:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.homes: dict[Tensor, Storage] = {}
        self.round_counters: dict[Tensor, Axis] = {}

    def home(self, tensor: Tensor) -> Storage:
        if tensor not in self.homes:
            origin, primitive = tensor.node.origin, tensor.node.primitive
            storage = _new_storage(tensor.name or (origin and (origin.name or origin.op)) or "tensor", tensor)
            if isinstance(primitive, p.Constant):
                storage.data, storage.external, storage.role = primitive.load, True, tensor.role or "weights"
                storage.keep_row_major()
            self.homes[tensor] = storage
        return self.homes[tensor]

    def region(
        self,
        nodes: Sequence[Node],
        results: Sequence[Tensor],
        places: Sequence[Storage],
        reusable: Sequence[Storage] = (),
        top: bool = False,
    ) -> tuple[list[Task], list[Task]]:
        """The tasks that compute `results`, and then those that put the first of them in `places`.

        `reusable` are those places that the region also reads, and may overwrite once it is done with them.
        """
        builder = _RegionBuilder(self, nodes, results, top)
        tasks = builder.tasks()
        handovers = [
            Handover(self.home(result), place, result.node) for result, place in zip(results, places) if result.size
        ]
        kept = [self.home(result) for result in results[len(places) :]]
        return elide_copies(tasks, builder.made, reusable, handovers, kept)


class _RegionBuilder:
    def __init__(self, scheduler: _Scheduler, nodes: Sequence[Node], results: Sequence[Tensor], top: bool) -> None:
        self.scheduler, self.home, self.nodes, self.top = scheduler, scheduler.home, nodes, top
        self.uses: defaultdict[Tensor, list[Use]] = defaultdict(list)
        self.fuser = Fuser(Affinity(nodes, results), scheduler.policy, self.uses)
        self.stored = set(results)
        self.first = nodes[0].serial if nodes else 0  # older nodes lie outside the region
        self.made: list[Storage] = []

    def tasks(self) -> list[Task]:
        backwards: list[list[Task]] = []
        for node in reversed(self.nodes):
            wanted = any(tensor in self.stored or tensor in self.uses for tensor in node.outputs)
            if wanted or isinstance(node.primitive, p.Require):
                tasks = self._visit(node)
                backwards.append([*self.fuser.helpers, *tasks])
                self.fuser.helpers.clear()
        # What is left comes from outside the region.
        for tensor in sorted({*self.uses, *self.stored}, key=lambda tensor: tensor.node.serial):
            backwards.append(self._outside(tensor))
        return [task for tasks in reversed(backwards) for task in tasks]

    def _keep(self, tensor: Tensor) -> Storage:
        self.stored.add(tensor)
        return self.home(tensor)

    def _load_all(self, tensor: Tensor, uses: list[Use]) -> None:
        for use in self.fuser.distinct(uses):
            load(use, self.home(tensor))

    def _outside(self, tensor: Tensor) -> list[Task]:
        uses, primitive = self.fuser.distinct(self.uses.pop(tensor, [])), tensor.node.primitive
        if tensor in self.scheduler.round_counters:
            return self._positions(tensor, uses)
        for use in uses:
            immediate = isinstance(primitive, p.Constant) and tensor.size == 1 and not primitive.lazy
            if immediate and not use.index.is_padded and not use.index.lookup:
                set_number(use.value, primitive.compute().item())
            else:
                load(use, self.home(tensor))
        return []

    def _positions(self, tensor: Tensor, uses: list[Use]) -> list[Task]:
        """An iota or a loop's index needs no memory, unless something must find it there."""
        stored = [use for use in uses if use.index.spans or use.index.lookup]
        tasks: list[Task] = []
        if stored or tensor in self.stored:
            self._load_all(tensor, stored)
            nest, root = open_nest(self.home(tensor), tensor.shape)
            nest.nodes.append(tensor.node)
            uses, tasks = [*uses, root], [nest]
            self.made.append(nest.target)
        for use in uses:
            if use not in stored:
                counter = self.scheduler.round_counters.get(tensor)
                use.value.become(Kind.POSITION).address = along(counter) if counter else use.index.forms[0]
        self.stored.discard(tensor)
        return tasks

    def _visit(self, node: Node) -> list[Task]:
        primitive = node.primitive
        if isinstance(primitive, p.Input | p.Constant):
            return []
        if isinstance(primitive, Loop | Branch):
            for tensor in node.outputs:
                self._load_all(tensor, self.uses.pop(tensor, []))
            tasks = self._loop(node, primitive) if isinstance(primitive, Loop) else self._branch(node, primitive)
            return tasks + self._finish(node.outputs)
        tensor = node.outputs[0]
        uses = self.uses.pop(tensor, [])
        if isinstance(primitive, p.Require):
            return self._require(node, primitive, uses)
        if not tensor.size:
            self._load_all(tensor, uses)
            return []
        if isinstance(primitive, p.Iota):
            return self._positions(tensor, uses)
        if isinstance(primitive, p.View):
            if tensor not in self.stored:
                uses = [use for use in uses if not self.fuser.pass_through(node, use)]
                if not uses:
                    return []
        elif isinstance(primitive, p.Map | p.Reduce | p.Contract | p.Gather):
            uses = self.fuser.distinct(uses)
            if tensor not in self.stored and self.fuser.can_inline(node, uses):
                for use in uses:
                    self.fuser.define(node, use)
                return []
        self._load_all(tensor, uses)
        return self._store(node, self.home(tensor)) + self._finish([tensor])

    def _finish(self, tensors: Sequence[Tensor]) -> list[Task]:
        self.made += map(self.home, tensors)
        return [Checkpoint(tensor, self.home(tensor)) for tensor in tensors if self.top and tensor.size]

    def _store(self, node: Node, target: Storage) -> list[Task]:
        primitive = node.primitive
        if isinstance(primitive, p.Concat):
            return self._concat(node, target)
        if isinstance(primitive, p.Scatter):
            return self._scatter(node, primitive, target)
        if isinstance(primitive, p.Repeat):
            return self._repeat(node, target)
        nest, use = open_nest(target, target.shape)
        if isinstance(primitive, p.View):
            self.fuser.pass_through(node, use)
        else:
            self.fuser.define(node, use)
        return [nest]

    def _repeat(self, node: Node, target: Storage) -> list[Task]:
        source, tasks = self._keep(node.inputs[0]), list[Task]()
        in_dram = not node.inputs[0].node.inputs
        if in_dram and source.nbytes <= min(self.scheduler.policy.room, target.nbytes / 4):
            # By way of a tensor that can stay on chip, so that it is not read from DRAM for each repetition.
            nest, use = open_nest(_new_storage(source.name, node.inputs[0]), source.shape)
            load(use, source)
            nest.nodes.append(node)
            source, tasks = nest.target, [nest]
        source.keep_row_major()
        target.keep_row_major()
        return [*tasks, Tiled(node, source, target)]

    def _concat(self, node: Node, target: Storage) -> list[Task]:
        """The parts of an inner concatenation go straight to their places in the outer one."""
        tasks: list[Task] = []
        pending = _parts(node, [0] * len(target.shape))
        while pending:
            part, reader, origin = pending.pop()
            only_here = len(self.fuser.affinity.readers[part]) == 1 and part not in self.stored
            if isinstance(part.node.primitive, p.Concat) and only_here and part.node.serial >= self.first:
                pending += _parts(part.node, origin)
            elif part.size:
                nest, use = open_nest(target, part.shape, origin)
                nest.nodes.append(reader)
                self.uses[part].append(use)
                tasks.append(nest)
        return tasks

    def _scatter(self, node: Node, scatter: p.Scatter, target: Storage) -> list[Task]:
        table, indices, updates = node.inputs
        tasks: list[Task] = [copy_nest(self._keep(table), target, node)]
        if updates.size:
            nest, use = open_nest(target, updates.shape)
            for axis in use.index.forms[scatter.axis].terms:
                axis.ordered = True
            nest.index, nest.combine = looked_up(use.index, table, scatter.axis), scatter.combine
            nest.indices = self.fuser.want(indices, use, zone=Zone.INDEX)
            nest.nodes.append(node)
            self.uses[updates].append(use)
            tasks.append(nest)
        return tasks

    def _require(self, node: Node, require: p.Require, uses: list[Use]) -> list[Task]:
        (source, flag), tensor = node.inputs, node.outputs[0]
        self.uses[source] += uses
        tasks: list[Task] = [Assertion(node, self._keep(flag), require.message)]
        if tensor in self.stored and tensor.size:
            tasks += [copy_nest(self._keep(source), self.home(tensor), node), *self._finish([tensor])]
        return tasks

    def _capture(self, *regions: Region) -> None:
        for region in regions:
            self.stored.update(t for t in region.captured if t not in self.scheduler.round_counters)

    def _loop(self, node: Node, loop: Loop) -> list[Task]:
        scheduler, state = self.scheduler, [self.home(tensor) for tensor in node.outputs]
        scheduler.homes.update(zip(loop.state, state))
        index = Axis(2**62 if loop.limit is None else max(loop.limit, 1), counts_rounds=True)
        scheduler.round_counters[loop.index] = index
        self._capture(loop.body)
        first = [copy_nest(self._keep(x), place, node) for x, place in zip(node.inputs, state) if x.size]
        count = self._keep(node.inputs[len(state)]) if loop.counted else None
        body, carry = scheduler.region(loop.body.nodes, loop.body.results, state, state)
        stop = self.home(loop.body.results[-1]) if loop.stops else None
        return [*first, Rounds(node, index, loop.limit, count, state, body, stop, carry)]

    def _branch(self, node: Node, branch: Branch) -> list[Task]:
        places = [self.home(tensor) for tensor in node.outputs]
        self._capture(branch.if_true, branch.if_false)
        yes, no = (
            self.scheduler.region(side.nodes, side.results, places) for side in (branch.if_true, branch.if_false)
        )
        return [Choice(node, self._keep(node.inputs[0]), yes[0] + yes[1], no[0] + no[1])]
