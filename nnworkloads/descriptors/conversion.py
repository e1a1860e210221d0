"""Operators that change the type of a tensor."""

from enum import auto

from nnworkloads.descriptors.base import QueueDescriptor, descriptor
from nnworkloads.descriptors.findings import Code
from nnworkloads.descriptors.limits import Limits
from nnworkloads.descriptors.numeric import ARMNN_FLOATS, ARMNN_REALS, finite, in_armnn
from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.descriptors.tensor_rules import check_quantization
from nnworkloads.shapes.choice import Choice
from nnworkloads.shapes.dtypes import ARMNN_TYPES, FLOATS, NUMBERS, QUANTIZED, DataType, types
from nnworkloads.shapes.tensor import Quantization, TensorInfo

_ARMNN_QUANTIZED = QUANTIZED & ARMNN_TYPES
_WIDE = types("int32 int64")  # Quantised if they have a scale, as a bias does.
_WHOLE_BYTES = (NUMBERS | {DataType.COMPLEX64}) - {DataType.QSYMM_S4}


class Rounding(Choice):
    HALF_AWAY_FROM_ZERO = auto()
    HALF_TO_EVEN = auto()


@descriptor
class _Conversion(QueueDescriptor):
    output_type: DataType | None = None
    quantization: Quantization | None = None

    def _target(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        """The output as the parameters give it. What they leave out comes from the declared output."""
        declared = need.declared[0] if need.declared else None
        if not isinstance(self.quantization, Quantization | None):
            need.abandon(Code.PARAMETER, "quantization must be a Quantization, not {!r}", self.quantization)
        dtype = self.output_type or (declared.dtype if declared else None)
        if dtype is None:
            need.abandon(Code.PARAMETER, "the output's type is unknown", hint="give output_type, or declare the output")
        if self.quantization is None:
            same_storage = declared is not None and declared.dtype.numpy == dtype.numpy
            return declared.with_shape(x.shape) if declared and same_storage else TensorInfo(x.shape, dtype)
        target = TensorInfo(x.shape, dtype, self.quantization)
        check_quantization(need, target, self.quantization)
        if declared and declared.quantization != self.quantization:
            message = "it is declared with {actual}, and the descriptor says {expected}"
            expected, actual = self.quantization, declared.quantization
            need.that(False, Code.QUANTIZATION_MISMATCH, message, tensor=declared, expected=expected, actual=actual)
        return target


@descriptor
class QuantizeQueueDescriptor(_Conversion):
    """Stores real values, from a float or quantised tensor, as a quantised type. Values beyond its range saturate.

    The type and the quantisation, which may be per axis, come from the parameters or else from the declared output.
    """

    rounding: Rounding = Rounding.HALF_AWAY_FROM_ZERO

    limits = Limits(types=ARMNN_REALS | _ARMNN_QUANTIZED)

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        need.dtype(x, FLOATS | QUANTIZED | (_WIDE if x.quantization else set()))
        in_armnn(need, self.rounding is Rounding.HALF_AWAY_FROM_ZERO, "rounding", self.rounding)
        if not need.declared and self.quantization is None:
            hint = "give output_type and quantization, or declare the output"
            need.abandon(Code.PARAMETER, "the output's scale is unknown", hint=hint)
        target = self._target(need, x)
        output = need.declared[0] if need.declared else None
        message = "the output must be quantised, not {actual}"
        if need.that(target.quantization is not None, Code.DATA_TYPE, message, tensor=output, actual=target.dtype):
            message = "Arm NN does not quantise to {actual}"
            need.limit(target.dtype not in _WIDE, Code.DATA_TYPE, message, tensor=output, actual=target.dtype)
        return target


@descriptor
class DequantizeQueueDescriptor(QueueDescriptor):
    """The real values of a quantised or 16-bit float tensor, as `output_type`, the declared type, or else float32."""

    output_type: DataType | None = None

    limits = Limits(types=_ARMNN_QUANTIZED | {DataType.FLOAT16})

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        need.dtype(x, QUANTIZED | types("float16 bfloat16") | (_WIDE if x.quantization else set()))
        output = need.declared[0] if need.declared else None
        dtype = self.output_type or (output.dtype if output else DataType.FLOAT32)
        need.that(
            dtype in FLOATS, Code.DATA_TYPE, "the output must be a float, not {actual}", tensor=output, actual=dtype
        )
        return TensorInfo(x.shape, dtype)


@descriptor
class CastQueueDescriptor(_Conversion):
    """Converts stored values to `output_type`, or else to the declared type. Scales and zero points play no part.

    A float is truncated to an integer and saturates, with NaN as 0. Integers wrap around. All but zero is true, and a
    complex number gives its real part.
    """

    limits = Limits(types=ARMNN_TYPES - {DataType.BOOL})

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        return self._target(need, x)


class ConvertFp16ToFp32QueueDescriptor(QueueDescriptor):
    """Cast from float16 to float32."""

    limits = Limits()

    def general(self) -> CastQueueDescriptor:
        return CastQueueDescriptor(output_type=DataType.FLOAT32)

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        need.dtype(x, {DataType.FLOAT16})
        return self.general().rule(need, x)


class ConvertFp32ToFp16QueueDescriptor(QueueDescriptor):
    """Cast from float32 to float16."""

    limits = Limits()

    def general(self) -> CastQueueDescriptor:
        return CastQueueDescriptor(output_type=DataType.FLOAT16)

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        need.dtype(x, {DataType.FLOAT32})
        return self.general().rule(need, x)


@descriptor
class BitcastQueueDescriptor(_Conversion):
    """Reads the same little-endian bytes as another type. A narrower type adds a last axis; a wider one takes it."""

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        target = self._target(need, x)
        for tensor in (x, target):
            need.dtype(tensor, _WHOLE_BYTES)
        need.per_tensor(x, target)
        source_bytes, target_bytes = x.dtype.numpy.itemsize, target.dtype.numpy.itemsize
        if source_bytes > target_bytes:
            return target.with_shape((*x.shape, source_bytes // target_bytes))
        if source_bytes < target_bytes:
            need.rank(x, at_least=1)
            message = "the last axis has {actual} elements, and one {} takes {expected}"
            need.equal(x.shape[-1], target_bytes // source_bytes, Code.SHAPE_MISMATCH, message, target.dtype)
            return target.with_shape(x.shape[:-1])
        return target


@descriptor
class FakeQuantizationQueueDescriptor(QueueDescriptor):
    """Rounds floats to the levels of a quantisation of `min`..`max`, which is first nudged so that zero is a level.

    The result is the level's real value, as in TensorFlow. Arm NN's reference kernel gives the level's number instead.
    """

    min: float = -6.0
    max: float = 6.0
    num_bits: int = 8
    narrow_range: bool = False

    limits = Limits(types=ARMNN_FLOATS, min_rank=2, max_rank=2)

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        need.dtype(x, FLOATS)
        finite(need, min=self.min, max=self.max)
        need.that(self.min < self.max, Code.PARAMETER, "min {} must be below max {}", self.min, self.max)
        message = "num_bits must be in 2..16, not {actual}"
        need.that(2 <= self.num_bits <= 16, Code.PARAMETER, message, actual=self.num_bits)
        in_armnn(need, self.num_bits == 8, "num_bits", self.num_bits)
        in_armnn(need, not self.narrow_range, "narrow_range", True)
        return x.with_value(None)
