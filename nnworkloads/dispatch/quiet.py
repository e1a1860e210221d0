"""Keeps an engine's log from the user. Engines write to the process's descriptors, below Python's streams."""

import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from nnworkloads.descriptors.findings import printable
from nnworkloads.errors import BackendError, Error

# How a line begins in the logs of LiteRT, Abseil, Dawn and Arm NN.
_LOG_LINE = r"(VERBOSE|INFO|WARNING|ERROR|Trace|Debug|Info|Warning|Error|Fatal|error): \S|[IWEF]\d{4} \d\d:|└ "
_ERROR_LINE = r"(?:(?:ERROR|Error|Fatal): (?:\[\S+:\d+\] *)?|[EF]\d{4} .*?\] )(.*)"
_QUOTED_LINES = 4
_lock = threading.RLock()


@contextmanager
def quiet(verbose: bool = False) -> Iterator[list[str]]:
    """Holds back what is written to standard output and error, and gives its lines once the block has ended.

    What the block raises becomes a `BackendError` that quotes the log. With `verbose` or NNWORKLOADS_VERBOSE=1 the
    log is then passed on to standard error. Keep the block short: other threads' output waits until it ends.
    """
    lines: list[str] = []
    verbose = verbose or os.environ.get("NNWORKLOADS_VERBOSE") == "1"
    try:
        # Standard output is restored last, so that its part of the log can go to the real standard error.
        with _lock, _captured(1, lines, verbose), _captured(2, lines, verbose):
            yield lines
    except Exception as error:
        if isinstance(error, Error) and not isinstance(error, BackendError):
            raise
        message = " ".join(str(error).split()) or type(error).__name__
        logged = dict.fromkeys(match[1] for line in lines if (match := re.match(_ERROR_LINE, line)))
        news = [text for text in logged if text not in message][:_QUOTED_LINES]
        raise BackendError(printable(message + (f" (its log: {'; '.join(news)})" if news else ""))) from error


@contextmanager
def _captured(descriptor: int, lines: list[str], verbose: bool) -> Iterator[None]:
    try:
        original = os.dup(descriptor)
    except OSError:  # It is closed, so nobody hears the engine.
        yield
        return
    alone = threading.active_count() == 1
    with os.fdopen(original, "wb") as stream, os.fdopen(_scratch_file(), "r+b") as file:
        _flush()
        os.dup2(file.fileno(), descriptor)
        try:
            yield
        finally:
            _flush()
            os.dup2(original, descriptor)
            file.seek(0)
            for written in file:
                line = written.decode(errors="replace")
                if not alone and not re.match(_LOG_LINE, line):  # Another thread may have written it.
                    stream.write(written)
                elif verbose:
                    os.write(2, written)
                lines.append(line.rstrip())


def _scratch_file() -> int:
    if hasattr(os, "memfd_create"):  # A board may have no folder that can be written.
        return os.memfd_create("engine log")
    from tempfile import TemporaryFile

    with TemporaryFile() as file:
        return os.dup(file.fileno())


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):  # There is none, or it is closed.
            stream.flush()
