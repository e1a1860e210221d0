"""Turns a graph into a TFLite file."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np
import tflite

import nnworkloads.formats.tflite.operators  # noqa: F401 - fills the table
from nnworkloads.descriptors.findings import quoted
from nnworkloads.errors import UnsupportedError
from nnworkloads.formats.tflite.file import File
from nnworkloads.formats.tflite.lowering import WRITERS, Lowered, Lowering
from nnworkloads.formats.tflite.operators.variables import keep_state
from nnworkloads.formats.tflite.schema import write_table
from nnworkloads.formats.tflite.tensors import packed_bytes, write_tensor
from nnworkloads.graph.check import check
from nnworkloads.graph.graph import Graph, Layer, Tensor
from nnworkloads.shapes.dtypes import Array

_ALIGNMENT = 16


def lower(layers: Iterable[Layer], inputs: Sequence[Tensor] = ()) -> Lowering:
    out = Lowering(inputs)
    for layer in layers:
        if (writer := WRITERS.get(type(layer.descriptor))) is None:
            raise UnsupportedError(f"TFLite has no form of {layer.operator}")
        writer(out, layer.descriptor, layer)
    return out


def write_tflite(graph: Graph) -> bytes:
    check(graph).raise_if_invalid()
    graph = graph.with_layers(graph.layers)
    main = lower(graph.layers, graph.inputs)
    _check_updates(graph, main)
    model = _Model(main.file)
    initializer = keep_state(graph, main, max(len(model.subgraphs), 1))
    names = {**dict(zip(graph.outputs, graph.output_names)), **{tensor: tensor.name for tensor in graph.inputs}}
    subgraph, indices = model.subgraph(main, graph.inputs, graph.outputs, names)
    model.subgraphs[:1] = [subgraph]
    if initializer.operators:
        model.subgraphs.append(model.subgraph(initializer, (), (), {})[0])
    return model.finish(graph, indices)


def _check_updates(graph: Graph, out: Lowering) -> None:
    """An update in place destroys the old value, so that must be an input or a state that nothing else needs."""
    sources = {*graph.inputs, *(state.tensor for state in graph.state)}
    uses = Counter([*graph.results, *(tensor for layer in graph.layers for tensor in layer.inputs)])
    for variable in out.variables.values():
        if variable not in sources or uses[variable] > 1:
            raise UnsupportedError(f"TFLite updates {quoted(variable.name)} in place, so it must be state, used once")


class _Model:
    """The tables that all subgraphs share."""

    def __init__(self, file: File | None) -> None:
        self.builder = flatbuffers.Builder(1024)
        self.code_indices: dict[tuple[str, int], int] = {}
        self.buffers: list[int] = []
        self.codes: list[int] = []
        self.subgraphs: list[int] = []
        if file is not None:
            self._embed(file)
        self.empty = len(self.buffers)
        self.buffers.append(write_table(self.builder, "Buffer", {}))

    def _embed(self, file: File) -> None:
        """Offsets are relative, so the tables of a whole file can be reused where they lie, with their indices."""
        if any(buffer.Offset() > 1 for buffer in file.tables(file.model, "Buffers")):
            raise UnsupportedError("control flow cannot be copied from a model that keeps its weights outside")
        start = self._aligned(np.frombuffer(file.data, np.uint8)) - 4
        for offsets, name in ((self.buffers, "Buffers"), (self.codes, "OperatorCodes"), (self.subgraphs, "Subgraphs")):
            offsets += [start - table._tab.Pos for table in file.tables(file.model, name)]

    def _aligned(self, data: Array) -> int:
        if self.builder.Offset() + data.size >= 2**31 - 2**20:
            raise UnsupportedError("a TFLite flatbuffer holds at most 2 GiB")
        self.builder.Prep(_ALIGNMENT, data.size)
        return int(self.builder.CreateNumpyVector(data))

    def subgraph(
        self, out: Lowering, inputs: Sequence[Tensor], outputs: Sequence[Tensor], names: Mapping[Tensor, str]
    ) -> tuple[int, dict[Tensor, int]]:
        used = [t for op in out.operators for t in (*op.inputs, *op.outputs, *op.intermediates) if t is not None]
        tensors = dict.fromkeys(out.variables.get(tensor, tensor) for tensor in (*inputs, *outputs, *used))
        indices = {tensor: index for index, tensor in enumerate(tensors)}
        indices |= {result: indices[variable] for result, variable in out.variables.items()}
        variables, taken, tables = set(out.variables.values()), set(), []
        for index, tensor in enumerate(tensors):
            name = names.get(tensor, tensor.name)
            while name in taken:  # Arm NN finds tensors by name.
                name += f"_{index}"
            taken.add(name)
            if tensor in out.handles:
                fields = {"name": name, "type": tflite.TensorType.RESOURCE, "shape": np.zeros(0, np.int32)}
                tables.append(write_table(self.builder, "Tensor", fields))
            else:
                tables.append(write_tensor(self.builder, name, tensor.info, self._buffer(tensor), tensor in variables))
        fields = {
            "name": "main",
            "tensors": tables,
            "inputs": _indices(inputs, indices),
            "outputs": _indices(outputs, indices),
            "operators": [self._operator(op, indices) for op in out.operators],
        }
        return write_table(self.builder, "SubGraph", fields), indices

    def _buffer(self, tensor: Tensor) -> int:
        value = tensor.info.value
        if value is None or not value.size:
            return self.empty
        data = self._aligned(packed_bytes(value, tensor.info.dtype))
        self.buffers.append(write_table(self.builder, "Buffer", {"data": data}))
        return len(self.buffers) - 1

    def _operator(self, op: Lowered, indices: Mapping[Tensor, int]) -> int:
        fields: dict[str, Any] = {
            "opcode_index": self._code(op.builtin, op.version),
            "inputs": _indices(op.inputs, indices),
            "outputs": _indices(op.outputs, indices),
            "intermediates": _indices(op.intermediates, indices) if op.intermediates else None,
            "custom_options": np.frombuffer(op.custom_options, np.uint8) if op.custom_options else None,
        }
        if table := op.options_table:
            first = hasattr(tflite.BuiltinOptions, table)
            union = "builtin_options" if first else "builtin_options2"
            fields[f"{union}_type"] = getattr(tflite.BuiltinOptions if first else tflite.BuiltinOptions2, table)
            fields[union] = write_table(self.builder, table, op.options)
        return write_table(self.builder, "Operator", fields)

    def _code(self, name: str, version: int) -> int:
        if (name, version) not in self.code_indices:
            builtin, _, custom = name.partition(":")
            code = getattr(tflite.BuiltinOperator, builtin, None)
            code = int(builtin.removeprefix("BUILTIN_")) if code is None else code  # Newer than the bindings.
            fields = {"builtin_code": code, "deprecated_builtin_code": min(code, 127), "version": version}
            self.code_indices[name, version] = len(self.codes)
            self.codes.append(write_table(self.builder, "OperatorCode", {**fields, "custom_code": custom or None}))
        return self.code_indices[name, version]

    def finish(self, graph: Graph, indices: Mapping[Tensor, int]) -> bytes:
        def entries(tensors: Iterable[tuple[str, Tensor]]) -> list[int]:
            return [write_table(self.builder, "TensorMap", {"name": n, "tensor_index": indices[t]}) for n, t in tensors]

        signature = {
            "signature_key": "serving_default",
            "inputs": entries((tensor.alias or tensor.name, tensor) for tensor in graph.inputs),
            "outputs": entries(zip(graph.output_names, graph.outputs)),
        }
        fields = {
            "version": 3,
            "description": "nnworkloads",
            "operator_codes": self.codes,
            "subgraphs": self.subgraphs,
            "buffers": self.buffers,
            "signature_defs": [write_table(self.builder, "SignatureDef", signature)],
        }
        self.builder.Finish(write_table(self.builder, "Model", fields), b"TFL3")
        return bytes(memoryview(self.builder.Bytes)[self.builder.Head() :])


def _indices(tensors: Iterable[Tensor | None], indices: Mapping[Tensor, int]) -> Array:
    return np.array([-1 if tensor is None else indices[tensor] for tensor in tensors], np.int32)
