"""Any TFLite external delegate as a backend. It has no table: it is asked about each layer."""

import ctypes
import os
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from weakref import finalize

import nnworkloads as nw
from nnworkloads_litert import interpreter

_ENTRY_POINTS = ("tflite_plugin_create_delegate", "tflite_plugin_destroy_delegate")
_REMEMBERED_ANSWERS = 4096
_SMALL_CONSTANT = 64  # Elements. A constant up to this size may be a parameter, on which the answer depends.


def load_delegate(argument: str) -> "DelegateBackend":
    """The backend `delegate:PATH?key=value&key=value`. Keys and values may hold URL escapes, such as %2C."""
    path, _, query = argument.partition("?")
    options = {}
    for item in filter(None, query.split("&")):
        key, equals, value = item.partition("=")
        if not key or not equals:
            raise nw.InvalidArgumentError(f"a delegate's option is key=value, not {item!r}")
        options[unquote(key)] = unquote(value)
    return DelegateBackend(path, options)


class DelegateBackend(nw.Backend):
    """The delegate in the shared library at `path`, made with `options`. The library is never searched for."""

    def __init__(self, path: str | os.PathLike[str], options: Mapping[str, object] | None = None) -> None:
        self.id = f"delegate:{os.fspath(path)}"
        self.path = Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 - this form does not raise
        self.options = {key: str(value) for key, value in (options or {}).items()}
        self._answers: dict[Hashable, list[str]] = {}

    def start(self) -> str:
        if not self.path.is_file():
            raise nw.BackendError(f"there is no file {self.path}; give the path of the delegate's shared library")
        host = interpreter.engine_name()
        with nw.quiet():
            library = ctypes.CDLL(str(self.path))
            if missing := [name for name in _ENTRY_POINTS if not hasattr(library, name)]:
                raise nw.BackendError(f"{self.path} is not a TFLite external delegate: it has no {missing[0]}")
            self._create()
        return f"{self.path.name} in {host}"

    def declines(self, layer: nw.Layer) -> Sequence[str]:
        key = layer.descriptor, tuple(map(_signature, layer.input_infos)), layer.output_infos
        if (answer := self._answers.get(key)) is None:
            if len(self._answers) >= _REMEMBERED_ANSWERS:
                self._answers.clear()
            answer = self._answers[key] = self._ask(layer)
        return answer

    def compile(self, graph: nw.Graph, options: nw.Options) -> nw.Executable:
        model = nw.to_tflite(graph)
        with nw.quiet(options.verbose):
            held = [
                interpreter.load(
                    model,
                    "BUILTIN_WITHOUT_DEFAULT_DELEGATES",
                    experimental_delegates=[self._create()],
                    num_threads=options.threads,
                )
            ]
            if left := interpreter.undelegated(held[0]):
                held.clear()
                raise nw.BackendError(f"the delegate does not take {', '.join(left)} in this form")
        held[0] = interpreter.executable(held[0])

        def run(*arrays: nw.Array) -> Sequence[nw.Array]:
            return held[0](*arrays)  # type: ignore[no-any-return]

        finalize(run, _release, held, options.verbose)
        return run

    def _create(self) -> Any:
        """A new delegate. Each serves one interpreter, because many keep state about their graph."""
        return interpreter.engine().load_delegate(str(self.path), self.options)

    def _ask(self, layer: nw.Layer) -> list[str]:
        try:
            self.compile(nw.Graph.of(layer), nw.Options())
        except nw.Error as error:
            return [str(error)]
        return []


def _signature(info: nw.TensorInfo) -> Hashable:
    value = info.value
    return info, value is not None and (value.size > _SMALL_CONSTANT or value.tobytes())


def _release(held: list[Any], verbose: bool) -> None:
    with nw.quiet(verbose):  # A delegate may log as it is destroyed.
        held.clear()
