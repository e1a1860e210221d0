"""Tries conformance cases on an engine, whatever its table says, and compares the two.

    python -m tests.engines.trials CpuAcc.xnnpack [PATTERN...] [--rounds N] [--seed N]

It prints each disagreement, so run it after an engine's upgrade. Cases run in forked children, which may crash.
"""

import json
import os
import signal
import sys
from collections import Counter

import click

import nnworkloads as nw
from nnworkloads.conformance import Cause, build_case, case_ids, run_case
from nnworkloads.dispatch.registry import load_backend

SECONDS_PER_CASE = 60


def table_says(table, graph):
    """`accepts`, `declines`, or `avoids` where a rule with a note declines on purpose; and the reasons."""
    reasons = [reason for layer in graph.layers for reason in table.declines(layer)]
    notes = [rule.note for rule in (*table.rules, *table.builtins) if rule.note]
    on_purpose = any(f"({note})" in reason for reason in reasons for note in notes)
    return "avoids" if on_purpose else "declines" if reasons else "accepts", "; ".join(reasons)


class Unchecked(nw.Backend):
    """A backend that is given every layer, whatever its table says."""

    def __init__(self, id):
        self.compile = nw.get_backend(id).compile

    def declines(self, layer):
        return []


def engine_does(backend, case):
    """`right`, `refuses` or `wrong`, and what was seen."""
    result = run_case(case, backend)
    verdict = "right" if result.outcome == "passed" else "refuses" if result.cause is Cause.COMPILE else "wrong"
    return verdict, result.message.removeprefix("it claimed support, and then failed to compile: ")


def builtins(graph):
    """The graph's TFLite operators, in brief, or None if TFLite cannot express it."""

    def brief(tensor):
        if tensor is None:
            return "-"
        info = tensor.info
        scales = "" if not info.quantization else "@axis" if info.is_per_axis else f"@{info.scale:.3g},{info.zero_point}"
        return f"{'=' * (info.value is not None)}{info}{scales}".replace(" ", "")

    try:
        operators = [op for layer in graph.layers for op in nw.tflite_operators(layer)]
    except nw.UnsupportedError:
        return None
    return [
        " ".join([op.builtin, *map(brief, op.inputs), "->", *map(brief, op.outputs)])
        + "".join(f" {name}={value}" for name, value in op.options.items() if isinstance(value, int | float) and value)
        for op in operators
    ]


def _child(id, ids, seed, tried, pipe):
    table, backend = load_backend(id).support, Unchecked(id)
    for case_id in ids:
        signal.alarm(SECONDS_PER_CASE)
        case = build_case(case_id, seed)
        trial = {"id": case_id, "builtins": builtins(case.graph), "engine": "untried", "seen": ""}
        trial["table"], trial["reasons"] = table_says(table, case.graph)
        if trial["builtins"] and trial["table"] in tried:
            print(json.dumps({**trial, "engine": "crashes"}), file=pipe, flush=True)  # Stands unless it returns.
            trial["engine"], trial["seen"] = engine_does(backend, case)
        print(json.dumps(trial), file=pipe, flush=True)


def trials(id, ids, seed=0, tried=("accepts", "declines")):
    """What the table says and the engine does for each case. Call it in a process that has started no engine."""
    done = {}
    # What is loaded now need not be loaded again after each crash.
    nw.get_backend("CpuRef.numpy")
    table_says(load_backend(id).support, build_case(ids[0]).graph)
    builtins(build_case(ids[0]).graph)
    while len(done) < len(ids):
        before, (reading, writing) = len(done), os.pipe()
        if not (pid := os.fork()):
            try:
                with os.fdopen(writing, "w") as pipe:
                    _child(id, ids[len(done) :], seed, tried, pipe)
            except BaseException:
                sys.excepthook(*sys.exc_info())
            os._exit(0)
        os.close(writing)
        with os.fdopen(reading) as pipe:
            done.update((trial["id"], trial) for trial in map(json.loads, pipe))
        if not os.waitpid(pid, 0)[1] and len(done) < len(ids) or len(done) == before:
            raise RuntimeError(f"the trials failed at {ids[len(done)]}")
    return list(done.values())


def disagrees(trial):
    return trial["engine"] != "untried" and (trial["engine"] == "right") != (trial["table"] == "accepts")


@click.command()
@click.argument("backend")
@click.argument("patterns", nargs=-1)
@click.option("--share", default=1, help="Try only every n-th case of the quick level.")
@click.option("--seed", default=0)
@click.option("--tried", default="accepts,declines", help="Which answers of the table to try; the third is avoids.")
@click.option("--all", "everything", is_flag=True, help="Print every case.")
def main(backend, patterns, share, seed, tried, everything):
    ids = list(case_ids("quick", patterns))[seed % share :: share]
    results = trials(backend, ids, seed, tried.split(","))
    for trial in results:
        if everything or disagrees(trial):
            print(json.dumps(trial))
    print(json.dumps(Counter(f"{trial['table']}, {trial['engine']}" for trial in results)))


if __name__ == "__main__":
    main()
