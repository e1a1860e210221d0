"""One ONNX node on its own, and operators that users add."""

from collections.abc import Callable, Sequence
from typing import Any

from onnx import AttributeProto, NodeProto, helper

from nnworkloads.descriptors.base import QueueDescriptor
from nnworkloads.descriptors.findings import Code
from nnworkloads.errors import InvalidArgumentError
from nnworkloads.formats.onnx import operators as operators  # It fills the table.
from nnworkloads.formats.onnx.draft import Draft
from nnworkloads.formats.onnx.reading import Node, Results, operator_names, reads
from nnworkloads.formats.onnx.scope import NEWEST_OPSET, Model, Scope, opsets_of
from nnworkloads.formats.onnx.tensors import Weights, text
from nnworkloads.graph.check import check
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.caps import CAPS
from nnworkloads.shapes.dims import anonymous
from nnworkloads.shapes.tensor import TensorInfo, as_infos


def infer(node: NodeProto, infos: Sequence[TensorInfo | None], opset: int | None) -> tuple[TensorInfo, ...]:
    if not isinstance(node, NodeProto):
        raise InvalidArgumentError(f"expected an onnx.NodeProto, not {type(node).__name__}")
    names, given = list(filter(None, node.input)), as_infos(info for info in infos if info is not None)
    if len(names) != len(given):
        raise InvalidArgumentError(f"the node has {len(names)} inputs, but {len(given)} infos are given")
    versions = {node.domain: 1, "": NEWEST_OPSET if opset is None else opset}
    scope = Scope(
        Model(Weights(None, {}), CAPS.layers), Draft(), opsets_of(helper.make_opsetid(*v) for v in versions.items())
    )
    variable = {name: info for name, info in zip(names, given) if info.value is None}
    scope.values.update({name: Tensor(name, info) for name, info in zip(names, given)})
    scope.define_inputs(variable)
    outputs = list(filter(None, node.output))
    results = {name: tensor for name, tensor in zip(outputs, scope.read([node], outputs)) if tensor is not None}
    check(scope.draft.finish(results)).raise_if_invalid()
    found = [tensor.info for tensor in results.values()]
    return tuple(
        info if info.is_static or not info.has_rank else info.with_shape(map(anonymous, info.shape)) for info in found
    )


def register(op_type: str, domain: str, make: Callable[..., QueueDescriptor]) -> None:
    @reads(operator_names(op_type, domain)[2])
    def read(node: Node, *inputs: Tensor | None) -> Results:
        attributes = {name: _value(node, name) for name in list(node.attributes)}
        try:
            op = make(**attributes)
        except TypeError as error:
            node.refuse(f"its set of attributes ({error})")
        results = node.add_layer(op, list(filter(None, inputs)))
        if len(results) < len(node.output_names):
            node.need.abandon(Code.OUTPUT_COUNT, "{} gives only {} outputs", op.name, len(results))
        return results


def _value(node: Node, name: str) -> Any:
    if node.attributes[name].type == AttributeProto.TENSOR and (tensor := node.stored(name)):
        return tensor.info.value
    value = helper.get_attribute_value(node.attributes.pop(name))
    if isinstance(value, list):
        return tuple(text(item) if isinstance(item, bytes) else item for item in value)
    return text(value) if isinstance(value, bytes) else value
