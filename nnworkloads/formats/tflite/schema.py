"""The generated flatbuffer bindings, by name."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import flatbuffers
import numpy as np
import tflite

from nnworkloads.descriptors.options import FusedActivation
from nnworkloads.formats.tflite.cursor import quickened
from nnworkloads.shapes.dtypes import DataType


def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_")}


BUILTINS = _names(tflite.BuiltinOperator)
TYPE_NAMES = _names(tflite.TensorType)
OPTIONS = (_names(tflite.BuiltinOptions), _names(tflite.BuiltinOptions2))
ACTIVATIONS = dict(enumerate(FusedActivation))  # They are declared in the schema's order.

TYPES = {code: DataType(name) for code, name in TYPE_NAMES.items() if name in DataType.__members__}
TYPES[tflite.TensorType.INT4] = DataType.QSYMM_S4
_CODES = {dtype: code for code, dtype in TYPES.items()}


def type_code(dtype: DataType) -> int:
    """The schema's code of a type, or of the integers that store it."""
    return _CODES[dtype if dtype in _CODES else DataType(dtype.numpy)]


@cache
def _fields(table: str) -> dict[str, str]:
    """The bindings' name of each field of a table, by its name in snake case."""
    prefix = f"{table}Add"
    fields = [name.removeprefix(prefix) for name in vars(tflite) if name.startswith(prefix)]
    return {re.sub(r"(?<!^)(?=[A-Z])", "_", field).lower(): field for field in fields}


def read_table(table: str, source: Any) -> dict[str, Any]:
    """The fields of a table of scalars, strings and vectors of scalars."""
    reader = quickened(getattr(tflite, table)(), source)
    values = {}
    for name, field in _fields(table).items():
        if not hasattr(reader, f"{field}AsNumpy"):
            values[name] = getattr(reader, field)()
        elif not getattr(reader, f"{field}IsNone")():
            values[name] = getattr(reader, f"{field}AsNumpy")()
    return values


def write_table(builder: flatbuffers.Builder, table: str, values: Mapping[str, Any]) -> int:
    """Writes a table. An array is a vector of its own type, a list is a vector of tables, and None is left out."""
    fields = _fields(table)
    written = {fields[name]: _write(builder, value) for name, value in values.items() if value is not None}
    getattr(tflite, f"{table}Start")(builder)
    for field, value in written.items():
        getattr(tflite, f"{table}Add{field}")(builder, value)
    return int(builder.EndObject())


def _write(builder: flatbuffers.Builder, value: Any) -> Any:
    if isinstance(value, str | bytes):
        return builder.CreateString(value, errors="replace")
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        builder.StartVector(4, len(value), 4)
        for offset in reversed(value):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()
    return value
