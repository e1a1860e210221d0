"""Model files. A format's modules are imported only when a file of that format is met."""

import os
from io import BufferedIOBase, BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

from nnworkloads.errors import FormatError, InvalidArgumentError, UnsupportedError
from nnworkloads.formats.files import LFS_POINTER, LFS_START, open_file
from nnworkloads.graph.graph import Graph, Layer
from nnworkloads.shapes.binding import DimRanges
from nnworkloads.shapes.caps import CAPS

if TYPE_CHECKING:
    from nnworkloads.formats.tflite.lowering import Lowered

_OTHER_FILES = {
    LFS_START: LFS_POINTER,
    b"PK\x03\x04": "a zip archive (such as a PyTorch or Keras file); unpack it, or export it to TFLite or ONNX",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"\x89HDF": "an HDF5 (Keras) file; export it to TFLite or ONNX",
    b"\x93NUMPY": "a NumPy array, not a model",
    b"<": "a web page or other markup, not a model; it may have been saved in place of a download",
}
# The tags of the fields with which protobuf writers begin an ONNX ModelProto.
_ONNX_STARTS = (b"\x08", b"\x12", b"\x3a", b"\x42")


def load(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview,
    dims: DimRanges | None = None,
    *,
    signature: str | None = None,
) -> Graph:
    """Reads a TFLite or ONNX model, whatever its file is called.

    `dims` fixes or bounds dynamic dims. `signature` chooses among a TFLite model's entry points.
    """
    if isinstance(source, bytes | bytearray | memoryview):
        data, path, label = bytes(source), None, "the data"
        CAPS.enforce("file_bytes", len(data), label)
    elif isinstance(source, str | os.PathLike):
        label = str(path := Path(source))
    else:
        raise InvalidArgumentError(f"a model is a path or bytes, not {type(source).__name__}")
    with open_file(path) if path else BytesIO(data) as file:
        try:
            return _parse(file, path, dims, signature)
        except FormatError as error:
            raise FormatError(f"cannot read {label} as a model: {error}") from error
        except MemoryError as error:
            raise FormatError(f"cannot read {label} as a model: it does not fit into memory") from error


def _parse(file: BufferedIOBase, path: Path | None, dims: DimRanges | None, signature: str | None) -> Graph:
    head, size = file.read(64), file.seek(0, os.SEEK_END)
    file.seek(0)
    if head[4:8] == b"TFL3":
        from nnworkloads.formats.tflite.reader import read_tflite

        return read_tflite(file.read(size), dims, signature)
    if not head.startswith(_ONNX_STARTS):
        kinds = [kind for start, kind in _OTHER_FILES.items() if head.lstrip().startswith(start)]
        raise FormatError(f"it is {kinds[0] if kinds else 'neither TFLite nor ONNX' if head else 'empty'}")
    if signature is not None:
        raise InvalidArgumentError("only TFLite models have signatures")
    try:
        from nnworkloads.formats.onnx.reader import read_onnx
    except ModuleNotFoundError as error:
        raise UnsupportedError(f"reading ONNX needs the `onnx` extra ({error}): pip install onnx") from None
    return read_onnx(file, size, path, dims)


def to_tflite(graph: Graph) -> bytes:
    """The graph as a TFLite model. Raises `UnsupportedError` for a layer that the format cannot express."""
    from nnworkloads.formats.tflite.writer import write_tflite

    return write_tflite(graph)


def tflite_operators(layer: Layer) -> "list[Lowered]":
    """The TFLite operators that `to_tflite` writes for a layer. Raises `UnsupportedError` if it cannot."""
    from nnworkloads.formats.tflite.writer import lower

    return lower([layer]).operators
