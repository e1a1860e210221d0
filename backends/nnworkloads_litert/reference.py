"""Runs a layer that nnworkloads does not model on LiteRT's own kernels, so that its model still runs."""

import re
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import nnworkloads as nw
from nnworkloads_litert import interpreter
from nnworkloads_litert.isolation import Isolated

_UNKNOWN_OPERATOR = "unresolved custom op|Didn't find op|Select TensorFlow op|out of range"
_kernels: WeakKeyDictionary[nw.Layer, nw.Kernel] = WeakKeyDictionary()


def declines(layer: nw.Layer) -> list[str]:
    """Why LiteRT cannot run the layer: nothing if it can."""
    try:
        _kernels[layer] = prepare(layer)
    except nw.Error as error:
        return [f"{layer.operator} is not modelled, and LiteRT cannot run it: {error}"]
    return []


def prepare(layer: nw.Layer) -> nw.Kernel:
    """The layer's kernel. What its operator updates in place goes in as an input, and comes out as an output."""
    if (prepared := _kernels.pop(layer, None)) is not None:
        return prepared
    graph = nw.Graph.of(layer)
    ports, operator, declared = list(map(layer.inputs.index, graph.inputs)), layer.operator, layer.output_infos
    interpreter.engine()  # Says so if LiteRT is missing, before a process is started for it.
    run = Isolated(nw.to_tflite(graph))
    try:
        run.load()
    except nw.BackendError as error:
        # With inputs whose sizes only a run reveals, any other failure may be due to the sizes that it tried.
        if all(tensor.info.is_static for tensor in graph.inputs) or re.search(_UNKNOWN_OPERATOR, str(error)):
            raise

    def kernel(*inputs: nw.Array) -> Sequence[nw.Array]:
        try:
            outputs = run(*[inputs[port] for port in ports])
        except nw.BackendError as error:
            raise nw.BackendError(f"LiteRT failed in {operator}: {error}") from error
        for output, info in zip(outputs, declared):  # The layers that follow were validated for what is declared.
            if output.dtype != info.dtype.numpy or (info.is_static and output.shape != info.shape):
                raise nw.BackendError(
                    f"{operator} gave {nw.TensorInfo.constant(output)}, but the model declares {info}"
                )
        return outputs

    return kernel
