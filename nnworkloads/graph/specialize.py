"""Gives a graph's dynamic dims their sizes."""

from collections.abc import Mapping, Sequence

from attrs import evolve

from nnworkloads.graph.builder import GraphBuilder
from nnworkloads.graph.graph import Graph, Tensor
from nnworkloads.shapes.dims import Shape
from nnworkloads.shapes.tensor import TensorInfo


def specialize(graph: Graph, sizes: Mapping[str, int], shapes: Sequence[Shape] | None = None) -> Graph:
    """The same layers, in the same order, with every rule run again at these sizes. `shapes` are the inputs' own."""
    builder = GraphBuilder()
    infos: dict[str, TensorInfo] = {}
    for number, tensor in enumerate(graph.inputs):
        name = f"{tensor.name}:{number}" if tensor.name in infos else tensor.name  # Those of a part may share one.
        infos[name] = tensor.info.with_shape(shapes[number]) if shapes else tensor.info.bind(sizes)
    aliases = {tensor.name: tensor.alias for tensor in graph.inputs if tensor.alias}
    new: dict[Tensor, Tensor] = dict(zip(graph.inputs, builder.inputs(infos, aliases=aliases)))
    for state in graph.state:
        new[state.tensor] = builder.state(state.tensor.name, state.tensor.info, state.initial)
    for layer in graph.layers:
        outputs = builder.add_layer(
            layer.descriptor.bind(sizes),
            [new.get(tensor, tensor) for tensor in layer.inputs],
            outputs=[tensor.info.bind(sizes) for tensor in layer.outputs],
            output_names=[tensor.name for tensor in layer.outputs],
            name=layer.name,
            index=layer.index,
        )
        new.update(zip(layer.outputs, outputs))
    for state in graph.state:
        builder.update(new[state.tensor], new.get(state.updated, state.updated))
    result = builder.build({str(number): new.get(tensor, tensor) for number, tensor in enumerate(graph.outputs)})
    return evolve(result, output_names=graph.output_names)
