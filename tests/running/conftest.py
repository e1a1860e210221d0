import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

NAMES = ("Sound", "Tail", "Segfault", "Exit", "Hang", "Idle", "Stillborn", "Unplugged")


@pytest.fixture
def python(tmp_path, monkeypatch):
    """Runs a module in a scratch folder, where the unruly backends are installed."""
    (metadata := tmp_path / "site/unruly-1.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: unruly\nVersion: 1\n")
    entries = "".join(f"{name} = unruly:{name}\n" for name in NAMES)
    (metadata / "entry_points.txt").write_text(f"[nnworkloads.backends]\n{entries}")
    shutil.copy(Path(__file__).with_name("unruly.py"), metadata.parent)
    (tmp_path / "tmp").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(metadata.parent), prepend=os.pathsep)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))

    def run(*arguments, status=0):
        result = subprocess.run(
            [sys.executable, "-m", *map(str, arguments)], capture_output=True, text=True, timeout=300
        )
        assert result.returncode == status, result.stdout + result.stderr
        assert "Traceback" not in result.stderr
        return result

    return run
