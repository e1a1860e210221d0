"""The oracle itself: the differential test is only as good as these answers."""

import re

import pytest

SLICE = "Slice Inputs=Float32:2,3 Outputs=Float32:2,2 Size=2,2"


def test_it_knows_every_descriptor_in_the_header(oracle):
    from tools.sysroot import ARMNN_HOST

    header = (ARMNN_HOST.root / "usr/include/armnn/backends/WorkloadData.hpp").read_text(encoding="utf-8")
    declared = re.findall(r"^struct (\w+)QueueDescriptor :", header, re.MULTILINE)
    assert len(declared) == 77
    assert oracle.descriptors() == sorted(declared)


def test_it_answers_in_the_words_of_arm_nn(oracle):
    assert oracle.ask(f"{SLICE} Begin=0,1").verdict == "accepted"
    answer = oracle.ask(f"{SLICE} Begin=0,2")
    assert answer.verdict == "rejected"
    assert answer.message.startswith("SliceQueueDescriptor:")


def test_a_missing_parameter_is_no_verdict(oracle):
    with pytest.raises(ValueError, match="no Begin"):
        oracle.ask(SLICE)


def test_a_crash_is_an_answer_and_the_next_question_is_served(oracle):
    tensors = "Inputs=Float32:1,2,2,1 Outputs=Float32:1,2,2,1"
    assert oracle.ask(f"SpaceToBatchNd {tensors} BlockShape=0,0 PadList=0,0/0,0 DataLayout=NHWC").verdict == "crashed"
    assert oracle.ask(f"{SLICE} Begin=0,1").verdict == "accepted"
