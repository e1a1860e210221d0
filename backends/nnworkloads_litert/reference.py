"""Runs a layer that nnworkloads does not model on LiteRT's own kernels, so that its model still runs."""

import re
from collections.abc import Sequence
from functools import lru_cache, partial
from weakref import WeakKeyDictionary

import numpy as np

import nnworkloads as nw
from nnworkloads_litert import interpreter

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
    graph = interpreter.graph_of(layer)
    ports, operator = list(map(layer.inputs.index, graph.inputs)), layer.operator
    run = (_load if all(tensor.info.is_static for tensor in graph.inputs) else _resizing)(nw.to_tflite(graph))

    def kernel(*inputs: nw.Array) -> Sequence[nw.Array]:
        try:
            return run(*[np.asarray(inputs[port], order="C") for port in ports])
        except RuntimeError as error:
            raise nw.BackendError(f"LiteRT failed in {operator}: {' '.join(str(error).split())}") from error

    return kernel


def _load(model: bytes, shapes: Sequence[tuple[int, ...]] = ()) -> nw.Executable:
    failures = []
    for kernels in ("BUILTIN_REF", "BUILTIN_WITHOUT_DEFAULT_DELEGATES"):  # Some operators have no reference kernel.
        try:
            with nw.quiet():
                return interpreter.executable(interpreter.load(model, kernels, shapes))
        except nw.BackendError as error:
            failures.append(error)
    raise failures[-1]


def _resizing(model: bytes) -> nw.Executable:
    """For inputs whose sizes only a run reveals."""
    try:
        _load(model)
    except nw.BackendError as error:
        if re.search(_UNKNOWN_OPERATOR, str(error)):  # Any other failure may be due to the sizes that it tried.
            raise
    load = lru_cache(maxsize=1)(partial(_load, model))
    return lambda *arrays: load(tuple(array.shape for array in arrays))(*arrays)
