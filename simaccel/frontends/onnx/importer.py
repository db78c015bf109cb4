"""Turns ONNX nodes into primitives: those of the main graph, of subgraphs and of function bodies."""

from __future__ import annotations

import contextlib
import graphlib
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from simaccel.errors import SimaccelError, UnsupportedError, WorkloadError, expect
from simaccel.frontends.onnx.constants import Folder, Storage, folding_keeps_traffic
from simaccel.frontends.onnx.functions import opsets_of, plain_domain, schema_with_body, standard_body
from simaccel.frontends.onnx.protos import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto
from simaccel.frontends.onnx.registry import OnnxNode, Subgraph, TensorSequence, bindings
from simaccel.graph import Tensor, as_tensor, origin
from simaccel.limits import MAX_ONNX_NESTING, MAX_ONNX_NODES

# What a binding or the onnx library raises on a node whose inputs or attributes make no sense.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, MemoryError, RuntimeError, TypeError, ValueError)
_TOO_MANY = f"the model expands to more than {MAX_ONNX_NODES:,} nodes"


@dataclass(frozen=True)
class Scope:
    opsets: Mapping[str, int]
    values: ChainMap[str, Any] = field(default_factory=ChainMap)  # tensors, sequences, and None for an input not given
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)  # of the function being expanded
    prefix: str | None = ""  # of node names; None inside a standard operator, which stays one node
    depth: int = 0


@dataclass(frozen=True)
class Problem:
    node: str
    op_type: str
    error: SimaccelError


def node_name(node: NodeProto) -> str:
    return node.name or next(filter(None, node.output), node.op_type)


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.type == AttributeProto.GRAPH]


def names_read(node: NodeProto) -> Iterator[str]:
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        yield from (name for inner in graph.node for name in names_read(inner))
        yield from (output.name for output in graph.output)


def _needed_in_order(nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[NodeProto]:
    """The nodes that the outputs need, producers first. Some converters leave them unsorted, or dead."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs: dict[int, list[int]] = {}
    pending = [producers[name] for name in outputs if name in producers]
    while pending:
        if (index := pending.pop()) not in needs:
            needs[index] = [producers[name] for name in names_read(nodes[index]) if name in producers]
            pending.extend(needs[index])
    if all(earlier < index for index, sources in needs.items() for earlier in sources):
        return [nodes[index] for index in sorted(needs)]
    try:
        return [nodes[index] for index in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        raise WorkloadError(f"node {node_name(nodes[error.args[1][0]])!r} depends on its own result") from None


class Importer:
    def __init__(self, model: ModelProto, storage: Storage) -> None:
        self.storage, self.folder = storage, Folder()
        self.functions = {(plain_domain(body.domain), body.name, body.overload): body for body in model.functions}
        self.stored: set[Tensor] = set()  # constants that the file holds as they are
        self.nodes_imported = 0

    def initialise(self, graph: GraphProto, scope: Scope) -> None:
        if graph.sparse_initializer:
            raise UnsupportedError("sparse initializers are not supported")
        for proto in graph.initializer:
            if proto.name not in scope.values.maps[0]:
                scope.values[proto.name] = tensor = self.storage.tensor(proto)
                self.stored.add(tensor)

    def main_graph(self, graph: GraphProto, scope: Scope, refused: set[str]) -> list[Problem]:
        """Import every node that can be, and say what is wrong with the others. `refused` names missing values."""
        problems: list[Problem] = []
        searched: set[int] = set()
        size = self._expanded_size(graph.node, {})
        expect(size <= MAX_ONNX_NODES, _TOO_MANY)
        for node in _needed_in_order(graph.node, [output.name for output in graph.output]):
            unknown = list(self._unknown_operators(node, scope.opsets, searched))
            problems += unknown
            if unknown or (refused and not refused.isdisjoint(names_read(node))):
                refused.update(node.output)
                continue
            try:
                self._node(node, scope)
            except SimaccelError as error:
                problems.append(Problem(node_name(node), node.op_type, error))
                refused.update(node.output)
        return problems

    def _expanded_size(self, nodes: Sequence[NodeProto], sizes: dict[int, int], depth: int = 0) -> int:
        """Counts without expanding, as functions that each call the next twice soon make a great many nodes."""
        total = len(nodes)
        for node in nodes if self.functions and depth <= MAX_ONNX_NESTING else ():
            if (body := self._function(node)) is not None:
                if id(body) not in sizes:
                    sizes[id(body)] = 0
                    sizes[id(body)] = self._expanded_size(body.node, sizes, depth + 1)
                total += sizes[id(body)]
        return total

    def _function(self, node: NodeProto) -> FunctionProto | None:
        return self.functions.get((plain_domain(node.domain), node.op_type, node.overload))

    def _unknown_operators(
        self, node: NodeProto, opsets: Mapping[str, int], searched: set[int], depth: int = 0
    ) -> Iterator[Problem]:
        domain = plain_domain(node.domain)
        inner = [inner for graph in subgraphs(node) for inner in graph.node]
        if (domain, node.op_type) not in bindings():
            body = self._function(node)
            if body is None and schema_with_body(domain, node.op_type, opsets.get(domain, 1)) is None:
                op_type = f"{domain}.{node.op_type}" if domain else node.op_type
                yield Problem(node_name(node), op_type, UnsupportedError("the operator is not supported"))
            elif body is not None and id(body) not in searched and depth < MAX_ONNX_NESTING:
                searched.add(id(body))
                inner, opsets = [*inner, *body.node], {**opsets, **opsets_of(body)}
        for one in inner:
            yield from self._unknown_operators(one, opsets, searched, depth + 1)

    def _body(self, nodes: Sequence[NodeProto], outputs: Sequence[str], scope: Scope) -> list[Any]:
        expect(scope.depth <= MAX_ONNX_NESTING, f"functions and subgraphs nest more than {MAX_ONNX_NESTING} deep")
        for node in _needed_in_order(nodes, outputs):
            self._node(node, scope)
        return [lookup(scope, name) for name in outputs]

    def _node(self, node: NodeProto, scope: Scope) -> None:
        self.nodes_imported += 1
        expect(self.nodes_imported <= MAX_ONNX_NODES, _TOO_MANY)
        inputs = [lookup(scope, name) for name in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        name = (scope.prefix or "") + node_name(node)
        with contextlib.nullcontext() if scope.prefix is None else origin(node.op_type, name):
            try:
                results = self._results(node, name, inputs, scope)
            except _MALFORMED as error:
                raise WorkloadError(f"its inputs {inputs} and attributes do not suit it ({error})") from error
        given = [tensor for tensor in inputs if tensor is not None]
        foldable = given and all(isinstance(x, Tensor) and x.is_constant for x in given) and not subgraphs(node)
        for position, output in enumerate(node.output):
            if not output:
                continue
            if position >= len(results) or results[position] is None:
                raise UnsupportedError(f"its output {position} ({output!r}) is not supported")
            if isinstance(results[position], TensorSequence):
                scope.values[output] = results[position]
                continue
            result = as_tensor(results[position])
            if foldable and self._folds(node, given, result):
                result = self.folder.fold(result)
            elif node.op_type == "Constant":
                self.stored.add(result)
            scope.values[output] = result

    def _folds(self, node: NodeProto, inputs: list[Tensor], result: Tensor) -> bool:
        if node.op_type == "ConstantOfShape" and inputs[0] in self.stored:
            return True  # a weight of one value, which is in DRAM as any other; a shape that is computed gives a fill
        return node.op_type != "DequantizeLinear" and folding_keeps_traffic(inputs, result)

    def _results(self, node: NodeProto, name: str, inputs: list[Tensor | None], scope: Scope) -> Sequence[Any]:
        domain = plain_domain(node.domain)
        opset = scope.opsets.get(domain, 1)
        attributes = dict(_attributes(node, scope))
        if binding := bindings().get((domain, node.op_type)):
            arguments = {key: self._value(attribute, scope) for key, attribute in attributes.items()}
            results = binding.call(inputs, arguments, OnnxNode(name, node.op_type, opset, tuple(node.output)))
            if not results or results[0] is not NotImplemented:
                return results
        body = self._function(node)
        prefix = None if body is None or scope.prefix is None else f"{name}/"
        if body is None:
            schema = schema_with_body(domain, node.op_type, opset)
            if schema is None:
                raise UnsupportedError(f"it needs the operator {node.op_type}, which is not supported")
            body = standard_body(schema, opset, node, attributes, inputs)
        return self._expand(body, node, inputs, replace(scope, attributes=attributes, prefix=prefix))

    def _expand(self, body: FunctionProto, node: NodeProto, inputs: list[Tensor | None], scope: Scope) -> list[Any]:
        expect(len(inputs) <= len(body.input), f"{node.op_type} takes {len(body.input)} inputs, not {len(inputs)}")
        inner = Scope(
            {**scope.opsets, **opsets_of(body)},
            ChainMap(dict.fromkeys(body.input) | dict(zip(body.input, inputs))),
            {**{default.name: default for default in body.attribute_proto}, **scope.attributes},
            scope.prefix,
            scope.depth + 1,
        )
        return self._body(body.node, [own if wanted else "" for own, wanted in zip(body.output, node.output)], inner)

    def _value(self, attribute: AttributeProto, scope: Scope) -> Any:
        match attribute.type:
            case AttributeProto.TENSOR:
                return self.storage.tensor(attribute.t)
            case AttributeProto.GRAPH:
                return Subgraph(attribute.g, lambda *inputs: self._subgraph(attribute.g, inputs, scope))
            case AttributeProto.STRING:
                return attribute.s.decode()
            case AttributeProto.STRINGS:
                return [text.decode() for text in attribute.strings]
            case AttributeProto.INT | AttributeProto.FLOAT:
                return attribute.i if attribute.type == AttributeProto.INT else attribute.f
            case AttributeProto.INTS | AttributeProto.FLOATS:
                return [*attribute.ints, *attribute.floats]
        raise UnsupportedError(f"the kind of its attribute {attribute.name!r} is not supported")

    def _subgraph(self, graph: GraphProto, inputs: Sequence[Tensor], outer: Scope) -> list[Tensor]:
        values = outer.values.new_child({info.name: tensor for info, tensor in zip(graph.input, inputs)})
        scope = replace(outer, values=values, depth=outer.depth + 1)
        self.initialise(graph, scope)
        return self._body(graph.node, [output.name for output in graph.output], scope)


def lookup(scope: Scope, name: str) -> Tensor | None:
    try:
        return scope.values[name] if name else None
    except KeyError:
        raise WorkloadError(f"nothing makes the value {name!r}") from None


def _attributes(node: NodeProto, scope: Scope) -> Iterator[tuple[str, AttributeProto]]:
    """A node's attributes, with references to those of the function around it resolved."""
    for attribute in node.attribute:
        if not attribute.ref_attr_name:
            yield attribute.name, attribute
        elif attribute.ref_attr_name in scope.attributes:
            resolved = AttributeProto()
            resolved.CopyFrom(scope.attributes[attribute.ref_attr_name])
            resolved.name = attribute.name
            yield attribute.name, resolved
