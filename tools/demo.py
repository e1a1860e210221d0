"""Validates a small model and runs it on CpuAcc, in an environment that it makes for itself."""

import sys

from environment import run_python

if __name__ == "__main__":
    sys.exit(run_python("litert", "examples/quickstart.py"))
