import json
import math
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import nnworkloads as nw
from nnworkloads.conformance import build_case, case_ids, compare_layers, run_case
from nnworkloads.conformance.cases import all_series
from nnworkloads.conformance.reporting.report import Run
from nnworkloads.conformance.reporting.reproducer import load_reproducer, save_reproducer
from nnworkloads.conformance.running import pool
from tests.core.graphs import floats, ramp
from tests.running.unruly import Tail

SOFTMAX, RESHAPE = (list(case_ids("quick", [f"{name}/*/float32"])) for name in ("Softmax", "Reshape"))
BOTH = ["--only=Softmax/*/float32", "--only=Reshape/*/float32"]


def conform(command, backend, *options, status):
    return json.loads(command("conform", f"--backend={backend}", "--jobs=1", *options, "--json", status=status).stdout)


def test_a_failure_is_grouped_shrunk_saved_and_replayed(command):
    files = ["--output=out", "--junit=junit.xml", "--html=page.html", "--jobs=2"]
    report = conform(command, "Tail", *BOTH, "--only=Softmax/*/float16", *files, status=1)

    assert list(report["summary"]) == ["passed", "failed", "unsupported", "crashed", "timed_out"]
    assert sum(report["summary"].values()) == len(report["cases"])
    assert report == {**json.loads(Path("out/report.json").read_text()), "folder": "out"}
    group = next(group for group in report["groups"] if group["cause"] == "values")
    folder = Path("out", "-".join([*group["series"].split("/"), "values"]))
    assert math.prod(load_reproducer(folder).graph.inputs[0].info.shape) <= 7
    assert conform(command, "Tail", f"--replay={folder}", status=1)["cases"][0]["message"] == group["message"]
    conform(command, "Sound", f"--replay={folder}", status=0)

    suite = ElementTree.parse("junit.xml").find("testsuite")
    assert (int(suite.get("failures")), int(suite.get("skipped"))) == tuple(
        map(report["summary"].get, ("failed", "unsupported"))
    )
    page = Path("page.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;not mine" in page
    assert "<b>not mine" not in page


def test_a_reproducer_runs_on_the_bare_engine(tmp_path):
    save_reproducer(tmp_path, build_case(SOFTMAX[0]), "CpuAcc.xnnpack", "a message")
    script = "import runpy, sys; sys.modules['nnworkloads'] = None; runpy.run_path('replay.py', None, '__main__')"
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True).returncode == 0
    data = dict(np.load(tmp_path / "data.npz"))
    np.savez(
        tmp_path / "data.npz", **{**data, **{f"run0_{k}0": data[f"run0_{k}0"] + 1 for k in ("expected", "low", "high")}}
    )
    wrong = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (wrong.returncode, "should be" in wrong.stdout) == (1, True)


def test_reproducers_hold_every_kind_of_case_whole(tmp_path):
    by_operator_and_by_type = {part: name for name in all_series() for part in name.split("/")[::2]}
    for name in by_operator_and_by_type.values():
        case = build_case(f"{name}/0")
        save_reproducer(tmp_path, case, "CpuRef.numpy", "")
        loaded = load_reproducer(tmp_path)
        assert [(repr(a.descriptor), a.input_infos, a.output_infos) for a in loaded.graph.layers] == [
            (repr(b.descriptor), b.input_infos, b.output_infos) for b in case.graph.layers
        ]
        assert [array.tobytes() for run in loaded.runs for array in run] == [
            a.tobytes() for run in case.runs for a in run
        ]
        assert run_case(loaded, "CpuRef.numpy").outcome == "passed"


@pytest.mark.parametrize(
    ("backend", "outcome", "words"),
    [
        ("Segfault", "crashed", "about to read address 0"),
        ("Exit", "crashed", "status 0"),
        ("Hang", "timed_out", "no answer"),
    ],
)
def test_a_crash_or_a_hang_costs_one_case(command, backend, outcome, words):
    Path("known.toml").write_text('format = 1\n[[failure]]\ncases = "Softmax/*"\nreason = "spares the shrinking"')
    only = [f"--only={id}" for id in (RESHAPE[0], SOFTMAX[0], *RESHAPE[1:4])]
    limit = ["--timeout=5"] if backend == "Hang" else []
    report = conform(command, backend, *only, *limit, "--known-failures=known.toml", status=0)
    assert (report["summary"]["passed"], report["summary"][outcome]) == (4, 1)
    assert words in report["groups"][0]["message"]


def test_a_run_in_which_nothing_ran_is_no_success(command):
    report = conform(command, "Idle", *BOTH, status=1)
    assert (report["summary"]["passed"], report["problems"]) == (0, ["the backend ran no case"])


@pytest.mark.parametrize(
    ("option", "status", "words"),
    [
        ("--backend=Stillborn", 1, "Aborted"),
        ("--backend=Suond", 2, "did you mean 'Sound'"),
        ("--only=Sofmax", 2, "Softmax"),
    ],
)
def test_a_run_that_cannot_start_says_why(command, option, status, words):
    assert words in command("conform", "--backend=Sound", option, status=status).stderr


def test_known_failures_are_strict_and_runs_can_be_compared(command):
    failed = conform(command, "Tail", *BOTH, "--output=before", status=1)["summary"]["failed"]
    known = "--known-failures=before/known-failures.toml"
    assert conform(command, "Tail", *BOTH, known, status=0)["summary"]["failed"] == failed
    problems = conform(command, "Sound", *BOTH, known, "--output=after", status=1)["problems"]
    assert [problem.startswith("unexpected pass") for problem in problems] == [True] * failed

    assert len(json.loads(command("diff", "before", "after", "--json").stdout)["fixed"]) == failed
    assert "broken" in command("diff", "after/report.json", "before", status=1).stdout


def test_a_misspelt_cause_is_refused(command):
    Path("known.toml").write_text('format = 1\n[[failure]]\ncases = "*"\nreason = "any"\ncause = "value"')
    assert "'values'" in command("conform", "--backend=Sound", "--known-failures=known.toml", status=2).stderr


def test_deep_runs_for_its_budget(monkeypatch):
    """On a clock by which each case takes a second."""
    run = Run(backend="CpuRef.numpy", level="deep", seed=0)
    monkeypatch.setattr(pool, "monotonic", lambda: len(run.results))
    with pool.workers(run.backend, 1, 1, None) as workers:
        pool.fill(run, workers, ["Reshape/*/float32"], 3 * len(RESHAPE), lambda *_: None)
    assert len({result.id for result in run.results}) == run.summary["passed"] == 3 * len(RESHAPE)


@pytest.mark.parametrize("interruption", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=pytest.mark.slow)])
def test_an_interrupted_run_keeps_its_results_and_leaves_nothing(site, monkeypatch, interruption):
    Path("tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("tmp").resolve()))
    only = [f"--only={id}" for id in (*RESHAPE[:3], SOFTMAX[0])]
    command = [sys.executable, "-m", "nnworkloads", "conform", "--backend=Hang", "--jobs=1", "--output=out", *only]
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        while not (Path("hanging.pid").exists() and Path("hanging.pid").read_text()):
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(interruption)
    assert process.returncode == 130
    report = json.loads(Path("out/report.json").read_text())
    assert (report["complete"], report["summary"]["passed"]) == (False, 3)
    with pytest.raises(ProcessLookupError):
        os.kill(int(Path("hanging.pid").read_text()), 0)
    assert list(Path("tmp").iterdir()) == []


def test_compare_blames_the_faulty_layer_and_no_later_one():
    builder = nw.GraphBuilder()
    x = builder.add(nw.ReshapeQueueDescriptor(target_shape=(-1, 3)), builder.input("x", floats("n")), name="before")
    x = builder.add(nw.SoftmaxQueueDescriptor(), x, name="faulty")
    x = builder.add(nw.ElementwiseUnaryQueueDescriptor(operation="exp"), x, name="declined")
    graph = builder.build(builder.add(nw.ReshapeQueueDescriptor(target_shape=(-1,)), x, name="after"))
    found = compare_layers(graph, ramp(6), Tail())
    assert [item.outcome for item in found] == ["passed", "failed", "unsupported", "passed"]


def test_the_compare_command(command, models):
    model = models / "mobilenet_v1_025_float32.tflite"
    assert "(Softmax)" in command("compare", model, "--backend=Tail", status=1).stdout
    report = json.loads(command("compare", model, "--backend=CpuAcc", "--json").stdout)
    assert (report["first_failure"], report["summary"]["passed"]) == (None, 31)
