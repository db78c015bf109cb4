"""The rewrite that puts a graph's weights, activations and caches into narrower types."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from simaccel import ops
from simaccel.dtypes import DType
from simaccel.elementwise import identity
from simaccel.frontends.precision.codes import Coded, group_size, quantise
from simaccel.frontends.precision.narrowed import NarrowedGraph
from simaccel.frontends.precision.products import multiply, split_axis, split_letter
from simaccel.frontends.precision.scaling import Scaler, as_constant, unbroadcast
from simaccel.frontends.precision.spec import LARGEST, Precision
from simaccel.frontends.precision.storage import Storage, gathered_table, is_matrix, is_weight, viewed
from simaccel.graph import Graph, Node, Origin, Tensor, fold
from simaccel.graph import primitives as p
from simaccel.graph.origin import current_origin
from simaccel.graph.regions import Region
from simaccel.graph.rewrite import Rewriter, origin_of
from simaccel.graph.tensor import apply


def _is_real(dtype: DType) -> bool:
    """Narrower floats are the codes of a model that is quantised already."""
    return dtype.is_float and dtype.bits >= 16


class Narrower(Rewriter):
    """Each old tensor has a wide form, in `new`, or a narrow one, in `narrow` too, that its readers widen."""

    def __init__(self, graph: NarrowedGraph, precision: Precision, originals: Mapping[Tensor, Tensor]) -> None:
        super().__init__()
        self.graph, self.precision, self.originals = graph, precision, originals
        self.storage, self.scaler = Storage(graph.measured), Scaler()
        self.narrow: dict[Tensor, Coded] = {}
        self._widened: dict[tuple[Tensor, Origin | None], Tensor] = {}
        self._scales: dict[tuple[Tensor, DType], Tensor] = {}
        self._weights: dict[tuple[Tensor, p.Shape, int | None], Coded] = {}

    # The two forms

    def _wide_type(self, dtype: DType) -> DType:
        return DType.FLOAT32 if self.precision.activations and _is_real(dtype) else dtype

    def _narrow_type(self, tensor: Tensor) -> DType | None:
        if not _is_real(tensor.dtype) or tensor not in self.storage.varying:
            return None
        return (self.precision.kv if tensor.role == "kv" else None) or self.precision.activations

    def _scale(self, old: Tensor, dtype: DType) -> Tensor | None:
        if dtype not in LARGEST:
            return None
        while old in self.storage.shares_scale:
            old = self.storage.shares_scale[old]
        if (old, dtype) not in self._scales:
            self._scales[old, dtype] = self.graph.scale(old, dtype)
        return self._scales[old, dtype]

    def _encode(self, wide: Tensor, dtype: DType, scale: Tensor | None) -> Coded:
        if scale is None:
            return Coded(wide.astype(dtype))
        return Coded(self.scaler.narrow(wide.astype(DType.FLOAT32), scale, dtype), scale)

    def _store(self, old: Tensor, dtype: DType) -> Coded:
        wide = self.get(old)
        if self.depth and dtype in LARGEST:  # calibration can't see into a region, so the chip measures the range
            self.scaler.shared.add(wide)
            return self._encode(wide, dtype, ops.maximum(ops.reduce_max(abs(wide)), 1e-20) / LARGEST[dtype])
        return self._encode(wide, dtype, self._scale(old, dtype))

    def _recoded(self, old: Tensor, dtype: DType, scale: Tensor | None) -> Tensor:
        coded = self.narrow.get(old)
        if coded is None or coded.codes.dtype is not dtype or coded.scales is not scale:
            coded = self._encode(self.get(old), dtype, scale)
        return coded.codes

    def get(self, tensor: Tensor) -> Tensor:
        """Every layer widens for itself, so that no wide copy is kept for several."""
        if tensor not in self.narrow:
            return self.new[tensor]
        key = tensor, current_origin.get()
        if key not in self._widened:
            codes, scale, _ = self.narrow[tensor]
            wide = codes if scale is None else self.scaler.widen(codes, scale)
            self._widened[key] = wide.astype(self._wide_type(tensor.dtype))
        return self._widened[key]

    def _pair(self, old: Tensor, new: Tensor, scale: Tensor | None = None) -> None:
        if old in self.originals and not self.depth:
            self.graph.counterparts[new] = self.originals[old], scale

    def bind(self, old: Tensor, new: Tensor) -> None:
        self.narrow.pop(old, None)
        super().bind(old, new)
        self._pair(old, new)
        dtype = self._narrow_type(old)
        if dtype and (old in self.storage.stored or old.role):
            coded = self._store(old, dtype)
            if coded.codes is not new:
                coded.codes.role = "activations"  # which tells the compiler that the layer ends here
            self._bind_narrow(old, coded)
        elif self.storage.uses[old] > 1:
            self.scaler.shared.add(new)

    def _bind_narrow(self, old: Tensor, coded: Coded) -> None:
        self.new[old], self.narrow[old] = coded.codes, coded
        coded.codes.name, coded.codes.role = coded.codes.name or old.name, old.role or coded.codes.role
        self._pair(old, coded.codes, coded.scales)

    def declare(self, graph: Graph, name: str, tensor: Tensor) -> None:
        dtype = self._narrow_type(tensor)
        is_state = any(tensor is other for other in self.graph.measured.overwrites.values())
        if dtype and (tensor.role or not (is_state or tensor in self.storage.masks)):
            self._bind_narrow(tensor, Coded(graph.input(name, tensor.shape, dtype), self._scale(tensor, dtype)))
        else:  # state shares its place with an output, whose type stays
            self._bind_narrow(tensor, Coded(graph.input(name, tensor.shape, tensor.dtype)))

    def result(self, tensor: Tensor) -> Tensor:
        """Only an output with a role, which the chip itself takes up again, is narrow."""
        if tensor.role and tensor in self.narrow:
            return self.new[tensor]
        new = self.get(tensor).astype(tensor.dtype)
        self._pair(tensor, new)
        return new

    def _region(self, region: Region, parameters: Iterable[tuple[Tensor, Tensor]] = ()) -> list[Tensor]:
        outside = dict(self._widened), dict(self._weights)
        results = super()._region(region, parameters)
        self._widened, self._weights = outside
        return results

    # Nodes

    def visit(self, node: Node) -> None:
        old, primitive = node.outputs[0], node.primitive
        new: Tensor | Coded | None = None
        if isinstance(primitive, p.Map):
            new = self._map(primitive, node.inputs)
        elif isinstance(primitive, p.Contract):
            new = self._contract(primitive, node.inputs) if old in self.storage.activations else None
        elif _is_real(old.dtype):
            new = self._move(node, old)
        if new is None:
            super().visit(node)
        elif isinstance(new, Tensor):
            self.bind(old, new)
        else:
            self._bind_narrow(old, new)
            if old.role and (dtype := self._narrow_type(old)):  # a cache may differ in type from what it is a view of
                scale = self._scale(old, dtype)
                with origin_of(viewed(old).node):
                    self._bind_narrow(old, Coded(self._recoded(old, dtype, scale), scale))

    def _map(self, primitive: p.Map, inputs: tuple[Tensor, ...]) -> Tensor | Coded:
        dtype = self._wide_type(primitive.dtype)
        if primitive.operation == "cast" and inputs[0] in self.narrow and dtype is self._wide_type(inputs[0].dtype):
            return self.narrow[inputs[0]]
        wide = [self.get(tensor) for tensor in inputs]
        if primitive.operation == "cast":
            return wide[0].astype(dtype)
        if primitive.operation == "bitcast":
            return apply(primitive, wide[0].astype(inputs[0].dtype)).astype(dtype)
        for x, factor in (wide, wide[::-1]) if primitive.operation == "mul" else ():
            scales = None if x in self.scaler.shared else as_constant(factor)
            if scales is not None and not is_matrix(scales) and (merged := self.scaler.merge(x, scales)) is not None:
                return merged
        return apply(replace(primitive, dtype=dtype), *wide)

    def _move(self, node: Node, old: Tensor) -> Tensor | Coded | None:
        """What only moves or selects values does so in the narrow form. None where there is none."""
        primitive = node.primitive
        if isinstance(primitive, p.Constant):
            return self._constant(old)
        if isinstance(primitive, p.Gather) and (rows := self._rows_of_weights(old)) is not None:
            return rows
        if isinstance(primitive, p.Concat):
            dtype = self._narrow_type(old)
            if not dtype or old not in self.storage.activations or (self.depth and dtype in LARGEST):
                return None
            scale = self._scale(old, dtype)
            return Coded(apply(primitive, *(self._recoded(part, dtype, scale) for part in node.inputs)), scale)
        if not node.inputs or node.inputs[0] not in self.narrow:
            return None
        codes, scale, _ = self.narrow[node.inputs[0]]
        match primitive:
            case p.Pad(value=value) if value and scale is not None:  # as under a max-pool
                if value != identity("max", DType.FLOAT32):
                    return None
                return Coded(apply(replace(primitive, value=-int(LARGEST[codes.dtype])), codes), scale)
            case p.Reduce(operation="max" | "min") if codes.dtype.is_integer:
                return Coded(apply(primitive, codes), scale)
            case p.Scatter(combine=None) if old.role:
                updates = self._recoded(node.inputs[2], codes.dtype, scale)
                return Coded(apply(primitive, codes, self.get(node.inputs[1]), updates), scale)
            case p.View() | p.Repeat() | p.Gather() | p.Require():
                return Coded(apply(primitive, codes, *map(self.get, node.inputs[1:])), scale)
        return None

    # Weights

    def _constant(self, old: Tensor) -> Tensor | Coded:
        """Vectors, such as biases, are added to wide sums, and stay wide."""
        if not is_matrix(old):
            return fold(old.astype(self._wide_type(old.dtype)))
        dtype = self.precision.weights
        return Coded(fold(ops.cast(old, old.dtype if dtype is None or dtype in LARGEST else dtype, saturate=True)))

    def _group_size(self, extent: int) -> int:
        return group_size(extent, self.precision.group) if self.precision.weights is DType.INT4 else extent

    def _quantised(self, old: Tensor, axes: p.Shape, grouped: int | None) -> Coded:
        """Weights with a scale for all along `axes`. The axis `grouped` becomes two: groups, and their members."""
        assert self.precision.weights
        size = 0 if grouped is None else self._group_size(old.shape[grouped])
        if (table := gathered_table(old, axes)) is not None:
            assert isinstance(old.node.primitive, p.Gather)
            axis, indices = old.node.primitive.axis, self.get(unbroadcast(old.node.inputs[1]))
            if grouped is not None:
                axis, indices = axis + (axis > grouped), ops.expand_dims(indices, grouped)
            shape = old.shape if grouped is None else split_axis(old.shape, grouped, size)

            def gather(part: Tensor) -> Tensor:
                extents = [n if i == axis or part.shape[i] > 1 else 1 for i, n in enumerate(shape)]
                return apply(p.Gather(axis), part, indices.broadcast_to(extents))

            return Coded(*(None if part is None else gather(part) for part in self._quantised(table, axes, grouped)))  # type: ignore[arg-type]
        key = old, axes, grouped
        if key not in self._weights:
            if grouped is None:
                self._weights[key] = quantise(old, axes, self.precision.weights)
            else:
                scale_type = {DType.INT8: DType.INT8, DType.BFLOAT16: DType.BFLOAT16}.get(
                    self.precision.activations or old.dtype, DType.FLOAT16
                )
                split = old.reshape(split_axis(old.shape, grouped, size))
                members = tuple(axis + (axis >= grouped) for axis in axes)
                self._weights[key] = quantise(split, members, self.precision.weights, (grouped, scale_type))
        return self._weights[key]

    def _rows_of_weights(self, old: Tensor) -> Tensor | None:
        """A look-up in a table of embeddings reads their codes and scales."""
        last = old.ndim - 1
        table = gathered_table(old, (last,))
        if table is None or table in self.storage.varying:
            return None
        if self.precision.weights not in LARGEST or not is_matrix(table):
            return None
        grouped = last if self._group_size(old.shape[last]) < old.shape[last] else None
        codes, *scales = self._quantised(old, (last,), grouped)
        wide = codes.astype(DType.FLOAT32)
        for factor in scales:
            wide = wide if factor is None else wide * factor.broadcast_to(wide.shape)
        return wide.reshape(old.shape).astype(self._wide_type(old.dtype))

    def _contract(self, contraction: p.Contract, inputs: tuple[Tensor, ...]) -> Tensor | None:
        if not all(_is_real(tensor.dtype) and tensor.size for tensor in inputs):
            return None
        sides = contraction.left, contraction.right
        summed = [tuple(axis for axis, c in enumerate(letters) if c in contraction.summed) for letters in sides]
        weights = [is_weight(tensor, axes, self.storage.varying) for tensor, axes in zip(inputs, summed)]
        extents = contraction.extents(*(tensor.shape for tensor in inputs))
        candidates = contraction.summed[-1:] if contraction.sparsity else contraction.summed
        letter = max(candidates, key=extents.__getitem__, default="")
        size = self._group_size(extents[letter]) if letter and sum(weights) == 1 else 0
        if not size or size == extents[letter] or (contraction.sparsity and size % contraction.sparsity[1]):
            letter = ""
        operands = []
        for tensor, letters, axes, weight in zip(inputs, sides, summed, weights):
            grouped = letters.index(letter) if letter else None
            if weight and self.precision.weights in LARGEST:
                operands.append(self._quantised(tensor, axes, grouped))
                continue
            codes, scale, _ = self._operand(tensor, weight)
            shape = codes.shape if grouped is None else split_axis(codes.shape, grouped, size)
            operands.append(Coded(codes.reshape(shape), scale))
        contraction, group = split_letter(contraction, letter) if letter else (contraction, "")
        sums = multiply(contraction, operands[0], operands[1], group, self.scaler)
        return sums.astype(self._wide_type(inputs[0].dtype.accumulator))

    def _operand(self, old: Tensor, weight: bool) -> Coded:
        dtype = self.precision.weights if weight else self._narrow_type(old)
        if old in self.narrow and (weight or self.narrow[old].codes.dtype.bits <= (dtype or old.dtype).bits):
            return self.narrow[old]
        if weight:
            return Coded(fold(ops.cast(old, dtype, saturate=True)) if dtype else self.get(old))
        return self._store(old, dtype) if dtype else self.narrow.get(old) or Coded(self.get(old))
