"""The elements of small integer tensors, as ints and dims, so that computed shapes need no run."""

from collections.abc import Sequence

from nnworkloads.descriptors.base import QueueDescriptor
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.dtypes import Array
from nnworkloads.shapes.tensor import TensorInfo


def elements_of(tensor: Tensor) -> Array | None:
    """The tensor's elements if they are known before a run: its constant value, or an object array with dims."""
    return tensor.elements if tensor.info.value is None else tensor.info.value


def evaluate(op: QueueDescriptor, inputs: Sequence[Tensor], outputs: Sequence[TensorInfo]) -> Sequence[Array] | None:
    """The elements of each output of a valid layer, if they follow from shapes and known elements alone."""
    return None
