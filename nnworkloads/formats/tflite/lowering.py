"""What a row of the operator table uses to express one layer as TFLite operators."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from attrs import Factory, define, frozen

from nnworkloads.descriptors.base import QueueDescriptor
from nnworkloads.descriptors.options import FusedActivation
from nnworkloads.errors import UnsupportedError
from nnworkloads.formats.tflite.file import File
from nnworkloads.formats.tflite.schema import ACTIVATIONS
from nnworkloads.graph.graph import Layer, Tensor
from nnworkloads.shapes.dims import Dim
from nnworkloads.shapes.dtypes import Array
from nnworkloads.shapes.tensor import Quantization, TensorInfo

WRITERS: dict[type[QueueDescriptor], Callable[["Lowering", Any, Layer], None]] = {}
_Writer = TypeVar("_Writer", bound=Callable[["Lowering", Any, Layer], None])
_ACTIVATION_CODES = {activation: code for code, activation in ACTIVATIONS.items()}


def writes(*descriptors: type[QueueDescriptor]) -> Callable[[_Writer], _Writer]:
    """Registers `writer(out, descriptor, layer)`. It raises `UnsupportedError` for a form that TFLite lacks."""

    def register(writer: _Writer) -> _Writer:
        WRITERS.update(dict.fromkeys(descriptors, writer))
        return writer

    return register


@frozen
class Lowered:
    """One TFLite operator. An input of None is an optional one that is left out."""

    builtin: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    options_table: str | None
    options: Mapping[str, Any]
    version: int
    custom_options: bytes | None
    intermediates: tuple[Tensor, ...]


@define
class Lowering:
    """The operators of one subgraph, as far as its layers have been written."""

    inputs: Sequence[Tensor] = ()  # The graph's, whose shapes give the sizes of its dynamic dims.
    operators: list[Lowered] = Factory(list)
    variables: dict[Tensor, Tensor] = Factory(dict)  # Each result of an update in place, and the tensor it is in.
    handles: set[Tensor] = Factory(set)  # The tensors that name resource variables.
    file: File | None = None  # The file whose other subgraphs some operator calls.

    def operator(
        self,
        builtin: str,
        inputs: Sequence[Tensor | None],
        outputs: Sequence[Tensor],
        options_table: str | None = None,
        /,
        *,
        op_version: int = 1,
        custom_options: bytes | None = None,
        intermediates: Sequence[Tensor] = (),
        **options: Any,
    ) -> None:
        """Adds a builtin, or "CUSTOM:<code>". Options go by their names in the schema; a vector is a NumPy array."""
        if isinstance(activation := options.get("fused_activation_function"), FusedActivation):
            options["fused_activation_function"] = _ACTIVATION_CODES[activation]
        if any(type(value) is int and not -(2**31) <= value < 2**31 for value in options.values()):
            raise UnsupportedError(f"an option of {builtin} does not fit TFLite's 32 bits")
        ports = tuple(inputs), tuple(outputs)
        self.operators.append(
            Lowered(builtin, *ports, options_table, options, op_version, custom_options, tuple(intermediates))
        )

    def temporary(self, info: TensorInfo) -> Tensor:
        """A tensor between two operators of one layer."""
        return Tensor("temporary", info.with_value(None))

    def constant(self, value: Array, quantization: Quantization | None = None) -> Tensor:
        return Tensor("constant", TensorInfo.constant(value, quantization))

    def ints(self, sizes: Any) -> Tensor:
        """An int32 constant from an int or nested sequences of them."""
        values = np.array(sizes, object)
        if any(isinstance(size, Dim) for size in values.flat):
            raise UnsupportedError("a parameter depends on a dynamic dim; fix the dim first")
        if not all(-(2**31) <= size < 2**31 for size in values.flat):
            raise UnsupportedError("a parameter does not fit TFLite's 32 bits")
        return self.constant(values.astype(np.int32))

    def transposed(self, tensor: Tensor, order: Sequence[int], into: Tensor | None = None) -> Tensor:
        """The tensor with its axes in this order. A constant is transposed here and now."""
        info, quantization = tensor.info, tensor.info.quantization
        if info.value is not None and into is None:
            if quantization and quantization.axis is not None:
                quantization = Quantization(
                    quantization.scales, quantization.zero_points, order.index(quantization.axis)
                )
            value = info.value.transpose(order)
            return Tensor(tensor.name, TensorInfo(value.shape, info.dtype, quantization, value=value))
        if info.is_per_axis:
            raise UnsupportedError("TFLite cannot transpose a tensor that is quantised per axis during a run")
        result = into or self.temporary(info.with_shape(info.shape[axis] for axis in order))
        self.operator("TRANSPOSE", [tensor, self.ints(order)], [result])
        return result

    def update_in_place(self, variable: Tensor, result: Tensor) -> None:
        """Records that an operator keeps `result` in its input `variable`, and does not list it as an output."""
        self.variables[result] = self.variables.get(variable, variable)
