"""Operators that are imported as the functions of simpler ones by which the standard defines them."""

from collections.abc import Sequence
from typing import Any

from onnx import FunctionProto, NodeProto, defs, helper

from nnworkloads.descriptors.findings import Code, quoted
from nnworkloads.formats.onnx.reading import Node
from nnworkloads.formats.onnx.tensors import TYPES, text
from nnworkloads.graph.graph import Tensor

DEFINED_BY_OTHERS = frozenset(
    "BlackmanWindow CausalConvWithState CenterCropPad GeGLU GroupedMatMul HammingWindow HannWindow "  # noqa: SIM905
    "LogCumSumExp MeanVarianceNormalization NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss SwiGLU "
    "ai.onnx.preview.FlexAttention".split()
)
_CODES = {dtype.value: code for code, dtype in TYPES.items()}


def standard_function(node: Node, proto: NodeProto, inputs: Sequence[Tensor | None]) -> FunctionProto:
    try:
        schema: Any = defs.get_schema(node.op_type, max(0, min(node.opset, 2**31 - 1)), node.domain)
    except defs.SchemaError:
        node.refuse(f"its form in opset {node.opset}")
    _require_form(node, schema, inputs)
    call = NodeProto.FromString(proto.SerializeToString())
    call.ClearField("attribute")
    for name, attribute in node.attributes.items():
        call.attribute.append(attribute)
        call.attribute[-1].name = name
    try:
        if versions := schema.context_dependent_function_opset_versions:
            types = [_type(tensor) for tensor in inputs]
            body = schema.get_context_dependent_function_with_opset_version(
                min(versions), call.SerializeToString(), types
            )
        else:
            body = schema.get_function_with_opset_version(min(schema.function_opset_versions))
    except (ValueError, RuntimeError, defs.SchemaError):
        body = b""
    function: FunctionProto = FunctionProto.FromString(body)
    if not function.node:
        node.need.abandon(Code.PARAMETER, "the standard does not define it for these inputs and attributes")
    for name, declared in schema.attributes.items():
        if declared.default_value.name:
            node.attributes.setdefault(name, declared.default_value)
    return function


def _require_form(node: Node, schema: Any, inputs: Sequence[Tensor | None]) -> None:
    """ONNX's code for a function's body takes a well-formed node for granted."""
    if not schema.min_input <= len(inputs) <= schema.max_input or None in inputs[: schema.min_input]:
        node.need.abandon(Code.INPUT_COUNT, "it takes {} to {} inputs", schema.min_input, schema.max_input)
    if not schema.min_output <= len(node.output_names) <= schema.max_output:
        node.need.abandon(Code.OUTPUT_COUNT, "it gives {} to {} outputs", schema.min_output, schema.max_output)
    for name, attribute in node.attributes.items():
        if name not in schema.attributes or attribute.type != int(schema.attributes[name].type):
            node.refuse(f"the attribute {quoted(text(name))}")
        if name in ("periodic", "transB") and attribute.i not in (0, 1):
            node.refuse(f"{name}={attribute.i}")


def _type(tensor: Tensor | None) -> bytes:
    if tensor is None:
        return b""
    code = _CODES[tensor.info.dtype.numpy.name]
    sizes = [size if isinstance(size, int) and size < 2**63 else None for size in tensor.info.shape]
    return bytes(helper.make_tensor_type_proto(code, sizes).SerializeToString())
