"""The custom operator that ends TFLite's SSD detectors."""

import struct
from contextlib import suppress

from flatbuffers import flexbuffers

from nnworkloads.descriptors.detection import DetectionPostProcessQueueDescriptor
from nnworkloads.errors import FormatError
from nnworkloads.formats.tflite.lowering import Lowering, writes
from nnworkloads.formats.tflite.operators.moving import emit_into, step
from nnworkloads.formats.tflite.reading import Operator, reads
from nnworkloads.graph.graph import Layer
from nnworkloads.shapes.dtypes import DataType
from nnworkloads.shapes.tensor import TensorInfo

_BUILTIN = "CUSTOM:TFLite_Detection_PostProcess"
_WHOLE = ("max_detections", "max_classes_per_detection", "detections_per_class", "num_classes", "use_regular_nms")
# The key in the options of each parameter.
_KEYS = {
    **{name: name for name in (*_WHOLE, "nms_score_threshold", "nms_iou_threshold")},
    **{f"scale_{axis}": f"{axis}_scale" for axis in "yxhw"},
}


@reads(_BUILTIN)
def _read_detection(op: Operator) -> None:
    parameters = dict.fromkeys(_KEYS, 0) | {"detections_per_class": 100}  # What LiteRT takes for a missing key.
    try:
        options = flexbuffers.GetRoot(op.node.custom_options).AsMap
        for name, key in _KEYS.items():
            with suppress(KeyError):
                parameters[name] = options[key].AsInt if name in _WHOLE else options[key].AsFloat
    except (struct.error, LookupError, TypeError, ValueError) as error:
        raise FormatError(f"its options are not a FlexBuffers map of numbers: {error}") from error
    parameters["use_regular_nms"] = bool(parameters["use_regular_nms"])
    descriptor = DetectionPostProcessQueueDescriptor(**parameters)  # type: ignore[arg-type]
    # Converters cannot infer a custom operator's outputs, so what a file says of them means nothing.
    emit_into(op, descriptor, op.inputs, op.node.outputs, [TensorInfo(None, DataType.FLOAT32)] * len(op.node.outputs))


@writes(DetectionPostProcessQueueDescriptor)
def _write_detection(out: Lowering, op: DetectionPostProcessQueueDescriptor, layer: Layer) -> None:
    inputs = list(layer.inputs)
    if any(tensor.info.dtype is not DataType.QASYMM_U8 for tensor in inputs):
        for at, tensor in enumerate(inputs):
            if tensor.info.dtype is not DataType.FLOAT32:
                builtin = "DEQUANTIZE" if tensor.info.quantization else "CAST"
                inputs[at] = step(out, builtin, [tensor], TensorInfo(tensor.info.shape, DataType.FLOAT32))
    options = flexbuffers.Dumps({key: op.parameters[name] for name, key in _KEYS.items()})
    out.operator(_BUILTIN, inputs, layer.outputs, custom_options=bytes(options))
