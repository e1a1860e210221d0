"""Resampling of images."""

from enum import auto

import numpy as np

from nnworkloads.descriptors.base import QueueDescriptor, descriptor
from nnworkloads.descriptors.findings import Code
from nnworkloads.descriptors.limits import Limits
from nnworkloads.descriptors.numeric import ARMNN_REALS
from nnworkloads.descriptors.options import DataLayout
from nnworkloads.descriptors.pooling import IMAGE_TYPES
from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.descriptors.windows import arranged, channels, require_layout, spatial
from nnworkloads.shapes.choice import Choice
from nnworkloads.shapes.dims import Size
from nnworkloads.shapes.dtypes import Array, types
from nnworkloads.shapes.tensor import TensorInfo

_INTERPOLATED = IMAGE_TYPES | types("int8 uint8 int16")


class ResizeMethod(Choice):
    BILINEAR = auto()
    NEAREST_NEIGHBOR = NEAREST = "nearest_neighbor"


class CoordinateMode(Choice):
    """ONNX's ways to map an output index to a position in the input."""

    ASYMMETRIC = auto()
    ALIGN_CORNERS = auto()
    HALF_PIXEL = auto()
    PYTORCH_HALF_PIXEL = auto()
    HALF_PIXEL_SYMMETRIC = auto()
    TF_HALF_PIXEL_FOR_NN = auto()

    def positions(self, extent: int, target: int, scale: float | None = None) -> Array:
        """The position of each of `target` samples among `extent` elements. The scale defaults to their ratio."""
        index: Array = np.arange(target, dtype=float)
        length = target if scale is None else extent * scale
        if self is CoordinateMode.ASYMMETRIC:
            return np.asarray(index * extent / length)
        if self is CoordinateMode.ALIGN_CORNERS:
            return np.asarray(index * (extent - 1) / max(target - 1, 1))
        centres: Array = (index + 0.5) * extent / length
        if self is CoordinateMode.TF_HALF_PIXEL_FOR_NN:
            return centres
        if self is CoordinateMode.HALF_PIXEL_SYMMETRIC:
            return centres - 0.5 + extent / 2 * (1 - target / length)
        return index if self is CoordinateMode.PYTORCH_HALF_PIXEL and target == 1 else centres - 0.5


class NearestRounding(Choice):
    """ONNX's ways to round a position to an index."""

    FLOOR = auto()
    CEIL = auto()
    ROUND_PREFER_FLOOR = auto()
    ROUND_PREFER_CEIL = auto()

    def round(self, positions: Array) -> Array:
        positions = positions.round(9)  # So that an error in the last bits breaks no tie.
        half = 0.5 * (self in (NearestRounding.ROUND_PREFER_FLOOR, NearestRounding.ROUND_PREFER_CEIL))
        is_floor = self in (NearestRounding.FLOOR, NearestRounding.ROUND_PREFER_CEIL)
        return np.asarray(np.floor(positions + half) if is_floor else np.ceil(positions - half))


@descriptor
class ResizeQueueDescriptor(QueueDescriptor):
    """Resamples height and width to a target size.

    `align_corners` and `half_pixel_centers` place the samples as TensorFlow does. `coordinate_mode` places them as
    ONNX does instead, together with `nearest_rounding`, and with `scale_y` and `scale_x` where the scale is not
    exactly target / size. With `rescale` off, stored values keep the input's quantisation, as in TFLite.
    """

    target_width: Size
    target_height: Size
    method: ResizeMethod = ResizeMethod.NEAREST_NEIGHBOR
    data_layout: DataLayout = DataLayout.NHWC
    align_corners: bool = False
    half_pixel_centers: bool = False
    coordinate_mode: CoordinateMode | None = None
    nearest_rounding: NearestRounding = NearestRounding.ROUND_PREFER_FLOOR
    scale_y: float | None = None
    scale_x: float | None = None
    rescale: bool = True

    limits = Limits(types=ARMNN_REALS)

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        need.at_least(1, target_height=self.target_height, target_width=self.target_width)
        self._require_sampling(need)
        require_layout(need, x, self.data_layout, 4)
        if self.method is ResizeMethod.BILINEAR:
            need.dtype(x, _INTERPOLATED)
        for name, extent in zip(("height", "width"), spatial(x.shape, self.data_layout)):
            need.at_most(1, extent, Code.EMPTY, "the input's {} is {expected}, which leaves nothing to sample", name)
        need.stop_if_failed()
        target = self.target_height, self.target_width
        shape = arranged(x.shape[0], target, channels(x.shape, self.data_layout), self.data_layout)
        return need.output(shape, x) if self.rescale else x.with_shape(shape)

    def _require_sampling(self, need: Requirements) -> None:
        if self.align_corners and self.half_pixel_centers:
            report = need.that if self.method is ResizeMethod.BILINEAR else need.limit  # LiteRT takes it for nearest.
            report(False, Code.PARAMETER, "align_corners and half_pixel_centers exclude each other")
        scales = [scale for scale in (self.scale_y, self.scale_x) if scale is not None]
        for scale in scales:
            need.that(0 < scale < np.inf, Code.PARAMETER, "a scale must be finite and positive, not {}", scale)
        if self.coordinate_mode is None:
            need.that(not scales, Code.PARAMETER, "scale_y and scale_x need a coordinate_mode")
        else:
            message = "coordinate_mode takes the place of align_corners and half_pixel_centers"
            need.that(not (self.align_corners or self.half_pixel_centers), Code.PARAMETER, message)
            need.limit(False, Code.PARAMETER, "Arm NN has no coordinate_mode, only its two flags")

    def samples(self, axis: int, extent: int, target: int) -> Array:
        """Where each output index of axis 0 (height) or 1 reads the input: an index, or for bilinear a position."""
        is_nearest = self.method is ResizeMethod.NEAREST_NEIGHBOR
        if self.coordinate_mode is None:
            # TFLite's arithmetic is float32, and which neighbour is nearest can depend on that.
            corners = self.align_corners and target > 1
            step = np.float32(extent - corners) / np.float32(target - corners)
            positions = (np.arange(target, dtype=np.float32) + np.float32(self.half_pixel_centers / 2)) * step
            if is_nearest:
                positions = np.floor(positions.astype(float) + self.align_corners / 2)
            elif self.half_pixel_centers:
                positions -= np.float32(0.5)
        else:
            positions = self.coordinate_mode.positions(extent, target, (self.scale_y, self.scale_x)[axis])
            positions = self.nearest_rounding.round(positions) if is_nearest else positions
        return np.clip(positions, 0, extent - 1).astype(np.intp if is_nearest else float)
