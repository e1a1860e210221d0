import ctypes
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import nnworkloads as nw
from tests.core.graphs import chain, ramp

ROOT = Path(__file__).resolve().parents[2]


def need(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"{', '.join(missing)} is not installed")


def build_example(folder, *settings):
    need("cmake", "cc")
    subprocess.run(["cmake", "-S", ROOT, "-B", folder, *settings], check=True, capture_output=True)
    subprocess.run(["cmake", "--build", folder], check=True, capture_output=True)
    return folder / "examples/c_backend/libexample_backend.so"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The example, and the header as CMake installs it."""
    folder = tmp_path_factory.mktemp("c")
    example = build_example(folder / "build")
    subprocess.run(["cmake", "--install", folder / "build", "--prefix", folder], check=True, capture_output=True)
    return example, folder / "include"


def build_subgraph_backend(built, path, *flags):
    source = Path(__file__).with_name("subgraph_backend.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-I", built[1], *flags, source, "-o", path], check=True)
    return f"native:{path}"


def test_the_example_runs_the_convolutions_of_a_real_model(built, models):
    graph = nw.load(models / "mobilenet_v1_025_float32.tflite")
    id, inputs = f"native:{built[0]}", nw.random_inputs(graph)
    session = nw.compile(graph, [id, "CpuRef"])
    assert {place.operator for place in session.placement if place.backend == id} == {"Convolution2d"}
    assert session.placement[1].declined == {id: "it runs only Convolution2d"}
    for ours, expected in zip(session.run(inputs).values(), nw.compile(graph, ["CpuRef"]).run(inputs).values()):
        np.testing.assert_allclose(ours, expected, atol=1e-5)


@pytest.mark.slow
def test_the_example_uses_neon_on_the_board(tmp_path, board, models):
    need("aarch64-linux-gnu-gcc")
    library = build_example(tmp_path, "-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc")
    assert b"NEON" in library.read_bytes()
    picture = ["--input", models / "inputs/cat_224.bmp", "--range", "-1..1"]
    model, order = models / "mobilenet_v1_025_float32.tflite", f"--backends=native:{library},CpuRef"
    result = json.loads(board("nnworkloads", "run", model, *picture, order, "--json").stdout)
    assert next(iter(result["outputs"].values()))["top"][0] == 286
    assert result["placement"][0]["backend"] == f"native:{library}"


def test_subgraphs_are_compiled_run_and_released(built, tmp_path):
    id = build_subgraph_backend(built, tmp_path / "libnpu.so")
    live = ctypes.c_int.in_dll(ctypes.CDLL(str(tmp_path / "libnpu.so")), "live_states")
    with nw.compile(chain(2), [id], rewrite=False) as session:
        assert (session.run(ramp(2))["y"].tolist(), live.value) == ([0, -1], 1)
        with pytest.raises(nw.BackendError, match="bad luck"):
            session.run(ramp(2) + 13)
    session.close()
    assert live.value == 0
    too_long = nw.compile(chain(2, names="abcd"), [id, "CpuRef"], rewrite=False)
    assert "too many layers" in too_long.placement[0].declined[id]


def test_a_library_of_another_version_is_refused(built, tmp_path):
    with pytest.raises(nw.BackendError, match="ABI version 2"):
        nw.get_backend(build_subgraph_backend(built, tmp_path / "libnew.so", "-DVERSION=2"))


def test_a_library_is_never_found_by_searching(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(nw.BackendError, match="cannot be loaded"):
        nw.get_backend("native:libm.so.6")
