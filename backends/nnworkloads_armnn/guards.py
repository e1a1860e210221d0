"""Keeps Arm NN from two optimisations between layers that it gets wrong, which no rule on one layer can see."""

import math

from attrs import evolve

import nnworkloads as nw


def guarded(graph: nw.Graph) -> nw.Graph:
    """The same computation. It may have more outputs, after the graph's own."""
    layers = [part for layer in graph.layers for part in _unfolded(graph, layer)]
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


def _strided_views(layer: nw.Layer) -> tuple[nw.Tensor, ...]:
    """The parts of a join or a split are views of the whole, and some NEON kernels take any view to be contiguous.

    A part that is also an output gets memory of its own.
    """
    parts = {"Concat": layer.inputs, "Splitter": layer.outputs}.get(layer.operator, ())
    return parts if parts and math.prod(parts[0].info.static_shape[: layer.descriptor.parameters["axis"]]) > 1 else ()
