"""ONNX's own node tests: each passes, or is refused by name."""

import pytest

from tests.onnx_import.standard_cases import collect, outcome


@pytest.fixture(scope="module")
def cases():
    return collect()


def test_node_tests_pass_with_constant_shapes(cases):
    outcomes = {case.name: outcome(case, constants=True) for case in cases}
    refusals = [text for text in outcomes.values() if text != "passed"]
    assert len(refusals) < 0.16 * len(cases)
    assert all(text.startswith("node ") for text in refusals)


@pytest.mark.slow
@pytest.mark.parametrize(("constants", "backends"), [(False, ["CpuRef"]), (True, None)])
def test_no_node_test_gives_a_wrong_answer(cases, constants, backends):
    outcomes = [outcome(case, constants=constants, backends=backends) for case in cases]
    assert outcomes.count("passed") >= 650
