import hashlib
import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import nnworkloads as nw
from nnworkloads.conformance import build_case, case_ids, expected_outputs, extra_ids, run_case, with_pooled_bias
from nnworkloads.conformance.cases import all_series
from nnworkloads_cpuref import NumpyBackend

CHECKOUT = Path(__file__).parents[2]


def digest(step):
    """Of all that is drawn for a sample of the cases."""
    total = hashlib.sha256()
    for id in list(case_ids("quick"))[::step]:
        case = build_case(id, seed=3)
        tensors = [tensor for layer in case.graph.layers for tensor in (*layer.inputs, *layer.outputs)]
        total.update(repr([case.describe(), *(tensor.info for tensor in tensors)]).encode())
        for array in (*itertools.chain(*case.runs), *(t.info.value for t in tensors if t.info.value is not None)):
            total.update(array.tobytes())
    return total.hexdigest()


def digest_command(step):
    imports = f"import sys; sys.path.insert(0, {str(CHECKOUT)!r}); from {__name__} import digest"
    return "-c", f"{imports}; print(digest({step}))"


def test_every_kernel_has_cases():
    covered = {series.operator for series in all_series().values()}
    assert {kind.name for kind in NumpyBackend.kernels} - covered <= {"StandIn"}


def test_levels_extend_each_other():
    quick, standard = list(case_ids("quick")), list(case_ids("standard"))
    assert len(set(standard)) == len(standard) >= 20_000
    assert standard[: len(quick)] == quick
    assert list(itertools.islice(case_ids("deep"), len(standard) + 1))[:-1] == standard


def test_patterns():
    assert {id.split("/")[0] for id in case_ids("quick", ["softmax"])} == {"Softmax"}
    assert {id.split("/")[1] for id in case_ids("quick", ["Conv*/NHWC"])} == {"NHWC"}
    assert list(case_ids("deep", ["Slice/plain/float32/9999"])) == ["Slice/plain/float32/9999"]
    with pytest.raises(nw.InvalidArgumentError, match="did you mean 'Softmax'"):
        case_ids("quick", ["Softmux"])
    with pytest.raises(nw.InvalidArgumentError, match="a case id is"):
        build_case("Softmax")


def test_a_narrow_backend_gets_more_cases_and_a_broad_one_none():
    supported = list(case_ids("quick", ["Slice/plain/qasymm_u8"]))
    extra = extra_ids("quick", supported)
    assert len(extra) >= 20 * len(supported)
    assert all(id.startswith("Slice/plain/qasymm_u8/") and id not in supported for id in extra)
    assert extra_ids("quick", list(case_ids("quick"))) == []


def test_the_seed_changes_the_data():
    first, second = (build_case("Softmax/plain/float32/1", seed).runs[1][0] for seed in (0, 1))
    assert first.tobytes() != second.tobytes()


def test_cases_are_the_same_in_another_process():
    other = subprocess.run([sys.executable, *digest_command(101)], capture_output=True, text=True, check=True)
    assert other.stdout.strip() == digest(101)


@pytest.mark.slow
def test_cases_are_the_same_on_arm(board):
    assert board("python", *digest_command(29)).stdout.strip() == digest(29)


def assert_reference_passes(ids):
    results = []
    for id in ids:
        case = build_case(id)
        assert nw.check(case.graph).verdict == "valid", id
        results.append(run_case(case, "CpuRef.numpy"))
    assert [result for result in with_pooled_bias(results) if result.outcome != "passed"] == []


def test_a_long_product_gets_a_finite_scale():
    assert_reference_passes(["Reduce/prod/qasymm_s8/44"])


def test_the_reference_passes_a_case_of_each_variant():
    variants = itertools.groupby(all_series(), lambda name: name.rpartition("/")[0])
    groups = [list(names) for _, names in variants]
    assert_reference_passes(f"{names[index % len(names)]}/0" for index, names in enumerate(groups))


@pytest.mark.slow
def test_the_reference_passes_quick():
    assert_reference_passes(case_ids("quick"))


@pytest.mark.parametrize("series", ["Convolution2d/NHWC-per_axis/qasymm_s8", "ElementwiseBinary/mul/qasymm_u8"])
def test_quantised_results_spread_over_many_steps(series):
    runs = [expected_outputs(build_case(f"{series}/{number}")) for number in range(39)]
    results = [np.concatenate([run[0].reference.ravel() for run in case]) for case in runs]
    assert np.median([len(np.unique(result)) for result in results if result.size >= 200]) >= 50
