"""Recurrent layers, and the last step of a detector."""

import math
from typing import Any

import numpy as np

import nnworkloads as nw
from nnworkloads.conformance.cases.data import Values
from nnworkloads.conformance.cases.series import USUAL_REALS, generator
from nnworkloads.conformance.cases.sketch import Sketch
from nnworkloads.descriptors.recurrent import BIASES, GATES, MATRICES, NORMS, LstmFamily
from nnworkloads.shapes.dtypes import Array, DataType, types

_UNIT = Values((1,))
_FLAGS = ("cifg_enabled", "peephole_enabled", "projection_enabled", "layer_norm_enabled")


def _spread(terms: int) -> float:
    """The reach of weights that keep the gates out of saturation."""
    return math.ldexp(2, -(terms.bit_length() // 2))


def _symmetric(draw: Sketch, name: str, shape: list[int], dtype: DataType, reach: float) -> nw.Tensor:
    top = dtype.range[1]
    quantization = nw.Quantization(reach / top)
    return draw.tensor(name, shape, dtype=dtype, quantization=quantization, bounds=(-top, top), constant=True)


def _lstm_shapes(draw: Sketch, op: LstmFamily) -> dict[str, list[int]]:
    batch, features, units = draw.integer("batch", 1, 4), draw.size("features", 33), draw.size("cells", 33, 4)
    width = draw.size("outputs", 17) if op.projection_enabled else units
    steps = [draw.integer("steps", 1, 4)] * op.is_sequence
    shapes = {
        "input": [*steps, batch, features] if op.parameters.get("time_major") else [batch, *steps, features],
        "output_state_in": [batch, width],
        "cell_state_in": [batch, units],
        **{name: [units, features if name.startswith("input") else width] for name in MATRICES},
        "projection_weights": [width, units],
        "projection_bias": [width],
    }
    return {name: shapes.get(name, [units]) for name in op.ports}


def _lstm_flags(draw: Sketch) -> dict[str, Any]:
    flags = {flag: draw.flag(flag, 0.3) for flag in _FLAGS}
    return flags | ({"time_major": draw.flag("time major")} if "Sequence" in draw.operator else {})


@generator(nw.LstmQueueDescriptor, nw.FLOATS | types("qsymm_s16"))
@generator(nw.UnidirectionalSequenceLstmQueueDescriptor, nw.FLOATS | types("qsymm_s16"), weight=1.5)
@generator(nw.LstmQueueDescriptor, types("float32"), ["dynamic_range"], weight=0.4)
@generator(nw.UnidirectionalSequenceLstmQueueDescriptor, types("float32"), ["dynamic_range"], weight=0.4)
def _lstm(draw: Sketch) -> None:
    is_hybrid = draw.variant == "dynamic_range"
    op = draw.descriptor(
        activation_func=draw.pick("function", ("tanh", "relu", "relu6", "sigmoid"), (8, 1, 1, 1)),
        clipping_thres_cell=draw.pick("cell clip", (0, 10, 0.5)),
        clipping_thres_proj=draw.pick("projection clip", (0, 0.25)),
        asymmetric_quantize_inputs=is_hybrid and draw.flag("asymmetric inputs"),
        **_lstm_flags(draw),
    )
    assert isinstance(op, LstmFamily)
    inputs = []
    for index, (name, shape) in enumerate(_lstm_shapes(draw, op).items()):
        reach = _spread(shape[1]) if index > 2 and len(shape) == 2 else 1
        if is_hybrid and name.endswith("weights") and name not in NORMS:
            inputs.append(_symmetric(draw, name, shape, DataType.QSYMM_S8, reach))
        else:
            inputs.append(draw.tensor(name, shape, Values((reach,)), constant=index > 2))
    draw.keeping(op, *inputs)


@generator(nw.QLstmQueueDescriptor, types("qasymm_s8 qsymm_s8"))
@generator(nw.UnidirectionalSequenceLstmQueueDescriptor, types("qasymm_s8"))
def _integer_lstm(draw: Sketch) -> None:
    state = nw.Quantization(1 / 120, draw.pick("state zero point", (0, 5, -9)) * (draw.dtype == "qasymm_s8"))
    parameters = {f"{gate}_intermediate_scale": 2.0**-12 for gate in GATES} | _lstm_flags(draw)
    parameters["cell_clip" if draw.operator == "QLstm" else "clipping_thres_cell"] = draw.pick(
        "cell clip", (0, 10, 0.5)
    )
    parameters["projection_clip" if draw.operator == "QLstm" else "clipping_thres_proj"] = draw.pick("clip", (0, 0.25))
    op = draw.descriptor(hidden_state_scale=state.scale, hidden_state_zero_point=state.zero_point, **parameters)
    assert isinstance(op, LstmFamily)
    inputs = []
    for name, shape in _lstm_shapes(draw, op).items():
        if name in ("input", "output_state_in"):
            inputs.append(draw.tensor(name, shape, _UNIT, quantization=None if name == "input" else state))
        elif name == "cell_state_in":
            cell = nw.Quantization(2.0 ** -draw.pick("cell bits", (11, 12, 13)))
            inputs.append(draw.tensor(name, shape, dtype=DataType.QSYMM_S16, quantization=cell, bounds=(-4000, 4000)))
        elif name.endswith("bias"):
            inputs.append(draw.tensor(name, shape, dtype=DataType.INT32, bounds=(-5000, 5000), constant=True))
        elif len(shape) == 2:
            inputs.append(_symmetric(draw, name, shape, DataType.QSYMM_S8, _spread(shape[1])))
        else:
            inputs.append(_symmetric(draw, name, shape, DataType.QSYMM_S16, 1))
    draw.keeping(op, *inputs)


@generator(nw.QuantizedLstmQueueDescriptor, types("qasymm_u8"))
def _basic_quantized_lstm(draw: Sketch) -> None:
    batch, features, units = draw.integer("batch", 1, 4), draw.size("features", 33), draw.size("cells", 33)
    fixed, cell = nw.Quantization(2**-7, 128), nw.Quantization(2**-11)
    shared = nw.Quantization(_spread(features + units) / 120, draw.integer("weights zero point", 110, 140))
    inputs = [
        draw.tensor("input", [batch, features], quantization=fixed),
        draw.tensor("cell", [batch, units], dtype=DataType.QSYMM_S16, quantization=cell, bounds=(-4000, 4000)),
        draw.tensor("state", [batch, units], quantization=fixed),
    ]
    for name in MATRICES:
        shape = [units, features if name.startswith("input") else units]
        inputs.append(draw.tensor(name, shape, quantization=shared, constant=True))
    details: dict[str, Any] = {"quantization": nw.Quantization(fixed.scale * shared.scale), "bounds": (-5000, 5000)}
    inputs += [draw.tensor(name, [units], dtype=DataType.INT32, constant=True, **details) for name in BIASES]
    draw.keeping(nw.QuantizedLstmQueueDescriptor(), *inputs)


@generator(nw.GruQueueDescriptor, nw.FLOATS)
def _gru(draw: Sketch) -> None:
    op = nw.GruQueueDescriptor(linear_before_reset=draw.flag("linear first"), time_major=draw.flag("time major"))
    batch, steps = draw.integer("batch", 1, 4), draw.integer("steps", 1, 4)
    features, units = draw.size("features", 33), draw.size("units", 33)
    x = draw.tensor("input", [steps, batch, features] if op.time_major else [batch, steps, features], _UNIT)
    state = draw.tensor("state", [batch, units], _UNIT)
    weights = [draw.tensor("weights", [3 * units, n], Values((_spread(n),)), constant=True) for n in (features, units)]
    draw.keeping(op, x, state, *weights, *(draw.tensor("bias", [3 * units], _UNIT, constant=True) for _ in weights))


@generator(nw.DetectionPostProcessQueueDescriptor, USUAL_REALS - types("qsymm_s8"), ["fast", "regular"], weight=0.7)
def _detection(draw: Sketch) -> None:
    boxes, classes, is_regular = draw.size("boxes", 40), draw.integer("classes", 1, 4), draw.variant == "regular"
    op = nw.DetectionPostProcessQueueDescriptor(
        max_detections=draw.integer("detections", 1, 10),
        num_classes=classes,
        nms_iou_threshold=draw.pick("overlap", (0.47, 0.13, 0.71)),
        nms_score_threshold=draw.pick("least score", (0.001, 0.301, 0.701)),
        detections_per_class=draw.integer("for each class", 1, 10),
        use_regular_nms=is_regular,
        max_classes_per_detection=1 if is_regular else min(draw.pick("classes of a box", (1, 2), (4, 1)), classes),
        **dict(zip(("scale_y", "scale_x", "scale_h", "scale_w"), draw.pick("scales", ((10, 10, 5, 5), (8, 12, 4, 6))))),
    )
    low = draw.dtype.range[0] * (draw.dtype != "qsymm_s16") if draw.is_quantized else 0
    unit = nw.Quantization(1 / 256, low) if draw.is_quantized else None

    def stored(levels: Array) -> Array:
        return levels + low if draw.is_quantized else levels / 256

    def scores(label: str) -> Array:
        """All differ, since the order of equal scores is not defined."""
        return stored(np.argsort(draw.noise(label, 256), kind="stable")[: boxes * columns].reshape(1, boxes, columns))

    def anchors(label: str) -> Array:
        return stored(np.floor(draw.noise(label, boxes * 4).reshape(boxes, 4) * 100) + 70)

    columns = classes + (not draw.flag("no background", 0.2))
    encodings = draw.tensor("encodings", [1, boxes, 4], Values((2,)))
    others = draw.made("scores", scores, draw.dtype, False, unit), draw.made("anchors", anchors, draw.dtype, True, unit)
    draw.keeping(op, encodings, *others)
