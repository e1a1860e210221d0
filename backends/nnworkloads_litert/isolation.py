"""Runs LiteRT's own kernels in a child process.

Nothing validates a layer that is not modelled, and these kernels trust their operands: a damaged file makes them
write out of bounds. In a child that costs one error, and not the user's process.
"""

import atexit
import json
import os
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import count
from typing import IO, Any

import numpy as np

import nnworkloads as nw
from nnworkloads_litert import interpreter

_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as child; child.serve()"
_keys = count()


class Isolated:
    """A TFLite model in the child. Calling it runs it, at the sizes of the arrays."""

    def __init__(self, model: bytes) -> None:
        self.key, self.model = next(_keys), np.frombuffer(model, np.uint8)
        weakref.finalize(self, _child(os.getpid()).dropped.append, self.key)

    def load(self) -> None:
        """Prepares it at the sizes in the file, or raises `BackendError`."""
        _child(os.getpid()).ask(self, "load", ())

    def __call__(self, *arrays: nw.Array) -> Sequence[nw.Array]:
        return _child(os.getpid()).ask(self, "run", arrays)


class _Child:
    """Starts when it is first needed, and again after it has died."""

    def __init__(self) -> None:
        self.dropped: list[int] = []
        self._process: subprocess.Popen[bytes] | None = None
        self._held: set[int] = set()
        self._lock = threading.Lock()
        atexit.register(self._stop)

    def ask(self, model: Isolated, action: str, arrays: Sequence[nw.Array]) -> list[nw.Array]:
        with self._lock:
            while True:
                is_fresh = self._process is None
                try:
                    reply, outputs = self._exchange(model, action, arrays)
                    break
                except (EOFError, OSError):
                    self._stop()
                    if is_fresh:  # Otherwise an earlier model may have done the damage.
                        raise nw.BackendError("its kernel ended the process that ran it") from None
                except BaseException:  # Such as Ctrl-C, in a loop that never ends.
                    self._stop()
                    raise
        if "error" in reply:
            raise nw.BackendError(reply["error"])
        return outputs

    def _exchange(self, model: Isolated, action: str, arrays: Sequence[nw.Array]) -> tuple[Any, list[nw.Array]]:
        process = self._process = self._process or subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        assert process.stdin and process.stdout
        dropped = [self.dropped.pop() for _ in range(len(self.dropped))]
        new = [] if model.key in self._held else [model.model]
        self._held.difference_update(dropped)
        self._held.add(model.key)
        _send(process.stdin, {"key": model.key, "action": action, "dropped": dropped}, [*new, *arrays])
        return _receive(process.stdout)

    def _stop(self) -> None:
        if process := self._process:
            self._process, self._held = None, set()
            with suppress(OSError), process:
                process.kill()


@cache
def _child(pid: int) -> _Child:
    """A process that was forked must not talk to its parent's child."""
    return _Child()


def _send(pipe: IO[bytes], fields: dict[str, Any], arrays: Sequence[nw.Array] = ()) -> None:
    ports = [(array.dtype.name, array.shape) for array in arrays]
    pipe.write(json.dumps([fields, ports]).encode() + b"\n")
    pipe.writelines(array.tobytes() for array in arrays)
    pipe.flush()


def _receive(pipe: Any) -> tuple[Any, list[nw.Array]]:
    if not (line := pipe.readline()).endswith(b"\n"):
        raise EOFError
    fields, ports = json.loads(line)
    arrays = [np.empty(shape, nw.DataType(dtype).numpy) for dtype, shape in ports]
    if any(pipe.readinto(array.reshape(-1).view(np.uint8)) < array.nbytes for array in arrays):
        raise EOFError
    return fields, arrays


def serve() -> None:
    """The child's whole life."""
    threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What the engine prints must not get between the replies.
    models: dict[int, bytes] = {}
    loaded: dict[int, tuple[list[tuple[int, ...]], Any]] = {}
    while True:
        request, arrays = _receive(sys.stdin.buffer)
        for key in request["dropped"]:
            models.pop(key, None)
            loaded.pop(key, None)
        if (key := request["key"]) not in models:
            models[key] = arrays.pop(0).tobytes()
        shapes = [array.shape for array in arrays]
        try:
            if key not in loaded or loaded[key][0] != shapes:
                loaded[key] = shapes, _load(models[key], shapes)
            outputs = _run(loaded[key][1], arrays) if request["action"] == "run" else ()
        except (nw.BackendError, RuntimeError, ValueError, MemoryError) as error:
            _send(replies, {"error": " ".join(str(error).split())})
        else:
            _send(replies, {}, outputs)


def _end_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(0)


def _load(model: bytes, shapes: Sequence[tuple[int, ...]]) -> Any:
    failures = []
    for kernels in ("BUILTIN_REF", "BUILTIN_WITHOUT_DEFAULT_DELEGATES"):  # Some operators have no reference kernel.
        try:
            with nw.quiet():
                return interpreter.load(model, kernels, shapes)
        except nw.BackendError as error:
            failures.append(error)
    raise failures[-1]


def _run(loaded: Any, arrays: Sequence[nw.Array]) -> list[nw.Array]:
    for port, array in zip(loaded.get_input_details(), arrays):
        loaded.set_tensor(port["index"], array)
    loaded.invoke()
    return [  # LiteRT refuses to hand out an empty tensor.
        loaded.get_tensor(port["index"]) if all(port["shape"]) else np.empty(port["shape"], port["dtype"])
        for port in loaded.get_output_details()
    ]
