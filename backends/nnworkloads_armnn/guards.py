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
    """A padding is folded into the convolution that reads it, and NEON then refuses a 1x1 one. A copy parts them."""
    producer = graph.producers.get(layer.inputs[0]) if layer.operator == "Convolution2d" else None
    if not producer or producer.operator != "Pad" or layer.input_infos[1].shape.count(1) < 2:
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
