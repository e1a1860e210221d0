"""The suite catches faulty backends, and passes correct ones that compute differently."""

import itertools
import os
from functools import lru_cache

import pytest

from nnworkloads.conformance import Cause, build_case, case_ids, pooled_rounding, run_case, with_pooled_bias
from tests.conformance import faulty, subtle
from tests.conformance.legitimate import LEGITIMATE, REQUANTIZATIONS

FAULTS = faulty.FAULTS | subtle.FAULTS
cached_case = lru_cache(1000)(build_case)


def is_caught(backend, level):
    """Whether a wrong result is found. An error in the faulty kernel itself does not count."""
    results = []
    for id in case_ids(level, backend.patterns):
        result = run_case(cached_case(id), backend)
        if result.cause not in (None, Cause.RUN, Cause.COMPILE):
            return True
        results.append(result)
    return any(result.cause is Cause.BIAS for result in with_pooled_bias(results))


@pytest.mark.slow
def test_catch_rates():
    assert len(FAULTS) >= 60
    past_quick = [name for name, backend in FAULTS.items() if not is_caught(backend, "quick")]
    past_standard = [name for name in past_quick if not is_caught(FAULTS[name], "standard")]
    print(f"of {len(FAULTS)} faults, quick misses {past_quick}, and standard misses {past_standard}")
    assert len(past_quick) <= 0.1 * len(FAULTS)
    assert len(past_standard) <= 0.02 * len(FAULTS)


def test_quick_catches_a_sample_of_the_faults():
    names = [name for name, backend in faulty.FAULTS.items() if "Convolution" not in backend.patterns[0]][::4]
    assert len(names) >= 15
    assert [name for name in names if not is_caught(FAULTS[name], "quick")] == []


def false_alarms(backend, ids):
    uses, results = backend.uses, [run_case(build_case(id), backend) for id in ids]
    assert backend.uses > uses
    return [(result.id, result.message) for result in with_pooled_bias(results) if result.outcome != "passed"]


@pytest.mark.parametrize("name", [name for name in LEGITIMATE if "Winograd" not in name])
def test_a_sample_gives_no_false_alarm(name):
    backend = LEGITIMATE[name]
    dtype = "float16" if "float16" in name else "qasymm_s8" if "round" in name or "even" in name else "float32"
    dtype = "qasymm_u8" if name.startswith(("dequantise", "quantise")) else dtype
    ids = [id for id in case_ids("quick", backend.patterns) if f"/{dtype}/" in id and "NCHW" not in id]
    assert false_alarms(backend, ids[:: max(len(ids) // 12, 1)]) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", LEGITIMATE)
def test_no_false_alarm(name):
    backend = LEGITIMATE[name]
    ids = list(case_ids("quick", backend.patterns))
    step = 1 if os.environ.get("NNWORKLOADS_EVERY_CASE") == "1" else len(ids) // 700 + 1
    ids = (id for id in ids[::step] if backend.may_differ_on(build_case(id)))
    assert false_alarms(backend, ids) == []


def test_winograd_is_allowed_its_error_beside_padding():
    assert false_alarms(LEGITIMATE["Winograd's F(2x2, 3x3)"], ["Convolution2d/NHWC/float32/289"]) == []


@pytest.mark.parametrize("scheme", [name for name in REQUANTIZATIONS if "NEON" not in name])
def test_the_rounding_scheme_is_named(scheme):
    ids = itertools.islice(case_ids("quick", ["ElementwiseBinary/mul/qasymm_s8"]), 52)
    (evidence,) = pooled_rounding(run_case(cached_case(id), LEGITIMATE[f"mul with {scheme}"]) for id in ids).values()
    assert evidence.scheme == scheme


def test_a_bias_too_small_for_one_case_fails_in_the_pool():
    backend = FAULTS["add is a step high in one lane"]
    results = [run_case(cached_case(id), backend) for id in case_ids("quick", ["ElementwiseBinary/add/qasymm_s8"])]
    passed = [result for result in results if result.outcome == "passed"]
    (failure,) = [result for result in with_pooled_bias(passed) if result.outcome == "failed"]
    assert failure.cause is Cause.BIAS
    assert "rounded up" in failure.message
