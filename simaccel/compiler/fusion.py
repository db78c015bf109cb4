"""Fusion: walks a graph from its results back, and computes each tensor inside its reader's nest or stores it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

import numpy as np

from simaccel.compiler import indexing
from simaccel.compiler.affinity import Affinity, is_short_sum
from simaccel.compiler.indexing import Axis, Form, Index, along, combine, leaves, unflatten, volume
from simaccel.compiler.nest import Kind, Nest, Storage, Value, converted, mapped
from simaccel.dtypes import DType
from simaccel.elementwise import identity
from simaccel.graph import Node, Tensor
from simaccel.graph import primitives as p
from simaccel.integers import row_major

MAX_FUSED = 48  # operations in one nest


class Zone(Enum):
    """Where in a nest a value is wanted."""

    RESULT = auto()  # on the way to the root
    REDUCED = auto()  # under a reduction
    OPERAND = auto()  # under a contraction
    CHAINED = auto()  # under a contraction that takes its operand from another one, tile by tile
    INDEX = auto()  # as the index of a gather or a scatter


@dataclass(eq=False)
class Use:
    nest: Nest
    index: Index
    value: Value
    zone: Zone
    space: list[Axis]  # the axes along which its reader works
    product: Value | None = None  # the contraction that it is an operand of


@dataclass
class Policy:
    """Which fusions to make. `refused` holds (fusion, node) pairs that did not fit or did not pay."""

    allows: Callable[[str, Node], bool]
    units: Mapping[str, str]  # by operator, the added unit that takes it over
    room: int  # the bytes of a tensor that can surely stay on chip
    refused: set[tuple[str, Node]] = field(default_factory=set)
    chained: set[Node] = field(default_factory=set)  # contractions that compute their left operand as they go
    shared_sums: dict[Node, int] = field(default_factory=dict)  # contractions whose sum is split, and in how many

    def permits(self, fusion: str, node: Node) -> bool:
        return (fusion, node) not in self.refused and self.allows(fusion, node)


def open_nest(target: Storage, shape: Sequence[int], origin: Sequence[int] | None = None) -> tuple[Nest, Use]:
    """A nest that fills a box of `target`, and the use that gives its root."""
    axes = [Axis(extent) for extent in shape]
    forms = tuple(map(along, axes))
    placed = tuple(form.shifted(start) for form, start in zip(forms, origin)) if origin else forms
    nest = Nest(target, Index(placed), Value(target.dtype), [axis for axis in axes if axis.extent != 1])
    return nest, Use(nest, Index(forms), nest.root, Zone.RESULT, list(nest.axes))


def load(use: Use, storage: Storage) -> None:
    """A gather's table keeps the index that it was given."""
    use.value.kind, use.value.storage, use.value.index = Kind.LOAD, storage, use.index
    if use.index.flat:
        storage.keep_row_major()


def set_number(value: Value, number: float | int) -> Value:
    value.become(Kind.NUMBER).number = number
    return value


class Fuser:
    """Fuses the elementwise operations, reductions, contractions and gathers of one region."""

    def __init__(self, affinity: Affinity, policy: Policy, uses: defaultdict[Tensor, list[Use]]) -> None:
        self.affinity, self.policy, self.uses = affinity, policy, uses
        self.helpers: list[Nest] = []  # nests that must run just before the one being built

    def want(self, tensor: Tensor, use: Use, **changes: Any) -> Value:
        wanted = replace(use, value=Value(tensor.dtype), **changes)
        self.uses[tensor].append(wanted)
        return wanted.value

    def distinct(self, uses: list[Use]) -> list[Use]:
        """Uses of the same elements in the same nest share one value, in the widest space that any has."""
        if len(uses) < 2:
            return uses
        first: dict[object, Use] = {}
        for use in sorted(uses, key=lambda use: -volume(use.space)):
            kept = first.setdefault((use.nest, use.index.key(), use.zone is Zone.OPERAND and use), use)
            if kept is not use:
                use.value.become(Kind.SAME, "", kept.value)
        return list(first.values())

    def pass_through(self, node: Node, use: Use) -> bool:
        """Send a use of a view on to the view's input, if descriptors can express it."""
        source, view = node.inputs[0], node.primitive
        assert isinstance(view, p.View)
        if isinstance(view, p.Pad) and not source.size and not use.index.is_padded and not use.index.flat:
            set_number(use.value, view.value)
            use.nest.nodes.append(node)
            return True
        index = indexing.through(view, use.index, source.shape, node.outputs[0].shape) if source.size else None
        if index is not None:
            use.index = index
            use.nest.nodes.append(node)
            self.uses[source].append(use)
        return index is not None

    def can_inline(self, node: Node, uses: list[Use]) -> bool:
        tensor, primitive = node.outputs[0], node.primitive
        if not all(use.index.is_plain and len(use.nest.fusions) < MAX_FUSED for use in uses):
            return False
        if isinstance(primitive, p.Running) or self._taken_over(tensor):
            return False
        if isinstance(primitive, p.Map) and self.affinity.is_unpacked(tensor):
            return self.policy.permits("elementwise", node)
        if len(uses) == 1 and self._can_join(node, uses[0]):
            return True
        return self.policy.permits("elementwise", node) and self.affinity.detach_widening(tensor)

    def _can_join(self, node: Node, use: Use) -> bool:
        tensor, primitive = node.outputs[0], node.primitive
        anchor = self._anchor(tensor)
        if self._is_attention(node, use):
            return True
        if anchor is None:
            allowed = isinstance(primitive, p.Gather) or use.zone is not Zone.OPERAND
            return allowed and self.policy.permits("elementwise", node)
        if anchor in self.affinity.products:
            return self._can_follow(anchor, tensor, use)
        if use.zone in (Zone.OPERAND, Zone.INDEX) or not self.policy.permits("elementwise", node):
            return False
        taken = use.nest.anchor
        among_rows = taken is None or (isinstance(taken.primitive, p.Reduce) and taken not in self.affinity.products)
        if not among_rows and (use.zone is Zone.RESULT or taken not in self.policy.chained):
            return False
        return anchor is not node or self._is_last_sum(use) or self._row_forms(node, use) is not None

    def _anchor(self, tensor: Tensor) -> Node | None:
        """Without its contraction, an epilogue is a chain like any other."""
        anchor = self.affinity.anchor.get(tensor)
        follows = anchor is not None and anchor is not tensor.node and isinstance(anchor.primitive, p.Contract)
        return None if anchor and follows and not self.policy.permits("epilogue", anchor) else anchor

    def _can_follow(self, anchor: Node, tensor: Tensor, use: Use) -> bool:
        """Whether a contraction's result can be used in the nest that makes it, each element once."""
        nest, covered = use.nest, volume(use.index.axes)
        if covered != tensor.size or not self.policy.permits("epilogue", anchor):
            return False
        if use.zone is Zone.RESULT:
            return nest.anchor in (None, anchor) and covered == volume(nest.axes)
        alone = all(node is anchor for fusion, node in nest.fusions if fusion == "chain")
        if nest.anchor not in self.policy.chained:
            alone &= all(fusion != "rows" for fusion, _ in nest.fusions)
        wanted = (use.zone is Zone.CHAINED and isinstance(anchor.primitive, p.Contract)) or (
            use.zone is Zone.REDUCED and is_short_sum(anchor)
        )
        return bool(wanted and alone and covered == volume(use.space) and self.policy.permits("chain", anchor))

    def _is_last_sum(self, use: Use) -> bool:
        """Whether a reduction here can be the nest's one tiled reduction."""
        covered = volume(use.index.axes)
        return use.zone is Zone.RESULT and covered == volume(use.nest.axes)

    def _row_forms(self, node: Node, use: Use) -> list[Form] | None:
        """Forms for a reduction's axes out of those that its result is broadcast along, as in a softmax."""
        assert isinstance(node.primitive, p.Reduce)
        own = set(use.index.axes)
        space = use.space if use.nest.anchor in self.policy.chained else use.nest.axes
        spare = [axis for axis in leaves(space) if axis not in own]
        shape = tuple(node.inputs[0].shape[axis] for axis in sorted(node.primitive.axes))
        chained = any(fusion == "chain" for fusion, _ in use.nest.fusions)
        if volume(spare) != math.prod(shape) or chained or not self.policy.permits("rows", node):
            return None
        return unflatten(combine(map(along, spare), row_major([axis.extent for axis in spare])), shape)

    def define(self, node: Node, use: Use) -> None:
        """Compute a node's result as the value of `use`."""
        tensor, primitive, nest = node.outputs[0], node.primitive, use.nest
        nest.nodes.append(node)
        anchor = self._anchor(tensor)
        if self._taken_over(tensor):
            self._define_custom(tensor, use)
            return
        if self._is_attention(node, use):
            self._define_attention(node, use)
            return
        if anchor is not None and isinstance(anchor.primitive, p.Contract) and use.zone is not Zone.RESULT:
            nest.fusions.insert(0, ("chain", anchor))
        if use.value is not nest.root:
            follows = anchor is not None and isinstance(anchor.primitive, p.Contract)
            nest.fusions.append(("epilogue", anchor) if anchor and follows else ("elementwise", node))
        if use.zone is Zone.RESULT:
            nest.anchor = nest.anchor or anchor
        match primitive:
            case p.Map():
                use.value.become(Kind.MAP, primitive.operation, *(self.want(x, use) for x in node.inputs))
            case p.Reduce():
                self._define_reduce(node, primitive, use)
            case p.Running():
                self._define_running(node, primitive, use)
            case p.Contract():
                self._define_contract(node, primitive, use)
            case p.Gather():
                table, indices = node.inputs
                use.value.arguments = [self.want(indices, use, zone=Zone.INDEX)]
                self.uses[table].append(replace(use, index=looked_up(use.index, table, primitive.axis)))

    def _define_reduce(self, node: Node, reduce: p.Reduce, use: Use) -> None:
        source, nest = node.inputs[0], use.nest
        if not source.size:
            set_number(use.value, identity(reduce.operation, source.dtype))
            return
        dimensions = sorted(reduce.axes)
        if self._is_last_sum(use):
            axes = [Axis(source.shape[dimension], summed=True) for dimension in dimensions]
            nest.axes += [axis for axis in axes if axis.extent != 1]
            forms = list(map(along, axes))
        else:
            forms = self._row_forms(node, use) or []
            nest.fusions.insert(0, ("rows", node))
            for axis in Index(tuple(forms)).axes:
                axis.whole = True
        replaced = dict(zip(dimensions, forms))
        index = Index(tuple(replaced.get(dimension, form) for dimension, form in enumerate(use.index.forms)))
        reduced = self.want(source, use, index=index, zone=Zone.REDUCED, space=index.axes)
        use.value.over = Index(tuple(forms)).axes
        use.value.become(Kind.REDUCE if use.value.over else Kind.SAME, reduce.operation, reduced)

    def _define_running(self, node: Node, running: p.Running, use: Use) -> None:
        use.nest.anchor = node
        use.value.over = list(use.index.forms[running.axis].terms)
        source = self.want(node.inputs[0], use, zone=Zone.INDEX)
        use.value.become(Kind.RUNNING if use.value.over else Kind.SAME, running.operation, source)
        for axis in use.value.over:
            axis.summed = axis.ordered = True

    def _define_contract(self, node: Node, contract: p.Contract, use: Use) -> None:
        a, b = node.inputs
        if not a.size:
            set_number(use.value, 0)
            return
        extents = contract.extents(a.shape, b.shape)
        nested = use.zone is not Zone.RESULT
        forms = dict(zip(contract.result, use.index.forms))
        if not nested and node in self.policy.shared_sums:
            use, forms = self._share_sum(node, contract, use)
            extents[contract.summed[0]] //= self.policy.shared_sums[node]
        axes = [Axis(extents[letter], summed=not nested, whole=nested) for letter in contract.summed]
        for letter, axis in zip(contract.summed, axes):
            forms[letter] = combine([forms.get(letter, Form()), along(axis)], [axis.extent, 1])
        value, nest = use.value, use.nest
        value.over, value.axes = [axis for axis in axes if axis.extent != 1], use.index.axes
        value.sparsity = contract.sparsity
        nest.axes += value.over
        left, right = (Index(tuple(forms[letter] for letter in side)) for side in (contract.left, contract.right))
        left_zone = Zone.OPERAND
        if node in self.policy.chained and not nested:
            left_zone = Zone.CHAINED
            _keep_columns_whole(value, left.axes)
        operands = ((a, left, left_zone), (b, right, Zone.OPERAND))
        wanted = (self.want(x, use, index=i, zone=zone, space=i.axes, product=value) for x, i, zone in operands)
        value.become(Kind.CONTRACT, "", *wanted)

    def _share_sum(self, node: Node, contract: p.Contract, use: Use) -> tuple[Use, dict[str, Form]]:
        """Put a contraction in a nest of its own that makes partial sums side by side, and add them up here."""
        result, parts = node.outputs[0], self.policy.shared_sums[node]
        partial = Storage("partial_sums", (parts, *result.shape), result.dtype)
        nest, inner = open_nest(partial, partial.shape)
        nest.anchor, nest.nodes = node, [node]
        self.helpers.append(nest)
        part = Axis(parts, summed=True)
        use.nest.axes.append(part)
        loaded = replace(use, index=Index((along(part), *use.index.forms)), value=Value(result.dtype))
        load(loaded, partial)
        use.value.become(Kind.REDUCE, "add", loaded.value).over = [part]
        return inner, dict(zip(contract.summed[0] + contract.result, inner.index.forms))

    def _is_attention(self, node: Node, use: Use) -> bool:
        """Whether this is a softmax of one contraction's result, over just the axes that another one sums."""
        if use.zone is not Zone.OPERAND or use.product is None or use.product.arguments[0] is not use.value:
            return False
        found = self.affinity.softmax_behind(node.outputs[0])
        if found is None or found.scores.dtype.bits < 16 or not self.policy.permits("attention", node):
            return False
        scores, dimension, _ = found
        anchor, summed = self.affinity.anchor.get(scores), leaves(use.product.over)
        sums_row = set(use.index.forms[dimension].terms) == set(summed) and all(axis.summed for axis in summed)
        follows = anchor is not None and isinstance(anchor.primitive, p.Contract)
        return bool(summed) and sums_row and follows and volume(use.index.axes) == scores.size

    def _define_attention(self, node: Node, use: Use) -> None:
        """An online softmax: weights are relative to the greatest score so far, and are normalised last."""
        found, product = self.affinity.softmax_behind(node.outputs[0]), use.product
        assert found is not None and product is not None
        dtype = product.dtype
        use.nest.fusions.insert(0, ("attention", node))
        _keep_columns_whole(product, use.index.axes)
        scores = converted(self.want(found.scores, use, zone=Zone.CHAINED, space=use.index.axes, product=None), dtype)
        # A finite floor, so that a tile of masked scores gives weights of zero and not NaN.
        floor = set_number(Value(dtype), float(np.finfo(dtype.numpy).min))
        peak = Value(dtype, Kind.REDUCE, "max", [mapped("max", dtype, scores, floor)], product.over)
        weights = mapped("exp", dtype, mapped("sub", dtype, scores, peak))
        use.value.become(Kind.SAME, "", converted(weights, use.value.dtype))
        total = Value(dtype, Kind.REDUCE, "add", [weights], product.over, running_max=peak)
        result = mapped("div", dtype, replace(product, running_max=peak), total)
        if found.guarded:
            zero = set_number(Value(dtype), 0.0)
            result = mapped("where", dtype, mapped("lt", DType.BOOL, zero, total), result, zero)
        product.become(Kind.SAME, "", result)

    def _taken_over(self, tensor: Tensor) -> str | None:
        name = next((name for name in tensor.calls if name in self.policy.units), None)
        return name if name and ("unit", tensor.node) not in self.policy.refused else None

    def _define_custom(self, tensor: Tensor, use: Use) -> None:
        name = self._taken_over(tensor)
        assert name is not None
        arguments = dict(tensor.calls[name].arguments)
        row = use.index.forms[tensor.axis(arguments.pop("axis", -1))] if tensor.ndim else Form()
        operands = []
        for x in arguments.values():
            if isinstance(x, Tensor):
                own = zip(use.index.forms[tensor.ndim - x.ndim :], x.shape)
                index = Index(tuple(form if extent != 1 else Form() for form, extent in own))
                operands.append(self.want(x, use, index=index, zone=Zone.OPERAND))
        value = use.value.become(Kind.CUSTOM, name, *operands)
        value.unit, value.over, value.axes = self.policy.units[name], list(row.terms), use.index.axes
        value.parameters = tuple(float(x) for x in arguments.values() if isinstance(x, int | float))
        use.nest.anchor = tensor.node
        use.nest.fusions.insert(0, ("unit", tensor.node))
        for axis in value.over:
            axis.whole = axis.ordered = True


def looked_up(index: Index, table: Tensor, dimension: int) -> Index:
    lookup = Axis(table.shape[dimension], ordered=True)
    forms = (*index.forms[:dimension], Form(((lookup, 1),)), *index.forms[dimension + 1 :])
    return Index(forms, lookup=lookup)


def _keep_columns_whole(product: Value, left: Collection[Axis]) -> None:
    """Otherwise the left operand would be computed again for each tile of columns."""
    for axis in leaves(product.axes):
        axis.whole |= axis not in left
