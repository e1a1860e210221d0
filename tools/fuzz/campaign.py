"""Tries mutants in a process with little memory and time, and notices when that dies."""

import multiprocessing
import os
import resource
import signal
import traceback
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable
from importlib import import_module
from multiprocessing.connection import Connection
from random import Random
from typing import Any

from attrs import Factory, define

import nnworkloads as nw
from nnworkloads.shapes.dims import UnknownSizeError

MEMORY_BYTES = 2 * 10**9
CPU_SECONDS = 10
_WALL_SECONDS = 600
# What calls a parser or an engine, whose own errors are how it refuses.
_CATCHERS = ("nnworkloads.formats", "nnworkloads_litert", "nnworkloads_armnn")

# For each kind of file: what makes a mutant's bytes from a `Random`, and what uses them and names the outcome.
KINDS = {
    "tflite": ("tflite_mutants.mutant", "trials.try_model"),
    "onnx": ("onnx_mutants.mutant", "trials.try_model"),
    "table": ("document_mutants.table", "trials.try_table"),
    "known-failures": ("document_mutants.known_failures", "trials.try_known_failures"),
    "report": ("document_mutants.report", "trials.try_report"),
    "reproducer": ("document_mutants.reproducer", "trials.try_reproducer"),
    "arrays": ("document_mutants.arrays", "trials.try_arrays"),
}


@define
class Tally:
    outcomes: Counter[str] = Factory(Counter)
    faults: dict[str, list[tuple[int, str]]] = Factory(lambda: defaultdict(list))  # Each mutant's number and details.

    def __str__(self) -> str:
        counts = ", ".join(f"{count} {outcome}" for outcome, count in self.outcomes.most_common())
        return f"{counts}; {sum(map(len, self.faults.values()))} faults"


def mutant(kind: str, seed: int, number: int) -> bytes:
    return _function(KINDS[kind][0])(Random(f"{seed}/{number}"))


def fuzz(kind: str, numbers: range, seed: int = 0, trial: Callable[[bytes], str] | None = None) -> Tally:
    tally, context = Tally(), multiprocessing.get_context("spawn")
    while numbers:
        ours, theirs = context.Pipe(duplex=False)
        process = context.Process(target=_work, args=(theirs, kind, numbers, seed, trial), daemon=True)
        process.start()
        theirs.close()
        try:
            while numbers and ours.poll(_WALL_SECONDS):
                outcome, detail = ours.recv()
                if detail is None:
                    tally.outcomes[outcome] += 1
                else:
                    tally.faults[outcome].append((numbers[0], detail))
                numbers = numbers[1:]
        except EOFError:
            process.join()
        finally:
            code = process.exitcode
            process.kill()
            process.join()
            ours.close()
        if numbers:
            fate = "a hang" if code in (None, -signal.SIGPROF) else f"the process died with status {code}"
            tally.faults[f"{fate} at mutant {numbers[0]}"].append((numbers[0], ""))
            numbers = numbers[1:]
    return tally


def _work(pipe: Connection, kind: str, numbers: range, seed: int, trial: Callable[[bytes], str] | None) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    trial = trial or _function(KINDS[kind][1])
    warnings.filterwarnings("error", category=RuntimeWarning, module="nnworkloads")  # NumPy's would reach the user.
    for number in numbers:
        data = mutant(kind, seed, number)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # Its signal ends the process, even inside native code.
        try:
            pipe.send((trial(data), None))
        except Exception as error:
            pipe.send(_judged(error))
        signal.setitimer(signal.ITIMER_PROF, 0)
    os._exit(0)


def _judged(error: BaseException) -> tuple[str, str | None]:
    """A `nw.Error` is a refusal, unless it only dresses up an allocation, or a stumble of the rules or kernels."""
    root = error
    while root.__cause__ and root.__cause__.__traceback__:  # One that native code made has none.
        root = root.__cause__
    places = [f"{frame.f_globals['__name__']}:{line}" for frame, line in traceback.walk_tb(root.__traceback__)]
    place = next((place for place in reversed(places) if place.startswith("nnworkloads")), places[-1])
    is_stumble = not isinstance(root, nw.Error) and not place.startswith(_CATCHERS)
    if isinstance(error, nw.Error) and not is_stumble and not isinstance(root, MemoryError | UnknownSizeError):
        return "refused", None
    return f"{type(root).__name__} at {place}", "".join(traceback.format_exception(root, limit=-4, chain=False))[-2000:]


def _function(name: str) -> Any:
    module, _, function = name.partition(".")
    return getattr(import_module(f"tools.fuzz.{module}"), function)
