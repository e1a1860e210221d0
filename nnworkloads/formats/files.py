"""Reads and writes whole files, with one clear error when that fails."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase, BytesIO
from pathlib import Path

from nnworkloads.errors import FormatError, InvalidArgumentError
from nnworkloads.shapes.caps import CAPS

LFS_START = b"version https://git-lfs"
LFS_POINTER = "a Git LFS pointer, not the file itself; fetch that with `git lfs pull`"
_CHUNK_BYTES = 1 << 20


@contextmanager
def open_file(path: Path) -> Iterator[BufferedIOBase]:
    """A file in which one can seek. A pipe is read to its end first."""
    try:
        with path.open("rb") as file:
            CAPS.enforce("file_bytes", os.fstat(file.fileno()).st_size, str(path))
            if file.peek().startswith(LFS_START):
                raise FormatError(f"cannot read {path}: it is {LFS_POINTER}")
            yield file if path.is_file() else _drained(file, str(path))
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror}") from None
    except MemoryError as error:
        raise FormatError(f"cannot read {path}: it does not fit into memory") from error


def _drained(pipe: BufferedIOBase, label: str) -> BytesIO:
    content = BytesIO()
    while content.write(pipe.read(_CHUNK_BYTES)):
        CAPS.enforce("file_bytes", content.tell(), label)
    content.seek(0)
    return content


def read_file(path: Path) -> bytes:
    with open_file(path) as file:
        return file.read()


def write_file(path: Path, content: bytes | str) -> None:
    """Writes all of it, or leaves what was there. Text is UTF-8."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    try:
        if path.exists() and not path.is_file():  # A device or a pipe must not be replaced.
            path.write_bytes(data)
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{os.urandom(8).hex()}.part")
        try:
            draft.write_bytes(data)
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InvalidArgumentError(f"cannot write {path}: {error.strerror}") from None
