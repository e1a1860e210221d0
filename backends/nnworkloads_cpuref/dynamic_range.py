"""How LiteRT quantises a float input during a run, to multiply it by quantised weights."""

import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref.fixed_point import round_half_away


def quantized_rows(x: nw.Array, axes: tuple[int, ...], *, asymmetric: bool) -> tuple[nw.Array, nw.Array]:
    """`x` in 8-bit steps from real zero, and the size of a step, which is shared along `axes`. Both are float32."""
    if not asymmetric:
        reach = abs(x).max(axes, keepdims=True, initial=0)
        reach[reach == 0] = 127
        return round_half_away(x * (127 / reach)), reach / 127
    low, high = (extreme(x, axes, keepdims=True, initial=0).astype(np.float64) for extreme in (np.min, np.max))
    step = np.where(low == high, 1, (high - low) / 255)
    zero_point = round_half_away(np.where(128 - low / step < 127 + high / step, -128 - low / step, 127 - high / step))
    zero_point, step = zero_point.clip(-128, 127).astype(np.float32), step.astype(np.float32)
    return round_half_away(zero_point + x * (1 / step)).clip(-128, 127) - zero_point, step
