"""The geometry that convolution and pooling share: a window that slides over the spatial axes."""

from collections.abc import Sequence
from enum import auto
from functools import cached_property
from typing import ClassVar, NamedTuple

from nnworkloads.descriptors.base import Infos, QueueDescriptor, descriptor
from nnworkloads.descriptors.findings import Code
from nnworkloads.descriptors.options import DataLayout, FusedActivation
from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.shapes.choice import Choice
from nnworkloads.shapes.dims import Shape, Size, ceil_div, maximum
from nnworkloads.shapes.tensor import TensorInfo

# For each spatial axis: its name, the suffix of its stride and dilation, and the suffixes of its two pads.
_AXES = (("depth", "z", "front", "back"), ("height", "y", "top", "bottom"), ("width", "x", "left", "right"))
_UINT32_MAX = 2**32 - 1


class Padding(Choice):
    """Where the pads come from. SAME gives `ceil(size / stride)` windows, and puts an odd pad at the end."""

    EXPLICIT = VALID = "explicit"
    SAME = SAME_UPPER = "same"
    SAME_LOWER = auto()

    def halves(self, total: Size) -> tuple[Size, Size]:
        less, more = total // 2, total - total // 2
        return (more, less) if self is Padding.SAME_LOWER else (less, more)


class Window(NamedTuple):
    """One spatial axis: `count` windows of `taps` elements each slide over `extent` elements and their pads."""

    extent: Size
    taps: Size
    stride: int
    dilation: int
    before: Size
    after: Size
    count: Size  # type: ignore[assignment]

    @property
    def span(self) -> Size:
        return span(self.taps, self.dilation)


def span(taps: Size, dilation: int) -> Size:
    return (taps - 1) * dilation + 1


def same_pads(padding: Padding, extent: Size, reach: Size, stride: int) -> tuple[Size, Size]:
    return padding.halves(maximum((ceil_div(extent, stride) - 1) * stride + reach - extent, 0))


def spatial(shape: Shape, layout: DataLayout) -> Shape:
    return shape[2:] if layout.channels_first else shape[1:-1]


def channels(shape: Shape, layout: DataLayout) -> Size:
    return shape[1 if layout.channels_first else -1]


def arranged(batch: Size, sizes: Sequence[Size], depth: Size, layout: DataLayout) -> Shape:
    return (batch, depth, *sizes) if layout.channels_first else (batch, *sizes, depth)


def require_layout(need: Requirements, x: TensorInfo, layout: DataLayout, rank: int) -> None:
    if len(layout) != rank:
        expected = " or ".join(choice for choice in DataLayout if len(choice) == rank)
        need.abandon(Code.PARAMETER, "data_layout must be {expected}, not {actual}", expected=expected, actual=layout)
    need.rank(x, rank)
    need.per_tensor(x)


@descriptor
class Sliding(QueueDescriptor):
    """The parameters of a window over height and width."""

    pad_left: Size = 0
    pad_right: Size = 0
    pad_top: Size = 0
    pad_bottom: Size = 0
    padding: Padding = Padding.EXPLICIT
    stride_x: int = 1
    stride_y: int = 1
    dilation_x: int = 1
    dilation_y: int = 1
    data_layout: DataLayout = DataLayout.NHWC
    fused_activation: FusedActivation = FusedActivation.NONE

    spatial_rank: ClassVar[int] = 2

    @cached_property
    def strides(self) -> tuple[int, ...]:
        """Outermost axis first, like `dilations` and `pads`."""
        return tuple(getattr(self, f"stride_{axis[1]}") for axis in _AXES[-self.spatial_rank :])

    @cached_property
    def dilations(self) -> tuple[int, ...]:
        return tuple(getattr(self, f"dilation_{axis[1]}") for axis in _AXES[-self.spatial_rank :])

    @cached_property
    def pads(self) -> tuple[tuple[Size, Size], ...]:
        """The explicit pads. `windows` has those that apply."""
        axes = _AXES[-self.spatial_rank :]
        return tuple((getattr(self, f"pad_{first}"), getattr(self, f"pad_{last}")) for _, _, first, last in axes)

    def taps(self, inputs: Infos) -> Shape:
        """The window's size on each spatial axis, without dilation."""
        raise NotImplementedError

    def windows(self, inputs: Infos) -> tuple[Window, ...]:
        """The geometry of a valid workload, with SAME padding worked out. Outermost axis first."""
        result = []
        for axis, (extent, taps) in enumerate(zip(spatial(inputs[0].shape, self.data_layout), self.taps(inputs))):
            stride, dilation, pads = self.strides[axis], self.dilations[axis], self.pads[axis]
            if self.padding is not Padding.EXPLICIT:
                pads = same_pads(self.padding, extent, span(taps, dilation), stride)
            result.append(Window(extent, taps, stride, dilation, *pads, self._count(axis, extent, taps)))
        return tuple(result)

    def _count(self, axis: int, extent: Size, taps: Size) -> Size:
        if self.padding is not Padding.EXPLICIT:
            return ceil_div(extent, self.strides[axis])
        before, after = self.pads[axis]
        return (extent + before + after - span(taps, self.dilations[axis])) // self.strides[axis] + 1

    def _axis_name(self, axis: int) -> str:
        return _AXES[axis - self.spatial_rank][0]

    def _require_parameters(self, need: Requirements, x: TensorInfo, least_stride: int = 1) -> None:
        least = {"pad": 0, "stride": least_stride, "dilation": 1, "output": 0}
        for name, value in self._numbers:
            if type(value) is not int or not least[name.partition("_")[0]] <= value <= _UINT32_MAX:
                need.at_least(least[name.partition("_")[0]], **{name: value})
                message = "{} is {actual}, and Arm NN keeps it in 32 bits"
                need.limit(type(value) is not int or value <= _UINT32_MAX, Code.TOO_LARGE, message, name, actual=value)
        if self.padding is not Padding.EXPLICIT and any(pair != (0, 0) for pair in self.pads):
            message = "padding is {}, which works out the pads, so they must be left 0, not {actual}"
            need.that(False, Code.PARAMETER, message, self.padding, actual=self.pads)
        require_layout(need, x, self.data_layout, self.spatial_rank + 2)

    @cached_property
    def _numbers(self) -> list[tuple[str, Size]]:
        prefixes = ("pad_", "stride_", "dilation_", "output_padding_")
        return [(name, value) for name, value in self.parameters.items() if name.startswith(prefixes)]

    def _require_fit(self, need: Requirements, x: TensorInfo, taps: Shape) -> list[Size]:
        """Requires room for one window on each axis, and returns the numbers of windows."""
        extents = spatial(x.shape, self.data_layout)
        if self.padding is Padding.EXPLICIT:
            for axis, (extent, (before, after)) in enumerate(zip(extents, self.pads)):
                need.at_most(
                    span(taps[axis], self.dilations[axis]),
                    extent + before + after,
                    Code.WINDOW,
                    "axis {} ({}): the window spans {actual}, but the input has only {} and pads of {} and {}",
                    axis + (2 if self.data_layout.channels_first else 1),
                    self._axis_name(axis),
                    extent,
                    before,
                    after,
                    hint="pad the input, or use a smaller window",
                )
        need.stop_if_failed()
        return [self._count(axis, extent, taps[axis]) for axis, extent in enumerate(extents)]


@descriptor
class Sliding3d(Sliding):
    """The parameters of a window over depth, height and width."""

    pad_front: Size = 0
    pad_back: Size = 0
    stride_z: int = 1
    dilation_z: int = 1
    data_layout: DataLayout = DataLayout.NDHWC

    spatial_rank = 3
