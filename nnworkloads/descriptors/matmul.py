"""Matrix products. Their types are those of the convolutions."""

from nnworkloads.descriptors.base import Infos, QueueDescriptor, descriptor
from nnworkloads.descriptors.conversion import Rounding
from nnworkloads.descriptors.dot_products import limit_weights, require_bias_flag, weighted_sum
from nnworkloads.descriptors.findings import Code
from nnworkloads.descriptors.limits import Limits
from nnworkloads.descriptors.numeric import ARMNN_REALS
from nnworkloads.descriptors.options import DataLayout, FusedActivation
from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.shapes.conditions import equal
from nnworkloads.shapes.dims import Shape, Size
from nnworkloads.shapes.dtypes import FLOATS, QUANTIZED
from nnworkloads.shapes.tensor import TensorInfo, format_shape


@descriptor
class FullyConnectedQueueDescriptor(QueueDescriptor):
    """Multiplies rows of the input by a matrix of weights, and adds a bias.

    The weights are [inputs, outputs], or [outputs, inputs] with `transpose_weight_matrix`, as TFLite has them. The
    input is flattened to rows of that many inputs, unless `keep_dims` keeps its leading axes. A float32 input with
    quantised weights is quantised row by row during the run, around zero unless `asymmetric_quantize_inputs`.
    """

    transpose_weight_matrix: bool = False
    keep_dims: bool = False
    bias_enabled: bool | None = None
    constant_weights: bool | None = None  # Arm NN's hint to its optimiser. It changes nothing here.
    asymmetric_quantize_inputs: bool = False
    rounding: Rounding = Rounding.HALF_AWAY_FROM_ZERO
    fused_activation: FusedActivation = FusedActivation.NONE

    limits = Limits(types=ARMNN_REALS)

    @property
    def weight_order(self) -> tuple[int, int]:
        """The transposition that makes the weights [outputs, inputs]."""
        return (0, 1) if self.transpose_weight_matrix else (1, 0)

    def multiply_accumulates(self, inputs: Infos, outputs: Infos) -> Size:
        return outputs[0].size * inputs[1].shape[self.weight_order[1]]

    def rule(
        self, need: Requirements, x: TensorInfo, weights: TensorInfo, bias: TensorInfo | None = None
    ) -> TensorInfo:
        require_bias_flag(need, self.bias_enabled, bias)
        need.rank(x, at_least=1)
        need.rank(weights, 2)
        units, depth = (weights.shape[axis] for axis in self.weight_order)
        shape = (*self._rows(need, x, weights, depth), units)
        ranks = len(x.shape), len(shape)
        message = "the input has rank {} and the output {}; Arm NN takes 2 or 4, and gives 2"
        need.limit(ranks in ((2, 2), (4, 2)), Code.RANK, message, *ranks)
        if bias is not None:
            message = "the rank is {actual}, and Arm NN takes 1"
            need.limit(len(bias.shape) == 1, Code.RANK, message, tensor=bias, expected=1, actual=len(bias.shape))
        limit_weights(need, x, weights)
        return weighted_sum(need, x, weights, bias, shape=shape, channel_axis=self.weight_order[0], depth=depth)

    def _rows(self, need: Requirements, x: TensorInfo, weights: TensorInfo, depth: Size) -> Shape:
        form = "[outputs, inputs]" if self.transpose_weight_matrix else "[inputs, outputs]"
        hint = f"with transpose_weight_matrix={self.transpose_weight_matrix}, the weights are {form}"
        if self.keep_dims:
            message = "the last axis has size {actual}, but the weights take {expected} inputs"
            need.equal(x.shape[-1], depth, Code.SHAPE_MISMATCH, message, hint=hint)
            return x.shape[:-1]
        if len(x.shape) == 2 and x.shape[1] == depth:
            return x.shape[:1]
        message = "the weights take {expected} inputs, and must take at least 1"
        if not need.at_most(1, depth, Code.EMPTY, message, tensor=weights):
            return (0,)
        message = "its {actual} elements do not divide into rows of the {expected} inputs that the weights take"
        need.that(equal(x.size % depth, 0), Code.SHAPE_MISMATCH, message, expected=depth, actual=x.size, hint=hint)
        return (x.size // depth,)


@descriptor
class BatchMatMulQueueDescriptor(QueueDescriptor):
    """Multiplies matrices, broadcasting over the other axes. `MatMulQueueDescriptor` is another name for it.

    The matrices are the last two axes, or in NHWC and NDHWC the two before the last. An operand of rank 1 is a
    vector, as in NumPy. As in Arm NN, the adjoint is the adjugate of a square matrix: TFLite's `adj_x` is
    `transpose_x`. Types are as in FullyConnected, with `y` as the weights.
    """

    transpose_x: bool = False
    transpose_y: bool = False
    adjoint_x: bool = False
    adjoint_y: bool = False
    data_layout_x: DataLayout = DataLayout.NCHW
    data_layout_y: DataLayout = DataLayout.NCHW
    asymmetric_quantize_inputs: bool = False
    rounding: Rounding = Rounding.HALF_AWAY_FROM_ZERO

    limits = Limits(types=ARMNN_REALS, port_types={"y": ARMNN_REALS})

    def operand_order(self, index: int, rank: int) -> tuple[int, ...]:
        """The transposition that makes operand 0 or 1 [*batch, rows, columns], as it is multiplied."""
        axes = list(range(rank))
        if not self.data_layout_x.channels_first:
            axes[-3:] = axes[-1], axes[-3], axes[-2]
        if (self.transpose_x, self.transpose_y)[index]:
            axes[-2:] = axes[:-3:-1]
        return tuple(axes)

    def multiply_accumulates(self, inputs: Infos, outputs: Infos) -> Size:
        return outputs[0].size * inputs[0].shape[self.operand_order(0, inputs[0].rank)[-1]]

    def rule(self, need: Requirements, x: TensorInfo, y: TensorInfo) -> TensorInfo:
        channels_last = not self.data_layout_x.channels_first
        if self.data_layout_y.channels_first == channels_last:
            message = "the layouts {} and {} keep their matrices on different axes"
            need.abandon(Code.PARAMETER, message, self.data_layout_x, self.data_layout_y)
        left, right = self._operand(need, x, 0), self._operand(need, y, 1)
        message = "{} has {actual} columns, and {} has {expected} rows, as they are multiplied; they must be equal"
        inner = right[-2] if len(right) > 1 else right[0]
        if left[-1] != inner:
            need.equal(left[-1], inner, Code.SHAPE_MISMATCH, message, format_shape(left), format_shape(right))
        if len(left) != len(right) and min(len(left), len(right)) > 1:
            self._limit_unequal_ranks(need, y, left, right)
        batch = need.broadcast(left[:-2], right[:-2])
        matrix = (*left[-2:-1], *(right[-1:] if len(right) > 1 else ()))
        shape = (*batch[:-1], *matrix, batch[-1]) if channels_last else (*batch, *matrix)
        if x.dtype in FLOATS and y.dtype in QUANTIZED:
            need.limit(False, Code.TYPE_MISMATCH, "Arm NN does not quantise a float operand during a run", tensor=y)
        axis = self.operand_order(1, len(right))[-1] if len(right) > 1 else None
        return weighted_sum(need, x, y, None, shape=shape, channel_axis=axis, depth=inner)

    def _operand(self, need: Requirements, tensor: TensorInfo, index: int) -> Shape:
        port, layout = "xy"[index], (self.data_layout_x, self.data_layout_y)[index]
        transpose, adjoint = ((self.transpose_x, self.adjoint_x), (self.transpose_y, self.adjoint_y))[index]
        need.rank(tensor, at_least=3 if not layout.channels_first else 2 if transpose or adjoint else 1)
        rank, least = len(tensor.shape), len(layout) - 2
        message = "the rank is {actual}, and Arm NN takes at least {expected}"
        need.limit(rank >= least, Code.RANK, message, tensor=tensor, expected=least, actual=rank)
        shape = tuple(tensor.shape[axis] for axis in self.operand_order(index, rank))
        if adjoint:
            need.that(not transpose, Code.PARAMETER, "transpose_{0} and adjoint_{0} exclude each other", port)
            need.dtype(tensor, FLOATS | QUANTIZED)
            message = "adjoint_{} needs square matrices, not {actual} x {expected}"
            hint = f"TFLite's is transpose_{port}"
            need.equal(shape[-2], shape[-1], Code.SHAPE_MISMATCH, message, port, tensor=tensor, hint=hint)
        return shape

    def _limit_unequal_ranks(self, need: Requirements, y: TensorInfo, left: Shape, right: Shape) -> None:
        """Arm NN 23.08 looks for y's rows on the axis where x has its own, and so passes only by chance."""
        seen, axis = right, len(left) - 2
        if not self.data_layout_x.channels_first:
            seen, axis = (*right[:-3], *right[-2:], right[-3]), axis - 1
        message = "the rank is {actual} and x's is {expected}, so Arm NN would look for the rows on the wrong axis"
        hint = f"reshape both operands to rank {max(len(left), len(right))}"
        fits = axis < len(seen) and equal(seen[axis], left[-1])
        need.limit(fits, Code.RANK, message, tensor=y, expected=len(left), actual=len(right), hint=hint)


MatMulQueueDescriptor = BatchMatMulQueueDescriptor
