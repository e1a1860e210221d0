"""Each listed bug still fails on its bare engine, and gives no wrong result through nnworkloads."""

import subprocess
import sys
from importlib.metadata import version

import pytest
from packaging.version import Version

import nnworkloads as nw
from nnworkloads.conformance import judge
from tools.engine_bugs import OWN_KERNELS, bugs

MARKS = {"GpuAcc.litert": pytest.mark.slow, "CpuRef.armnn": pytest.mark.armnn, "CpuAcc.armnn": pytest.mark.board}
BUGS = [pytest.param(bug, id=f"{bug.backend}/{bug.name}", marks=MARKS.get(bug.backend, ())) for bug in bugs()]
# Forking spares the emulator from starting Python for each.
REPLAY_EACH = """
import multiprocessing, os, pathlib, runpy, sys, numpy
sys.modules["nnworkloads"] = None
__import__(sys.argv[1])
folders, sys.argv[1:] = sys.argv[2:], []
def replay(folder):
    for stream in (1, 2):
        os.dup2(os.open(f"{folder}/log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    runpy.run_path(f"{folder}/replay.py", None, "__main__")
for folder in folders:
    child = multiprocessing.get_context("fork").Process(target=replay, args=[folder])
    child.start()
    child.join()
    pathlib.Path(folder, "status").write_text(str(child.exitcode))
"""


@pytest.fixture
def bug(request):
    if request.param.backend == "GpuAcc.litert":
        request.getfixturevalue("gpu")
    return request.param


@pytest.mark.parametrize(
    "backend", [pytest.param(id, marks=MARKS.get(id, ())) for id in {b.backend: 0 for b in bugs()}]
)
def test_each_fails_on_the_bare_engine(request, backend, tmp_path):
    if backend == "GpuAcc.litert":
        request.getfixturevalue("gpu")
    listed = [bug for bug in bugs() if bug.backend == backend]
    for bug in listed:
        bug.save(tmp_path / bug.name)
    module = "pyarmnn" if "armnn" in backend else "ai_edge_litert.interpreter"
    command = [sys.executable, "-c", REPLAY_EACH, module, *(bug.name for bug in listed)]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    for bug in listed:
        status, log = ((tmp_path / bug.name / name).read_text() for name in ("status", "log"))
        effect = {"0": "none", "1": "wrong" if "should be" in log else "error"}.get(status, "crash")
        is_fixed = bug.fixed_in and Version(version("ai-edge-litert")) >= Version(bug.fixed_in)
        assert (effect, bug.says in log) == ("none" if is_fixed else bug.effect, True), f"{bug.name}: {log}"


@pytest.mark.parametrize("bug", BUGS, indirect=True)
def test_dispatch_gets_it_right(bug):
    case, backend = bug.case(), "CpuAcc" if bug.backend == OWN_KERNELS else bug.backend
    session = nw.compile(case.graph, [backend, "CpuRef.numpy"])
    for inputs in case.runs:
        assert judge(case.graph, inputs, list(session.run(list(inputs)).values())).passed
    assert not any("failed to compile" in reason for place in session.placement for reason in place.declined.values())
