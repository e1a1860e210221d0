"""Operators that rescale elements by statistics."""

from enum import auto

from nnworkloads.descriptors.base import QueueDescriptor, descriptor
from nnworkloads.descriptors.findings import Code
from nnworkloads.descriptors.limits import Limits
from nnworkloads.descriptors.numeric import ARMNN_FLOATS, ARMNN_REALS, REALS, finite, in_armnn, unit_output
from nnworkloads.descriptors.options import DataLayout
from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.shapes.choice import Choice
from nnworkloads.shapes.conditions import any_of, equal
from nnworkloads.shapes.dtypes import DataType
from nnworkloads.shapes.tensor import TensorInfo


class NormalizationAlgorithmChannel(Choice):
    ACROSS = auto()
    WITHIN = auto()


class NormalizationAlgorithmMethod(Choice):
    LOCAL_BRIGHTNESS = auto()
    LOCAL_CONTRAST = auto()


def _real(need: Requirements, x: TensorInfo, *parameters: TensorInfo) -> None:
    need.dtype(x, REALS)
    for tensor in parameters:
        if tensor.dtype is not DataType.INT32 or tensor.quantization is None:
            need.dtype(tensor, REALS)
    need.per_tensor(x)


@descriptor
class _WithChannels(QueueDescriptor):
    data_layout: DataLayout = DataLayout.NHWC

    def channel_axis(self, rank: int) -> int:
        return 1 if self.data_layout.channels_first else rank - 1

    def spatial_axes(self, rank: int) -> tuple[int, ...]:
        return tuple(axis for axis in range(1, rank) if axis != self.channel_axis(rank))

    def _per_channel(self, need: Requirements, x: TensorInfo, *parameters: TensorInfo) -> None:
        _real(need, x, *parameters)
        for tensor in parameters:
            need.shape(tensor, (x.shape[self.channel_axis(x.rank)],))


@descriptor
class BatchNormalizationQueueDescriptor(_WithChannels):
    """`gamma * (x - mean) / sqrt(variance + eps) + beta`, with one of each for every channel, at any rank."""

    eps: float = 1e-4

    limits = Limits(types=ARMNN_REALS)

    def rule(
        self,
        need: Requirements,
        x: TensorInfo,
        mean: TensorInfo,
        variance: TensorInfo,
        beta: TensorInfo,
        gamma: TensorInfo,
    ) -> TensorInfo:
        finite(need, 0, eps=self.eps)
        need.rank(x, at_least=1 + self.data_layout.channels_first)
        self._per_channel(need, x, mean, variance, beta, gamma)
        return need.output(x.shape, x)


@descriptor
class InstanceNormalizationQueueDescriptor(_WithChannels):
    """`gamma * (x - mean) / sqrt(variance + eps) + beta`, with the statistics of each channel of each sample.

    The result is then multiplied by `scale` and added to `bias`, if they are given, with one value for each channel.
    """

    gamma: float = 1.0
    beta: float = 0.0
    eps: float = 1e-12

    limits = Limits(types=ARMNN_FLOATS, max_rank=4)

    def rule(
        self, need: Requirements, x: TensorInfo, scale: TensorInfo | None = None, bias: TensorInfo | None = None
    ) -> TensorInfo:
        finite(need, gamma=self.gamma, beta=self.beta)
        finite(need, 0, eps=self.eps)
        need.limit(scale is None, Code.INPUT_COUNT, "Arm NN takes one gamma and one beta, not one for each channel")
        need.rank(x, at_least=3)
        self._per_channel(need, x, *filter(None, (scale, bias)))
        return need.output(x.shape, x)


@descriptor
class L2NormalizationQueueDescriptor(_WithChannels):
    """`x / sqrt(max(sum(x * x), eps))` over the channels. As in Arm NN, an input of lower rank lacks leading axes."""

    eps: float = 1e-12

    limits = Limits(types=ARMNN_REALS, max_rank=4)

    def channel_axis(self, rank: int) -> int:
        return rank - len(self.data_layout) + self.data_layout.index("C")

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        finite(need, 0, eps=self.eps)
        _real(need, x)
        need.rank(x, at_least=-self.channel_axis(0))
        return unit_output(need, x, x.shape, signed=True)


@descriptor
class NormalizationQueueDescriptor(_WithChannels):
    """Local response normalisation: `x / (k + alpha * sum(x * x)) ** beta`, with the sum over a window.

    The window lies across the channels, or within one over all spatial axes. It reaches `norm_size // 2` each way and
    stops at the edges. With `lopsided`, an even size reaches one less backwards, as in ONNX. `local_contrast`, which no
    backend of Arm NN implements, first subtracts the window's mean from the element and from its neighbours.
    """

    norm_channel_type: NormalizationAlgorithmChannel = NormalizationAlgorithmChannel.ACROSS
    norm_method_type: NormalizationAlgorithmMethod = NormalizationAlgorithmMethod.LOCAL_BRIGHTNESS
    norm_size: int = 5
    alpha: float = 1e-4
    beta: float = 0.75
    k: float = 1.0
    lopsided: bool = False

    limits = Limits(types=ARMNN_REALS)

    @property
    def reach(self) -> tuple[int, int]:
        """How many neighbours the window takes before and after an element."""
        return (self.norm_size - self.lopsided) // 2, self.norm_size // 2

    def window_axes(self, rank: int) -> tuple[int, ...]:
        return (self.channel_axis(rank),) if self.norm_channel_type == "across" else self.spatial_axes(rank)

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        need.at_least(1, norm_size=self.norm_size)
        finite(need, alpha=self.alpha, beta=self.beta, k=self.k)
        in_armnn(need, self.reach[0] == self.reach[1], "lopsided", True)
        in_armnn(need, self.norm_size < 2**32, "norm_size", self.norm_size)
        _real(need, x)
        need.rank(x, at_least=2 if self.norm_channel_type == "across" else 3)
        return need.output(x.shape, x)


@descriptor
class LayerNormalizationQueueDescriptor(QueueDescriptor):
    """`(x - mean) / sqrt(variance + eps) * scale + bias`, with the statistics over `axis` and all later axes.

    With `rms` the mean is taken to be zero. The scale and the bias broadcast to `x`.
    """

    axis: int = -1
    eps: float = 1e-5
    rms: bool = False

    def rule(
        self, need: Requirements, x: TensorInfo, scale: TensorInfo | None = None, bias: TensorInfo | None = None
    ) -> TensorInfo:
        parameters = list(filter(None, (scale, bias)))
        finite(need, 0, eps=self.eps)
        _real(need, x, *parameters)
        need.axis(self.axis, x.rank)
        for tensor in parameters:
            need.rank(tensor, *range(x.rank + 1))
            for size, extent in zip(tensor.shape[::-1], x.shape[::-1]):
                message = "an axis has {actual} elements, and must have 1, or {expected} like the input"
                fits = any_of(equal(size, 1), equal(size, extent))
                need.that(fits, Code.BROADCAST, message, tensor=tensor, expected=extent, actual=size)
        return need.output(x.shape, x)
