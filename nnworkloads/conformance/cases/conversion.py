"""Operators that change the type of a tensor. A variant names the type at the other end."""

import numpy as np

import nnworkloads as nw
from nnworkloads.conformance.cases.data import ANYTHING, FINITE, INFINITIES, MODEST, NOT_FINITE, Values
from nnworkloads.conformance.cases.series import EVERY_TYPE, STEPPED, generator
from nnworkloads.conformance.cases.sketch import Sketch
from nnworkloads.shapes.dtypes import SYMMETRIC, DataType, types

_OTHER_FLOATS = {"float16": 0.2, "bfloat16": 0.05, "float64": 0.05}
_WHOLE_BYTES = EVERY_TYPE - types("bool qsymm_s4")


def _per_axis(draw: Sketch, shape: list[int], reach: float) -> nw.Quantization:
    axis, (low, high) = draw.integer("quantised axis", 0, len(shape) - 1), draw.dtype.range
    scales = (draw.noise("scales", shape[axis]) * 3 + 1) * reach / (high - low)
    if draw.dtype in SYMMETRIC or not draw.flag("zero points"):
        return nw.Quantization(scales, 0, axis)
    return nw.Quantization(scales, (draw.noise("zero points", shape[axis]) * 100).astype(int) + low + 80, axis)


@generator(nw.QuantizeQueueDescriptor, nw.QUANTIZED, {"from_float32": 3, "per_axis": 0.5})
@generator(nw.QuantizeQueueDescriptor, nw.QUANTIZED, {f"from_{name}": share for name, share in _OTHER_FLOATS.items()})
def _quantize(draw: Sketch) -> None:
    op = nw.QuantizeQueueDescriptor(rounding=draw.pick("rounding", list(nw.Rounding), (6, 1)))
    if draw.variant == "per_axis":
        shape = draw.shape(1, 4)
        x = draw.tensor("x", shape, Values((4,)), dtype=DataType.FLOAT32)
        draw.keeping(op, x, outputs=[nw.TensorInfo(shape, draw.dtype, _per_axis(draw, shape, 4))])
        return
    shape, source = draw.shape(empty=True), DataType(draw.variant.removeprefix("from_"))
    # At a scale of 1, many of the values are ties. Some lie beyond the range, and some far beyond.
    quantization = draw.quantization("y", Values((4, 1, 128) if draw.flag("any scale", 0.7) else (128,)))
    reach = quantization.scale * (draw.dtype.range[1] - draw.dtype.range[0]) * 0.7
    x = draw.tensor(
        "x", shape, Values(specials=(*INFINITIES[2:], 1000.0, -1000.0)), dtype=source, bounds=(-reach, reach)
    )
    draw.keeping(op, x, outputs=[nw.TensorInfo(shape, draw.dtype, quantization)])


@generator(nw.QuantizeQueueDescriptor, STEPPED, {"from_qasymm_s8": 1.5, "from_qasymm_u8": 1.5, "from_qsymm_s16": 0.5})
@generator(nw.QuantizeQueueDescriptor, STEPPED, ["from_qsymm_s8", "from_qsymm_s4"], weight=0.1)
def _requantize(draw: Sketch) -> None:
    shape, source = draw.shape(empty=True), DataType(draw.variant.removeprefix("from_"))
    x = draw.tensor("x", shape, MODEST, dtype=source)
    if {source, draw.dtype} == types("qasymm_s8 qasymm_u8") and draw.flag("only the sign", 0.3):
        quantization = nw.Quantization(x.info.scale, x.info.zero_point + draw.dtype.range[0] - source.range[0])
        draw.keeping(nw.QuantizeQueueDescriptor(), x, outputs=[nw.TensorInfo(shape, draw.dtype, quantization)])
    else:
        op = nw.QuantizeQueueDescriptor(output_type=draw.dtype, quantization=nw.Quantization(1.0))
        output = nw.TensorInfo(shape, draw.dtype, draw.fitted(op, [x], nw.TensorInfo(shape, draw.dtype)))
        draw.keeping(nw.QuantizeQueueDescriptor(), x, outputs=[output])


@generator(nw.DequantizeQueueDescriptor, nw.QUANTIZED | types("float16 bfloat16"), ["to_float32"], weight=2)
@generator(nw.DequantizeQueueDescriptor, nw.QUANTIZED, {f"to_{name}": share for name, share in _OTHER_FLOATS.items()})
def _dequantize(draw: Sketch) -> None:
    op = nw.DequantizeQueueDescriptor(output_type=DataType(draw.variant.removeprefix("to_")))
    draw.keeping(op, draw.tensor("x", draw.shape(empty=True)))


@generator(nw.DequantizeQueueDescriptor, types("int32 int64"), ["accumulators"], weight=0.2)
def _dequantize_accumulators(draw: Sketch) -> None:
    quantization = nw.Quantization(draw.pick("scale", (2.0**-10, 3e-5)))
    draw.keeping(nw.DequantizeQueueDescriptor(), draw.tensor("x", draw.shape(), quantization=quantization))


@generator(nw.DequantizeQueueDescriptor, nw.QUANTIZED, ["per_axis"], weight=0.7)
def _dequantize_per_axis(draw: Sketch) -> None:
    shape = draw.shape(1, 4)
    x = draw.tensor("x", shape, quantization=_per_axis(draw, shape, 4), constant=draw.flag("constant", 0.2))
    draw.keeping(nw.DequantizeQueueDescriptor(), x)


_USUAL_CASTS = types("float32 float16 int32 int64 int8 uint8 bool")


@generator(nw.CastQueueDescriptor, _USUAL_CASTS, {f"to_{dtype}": 1 for dtype in sorted(_USUAL_CASTS)}, weight=0.7)
@generator(nw.CastQueueDescriptor, EVERY_TYPE, ["to_any"], weight=0.7)
def _cast(draw: Sketch) -> None:
    name = draw.variant.removeprefix("to_")
    target = draw.pick("target", sorted(EVERY_TYPE - nw.QUANTIZED)) if name == "any" else DataType(name)
    values, bounds = Values((4, 128, 16384), NOT_FINITE), None
    if draw.dtype in nw.FLOATS | types("complex64") and target in nw.INTEGERS:  # Values that the target can hold.
        low, high = target.range
        reach = min(
            draw.pick("reach", (4, 120, 30_000, 2**30)), high * 0.99, 30_000 if draw.dtype == "float16" else 2**30
        )
        values, bounds = FINITE, (-reach if low else 0, reach)
    quantization = nw.Quantization(1.0) if draw.is_quantized else None
    x = draw.tensor("x", draw.shape(empty=True), values, quantization=quantization, bounds=bounds)
    draw.keeping(nw.CastQueueDescriptor(output_type=target), x)


@generator(nw.ConvertFp16ToFp32QueueDescriptor, types("float16"), weight=0.3)
@generator(nw.ConvertFp32ToFp16QueueDescriptor, types("float32"), weight=0.3)
def _convert(draw: Sketch) -> None:
    draw.keeping(draw.descriptor(), draw.tensor("x", draw.shape(), ANYTHING))


@generator(nw.BitcastQueueDescriptor, _WHOLE_BYTES, weight=0.3)
def _bitcast(draw: Sketch) -> None:
    target, shape = draw.pick("target", sorted(nw.INTEGERS)), draw.shape(0, 4)
    parts = target.numpy.itemsize // np.dtype(draw.dtype.numpy).itemsize
    draw.keeping(nw.BitcastQueueDescriptor(output_type=target), draw.tensor("x", shape + [parts] * (parts > 1), FINITE))


@generator(nw.FakeQuantizationQueueDescriptor, nw.FLOATS, weight=0.5)
def _fake_quantization(draw: Sketch) -> None:
    low, high = draw.pick("range", ((0, 6), (-1, 2), (-3, 0), (-2.25, 4.5)))
    bits, is_narrow = draw.pick("bits", (8, 4, 16), (4, 1, 1)), draw.flag("narrow", 0.2)
    op = nw.FakeQuantizationQueueDescriptor(min=low, max=high, num_bits=bits, narrow_range=is_narrow)
    draw.keeping(op, draw.tensor("x", draw.shape(2, 2) if draw.flag("matrix") else draw.shape(), MODEST))


@generator(nw.DynamicQuantizeQueueDescriptor, types("float32"))
def _dynamic_quantize(draw: Sketch) -> None:
    draw.keeping(nw.DynamicQuantizeQueueDescriptor(), draw.tensor("x", draw.shape(), FINITE))
