"""ONNX's own node tests: each passes, or is refused by name."""

import pytest

from tests.onnx_import.standard_cases import collect, outcome


@pytest.fixture(scope="module")
def cases():
    return collect()


@pytest.mark.parametrize(
    "backends", [["CpuRef"], pytest.param(None, marks=pytest.mark.slow)], ids=["CpuRef", "default"]
)
def test_node_tests_pass_with_constant_shapes(cases, backends):
    outcomes = {case.name: outcome(case, constants=True, backends=backends) for case in cases}
    refusals = [text for text in outcomes.values() if text != "passed"]
    assert len(cases) - len(refusals) >= 1200
    assert all(text.startswith("node ") for text in refusals)


def test_shapes_that_arrive_during_a_run_give_no_wrong_answer(cases):
    refusals = {outcome(case, constants=False) for case in cases} - {"passed"}
    assert all(text.startswith("node ") for text in refusals)
    assert any("only during a run" in text for text in refusals)
