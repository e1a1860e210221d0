"""From exact sums to quantised outputs, rounded as each of LiteRT's reference kernels rounds."""

import math
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from attrs import frozen

import nnworkloads as nw
from nnworkloads_cpuref.fixed_point import Multiplier, round_half_away

# Takes a block of sums, which it may change, and stores their results in a block of the output. The last axis of
# both runs over the output channels, a fixed number of times.
Finish = Callable[[nw.Array, nw.Array], None]

_MOST_EXTRA_TRIALS = 16  # Channels that are worth trying, to save a pass over every block.


class Scaling(Enum):
    TWICE = auto()  # A 31-bit multiplier, rounded after the product and again after the shift.
    WIDE = auto()  # A 15-bit multiplier, rounded once: for 64-bit accumulators.
    DOUBLE = auto()  # In float64, with ties away from zero.
    SINGLE = auto()  # In float32, with ties to even: ONNX's.

    def by(self, factors: nw.Array) -> Callable[[nw.Array], nw.Array]:
        """The definition of this scaling."""
        if self is Scaling.DOUBLE:
            return lambda sums: round_half_away(sums.astype(np.float64) * factors)
        if self is Scaling.SINGLE:
            return lambda sums: np.rint(sums.astype(np.float32, copy=False) * factors)
        multiplier = Multiplier.of(factors)
        times = multiplier.times if self is Scaling.TWICE else multiplier.times_wide
        return lambda sums: times(sums.astype(np.int64))


def exact_type(reach: float) -> np.dtype[Any]:
    """The fastest type that holds every integer up to `reach`."""
    return np.dtype(np.float32 if reach <= 2**24 else np.float64 if reach < 2**52 else np.int64)


def tiled(values: nw.Array, repeat: int) -> nw.Array:
    """Values for each channel as one long row, because NumPy is slow on short ones. Equal values become a scalar."""
    values = values.ravel()
    return values[:1].reshape(()) if values.size and (values == values[0]).all() else np.tile(values, repeat)


class _Line(NamedTuple):
    """`floor(sum * slope + sign(sum) * nudge + intercept)` for each channel, in float64.

    Rounding twice comes to this one floor: the first rounding moves the second's ties by `nudge`, towards zero.
    """

    slope: nw.Array
    nudge: nw.Array
    intercept: nw.Array

    def finish(self, bounds: tuple[int, int], dtype: np.dtype[Any], repeat: int) -> Finish:
        # Truncation is the floor of positive numbers only, so signed results are lifted, and wrap back when stored.
        lift = 256**dtype.itemsize * (bounds[0] < 0)
        slope, nudge, intercept = (tiled(row, repeat) for row in (self.slope, self.nudge, self.intercept + lift))
        least, most = (np.array(bound + lift, np.int32) for bound in bounds)
        down, up, is_signed = np.array(-1.0), np.array(1.0), self.nudge.any()

        def finish(sums: nw.Array, out: nw.Array) -> None:
            values = sums.astype(np.float64, copy=False)
            if is_signed:
                signs = values.clip(down, up)
                signs *= nudge
                values *= slope
                values += signs
            else:
                values *= slope
            values += intercept
            levels = values.astype(np.int32)
            out[...] = levels.clip(least, most, out=levels)

        return finish


@frozen(kw_only=True)
class Requantizer:
    """Adds a bias to sums, scales them, and holds them to `bounds`. The arrays have one entry for each channel."""

    scaling: Scaling
    factors: nw.Array
    bias: nw.Array
    reach: nw.Array  # No sum is greater in magnitude, before the bias.
    is_wide: bool  # Whether the accumulator has 64 bits, and not 32.
    output: nw.TensorInfo
    bounds: tuple[int, int]

    def finish(self, repeat: int) -> Finish:
        total = self.reach + abs(self.bias.astype(np.float64))
        if total.max() >= 2**31 and not self.is_wide:
            return self._adding_bias(self._defined(repeat), np.dtype(np.int32), repeat)
        store, has_bias = self._fast(total, repeat) or (self._defined(repeat), False)
        return store if has_bias else self._adding_bias(store, exact_type(total.max()), repeat)

    def _adding_bias(self, store: Finish, dtype: np.dtype[Any], repeat: int) -> Finish:
        row, is_integer = tiled(self.bias.astype(dtype), repeat), dtype.kind == "i"

        def finish(sums: nw.Array, out: nw.Array) -> None:
            sums = (sums.astype(np.int64) if is_integer else sums).astype(dtype, copy=False)  # int32 wraps around.
            sums += row
            store(sums, out)

        return finish

    def _defined(self, repeat: int) -> Finish:
        scale, zero_point = self.scaling.by(tiled(self.factors, repeat)), self.output.zero_point
        low, high = self.bounds

        def store(sums: nw.Array, out: nw.Array) -> None:
            levels = scale(sums)
            levels += zero_point
            out[...] = levels.clip(low, high, out=levels)

        return store

    def _fast(self, total: nw.Array, repeat: int) -> tuple[Finish, bool] | None:
        """Fixed-point scaling as a line, if that is exact, and whether the line adds the bias."""
        if self.scaling not in (Scaling.TWICE, Scaling.WIDE):
            return None
        mantissa, shift = Multiplier.of(self.factors)
        if self.scaling is Scaling.WIDE:
            mantissa, places, nudge = np.minimum((mantissa + 2**15) >> 16, 0x7FFF), 15 - shift, np.zeros(shift.shape)
        else:
            places, nudge = 31 - shift, np.where(shift < 0, 2.0 ** (shift - 1), 0)
        slope, middle = mantissa * 2.0**-places, np.full(shift.shape, self.output.zero_point + 0.5)
        if shift.max() > 0 or (total * slope).max() >= 2**30:
            return None

        # Every value is a multiple of 2**-places, and so is exact while it is small. Other channels are tried.
        room, lifted_range = 2.0 ** (53 - places), 2 * 256**self.output.dtype.numpy.itemsize
        line, doubtful, has_bias = _Line(slope, nudge, middle), room < lifted_range, False
        if self.bounds[0] >= self.output.zero_point or not nudge.any():  # The sign does not matter.
            line = _Line(slope, 0 * nudge, middle + nudge)
            with_bias = room < lifted_range + total * slope
            if has_bias := bool(with_bias.sum() <= doubtful.sum() + _MOST_EXTRA_TRIALS):
                line, doubtful = line._replace(intercept=line.intercept + self.bias * slope), with_bias
        if doubtful.any() and not self._agrees(line, nudge, doubtful, has_bias=has_bias):
            return None
        return line.finish(self.bounds, self.output.dtype.numpy, repeat), has_bias

    def _agrees(self, line: _Line, nudge: nw.Array, channels: nw.Array, *, has_bias: bool) -> bool:
        """Whether the line gives the defined results. Both only rise, so the two sides of each step decide that."""
        line, bias, reach = _Line(*(row[channels] for row in line)), self.bias[channels], self.reach[channels]
        (low, high), zero_point = self.bounds, self.output.zero_point
        first = np.maximum(np.floor((bias - reach) * line.slope) - 2, low - zero_point)
        count = min(high - low, math.ceil((2 * reach * line.slope).max()) + 5)
        if count > 255:
            return False
        edges = first + np.arange(count)[:, None] + 0.5
        steps = np.rint((edges - np.sign(edges) * nudge[channels]) / np.maximum(line.slope, 2.0**-40))
        sums = np.clip(np.vstack([steps - 1, steps, steps + 1, bias]), np.ceil(bias - reach), np.floor(bias + reach))
        expected = np.clip(self.scaling.by(self.factors[channels])(sums) + zero_point, low, high)
        results = np.empty(sums.shape, self.output.dtype.numpy)
        line.finish(self.bounds, results.dtype, 1)(sums - bias * has_bias, results)
        return np.array_equal(results, expected)
