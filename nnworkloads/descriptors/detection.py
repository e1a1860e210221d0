"""The last step of an SSD object detector."""

import math
from typing import Any

from nnworkloads.descriptors.base import Infos, QueueDescriptor, descriptor
from nnworkloads.descriptors.findings import Code
from nnworkloads.descriptors.limits import Limits
from nnworkloads.descriptors.numeric import ARMNN_REALS
from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.shapes.conditions import any_of, equal
from nnworkloads.shapes.dtypes import FLOATS, QUANTIZED, DataType
from nnworkloads.shapes.tensor import TensorInfo


@descriptor
class DetectionPostProcessQueueDescriptor(QueueDescriptor):
    """Decodes boxes against their anchors, and keeps the best ones that do not overlap.

    Encodings are `[1, boxes, 4]` and anchors `[boxes, 4]`, both as y, x, height and width. Scores are
    `[1, boxes, classes]`, with or without a background class in front. Fast suppression looks at each box's best
    class; `use_regular_nms` treats each class on its own. The float32 outputs are the boxes (ymin, xmin, ymax, xmax),
    their classes, their scores, and their number. Rows that are not used are zero.
    """

    max_detections: int
    num_classes: int
    nms_iou_threshold: float
    nms_score_threshold: float = 0.0
    max_classes_per_detection: int = 1
    detections_per_class: int = 1
    use_regular_nms: bool = False
    scale_x: float = 1.0
    scale_y: float = 1.0
    scale_w: float = 1.0
    scale_h: float = 1.0

    limits = Limits(types=ARMNN_REALS, port_types={"scores": ARMNN_REALS, "anchors": ARMNN_REALS})

    def rule(self, need: Requirements, box_encodings: TensorInfo, scores: TensorInfo, anchors: TensorInfo) -> Infos:
        self._check_parameters(need)
        need.per_tensor(*need.inputs)
        for info, rank in zip(need.inputs, (3, 3, 2)):
            need.dtype(info, FLOATS | QUANTIZED)
            need.rank(info, rank)
        _, boxes, coordinates = box_encodings.shape
        need.shape(box_encodings, (1, boxes, coordinates))
        need.at_most(4, coordinates, Code.SHAPE_MISMATCH, "a box has {expected} coordinates, and needs at least 4")
        need.shape(anchors, (boxes, 4))
        classes = scores.shape[2]
        need.shape(scores, (1, boxes, classes))
        with_background = equal(classes, self.num_classes + 1)
        message = "there are {actual} scores for each box, and num_classes is {expected}"
        details: dict[str, Any] = {"tensor": scores, "expected": self.num_classes, "actual": classes}
        if need.that(
            any_of(with_background, equal(classes, self.num_classes)), Code.SHAPE_MISMATCH, message, **details
        ):
            need.limit(with_background, Code.SHAPE_MISMATCH, "Arm NN needs a background class", **details)
        need.stop_if_failed()
        rows = self.max_detections * self.max_classes_per_detection
        return tuple(TensorInfo(shape, DataType.FLOAT32) for shape in ((1, rows, 4), (1, rows), (1, rows), (1,)))

    def _check_parameters(self, need: Requirements) -> None:
        need.at_least(0, max_detections=self.max_detections)
        need.at_least(1, num_classes=self.num_classes, max_classes_per_detection=self.max_classes_per_detection)
        need.at_least(int(self.use_regular_nms), detections_per_class=self.detections_per_class)
        overlap, message = self.nms_iou_threshold, "nms_iou_threshold must be above 0 and at most 1, not {actual}"
        need.that(1e-45 < overlap <= 1, Code.PARAMETER, message, actual=overlap)
        need.that(not math.isnan(self.nms_score_threshold), Code.PARAMETER, "nms_score_threshold is not a number")
        for name in ("scale_x", "scale_y", "scale_w", "scale_h"):
            scale, message = getattr(self, name), "{} divides the encodings, so it cannot be {actual}"
            need.that(math.isfinite(scale) and scale != 0, Code.PARAMETER, message, name, actual=scale)
