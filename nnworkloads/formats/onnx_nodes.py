"""ONNX nodes for converter authors. The importer is loaded when one of these is first called."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from nnworkloads.descriptors.base import QueueDescriptor
from nnworkloads.shapes.tensor import TensorInfo

if TYPE_CHECKING:
    from onnx import NodeProto


def infer_onnx_node(
    node: "NodeProto", inputs: Sequence[TensorInfo | None], *, opset: int | None = None
) -> tuple[TensorInfo, ...]:
    """The infos of a node's outputs, by the rules that a model's import applies. The default opset is the newest.

    An input that is a shape, axes or the like needs its value: `TensorInfo.constant(array)`. Raises
    `InvalidArgumentError` for an invalid node, and `UnsupportedError` for one that is not imported.
    """
    from nnworkloads.formats.onnx.single import infer

    return infer(node, inputs, opset)


def register_onnx_operator(op_type: str, descriptor: Callable[..., QueueDescriptor], *, domain: str = "") -> None:
    """Imports an operator as a descriptor, whose rule then checks it.

    `descriptor` is a descriptor class, or a function that returns a descriptor. It gets the node's attributes as
    keywords. The node's inputs are the descriptor's.
    """
    from nnworkloads.formats.onnx.single import register

    register(op_type, domain, descriptor)
