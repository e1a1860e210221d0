"""Reads and writes whole files, with one clear error when that fails."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase, BytesIO
from pathlib import Path

from nnworkloads.errors import FormatError, InvalidArgumentError
from nnworkloads.shapes.caps import CAPS


@contextmanager
def open_file(path: Path) -> Iterator[BufferedIOBase]:
    """The file, in a form that can seek even if it is a pipe."""
    try:
        CAPS.enforce("file_bytes", path.stat().st_size, str(path))
        with path.open("rb") as file:
            yield file if path.is_file() else BytesIO(file.read())
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror}") from None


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
