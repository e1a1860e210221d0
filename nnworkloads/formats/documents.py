"""Reads the project's own versioned JSON and TOML files."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from nnworkloads.errors import Error, FormatError
from nnworkloads.formats.files import read_file

_Result = TypeVar("_Result")


def read_document(
    path: Path, what: str, version: int, build: Callable[[dict[str, Any]], _Result], loads: Any = json.loads
) -> _Result:
    """`build` takes the parsed file for well-formed, and whatever it stumbles over is reported as the file's fault."""
    data = read_file(path)
    try:
        return build(parse_document(data.decode("utf-8-sig"), version, loads))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FormatError(f"cannot read {path} as {what}: line {line} is not UTF-8 text; save it as UTF-8") from None
    except KeyError as error:
        raise FormatError(f"cannot read {path} as {what}: it lacks {error}") from None
    except (Error, ValueError, TypeError, LookupError, AttributeError, RecursionError, ArithmeticError) as error:
        raise FormatError(f"cannot read {path} as {what}: {error}") from None


def parse_document(text: str, version: int, loads: Any) -> dict[str, Any]:
    try:
        document = loads(text)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"it is not {'JSON' if loads is json.loads else 'TOML'}: {error}") from None
    if not isinstance(document, dict) or "format" not in document:
        raise FormatError(f"it does not state its format, and this version reads `format = {version}`")
    if document["format"] != version:
        raise FormatError(f"it has format {document['format']!r}, and this version reads `format = {version}`")
    return document
