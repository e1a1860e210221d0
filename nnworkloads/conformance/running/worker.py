"""A process that holds one backend, so that a crash or a hang of the backend costs one case."""

import multiprocessing
import os
import signal
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from tempfile import NamedTemporaryFile
from time import monotonic
from typing import Any, NamedTuple

from attrs import define, evolve
from threadpoolctl import threadpool_limits

from nnworkloads.conformance.cases import Case, build_case
from nnworkloads.conformance.checking import Outcome, Result, run_case
from nnworkloads.descriptors.findings import printable
from nnworkloads.dispatch.backend import Backend, Options
from nnworkloads.dispatch.registry import describe, get_backend
from nnworkloads.errors import BackendError, Error

_START_SECONDS = 120.0
_LAST_WORDS = 400


class Task(NamedTuple):
    """A case to generate, or one that is given whole."""

    id: str
    seed: int
    edits: Mapping[str, int] | None = None
    case: Case | None = None

    def build(self) -> Case:
        return self.case or build_case(self.id, self.seed, self.edits)


@define
class Patience:
    """How long a case may take. Unless the user set that, it shrinks once a backend is known to hang."""

    fixed: float | None = None
    slowest: float = 0.0
    hangs: bool = False

    @property
    def seconds(self) -> float:
        return self.fixed or max(1.0 if self.hangs else 15.0, 10 * self.slowest)


class Worker:
    """Runs one task at a time. Its process starts when it is needed, and again after it has died."""

    def __init__(self, backend: str | Backend, threads: int, patience: Patience) -> None:
        self._backend, self._options, self._patience = backend, Options(threads=threads), patience
        self._process: BaseProcess | None = None
        self._log = NamedTemporaryFile("r+b", buffering=0, prefix="nnworkloads-")  # noqa: SIM115 - until `close`

    def start(self) -> tuple[str, str]:
        """The backend's full id and its description."""
        if self._process is None:
            # Forking a server that has imported the suite, but no engine, makes a restart cheap and safe.
            context = multiprocessing.get_context("forkserver")
            context.set_forkserver_preload([__name__])
            self.connection, theirs = context.Pipe()
            arguments = theirs, self._backend, self._options, dict(os.environ), self._log.name
            self._process = context.Process(target=_serve, args=arguments)
            self._process.start()
            theirs.close()
            reply = self._receive(_START_SECONDS)
            if not isinstance(reply, tuple):
                fate = self._stop(reply)
                raise reply if isinstance(reply, Error) else BackendError(f"while starting {self._backend}, {fate}")
            self._identity: tuple[str, str] = reply
        return self._identity

    def submit(self, task: Task) -> None:
        self.start()
        self._log.truncate(0)
        self._task, self._started = task, monotonic()
        self.deadline = self._started + self._patience.seconds
        with suppress(OSError):  # It died while idle, which `result` will find.
            self.connection.send(task)

    def result(self) -> Result:
        reply = self._receive(max(self.deadline - monotonic(), 0))
        if isinstance(reply, Error):
            raise reply
        if isinstance(reply, Result):
            self._patience.slowest = max(self._patience.slowest, monotonic() - self._started)
            return reply
        self._patience.hangs |= reply is Outcome.TIMED_OUT
        return Result(self._task.id, reply, None, self._stop(reply))

    def run(self, task: Task) -> Result:
        self.submit(task)
        return self.result()

    def close(self) -> None:
        self._stop(None)
        self._log.close()

    def _receive(self, seconds: float) -> Any:
        try:
            return self.connection.recv() if self.connection.poll(seconds) else Outcome.TIMED_OUT
        except (EOFError, OSError):
            return Outcome.CRASHED

    def _stop(self, outcome: object) -> str:
        """Ends the process and whatever it started, and tells its fate."""
        if (process := self._process) is None or process.pid is None:
            return ""
        process.join(1 if outcome is Outcome.CRASHED else 0)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.join()
        self.connection.close()
        self._process, code = None, process.exitcode or 0
        fate = f"it died: {signal.strsignal(-code)}" if code < 0 else f"it exited with status {code}"
        self._log.seek(0)
        words = " ".join(self._log.read().decode(errors="replace").split())[-_LAST_WORDS:]
        return ("it gave no answer in time" if outcome is Outcome.TIMED_OUT else fate) + (
            f" (its last output: {printable(words)})" if words else ""
        )


def _serve(
    connection: Connection, name: str | Backend, options: Options, environment: Mapping[str, str], log: str
) -> None:
    os.setpgid(0, 0)  # Ctrl-C then reaches only the parent, which ends this group.
    os.environ.update(environment)
    with open(log, "ab") as file:  # noqa: PTH123
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    try:
        backend = get_backend(name)
        connection.send((backend.id, describe(backend)))
        with threadpool_limits(options.threads), suppress(EOFError):
            while True:
                connection.send(_run(connection.recv(), backend, options))
    except Error as error:
        connection.send(BackendError(str(error)) if isinstance(error, BackendError) else error)


def _run(task: Task, backend: Backend, options: Options) -> Result:
    signal.alarm(3600)  # A hung worker must not outlive a parent that was killed.
    try:
        result = run_case(task.build(), backend, options)
    except Exception as error:
        raise Error(f"the suite itself failed on case {task.id}: {type(error).__name__}: {error}") from error
    finally:
        signal.alarm(0)
    return evolve(result, message=printable(result.message))
