"""NumPy's .npy and .npz files. Nothing in them is unpickled."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from nnworkloads.errors import FormatError, InvalidArgumentError
from nnworkloads.formats.files import write_file
from nnworkloads.shapes.caps import CAPS
from nnworkloads.shapes.dtypes import Array

SIGNATURES = (b"\x93NUMPY", b"PK\x03\x04")


def read_arrays(data: bytes, label: str) -> Array | dict[str, Array]:
    """The array of a .npy file, or the named arrays of a .npz file."""
    try:
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        CAPS.enforce("file_bytes", sum(member.file_size for member in loaded.zip.infolist()), label)
        return {name: np.asarray(loaded[name]) for name in loaded.files}
    except (ValueError, OSError, EOFError, MemoryError, RuntimeError, TokenError, zipfile.BadZipFile, zlib.error) as e:
        raise FormatError(f"cannot read {label} as NumPy arrays: {e}") from None


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Writes a .npz file, unless the path ends in .npy. Unlike `np.savez` it takes any names, and any path."""
    content = io.BytesIO()
    if path.suffix.lower() != ".npy":
        with zipfile.ZipFile(content, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    _save(member, array)
    elif len(arrays) == 1:
        _save(content, *arrays.values())
    else:
        raise InvalidArgumentError(f"{path} can hold one array, and there are {len(arrays)}: name a .npz file")
    write_file(path, content.getvalue())


def _save(file: IO[bytes], array: Array) -> None:
    np.save(file, array.astype(np.float32) if array.dtype.name == "bfloat16" else array)  # The format has no bfloat16.
