"""The project as a stranger gets it: built, installed into a new environment, and used outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path, PurePosixPath

import numpy as np
import pytest

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).resolve().parents[2]
PACKAGES = {"nnworkloads", "nnworkloads_armnn", "nnworkloads_cpuref", "nnworkloads_litert", "nnworkloads_native"}
EGYPTIAN_CAT = 286


def output_of(*command, cwd=None):
    result = subprocess.run([str(word) for word in command], cwd=cwd, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def find_python(version):
    """The interpreter behind `python3.X`, which pyenv hides unless that version is selected."""
    if program := shutil.which(f"python{version}"):
        command = [program, "-c", "import sys; print(sys.executable)"]
        found = subprocess.run(command, env={**os.environ, "PYENV_VERSION": version}, capture_output=True, text=True)
        if found.returncode == 0:
            return found.stdout.strip()
    pytest.skip(f"python{version} is not on PATH")


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    """What pip can install from. The wheel is built from the sdist, so it also shows that the sdist is complete."""
    folder = tmp_path_factory.mktemp("dist")
    output_of(sys.executable, "-m", "build", "--outdir", folder, CHECKOUT)
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    return {"wheel": wheel, "sdist": sdist, "git": CHECKOUT}


@pytest.fixture
def install(sources, tmp_path):
    """Installs into a new environment, and returns a function that runs its programs in an empty folder."""
    environment = tmp_path / "environment"

    def install(version, source, extras="", others=()):
        output_of(find_python(version), "-m", "venv", environment)
        # Older versions of pip refuse a git URL with no host.
        url = sources[source].as_uri().replace("file://", "git+file://localhost" if source == "git" else "file://", 1)
        output_of(environment / "bin/pip", "install", "--no-compile", f"nnworkloads{extras} @ {url}", *others)
        return lambda program, *arguments: output_of(environment / "bin" / program, *arguments, cwd=tmp_path)

    yield install
    shutil.rmtree(environment, ignore_errors=True)  # Each is some hundreds of megabytes.


def assert_classifies_the_cat(run, models, folder, backend):
    model, picture = models / "mobilenet_v2_uint8.tflite", models / "inputs/cat_224.bmp"
    assert json.loads(run("nnworkloads", "check", model, "--json"))["verdict"] == "valid"
    assert backend in run("nnworkloads", "run", model, "--input", picture, "--output", "scores.npz")
    with np.load(folder / "scores.npz") as outputs:
        assert [scores.argmax() for scores in outputs.values()] == [EGYPTIAN_CAT]


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
@pytest.mark.parametrize("version", ["3.10", "3.13"])
def test_the_main_job(install, models, tmp_path, version, source):
    run = install(version, source, "[litert]")
    assert str(tmp_path) in run("python", "-c", "import nnworkloads; print(nnworkloads.__file__)")
    assert_classifies_the_cat(run, models, tmp_path, "CpuAcc.xnnpack")


def test_with_tflite_runtime_and_numpy_1_in_place_of_litert(install, models, tmp_path):
    run = install("3.10", "wheel", others=["tflite-runtime==2.14.0", "numpy==1.24.*"])
    assert "ai-edge-litert" not in run("pip", "freeze").replace("_", "-")
    assert_classifies_the_cat(run, models, tmp_path, "CpuAcc.xnnpack")


def test_with_no_engine(install, models, tmp_path):
    run = install("3.13", "wheel")
    backends = json.loads(run("nnworkloads", "backends", "--json"))
    assert [backend["id"] for backend in backends if backend["available"]] == ["CpuRef.numpy"]
    assert all(backend["reason"] for backend in backends if not backend["available"])
    assert_classifies_the_cat(run, models, tmp_path, "CpuRef.numpy")


def test_the_wheel_is_pure_and_holds_the_packages_whole(sources):
    assert sources["wheel"].name.endswith("-py3-none-any.whl")
    with zipfile.ZipFile(sources["wheel"]) as wheel:
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert {PurePosixPath(name).parts[0] for name in shipped} == PACKAGES
    assert {f"{package}/py.typed" for package in PACKAGES} <= shipped
    tracked = output_of("git", "ls-files", "nnworkloads", "backends/*/*", cwd=CHECKOUT).splitlines()
    assert {name.removeprefix("backends/") for name in tracked} <= shipped
