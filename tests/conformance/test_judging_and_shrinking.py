import json
from pathlib import Path

import numpy as np
import pytest

import nnworkloads as nw
from nnworkloads.conformance import Cause, Result, build_case, case_ids, judge, run_case, shrink
from nnworkloads.conformance.tolerances import tolerance_table
from nnworkloads_cpuref import NumpyBackend
from tests.conformance.faulty import FAULTS

F32 = np.float32


def layer_of(op, *inputs, output=None):
    return nw.workload_graph(op, nw.WorkloadInfo(inputs, [output] if output else [])).layers[0]


def test_the_manual_has_the_table():
    assert tolerance_table() in (Path(__file__).parents[2] / "docs" / "tolerances.md").read_text(encoding="utf-8")


def test_type_comes_before_shape_and_shape_before_values():
    layer, x = layer_of(nw.AbsQueueDescriptor(), nw.TensorInfo((2,), "float32")), F32([1, -2])
    outputs = [[], [np.zeros(3)], [np.zeros(3, F32)], [x], [F32([1, "nan"])], [F32([1, 2])]]
    causes = [Cause.OUTPUT_COUNT, Cause.TYPE, Cause.SHAPE, Cause.VALUES, Cause.NOT_FINITE, None]
    assert [judge(layer, [x], actual).cause for actual in outputs] == causes
    with pytest.raises(nw.InvalidArgumentError, match="does not fit"):
        judge(layer, [x[:1]], [x])


def test_a_sum_may_be_one_ulp_off_but_not_two():
    layer = layer_of(nw.AdditionQueueDescriptor(), *[nw.TensorInfo((1,), "float32")] * 2)
    verdicts = [judge(layer, [F32([1]), F32([0.5])], [F32([1.5 + ulps * 2**-23])]).passed for ulps in (0, 1, 2)]
    assert verdicts == [True, True, False]


def test_quantised_results_may_be_a_step_off_unless_they_saturate():
    output = nw.TensorInfo((2,), "int8", scale=1)
    layer, x = layer_of(nw.QuantizeQueueDescriptor(), nw.TensorInfo((2,), "float32"), output=output), F32([5.2, -300])
    results = ([5, -128], [6, -128], [4, -128], [7, -128], [5, -127])
    assert [judge(layer, [x], [np.int8(result)]).passed for result in results] == [True, True, True, False, False]


def test_truncation_is_a_bias_and_is_named():
    x, output = np.linspace(-90, 90, 500, dtype=F32), nw.TensorInfo((500,), "int8", scale=1)
    layer = layer_of(nw.QuantizeQueueDescriptor(), nw.TensorInfo(x.shape, "float32"), output=output)
    judgement = judge(layer, [x], [x.astype(np.int8)])
    assert (judgement.cause, judgement.rounding.scheme) == (Cause.BIAS, "truncation")


def test_a_chain_without_a_bound_is_refused():
    builder = nw.GraphBuilder()
    y = builder.add(nw.SoftmaxQueueDescriptor(), builder.input("x", nw.TensorInfo((3,), "float32")))
    with pytest.raises(nw.UnsupportedError, match="ArgMinMax"):
        judge(builder.build(builder.add(nw.ArgMinMaxQueueDescriptor(), y)), [F32([1, 2, 3])], [np.int32(0)])


class Declining(nw.Backend):
    def declines(self, layer):
        return ["no"]


class FailingToCompile(NumpyBackend):
    def compile(self, graph, options):
        raise RuntimeError("out of registers")


class ReusingItsOutput(NumpyBackend):
    def compile(self, graph, options):
        run, buffer = super().compile(graph, options), np.empty(graph.outputs[0].info.shape, F32)
        return lambda x: [np.positive(run(x)[0], out=buffer)]


class CachingByAddress(NumpyBackend):
    def compile(self, graph, options):
        run, seen = super().compile(graph, options), {}
        return lambda x: [seen.setdefault(x.ctypes.data, run(x))[0].copy()]


class ClearingItsInput(NumpyBackend):
    def compile(self, graph, options):
        run = super().compile(graph, options)
        return lambda x: (run(x), x.fill(0))[0]


@pytest.mark.parametrize(
    ("backend", "outcome", "cause"),
    [
        (Declining, "unsupported", None),
        (FailingToCompile, "failed", Cause.COMPILE),
        (ReusingItsOutput, "failed", Cause.OUTPUT_OVERWRITTEN),
        (CachingByAddress, "failed", Cause.STALE_STATE),
        (ClearingItsInput, "failed", Cause.INPUT_CHANGED),
    ],
)
def test_a_breach_of_the_protocol_has_its_own_cause(backend, outcome, cause):
    result = run_case(build_case("BatchToSpaceNd/NHWC/float32/0"), backend())
    assert (result.outcome, result.cause) == (outcome, cause)


def test_a_result_survives_json():
    result = run_case(build_case("Convolution2d/NHWC/qasymm_s8/0"), FAULTS["conv truncates"])
    assert result.rounding.count
    assert Result.from_dict(json.loads(json.dumps(result.as_dict()))) == result


@pytest.mark.parametrize(
    ("fault", "series", "most"),
    [
        ("add leaves the vector tail", "ElementwiseBinary/add/float32", 1),
        ("conv ignores dilation", "Convolution2d/NHWC/float32", 4),
        ("argmax counts in a byte", "ArgMinMax/max/float32", 600),
    ],
)
def test_shrinking(fault, series, most):
    def fails(case):
        return run_case(case, FAULTS[fault]).cause is Cause.VALUES

    large = (
        case for case in map(build_case, case_ids("standard", [series])) if case.info.inputs[0].size > 4 * most + 99
    )
    small = shrink(next(filter(fails, large)), fails)
    assert small.info.inputs[0].size <= most
    assert len(small.runs) == 1
    assert sum(np.count_nonzero(array) for array in small.runs[0]) <= 4
    assert fails(build_case(small.id, small.seed, json.loads(json.dumps(small.edits))))
