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
from nnworkloads.conformance.cases import all_series, build_case, case_ids
from nnworkloads.dispatch.registry import load_backend

SECONDS_PER_CASE = 60


def table_says(table, graph):
    """`accepts`, `declines`, or `avoids` where a rule with a note declines on purpose; and the reasons."""
    reasons = [reason for layer in graph.layers for reason in table.declines(layer)]
    notes = [rule.note for rule in (*table.rules, *table.builtins) if rule.note]
    on_purpose = any(f"({note})" in reason for reason in reasons for note in notes)
    return "avoids" if on_purpose else "declines" if reasons else "accepts", "; ".join(reasons)


def engine_does(backend, case):
    """`right`, `refuses` or `wrong`, and what was seen."""
    try:
        run = backend.compile(case.graph, nw.Options(threads=1))
    except nw.Error as error:
        return "refuses", str(error)
    import numpy as np
    ref = nw.get_backend("CpuRef.numpy")
    if any(ref.declines(l) for l in case.graph.layers): return "right", ""
    ref = ref.compile(case.graph, nw.Options())
    for inputs in case.runs:
        try: got = run(*inputs)
        except Exception as e: return "wrong", repr(e)
        for a, b, t in zip(got, ref(*inputs), case.graph.outputs):
            if a.shape != b.shape: return "wrong", "shape"
            a, b = a.astype(float), b.astype(float)
            ok = np.isfinite(b)
            if not ok.any(): continue
            tol = 2 if t.info.quantization else (2e-2 if t.info.dtype == "float16" else 1e-3) * (np.abs(b[ok]).max() + 1e-3) if t.info.dtype in nw.FLOATS else 0
            bad = ~(np.abs(a - b)[ok] <= tol)
            if bad.any(): return "wrong", f"{bad.sum()}/{bad.size}: {a[ok][bad][0]} for {b[ok][bad][0]}"
    return "right", ""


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
    table = load_backend(id).support
    for case_id in ids:
        signal.alarm(SECONDS_PER_CASE)
        case = build_case(case_id, seed)
        trial = {"id": case_id, "builtins": builtins(case.graph), "engine": "untried", "seen": ""}
        trial["table"], trial["reasons"] = table_says(table, case.graph)
        if trial["builtins"] and trial["table"] in tried:
            print(json.dumps({**trial, "engine": "crashes"}), file=pipe, flush=True)  # Stands unless it returns.
            trial["engine"], trial["seen"] = engine_does(nw.get_backend(id), case)
        print(json.dumps(trial), file=pipe, flush=True)


def trials(id, ids, seed=0, tried=("accepts", "declines")):
    """What the table says and the engine does for each case. Call it in a process that has started no engine."""
    done = {}
    load_backend(id).support.operators  # noqa: B018 - loaded once for all children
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
@click.option("--all", "everything", is_flag=True, help="Also try what the table avoids on purpose, and print all.")
def main(backend, patterns, share, seed, everything):
    all_series()
    ids = list(case_ids("quick", patterns))[seed % share :: share]
    results = trials(backend, ids, seed, ("accepts", "declines", "avoids")[: 2 + everything])
    for trial in results:
        if everything or disagrees(trial):
            print(json.dumps(trial))
    print(json.dumps(Counter(f"{trial['table']}, {trial['engine']}" for trial in results)))


if __name__ == "__main__":
    main()
