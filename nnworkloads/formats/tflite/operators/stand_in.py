"""Operators that leave no layer of their own, and those that are not modelled."""

from nnworkloads.descriptors.stand_in import StandInQueueDescriptor
from nnworkloads.errors import FormatError, UnsupportedError
from nnworkloads.formats.tflite.lowering import Lowering, writes
from nnworkloads.formats.tflite.reading import Operator, Unmodelled, reads
from nnworkloads.graph.graph import Layer


@reads("DENSIFY")
def _densify(op: Operator) -> None:
    op.forward(op[0])  # Sparse constants are expanded as they are read.


@reads("STABLEHLO_COMPOSITE")
def _composite(op: Operator) -> None:
    body = op.scope.nested(op.options["decomposition_subgraph_index"])
    if len(op.inputs) != len(body.subgraph.inputs):
        raise FormatError(f"it has {len(op.inputs)} inputs, and its decomposition takes {len(body.subgraph.inputs)}")
    body.tensors.update(zip(body.subgraph.inputs, op.inputs))
    body.read()
    op.forward(*map(body.tensor, body.subgraph.outputs))


@writes(StandInQueueDescriptor)
def _write(out: Lowering, op: StandInQueueDescriptor, layer: Layer) -> None:
    if not isinstance(op.source, Unmodelled):
        raise UnsupportedError(f"TFLite has no form of {layer.operator}")
    node, updates, intermediates = op.source
    present = iter(layer.inputs)
    inputs = [None if index == -1 else next(present) for index in node.inputs]
    for position, result in zip(updates, layer.outputs[len(node.outputs) :]):
        out.update_in_place(inputs[position] or result, result)
    if any("subgraph" in option for option in node.options):
        out.file = node.file
    out.operator(
        node.name,
        inputs,
        layer.outputs[: len(node.outputs)],
        node.options_table,
        op_version=node.version,
        custom_options=node.custom_options,
        intermediates=[out.temporary(info) for info in intermediates],
        **node.options,
    )
