"""Sampling between elements, in the general forms that ONNX has."""

from enum import auto
from math import inf

from nnworkloads.descriptors.base import QueueDescriptor, descriptor
from nnworkloads.descriptors.findings import Code
from nnworkloads.descriptors.moved import replaced
from nnworkloads.descriptors.numeric import finite
from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.descriptors.resize import CoordinateMode, NearestRounding
from nnworkloads.shapes.choice import Choice
from nnworkloads.shapes.dims import Size
from nnworkloads.shapes.dtypes import FLOATS
from nnworkloads.shapes.tensor import TensorInfo


class SamplingFilter(Choice):
    NEAREST = auto()
    LINEAR = BILINEAR = "linear"
    CUBIC = BICUBIC = "cubic"


class GridPadding(Choice):
    """What lies outside the input."""

    ZEROS = auto()
    BORDER = auto()
    REFLECTION = auto()


@descriptor
class ResampleQueueDescriptor(QueueDescriptor):
    """Resamples one axis to `size` elements, placing them as Resize does with a `coordinate_mode`.

    `antialias` widens the filter when the axis shrinks, and `exclude_outside` weighs only elements that exist. With a
    `region`, the samples span those fractions of the axis instead, and any beyond its ends are `outside`.
    """

    axis: int
    size: Size
    filter: SamplingFilter = SamplingFilter.LINEAR
    coordinate_mode: CoordinateMode = CoordinateMode.HALF_PIXEL
    nearest_rounding: NearestRounding = NearestRounding.ROUND_PREFER_FLOOR
    scale: float | None = None
    cubic_a: float = -0.75
    antialias: bool = False
    exclude_outside: bool = False
    region: tuple[float, float] | None = None
    outside: float = 0.0

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        need.per_tensor(x)
        if self.filter is not SamplingFilter.NEAREST or self.region:
            need.dtype(x, FLOATS)
        finite(need, cubic_a=self.cubic_a, **dict(zip(("start", "end"), self.region or ())))
        message = "a scale must be finite and positive, not {actual}"
        need.that(self.scale is None or 0 < self.scale < inf, Code.PARAMETER, message, actual=self.scale)
        need.at_least(0, size=self.size)
        axis = need.axis(self.axis, x.rank)
        need.at_most(1, x.shape[axis], Code.EMPTY, "axis {} has nothing to sample", axis)
        need.stop_if_failed()
        return x.with_shape(replaced(x.shape, axis, self.size))


@descriptor
class GridSampleQueueDescriptor(QueueDescriptor):
    """Samples `[batch, channels, *sizes]` at the positions in `grid`, which is `[batch, *new sizes, axes]`.

    A position lists the last axis first, and runs from -1 to 1 between the outer edges of the corner elements, or with
    `align_corners` between their centres.
    """

    filter: SamplingFilter = SamplingFilter.LINEAR
    padding: GridPadding = GridPadding.ZEROS
    align_corners: bool = False

    def rule(self, need: Requirements, x: TensorInfo, grid: TensorInfo) -> TensorInfo:
        need.dtype(x, FLOATS)
        need.dtype(grid, FLOATS)
        need.rank(x, 3, 4, 5)
        need.rank(grid, x.rank)
        need.shape(grid, (x.shape[0], *grid.shape[1:-1], x.rank - 2))
        for axis in range(2, x.rank):
            need.at_most(1, x.shape[axis], Code.EMPTY, "axis {} has nothing to sample", axis)
        return x.with_shape((*x.shape[:2], *grid.shape[1:-1]))
