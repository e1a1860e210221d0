"""Every form, in every type that its rule takes: CpuRef against the same form in float64, and LiteRT against CpuRef."""

from contextlib import suppress

import numpy as np
import pytest

import nnworkloads as nw
from tests.numeric.samples import run_optimized
from tests.tflite.raw import assert_same

X = (2, 3, 4, 5)
TYPES = ["float32", "float16", "bfloat16", "qasymm_u8", "qasymm_s8", "qsymm_s8", "qsymm_s16", "qsymm_s4"]
TYPES += ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "bool", "float64", "complex64"]
BINARY, ACTIVATION = nw.ElementwiseBinaryQueueDescriptor, nw.ActivationQueueDescriptor
LRN = {"alpha": 0.1, "beta": 0.6, "k": 2}

FORMS = [
    *((BINARY(operation=name), X, (4, 1)) for name in nw.BinaryOperation),
    *((BINARY(operation=name, fused_activation="relu6"), X, ()) for name in ("sub", "maximum", "floor_mod")),
    *((nw.ElementwiseUnaryQueueDescriptor(operation=name), X) for name in nw.UnaryOperation),
    *((nw.ComparisonQueueDescriptor(operation=name), X, (5,)) for name in nw.ComparisonOperation),
    *((nw.LogicalBinaryQueueDescriptor(operation=name), X, (5,)) for name in nw.LogicalBinaryOperation),
    (nw.PreluQueueDescriptor(), X, (5,)),
    (nw.PreluQueueDescriptor(), (4, 1), X),
    *((ACTIVATION(function=name), X) for name in nw.ActivationFunction),
    *((ACTIVATION(function=name, a=1.5, b=-2), X) for name in nw.ActivationFunction if any(name.defaults)),
    (ACTIVATION(function="bounded_relu", a=1, b=0), X),
    (ACTIVATION(function="bounded_relu", a=1, b=3), X),
    (ACTIVATION(function="bounded_relu", a=np.inf, b=-np.inf), X),
    (ACTIVATION(function="celu", a=-2), X),
    *(
        (kind(axis=axis, beta=beta), X)
        for kind in (nw.SoftmaxQueueDescriptor, nw.LogSoftmaxQueueDescriptor)
        for axis, beta in ((-1, 1), (1, 0.5), (0, -2), (2, 0))
    ),
    *(
        (nw.ReduceQueueDescriptor(reduce_operation=name, v_axis=axes, keep_dims=keep), shape)
        for name in nw.ReduceOperation
        for axes, keep, shape in (((0,), True, X), ((-1, 0), False, (2, 3, 1)), ((), False, (2, 1)))
    ),
    *(
        (
            nw.ArgMinMaxQueueDescriptor(
                function=name, axis=1, keep_dims=flag, select_last_index=flag, output_type=kind
            ),
            X,
        )
        for name, flag, kind in (("min", False, "int32"), ("max", True, "int64"), ("min", True, "int32"))
    ),
    (nw.CumSumQueueDescriptor(axis=-3, exclusive=True, reverse=True), X),
    (nw.TopKQueueDescriptor(k=2, axis=1, largest=False, output_type="int64"), X),
    (nw.TopKQueueDescriptor(k=3, axis=-2), X),
    (nw.FakeQuantizationQueueDescriptor(min=-1, max=2.1), X),
    (nw.BatchNormalizationQueueDescriptor(eps=6), X, *[(5,)] * 4),
    (nw.BatchNormalizationQueueDescriptor(eps=6, data_layout="NCHW"), X, *[(3,)] * 4),
    (nw.InstanceNormalizationQueueDescriptor(gamma=2, beta=-1), X),
    (nw.InstanceNormalizationQueueDescriptor(data_layout="NCHW", eps=0.1), (2, 3, 9), (3,), (3,)),
    (nw.LayerNormalizationQueueDescriptor(), X, (5,), (5,)),
    (nw.LayerNormalizationQueueDescriptor(axis=2, rms=True), X, (4, 5)),
    (nw.L2NormalizationQueueDescriptor(data_layout="NCHW"), X),
    (nw.L2NormalizationQueueDescriptor(eps=9), X),
    (nw.L2NormalizationQueueDescriptor(), (2, *X)),
    (nw.NormalizationQueueDescriptor(norm_size=3, data_layout="NCHW", **LRN), X),
    (nw.NormalizationQueueDescriptor(norm_size=4, lopsided=True, **LRN), (2, 3, 9)),
    (nw.NormalizationQueueDescriptor(norm_size=3, norm_channel_type="within", **LRN), X),
    (nw.NormalizationQueueDescriptor(norm_channel_type="within", norm_method_type="local_contrast", **LRN), X),
]
# The part of a range in which these are defined and gentle, so that a step in an operand is not amplified.
DOMAINS = {"acosh": (1.1, 4), "power": (0.5, 2), "tan": (-1, 1), "exp": (-4, 1), "prod": (-2, 2)}
DOMAINS |= dict.fromkeys(("asin", "acos", "atanh"), (-0.8, 0.8))
DOMAINS |= dict.fromkeys(("log", "sqrt", "rsqrt", "reciprocal", "div", "floor_div"), (1, 4))
DOMAINS |= dict.fromkeys(("floor_mod", "truncate_mod"), (1, 4))
# What TFLite has no means for.
UNWRITABLE = {"bitwise_and", "bitwise_or", "left_shift"}


def function_of(op):
    return next(
        (op.parameters[key] for key in ("operation", "function", "reduce_operation") if key in op.parameters), ""
    )


def form_id(form):
    return repr(form[0]).replace("QueueDescriptor", "")


def spanning(shape, dtype, low, high):
    """A quantisation that is no power of two, and covers the range and zero."""
    if dtype not in nw.QUANTIZED:
        return nw.TensorInfo(shape, dtype)
    least, greatest = dtype.range
    return nw.TensorInfo(
        shape,
        dtype,
        scale=1.1 * max(-low, high, 0.3) / (greatest - least) * 2,
        zero_point=(least + greatest + 1) // 2 + 3 * dtype.startswith("qasymm"),
    )


def operand(rng, shape, dtype, low, high):
    info, reals = spanning(shape, dtype, low, high * rng.uniform(1.05, 1.2)), rng.uniform(low, high, shape)
    if dtype in nw.QUANTIZED:
        reals = np.ceil(reals / info.scale) + info.zero_point
    elif dtype in nw.INTEGERS:
        reals = np.clip(np.rint(reals), *dtype.range)
    return info, np.asarray(reals > 0 if dtype == "bool" else reals).astype(dtype.numpy)


def real(array, info):
    return np.asarray((array.astype(np.float64) - info.zero_point) * info.scale)


def assert_close(actual, expected, info, steps):
    if info.dtype in nw.QUANTIZED:
        np.testing.assert_allclose(real(actual, info), expected, atol=(steps + 1e-2) * info.scale)
    else:
        bound = {"float32": 2e-6, "float16": 2e-3, "bfloat16": 1e-2}.get(info.dtype, 0)
        np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=bound, atol=bound)


def run(op, ports, arrays, outputs=()):
    return nw.dispatch(op, arrays, ["CpuRef"], info=nw.WorkloadInfo(ports, outputs))


@pytest.mark.parametrize("form", FORMS, ids=form_id)
def test_form(rng, form):
    op, *shapes = form
    name, tried = function_of(op), 0
    for dtype in map(nw.DataType, TYPES):
        infos, arrays = zip(*(operand(rng, shape, dtype, *DOMAINS.get(name, (-4, 4))) for shape in shapes))
        try:
            outputs = op.infer(infos)
        except nw.ValidationError:
            continue
        tried += 1
        exact = None
        if dtype in nw.FLOATS | nw.QUANTIZED:
            exact = nw.dispatch(op, list(map(real, arrays, infos)), ["CpuRef"])
            if outputs[0].dtype in nw.QUANTIZED and op.name != "TopK":
                outputs = [spanning(outputs[0].shape, dtype, exact[0].min(), exact[0].max())]
        results = run(op, infos, arrays, outputs)
        for result, info in zip(results, outputs, strict=True):
            assert (result.shape, result.dtype) == (info.shape, info.dtype.numpy), dtype
        is_continuous = name not in ("floor_div", "floor_mod", "truncate_mod", *nw.ComparisonOperation)
        if exact is not None and (is_continuous or dtype not in nw.QUANTIZED):
            # At 16 bits TFLite joins 513 points with straight lines, which cut corners by this much.
            is_table = dtype == "qsymm_s16" and name in ("exp", "log", "rsqrt", "gelu", "gelu_tanh")
            for result, expected, info in zip(results, exact, outputs):
                assert_close(result, expected, info, 12 if is_table else 1 + (name == "prod"))
        try:
            written = nw.to_tflite(nw.workload_graph(op, nw.WorkloadInfo(infos, outputs)))
        except nw.UnsupportedError:
            assert name in UNWRITABLE | {"right_shift"} or dtype not in [*TYPES[:7], "int8", "int16", "int32"], dtype
            continue
        if dtype != "bfloat16":  # LiteRT's Python binding cannot feed it.
            for theirs, ours, info in zip(run_optimized(written, arrays), results, outputs, strict=True):
                assert (theirs.shape, theirs.dtype) == (ours.shape, ours.dtype), dtype
                if dtype == "complex64":
                    np.testing.assert_allclose(theirs, ours, rtol=1e-6)
                else:
                    assert_close(theirs, real(ours, info), info, 1)
    assert tried


def first_valid_type(op, shapes):
    for dtype in map(nw.DataType, ["float32", "int32", "bool", "complex64"]):
        with suppress(nw.ValidationError):
            op.infer([nw.TensorInfo(shape, dtype) for shape in shapes])
            return dtype
    raise AssertionError(f"{op} takes none of them")


@pytest.mark.parametrize("form", [form for form in FORMS if function_of(form[0]) not in UNWRITABLE], ids=form_id)
def test_a_dynamic_batch_is_written(form):
    op, *shapes = form
    rng, dtype = np.random.default_rng(0), first_valid_type(op, shapes)
    arrays = [operand(rng, shape, dtype, *DOMAINS.get(function_of(op), (-4, 4)))[1] for shape in shapes]
    first = max(arrays, key=np.ndim)
    infos = [nw.TensorInfo(("n", *a.shape[1:]), dtype) if a is first else nw.TensorInfo.constant(a) for a in arrays]
    if function_of(op) == "right_shift":  # Only counts that are known to be in range mean the same in TFLite.
        infos[1] = nw.TensorInfo.constant(np.abs(arrays[1]))
    graph = nw.workload_graph(op, nw.WorkloadInfo(infos))
    written = nw.to_tflite(graph)
    expected = nw.compile(graph, ["CpuRef"]).run([first]).values()
    assert_same(run_optimized(written, [first]), expected)
    assert_same(nw.compile(nw.load(written), ["CpuRef"]).run([first]).values(), expected)


@pytest.mark.parametrize("form", FORMS, ids=form_id)
def test_scalars_and_empty_tensors(form):
    op, *shapes = form
    variants = [[()] * len(shapes)]
    variants += [[tuple(0 if size == gone else size for size in shape) for shape in shapes] for gone in (2, 5)]
    rng, tried = np.random.default_rng(0), 0
    for dtype in [first_valid_type(op, shapes), nw.DataType.QASYMM_S8, nw.DataType.FLOAT64]:
        for variant in variants:
            infos, arrays = zip(*(operand(rng, shape, dtype, 1, 2) for shape in variant))
            with suppress(nw.ValidationError):
                outputs = op.infer(infos)
                results = run(op, infos, arrays)
                assert [(r.shape, r.dtype) for r in results] == [(o.shape, o.dtype.numpy) for o in outputs]
                tried += 1
    assert tried
