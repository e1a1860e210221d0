"""Engines do not multiply uint8 by int8. Taking 128 from each stored value and its zero point changes no real value."""

from typing import Any

import numpy as np

from nnworkloads.descriptors import catalog as d
from nnworkloads.graph.graph import Layer, Tensor
from nnworkloads.graph.rewrites.patterns import DOT_PRODUCTS, MOVERS, Binary, only_moves
from nnworkloads.graph.rewrites.sweep import Result, Rules, Sweep
from nnworkloads.shapes.dtypes import DataType
from nnworkloads.shapes.tensor import Quantization, TensorInfo

RULES = Rules()

_CONVERT = d.QuantizeQueueDescriptor()


def mixes_signs(layer: Layer) -> bool:
    if not isinstance(layer.descriptor, DOT_PRODUCTS):
        return False
    x, weights = layer.inputs[:2]
    return _is_unsigned(x.info) and weights.info.dtype in (DataType.QASYMM_S8, DataType.QSYMM_S8)


def _is_unsigned(info: TensorInfo) -> bool:
    return info.dtype is DataType.QASYMM_U8 and not info.is_per_axis


def _signed_info(info: TensorInfo) -> TensorInfo:
    if not _is_unsigned(info):
        return info
    value = None if info.value is None else np.asarray(info.value ^ np.uint8(128)).view(np.int8)
    return TensorInfo(info.shape, DataType.QASYMM_S8, Quantization(info.scale, info.zero_point - 128), value=value)


def _signed(graph: Sweep, x: Tensor) -> Tensor:
    if (info := _signed_info(x.info)) is x.info:
        return x
    if (conversion := graph.maker(x, d.QuantizeQueueDescriptor, shared=True)) and conversion.inputs[0].info == info:
        return conversion.inputs[0]
    return graph.add(_CONVERT, [x], info, extra=True) if info.value is None else Tensor(x.name, info)


@RULES.on(d.QuantizeQueueDescriptor, d.DequantizeQueueDescriptor, Binary, *MOVERS, *DOT_PRODUCTS)
def _shift(graph: Sweep, op: Any, layer: Layer) -> Result:
    if not any(_is_unsigned(tensor.info) for tensor in (*layer.inputs, *layer.outputs)):
        return None
    parameters: dict[str, Any] = {}
    if isinstance(op, d.QuantizeQueueDescriptor):
        fits, parameters = True, {"output_type": None, "quantization": None}
    elif isinstance(op, Binary):
        fits = op.operation in ("add", "sub", "mul")
    elif isinstance(op, MOVERS):
        fits, parameters = only_moves(layer), {"pad_value": None} if isinstance(op, d.PadQueueDescriptor) else {}
    else:
        fits = isinstance(op, d.DequantizeQueueDescriptor) or mixes_signs(layer)
    if not fits:
        return None
    inputs = [_signed(graph, x) for x in layer.inputs]
    results = graph.redo_all(layer, inputs, [_signed_info(y.info) for y in layer.outputs], **parameters)
    return [
        graph.add(_CONVERT, [result], y.info, extra=True) if _is_unsigned(y.info) else result
        for result, y in zip(results, layer.outputs)
    ]
