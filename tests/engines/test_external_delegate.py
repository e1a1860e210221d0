"""An external delegate by path, tried with the example, which takes float32 ADD, MUL and RELU."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nnworkloads as nw
from nnworkloads_litert import DelegateBackend

EXAMPLE = Path(__file__).parents[2] / "examples" / "tflite_delegate"
X = np.linspace(-2, 2, 12, dtype=np.float32).reshape(3, 4)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """The example, built and installed outside the checkout."""
    if not (shutil.which("cmake") and shutil.which("cc")):
        pytest.skip("the example delegate needs CMake and a C compiler")
    folder = tmp_path_factory.mktemp("delegate")
    for arguments in (["-S", EXAMPLE, "-B", "."], ["--build", "."], ["--install", ".", "--prefix", "installed"]):
        subprocess.run(["cmake", *arguments], cwd=folder, check=True, capture_output=True)
    (path,) = (folder / "installed").rglob("libexample_delegate.*")
    return path


def model():
    builder = nw.GraphBuilder()
    x = builder.input("x", nw.TensorInfo(X.shape, "float32"))
    y = builder.add(nw.MultiplicationQueueDescriptor(), x, builder.constant(X[::-1]), name="product")
    y = builder.add(nw.AdditionQueueDescriptor(), y, x, name="sum")
    y = builder.add(nw.AdditionQueueDescriptor(), y, builder.constant(X[0]), name="broadcast")
    y = builder.add(nw.SliceQueueDescriptor(begin=(0, 0), size=(2, 2)), y, name="slice")
    return builder.build({"y": builder.add(nw.ActivationQueueDescriptor(function="relu"), y, name="relu")})


def delegated(session):
    return [place.layer for place in session.placement if place.backend.startswith("delegate:")]


def test_it_runs_the_layers_that_it_takes_and_no_others(library, capfd):
    session = nw.compile(model(), [f"delegate:{library}", "CpuRef"], rewrite=False)
    expected = np.maximum((X * X[::-1] + X + X[0])[:2, :2], 0)
    np.testing.assert_allclose(session.run(X)["y"], expected, rtol=1e-6)
    assert delegated(session) == ["product", "sum", "relu"]
    assert list(session.placement[3].declined.values()) == ["the delegate does not take SLICE in this form"]
    session.close()
    assert capfd.readouterr() == ("", "")


def test_its_options_reach_it(library):
    session = nw.compile(model(), [f"delegate:{library}?max_elements=4&error=0%2E5", "CpuRef"], rewrite=False)
    assert delegated(session) == ["relu"]
    np.testing.assert_allclose(session.run(X)["y"], nw.compile(model(), "CpuRef").run(X)["y"] + 0.5, rtol=1e-6)


def test_equal_layers_are_asked_about_once(library, capfd, monkeypatch):
    monkeypatch.setenv("NNWORKLOADS_VERBOSE", "1")
    backend = DelegateBackend(library)
    for _ in range(3):
        assert not backend.declines(model().layers[1])
    assert capfd.readouterr().err.count("The example delegate takes") == 1


def test_a_subgraph_that_it_takes_in_part_does_not_compile(library):
    with pytest.raises(nw.BackendError, match="does not take ADD, SLICE"):
        DelegateBackend(library).compile(model(), nw.Options())


def test_a_real_model_runs_with_no_noise_even_at_exit(library, models):
    program = """if True:
        import sys, numpy as np, nnworkloads as nw
        graph = nw.load(sys.argv[1])
        session = nw.compile(graph, [sys.argv[2], "CpuRef"], rewrite=False)
        x = np.random.default_rng(0).random((1, 128, 128, 3), np.float32)
        for ours, theirs in zip(session.run(x).values(), nw.compile(graph, "CpuRef").run(x).values()):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-3)
        print(*sorted({place.operator for place in session.placement if place.backend == sys.argv[2]}))
    """
    command = [sys.executable, "-c", program, models / "face_detection_float16.tflite", f"delegate:{library}"]
    child = subprocess.run(command, capture_output=True, text=True)
    assert (child.stdout, child.stderr) == ("Activation ElementwiseBinary\n", "")


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("{library}?colour=red", "its options are max_elements and error"),
        ("{library}?colour", "key=value"),
        ("{library}.absent", "there is no file"),
        (__file__, "ELF"),
        (np.random.mtrand.__file__, "is not a TFLite external delegate"),
    ],
    ids=["unknown option", "no value", "no file", "no library", "no delegate"],
)
def test_a_delegate_that_cannot_start_says_why(library, capfd, argument, cause):
    with pytest.raises(nw.BackendError, match=cause):
        nw.get_backend("delegate:" + argument.format(library=library))
    assert capfd.readouterr() == ("", "")
