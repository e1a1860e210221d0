"""Runs long chains of wide arithmetic on a block at a time, so that their temporaries stay in the cache."""

from typing import Any

import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref.quantization import Function

_BLOCK = 16_000  # In int64, just under the size from which the C library maps fresh pages for each array.


def by_elements(function: Function, dtype: np.dtype[Any]) -> Function:
    """For an elementwise function of two arrays that broadcast."""

    def run(x: nw.Array, y: nw.Array) -> nw.Array:
        result = np.empty(np.broadcast_shapes(x.shape, y.shape), dtype)
        modes: Any = [["readonly"], ["readonly"], ["writeonly"]]
        with np.nditer(
            [x, y, result], ["external_loop", "buffered", "zerosize_ok"], modes, buffersize=_BLOCK
        ) as blocks:
            for left, right, target in blocks:
                target[...] = function(left, right)
        return result

    return run


def by_rows(function: Function, axis: int) -> Function:
    """For a function along the last axis that keeps the shape, which is applied along `axis`."""

    def run(x: nw.Array) -> nw.Array:
        x = x.swapaxes(axis, -1)
        if x.size <= _BLOCK:
            return function(x).swapaxes(axis, -1)
        rows, step = x.reshape(-1, x.shape[-1]), max(_BLOCK // x.shape[-1], 1)
        blocks = [function(rows[start : start + step]) for start in range(0, len(rows), step)]
        return np.concatenate(blocks).reshape(x.shape).swapaxes(axis, -1)

    return run
