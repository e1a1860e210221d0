"""Pooling: the maximum, mean or root mean square of each window."""

from enum import auto

import numpy as np

from nnworkloads.descriptors.base import Infos, descriptor
from nnworkloads.descriptors.findings import Code
from nnworkloads.descriptors.limits import Limits
from nnworkloads.descriptors.numeric import ARMNN_REALS
from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.descriptors.windows import Padding, Sliding, Sliding3d, Window, arranged, channels, span, spatial
from nnworkloads.shapes.choice import Choice
from nnworkloads.shapes.conditions import any_of, at_most, equal
from nnworkloads.shapes.dims import Shape, Size, ceil_div, minimum
from nnworkloads.shapes.dtypes import FLOATS, INTEGERS, QUANTIZED, Array, DataType
from nnworkloads.shapes.tensor import TensorInfo

IMAGE_TYPES = FLOATS | QUANTIZED - {DataType.QSYMM_S4}


class PoolingAlgorithm(Choice):
    MAX = auto()
    AVERAGE = auto()
    L2 = auto()


class PaddingMethod(Choice):
    """Whether the pads count in a mean's divisor (IGNORE_VALUE, as zeros) or not (EXCLUDE)."""

    IGNORE_VALUE = auto()
    EXCLUDE = auto()


class OutputShapeRounding(Choice):
    FLOOR = auto()
    CEILING = auto()


@descriptor
class Pooling(Sliding):
    """What pooling in two and in three dimensions share."""

    pool_type: PoolingAlgorithm = PoolingAlgorithm.MAX
    pool_width: Size = 0
    pool_height: Size = 0
    output_shape_rounding: OutputShapeRounding = OutputShapeRounding.FLOOR
    padding_method: PaddingMethod = PaddingMethod.EXCLUDE
    rescale: bool = True

    limits = Limits(types=ARMNN_REALS)

    @property
    def is_global(self) -> bool:
        return not any(self.strides)

    @property
    def _sizes(self) -> dict[str, Size]:
        names = (f"pool_{self._axis_name(axis)}" for axis in range(self.spatial_rank))
        return {name: getattr(self, name) for name in names}

    def taps(self, inputs: Infos) -> Shape:
        return spatial(inputs[0].shape, self.data_layout) if self.is_global else tuple(self._sizes.values())

    def windows(self, inputs: Infos) -> tuple[Window, ...]:
        if self.is_global:
            return tuple(Window(extent, extent, 1, 1, 0, 0, 1) for extent in self.taps(inputs))
        return super().windows(inputs)

    def tap_counts(self, x: TensorInfo, *, with_pads: bool = False) -> Array:
        """How many taps of each window fall on a static input, as an array that broadcasts against the output."""
        counts = np.ones((), np.int64)
        for window in self.windows((x,)):
            extent, taps, stride, dilation, before, after, count = map(int, window)
            starts = np.arange(count) * min(stride, extent + before) - before
            edges = (-before, extent + after) if with_pads else (0, extent)
            first, end = (np.clip(-((starts - edge) // dilation), 0, taps) for edge in edges)
            counts = np.multiply.outer(counts, end - first)
        return counts if self.data_layout.channels_first else counts[..., None]

    def divisors(self, x: TensorInfo) -> Array:
        """What each window's sum is divided by."""
        return self.tap_counts(x, with_pads=self.padding_method is PaddingMethod.IGNORE_VALUE).clip(min=1)

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        self._require_parameters(need, x, least_stride=0 if self.is_global else 1)
        need.dtype(x, IMAGE_TYPES | INTEGERS if self.pool_type is PoolingAlgorithm.MAX else IMAGE_TYPES)
        need.limit(max(self.dilations) == 1, Code.PARAMETER, "Arm NN cannot dilate it ({})", self.dilations)
        if self.is_global:
            sizes = self._require_global(need, x)
        else:
            need.at_least(1, **self._sizes)
            need.stop_if_failed()
            sizes = self._require_fit(need, x, self.taps((x,)))
        shape = arranged(x.shape[0], sizes, channels(x.shape, self.data_layout), self.data_layout)
        return need.output(shape, x) if self.rescale else x.with_shape(shape)

    def _require_global(self, need: Requirements, x: TensorInfo) -> list[Size]:
        is_plain = all(pair == (0, 0) for pair in self.pads) and max(self.dilations) == 1
        need.that(is_plain, Code.PARAMETER, "strides of 0 pool the whole input, which takes no pads or dilation")
        for axis, ((name, size), extent) in enumerate(zip(self._sizes.items(), self.taps((x,)))):
            message = "strides of 0 pool the whole input, so {} must be 0 or {expected}, not {actual}"
            fits = any_of(equal(size, 0), equal(size, extent))
            need.that(fits, Code.PARAMETER, message, name, expected=extent, actual=size)
            message = "the input's {} is {expected}, which leaves nothing to pool"
            need.at_most(1, extent, Code.WINDOW, message, self._axis_name(axis))
        return [1] * self.spatial_rank

    def _count(self, axis: int, extent: Size, taps: Size) -> Size:
        if self.padding is not Padding.EXPLICIT:
            return super()._count(axis, extent, taps)
        stride, reach, (before, after) = self.strides[axis], span(taps, self.dilations[axis]), self.pads[axis]
        if self.output_shape_rounding is OutputShapeRounding.CEILING:
            after += stride - 1
        count = (extent + before + after - reach) // stride + 1
        # No window starts beyond the input's end.
        return count if at_most(after + 1, reach) is True else minimum(count, ceil_div(extent + before, stride))


@descriptor
class Pooling2dQueueDescriptor(Pooling):
    """Reduces each window over height and width to its maximum, its mean or its root mean square (L2).

    No window starts beyond the input's end, with either rounding, and one that covers only padding gives 0. Strides
    of 0 pool the whole input. With `rescale` off, stored values keep the input's quantisation, as in TFLite.
    """


@descriptor
class Pooling3dQueueDescriptor(Sliding3d, Pooling):
    """Pooling2d over depth, height and width."""

    pool_depth: Size = 0
