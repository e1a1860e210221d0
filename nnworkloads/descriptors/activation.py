"""Activation functions, and the softmax pair."""

import math
from enum import auto

from attrs import Factory

from nnworkloads.descriptors.base import QueueDescriptor, descriptor
from nnworkloads.descriptors.findings import Code
from nnworkloads.descriptors.limits import Limits
from nnworkloads.descriptors.numeric import ARMNN_FLOATS, ARMNN_REALS, REALS, finite, in_armnn, unit_output
from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.shapes.choice import Choice
from nnworkloads.shapes.dtypes import NUMBERS, QUANTIZED, DataType
from nnworkloads.shapes.tensor import Quantization, TensorInfo


class ActivationFunction(Choice):
    SIGMOID = auto()
    TANH = auto()
    LINEAR = auto()
    RELU = auto()
    BOUNDED_RELU = auto()
    SOFT_RELU = auto()
    LEAKY_RELU = auto()
    ABS = auto()
    SQRT = auto()
    SQUARE = auto()
    ELU = auto()
    HARD_SWISH = auto()
    GELU = auto()
    GELU_TANH = auto()
    HARD_SIGMOID = auto()
    SELU = auto()
    CELU = auto()
    SOFT_SIGN = auto()
    SWISH = auto()
    MISH = auto()
    THRESHOLDED_RELU = auto()

    @property
    def types(self) -> frozenset[DataType]:
        """The types that it takes."""
        return NUMBERS if self in ("relu", "bounded_relu", "abs", "square") else REALS

    @property
    def defaults(self) -> tuple[float, float]:
        """The usual `a` and `b`."""
        return _DEFAULTS.get(self, (0.0, 0.0))


_DEFAULTS = {
    "tanh": (1.0, 1.0),
    "linear": (1.0, 0.0),
    "bounded_relu": (6.0, 0.0),
    "leaky_relu": (0.01, 0.0),
    "elu": (1.0, 0.0),
    "hard_sigmoid": (0.2, 0.5),
    "selu": (1.6732632423543772, 1.0507009873554805),
    "celu": (1.0, 0.0),
    "swish": (1.0, 0.0),
    "thresholded_relu": (1.0, 0.0),
}
_NOT_IN_ARMNN = {"gelu_tanh", "hard_sigmoid", "selu", "celu", "soft_sign", "swish", "mish", "thresholded_relu"}


@descriptor
class ActivationQueueDescriptor(QueueDescriptor):
    """A function of each element. `a` and `b` default to the function's usual values, given here in brackets.

    - `tanh`: `a * tanh(b * x)` (1, 1)
    - `linear`: `a * x + b` (1, 0)
    - `bounded_relu`: `min(a, max(b, x))` (6, 0); a bound may be infinite
    - `leaky_relu`: `a * x` below zero (0.01)
    - `elu`: `a * (exp(x) - 1)` below zero (1); `selu` is `b` times that (1.6733, 1.0507)
    - `celu`: `a * (exp(x / a) - 1)` below zero (1)
    - `hard_sigmoid`: `min(1, max(0, a * x + b))` (0.2, 0.5)
    - `swish`: `x * sigmoid(a * x)` (1)
    - `thresholded_relu`: `x` above `a`, and 0 elsewhere (1)

    The others ignore both. `soft_relu` is `log(1 + exp(x))`, and `gelu_tanh` is the tanh approximation of `gelu`.
    """

    function: ActivationFunction = ActivationFunction.SIGMOID
    a: float = Factory(lambda self: self.function.defaults[0], takes_self=True)
    b: float = Factory(lambda self: self.function.defaults[1], takes_self=True)

    limits = Limits(types=ARMNN_REALS)

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        function, a, b = self.function, self.a, self.b
        need.dtype(x, function.types)
        in_armnn(need, function not in _NOT_IN_ARMNN, "function", function)
        if function is ActivationFunction.BOUNDED_RELU:
            need.that(not (math.isnan(a) or math.isnan(b)), Code.PARAMETER, "a bound is NaN: a={}, b={}", a, b)
            message = "the lower bound b={} is above the upper bound a={}, so every result is a"
            need.warn(not b > a, Code.PARAMETER, message, b, a, hint="swap them")
        elif function in _DEFAULTS:
            finite(need, a=a, b=b)
        if function is ActivationFunction.CELU:
            need.that(a != 0, Code.PARAMETER, "celu divides by a, so a cannot be 0")
        elif function is ActivationFunction.TANH:
            message = "a * tanh(b * x) is always 0 with a={}, b={}"
            need.warn(a * b != 0, Code.PARAMETER, message, a, b, hint="set both to 1")
        need.per_tensor(x)
        if function is ActivationFunction.SIGMOID or (function is ActivationFunction.TANH and a == 1):
            return unit_output(need, x, x.shape, signed=function is ActivationFunction.TANH)
        return need.output(x.shape, x)


@descriptor
class GeluQueueDescriptor(QueueDescriptor):
    """Activation with the function `gelu`, or `gelu_tanh` if it is approximate."""

    approximate: bool = False

    limits = ActivationQueueDescriptor.limits

    def general(self) -> ActivationQueueDescriptor:
        return ActivationQueueDescriptor(function=ActivationFunction("gelu_tanh" if self.approximate else "gelu"))

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        return self.general().rule(need, x)


@descriptor
class _AlongAxis(QueueDescriptor):
    beta: float = 1.0
    axis: int = -1

    def _require(self, need: Requirements, x: TensorInfo) -> None:
        need.dtype(x, REALS)
        finite(need, beta=self.beta)
        need.axis(self.axis, x.rank)
        need.per_tensor(x)


class SoftmaxQueueDescriptor(_AlongAxis):
    """`exp(beta * x)`, divided by its sum along an axis. An 8-bit input may have a declared 16-bit output."""

    limits = Limits(types=ARMNN_REALS)

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        self._require(need, x)
        if need.declared and x.dtype in ("qasymm_u8", "qasymm_s8") and need.declared[0].dtype is DataType.QSYMM_S16:
            message = "Arm NN needs the output to be {expected} like the input, not {actual}"
            need.limit(False, Code.TYPE_MISMATCH, message, expected=x.dtype, actual=DataType.QSYMM_S16)
            return need.output(x.shape, need.declared[0])
        return unit_output(need, x, x.shape, signed=False)


class LogSoftmaxQueueDescriptor(_AlongAxis):
    """The logarithm of Softmax."""

    limits = Limits(types=ARMNN_FLOATS)

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        self._require(need, x)
        if x.dtype in QUANTIZED and not need.declared:
            low, high = x.dtype.range
            top = high if x.dtype in (DataType.QASYMM_S8, DataType.QASYMM_U8) else 0
            return TensorInfo(x.shape, x.dtype, Quantization(16 / (top - low + bool(top)), top))  # TFLite's -16..0.
        return need.output(x.shape, x)
