"""QUANTIZE, CAST and the other builtins that change a type."""

from nnworkloads.descriptors.base import QueueDescriptor
from nnworkloads.descriptors.conversion import (
    BitcastQueueDescriptor,
    CastQueueDescriptor,
    DequantizeQueueDescriptor,
    FakeQuantizationQueueDescriptor,
    QuantizeQueueDescriptor,
    Rounding,
)
from nnworkloads.errors import FormatError, UnsupportedError
from nnworkloads.formats.tflite.formulas import BYTES, FLOAT32, SCALED, SIGNED, Term, per_element, write_builtin
from nnworkloads.formats.tflite.lowering import Lowering, writes
from nnworkloads.formats.tflite.reading import Operator, reads
from nnworkloads.graph.graph import Layer, Tensor
from nnworkloads.shapes.dtypes import QUANTIZED, DataType
from nnworkloads.shapes.tensor import TensorInfo

_REAL = TensorInfo((), DataType.FLOAT32)
_CONVERSIONS = {"QUANTIZE": QuantizeQueueDescriptor, "CAST": CastQueueDescriptor, "BITCAST": BitcastQueueDescriptor}
# What LiteRT requantises directly, by the source's type.
_REQUANTIZED = {**dict.fromkeys(BYTES, SCALED), DataType.QSYMM_S16: SIGNED | {DataType.INT32}, DataType.INT32: SIGNED}


def _output(op: Operator) -> TensorInfo:
    if len(outputs := op.outputs) != 1:
        raise FormatError(f"it must have one output, not {len(outputs)}")
    return outputs[0]


def emit_on_stored_values(op: Operator, descriptor: QueueDescriptor, *inputs: Tensor) -> None:
    """Adds an operator whose kernel in LiteRT takes no notice of scales and zero points."""
    output = _output(op)
    if output.dtype not in QUANTIZED or any(tensor.info.dtype is not output.dtype for tensor in inputs):
        op.emit(descriptor, *inputs)
        return
    plain = CastQueueDescriptor(output_type=DataType(output.dtype.numpy))
    result = op.add(descriptor, *(op.add(plain, tensor) for tensor in inputs))
    op.emit(CastQueueDescriptor(output_type=output.dtype, quantization=output.quantization), result)


@reads(*_CONVERSIONS)
def _read_conversion(op: Operator) -> None:
    output = _output(op)
    op.emit(_CONVERSIONS[op.builtin](output_type=output.dtype, quantization=output.quantization), op[0])


@reads("DEQUANTIZE")
def _read_dequantize(op: Operator) -> None:
    op.emit(DequantizeQueueDescriptor(), op[0])


@writes(QuantizeQueueDescriptor)
def _write_quantize(out: Lowering, op: QuantizeQueueDescriptor, layer: Layer) -> None:
    (x,), (output,) = layer.inputs, layer.outputs
    source, target, to_even = x.info, output.info, op.rounding is Rounding.HALF_TO_EVEN
    if source.dtype is DataType.FLOAT64:
        raise UnsupportedError("LiteRT cannot quantise float64")
    if target.dtype in _REQUANTIZED.get(source.dtype, ()) and not (source.is_per_axis or target.is_per_axis or to_even):
        out.operator("QUANTIZE", [x], [output])
        return
    real = Term(out, x).to(_REAL)
    if to_even:  # ROUND does that, and leaves QUANTIZE no ties.
        scales = real.like(per_element(target)[0])
        real = (real / scales).call("ROUND") * scales
    real.into(output)


@writes(DequantizeQueueDescriptor)
def _write_dequantize(out: Lowering, op: DequantizeQueueDescriptor, layer: Layer) -> None:
    (x,), (output,) = layer.inputs, layer.outputs
    if output.info.dtype is DataType.FLOAT64:
        raise UnsupportedError("LiteRT cannot dequantise to float64")
    term, real = Term(out, x), _REAL.with_shape(x.info.shape)
    (term.call("DEQUANTIZE", result=real) if x.info.dtype is DataType.FLOAT16 else term.to(real)).into(output)


@writes(CastQueueDescriptor)
def _write_cast(out: Lowering, op: CastQueueDescriptor, layer: Layer) -> None:
    Term(out, layer.inputs[0]).cast(layer.outputs[0].info).into(layer.outputs[0])


@writes(BitcastQueueDescriptor)
def _write_bitcast(out: Lowering, op: BitcastQueueDescriptor, layer: Layer) -> None:
    out.operator("BITCAST", layer.inputs, layer.outputs)


@reads("FAKE_QUANT")
def _read_fake_quant(op: Operator) -> None:
    parameters = {name: op.options[name] for name in ("min", "max", "num_bits", "narrow_range")}
    op.emit(FakeQuantizationQueueDescriptor(**parameters), op[0])


@writes(FakeQuantizationQueueDescriptor)
def _write_fake_quant(out: Lowering, op: FakeQuantizationQueueDescriptor, layer: Layer) -> None:
    if op.narrow_range:
        raise UnsupportedError("LiteRT has no kernel for a narrow range")
    write_builtin(out, "FAKE_QUANT", layer.inputs, layer.outputs[0], FLOAT32, "FakeQuantOptions", **op.parameters)
