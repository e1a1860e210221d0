"""A quantised layer as the same operator on real numbers, for an engine that has only its float kernel."""

import numpy as np
from attrs import evolve

from nnworkloads.descriptors.conversion import DequantizeQueueDescriptor, QuantizeQueueDescriptor
from nnworkloads.graph.graph import Layer, Tensor
from nnworkloads.shapes.dtypes import QUANTIZED
from nnworkloads.shapes.tensor import TensorInfo


def float_form(layer: Layer) -> list[Layer]:
    """Dequantize, the operator in float32, and Quantize. Nothing if it is not quantised, or copies stored values."""
    quantized = [tensor for tensor in (*layer.inputs, *layer.outputs) if tensor.info.dtype in QUANTIZED]
    if not layer.descriptor.parameters.get("rescale", True):
        return []
    if isinstance(layer.descriptor, QuantizeQueueDescriptor):
        quantized = [tensor for tensor in quantized if tensor not in layer.outputs]
    if not quantized:
        return []
    reals = {tensor: _real(tensor) for tensor in quantized}
    before = [
        Layer(layer.name, DequantizeQueueDescriptor(), (tensor,), (real,))
        for tensor, real in reals.items()
        if tensor in layer.inputs and real.info.value is None
    ]
    after = [
        Layer(layer.name, QuantizeQueueDescriptor(), (real,), (tensor,))
        for tensor, real in reals.items()
        if tensor in layer.outputs
    ]
    inputs, outputs = (tuple(reals.get(tensor, tensor) for tensor in side) for side in (layer.inputs, layer.outputs))
    return [*before, evolve(layer, inputs=inputs, outputs=outputs), *after]


def _real(tensor: Tensor) -> Tensor:
    info, value = tensor.info, None
    if info.value is not None and not info.is_per_axis:
        with np.errstate(over="ignore"):  # A huge scale gives infinity, as it would in a run.
            value = ((info.value.astype("float32") - info.zero_point) * info.scale).astype("float32")
    return Tensor(f"{tensor.name}:real", TensorInfo(info.shape, "float32", value=value))
