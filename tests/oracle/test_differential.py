"""A short, seeded run of `python -m tools.oracle`, and proof that it notices a wrong rule."""

import re

import attrs
import pytest

import nnworkloads as nw

pytest.importorskip("fcntl", reason="sysroots need Linux")

from tools.oracle.differential import ask, compare
from tools.oracle.report import PAGE, REASONS, complaints
from tools.oracle.workload import Workload

COUNT = 160


def test_we_accept_nothing_that_arm_nn_rejects(oracle):
    tallies = {name: compare(oracle, name, COUNT, seed=0) for name in oracle.descriptors()}
    wrong = [complaint for tally in tallies.values() for complaint in complaints(tally)[:2]]
    assert not wrong, "\n".join(wrong)
    # If a descriptor were mistranslated or its cases all beyond Arm NN, rejections would agree for the wrong reason.
    assert [name for name, tally in tallies.items() if not tally.both_accept] == []


def test_a_missing_limit_is_noticed(oracle, monkeypatch):
    monkeypatch.setattr(nw.SliceQueueDescriptor, "limits", nw.Limits(min_rank=1, max_rank=5))
    tally = compare(oracle, "Slice", 1000, seed=0)
    assert {workload.inputs[0].rank for workload, _ in tally.only_we_accept} == {5}
    assert complaints(tally)


def test_a_false_error_is_noticed(oracle, monkeypatch):
    def off_by_one(self, info):
        shifted = attrs.evolve(self, begin=[start + 1 for start in self.begin])
        nw.QueueDescriptor.validate(shifted, info)

    monkeypatch.setattr(nw.SliceQueueDescriptor, "validate", off_by_one)
    assert compare(oracle, "Slice", COUNT, seed=0).false_errors


def test_arm_nn_accepts_a_slice_whose_end_wraps_around(oracle):
    op = nw.SliceQueueDescriptor(begin=(0, 2**32 - 1), size=(2, 2))
    workload = Workload(op, (nw.TensorInfo((2, 3), "float32"),), (nw.TensorInfo((2, 2), "float32"),))
    assert ask(oracle, workload).verdict == "accepted"
    assert [fault.code for fault in workload.faults()] == ["out-of-bounds"]


def test_the_page_has_every_reason_with_an_example_and_every_descriptor(oracle):
    page = PAGE.read_text(encoding="utf-8")
    for title, (text, codes) in REASONS.items():
        section = page.partition(f"### {title} (")[2].partition("\n#")[0]
        assert text in section
        assert set(re.findall(r"(?:error|limit)\[([a-z-]+)\]", section)) == set(codes)
    assert re.findall(r"^\| (\w+) \| \d", page, re.MULTILINE) == oracle.descriptors()
