"""Operators that are defined by a body of other operators: the model's own, and those of the standard."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from simaccel.errors import UnsupportedError
from simaccel.frontends.onnx.protos import AttributeProto, FunctionProto, ModelProto, NodeProto
from simaccel.frontends.onnx.types import declaration
from simaccel.graph import Tensor


def opsets_of(proto: ModelProto | FunctionProto) -> dict[str, int]:
    return {plain_domain(entry.domain): entry.version for entry in proto.opset_import}


def plain_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


@functools.cache
def schema_with_body(domain: str, op_type: str, opset: int) -> Any:
    """The standard's schema of an operator, if it has a function body."""
    import onnx

    try:
        schema: Any = onnx.defs.get_schema(op_type, opset, domain)
    except onnx.defs.SchemaError:
        return None
    has_body = schema.function_opset_versions or schema.context_dependent_function_opset_versions
    return schema if has_body else None


def standard_body(
    schema: Any,
    opset: int,
    node: NodeProto,
    attributes: Mapping[str, AttributeProto],
    inputs: Sequence[Tensor | None],
) -> FunctionProto:
    """The body of a standard operator for these inputs, with the schema's defaults as its own."""

    def nearest(versions: list[int]) -> int:
        return max((version for version in versions if version <= opset), default=min(versions))

    if unknown := attributes.keys() - schema.attributes.keys():
        raise UnsupportedError(f"the attribute {min(unknown)!r} is not supported")
    if versions := schema.function_opset_versions:
        serialised = schema.get_function_with_opset_version(nearest(versions))
    else:
        call = NodeProto(op_type=node.op_type, input=node.input, output=node.output, attribute=attributes.values())
        serialised = schema.get_context_dependent_function_with_opset_version(
            nearest(schema.context_dependent_function_opset_versions),
            call.SerializeToString(),
            [b"" if tensor is None else declaration("", tensor).type.SerializeToString() for tensor in inputs],
        )
    body = FunctionProto.FromString(serialised)
    if not body.node:
        raise UnsupportedError("the standard does not define it for these inputs and attributes")
    body.attribute_proto.extend(entry.default_value for entry in schema.attributes.values() if entry.default_value.name)
    return body
