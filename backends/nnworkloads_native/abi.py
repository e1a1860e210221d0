"""The structures of include/nnworkloads_backend.h, and a graph described in them."""

import math
from collections.abc import Iterator, Sequence
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char_p,
    c_double,
    c_float,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_void_p,
)
from typing import Any

import numpy as np

import nnworkloads as nw

ABI_VERSION = 1
SUBGRAPHS, TFLITE = 1, 2

_PADS = (("pad_front", "pad_back"), ("pad_top", "pad_bottom"), ("pad_left", "pad_right"))


def _fields(**kinds: Any) -> list[tuple[str, Any]]:
    return list(kinds.items())


class Tensor(Structure):
    _fields_ = _fields(
        name=c_char_p,
        type=c_char_p,
        rank=c_size_t,
        shape=POINTER(c_int64),
        element_count=c_size_t,
        scale_count=c_size_t,
        scales=POINTER(c_float),
        zero_points=POINTER(c_int64),
        axis=c_int64,
        constant=c_void_p,
    )


class Parameter(Structure):
    _fields_ = _fields(name=c_char_p, text=c_char_p, count=c_size_t, ints=POINTER(c_int64), floats=POINTER(c_double))


_PORTS = _fields(input_count=c_size_t, inputs=POINTER(c_size_t), output_count=c_size_t, outputs=POINTER(c_size_t))


class Layer(Structure):
    _fields_ = _fields(op=c_char_p, parameter_count=c_size_t, parameters=POINTER(Parameter)) + _PORTS


class Graph(Structure):
    _fields_ = (
        _fields(tensor_count=c_size_t, tensors=POINTER(Tensor), layer_count=c_size_t, layers=POINTER(Layer))
        + _PORTS
        + _fields(tflite_size=c_size_t, tflite=c_char_p, threads=c_int32, allow_float16=c_int32)
    )


class Backend(Structure):
    _fields_ = _fields(
        abi_version=c_uint32,
        flags=c_uint32,
        description=c_char_p,
        start=CFUNCTYPE(c_char_p),
        declines=CFUNCTYPE(c_char_p, POINTER(Graph)),
        compile=CFUNCTYPE(c_char_p, POINTER(Graph), POINTER(c_void_p)),
        run=CFUNCTYPE(c_char_p, POINTER(Graph), c_void_p, POINTER(c_void_p)),
        release=CFUNCTYPE(None, c_void_p),
    )


class Description:
    """A graph in C's structures. It keeps alive all that they point to."""

    def __init__(self, graph: nw.Graph, options: nw.Options, tflite: bytes | None = None) -> None:
        tensors = dict.fromkeys(tensor for layer in graph.layers for tensor in (*layer.inputs, *layer.outputs))
        self.indices = {tensor: index for index, tensor in enumerate(tensors)}
        self._constants = {t: np.require(t.info.value, None, ["C", "A"]) for t in tensors if t.info.value is not None}
        self.addresses = [self._constants[t].ctypes.data if t in self._constants else None for t in tensors]
        self.graph = Graph(
            *_counted(Tensor, list(map(_tensor, tensors, self.addresses))),
            *_counted(Layer, list(map(self._layer, graph.layers))),
            *self._ports(graph),
            len(tflite or b""),
            tflite,
            options.threads or 0,
            options.allow_float16,
        )

    def _layer(self, layer: nw.Layer) -> Layer:
        return Layer(_text(layer.operator), *_counted(Parameter, list(_parameters(layer))), *self._ports(layer))

    def _ports(self, owner: nw.Graph | nw.Layer) -> list[Any]:
        sides = (owner.inputs, owner.outputs)
        return [part for side in sides for part in _counted(c_size_t, [self.indices[tensor] for tensor in side])]


def _counted(kind: Any, items: Sequence[Any]) -> tuple[int, Any]:
    return len(items), (kind * len(items))(*items)


def _text(text: str) -> bytes:
    return text.encode(errors="replace")


def _tensor(tensor: nw.Tensor, constant: int | None) -> Tensor:
    info, quantization = tensor.info, tensor.info.quantization
    return Tensor(
        _text(tensor.name),
        _text(info.dtype),
        *_counted(c_int64, info.shape),
        info.size,
        *_counted(c_float, quantization.scales if quantization else ()),
        _counted(c_int64, quantization.zero_points if quantization else ())[1],
        (quantization and quantization.axis) or 0,
        constant,
    )


def _parameters(layer: nw.Layer) -> Iterator[Parameter]:
    op, values = layer.descriptor, dict(layer.descriptor.parameters)
    if "padding" in values and hasattr(op, "windows"):
        for (before, after), window in zip(reversed(_PADS), reversed(op.windows(layer.input_infos))):
            values |= {before: window.before, after: window.after}
    for name, value in values.items():
        if isinstance(value, str):
            yield Parameter(_text(name), _text(value))
        elif isinstance(value, int | float | tuple):
            numbers = np.array(value, object).ravel().tolist()
            whole = [0 if math.isnan(number) else int(max(-(2**63), min(number, 2**63 - 1))) for number in numbers]
            yield Parameter(_text(name), None, *_counted(c_int64, whole), _counted(c_double, numbers)[1])
