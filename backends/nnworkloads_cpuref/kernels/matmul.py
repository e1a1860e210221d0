"""Matrix products."""

import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref.quantization import dequantize, quantize
from nnworkloads_cpuref.requantization import Scaling
from nnworkloads_cpuref.table import kernel
from nnworkloads_cpuref.weighted_sums import Apply, Arithmetic, WeightedSum, convolution_scaling


@kernel(nw.FullyConnectedQueueDescriptor)
def _fully_connected(op: nw.FullyConnectedQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    shape = layer.outputs[0].info.static_shape
    rows = int(np.prod(shape[:-1])), layer.inputs[1].info.static_shape[op.weight_order[1]]
    product = WeightedSum(
        layer=layer,
        geometry=lambda arithmetic: _product(arithmetic, arithmetic.weights.transpose(op.weight_order[::-1])),
        channel_axis=op.weight_order[0],
        scaling=_fully_connected_scaling(layer),
        row_axes=(1,),
        asymmetric=op.asymmetric_quantize_inputs,
    ).kernel()
    return lambda x, *operands: np.reshape(product(x.reshape(rows), *operands), shape)


@kernel(nw.BatchMatMulQueueDescriptor)
def _batch_mat_mul(op: nw.BatchMatMulQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    x, y = (tensor.info for tensor in layer.inputs)
    out, left, right = layer.outputs[0].info, op.operand_order(0, x.rank), op.operand_order(1, y.rank)

    def restored(result: nw.Array) -> nw.Array:
        if op.data_layout_x.channels_first or not result.size:
            return result.reshape(out.static_shape)
        return np.moveaxis(result, -3, -1)

    if op.adjoint_x or op.adjoint_y:

        def operand(array: nw.Array, info: nw.TensorInfo, order: tuple[int, ...], adjoint: bool) -> nw.Array:
            real = dequantize(array, info).astype(np.float64).transpose(order)
            return _adjugate(real) if adjoint else real

        return lambda a, b: quantize(
            restored(operand(a, x, left, op.adjoint_x) @ operand(b, y, right, op.adjoint_y)), out
        )

    def geometry(arithmetic: Arithmetic) -> Apply:
        matrices = arithmetic.weights.transpose(right)
        return _product(arithmetic, matrices if y.rank > 1 else matrices[:, None])

    product = WeightedSum(
        layer=layer,
        geometry=geometry,
        channel_axis=right[-1] if y.rank > 1 else None,
        # LiteRT takes scales per axis only in FULLY_CONNECTED.
        scaling=(_fully_connected_scaling if y.is_per_axis else convolution_scaling)(layer),
        is_uniform=y.rank <= 2,
        row_axes=(-1,),
        asymmetric=op.asymmetric_quantize_inputs,
    ).kernel()
    return lambda a, b: restored(np.asarray(product(a.transpose(left) if x.rank > 1 else a[None], b)))


def _fully_connected_scaling(layer: nw.Layer) -> Scaling:
    return Scaling.WIDE if layer.inputs[1].info.dtype is nw.DataType.QSYMM_S16 else Scaling.DOUBLE


def _product(arithmetic: Arithmetic, matrices: nw.Array) -> Apply:
    finish = arithmetic.finisher(1)

    def apply(x: nw.Array) -> nw.Array:
        x = np.asarray(x, matrices.dtype)
        if matrices.ndim == 2 and x.ndim > 2 and x.size:  # One large product is faster than a stack of them.
            sums = (x.reshape(-1, x.shape[-1]) @ matrices).reshape(*x.shape[:-1], -1)
        else:
            sums = x @ matrices
        out = sums if sums.dtype == arithmetic.output_type else np.empty(sums.shape, arithmetic.output_type)
        finish(sums, out)
        return out

    return apply


def _adjugate(matrices: nw.Array) -> nw.Array:
    """Through the singular values, so that matrices with no inverse have one too."""
    is_finite = np.isfinite(matrices).all(axis=(-2, -1), keepdims=True)
    u, values, v = np.linalg.svd(np.where(is_finite, matrices, 0))
    others = np.where(np.eye(values.shape[-1], dtype=bool), 1, values[..., None, :]).prod(axis=-1)
    sign = np.sign(np.linalg.det(u @ v))[..., None, None]
    return np.where(is_finite, sign * ((u * others[..., None, :]) @ v).swapaxes(-1, -2), np.nan)
