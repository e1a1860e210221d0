"""Element types, and the sets of them that rules speak of."""

from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from nnworkloads.shapes.choice import Choice

Array: TypeAlias = NDArray[Any]


class DataType(Choice):
    """Arm NN's ten types, then the others that models need. Arm NN's names and NumPy's types are accepted too."""

    FLOAT16 = "float16"
    FLOAT32 = "float32"
    BFLOAT16 = "bfloat16"
    QASYMM_U8 = "qasymm_u8"
    QASYMM_S8 = "qasymm_s8"
    QSYMM_S8 = "qsymm_s8"
    QSYMM_S16 = "qsymm_s16"
    INT32 = SIGNED32 = "int32"
    INT64 = SIGNED64 = "int64"
    BOOL = BOOLEAN = "bool"

    QSYMM_S4 = "qsymm_s4"
    INT8 = "int8"
    INT16 = "int16"
    UINT8 = "uint8"
    UINT16 = "uint16"
    UINT32 = "uint32"
    UINT64 = "uint64"
    FLOAT64 = "float64"
    COMPLEX64 = "complex64"

    @classmethod
    def _missing_(cls, value: object) -> Any:
        return super()._missing_(np.dtype(value).name if isinstance(value, np.dtype | type) else value)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """The type of the arrays that hold it. A 4-bit value takes a whole byte."""
        if self is DataType.BFLOAT16:
            import ml_dtypes

            bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
            return bfloat16
        return np.dtype(_STORAGE.get(self, str(self)))

    @cached_property
    def range(self) -> tuple[int, int]:
        """The least and the greatest stored value of an integer or quantised type."""
        if self is DataType.QSYMM_S4:
            return -8, 7
        limits = np.iinfo(self.numpy)
        return int(limits.min), int(limits.max)


_STORAGE = {
    DataType.QASYMM_U8: "uint8",
    DataType.QASYMM_S8: "int8",
    DataType.QSYMM_S8: "int8",
    DataType.QSYMM_S16: "int16",
    DataType.QSYMM_S4: "int8",
}


def types(names: str) -> frozenset[DataType]:
    """A set of types from their names, separated by spaces."""
    return frozenset(map(DataType, names.split()))


FLOATS = types("float16 float32 bfloat16 float64")
INTEGERS = types("int8 int16 int32 int64 uint8 uint16 uint32 uint64")
QUANTIZED = frozenset(_STORAGE)
QUANTIZED_BYTES = types("qasymm_u8 qasymm_s8 qsymm_s8")
SYMMETRIC = types("qsymm_s4 qsymm_s8 qsymm_s16")
NUMBERS = FLOATS | INTEGERS | QUANTIZED
ARMNN_TYPES = types("float16 float32 bfloat16 qasymm_u8 qasymm_s8 qsymm_s8 qsymm_s16 int32 int64 bool")
