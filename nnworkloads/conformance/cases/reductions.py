"""Operators that combine the elements along axes: reductions, rankings, softmax and normalisations."""

import math
from typing import Any

import nnworkloads as nw
from nnworkloads.conformance.cases.data import FINITE, INFINITIES, MODEST, NOT_FINITE, Values
from nnworkloads.conformance.cases.moving import some_axes
from nnworkloads.conformance.cases.series import generator
from nnworkloads.conformance.cases.sketch import Sketch, shape_of
from nnworkloads.conformance.cases.windows import LAYOUTS, arranged, batch_size, channel_count
from nnworkloads.descriptors.numeric import REALS
from nnworkloads.shapes.dtypes import NUMBERS, DataType, types

_SUMMED = Values(specials=NOT_FINITE, share_of_bits=0.4)
_ORDERED = Values(specials=INFINITIES)


def _image(draw: Sketch, layout: str, least: int = 1) -> list[int]:
    batch, sizes = batch_size(draw), [draw.size("height", 9, least), draw.size("width", 17, least)]
    return arranged(layout, batch, sizes, channel_count(draw, "channels", draw.budget() // (batch * math.prod(sizes))))


def _summable(draw: Sketch, shape: list[int], terms: int) -> nw.Tensor:
    """A tensor of which that many elements can be summed without overflow."""
    if draw.dtype in nw.INTEGERS:
        low, high = draw.dtype.range
        most = min(high, 2**45) // max(terms, 1)
        return draw.tensor("x", shape, bounds=(-most if low else 0, most))
    return draw.tensor("x", shape, MODEST if draw.is_quantized or draw.dtype == "float16" else _SUMMED)


def _reduce(draw: Sketch) -> None:
    operation = "mean" if draw.operator == "Mean" else draw.variant
    is_short = (
        operation == "prod" or draw.dtype == "float16" or (draw.dtype in nw.INTEGERS and draw.dtype.range[1] < 2**16)
    )
    if not is_short and draw.flag("over an image", 0.25):
        shape, axes = _image(draw, "NHWC"), (1, 2)
    else:
        shape = draw.shape(1, 5, budget=60 if is_short else 0, empty=operation in ("sum", "any", "all"))
        axes = some_axes(draw, len(shape))  # type: ignore[assignment]
    terms, keep_dims = math.prod(shape[axis] for axis in axes), draw.flag("keep dims")
    op: nw.QueueDescriptor = nw.MeanQueueDescriptor(axis=axes, keep_dims=keep_dims)
    if draw.operator == "Reduce":
        op = nw.ReduceQueueDescriptor(v_axis=axes, keep_dims=keep_dims, reduce_operation=nw.ReduceOperation(operation))
    if operation in ("sum", "mean"):
        x = _summable(draw, shape, terms)
        (draw.either if operation == "mean" and draw.flag("like pooling") else draw.layer)(op, x)
    elif operation == "prod":
        is_plain, is_long = draw.dtype in nw.INTEGERS, terms > 5
        bounds: tuple[float, float] | None = (max(draw.dtype.range[0], -1), 1 if is_long else 2) if is_plain else None
        if is_long and not is_plain and not draw.is_quantized:
            bounds = 1 - 2 / terms, 1 + 2 / terms
        draw.layer(op, draw.tensor("x", shape, Values((1.5, 2), nonzero=True), bounds=bounds))
    else:
        draw.either(op, draw.tensor("x", shape, _ORDERED))


for _operation in nw.ReduceOperation:
    _weight = {"sum": 3, "mean": 4, "max": 1.5, "min": 1}.get(_operation, 0.7)
    generator(nw.ReduceQueueDescriptor, _operation.types, [_operation], weight=_weight)(_reduce)
generator(nw.MeanQueueDescriptor, NUMBERS, weight=0.05)(_reduce)


def _along(draw: Sketch, most_rank: int = 5) -> tuple[list[int], int]:
    """A shape and an axis of it, which is most often the last."""
    shape = draw.shape(1, most_rank)
    return shape, draw.axis(len(shape)) if draw.flag("any axis", 0.45) else draw.spelled(len(shape) - 1, len(shape))


@generator(nw.ArgMinMaxQueueDescriptor, NUMBERS | types("bool"), {"max": 2, "min": 1.2})
def _arg_min_max(draw: Sketch) -> None:
    shape, axis = _along(draw)
    op = nw.ArgMinMaxQueueDescriptor(
        function=nw.ArgMinMaxFunction(draw.variant),
        axis=axis,
        output_type=draw.pick("index type", (DataType.INT32, DataType.INT64), (2, 1)),
        keep_dims=draw.flag("keep dims", 0.15),
        select_last_index=draw.flag("last of equals", 0.15),
    )
    draw.keeping(op, draw.tensor("x", shape, _ORDERED))


@generator(nw.TopKQueueDescriptor, NUMBERS, weight=0.8)
def _top_k(draw: Sketch) -> None:
    shape, axis = _along(draw, 4)
    op = nw.TopKQueueDescriptor(
        k=draw.size("k", shape[axis]),
        axis=axis,
        largest=not draw.flag("smallest", 0.2),
        output_type=draw.pick(
            "index type", (DataType.INT32, DataType.INT64, DataType.INT16), (6, 2, shape[axis] < 2**15)
        ),
    )
    draw.keeping(op, draw.tensor("x", shape, FINITE))


@generator(nw.CumSumQueueDescriptor, NUMBERS, weight=0.7)
def _cumulative_sum(draw: Sketch) -> None:
    shape = draw.shape(1, 4, budget=400 if draw.dtype.numpy.itemsize > 2 else 60)
    axis = draw.axis(len(shape))
    op = nw.CumSumQueueDescriptor(axis=axis, exclusive=draw.flag("exclusive"), reverse=draw.flag("reverse"))
    draw.layer(op, _summable(draw, shape, shape[axis]))


@generator(nw.SoftmaxQueueDescriptor, REALS, weight=4)
@generator(nw.LogSoftmaxQueueDescriptor, REALS, weight=1.5)
def _softmax(draw: Sketch) -> None:
    shape, axis = _along(draw, 4)
    if draw.is_quantized:  # Over many classes, every probability would round to zero.
        shape[axis] = min(shape[axis], draw.pick("most classes", (40, 1001), (3, 1)))
    op = draw.descriptor(axis=axis, beta=draw.pick("beta", (1.0, 2.0, 0.5, 0.1), (7, 1, 1, 0.5)))
    reaches = (4, 8, 16, 2) if draw.is_quantized else (4, 1, 16, 16, 128, 1024)
    x = draw.tensor("x", shape, Values(reaches, (-math.inf,)))  # As an attention mask leaves it.
    outputs = ("usual", "fitted", "wide")
    output = draw.pick(
        "output", outputs, (8, 1, draw.operator == "Softmax" and draw.dtype in ("qasymm_s8", "qasymm_u8"))
    )
    if output == "wide" and draw.is_quantized:
        draw.layer(op, x, dtype=DataType.QSYMM_S16, quantization=nw.Quantization(2.0**-15))
    else:
        (draw.keeping if output == "usual" else draw.layer)(op, x)


def _for_channels(draw: Sketch, name: str, count: int, values: Values = MODEST) -> nw.Tensor:
    return draw.tensor(name, [count], values, constant=not draw.flag(f"run-time {name}", 0.1))


@generator(nw.BatchNormalizationQueueDescriptor, REALS, LAYOUTS)
def _batch_normalization(draw: Sketch) -> None:
    x = draw.tensor("x", _image(draw, draw.variant), MODEST)
    count, spread = shape_of(x)[draw.variant.index("C")], Values((4, 1, 1 / 64), positive=True)
    ports = [
        _for_channels(draw, n, count, spread if n == "variance" else MODEST)
        for n in ("mean", "variance", "beta", "gamma")
    ]
    draw.layer(draw.descriptor(data_layout=draw.variant, eps=draw.pick("eps", (1e-3, 1e-5, 0.1))), x, *ports)


@generator(nw.InstanceNormalizationQueueDescriptor, REALS, LAYOUTS)
def _instance_normalization(draw: Sketch) -> None:
    inputs = [draw.tensor("x", _image(draw, draw.variant, 2), MODEST)]
    parameters = {"gamma": draw.pick("gamma", (1, 2.5)), "beta": draw.pick("beta", (0, -1.5))}
    if draw.flag("for each channel", 0.3):
        count = shape_of(inputs[0])[draw.variant.index("C")]
        inputs += [_for_channels(draw, name, count) for name in ("scale", "bias")]
    draw.layer(
        draw.descriptor(data_layout=draw.variant, eps=draw.pick("eps", (1e-3, 1e-5, 0.1)), **parameters), *inputs
    )


@generator(nw.LayerNormalizationQueueDescriptor, REALS)
def _layer_normalization(draw: Sketch) -> None:
    shape = draw.shape(1, 4, budget=min(draw.budget(), 4000))
    axis = draw.axis(len(shape)) if draw.flag("several axes", 0.3) else -1
    op = nw.LayerNormalizationQueueDescriptor(
        axis=axis, eps=draw.pick("eps", (1e-3, 1e-5, 0.1)), rms=draw.flag("rms", 0.3)
    )
    x, names = draw.tensor("x", shape, MODEST), ("scale", "bias")[: draw.pick("operands", (0, 1, 2), (1, 1, 3))]
    draw.layer(op, x, *(draw.tensor(name, shape[axis:], MODEST, constant=True) for name in names))


@generator(nw.L2NormalizationQueueDescriptor, REALS, LAYOUTS, weight=1.5)
def _l2_normalization(draw: Sketch) -> None:
    shape = _image(draw, draw.variant)[draw.integer("missing axes", 0, 3) * (draw.variant == "NHWC") :]
    op = draw.descriptor(data_layout=draw.variant, eps=draw.pick("eps", (1e-12, 1e-2), (5, 1)))
    x = draw.tensor("x", shape, MODEST if draw.dtype == "float16" else FINITE)
    (draw.layer if draw.flag("own output scale", 0.2) else draw.keeping)(op, x)


@generator(
    nw.NormalizationQueueDescriptor,
    REALS,
    {"across-NHWC": 1, "across-NCHW": 0.3, "within-NHWC": 0.3, "within-NCHW": 0.3},
)
def _local_response(draw: Sketch) -> None:
    kind, layout = draw.variant.split("-")
    parameters: dict[str, Any] = {
        "norm_size": draw.pick("window", (1, 3, 5, 11, 4), (1, 4, 4, 1, 1)),
        "alpha": draw.pick("alpha", (1, 0.25, 1e-2)),
        "beta": draw.pick("beta", (1, 0.5, 0.75, 1.5)),
        "k": draw.pick("k", (1, 2, 0.5)),
        "lopsided": draw.flag("lopsided", 0.1),
        "norm_method_type": draw.pick("method", list(nw.NormalizationAlgorithmMethod), (12, 1)),
    }
    op = nw.NormalizationQueueDescriptor(norm_channel_type=kind, data_layout=layout, **parameters)  # type: ignore[arg-type]
    draw.layer(op, draw.tensor("x", _image(draw, layout), Values((4, 1))))


@generator(nw.Rfft2dQueueDescriptor, types("float32"))
def _fourier_transform(draw: Sketch) -> None:
    length = [draw.pick("height", (1, 2, 4, 8, 3)), draw.pick("width", (2, 4, 8, 32, 256, 512, 7))]
    sizes = [max(size + draw.pick("excess", (0, -1, 2), (3, 1, 1)), 1) for size in length]
    x = draw.tensor("x", [2, 3][: draw.integer("batch rank", 0, 2)] + sizes, FINITE)
    draw.keeping(nw.Rfft2dQueueDescriptor(fft_length=tuple(length)), x)
