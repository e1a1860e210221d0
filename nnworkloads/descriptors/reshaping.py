"""Operators that give the same elements another shape or order."""

import math
from enum import auto

from nnworkloads.descriptors.base import QueueDescriptor, descriptor
from nnworkloads.descriptors.findings import Code
from nnworkloads.descriptors.limits import Limits
from nnworkloads.descriptors.moved import Pairs, armnn_reals_and, divided, replaced
from nnworkloads.descriptors.numeric import ARMNN_REALS
from nnworkloads.descriptors.options import DataLayout
from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.shapes.choice import Choice
from nnworkloads.shapes.dims import Shape, Size, product
from nnworkloads.shapes.dtypes import INTEGERS, types
from nnworkloads.shapes.tensor import Quantization, TensorInfo, format_shape


@descriptor
class ReshapeQueueDescriptor(QueueDescriptor):
    """Gives the elements `target_shape`, in which one -1 stands for whatever size fits.

    With `zero_copies`, as in ONNX, a 0 stands for the input's size on the same axis.
    """

    target_shape: Shape
    zero_copies: bool = False

    limits = Limits(types=armnn_reals_and("bool int32"))

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        need.per_tensor(x)
        target, total = self.target_shape, x.size
        if self.zero_copies:
            if 0 in target[x.rank :]:
                need.abandon(Code.PARAMETER, "a 0 in {} copies an axis that does not exist", format_shape(target))
            target = tuple(x.shape[axis] if size == 0 else size for axis, size in enumerate(target))
        given = [size for size in target if size != -1]
        need.at_least(0, target_shape=given)
        if len(target) - len(given) > 1:
            need.abandon(Code.PARAMETER, "{} may have only one -1", format_shape(target))
        need.stop_if_failed()
        count = product(given)
        if len(given) == len(target):
            if count != total:
                message = "it has {actual} elements, and {} has {expected}"
                need.equal(total, count, Code.ELEMENT_COUNT, message, format_shape(target))
            return x.with_shape(target)
        need.at_most(1, count, Code.EMPTY, "any size fits the -1 in {}, as another size is 0", format_shape(target))
        need.stop_if_failed()
        message = "its {} elements do not fit {}: they are no multiple of {}"
        need.equal(total % count, 0, Code.ELEMENT_COUNT, message, total, format_shape(target), count)
        return x.with_shape(replaced(target, target.index(-1), total // count))


@descriptor
class TransposeQueueDescriptor(QueueDescriptor):
    """Reorders the axes as NumPy, TFLite and ONNX do: output axis i is input axis `dim_mappings[i]`."""

    dim_mappings: tuple[int, ...]

    limits = Limits(min_rank=1)

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        order = self.dim_mappings
        need.one_per_axis(x, dim_mappings=order)
        if not _is_permutation(order):
            message = "dim_mappings {actual} must name each of the axes 0..{} once"
            need.abandon(Code.PARAMETER, message, x.rank - 1, actual=list(order))
        quantization = x.quantization
        if quantization is not None and quantization.axis is not None:
            quantization = Quantization(quantization.scales, quantization.zero_points, order.index(quantization.axis))
        return TensorInfo([x.shape[axis] for axis in order], x.dtype, quantization)


@descriptor
class PermuteQueueDescriptor(QueueDescriptor):
    """Reorders the axes the opposite way to Transpose: input axis i becomes output axis `dim_mappings[i]`."""

    dim_mappings: tuple[int, ...]

    limits = Limits(min_rank=1)

    def general(self) -> TransposeQueueDescriptor:
        order = self.dim_mappings
        inverse = tuple(map(order.index, range(len(order)))) if _is_permutation(order) else order
        return TransposeQueueDescriptor(dim_mappings=inverse)

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        return self.general().rule(need, x)


def _is_permutation(order: tuple[int, ...]) -> bool:
    return sorted(order) == list(range(len(order)))


@descriptor
class ReverseV2QueueDescriptor(QueueDescriptor):
    """Reverses some axes: those in `axes`, or, as in Arm NN, those in a second input."""

    axes: tuple[int, ...] | None = None

    limits = Limits(types=armnn_reals_and("qsymm_s8 int32"), max_rank=4, port_types={"axis": types("int32")})

    def rule(self, need: Requirements, x: TensorInfo, axis: TensorInfo | None = None) -> TensorInfo:
        need.per_tensor(x)
        if (axis is None) == (self.axes is None):
            need.abandon(Code.INPUT_COUNT, "give the axes either as the parameter axes, or as a second input")
        axes = self.axes or ()
        if axis is not None:
            need.rank(axis, 0, 1)
            need.at_most(axis.size, x.rank, Code.AXIS, "it lists {actual} axes, of {expected}", tensor=axis)
            if need.dtype(axis, INTEGERS) and axis.value is not None:
                axes = tuple(axis.value.ravel().tolist())
        distinct = {need.axis(each, x.rank) for each in axes}
        need.that(len(distinct) == len(axes), Code.AXIS, "{actual} names an axis twice", actual=list(axes))
        return x.with_shape(x.shape)


@descriptor
class ChannelShuffleQueueDescriptor(QueueDescriptor):
    """Views `axis` as `num_groups` groups, and interleaves them: the first of each group, then the second, and on."""

    num_groups: int
    axis: int = 0

    limits = Limits()

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        need.per_tensor(x)
        need.at_least(1, num_groups=self.num_groups)
        axis = need.axis(self.axis, x.rank)
        need.stop_if_failed()
        divided(need, x.shape[axis], self.num_groups, "the size of axis {}", axis)
        return x.with_shape(x.shape)


def _parts(need: Requirements, x: TensorInfo, layout: DataLayout, spatial: int) -> tuple[Size, Shape, Shape]:
    """The batch, the sizes of the axes that blocks cover, and the remaining sizes."""
    need.per_tensor(x)
    need.rank(x, at_least=spatial + 1)
    need.limit(len(layout) == 4, Code.PARAMETER, "Arm NN takes NHWC or NCHW here, not {actual}", actual=layout)
    need.stop_if_failed()
    if layout.channels_first:
        need.rank(x, spatial + 2)
        return x.shape[0], x.shape[2:], x.shape[1:2]
    return x.shape[0], x.shape[1 : spatial + 1], x.shape[spatial + 1 :]


def _whole(x: TensorInfo, layout: DataLayout, batch: Size, spatial: list[Size], rest: Shape) -> TensorInfo:
    return x.with_shape((batch, *rest, *spatial) if layout.channels_first else (batch, *spatial, *rest))


def _image_parts(need: Requirements, x: TensorInfo, layout: DataLayout, block: int) -> tuple[Size, Shape, Shape]:
    need.at_least(1, block_size=block)
    need.that(len(layout) == 4, Code.PARAMETER, "the layout must be NHWC or NCHW, not {actual}", actual=layout)
    need.rank(x, 4)
    return _parts(need, x, layout, 2)


@descriptor
class SpaceToDepthQueueDescriptor(QueueDescriptor):
    """Moves each square of `block_size` by `block_size` pixels into the channels of one pixel."""

    block_size: int = 1
    data_layout: DataLayout = DataLayout.NHWC

    limits = Limits(types=ARMNN_REALS)

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        block = self.block_size
        batch, spatial, (channels,) = _image_parts(need, x, self.data_layout, block)
        sizes = [divided(need, size, block, name) for name, size in zip(("height", "width"), spatial)]
        return _whole(x, self.data_layout, batch, sizes, (channels * block**2,))


class DepthToSpaceMode(Choice):
    """How the input's channels are ordered: by row, column and depth (DCR), or with the depth outermost (CRD)."""

    DCR = auto()
    CRD = auto()


@descriptor
class DepthToSpaceQueueDescriptor(QueueDescriptor):
    """Spreads the channels of each pixel over a square of `block_size` by `block_size` pixels."""

    block_size: int = 1
    data_layout: DataLayout = DataLayout.NHWC
    mode: DepthToSpaceMode = DepthToSpaceMode.DCR

    limits = Limits(types=ARMNN_REALS)

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        block = self.block_size
        batch, spatial, (channels,) = _image_parts(need, x, self.data_layout, block)
        need.limit(self.mode is DepthToSpaceMode.DCR, Code.PARAMETER, "Arm NN has only the mode dcr")
        depth = divided(need, channels, block**2, "channels")
        return _whole(x, self.data_layout, batch, [size * block for size in spatial], (depth,))


def _block_parts(
    need: Requirements, x: TensorInfo, layout: DataLayout, blocks: tuple[int, ...], name: str, margins: Pairs
) -> tuple[Size, Shape, Shape]:
    need.at_least(1, block_shape=blocks)
    need.at_least(0, **{name: [amount for pair in margins for amount in pair]})
    need.that(bool(blocks), Code.PARAMETER_LENGTH, "block_shape is empty")
    message = "{} has {actual} entries, and block_shape has {expected}"
    need.equal(len(margins), len(blocks), Code.PARAMETER_LENGTH, message, name)
    parts = _parts(need, x, layout, len(blocks))
    message = "Arm NN takes a block_shape of 1 entry at rank 3, or of 2 at rank 4, not of {} at rank {}"
    need.limit((len(blocks), x.rank) in ((1, 3), (2, 4)), Code.RANK, message, len(blocks), x.rank)
    return parts


def _or_zeros(margins: Pairs | None, blocks: tuple[int, ...]) -> Pairs:
    return ((0, 0),) * len(blocks) if margins is None else margins


@descriptor
class SpaceToBatchNdQueueDescriptor(QueueDescriptor):
    """Pads the spatial axes with zeros, and makes each position within a block of `block_shape` a batch of its own."""

    block_shape: tuple[int, ...] = (1, 1)
    pad_list: Pairs | None = None
    data_layout: DataLayout = DataLayout.NHWC

    limits = Limits(types=ARMNN_REALS)

    @property
    def margins(self) -> Pairs:
        return _or_zeros(self.pad_list, self.block_shape)

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        blocks, layout = self.block_shape, self.data_layout
        batch, spatial, rest = _block_parts(need, x, layout, blocks, "pad_list", self.margins)
        sizes = [
            divided(need, before + size + after, block, "spatial axis {}: {} + {} + {}", axis, before, size, after)
            for axis, (size, block, (before, after)) in enumerate(zip(spatial, blocks, self.margins))
        ]
        return _whole(x, layout, batch * math.prod(blocks), sizes, rest)


@descriptor
class BatchToSpaceNdQueueDescriptor(QueueDescriptor):
    """The inverse of SpaceToBatchNd: interleaves batches into blocks of `block_shape`, and cuts off the `crops`."""

    block_shape: tuple[int, ...] = (1, 1)
    crops: Pairs | None = None
    data_layout: DataLayout = DataLayout.NHWC

    limits = Limits(types=ARMNN_REALS)

    @property
    def margins(self) -> Pairs:
        return _or_zeros(self.crops, self.block_shape)

    def rule(self, need: Requirements, x: TensorInfo) -> TensorInfo:
        blocks, layout = self.block_shape, self.data_layout
        batch, spatial, rest = _block_parts(need, x, layout, blocks, "crops", self.margins)
        sizes = []
        for axis, (size, block, (before, after)) in enumerate(zip(spatial, blocks, self.margins)):
            message = "spatial axis {}: the crops {} + {} exceed its size of {expected}"
            need.at_most(before + after, size * block, Code.OUT_OF_BOUNDS, message, axis, before, after)
            sizes.append(size * block - before - after)
        return _whole(x, layout, divided(need, batch, math.prod(blocks), "the batch"), sizes, rest)
