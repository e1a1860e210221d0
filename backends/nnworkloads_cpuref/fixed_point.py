"""TFLite's integer arithmetic. Values are int64 arrays; a multiplier is `mantissa * 2**(shift - 31)`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import nnworkloads as nw

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1


def round_half_away(x: ArrayLike) -> nw.Array:
    """C's `round`, in the type of `x`. Adding 0.5 would round the float just below 0.5 up."""
    x = np.asarray(x)
    return np.asarray(np.trunc(x + np.copysign(np.nextafter(x.dtype.type(0.5), x.dtype.type(0)), x)))


def wide(x: ArrayLike) -> nw.Array:
    return np.asarray(x, np.int64)


def rounding_shift_right(x: ArrayLike, bits: ArrayLike) -> nw.Array:
    """`x / 2**bits`, with ties rounded away from zero."""
    x, bits = wide(x), wide(bits)
    return np.asarray((x + ((1 << bits) >> 1) - ((x < 0) & (bits > 0))) >> bits)


def saturating_shift_left(x: ArrayLike, bits: ArrayLike) -> nw.Array:
    return np.asarray(np.clip(wide(x) << wide(bits), INT32_MIN, INT32_MAX))


def rounding_divide(x: ArrayLike, count: ArrayLike) -> nw.Array:
    """`x / count` for a positive count, with ties rounded away from zero."""
    x, count = wide(x), wide(count)
    return np.asarray(np.sign(x) * ((np.abs(x) + count // 2) // count))


def truncating_divide(a: nw.Array, b: nw.Array) -> nw.Array:
    """C's division of integers."""
    return np.asarray((a - np.fmod(a, b)) // b)


class Multiplier(NamedTuple):
    """One real factor, or an array of them that broadcasts against the values."""

    mantissa: nw.Array
    shift: nw.Array

    @classmethod
    def of(cls, real: ArrayLike) -> "Multiplier":
        """TFLite's `QuantizeMultiplier`."""
        fraction, exponent = np.frexp(np.asarray(real, np.float64))
        mantissa = wide(round_half_away(fraction * 2.0**31))
        carry = mantissa == 2**31
        mantissa, shift = np.where(carry, 2**30, mantissa), wide(exponent) + carry
        return cls(np.where(shift < -31, 0, mantissa), np.where(shift < -31, 0, shift))

    def times(self, x: ArrayLike) -> nw.Array:
        """`MultiplyByQuantizedMultiplier` of 32-bit values, which rounds twice. It saturates where C would overflow."""
        x = saturating_shift_left(x, np.clip(self.shift, 0, 31)) if self.shift.max(initial=0) > 0 else x
        bits = np.minimum(np.maximum(-self.shift, 0), 32)
        product = np.asarray(np.multiply(x, self.mantissa, dtype=np.int64))
        # One shift does both: the second rounding adds its half, less one unit below zero, 31 bits further up.
        below_zero = product >> 63
        below_zero &= (bits > 0) * -(2**31)
        product += below_zero
        product += (((1 << bits) >> 1) << 31) + 2**30
        product >>= bits + 31
        return product

    def times_wide(self, x: ArrayLike) -> nw.Array:
        """`MultiplyByQuantizedMultiplier` of 64-bit accumulators, which keeps 16 bits of the mantissa."""
        mantissa = np.minimum((self.mantissa + 2**15) >> 16, 0x7FFF)
        bits = np.maximum(15 - self.shift, 1)
        return np.asarray((wide(x) * mantissa + (1 << (bits - 1))) >> bits)
