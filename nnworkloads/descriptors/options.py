"""Parameter types that several operator families share."""

from enum import auto

from nnworkloads.shapes.choice import Choice


class DataLayout(Choice):
    NHWC = "NHWC"
    NCHW = "NCHW"
    NDHWC = "NDHWC"
    NCDHW = "NCDHW"

    @property
    def channels_first(self) -> bool:
        return self.value[1] == "C"


class FusedActivation(Choice):
    """The activation that TFLite lets an operator apply to its own result."""

    NONE = auto()
    RELU = auto()
    RELU_N1_TO_1 = auto()
    RELU6 = auto()

    @property
    def range(self) -> tuple[float, float]:
        inf = float("inf")
        return {"none": (-inf, inf), "relu": (0.0, inf), "relu_n1_to_1": (-1.0, 1.0), "relu6": (0.0, 6.0)}[self.value]
