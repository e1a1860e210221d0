"""RESIZE_BILINEAR and RESIZE_NEAREST_NEIGHBOR."""

import numpy as np

from nnworkloads.descriptors.findings import Code
from nnworkloads.descriptors.resize import CoordinateMode, NearestRounding, ResizeMethod, ResizeQueueDescriptor
from nnworkloads.errors import UnsupportedError
from nnworkloads.formats.tflite.lowering import Lowering, writes
from nnworkloads.formats.tflite.operators.images import as_floats, channels_last, keeps_quantization, output_sizes
from nnworkloads.formats.tflite.reading import Operator, reads
from nnworkloads.graph.graph import Layer, Tensor
from nnworkloads.shapes.dims import Size
from nnworkloads.shapes.dtypes import QUANTIZED

_FORMS = {
    ResizeMethod.BILINEAR: ("RESIZE_BILINEAR", "ResizeBilinearOptions"),
    ResizeMethod.NEAREST_NEIGHBOR: ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighborOptions"),
}
# align_corners and half_pixel_centers, with the coordinate mode and the rounding that they amount to.
_FLAGS = {
    (False, False): (CoordinateMode.ASYMMETRIC, NearestRounding.FLOOR),
    (False, True): (CoordinateMode.HALF_PIXEL, NearestRounding.ROUND_PREFER_CEIL),
    (True, False): (CoordinateMode.ALIGN_CORNERS, NearestRounding.ROUND_PREFER_CEIL),
}


@reads(*(builtin for builtin, _ in _FORMS.values()))
def _read_resize(op: Operator) -> None:
    if len(sizes := op.sizes(1)) != 2:
        raise op.fail(Code.PARAMETER_LENGTH, f"the size has {len(sizes)} entries, and needs a height and a width")
    descriptor = ResizeQueueDescriptor(
        target_height=sizes[0],
        target_width=sizes[1],
        method=ResizeMethod(op.builtin.removeprefix("RESIZE_")),
        align_corners=op.options["align_corners"],
        half_pixel_centers=op.options["half_pixel_centers"],
        rescale=keeps_quantization(op),
    )
    op.emit(descriptor, op[0])


@writes(ResizeQueueDescriptor)
def _write_resize(out: Lowering, op: ResizeQueueDescriptor, layer: Layer) -> None:
    info, is_bilinear = layer.inputs[0].info, op.method is ResizeMethod.BILINEAR
    rescales = op.rescale and info.quantization != layer.outputs[0].info.quantization
    needs_floats = rescales or (is_bilinear and op.coordinate_mode is not None)
    with (
        channels_last(out, layer, op.data_layout) as tensors,
        as_floats(out, *tensors, wanted=needs_floats and info.dtype in QUANTIZED) as (x, y),
    ):
        sizes = list(zip(x.info.shape[1:3], y.info.shape[1:3]))
        flags = op.align_corners, op.half_pixel_centers
        if op.coordinate_mode is not None:
            matches = [pair for pair in _FLAGS if all(_samples_alike(op, pair, axis, *sizes[axis]) for axis in (0, 1))]
            if not matches:
                _gather(out, op, x, y)
                return
            flags = matches[0]
        (builtin, table), target = _FORMS[op.method], output_sizes(out, x, y.info.shape[1:3], 1)
        out.operator(
            builtin, [x, target], [y], table, op_version=3, align_corners=flags[0], half_pixel_centers=flags[1]
        )


def _samples_alike(op: ResizeQueueDescriptor, flags: tuple[bool, bool], axis: int, extent: Size, target: Size) -> bool:
    if isinstance(extent, int) and isinstance(target, int):
        plain = ResizeQueueDescriptor(
            target_height=1, target_width=1, method=op.method, align_corners=flags[0], half_pixel_centers=flags[1]
        )
        return np.allclose(op.samples(axis, extent, target), plain.samples(axis, extent, target), 2**-22, 2**-22)
    (mode, rounding), scale = _FLAGS[flags], (op.scale_y, op.scale_x)[axis]
    is_exact = scale is None or (scale.is_integer() and target == int(scale) * extent)
    return is_exact and op.coordinate_mode is mode and (op.method == "bilinear" or op.nearest_rounding is rounding)


def _gather(out: Lowering, op: ResizeQueueDescriptor, x: Tensor, y: Tensor) -> None:
    (batch, height, width, depth), (_, rows, columns, _) = x.info.shape, y.info.shape
    if op.method is ResizeMethod.BILINEAR or not all(isinstance(size, int) for size in (height, width, rows, columns)):
        raise UnsupportedError(f"TFLite has no resize that places its samples as {op.coordinate_mode} does here")
    lines = out.temporary(x.info.with_shape((batch, height, columns, depth)))
    for axis, source, result in ((2, x, lines), (1, lines, y)):
        indices = op.samples(axis - 1, int(x.info.shape[axis]), int(y.info.shape[axis]))
        out.operator("GATHER", [source, out.constant(indices.astype(np.int32))], [result], "GatherOptions", axis=axis)
