import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from nnworkloads.cli import main
from nnworkloads.dispatch import registry

NAMES = ("Sound", "Tail", "Segfault", "Exit", "Hang", "Idle", "Stillborn", "Unplugged")


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Enters a scratch folder, and installs the unruly backends there for the processes that start from now on."""
    (metadata := tmp_path / "site/unruly-1.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: unruly\nVersion: 1\n")
    entries = "".join(f"{name} = unruly:{name}\n" for name in NAMES)
    (metadata / "entry_points.txt").write_text(f"[nnworkloads.backends]\n{entries}")
    shutil.copy(Path(__file__).with_name("unruly.py"), metadata.parent)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(metadata.parent), prepend=os.pathsep)
    monkeypatch.setattr(sys, "path", [str(metadata.parent), *sys.path])  # Workers take it from their parent.
    registry._entry_points.cache_clear()
    yield metadata.parent
    registry._entry_points.cache_clear()


@pytest.fixture
def command(site):
    """Runs `nnworkloads` in this process, so that all tests share the server that workers are forked from."""

    def run(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    handler = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def run_pytest(site):
    def run(*arguments, status=0):
        words = [sys.executable, "-m", "pytest", "-p", "no:hypothesispytest", "--assert=plain", *map(str, arguments)]
        result = subprocess.run(words, capture_output=True, text=True, timeout=600)
        assert result.returncode == status, result.stdout + result.stderr
        assert "Traceback" not in result.stderr
        return result

    return run
