import json
import os
import subprocess
import sys

import pytest

import nnworkloads as nw

NNWORKLOADS = [sys.executable, "-m", "nnworkloads"]


def run(*command, path):
    environment = {**os.environ, "PYTHONPATH": str(path)}
    return subprocess.run(list(map(str, command)), env=environment, cwd=path, capture_output=True, text=True)


def install(folder, sources):
    """A package with a backend for each name, from the source of its module."""
    (metadata := folder / "vendor-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: vendor\nVersion: 1\n")
    entries = "".join(f"{name} = vendor_{name}:Backend\n" for name in sources)
    (metadata / "entry_points.txt").write_text(f"[nnworkloads.backends]\n{entries}")
    for name, source in sources.items():
        (folder / f"vendor_{name}.py").write_text(f"import nnworkloads as nw\n{source}")


def test_a_plug_in_that_is_installed_later_is_found(tmp_path):
    nw.get_backend("CpuRef")
    install(tmp_path, {"Late": "class Backend(nw.Backend): ..."})
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        assert nw.get_backend("Late").id == "Late"
    assert "Late" not in [status.id for status in nw.backends()]


def test_broken_plug_ins_are_listed_and_harm_nothing(tmp_path):
    sources = {
        "Crashing": "raise RuntimeError('no driver')",
        "Exiting": "raise SystemExit(3)",
        "Wrong": "Backend = dict",
        "Old": "class Backend(nw.Backend): api_version = 0",
        "Absent": "class Backend(nw.Backend):\n def start(self): raise nw.BackendError('plug it in')",
    }
    install(tmp_path, sources)

    listed = {entry["id"]: entry for entry in json.loads(run(*NNWORKLOADS, "backends", "--json", path=tmp_path).stdout)}

    assert listed["CpuRef.numpy"]["available"]
    reasons = {
        "Crashing": "no driver",
        "Exiting": "SystemExit",
        "Wrong": "dict",
        "Old": "API 0",
        "Absent": "plug it in",
    }
    for name, reason in reasons.items():
        assert not listed[name]["available"]
        assert reason in listed[name]["reason"]


@pytest.mark.slow
def test_a_new_backend_goes_from_nothing_to_a_real_model(tmp_path, models):
    assert run(*NNWORKLOADS, "new-backend", "MyNpu", path=tmp_path).returncode == 0
    assert len((tmp_path / "MyNpu/nnworkloads_mynpu/__init__.py").read_text().splitlines()) < 40
    (site := tmp_path / "site").mkdir()
    installed = run(
        sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, tmp_path / "MyNpu", path=site
    )
    assert installed.returncode == 0, installed.stderr

    picture = ["--input", models / "inputs/cat_224.bmp", "--range", "-1..1"]
    model = models / "mobilenet_v1_025_float32.tflite"
    result = json.loads(
        run(*NNWORKLOADS, "run", model, *picture, "--backends=MyNpu,CpuRef", "--json", path=site).stdout
    )

    assert next(iter(result["outputs"].values()))["top"][0] == 286
    for place in result["placement"]:
        assert place["backend"] == ("MyNpu" if place["operator"] == "Convolution2d" else "CpuRef.numpy")
    tested = run(sys.executable, "-m", "pytest", tmp_path / "MyNpu", path=site)
    assert tested.returncode == 0, tested.stdout
