"""FULLY_CONNECTED and BATCH_MATMUL."""

from nnworkloads.descriptors.matmul import BatchMatMulQueueDescriptor, FullyConnectedQueueDescriptor
from nnworkloads.errors import UnsupportedError
from nnworkloads.formats.tflite.lowering import Lowering, writes
from nnworkloads.formats.tflite.operators.moving import reshaped
from nnworkloads.formats.tflite.operators.weights import (
    bias_vector,
    in_whole_bytes,
    kernel_types,
    operands,
    recoded,
    result_in,
)
from nnworkloads.formats.tflite.reading import NotModelled, Operator, reads
from nnworkloads.graph.graph import Layer, Tensor
from nnworkloads.shapes.dtypes import FLOATS, QUANTIZED, DataType

_MAX_RANK = 5


@reads("FULLY_CONNECTED")
def _read_fully_connected(op: Operator) -> None:
    if op.options["weights_format"]:
        raise NotModelled("its weights are shuffled for one kernel")
    descriptor = FullyConnectedQueueDescriptor(
        transpose_weight_matrix=True,
        keep_dims=op.options["keep_num_dims"],
        asymmetric_quantize_inputs=op.options["asymmetric_quantize_inputs"],
        fused_activation=op.activation,
    )
    op.emit(descriptor, *operands(op, 0, 1, 2))


@reads("BATCH_MATMUL")
def _read_batch_mat_mul(op: Operator) -> None:
    if any(output.dtype is DataType.INT32 for output in op.outputs) and _has_zero_points(op[0], op[1]):
        raise NotModelled("TFLite ignores its zero points when the output is int32")
    descriptor = BatchMatMulQueueDescriptor(
        transpose_x=op.options["adj_x"],
        transpose_y=op.options["adj_y"],
        asymmetric_quantize_inputs=op.options["asymmetric_quantize_inputs"],
    )
    op.emit(descriptor, op[0], op[1])


@writes(FullyConnectedQueueDescriptor)
def _write_fully_connected(out: Lowering, op: FullyConnectedQueueDescriptor, layer: Layer) -> None:
    _fully_connected(out, op, layer.outputs[0], *layer.inputs)


def _fully_connected(
    out: Lowering, op: FullyConnectedQueueDescriptor, y: Tensor, x: Tensor, weights: Tensor, bias: Tensor | None = None
) -> None:
    def add(x: Tensor, weights: Tensor, y: Tensor, *, needs_bias: bool = False) -> None:
        out.operator(
            "FULLY_CONNECTED",
            [x, weights, bias_vector(out, x, weights, bias, weights.info.shape[0]) if bias or needs_bias else None],
            [y],
            "FullyConnectedOptions",
            op_version=6,  # The first that keeps dims and may have no bias.
            keep_num_dims=op.keep_dims,
            asymmetric_quantize_inputs=op.asymmetric_quantize_inputs,
            fused_activation_function=op.fused_activation,
        )

    weights = weights if op.transpose_weight_matrix else out.transposed(weights, (1, 0))
    types = x.info.dtype, weights.info.dtype, y.info.dtype
    if types == (DataType.QASYMM_U8, DataType.QASYMM_U8, DataType.QSYMM_S16) and not weights.info.is_per_axis:
        add(x, weights, y, needs_bias=True)  # LiteRT crashes without one.
    else:
        with kernel_types(out, x, weights, y, 0) as tensors:
            add(*tensors)


@writes(BatchMatMulQueueDescriptor)
def _write_batch_mat_mul(out: Lowering, op: BatchMatMulQueueDescriptor, layer: Layer) -> None:
    (x, y), (output,) = layer.inputs, layer.outputs
    if op.adjoint_x or op.adjoint_y:
        raise UnsupportedError("TFLite has no adjugate")
    if not op.data_layout_x.channels_first:
        x, y = (out.transposed(t, (*range(t.info.rank - 3), *(t.info.rank - i for i in (1, 3, 2)))) for t in (x, y))
        *batch, rows, columns, depth = output.info.shape
        result = out.temporary(output.info.with_shape((*batch, depth, rows, columns)))
        _product(out, op, x, y, result)
        out.transposed(result, (*range(len(batch)), *(len(batch) + i for i in (1, 2, 0))), output)
    elif x.info.rank == 1 or y.info.rank == 1:
        shape = [*output.info.shape, *((1,) if y.info.rank == 1 else ())]
        if x.info.rank == 1:
            shape.insert(len(shape) - 1, 1)
            x = reshaped(out, x, (1, *x.info.shape))
        if y.info.rank == 1:
            y = reshaped(out, y, (*y.info.shape, 1))
        result = out.temporary(output.info.with_shape(shape))
        _product(out, op, x, y, result)
        reshaped(out, result, output)
    else:
        _product(out, op, x, y, output)


def _product(out: Lowering, op: BatchMatMulQueueDescriptor, x: Tensor, y: Tensor, output: Tensor) -> None:
    if y.info.rank == 2 and y.info.is_per_axis:
        dense = FullyConnectedQueueDescriptor(
            transpose_weight_matrix=op.transpose_y,
            keep_dims=True,
            asymmetric_quantize_inputs=op.asymmetric_quantize_inputs,
        )
        x = out.transposed(x, (*range(x.info.rank - 2), x.info.rank - 1, x.info.rank - 2)) if op.transpose_x else x
        _fully_connected(out, dense, output, x, y)
        return
    x, y = recoded(out, x, signed=True), recoded(out, in_whole_bytes(y), signed=True)
    is_raw = x.info.dtype.numpy == y.info.dtype.numpy == "int8" and output.info.dtype is DataType.INT32
    is_real = {x.info.dtype, y.info.dtype} <= FLOATS | QUANTIZED
    is_plain = is_real and x.info.dtype.numpy.itemsize == output.info.dtype.numpy.itemsize
    if y.info.is_per_axis:
        raise UnsupportedError("TFLite takes scales per axis only for an operand of rank 2")
    if not (is_raw or is_plain):
        raise UnsupportedError(f"TFLite has no BATCH_MATMUL for {x.info.dtype} x {y.info.dtype} -> {output.info.dtype}")
    if (is_raw or x.info.dtype in FLOATS) and _has_zero_points(x, y):
        raise UnsupportedError(f"TFLite's BATCH_MATMUL ignores zero points when its output is {output.info.dtype}")
    if output.info.rank > _MAX_RANK:
        raise UnsupportedError(f"TFLite's BATCH_MATMUL takes at most rank {_MAX_RANK}")
    with result_in(out, output, signed=True) as result:
        options = {"adj_x": op.transpose_x, "adj_y": op.transpose_y}
        options["asymmetric_quantize_inputs"] = op.asymmetric_quantize_inputs
        out.operator("BATCH_MATMUL", [x, y], [result], "BatchMatMulOptions", **options)  # type: ignore[arg-type]


def _has_zero_points(*tensors: Tensor) -> bool:
    return any(any(tensor.info.quantization.zero_points) for tensor in tensors if tensor.info.quantization)
