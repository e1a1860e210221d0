"""The kernel of DetectionPostProcess. Ties go to the earlier class, and then to the earlier box."""

import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref.quantization import dequantize
from nnworkloads_cpuref.table import kernel

_Op = nw.DetectionPostProcessQueueDescriptor


def _corners(op: _Op, encodings: nw.Array, anchors: nw.Array) -> nw.Array:
    """As in LiteRT, centres and sizes are worked out in float64, and corners in float32."""
    scaled = encodings[:, :4].astype(np.float64) / np.array(
        [op.scale_y, op.scale_x, op.scale_h, op.scale_w], np.float32
    )
    centres = (scaled[:, :2] * anchors[:, 2:] + anchors[:, :2]).astype(np.float32)
    halves = (0.5 * np.exp(scaled[:, 2:]) * anchors[:, 2:]).astype(np.float32)
    return np.hstack([centres - halves, centres + halves])


def _survivors(op: _Op, boxes: nw.Array, scores: nw.Array, most: int) -> nw.Array:
    """For each row of scores, the best boxes that overlap no better one, as `[rows, most]` with -1 for none."""
    candidates = np.flatnonzero((scores >= np.float32(op.nms_score_threshold)).any(0))
    scores, (top, left, bottom, right) = scores[:, candidates], boxes[candidates].T
    alive, rows = scores >= np.float32(op.nms_score_threshold), np.arange(len(scores))
    areas, chosen = (bottom - top) * (right - left), np.full((len(scores), min(most, len(candidates))), -1)
    for rank in range(chosen.shape[1]):
        if not alive.any():
            break
        best = np.where(alive, scores, -np.inf).argmax(1)
        best = np.where(alive[rows, best], best, alive.argmax(1))  # A score may itself be minus infinity.
        chosen[:, rank] = np.where(alive[rows, best], candidates[best], -1)
        at = best[:, None]
        height = np.maximum(np.minimum(bottom, bottom[at]) - np.maximum(top, top[at]), 0)
        shared = height * np.maximum(np.minimum(right, right[at]) - np.maximum(left, left[at]), 0)
        overlaps = shared / (areas[at] + areas - shared) > np.float32(op.nms_iou_threshold)
        alive &= ~(overlaps & (areas > 0) & (areas[at] > 0))
        alive[rows, best] = False
    return chosen


def _regular(op: _Op, boxes: nw.Array, scores: nw.Array) -> tuple[nw.Array, nw.Array]:
    """The box and the class of each detection, as columns."""
    chosen = _survivors(op, boxes, scores.T, min(op.detections_per_class, op.max_detections))
    classes, found = np.nonzero(chosen >= 0)[0], chosen[chosen >= 0]
    best = np.argsort(-scores[found, classes], kind="stable")[: op.max_detections, None]
    return found[best], classes[best]


def _fast(op: _Op, boxes: nw.Array, scores: nw.Array) -> tuple[nw.Array, nw.Array]:
    """The box of each detection as a column, and its best classes as a row."""
    chosen = _survivors(op, boxes, scores.max(1)[None], op.max_detections)
    found = chosen[chosen >= 0]
    return found[:, None], np.argsort(-scores[found], 1, kind="stable")[:, : op.max_classes_per_detection]


@kernel(_Op)
def _detect(op: _Op, layer: nw.Layer) -> nw.Kernel:
    suppress, stride = (_regular, 1) if op.use_regular_nms else (_fast, op.max_classes_per_detection)

    def run(*arrays: nw.Array) -> list[nw.Array]:
        encodings, scores, anchors = map(dequantize, arrays, layer.input_infos)
        boxes, scores = _corners(op, encodings[0], anchors), scores[0, :, -op.num_classes :]
        found, classes = suppress(op, boxes, scores)
        rows = np.arange(len(found))[:, None] * stride + np.arange(classes.shape[1])
        outputs = [np.zeros(info.static_shape, np.float32) for info in layer.output_infos]
        for output, values in zip(outputs, (boxes[found], classes, scores[found, classes])):
            output[0, rows] = values
        outputs[3][0] = len(found)
        return outputs

    return run
