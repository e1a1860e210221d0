"""One output of a layer on one set of inputs, with the quantities from which tolerances are built."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from nnworkloads.conformance.oracle import Oracle
from nnworkloads.shapes.dtypes import FLOATS, Array
from nnworkloads.shapes.tensor import TensorInfo


def float_format(info: TensorInfo) -> Any:
    """The `finfo` of a float tensor. Other types are taken to be computed in float32."""
    return ml_dtypes.finfo(info.dtype.numpy if info.dtype in FLOATS else np.float32)  # type: ignore[no-untyped-call]


class Sample:
    """`inputs` and `y` are real numbers in float64, and `y` is the result before any fused activation."""

    def __init__(self, oracle: Oracle, inputs: Sequence[Array], outputs: Sequence[Array], index: int) -> None:
        self.oracle, self.inputs, self.outputs, self.index = oracle, inputs, outputs, index
        self.op: Any = oracle.op
        self.y, self.info = outputs[index], oracle.outputs[index]
        self.eps = float(float_format(self.info).eps)

    @property
    def x(self) -> Array:
        return self.inputs[0]

    @property
    def _is_half(self) -> bool:
        return self.eps > 1e-4

    def evaluate(self, *inputs: Array) -> Array:
        """The layer's result on other real inputs."""
        return self.oracle.ideal(*inputs)[self.index]

    def ulps(self, count: float, of: Array | float | None = None) -> Array:
        """That many units in the last place of the result, or of another quantity. 16-bit floats get at most 5."""
        size = np.abs(self.y if of is None else of)
        unit = np.where(size == 0, 0, np.ldexp(self.eps, np.frexp(size)[1] - 1))
        return np.asarray((min(count, 5) if self._is_half else count) * np.where(np.isfinite(size), unit, size))

    def growth(self, terms: float) -> float:
        """The relative error of a sum of that many terms, in any order.

        For 16-bit floats the worst case would admit anything, so there the errors are taken to be independent.
        """
        return self.eps * (2 + (min(terms, 2 * math.sqrt(terms)) if self._is_half else terms))

    @cached_property
    def magnitudes(self) -> list[Array]:
        return [np.asarray(np.abs(array)) if array.dtype.kind == "f" else array for array in self.inputs]


def largest(array: Array) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))
