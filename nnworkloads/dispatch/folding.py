"""Computes, once, the layers whose results do not depend on a run's inputs."""

from collections.abc import Iterable

import numpy as np
from attrs import evolve

from nnworkloads.descriptors.parameters import dims_in
from nnworkloads.dispatch.backend import Options
from nnworkloads.dispatch.registry import get_backend
from nnworkloads.graph.graph import Graph, Tensor
from nnworkloads.graph.rewrites.patterns import Dequantized
from nnworkloads.shapes.caps import CAPS
from nnworkloads.shapes.conditions import Condition
from nnworkloads.shapes.dims import Dim


def fold_constants(graph: Graph) -> Graph:
    """The static graph with such layers replaced by constants, as the reference backend defines them."""
    constants: dict[Tensor, Tensor] = {}
    kept = []
    # Stored weights may widen eightfold. Measured against folded ones, a chain of layers could grow without end.
    stored = (t.info.value.nbytes for layer in graph.layers for t in layer.inputs if t.info.value is not None)
    most_bytes = max(CAPS.expanded_bytes, 8 * max(stored, default=0))
    for layer in graph.layers:
        inputs = tuple(constants.get(tensor, tensor) for tensor in layer.inputs)
        if all(map(_is_known, layer.outputs)):
            values = [np.array(tensor.elements, tensor.info.dtype.numpy) for tensor in layer.outputs]
        elif (
            all(tensor.info.value is not None for tensor in inputs)
            and all(tensor.info.is_static for tensor in layer.outputs)
            and not list(dims_in(tuple(layer.descriptor.parameters.values())))  # As in a survey of a dynamic model.
            and _bytes(layer.outputs) <= most_bytes
            and not (reference := get_backend("CpuRef.numpy")).declines(layer := evolve(layer, inputs=inputs))
        ):
            values = list(reference.compile(Graph((), layer.outputs, (layer,)), Options())())
        else:
            kept.append(layer)
            continue
        for tensor, value in zip(layer.outputs, values):
            info = tensor.info.with_value(value)
            if layer.operator == "Dequantize" and inputs[0].info.quantization:
                constants[tensor] = Dequantized(tensor.name, info, stored=inputs[0].info)
            else:
                constants[tensor] = Tensor(tensor.name, info)
    return graph.with_layers(kept, constants)


def _is_known(tensor: Tensor) -> bool:
    return tensor.elements is not None and not any(isinstance(item, Dim | Condition) for item in tensor.elements.flat)


def _bytes(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.info.nbytes for tensor in tensors)
