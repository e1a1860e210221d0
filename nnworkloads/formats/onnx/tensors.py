"""ONNX's types and stored tensors, as tensor infos."""

import math
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath

import numpy as np
from onnx import TensorProto, TypeProto

from nnworkloads.descriptors.findings import quoted
from nnworkloads.errors import FormatError, UnsupportedError
from nnworkloads.formats.onnx.wire import TOKEN_BYTES
from nnworkloads.shapes.caps import CAPS
from nnworkloads.shapes.dims import Dim
from nnworkloads.shapes.dtypes import Array, DataType
from nnworkloads.shapes.tensor import TensorInfo, format_shape

TYPES: dict[int, DataType] = {
    TensorProto.FLOAT: DataType.FLOAT32,
    TensorProto.DOUBLE: DataType.FLOAT64,
    **{
        getattr(TensorProto, name): DataType[name]
        for name in "FLOAT16 BFLOAT16 BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64".split()  # noqa: SIM905
    },
}
NIBBLES: dict[int, DataType] = {TensorProto.UINT4: DataType.UINT8, TensorProto.INT4: DataType.INT8}
_FIELDS = {
    DataType.FLOAT32: ("float_data", np.float32),
    DataType.FLOAT64: ("double_data", np.float64),
    DataType.INT64: ("int64_data", np.int64),
    DataType.UINT32: ("uint64_data", np.uint64),
    DataType.UINT64: ("uint64_data", np.uint64),
}


def data_type(code: int) -> DataType:
    if code in TYPES:
        return TYPES[code]
    if not code or code not in TensorProto.DataType.values():
        raise FormatError(f"{code} is not an ONNX element type")
    raise UnsupportedError(f"the element type {TensorProto.DataType.Name(code).lower()} is not supported")


def text(field: str | bytes) -> str:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    return field if isinstance(field, str) else field.decode(errors="backslashreplace")


def declared_shape(declared: TypeProto) -> list[int | str | None] | None:
    """Each axis as a size, a name or neither. Exporters also write a negative size, or the name "?", for neither."""
    if not declared.tensor_type.HasField("shape"):
        return None
    dims = declared.tensor_type.shape.dim
    CAPS.enforce("rank", len(dims), "a declared shape")
    sizes = [dim.dim_value if dim.HasField("dim_value") else text(dim.dim_param) for dim in dims]
    return [None if size in ("", "?") or (isinstance(size, int) and size < 0) else size for size in sizes]


def input_info(declared: TypeProto) -> TensorInfo:
    if not declared.HasField("tensor_type"):
        raise UnsupportedError("only tensors are supported, not sequences, maps or optional values")
    dtype = data_type(declared.tensor_type.elem_type)
    if (shape := declared_shape(declared)) is None:
        raise UnsupportedError("it has no declared rank, and nothing can be proved without one")
    return TensorInfo([Dim.from_model(size) if isinstance(size, str) else size for size in shape], dtype)


class Weights:
    """Reads the stored tensors of the model at `path`. `large` has the raw data that a token stands for."""

    def __init__(self, path: Path | None, large: Mapping[bytes, Array]) -> None:
        self._path, self._large = path, large
        self._external_bytes = 0

    def info(self, tensor: TensorProto) -> TensorInfo:
        dtype = data_type(tensor.data_type)
        shape = _shape(tensor, dtype)
        return TensorInfo(shape, dtype, value=self._array(tensor, dtype, shape))

    def widened(self, tensor: TensorProto) -> TensorInfo:
        """A 4-bit constant, with a byte for each element."""
        dtype = NIBBLES[tensor.data_type]
        count = math.prod(shape := _shape(tensor, dtype))
        pairs = self._array(tensor, dtype, ((count + 1) // 2,))
        return TensorInfo.constant((np.stack([pairs << 4, pairs], -1) >> 4).ravel()[:count].reshape(shape))

    def _array(self, tensor: TensorProto, dtype: DataType, shape: tuple[int, ...]) -> Array:
        kind, count = dtype.numpy, math.prod(shape)
        size = count * kind.itemsize
        values: Array
        if len(raw := self._external(tensor, size) if tensor.data_location else self._raw(tensor)):
            if len(raw) != size:
                raise FormatError(f"{dtype}{format_shape(shape)} takes {size} bytes, but it has {len(raw)}")
            if dtype is not DataType.BOOL:
                return np.ndarray(shape, kind, raw)
            values = np.frombuffer(raw, np.uint8)
        else:
            field, stored = _FIELDS.get(dtype, ("int32_data", np.int32))
            listed = getattr(tensor, field)
            values = np.array(listed[:] if len(listed) < 64 else listed, stored)  # A short list converts faster.
            if len(values) != count:
                raise FormatError(f"{dtype}{format_shape(shape)} takes {count} elements, but it has {len(values)}")
            if dtype in (DataType.FLOAT16, DataType.BFLOAT16):
                values = values.astype(np.uint16).view(kind)
        array = values.astype(kind, copy=False).reshape(shape)
        array.flags.writeable = False
        return array

    def _raw(self, tensor: TensorProto) -> Array | bytes:
        raw = tensor.raw_data
        return self._large.get(raw, raw) if len(raw) == TOKEN_BYTES else raw

    def _external(self, tensor: TensorProto, size: int) -> Array:
        entries = {entry.key: text(entry.value) for entry in tensor.external_data}
        location = entries.get("location", "")
        where = f"its external data {quoted(location)}"
        if self._path is None:
            raise FormatError(f"{where} is found only if the model is loaded by its path")
        self._external_bytes += size
        CAPS.enforce("file_bytes", self._external_bytes, "the external data")
        written = PureWindowsPath(location)  # It knows both kinds of separator and of root.
        try:
            if written.anchor or ".." in written.parts:
                raise FormatError(f"{where} is outside the model's folder")
            path = self._path.parent.joinpath(*written.parts).resolve()
            # In a hub's cache, the model and its data are both links into one other folder.
            if not path.is_relative_to(self._path.parent.resolve()) and path.parent != self._path.resolve().parent:
                raise FormatError(f"{where} is a link to outside the model's folder; put the file itself there")
            if not path.is_file():
                raise FormatError(f"{where} is not a file in the model's folder")
            offset, length = int(entries.get("offset") or 0), int(entries.get("length") or size)
            if length != size or not 0 <= offset <= path.stat().st_size - size:
                raise FormatError(f"{where} does not hold the {size} bytes that it takes at offset {offset}")
            data = np.fromfile(path, np.uint8, size, offset=offset)
        except (OSError, ValueError, RuntimeError) as error:
            raise FormatError(f"{where} cannot be read: {error}") from None
        data.flags.writeable = False
        return data


def _shape(tensor: TensorProto, dtype: DataType) -> tuple[int, ...]:
    if shape := tuple(tensor.dims[:]):
        CAPS.enforce("rank", len(shape), "it")
        if min(shape) < 0:
            raise FormatError(f"its shape {format_shape(shape)} has a negative size")
        CAPS.enforce("tensor_bytes", math.prod(filter(None, shape)) * dtype.numpy.itemsize, "it")
    return shape
