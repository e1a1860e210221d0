"""Keeps Arm NN from faults that no rule on one layer can see, or that one more layer avoids."""

import math

import numpy as np
from attrs import evolve

import nnworkloads as nw


def guarded(graph: nw.Graph, device: str) -> nw.Graph:
    """The same computation. It may have more outputs, after the graph's own."""
    layers = [part for layer in graph.layers for part in _unfolded(graph, layer)]
    if device == "CpuRef":
        layers = [part for layer in layers for part in _without_nan(layer)]
    views = [tensor for layer in layers for tensor in _strided_views(layer) if tensor in graph.producers]
    extra = dict.fromkeys(tensor for tensor in views if tensor not in graph.outputs)
    return nw.Graph(graph.inputs, (*graph.outputs, *extra), tuple(layers))


def _unfolded(graph: nw.Graph, layer: nw.Layer) -> list[nw.Layer]:
    """A padding is folded into the layer that reads it, and NEON may then refuse that. A copy parts them."""
    is_pointwise = layer.operator == "Convolution2d" and layer.input_infos[1].shape.count(1) >= 2
    is_quantized_pooling = layer.operator == "Pooling2d" and layer.input_infos[0].dtype in nw.QUANTIZED
    producer = graph.producers.get(layer.inputs[0]) if is_pointwise or is_quantized_pooling else None
    if not producer or producer.operator != "Pad":
        return [layer]
    copy = nw.Tensor("parted", layer.inputs[0].info)
    return [
        nw.Layer(layer.name, nw.MemCopyQueueDescriptor(), layer.inputs[:1], (copy,)),
        evolve(layer, inputs=(copy, *layer.inputs[1:])),
    ]


def _without_nan(layer: nw.Layer) -> list[nw.Layer]:
    """The reference ends the process when it quantises a NaN. Its maximum prefers the first operand to one."""
    if layer.operator != "Quantize" or (x := layer.inputs[0]).info.dtype is not nw.DataType.FLOAT32:
        return [layer]
    floor = nw.Tensor("floor", nw.TensorInfo.constant(np.full((1,) * x.info.rank, -np.inf, np.float32)))
    number = nw.Tensor("number", x.info.with_value(None))
    maximum = nw.ElementwiseBinaryQueueDescriptor(operation=nw.BinaryOperation.MAXIMUM)
    return [nw.Layer(layer.name, maximum, (floor, x), (number,)), evolve(layer, inputs=(number,))]


def _strided_views(layer: nw.Layer) -> tuple[nw.Tensor, ...]:
    """The parts of a join are views of the whole, and some NEON kernels take any view to be contiguous.

    A part that is also an output gets memory of its own.
    """
    parts = layer.inputs if layer.operator == "Concat" else ()
    return parts if parts and math.prod(parts[0].info.static_shape[: layer.descriptor.parameters["axis"]]) > 1 else ()
