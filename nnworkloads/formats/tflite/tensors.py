"""Reads and writes one tensor: its type, shape, quantisation and packed or sparse data."""

import math
from collections.abc import Callable
from typing import Any

import flatbuffers
import numpy as np
import tflite

from nnworkloads.descriptors.findings import quoted
from nnworkloads.errors import FormatError, UnsupportedError
from nnworkloads.formats.tflite.cursor import quickened
from nnworkloads.formats.tflite.file import File, item, parsing, text, vector
from nnworkloads.formats.tflite.schema import TYPE_NAMES, TYPES, type_code, write_table
from nnworkloads.shapes.caps import CAPS
from nnworkloads.shapes.dtypes import FLOATS, Array, DataType
from nnworkloads.shapes.tensor import Quantization, TensorInfo, format_shape

_NEVER_QUANTIZED = FLOATS | {DataType.BOOL, DataType.COMPLEX64}


def read_tensor(file: File, table: Any, note: Callable[[str], None]) -> tuple[str, TensorInfo, bool]:
    """The name, the info with any constant value, and whether the rank is stated rather than just left empty."""
    with parsing():
        name, code = text(table.Name()), table.Type()
        if code not in TYPES:
            raise UnsupportedError(
                f"tensor {quoted(name)} has type {TYPE_NAMES.get(code, code)}, which is not supported"
            )
        CAPS.enforce("rank", max(table.ShapeLength(), table.ShapeSignatureLength()), f"tensor {quoted(name)}")
        dtype, shape = TYPES[code], vector(table.ShapeAsNumpy())
        if min(shape, default=0) < -1:
            raise FormatError(f"tensor {quoted(name)} has a negative size: {format_shape(shape)}")
        quantization = _quantization(table.Quantization(), name, dtype, shape, note)
        file.spend(len(name) + 12 * len(quantization.scales if quantization else ()))
        raw = item(file.buffers, index, "buffer") if (index := table.Buffer()) else None
        if raw is not None and raw.size:
            value = _value(raw, name, dtype, shape, file, table.Sparsity())
            return name, TensorInfo(shape, dtype, quantization, value=value), True
        signature = vector(table.ShapeSignatureAsNumpy())
        dynamic = signature if len(signature) == len(shape) else shape
        sizes = [None if -1 in pair else pair[0] for pair in zip(shape, dynamic)]
        return name, TensorInfo(sizes, dtype, quantization), bool(shape or table.HasRank())


def _quantization(
    table: Any, name: str, dtype: DataType, shape: list[int], note: Callable[[str], None]
) -> Quantization | None:
    if table is None or dtype in _NEVER_QUANTIZED:
        return None
    if quickened(table).DetailsType():
        raise UnsupportedError(f"tensor {quoted(name)} has a blockwise or custom quantisation, which is not supported")
    scales = vector(table.ScaleAsNumpy())
    if not scales or (scales == [0] and dtype.numpy.itemsize > 2):
        return None
    axis = table.QuantizedDimension() if len(scales) > 1 else None
    if axis and len(shape) == 1:
        note(f"tensor {quoted(name)} has rank 1, so its quantized_dimension of {axis} is read as axis 0")
        axis = 0
    return Quantization(scales, vector(table.ZeroPointAsNumpy()) or 0, axis)


def _value(raw: Array, name: str, dtype: DataType, shape: list[int], file: File, sparsity: Any) -> Array:
    count, packed = math.prod(shape), dtype is DataType.QSYMM_S4
    needed = (count + 1) // 2 if packed else count * dtype.numpy.itemsize
    if -1 in shape or (sparsity is None and raw.size < needed) or raw.size > -(-needed // 4) * 4:  # Writers may pad.
        described = f"{dtype}{format_shape(shape)}"
        raise FormatError(f"tensor {quoted(name)} is {described} and needs {needed} bytes, but has {raw.size}")
    if packed or dtype is DataType.BOOL or sparsity is not None:  # All others are views of the file.
        file.spend(raw.size)
    if packed:
        signed = raw.view(np.int8)
        values = np.stack([(signed << 4) >> 4, signed >> 4], axis=1).ravel()
    else:
        values = raw[: raw.size - raw.size % dtype.numpy.itemsize].view(dtype.numpy)
    if dtype is DataType.BOOL:
        values = raw != 0
    if sparsity is None:
        return values[:count].reshape(shape)
    CAPS.enforce("expanded_bytes", needed, f"the sparse tensor {quoted(name)}")
    try:
        return _densified(values, shape, sparsity, file.tables(sparsity, "DimMetadata"))
    except (IndexError, ValueError) as error:
        raise FormatError(f"the sparse tensor {quoted(name)} has indices that do not fit it") from error


def _densified(values: Array, shape: list[int], sparsity: Any, levels: list[Any]) -> Array:
    """Walks the levels of a compressed tensor, each dense or CSR, keeping every stored element's coordinates."""
    order, blocked_axes = vector(sparsity.TraversalOrderAsNumpy()), vector(sparsity.BlockMapAsNumpy())
    coordinates = np.zeros((1, 0), np.int64)
    CAPS.enforce("rank", len(levels), "a sparse tensor")
    for level in levels:
        if level.Format() == tflite.DimensionType.DENSE:
            counts = np.full(len(coordinates), level.DenseSize())
            indices = None
        else:
            counts = np.diff(_sparse_indices(level.ArraySegmentsType(), level.ArraySegments()))
            indices = _sparse_indices(level.ArrayIndicesType(), level.ArrayIndices())
        if counts.min(initial=0) < 0 or counts.sum() > math.prod(shape):
            raise FormatError("a sparse tensor has more entries than elements")
        CAPS.enforce("expanded_bytes", int(counts.sum()) * 8 * len(levels), "the index of a sparse tensor")
        indices = np.arange(counts.sum()) % max(level.DenseSize(), 1) if indices is None else indices
        coordinates = np.column_stack([np.repeat(coordinates, counts, axis=0), indices])
    by_axis = [coordinates[:, order.index(axis)] for axis in range(len(order))]
    for block, axis in enumerate(blocked_axes, len(shape)):
        by_axis[axis] = by_axis[axis] * levels[order.index(block)].DenseSize() + by_axis[block]
    if coordinates.min(initial=0) < 0:
        raise IndexError("NumPy would count it from the end")
    dense = np.zeros(shape, values.dtype)
    dense[tuple(by_axis[: len(shape)])] = values[: len(coordinates)]
    return dense


def _sparse_indices(kind: int, source: Any) -> Array:
    if source is None:
        raise FormatError("a sparse tensor lacks its indices")
    reader = item([tflite.Int32Vector, tflite.Uint16Vector, tflite.Uint8Vector], kind - 1, "sparse index type")()
    reader.Init(source.Bytes, source.Pos)
    return np.array(vector(reader.ValuesAsNumpy()), np.int64)


def packed_bytes(value: Array, dtype: DataType) -> Array:
    raw = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
    if dtype is DataType.QSYMM_S4:
        nibbles = np.pad(raw & 15, (0, raw.size % 2))
        return nibbles[::2] | nibbles[1::2] << 4  # type: ignore[no-any-return]
    return raw


def write_tensor(builder: flatbuffers.Builder, name: str, info: TensorInfo, buffer: int, is_variable: bool) -> int:
    if max((size for size in info.shape if isinstance(size, int)), default=0) >= 2**31:
        raise UnsupportedError(f"TFLite cannot hold the shape of {quoted(name)}, {info}")
    signature = np.array([size if isinstance(size, int) else -1 for size in info.shape], np.int32)
    quantization = info.quantization and write_table(
        builder,
        "QuantizationParameters",
        {
            "scale": np.array(info.quantization.scales, np.float32),
            "zero_point": np.array(info.quantization.zero_points, np.int64),
            "quantized_dimension": info.quantization.axis,
        },
    )
    fields = {
        "name": name,
        "type": type_code(info.dtype),
        "shape": np.array([size if isinstance(size, int) else max(size.min, 1) for size in info.shape], np.int32),
        "shape_signature": None if info.is_static else signature,
        "has_rank": info.has_rank,
        "buffer": buffer,
        "quantization": quantization,
        "is_variable": is_variable,
    }
    return write_table(builder, "Tensor", fields)
