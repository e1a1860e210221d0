"""TFLite's fixed-point approximations of real functions, step for step. Qn is an int32 with n integer bits."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref.fixed_point import INT32_MAX, Multiplier, round_half_away, wide
from nnworkloads_cpuref.fixed_point import rounding_shift_right as _down
from nnworkloads_cpuref.fixed_point import saturating_shift_left as _up

_Ints = TypeVar("_Ints", int, nw.Array)

# TFLite's table of the sigmoid is one step above the rounded value here, which centres the error of interpolation.
_RAISED = (
    "4 8 12 14 15 16 17 19 20 21 22 25 27 28 29 30 31 33 34 35 37 39 40 41 43 44 45 46 49 50 54 62 63 64 "
    "66 82 86 93 100 103 112 116 135 255 "
)


def _fixed(real: float, integer_bits: int = 0) -> int:
    return round(real * (1 << (31 - integer_bits)))


def _times(a: Any, b: Any) -> Any:
    """Qm times Qn is Q(m + n). It is as quick on Python's ints as they allow."""
    return (a * b + 2**30) >> 31


def bit_length(x: _Ints) -> _Ints:
    lengths: Any = x.bit_length() if isinstance(x, int) else wide(np.frexp(x)[1])
    return lengths  # type: ignore[no-any-return]


def _one_over_one_plus(x: _Ints) -> _Ints:
    """Q0 to Q0, by Newton's method in Q2."""
    half = (x + 2**31) >> 1
    estimate = _fixed(48 / 17, 2) + _times(half, _fixed(-32 / 17, 2))
    for _ in range(3):
        estimate = estimate + 4 * _times(estimate, 2**29 - _times(half, estimate))
    return 2 * estimate - (estimate >= 2**30) * (2 * estimate - INT32_MAX)  # type: ignore[no-any-return]


def reciprocal(x: _Ints) -> tuple[_Ints, _Ints]:
    """For positive integers, a Q0 fraction and an exponent with `1 / x = fraction / 2**exponent`."""
    bits = bit_length(x)
    excess = (bits > 32) * (bits - 32)
    return _one_over_one_plus(((x >> excess) << (32 - bits + excess)) - 2**31), bits - 1


def exp_of_negative(x: nw.Array) -> nw.Array:
    """Q5 to Q0: a Taylor series around -1/8 on the last quarter, and one factor for each higher bit."""
    quarter = 2**24
    fraction = (x & (quarter - 1)) - quarter
    d = fraction * 32 + 2**28
    d2 = _times(d, d)
    tail = _down(_times(_down(_times(d2, d2), 2) + _times(d2, d), _fixed(1 / 3)) + d2, 1)
    centre = _fixed(np.exp(-1 / 8))
    result = centre + _times(centre, d + tail)
    for bit in range(7):
        result = np.where((fraction - x) & (quarter << bit), _times(result, _fixed(np.exp(-(2**bit) / 4))), result)
    return np.where(x == 0, INT32_MAX, result)


def log_of_at_least_one(x: nw.Array) -> nw.Array:
    """Q12 to Q5: a power of the square root of two, and a rational function of what is left."""
    root_half, fourth_root_half, quarter = _fixed(0.5**0.5), _fixed(0.5**0.25), _fixed(0.25, 6)
    room, other_room = 31 - bit_length(x), 31 - bit_length(_times(x, root_half))
    normalised = (x << np.maximum(room, 0)) >> np.maximum(-room, 0)
    other = _up(normalised, other_room - room)
    rest = np.minimum(_up(_times(normalised, root_half), 1), other)
    power = np.maximum(((11 - room) << 25) + quarter, ((12 - other_room) << 25) - quarter)
    middle, q = (rest + fourth_root_half + 1) >> 1, 2 * (rest - fourth_root_half)
    q2 = _times(q, q)
    numerator = _times(q, rest) + _times(_times(q, q2), 117049297)
    denominator = _times(middle, 1057819769 + q + _times(127690142, q2)) + _times(638450708, q)
    ratio = _times(_down(numerator, 6), _one_over_one_plus(denominator))
    return _up(_times(power, _fixed(np.log(2))) + ratio, 1)


def inverse_sqrt(x: nw.Array) -> Multiplier:
    """`1 / sqrt(x)` for integers, by Newton's method in Q3. Anything under 1 counts as 1."""
    x = np.maximum(x, 1)
    pairs = (29 - bit_length(x)) // 2
    half = _down(((x << np.maximum(2 * pairs, 0)) >> np.maximum(-2 * pairs, 0)) >> 1, 1)
    estimate = np.full_like(x, 2**28)
    for _ in range(5):
        cube = _up(_times(_times(estimate, estimate), estimate), 6)
        estimate = _up(_times(_fixed(1.5, 3), estimate) - _times(half, cube), 3)
    mantissa, shift = _times(estimate, _fixed(0.5**0.5)) << np.maximum(pairs - 11, 0), np.minimum(pairs - 11, 0)
    return Multiplier(np.where(x == 1, INT32_MAX, mantissa), np.where(x == 1, 0, shift))


def interpolated(
    function: Callable[[nw.Array], nw.Array], scale: Any, zero_point: int, output_scale: Any
) -> Callable[[nw.Array], nw.Array]:
    """A function from int16 to int16 as 512 straight pieces. The table is made in the float type of the scales."""
    real = type(scale)
    first, last = scale * real(-32768 - zero_point), scale * real(32767 - zero_point)
    step = (last - first) / real(512)
    starts = first + np.arange(513, dtype=real) * step
    gain = real(65536) / (output_scale * real(32767) - output_scale * real(-32768))
    with np.errstate(all="ignore"):
        exact, middles = function(starts) * gain, round_half_away(function(starts[:-1] + step / real(2)) * gain)
        ends = round_half_away(exact[:-1])
        bias = round_half_away((round_half_away((exact[1:] + ends) / 2) - middles) / 2)
        knots = np.append(ends - np.nan_to_num(bias), round_half_away(function(np.array([last])) * gain))
    table = wide(np.clip(np.nan_to_num(knots), -32768, 32767))
    slopes = np.diff(table)
    return lambda x: table[256 + (x >> 7)] + ((slopes[256 + (x >> 7)] * (x & 127) + 64) >> 7)


@cache
def _sigmoid_table() -> nw.Array:
    table = wide(np.round(65536 / (1 + np.exp(np.arange(256) / -24))))
    table[[int(index) for index in _RAISED.split()]] += 1
    return table


def _sigmoid_magnitude(
    x: nw.Array, scale: float, exact_shifts: tuple[int, ...], bits: int
) -> tuple[nw.Array, nw.Array]:
    """The input in steps of 1 / (3 * 4096), and the table's value at its magnitude, with `bits` more bits."""
    exponent = round(np.log2(scale))
    factor, shift = scale * 4096 * 3, 0
    if abs(np.log2(scale) - exponent) < 1e-3 and exponent + 12 in exact_shifts:
        factor = 3 << (exponent + 12)
    else:
        while factor <= 32767 / 2 and shift <= 30:
            factor, shift = factor * 2, shift + 1
    steps = (wide(x) * int(min(factor, INT32_MAX)) + ((1 << shift) >> 1)) >> shift
    table, index = _sigmoid_table(), np.minimum(np.abs(steps) >> bits, 255)
    low, high = table[index], table[np.minimum(index + 1, 255)]
    return steps, (low << bits) + (np.abs(steps) & (2**bits - 1)) * (high - low)


def sigmoid_int16(x: nw.Array, scale: float) -> nw.Array:
    """From a symmetric 16-bit input to steps of 2**-15."""
    steps, value = _sigmoid_magnitude(x, scale, (0,), 9)
    value = np.where(np.abs(steps) >> 9 >= 255, 0x7FFF << 10, value)
    return wide(np.where(steps >= 0, value + 2**9, 2**25 - value + 2**9 - 1) >> 10)


def tanh_int16(x: nw.Array, scale: float) -> nw.Array:
    """From a symmetric 16-bit input to steps of 2**-15."""
    steps, value = _sigmoid_magnitude(x, scale, (0, 1), 8)
    return wide(np.where(steps >= 0, value - 2**23 + 2**7, 2**23 - value + 2**7 - 1) >> 8)
