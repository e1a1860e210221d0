"""The kernel of DetectionPostProcess. Ties go to the earlier class, and then to the earlier box."""

import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref.quantization import Function, dequantize
from nnworkloads_cpuref.table import kernel

_Op = nw.DetectionPostProcessQueueDescriptor
_BATCH = 48


def _corners(op: _Op, encodings: nw.Array, anchors: nw.Array) -> nw.Array:
    """As in LiteRT, centres and sizes are worked out in float64, and corners in float32."""
    scaled = encodings[:, :4].astype(np.float64) / np.array(
        [op.scale_y, op.scale_x, op.scale_h, op.scale_w], np.float32
    )
    centres = (scaled[:, :2] * anchors[:, 2:] + anchors[:, :2]).astype(np.float32)
    halves = (0.5 * np.exp(scaled[:, 2:]) * anchors[:, 2:]).astype(np.float32)
    return np.hstack([centres - halves, centres + halves])


def _survivors(op: _Op, boxes: Function, scores: nw.Array, most: int) -> nw.Array:
    """The best boxes that overlap no better one. They are sought a batch at a time, since the first mostly has all."""
    waiting = np.flatnonzero(scores >= np.float32(op.nms_score_threshold))
    waiting, chosen = waiting[np.argsort(-scores[waiting], kind="stable")], list[int]()
    while len(waiting) and len(chosen) < most:
        batch, waiting, first = waiting[:_BATCH], waiting[_BATCH:], len(chosen)
        corners, alive = boxes(batch), np.ones(len(batch), bool)
        overlaps = _overlaps(op, corners, corners)
        while len(chosen) < most and alive[best := alive.argmax()]:
            chosen.append(batch[best])
            alive[overlaps[best]] = alive[best] = False
        if len(chosen) < most:
            waiting = waiting[~_overlaps(op, boxes(np.array(chosen[first:])), boxes(waiting)).any(0)]
    return np.array(chosen, np.intp)


def _overlaps(op: _Op, first: nw.Array, second: nw.Array) -> nw.Array:
    """Whether each box of `first` suppresses each of `second`."""
    a, b = first.T.copy()[:, :, None], second.T.copy()[:, None]
    height, width = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0)
    shared, (ours, theirs) = height * width, ((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    return np.asarray(
        (shared / (ours + theirs - shared) > np.float32(op.nms_iou_threshold)) & (ours > 0) & (theirs > 0)
    )


def _regular(op: _Op, boxes: Function, stored: nw.Array, info: nw.TensorInfo) -> tuple[nw.Array, nw.Array]:
    """The box and the class of each detection, as columns."""
    scores, most = dequantize(stored, info), min(op.detections_per_class, op.max_detections)
    corners = boxes(np.arange(len(scores)))  # Once for all classes.
    chosen = [_survivors(op, corners.__getitem__, column, most) for column in scores.T]
    classes, found = np.repeat(range(len(chosen)), list(map(len, chosen))), np.concatenate(chosen)
    best = np.argsort(-scores[found, classes], kind="stable")[: op.max_detections, None]
    return found[best], classes[best]


def _fast(op: _Op, boxes: Function, stored: nw.Array, info: nw.TensorInfo) -> tuple[nw.Array, nw.Array]:
    """The box of each detection as a column, and its best classes as a row."""
    best = stored[np.arange(len(stored)), stored.argmax(1)]  # NumPy's `max` is slow on short rows.
    found = _survivors(op, boxes, dequantize(best, info), op.max_detections)
    classes = np.argsort(-dequantize(stored[found], info), 1, kind="stable")
    return found[:, None], classes[:, : op.max_classes_per_detection]


@kernel(_Op)
def _detect(op: _Op, layer: nw.Layer) -> nw.Kernel:
    suppress, stride = (_regular, 1) if op.use_regular_nms else (_fast, op.max_classes_per_detection)
    infos = layer.input_infos

    def run(encodings: nw.Array, all_scores: nw.Array, anchors: nw.Array) -> list[nw.Array]:
        def boxes(chosen: nw.Array) -> nw.Array:
            """Few boxes are ever looked at, so only those are decoded."""
            return _corners(op, dequantize(encodings[0, chosen], infos[0]), dequantize(anchors[chosen], infos[2]))

        scores = all_scores[0, :, -op.num_classes :]
        found, classes = suppress(op, boxes, scores, infos[1])
        rows = np.arange(len(found))[:, None] * stride + np.arange(classes.shape[1])
        outputs = [np.zeros(info.static_shape, np.float32) for info in layer.output_infos]
        for output, values in zip(
            outputs, (boxes(found[:, 0])[:, None], classes, dequantize(scores[found, classes], infos[1]))
        ):
            output[0, rows] = values
        outputs[3][0] = len(found)
        return outputs

    return run
