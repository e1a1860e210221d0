"""Takes a TFLite file apart into plain records, trusting none of its offsets and indices."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import tflite
from attrs import field, frozen

from nnworkloads.errors import Error, FormatError
from nnworkloads.formats.tflite.cursor import quickened
from nnworkloads.formats.tflite.schema import BUILTINS, OPTIONS, read_table
from nnworkloads.shapes.caps import CAPS
from nnworkloads.shapes.dtypes import Array

_Item = TypeVar("_Item")
_TABLE_BYTES = 64
_MOST_READS = 16  # Of each byte, on average.


@contextmanager
def parsing() -> Iterator[None]:
    """The bindings have no verifier: a bad offset shows as one of these errors."""
    try:
        yield
    except Error:
        raise
    except (struct.error, IndexError, TypeError, ValueError, OverflowError) as error:
        raise FormatError("it is a truncated or damaged TFLite file: an offset points outside it") from error


def item(items: Sequence[_Item], index: int, what: str) -> _Item:
    if not 0 <= index < len(items):
        raise FormatError(f"it refers to {what} {index}, but has {len(items)}")
    return items[index]


def vector(values: Array | int) -> list[Any]:
    """The bindings give 0 for a vector that is absent."""
    return [] if isinstance(values, int) else list(values.tolist())


def text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


class _Options(dict[str, Any]):
    def __missing__(self, name: str) -> int:
        return 0  # As in LiteRT, which zeroes the options of an operator that has none.


@frozen(eq=False)
class Node:
    """An operator as the file has it."""

    file: "File" = field(repr=False)
    code: int
    version: int
    custom_code: str
    inputs: list[int]
    outputs: list[int]
    intermediates: list[int]
    options_table: str | None
    options: dict[str, Any]
    custom_options: bytes

    @property
    def name(self) -> str:
        builtin = BUILTINS.get(self.code, f"BUILTIN_{self.code}")
        return f"CUSTOM:{self.custom_code}" if builtin == "CUSTOM" else builtin


@frozen
class Subgraph:
    tensors: list[Any]  # Of the bindings: `tensors.read_tensor` takes one apart.
    inputs: list[int]
    outputs: list[int]
    nodes: list[Node]


@frozen
class Signature:
    subgraph: int
    names: dict[int, str]  # By tensor index.


class File:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self._spent = 0
        with parsing():
            self.model = model = quickened(tflite.Model.GetRootAs(data))
            if model.Version() != 3:
                raise FormatError(f"its TFLite schema has version {model.Version()}, and only 3 is known")
            self.buffers = [self._buffer(table) for table in self.tables(model, "Buffers")]
            self.subgraphs = self.tables(model, "Subgraphs")
            self.codes = [self._code(table) for table in self.tables(model, "OperatorCodes")]
            self.signatures = {text(s.SignatureKey()): self._signature(s) for s in self.tables(model, "SignatureDefs")}

    def spend(self, size: int) -> None:
        """Counts the bytes that are read. Offsets and calls can lead to one place any number of times."""
        self._spent += size
        if self._spent > CAPS.layers + _MOST_READS * len(self.data):
            raise FormatError("its calls and shared tables expand too far; raise the cap on layers to read it")

    def tables(self, parent: Any, name: str) -> list[Any]:
        count = getattr(parent, f"{name}Length")()
        if 4 * count > len(self.data):
            raise ValueError(name)
        return list(map(quickened, map(getattr(parent, name), range(count))))

    def subgraph(self, index: int) -> Subgraph:
        table = item(self.subgraphs, index, "subgraph")
        with parsing():
            CAPS.enforce("layers", min(table.OperatorsLength(), len(self.data) // 4), "the model")
            operators = self.tables(table, "Operators")
            inputs, outputs = vector(table.InputsAsNumpy()), vector(table.OutputsAsNumpy())
            tensors = self.tables(table, "Tensors")
            self.spend(_TABLE_BYTES + 4 * (len(tensors) + len(inputs) + len(outputs)))
            return Subgraph(tensors, inputs, outputs, [self._node(op) for op in operators])

    def _code(self, table: Any) -> tuple[int, int, str]:
        self.spend(len(custom_code := text(table.CustomCode())))
        return max(table.BuiltinCode(), table.DeprecatedBuiltinCode()), table.Version(), custom_code

    def _buffer(self, table: Any) -> Array:
        data = table.DataAsNumpy()
        if not isinstance(data, int):
            return data  # type: ignore[no-any-return]
        # Large models keep their buffers behind the flatbuffer. An offset of 1 is the converter's placeholder.
        offset = table.Offset()
        return np.frombuffer(self.data, np.uint8, *((table.Size(), offset) if offset > 1 else (0,)))

    def _signature(self, table: Any) -> Signature:
        entries = [*self.tables(table, "Outputs"), *self.tables(table, "Inputs")]
        names = {}
        for entry in entries:
            names[entry.TensorIndex()] = name = text(entry.Name())
            self.spend(_TABLE_BYTES + len(name))
        return Signature(table.SubgraphIndex(), names)

    def _node(self, op: Any) -> Node:
        table, source = OPTIONS[0].get(op.BuiltinOptionsType()), op.BuiltinOptions()
        if source is None:
            table, source = OPTIONS[1].get(op.BuiltinOptions2Type()), op.BuiltinOptions2()
        if source is None or table == "NONE":
            table = None
        custom = op.CustomOptionsAsNumpy()
        ports = op.InputsLength() + op.OutputsLength() + op.IntermediatesLength()
        self.spend(_TABLE_BYTES + 4 * ports + op.CustomOptionsLength())
        return Node(
            self,
            *item(self.codes, op.OpcodeIndex(), "operator code"),
            vector(op.InputsAsNumpy()),
            vector(op.OutputsAsNumpy()),
            vector(op.IntermediatesAsNumpy()),
            table,
            _Options(read_table(table, source) if table else {}),
            b"" if isinstance(custom, int) else custom.tobytes(),
        )
