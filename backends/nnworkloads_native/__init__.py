"""A backend in a shared library that implements include/nnworkloads_backend.h: "native:PATH"."""

import ctypes
import os
import weakref
from collections.abc import Sequence
from pathlib import Path
from threading import RLock
from typing import Any

import numpy as np

import nnworkloads as nw
from nnworkloads_native import abi

# The header promises that calls never overlap. Two backends may be one library, so there is one lock for all.
_lock = RLock()


class NativeBackend(nw.Backend):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.id = f"native:{path}"
        self._path = Path(path).expanduser().absolute()  # With no folder, the loader would search for the name.

    def start(self) -> str:
        try:
            get_backend = ctypes.CDLL(str(self._path)).nnw_get_backend
        except OSError as error:
            raise nw.BackendError(f"its library cannot be loaded: {error}") from None
        except AttributeError:
            raise nw.BackendError(f"{self._path} does not define nnw_get_backend") from None
        get_backend.restype = ctypes.POINTER(abi.Backend)
        if not (pointer := get_backend()):
            raise nw.BackendError("nnw_get_backend returned NULL")
        self._api = api = pointer.contents
        if api.abi_version != abi.ABI_VERSION:
            raise nw.BackendError(f"it is built for ABI version {api.abi_version}, and this is {abi.ABI_VERSION}")
        if not (api.declines and api.run):
            raise nw.BackendError("it must define `declines` and `run`")
        if api.start:
            _require(api.start)
        return str((api.description or b"").decode(errors="replace"))

    def declines(self, layer: nw.Layer) -> Sequence[str]:
        if isinstance(layer.descriptor, nw.StandInQueueDescriptor):
            return [f"{layer.operator} is not modelled"]
        try:
            if self._api.flags & abi.TFLITE:
                nw.tflite_operators(layer)
            description = abi.Description(nw.Graph.of(layer), nw.Options())
            _require(self._api.declines, description.graph)
        except (nw.BackendError, nw.UnsupportedError) as reason:
            return [str(reason)]
        return []

    def compile(self, graph: nw.Graph, options: nw.Options) -> nw.Executable:
        if self._api.flags & abi.SUBGRAPHS:
            return self._compile(graph, options)
        return nw.in_steps(graph, lambda part: self._compile(part, options))

    def _compile(self, graph: nw.Graph, options: nw.Options) -> nw.Executable:
        api, state = self._api, ctypes.c_void_p()
        description = abi.Description(graph, options, nw.to_tflite(graph) if api.flags & abi.TFLITE else None)
        if api.compile:
            _require(api.compile, description.graph, ctypes.byref(state))
        data = (ctypes.c_void_p * len(description.addresses))(*description.addresses)
        slots = [description.indices[tensor] for tensor in (*graph.inputs, *graph.outputs)]
        results = [(tensor.info.static_shape, tensor.info.dtype.numpy) for tensor in graph.outputs]

        def run(*inputs: nw.Array) -> list[nw.Array]:
            outputs = [np.zeros(*result) for result in results]  # A kernel that writes too little must leak nothing.
            for slot, array in zip(slots, (*inputs, *outputs)):
                data[slot] = array.ctypes.data
            _require(api.run, description.graph, state, data)
            return outputs

        if api.compile and api.release:
            weakref.finalize(run, _release, api, state, description)
        return run


def _require(function: Any, *arguments: Any) -> None:
    with _lock:
        message = function(*arguments)
    if message is not None:
        raise nw.BackendError(message.decode(errors="replace") or "it gave no reason")


def _release(api: abi.Backend, state: ctypes.c_void_p, description: abi.Description) -> None:
    """`description` is here only to outlive the call."""
    with _lock:
        api.release(state)


load = NativeBackend
