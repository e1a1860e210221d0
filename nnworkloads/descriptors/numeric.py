"""What the rules of the arithmetic families share."""

import math

from nnworkloads.descriptors.findings import Code
from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.shapes.dims import Shape
from nnworkloads.shapes.dtypes import FLOATS, QUANTIZED, DataType, types
from nnworkloads.shapes.tensor import Quantization, TensorInfo

REALS = FLOATS | QUANTIZED
ARMNN_FLOATS = types("bfloat16 float16 float32")
ARMNN_REALS = ARMNN_FLOATS | types("qasymm_s8 qasymm_u8 qsymm_s16")
ARMNN_NUMBERS = ARMNN_REALS | {DataType.INT32}

_FLOAT32_MAX = 3.4028235e38


def finite(need: Requirements, least: float = -math.inf, /, **parameters: float) -> None:
    """Requires each parameter to be a finite float32 that reaches `least`."""
    for name, value in parameters.items():
        if not (abs(value) <= _FLOAT32_MAX and value >= least):
            bound = "" if least == -math.inf else f" and at least {least}"
            need.that(False, Code.PARAMETER, "{} must be finite{}, not {actual}", name, bound, actual=value)


def in_armnn(need: Requirements, known: bool, name: str, value: object) -> None:
    """A limit on a parameter's value that Arm NN's descriptor cannot hold."""
    need.limit(known, Code.NOT_IN_ARMNN, "Arm NN cannot express {}={actual}", name, actual=value)


def unit_output(need: Requirements, x: TensorInfo, shape: Shape, *, signed: bool) -> TensorInfo:
    """An output in 0..1, or -1..1. Unless it is declared, it is quantised over that range, as TFLite demands."""
    if x.dtype not in QUANTIZED or need.declared:
        return need.output(shape, x)
    low, high = x.dtype.range
    if signed or x.dtype not in (DataType.QASYMM_S8, DataType.QASYMM_U8):
        return TensorInfo(shape, x.dtype, Quantization(2 / (high - low + 1), (low + high + 1) // 2))
    return TensorInfo(shape, x.dtype, Quantization(1 / 256, low))
