"""What a command or a run leaves behind."""

import os
import resource
import signal
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import nnworkloads as nw
from nnworkloads.conformance import Outcome, Result
from nnworkloads.conformance.reporting.outputs import as_html, as_junit, as_text
from nnworkloads.conformance.reporting.report import Run
from tests.cli.running import cli, saved
from tests.core.graphs import NEG, accumulator, chain, floats, ramp
from tests.tflite.raw import T, const, model, operator, options, pack

HOSTILE = '</title><script>a("x")</script><img src=x>[bold]{0}\x1b[2J\x9b\u202e\r\nvalid'
SPELT_OUT = r'</title><script>a("x")</script><img src=x>[bold]{0}\x1b[2J\x9b\u202e\r\nvalid'


@pytest.mark.parametrize("words", ["run --output", "check --html", "bench --runs 9 --trace"])
def test_a_write_that_fails_leaves_the_old_file(words):
    name, limits = saved(chain(999)), resource.getrlimit(resource.RLIMIT_FSIZE)
    Path("old").write_text("old")
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))  # As on a full disk.
    try:
        result = cli(*words.split(), "old", name, status=2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "cannot write old" in result.stderr
    assert (Path("old").read_text(), {path.name for path in Path().iterdir()}) == ("old", {"old", name})


def test_the_only_output_may_go_to_a_npy_file():
    cli("run", saved(chain(2)), "--input", "[1, 2]", "--output", "new földer/y.NPY")
    assert np.load("new földer/y.NPY").tolist() == [-1, -2]


def echoes():
    """Its outputs are its input, a constant, a view, and one tensor twice."""
    builder = nw.GraphBuilder()
    x = builder.input("x", floats(2))
    view, negated = builder.add(nw.ReshapeQueueDescriptor(target_shape=(1, 2)), x), builder.add(NEG, x)
    return builder.build({"a": x, "b": builder.constant(ramp(2)), "c": view, "d": negated, "e": negated})


@pytest.mark.parametrize("backends", ["CpuAcc,CpuRef", "CpuRef"])
@pytest.mark.parametrize("graph", [chain(2), accumulator(), echoes()], ids=["plain", "state", "echoes"])
def test_returned_arrays_are_the_callers(graph, backends):
    session, untouched, x = nw.compile(graph, backends), nw.compile(graph, backends), ramp(2)
    first, expected = session.run(x), {name: array.tolist() for name, array in untouched.run(ramp(2)).items()}
    x += 5
    for array in (second := session.run(x)).values():
        array += 100
    assert {name: array.tolist() for name, array in first.items()} == expected
    for array, wanted in zip(second.values(), untouched.run(x).values()):
        np.testing.assert_array_equal(array, wanted + 100)
    for array, wanted in zip(session.run(x).values(), untouched.run(x).values()):
        np.testing.assert_array_equal(array, wanted)


def endless_loop():
    x, y, same = T((1,)), T((1,)), T((1,))
    loop = operator("WHILE", [x], [y], options("WhileOptions", condSubgraphIndex=1, bodySubgraphIndex=2))
    return pack(model(([loop], [x], [y]), ([], [T((1,))], [const([True], "bool")]), ([], [same], [same])))


def engines_of(process):
    """Its children that have started, and loaded LiteRT."""
    children = [
        Path("/proc", pid) for pid in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    ]
    started = [child for child in children if b"isolation" in (child / "cmdline").read_bytes()]
    return [child for child in started if "ai_edge_litert" in (child / "maps").read_text()]


@pytest.mark.skipif(sys.platform != "linux", reason="it looks for processes in /proc")
@pytest.mark.parametrize("words", ["run --output y.npz", "bench --trace t.json", "compare --backend CpuAcc"])
def test_ctrl_c_stops_a_model_that_never_ends_and_leaves_nothing(words, tmp_path):
    name = saved(endless_loop())
    with subprocess.Popen(
        [sys.executable, "-m", "nnworkloads", *words.split(), name],
        env={**os.environ, "TMPDIR": str(tmp_path)},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert "was not given" in process.stderr.readline()
        while not (workers := engines_of(process)):
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.05)
        process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read()) == (130, "error: interrupted\n")
    assert not any(worker.exists() for worker in workers)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def hostile_model(custom=False):
    x, y, z = T((-1,)), T((8,)), T((8,))
    last = operator(f"CUSTOM:{HOSTILE}" if custom else "SIN", [y], [z])
    file = model(([operator("SLICE", [x, const([0]), const([8])], [y]), last], [x], [z]))
    for number, tensor in enumerate(file.subgraphs[0].tensors):
        tensor.name = HOSTILE + "'" * number
    return saved(pack(file))


@pytest.mark.parametrize(
    ("words", "custom", "status"),
    [
        (["check", "--all", "--target", "CpuAcc"], True, 0),
        (["check", "--dim", f"{HOSTILE}[0]=1..9"], False, 1),
        (["check", "--dim", "other=1"], False, 2),
        (["run", "--layers"], False, 0),
        (["run"], True, 1),
        (["run", "--input", "[1]"], False, 2),
        (["bench", "--runs", 1, "--profile", "layers"], False, 0),
        (["compare", "--backend", "CpuAcc", "--layers"], False, 0),
    ],
)
def test_names_stay_text_in_the_terminal(words, custom, status):
    lines = cli(*words, hostile_model(custom), status=status).output.split("\n")
    assert all(line.isprintable() and not line.startswith("valid") for line in lines if "not validated" not in line)
    assert any(SPELT_OUT[:55] in line for line in lines)


def text_of(page):
    tags, text, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), text.append
    parser.feed(page)
    assert not tags & {"script", "img", "link"}
    return "".join(text)


@pytest.mark.parametrize(("dims", "status"), [([], 0), (["--dim", f"{HOSTILE}[0]=1..9"], 1)])
def test_names_stay_text_in_the_page(dims, status):
    cli("check", hostile_model(custom=True), *dims, "--html", "page.html", status=status)
    assert SPELT_OUT in text_of(Path("page.html").read_text(encoding="utf-8"))


def test_a_backends_words_stay_text_in_every_report():
    results = [Result("Softmax/plain/float32/0", Outcome.UNSUPPORTED, None, HOSTILE)]
    run = Run(backend=HOSTILE, description=HOSTILE, level="quick", seed=0, results=results)
    assert SPELT_OUT in text_of(as_html(run, Path()))
    assert ElementTree.fromstring(as_junit(run)).find(".//skipped").get("message") == SPELT_OUT
    assert SPELT_OUT in as_text(run, None)
