"""Convolutions.

An input may be float, with weights of its type; quantised, with quantised weights and an integer bias; float32 with
quantised weights (dynamic range); or plain integers. A quantised input whose output is declared as int32 gives the
raw accumulators.
"""

from typing import Any, ClassVar

from nnworkloads.descriptors.base import Infos, descriptor
from nnworkloads.descriptors.conversion import Rounding
from nnworkloads.descriptors.dot_products import limit_weights, require_bias_flag, weighted_sum
from nnworkloads.descriptors.findings import Code
from nnworkloads.descriptors.limits import Limits
from nnworkloads.descriptors.numeric import ARMNN_REALS
from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.descriptors.windows import Padding, Sliding, Sliding3d, Window, arranged, channels, same_pads, span
from nnworkloads.descriptors.windows import spatial as spatial_sizes
from nnworkloads.shapes.conditions import any_of, at_most, equal
from nnworkloads.shapes.dims import Shape, Size, product
from nnworkloads.shapes.dtypes import DataType
from nnworkloads.shapes.tensor import TensorInfo, format_shape

_MOST_LISTED_CHANNELS = 4096


@descriptor
class Convolution(Sliding):
    """What all convolutions share."""

    bias_enabled: bool | None = None
    rounding: Rounding = Rounding.HALF_AWAY_FROM_ZERO

    _weights_form: ClassVar[str] = "[outputs, height, width, inputs] in NHWC, [outputs, inputs, height, width] in NCHW"

    @property
    def weight_order(self) -> tuple[int, ...]:
        """The transposition that makes the weights [output channels, *window, input channels of a group]."""
        return (0, 2, 3, 1) if self.data_layout.channels_first else (0, 1, 2, 3)

    def taps(self, inputs: Infos) -> Shape:
        return tuple(inputs[1].shape[axis] for axis in self.weight_order[1:-1])

    def group_count(self, inputs: Infos) -> Size:
        """The number of groups in a valid workload: the input's channels over those that one filter reads."""
        return channels(inputs[0].shape, self.data_layout) // inputs[1].shape[self.weight_order[-1]]

    def multiply_accumulates(self, inputs: Infos, outputs: Infos) -> Size:
        return outputs[0].size * self._depth(inputs[1])

    def rule(
        self, need: Requirements, x: TensorInfo, weights: TensorInfo, bias: TensorInfo | None = None
    ) -> TensorInfo:
        require_bias_flag(need, self.bias_enabled, bias)
        self._require_parameters(need, x)
        need.rank(weights, self.spatial_rank + 2)
        order = self.weight_order
        for axis in order[1:]:
            message = "axis {} has size {expected}, and must have at least 1"
            need.at_most(1, weights.shape[axis], Code.EMPTY, message, axis, tensor=weights)
        need.stop_if_failed()
        filters = weights.shape[order[0]]
        self._require_groups(need, weights, channels(x.shape, self.data_layout), weights.shape[order[-1]], filters)
        limit_weights(need, x, weights)
        shape = arranged(x.shape[0], self._output_sizes(need, x, weights), filters, self.data_layout)
        return weighted_sum(need, x, weights, bias, shape=shape, channel_axis=order[0], depth=self._depth(weights))

    def _depth(self, weights: TensorInfo) -> Size:
        return product(weights.shape[axis] for axis in self.weight_order[1:])

    def _output_sizes(self, need: Requirements, x: TensorInfo, weights: TensorInfo) -> list[Size]:
        return self._require_fit(need, x, self.taps((x, weights)))

    def _require_groups(self, need: Requirements, weights: TensorInfo, depth: Size, read: Size, filters: Size) -> None:
        groups = self.parameters.get("groups")
        details: dict[str, Any] = {"tensor": weights, "hint": f"the weights are {self._weights_form}"}
        if groups is not None:
            need.at_least(1, groups=groups)
            message = "{} groups of {} channels make {expected}, but the input has {actual}"
            need.equal(depth, read * groups, Code.GROUPS, message, groups, read, **details)
        elif depth == read:
            return
        elif isinstance(filters, int) and 0 < filters <= _MOST_LISTED_CHANNELS and not isinstance(depth, int):
            fits = any_of(*(equal(depth, read * count) for count in range(1, filters + 1) if filters % count == 0))
            message = "the input's {} channels must be groups of {}, among which the {} filters divide evenly"
            need.that(fits, Code.GROUPS, message, depth, read, filters, **details)
            return
        else:
            message = "each filter reads {expected} channels, and the input's {actual} do not divide into such groups"
            fits = at_most(read, depth) is not False and equal(depth % read, 0)
            if need.that(fits, Code.GROUPS, message, expected=read, actual=depth, **details):
                groups = depth // read
        if groups is not None and at_most(1, groups) is not False:
            message = "the {} output channels do not divide among {} groups"
            need.that(equal(filters % groups, 0), Code.GROUPS, message, filters, groups, **details)


@descriptor
class Convolution2dQueueDescriptor(Convolution):
    """Slides filters over height and width.

    The weights are [outputs, height, width, inputs] in NHWC, and [outputs, inputs, height, width] in NCHW. If they
    have fewer input channels than the input, the channels form groups; `groups`, if given, must agree. A float32
    input with quantised weights is quantised during the run, as in LiteRT. Declare an int32 output to get the raw
    accumulators of a quantised input. `rounding` scales the accumulators as LiteRT does, or with HALF_TO_EVEN in
    float32 as ONNX does.
    """

    groups: int | None = None

    limits = Limits(types=ARMNN_REALS | {DataType.QSYMM_S8})


@descriptor
class DepthwiseConvolution2dQueueDescriptor(Convolution):
    """Slides filters over each channel on its own.

    The weights are [1, height, width, channels * multiplier] in both layouts. Output channel `c * multiplier + m`
    comes from input channel `c`.
    """

    limits = Limits(types=ARMNN_REALS)

    _weights_form = "[1, height, width, channels * multiplier]"

    @property
    def weight_order(self) -> tuple[int, ...]:
        return 3, 1, 2, 0

    def _require_groups(self, need: Requirements, weights: TensorInfo, depth: Size, read: Size, filters: Size) -> None:
        hint = f"the weights are {self._weights_form}"
        need.equal(read, 1, Code.SHAPE_MISMATCH, "axis 0 has size {actual}, and must have 1", tensor=weights, hint=hint)
        if depth != filters:
            super()._require_groups(need, weights, depth, 1, filters)


@descriptor
class Convolution3dQueueDescriptor(Sliding3d, Convolution):
    """Slides filters over depth, height and width.

    The weights are [depth, height, width, inputs, outputs] in both layouts. Groups are as in Convolution2d.
    """

    groups: int | None = None

    limits = Limits(types=ARMNN_REALS | {DataType.QSYMM_S8})

    _weights_form = "[depth, height, width, inputs, outputs]"

    @property
    def weight_order(self) -> tuple[int, ...]:
        return 4, 0, 1, 2, 3


@descriptor
class TransposeConvolution2dQueueDescriptor(Convolution):
    """Spreads each input element over a window of the output: the gradient of a convolution.

    The weights and groups are as in Convolution2d. The pads crop the output, whose size on an axis is
    `(size - 1) * stride + window + output padding - pads`, or `size * stride` with SAME padding. `output_shape`
    overrides that: it is (height, width), or the whole shape.
    """

    groups: int | None = None
    output_padding_x: int = 0
    output_padding_y: int = 0
    output_shape: Shape = ()
    output_shape_enabled: bool | None = None

    limits = Limits(types=ARMNN_REALS)

    def multiply_accumulates(self, inputs: Infos, outputs: Infos) -> Size:
        x, weights = inputs[:2]
        return x.shape[0] * product(spatial_sizes(x.shape, self.data_layout)) * weights.size

    def windows(self, inputs: Infos) -> tuple[Window, ...]:
        """Those of the convolution that this reverses: `extent` is the output's size, and `count` the input's."""
        result = []
        for axis, (count, taps) in enumerate(zip(spatial_sizes(inputs[0].shape, self.data_layout), self.taps(inputs))):
            stride, dilation, before = self.strides[axis], self.dilations[axis], self.pads[axis][0]
            reach = span(taps, dilation)
            extent = self._stated_sizes[axis] if self._stated_sizes else self._natural_size(axis, count, taps)
            if self.padding is not Padding.EXPLICIT:
                before = same_pads(self.padding, extent, reach + self._output_padding[axis], stride)[0]
            after = (count - 1) * stride + reach - before - extent  # Negative where the output outruns the windows.
            result.append(Window(extent, taps, stride, dilation, before, after, count))
        return tuple(result)

    @property
    def _output_padding(self) -> tuple[int, int]:
        return self.output_padding_y, self.output_padding_x

    @property
    def _stated_sizes(self) -> Shape:
        shape = () if self.output_shape_enabled is False else self.output_shape
        return spatial_sizes(shape, self.data_layout) if len(shape) == 4 else shape

    def _natural_size(self, axis: int, count: Size, taps: Size) -> Size:
        if self.padding is not Padding.EXPLICIT:
            return count * self.strides[axis]
        before, after = self.pads[axis]
        reach = span(taps, self.dilations[axis]) + self._output_padding[axis]
        return (count - 1) * self.strides[axis] + reach - before - after

    def _output_sizes(self, need: Requirements, x: TensorInfo, weights: TensorInfo) -> list[Size]:
        layout, stated = self.data_layout, self._stated_sizes
        need.limit(self.dilations == (1, 1), Code.PARAMETER, "Arm NN cannot dilate it ({})", self.dilations)
        is_whole = equal(channels(x.shape, layout), weights.shape[self.weight_order[-1]])
        need.limit(is_whole, Code.GROUPS, "Arm NN cannot split it into groups", tensor=weights)
        if len(stated) != 2 and (stated or self.output_shape_enabled):
            message = "output_shape has {actual} entries, and needs 4, or 2 for height and width"
            need.abandon(Code.PARAMETER_LENGTH, message, actual=len(self.output_shape))
        if stated and len(self.output_shape) == 4:
            message = "output_shape {} has {} {actual}, and must have {expected}"
            shown = format_shape(self.output_shape)
            need.equal(self.output_shape[0], x.shape[0], Code.OUTPUT_SHAPE, message, shown, "batch size")
            depth = channels(self.output_shape, layout)
            need.equal(depth, weights.shape[0], Code.OUTPUT_SHAPE, message, shown, "channel count")
        sizes = []
        for axis, (count, taps) in enumerate(zip(spatial_sizes(x.shape, layout), self.taps((x, weights)))):
            natural, name = self._natural_size(axis, count, taps), self._axis_name(axis)
            sizes.append(stated[axis] if stated else natural)
            need.at_most(1, count, Code.EMPTY, "the input's {} is {expected}, and must be at least 1", name)
            need.at_most(1, sizes[-1], Code.WINDOW, "the output's {} is {expected}, and must be at least 1", name)
            if isinstance(gap := sizes[-1] - natural, int):
                message = (
                    "output_shape gives a {} of {actual}, a stride or more from the {expected} that the input fills"
                )
                fits = abs(gap) < self.strides[axis]
                need.warn(fits, Code.OUTPUT_SHAPE, message, name, expected=natural, actual=sizes[-1])
        need.stop_if_failed()
        return sizes
