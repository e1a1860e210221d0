"""Builds the C++ oracle, and puts questions to it."""

import subprocess
from pathlib import Path
from typing import Literal, NamedTuple

from tools.sysroot import ARMNN_HOST, CHECKOUT


class Answer(NamedTuple):
    """What Arm NN's `Validate` did, and the message of its exception."""

    verdict: Literal["accepted", "rejected", "crashed"]
    message: str = ""


def build(folder: Path) -> list[str]:
    """Builds the oracle in the folder, and returns the command that starts it."""
    sysroot = f"-DARMNN_SYSROOT={ARMNN_HOST.unpack()}"
    subprocess.run(["cmake", "-S", CHECKOUT, "-B", folder, sysroot], check=True, stdout=subprocess.DEVNULL)
    subprocess.run(["cmake", "--build", folder, "--target", "armnn_oracle"], check=True, stdout=subprocess.DEVNULL)
    return [*ARMNN_HOST.launcher(), str(folder / "armnn_oracle")]


class Oracle:
    """The running oracle. Arm NN aborts or divides by zero on some workloads, and is then started again."""

    def __init__(self, command: list[str]) -> None:
        self.command = command
        self.process = self._start()

    def descriptors(self) -> list[str]:
        """Arm NN's descriptors, less the ending "QueueDescriptor"."""
        return subprocess.check_output([*self.command, "--list"], text=True).split()

    def ask(self, question: str) -> Answer:
        """Asks one line in the form that oracle.cpp describes."""
        assert self.process.stdin and self.process.stdout
        print(question, file=self.process.stdin, flush=True)
        verdict, _, message = self.process.stdout.readline().strip().partition(" ")
        if verdict == "malformed":
            raise ValueError(f"the oracle cannot read {question!r}: {message}")
        if verdict:
            return Answer("accepted" if verdict == "accepted" else "rejected", message)
        self.close()
        status, self.process = self.process.returncode, self._start()
        if status >= 0:
            raise RuntimeError(f"the oracle stopped with status {status} and no answer")
        return Answer("crashed", f"signal {-status}")

    def close(self) -> None:
        self.process.communicate()

    def _start(self) -> subprocess.Popen[str]:
        pipe = subprocess.PIPE
        return subprocess.Popen(self.command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True)
