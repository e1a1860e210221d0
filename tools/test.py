"""Runs the tests on every core, in an environment that it makes for itself. Arguments go to pytest."""

import os
import sys

from environment import run_python

if __name__ == "__main__":
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Each core has a worker already.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Many tests start a process, which would compile all again.
    sys.exit(run_python("test", "-m", "pytest", "--numprocesses=auto", "--dist=worksteal", *sys.argv[1:]))
