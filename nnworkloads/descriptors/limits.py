"""What Arm NN accepts of an operator, as data."""

import math
from collections.abc import Collection, Mapping, Sequence

from attrs import field, frozen

from nnworkloads.descriptors.findings import Code, Severity
from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.shapes.dtypes import ARMNN_TYPES, DataType
from nnworkloads.shapes.tensor import TensorInfo

MAX_RANK = 5
MAX_ELEMENTS = 2**32 - 1


@frozen(kw_only=True)
class Limits:
    """`types` and `min_rank` hold for the first input, `port_types` for the named ones, `max_rank` for all tensors."""

    types: Collection[DataType] = ARMNN_TYPES
    min_rank: int = 0
    max_rank: int = MAX_RANK
    port_types: Mapping[str, Collection[DataType]] = field(factory=dict)

    def apply(self, need: Requirements, outputs: Sequence[TensorInfo]) -> None:
        inputs = need.inputs
        if inputs:
            if inputs[0].dtype not in self.types:
                need.dtype(inputs[0], self.types, severity=Severity.LIMIT)
            if len(inputs[0].shape) < self.min_rank:
                message = "the rank is {actual}, and Arm NN takes at least {expected}"
                need.limit(False, Code.RANK, message, expected=self.min_rank, actual=len(inputs[0].shape))
        if self.port_types and need.descriptor:
            for index, tensor in enumerate(inputs):
                if allowed := self.port_types.get(need.descriptor.port_name(index)):
                    need.dtype(tensor, allowed, severity=Severity.LIMIT)
        for tensor in (*inputs, *outputs):
            shape = tensor.shape
            if len(shape) > self.max_rank:
                message = "the rank is {actual}, and Arm NN takes at most {expected}"
                need.limit(False, Code.RANK, message, tensor=tensor, expected=self.max_rank, actual=len(shape))
            elif tensor.is_static and (count := math.prod(shape) or max(shape)) > MAX_ELEMENTS:
                message = "it spans {actual} elements, and Arm NN counts them in 32 bits"
                need.limit(False, Code.TOO_LARGE, message, tensor=tensor, expected=MAX_ELEMENTS, actual=count)
            elif tensor.dtype not in ARMNN_TYPES and not (inputs and tensor.dtype is inputs[0].dtype):
                need.dtype(tensor, ARMNN_TYPES, severity=Severity.LIMIT)
            elif tensor.quantization is not None and len(set(tensor.quantization.zero_points)) > 1:
                need.limit(False, Code.ZERO_POINT, "Arm NN keeps one zero point for all indices", tensor=tensor)
            else:
                continue
            break  # The other tensors would only repeat it.
