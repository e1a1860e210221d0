"""From exact accumulators to quantised outputs, rounded as each of LiteRT's reference kernels rounds."""

from collections.abc import Callable
from enum import Enum, auto

import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref.fixed_point import Multiplier, round_half_away

# Takes a block of sums, which it may change, and stores their results in a block of the output. The last axis of
# both runs over the output channels, a fixed number of times.
Finish = Callable[[nw.Array, nw.Array], None]

_EXACT_BITS = 53


class Scaling(Enum):
    TWICE = auto()  # A 31-bit multiplier, rounded after the product and again after the shift.
    WIDE = auto()  # A 15-bit multiplier, rounded once: for 64-bit accumulators.
    DOUBLE = auto()  # In float64, with ties away from zero.
    SINGLE = auto()  # In float32, with ties to even: ONNX's.


def tiled(values: nw.Array, repeat: int) -> nw.Array:
    """Values for each channel as one long row, because NumPy is slow on short ones. Equal values become a scalar."""
    values = values.ravel()
    return values[:1].reshape(()) if values.size and (values == values[0]).all() else np.tile(values, repeat)


def requantizer(scaling: Scaling, factors: nw.Array, y: nw.TensorInfo, bounds: tuple[int, int], repeat: int) -> Finish:
    """`factors` has, for each channel or for all, the real number that an accumulator is multiplied by."""
    if scaling in (Scaling.TWICE, Scaling.WIDE) and (finish := _affine(scaling, factors, y, bounds, repeat)):
        return finish
    scale, zero_point = _scaler(scaling, tiled(factors, repeat)), y.zero_point
    low, high = (bound - zero_point for bound in bounds)

    def store(sums: nw.Array, out: nw.Array) -> None:
        np.add(np.minimum(np.maximum(scale(sums), low), high), zero_point, out=out, casting="unsafe")

    return store


def _scaler(scaling: Scaling, factors: nw.Array) -> Callable[[nw.Array], nw.Array]:
    """The definition of each scaling."""
    if scaling is Scaling.DOUBLE:
        return lambda sums: round_half_away(sums.astype(np.float64) * factors)
    if scaling is Scaling.SINGLE:
        singles = factors.astype(np.float32)
        return lambda sums: np.rint(sums.astype(np.float32, copy=False) * singles)
    multiplier = Multiplier.of(factors)
    return multiplier.times if scaling is Scaling.TWICE else multiplier.times_wide


def _affine(
    scaling: Scaling, factors: nw.Array, y: nw.TensorInfo, bounds: tuple[int, int], repeat: int
) -> Finish | None:
    """Fixed-point scaling as `floor(sum * slope + offset)` in float64, which is several times faster, if it is exact.

    Rounding twice comes to one floor: the first rounding moves the second's tie by `nudge`, away from zero.
    """
    (low, high), (mantissa, shift) = bounds, Multiplier.of(factors)
    if shift.max() > 0:
        return None
    if scaling is Scaling.WIDE:
        mantissa, bits, nudge = np.minimum((mantissa + 2**15) >> 16, 0x7FFF), 15 - shift, np.zeros(shift.shape)
    else:
        bits, nudge = 31 - shift, np.where(shift < 0, 2.0 ** (shift - 1), 0)
    slope, offset = mantissa * 2.0**-bits, y.zero_point + 0.5
    has_negatives = low < y.zero_point and bool(nudge.any())

    # Results in range are exact if they leave room for `bits` binary places. Other channels have to be tried.
    doubtful = bits + (high - low + abs(y.zero_point) + abs(low)).bit_length() > _EXACT_BITS
    if doubtful.any():
        channels = factors[doubtful], slope[doubtful], nudge[doubtful]
        if high - low > 255 or not _agrees(scaling, *channels, y.zero_point, bounds, has_negatives):
            return None
    return _line(*(tiled(values, repeat) for values in (slope, nudge)), offset, bounds, has_negatives)


def _line(slope: nw.Array, nudge: nw.Array, offset: float, bounds: tuple[int, int], has_negatives: bool) -> Finish:
    # Truncation is the floor of positive numbers only, so negative results are lifted, and wrap back in the end.
    lift = -min(bounds[0], 0)
    intercept = np.asarray(offset + lift + (0 if has_negatives else nudge))
    least, most = (np.array(bound + lift, np.float64) for bound in bounds)
    down, up = np.array(-1, np.float32), np.array(1, np.float32)

    def finish(sums: nw.Array, out: nw.Array) -> None:
        values = sums.astype(np.float64)
        values *= slope
        values += intercept
        if has_negatives:
            values += sums.clip(down, up) * nudge
        values.clip(least, most, out=values)
        unsigned = out.view(f"u{out.itemsize}")
        unsigned[...] = values
        if lift:
            unsigned -= unsigned.dtype.type(lift)

    return finish


def _agrees(
    scaling: Scaling,
    factors: nw.Array,
    slope: nw.Array,
    nudge: nw.Array,
    zero_point: int,
    bounds: tuple[int, int],
    has_negatives: bool,
) -> bool:
    """Whether the line gives the definition's results. Both only rise, so it is enough to try each step's two sides."""
    low, high = bounds
    edges = np.arange(low, high)[:, None] - zero_point + 0.5
    steps = np.rint((edges - np.sign(edges) * nudge) / np.maximum(slope, 2.0**-40))
    sums = np.clip(steps + np.arange(-1, 2)[:, None, None], -(2.0**31), 2.0**31 - 1)
    results = np.empty(sums.shape, np.int16)
    _line(slope, nudge, zero_point + 0.5, bounds, has_negatives)(sums, results)
    return np.array_equal(results, np.clip(_scaler(scaling, factors)(sums) + zero_point, low, high))
