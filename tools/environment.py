"""The virtual environment in .venv, which the README's two commands make for themselves."""

import os
import subprocess
import venv
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
FOLDER = CHECKOUT / ".venv"
PROGRAMS = FOLDER / ("Scripts" if os.name == "nt" else "bin")


def run_python(extra: str, *arguments: str) -> int:
    """Runs Python in the checkout, with the project and the given extra installed, and returns its exit status."""
    python = PROGRAMS / "python"
    installed = FOLDER / f"installed-{extra}"
    wanted = bytes(CHECKOUT) + (CHECKOUT / "pyproject.toml").read_bytes()
    if not installed.exists() or installed.read_bytes() != wanted:
        print(f"Installing nnworkloads[{extra}] into {FOLDER}", flush=True)
        if not any(PROGRAMS.glob("pip*")):
            venv.create(FOLDER, with_pip=True, symlinks=os.name != "nt")
        if status := subprocess.call([python, "-m", "pip", "install", "--quiet", "-e", f".[{extra}]"], cwd=CHECKOUT):
            return status
        installed.write_bytes(wanted)
    path = f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"
    return subprocess.call([python, *arguments], cwd=CHECKOUT, env={**os.environ, "PATH": path})
