"""Rules that hold on every port of every operator."""

import math

from nnworkloads.descriptors.findings import Code
from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.shapes.conditions import all_of, at_most
from nnworkloads.shapes.dims import Dim, is_bare
from nnworkloads.shapes.dtypes import QUANTIZED, SYMMETRIC, DataType
from nnworkloads.shapes.tensor import Quantization, TensorInfo

_SCALED = QUANTIZED | {DataType.INT32, DataType.INT64}  # A bias is a plain integer with a scale.


def check_quantization(need: Requirements, tensor: TensorInfo, quantization: Quantization) -> None:
    scales, zero_points, axis = quantization.scales, quantization.zero_points, quantization.axis
    if tensor.dtype not in _SCALED:
        need.that(False, Code.DATA_TYPE, "{actual} cannot be quantised", tensor=tensor, actual=tensor.dtype)
        return
    if not (min(scales) > 0 and sum(scales) < math.inf):
        scale = next(scale for scale in scales if not 0 < scale < math.inf)
        need.that(False, Code.SCALE, "a scale must be finite and positive, not {actual}", tensor=tensor, actual=scale)
    if any(zero_points):
        low, high = tensor.dtype.range
        worst = min(zero_points) if min(zero_points) < low else max(zero_points)
        message = "zero point {actual} is outside {}'s range of {}..{}"
        fits = need.that(
            low <= worst <= high, Code.ZERO_POINT, message, tensor.dtype, low, high, tensor=tensor, actual=worst
        )
        message, actual = "{} is symmetric, so its zero point should be 0, not {actual}", max(zero_points, key=abs)
        symmetric = fits and tensor.dtype in SYMMETRIC
        need.warn(not symmetric, Code.ZERO_POINT, message, tensor.dtype, tensor=tensor, expected=0, actual=actual)
    if len(zero_points) != len(scales):
        message = "there are {expected} scales, but {actual} zero points"
        need.that(False, Code.PER_AXIS, message, tensor=tensor, expected=len(scales), actual=len(zero_points))
    if axis is None:
        need.that(len(scales) == 1, Code.PER_AXIS, "{} scales need an axis", len(scales), tensor=tensor)
    elif not 0 <= axis < len(tensor.shape):
        need.that(False, Code.PER_AXIS, "the quantised axis {actual} does not exist", tensor=tensor, actual=axis)
    else:
        message = "there are {actual} scales for the {expected} indices of axis {}"
        need.equal(len(scales), tensor.shape[axis], Code.PER_AXIS, message, axis, tensor=tensor)


def check_declared(need: Requirements, declared: TensorInfo, inferred: TensorInfo) -> None:
    """Holds a declared output to the inferred one. An unknown rank declares nothing, an unnamed dim only its bounds."""
    if declared.has_rank and declared.shape != inferred.shape:
        expected = inferred.shape
        if len(expected) == len(declared.shape):
            expected = tuple(given if is_bare(given) else size for given, size in zip(declared.shape, expected))
        need.shape(declared, expected, Code.OUTPUT_SHAPE)
        for axis, (given, size) in enumerate(zip(declared.shape, inferred.shape)):
            if isinstance(given, Dim) and given.declared and is_bare(given):
                within = all_of(at_most(given.min, size), given.max is None or at_most(size, given.max))
                message = "axis {} is {actual}, outside its declared bounds"
                need.that(within, Code.OUTPUT_SHAPE, message, axis, tensor=declared, actual=size)
    if declared.dtype is not inferred.dtype:
        message = "the type is {actual}, and must be {expected}"
        need.that(False, Code.TYPE_MISMATCH, message, tensor=declared, expected=inferred.dtype, actual=declared.dtype)
    elif declared.quantization != inferred.quantization:
        message = "this output has one scale, not one for each index"
        need.that(inferred.is_per_axis or not declared.is_per_axis, Code.PER_AXIS, message, tensor=declared)
        need.warn(
            declared.dtype not in QUANTIZED,
            Code.QUANTIZATION_MISMATCH,
            "it is declared with {actual}, but its values are stored with {expected}, and are not rescaled",
            tensor=declared,
            expected=inferred.quantization,
            actual=declared.quantization,
            hint="give it that quantisation, and add a Quantize layer to change it",
        )
