"""Tries conformance cases on an engine, whatever its table says, and compares the two.

    python -m tests.engines.trials CpuAcc.xnnpack [PATTERN...] [--share N] [--seed N]

It prints each disagreement, so run it after an engine's upgrade. Cases run in forked children, which may crash.
"""

import json
import os
import signal
import sys
from collections import Counter
from itertools import groupby
from operator import itemgetter

import click

import nnworkloads as nw
from nnworkloads.conformance import Cause, build_case, case_ids, run_case
from nnworkloads.dispatch.registry import load_backend
from tools.engine_bugs import builtins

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


def as_tflite(graph):
    """The graph's TFLite operators, or None if TFLite cannot express it."""
    try:
        return builtins(graph)
    except nw.UnsupportedError:
        return None


def _try_all(id, ids, seed, tried, pipe):
    table, backend = load_backend(id).support, Unchecked(id)
    for case_id in ids:
        signal.alarm(SECONDS_PER_CASE)
        case = build_case(case_id, seed)
        trial = {"id": case_id, "builtins": as_tflite(case.graph), "engine": "untried", "seen": ""}
        trial["table"], trial["reasons"] = table_says(table, case.graph)
        is_folded = any(all(info.value is not None for info in layer.input_infos) for layer in case.graph.layers)
        if trial["builtins"] and trial["table"] in tried and not is_folded:  # No engine meets a layer of constants.
            print(json.dumps({**trial, "engine": "crashes"}), file=pipe, flush=True)  # Stands unless it returns.
            trial["engine"], trial["seen"] = engine_does(backend, case)
        print(json.dumps(trial), file=pipe, flush=True)


def _in_child(*arguments):
    """The trials of one child, up to the one that ends it."""
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        try:
            _try_all(*arguments, os.fdopen(writing, "w"))
        except BaseException:
            sys.excepthook(*sys.exc_info())
        os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        for _, reports in groupby(map(json.loads, pipe), itemgetter("id")):
            yield list(reports)[-1]
    os.waitpid(pid, 0)


def trials(id, ids, seed, tried):
    """What the table says and the engine does for each case. Call it in a process that has started no engine."""
    nw.get_backend("CpuRef.numpy")  # What is loaded now need not be loaded again after each crash.
    table_says(load_backend(id).support, build_case(ids[0]).graph)
    done = 0
    while done < len(ids):
        before = done
        for trial in _in_child(id, ids[done:], seed, tried):
            done += 1
            yield trial
        if done == before:
            raise click.ClickException(f"{ids[done]} could not be tried")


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
    counts = Counter()
    for trial in trials(backend, ids, seed, tried.split(",")):
        counts[f"{trial['table']}, {trial['engine']}"] += 1
        if everything or disagrees(trial):
            print(json.dumps(trial), flush=True)
    print(json.dumps(counts))


if __name__ == "__main__":
    main()
