"""A short, seeded run of `python -m tools.fuzz`."""

import os
import signal

import pytest

import nnworkloads as nw
from tools.fuzz.campaign import KINDS, fuzz, mutant

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("kind", KINDS)
def test_each_mutant_gives_a_result_or_one_error(kind):
    tally = fuzz(kind, range(250 if kind in ("tflite", "onnx") else 60))
    assert tally.faults == {}
    assert 0 < tally.outcomes["refused"] < tally.outcomes.total()


def unruly(data):
    match [mutant("arrays", 0, number) for number in range(5)].index(data):
        case 0:
            raise KeyError
        case 1:
            os.kill(os.getpid(), signal.SIGSEGV)
        case 2:
            try:
                bytearray(3 << 30)
            except MemoryError as error:
                raise nw.FormatError("dressed up") from error
        case 3:
            raise nw.FormatError("clear")
    return "fine"


def test_the_fuzzer_notices_a_traceback_a_crash_and_an_allocation(monkeypatch, request):
    monkeypatch.syspath_prepend(request.config.rootpath)
    tally = fuzz("arrays", range(5), trial=unruly)
    assert [fault.split()[0] for fault in tally.faults] == ["KeyError", "the", "MemoryError"]
    assert tally.outcomes == {"refused": 1, "fine": 1}
