import pickle
import subprocess
import sys
from types import MappingProxyType

import numpy as np
import pytest

import nnworkloads as nw
from tests.core.graphs import chain, floats, ramp

CROP = nw.SliceQueueDescriptor(begin=(0, 1), size=(2, 2))


def codes(report):
    return [str(finding.code) for finding in report.findings]


def test_a_valid_workload_validates_infers_and_runs():
    info = nw.WorkloadInfo(inputs=[floats(2, 3)], outputs=[floats(2, 2)])
    CROP.Validate(info)
    assert (CROP.check(info).verdict, CROP.infer(info.inputs)) == ("valid", (floats(2, 2),))
    (y,) = nw.dispatch(CROP, [ramp(2, 3)], backends=["CpuAcc", "CpuRef"])
    assert y.tolist() == [[1, 2], [4, 5]]


def test_independent_faults_are_reported_together():
    report = CROP.check(nw.WorkloadInfo([floats(1, 2)], [nw.TensorInfo((2, 3), "int32")]))
    assert codes(report) == ["out-of-bounds", "out-of-bounds", "output-shape", "type-mismatch"]
    assert (report.findings[0].expected, report.findings[0].actual, report.findings[0].tensor) == (1, 2, "x")


@pytest.mark.parametrize(
    ("inputs", "outputs", "code"),
    [(0, 1, "input-count"), (2, 1, "input-count"), (1, 0, "output-count"), (1, 2, "output-count")],
)
def test_ports_are_counted(inputs, outputs, code):
    assert codes(CROP.check(nw.WorkloadInfo([floats(2, 3)] * inputs, [floats(2, 2)] * outputs))) == [code]


def test_a_limit_fails_validate_but_is_no_error():
    op, tensor = nw.SliceQueueDescriptor(begin=(0,) * 5, size=(1,) * 5), floats(1, 1, 1, 1, 1)
    info = nw.WorkloadInfo([tensor], [tensor])
    with pytest.raises(nw.InvalidArgumentError, match="at most 4"):
        op.validate(info)
    op.validate(info, limits=False)
    assert (op.check(info).verdict, op.check(info).findings[0].severity) == ("valid", "limit")


@pytest.mark.parametrize(
    ("quantization", "code"),
    [
        ({"scale": 0.0}, "scale"),
        ({"scale": -1.0}, "scale"),
        ({"scale": float("nan")}, "scale"),
        ({"scale": 1e40}, "scale"),
        ({"scale": 1e-50}, "scale"),
        ({"scale": [1.0, float("nan"), 1.0], "axis": 1}, "scale"),
        ({"scale": 1.0, "zero_point": 128}, "zero-point"),
        ({"scale": [1.0, 2.0], "axis": 1}, "per-axis"),
        ({"scale": [1.0, 2.0], "axis": 2}, "per-axis"),
        ({"scale": [1.0, 2.0]}, "per-axis"),
        ({"scale": [1.0, 2.0], "zero_point": [0, 0, 0], "axis": 0}, "per-axis"),
    ],
)
def test_quantisation_is_checked_on_every_port(quantization, code):
    tensor = nw.TensorInfo((2, 3), "int8", **quantization)
    report = CROP.check(nw.WorkloadInfo([tensor], [nw.TensorInfo((2, 2), "int8", scale=1.0)]))
    assert [str(error.code) for error in report.errors] == [code]


def test_an_integer_output_cannot_be_declared_with_scales_per_axis():
    declared = nw.TensorInfo((2, 2), "int32", scale=[1.0, 2.0], axis=0)
    assert codes(CROP.check(nw.WorkloadInfo([nw.TensorInfo((2, 3), "int32")], [declared]))) == ["per-axis"]


def test_the_three_verdicts():
    op = nw.SliceQueueDescriptor(begin=(16,), size=(64,))

    def check(dim):
        return op.check(nw.WorkloadInfo([floats(dim)], [floats(64)]))

    assert check(nw.Dim("seq", min=80)).verdict == "valid"
    conditional, invalid = check("seq"), check(nw.Dim("seq", min=1, max=512))
    assert (conditional.verdict, list(map(str, conditional.conditions))) == ("conditional", ["seq >= 80"])
    assert [conditional.holds_for({"seq": size}) for size in (79, 80)] == [False, True]
    assert conditional.holds_for({"x[0]": 80})
    assert invalid.verdict == "invalid"
    assert invalid.errors[0].sizes["seq"] < 80
    assert [invalid.holds_for({"seq": size}) for size in (79, 80, 513)] == [False, True, False]
    with pytest.raises(nw.InvalidArgumentError, match="did you mean 'seq'"):
        conditional.holds_for({"sec": 80})
    with pytest.raises(nw.InvalidArgumentError, match="depend on seq"):
        conditional.holds_for({})


def test_one_description_on_two_ports_is_not_one_size():
    tensor = floats(None, 2)
    assert tensor == floats(None, 2)
    report = nw.ConcatQueueDescriptor(axis=1).check(nw.WorkloadInfo([tensor, tensor], [floats(None, 4)]))
    assert report.verdict == "conditional"


def test_one_name_has_all_of_its_bounds():
    op = nw.ConcatQueueDescriptor(axis=0)
    (out,) = op.infer([floats("n"), floats(nw.Dim("n", min=2, max=8))])
    assert (out.shape[0].min, out.shape[0].max) == (4, 16)


def test_an_unknown_rank_is_never_a_pass():
    report = CROP.check(nw.WorkloadInfo([nw.TensorInfo(None, "float32")], [floats(2, 2)]))
    assert (report.verdict, codes(report)) == ("invalid", ["unknown-rank"])


def test_parameters_are_normalised_and_descriptors_are_values():
    op = nw.SliceQueueDescriptor(begin=np.array([0, 1]), size=[2, np.int32(2)])
    assert (op, hash(op), pickle.loads(pickle.dumps(op))) == (CROP, hash(CROP), CROP)
    assert repr(op) == "SliceQueueDescriptor(begin=(0, 1), size=(2, 2))"
    assert nw.ActivationQueueDescriptor(function="BoundedReLu") == nw.ActivationQueueDescriptor(function="bounded_relu")


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: nw.SliceQueueDescriptor(begin=(0.5,), size=(1,)),
        lambda: nw.SliceQueueDescriptor(begin=0, size=(1,)),
        lambda: nw.ActivationQueueDescriptor(function="rellu"),
        lambda: nw.TensorInfo((-1, 3), "float32"),
        lambda: nw.TensorInfo((1.5,), "float32"),
        lambda: nw.TensorInfo(3, "float32"),
        lambda: nw.TensorInfo((3,), "flaot32"),
        lambda: nw.TensorInfo((3,), "int8", zero_point=3),
        lambda: nw.TensorInfo((3,), "int8", scale=1.0, zero_point=0.5),
        lambda: nw.WorkloadInfo(inputs=floats(3)),
        lambda: CROP.infer([(2, 3)]),
        lambda: nw.dispatch(CROP, ramp(2, 3)),
        lambda: nw.dispatch(CROP, [ramp(2, 2)]),
        lambda: nw.dispatch(CROP, [[[1], [2, 3]]]),
        lambda: nw.dispatch(nw.SliceQueueDescriptor, [ramp(2, 3)]),
        lambda: nw.dispatch(CROP, [ramp(2, 3)], backends=5),
        lambda: nw.dispatch(CROP, [ramp(2, 3)], backends=[["CpuRef"]]),
        lambda: nw.dispatch(CROP, [ramp(2, 3)], info=[floats(2, 3)]),
        lambda: CROP.check([floats(2, 3)]),
        lambda: nw.TensorInfo((3,), "QAsymmU8", 0.5),
        lambda: nw.StandInQueueDescriptor(operator=5),
        lambda: nw.check(chain("n")).holds_for({"n": "3"}),
        lambda: nw.compile(chain(2), pin=["a"]),
        lambda: nw.compile(chain(2), pin={0: "CpuRef"}),
        lambda: nw.GraphBuilder().input("x", (2, 3)),
        lambda: nw.GraphBuilder().inputs({"x": floats("n")}, dims={"n": range(1, 3)}),
        lambda: nw.GraphBuilder().inputs({"x": floats("n")}, dims=[("n", 1)]),
        lambda: nw.GraphBuilder().constant([[1], [2, 3]]),
        lambda: nw.GraphBuilder().add("Add"),
        lambda: nw.GraphBuilder().build(None),
    ],
)
def test_mistakes_raise_our_error(mistake):
    with pytest.raises(nw.InvalidArgumentError):
        mistake()


@pytest.mark.parametrize(
    ("values", "keywords", "message"),
    [
        ((), {"begin": (0,), "sizes": (1,)}, "no parameter 'sizes'; did you mean 'size'"),
        ((), {"begin": (0,)}, "needs size"),
        (((0,), (1,)), {}, "by keyword: begin, size"),
    ],
)
def test_a_wrong_parameter_is_named(values, keywords, message):
    with pytest.raises(nw.InvalidArgumentError, match=message):
        nw.SliceQueueDescriptor(*values, **keywords)


def test_members_go_by_arm_nns_names():
    assert (nw.DataType.QAsymmU8, nw.DataType.Signed32) == (nw.DataType.QASYMM_U8, nw.DataType.INT32)
    assert nw.ActivationFunction.BoundedReLu is nw.ActivationFunction.BOUNDED_RELU
    assert not hasattr(nw.DataType, "Float8")


def test_a_shape_equals_what_it_was_written_as():
    seq = nw.Dim("seq", min=1, max=512)
    (out,) = nw.ConcatQueueDescriptor(axis=1).infer([floats("batch", seq, None)] * 2)
    assert out.shape == ("batch", 2 * seq, None)
    assert hash(out.shape) == hash(("batch", 2 * seq, None))
    assert out.shape[0] not in ("seq", None)
    assert nw.check(chain(seq)).holds_for({seq: 3})


def test_an_unnamed_output_dim_is_held_to_its_bounds():
    def verdict(low, high):
        return CROP.check(nw.WorkloadInfo([floats(2, 3)], [floats(nw.Dim(min=low, max=high), 2)])).verdict

    assert [verdict(1, 1), verdict(2, 5), verdict(3, None)] == ["invalid", "valid", "invalid"]


def test_holds_for_compares_an_axis_with_its_expression():
    report = nw.check(chain(2 * nw.Dim("n")))
    assert [report.holds_for({"n": 2, "x[0]": size}) for size in (3, 4)] == [False, True]


def test_an_odp_shape_counts_its_dims():
    assert nw.ShapeInfo(nw.ShapeType.STATIC, dim=[2, 3]).shape == (2, 3)


def test_dispatch_gives_an_engine_its_weights_as_constants():
    op, x = nw.Convolution2dQueueDescriptor(dilation_x=2, dilation_y=2), ramp(1, 5, 5, 1)
    for tap, expected in ((8, 24), (1, 2)):
        weights = (ramp(1, 3, 3, 1) == tap).astype(np.float32)
        assert nw.dispatch(op, [x, weights], ["CpuAcc"])[0].item() == expected


def test_dispatch_takes_a_shape_from_an_array():
    for shape in ((2, 3), (3, 1)):
        (y,) = nw.dispatch(nw.FillQueueDescriptor(value=2), [np.array(shape, np.int32)])
        assert y.tolist() == np.full(shape, 2).tolist()


def test_a_vendors_own_operator_validates_and_runs():
    @nw.descriptor
    class Offset(nw.QueueDescriptor):
        amounts: "list[float]"

        def rule(self, need, x):
            need.equal(x.shape[-1], len(self.amounts), nw.Code.SHAPE_MISMATCH, "{actual} channels, not {expected}")
            return x

    class Npu(nw.KernelBackend):
        kernels = MappingProxyType({Offset: lambda layer: lambda x: x + np.float32(layer.descriptor.amounts)})

    op = Offset(amounts=[1, 2])
    assert list(map(str, op.check(nw.WorkloadInfo([floats("c")], [floats("c")])).conditions)) == ["c == 2"]
    assert nw.dispatch(op, [ramp(2)], [Npu()])[0].tolist() == [1, 3]


def test_types_go_by_arm_nns_names_and_numpys():
    assert {nw.DataType(name) for name in ("Signed32", "int32", np.int32, np.dtype(">i4"))} == {nw.DataType.INT32}
    assert nw.TensorInfo((1,), "uint8", scale=0.5).dtype is nw.DataType("QAsymmU8")


def test_dispatch_takes_quantisation_from_an_info():
    operand, result = nw.TensorInfo((2,), "int8", scale=0.5), nw.TensorInfo((2,), "int8", scale=1.0, zero_point=1)
    x = np.array([2, 4], np.int8)
    (y,) = nw.dispatch(nw.AdditionQueueDescriptor(), [x, x], info=nw.WorkloadInfo([operand] * 2, [result]))
    assert y.tolist() == [3, 5]


def test_validating_loads_no_engine_and_no_format():
    program = """
import sys, nnworkloads as nw
nw.SliceQueueDescriptor(begin=(0,), size=(1,)).infer([nw.TensorInfo(("n",), "float32")])
heavy = {"ai_edge_litert", "pyarmnn", "tflite", "flatbuffers", "onnx", "nnworkloads_cpuref", "click", "PIL"}
print(sorted(heavy & sys.modules.keys()), [m for m in sys.modules if ".tflite" in m or ".onnx." in m])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[] []"
