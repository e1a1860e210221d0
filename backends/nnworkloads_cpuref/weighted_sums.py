"""The arithmetic of convolutions and matrix products for every type, apart from their geometry.

Integers are summed by BLAS too: float32 is exact while no partial sum passes 2**24, and float64 up to 2**53.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from attrs import frozen

import nnworkloads as nw
from nnworkloads_cpuref.dynamic_range import quantized_rows
from nnworkloads_cpuref.quantization import activation_range, dequantize, quantize, scales_and_zero_points, working_type
from nnworkloads_cpuref.requantization import Finish, Requantizer, Scaling, exact_type, tiled

Apply = Callable[[nw.Array], nw.Array]


class Arithmetic(NamedTuple):
    """What a geometry computes with. It converts the input to the weights' type, and sums in that."""

    weights: nw.Array
    padding: int  # The input value that stands for zero.
    finisher: Callable[[int], Finish]  # Takes how many times a block's last axis runs over the channels.
    output_type: np.dtype[Any]


@frozen(kw_only=True)
class WeightedSum:
    """A layer whose inputs are x, the weights and perhaps a bias."""

    layer: nw.Layer
    geometry: Callable[[Arithmetic], Apply]
    channel_axis: int | None  # Of the weights.
    scaling: Scaling
    is_uniform: bool = True  # Whether each output sums over all the weights of its channel.
    # For dynamic range: the input axes that share a step, and how steps or channel scales line up with the output.
    row_axes: tuple[int, ...]
    asymmetric: bool
    per_row: Apply = lambda steps: steps
    per_channel: Apply = lambda scales: scales

    @property
    def _x(self) -> nw.TensorInfo:
        return self.layer.inputs[0].info

    @property
    def _weights(self) -> nw.TensorInfo:
        return self.layer.inputs[1].info

    @property
    def _y(self) -> nw.TensorInfo:
        return self.layer.outputs[0].info

    @property
    def _activation(self) -> nw.FusedActivation:
        return getattr(self.layer.descriptor, "fused_activation", nw.FusedActivation.NONE)

    def kernel(self) -> nw.Kernel:
        if not self._y.size:
            return lambda *_: np.empty(self._y.static_shape, self._y.dtype.numpy)
        quantization = self._weights.quantization
        if quantization and self._weights.is_per_axis and quantization.axis != self.channel_axis:
            prepare = self._dequantized
        elif self._x.dtype in nw.FLOATS:
            prepare = self._dynamic_range if quantization else self._floats
        else:
            prepare = self._quantized if self._x.quantization else self._integers
        constants = [tensor.info.value for tensor in self.layer.inputs[1:] if tensor.info.value is not None]
        if len(constants) < len(self.layer.inputs) - 1:
            return lambda x, *operands: prepare(*operands)(x)
        apply = prepare(*constants)
        return lambda x, *_: apply(x)

    def _floats(self, weights: nw.Array, bias: nw.Array | None = None) -> Apply:
        dtype = working_type(self._x)
        finisher = _clamping(None if bias is None else bias.astype(dtype), self._activation)
        return self.geometry(Arithmetic(np.asarray(weights, dtype), 0, finisher, self._y.dtype.numpy))

    def _dequantized(self, weights: nw.Array, bias: nw.Array | None = None) -> Apply:
        """Scales on an axis that is summed over leave no integer accumulator, so this computes with real numbers."""
        if bias is not None:
            bias = dequantize(bias, self.layer.inputs[2].info)
        real, finisher = dequantize(weights, self._weights).astype(np.float64), _clamping(bias, self._activation)
        apply = self.geometry(Arithmetic(real, 0, finisher, real.dtype))
        return lambda x: quantize(apply(dequantize(x, self._x)), self._y)

    def _dynamic_range(self, weights: nw.Array, bias: nw.Array | None = None) -> Apply:
        weights = self._centred(weights)
        weights = weights.astype(exact_type(255 * self._gain(weights)))
        apply = self.geometry(Arithmetic(weights, 0, _clamping(None, nw.FusedActivation.NONE), np.dtype(np.float32)))
        scales = self.per_channel(scales_and_zero_points(self._weights)[0].ravel())
        offsets, bounds = 0 if bias is None else self.per_channel(bias.ravel()), self._activation.range

        def run(x: nw.Array) -> nw.Array:
            levels, steps = quantized_rows(x, self.row_axes, asymmetric=self.asymmetric)
            result: nw.Array = apply(levels) * (self.per_row(steps) * scales) + offsets
            return result if self._activation is nw.FusedActivation.NONE else result.clip(*bounds)

        return run

    def _integers(self, weights: nw.Array, bias: nw.Array | None = None) -> Apply:
        """Plain integers, which wrap around. The input's values decide how cheap a type can hold the sums."""
        weights = self._centred(weights) if self._weights.quantization else weights
        gain, dtype = self._gain(weights), self._y.dtype.numpy
        finisher = _wrapping(bias, activation_range(self._activation, self._y), dtype)
        variant = cache(lambda exact: self.geometry(Arithmetic(weights.astype(exact), 0, finisher, dtype)))
        return lambda x: variant(exact_type(gain * max(int(x.max(initial=0)), -int(x.min(initial=0)))))(x)

    def _quantized(self, weights: nw.Array, bias: nw.Array | None = None) -> Apply:
        weights, zero_point = self._centred(weights), self._x.zero_point
        offsets = np.zeros(1, np.int64) if bias is None else bias.ravel().astype(np.int64)
        magnitudes, totals = self._by_channel(abs(weights), np.float64), self._by_channel(weights, np.int64)
        low, high = self._x.dtype.range
        if self.is_uniform:  # The zero point goes into the bias, which saves a pass over the input.
            offsets = offsets - zero_point * totals
        else:
            low, high = low - zero_point, high - zero_point
        # The products of one sign bound every partial sum.
        reach = (magnitudes * (high - low) + abs(totals * (high + low))) / 2
        dtype, padding = exact_type(reach.max()), zero_point if self.is_uniform else 0
        is_wide = self._x.dtype is nw.DataType.QSYMM_S16 and (bias is None or bias.dtype == np.int64)
        finisher = self._requantizing(offsets, reach, is_wide=is_wide or self.scaling is Scaling.WIDE)
        apply = self.geometry(Arithmetic(weights.astype(dtype), padding, finisher, self._y.dtype.numpy))
        return apply if padding == zero_point else lambda x: apply(np.subtract(x, zero_point, dtype=dtype))

    def _requantizing(self, bias: nw.Array, reach: nw.Array, *, is_wide: bool) -> Callable[[int], Finish]:
        x, y = self._x, self._y
        if y.dtype is nw.DataType.INT32:
            return _wrapping(bias, activation_range(self._activation, nw.TensorInfo((), y.dtype)), y.dtype.numpy)
        scaling, scales = self.scaling, scales_and_zero_points(self._weights)[0].ravel()
        if self.layer.descriptor.parameters["rounding"] is nw.Rounding.HALF_TO_EVEN:
            scaling, factors = Scaling.SINGLE, scales * np.float32(x.scale) / np.float32(y.scale)
        else:
            factors = scales.astype(np.float64) * x.scale / y.scale
        factors, bias, reach = np.broadcast_arrays(factors, bias, reach)
        bounds = activation_range(self._activation, y)
        return Requantizer(
            scaling=scaling, factors=factors, bias=bias, reach=reach, is_wide=is_wide, output=y, bounds=bounds
        ).finish

    def _centred(self, weights: nw.Array) -> nw.Array:
        return np.subtract(weights, scales_and_zero_points(self._weights)[1], dtype=np.int32)

    def _by_channel(self, weights: nw.Array, dtype: type[np.generic]) -> nw.Array:
        others = tuple(axis for axis in range(weights.ndim) if axis != self.channel_axis)
        return np.atleast_1d(weights.sum(others, dtype))

    def _gain(self, weights: nw.Array) -> float:
        return float(self._by_channel(abs(weights.astype(np.float64)), np.float64).max())


def convolution_scaling(layer: nw.Layer) -> Scaling:
    """LiteRT sums int16 in 64 bits, unless the bias has 32 and the convolution is not depthwise."""
    x, _, *bias = (tensor.info.dtype for tensor in layer.inputs)
    is_narrow = bias == [nw.DataType.INT32] and not isinstance(
        layer.descriptor, nw.DepthwiseConvolution2dQueueDescriptor
    )
    return Scaling.WIDE if x is nw.DataType.QSYMM_S16 and not is_narrow else Scaling.TWICE


def _clamping(bias: nw.Array | None, activation: nw.FusedActivation) -> Callable[[int], Finish]:
    def finisher(repeat: int) -> Finish:
        row = None if bias is None else tiled(bias, repeat)
        low, high = activation.range

        def finish(sums: nw.Array, out: nw.Array) -> None:
            if activation is not nw.FusedActivation.NONE:
                if row is not None:
                    sums += row
                sums.clip(low, high, out=out, casting="unsafe")
            elif row is None:
                out[...] = sums
            else:
                np.add(sums, row, out=out, casting="unsafe")

        return finish

    return finisher


def _wrapping(bias: nw.Array | None, bounds: tuple[int, int], dtype: np.dtype[Any]) -> Callable[[int], Finish]:
    def finisher(repeat: int) -> Finish:
        row = None if bias is None else tiled(bias.astype(dtype), repeat)

        def finish(sums: nw.Array, out: nw.Array) -> None:
            out[...] = sums if sums.dtype == np.float32 and dtype == np.int32 else sums.astype(np.int64)
            if row is not None:
                out += row
            if bounds != (np.iinfo(dtype).min, np.iinfo(dtype).max):
                out.clip(*map(dtype.type, bounds), out=out)

        return finish

    return finisher
