"""The values in a case's tensors, and their quantisation.

Only IEEE 754's exactly rounded operations are used, since `exp` and `log` differ between machines.
"""

import math

import numpy as np
from attrs import frozen

from nnworkloads.conformance.cases.draw import Draw
from nnworkloads.shapes.dtypes import FLOATS, SYMMETRIC, Array, DataType
from nnworkloads.shapes.tensor import Quantization

INFINITIES = (math.inf, -math.inf, -0.0, 0.0)
NOT_FINITE = (math.nan, *INFINITIES)


@frozen
class Values:
    """What a port may hold."""

    reaches: tuple[float, ...] = (4, 1, 8, 8, 1 / 64, 128)  # The greatest magnitude is one of these.
    specials: tuple[float, ...] = ()  # These are sprinkled into some float tensors.
    positive: bool = False
    nonzero: bool = False
    share_of_bits: float = 1  # Plain integers use this share of their type's bits, so that results do not overflow.


FINITE = Values()
MODEST = Values((4, 1, 8))
ANYTHING = Values(specials=NOT_FINITE)

# The first run's data is of any style. Later runs have plain data, in which no fault hides behind a pattern.
_STYLES = {
    "ones": 0.1,
    "counting": 0,
    "few": 2,
    "halves": 1.5,
    "even": 1,
    "peaked": 2,
    "positive": 1,
    "negative": 1.5,
    "ends": 1,
    "highest": 1,
    "lowest": 1,
    "wide": 1,
    "sparse": 0.7,
}


def numbers(draw: Draw, label: str, count: int, low: float, high: float, style: str | None) -> Array:
    """Numbers from `low` to `high`, in the given style or in any."""
    weights = [name == style for name in _STYLES] if style else list(_STYLES.values())
    style = draw.pick(f"{label} style", list(_STYLES), weights)
    noise = draw.noise(label, count)
    even = low + noise * (high - low)
    second = noise * 4096 % 1  # The noise's low bits, which are independent of its size.
    unit = min(1, max(high, -low) / 4)
    match style:
        case "ones":
            values = np.full(count, unit if high > 0 else -unit)
        case "counting":
            values = (np.arange(count) % 8 + 1) * (unit if high > 0 else -unit)
        case "few":
            values = (np.floor(noise * 7) - 3 + (3 if low >= 0 else -3 if high <= 0 else 0)) * unit
        case "halves":
            values = np.rint(even * (2 / unit)) * (unit / 2)
        case "peaked":
            values = even * second * second
        case "positive" | "negative":
            values = (0.1 + 0.9 * noise) * ((high or low) if style == "positive" else (low or high))
        case "ends":
            values = np.where(noise < 0.5, low, high)
        case "highest" | "lowest":
            values = (high - noise * (high - low) / 32) if style == "highest" else (low + noise * (high - low) / 32)
        case "wide":
            values = np.ldexp(even, -(second * 14).astype(np.int32))
        case "sparse":
            values = np.where(second < 0.7, 0, even)
        case _:
            values = even
    return np.clip(np.asarray(values, np.float64), float(low), float(high))


def stored_values(
    draw: Draw,
    label: str,
    count: int,
    dtype: DataType,
    bounds: tuple[float, float],
    values: Values,
    *,
    zero_point: int = 0,
    plain: bool = False,
    style: str | None = None,
) -> Array:
    """A flat array of the type, whose values less the zero point lie within the bounds."""
    if dtype is DataType.BOOL:
        chance = 0.5 if plain else draw.pick(f"{label} truth", (0.5, 0.03, 0.97))
        return np.asarray(_windowed(draw, label, draw.noise(label, count) < chance, False))
    if dtype is DataType.COMPLEX64:
        return stored_values(draw, label, 2 * count, DataType.FLOAT32, bounds, FINITE, plain=plain).view(np.complex64)
    data = numbers(draw, label, count, *bounds, style or ("even" if plain else None))
    is_float, without_zero = dtype in FLOATS, values.positive or values.nonzero
    if is_float:
        data = np.where(np.abs(data) < (2.0**-14 if dtype is DataType.FLOAT16 else 2.0**-60), 0, data)  # No denormals.
    else:
        data = np.rint(data)
    neutral = min(1, bounds[1]) or -1 if without_zero else 0
    data = np.where(data == 0, neutral, data)
    if is_float and values.specials and not plain and draw.shared_flag("specials", 0.35):
        # All tensors have them in the same places, so that they meet each other as well as ordinary numbers.
        places = np.flatnonzero(draw.noise("specials", count) * max(count / 16, 2) < 1)
        kinds = (draw.noise(f"{label} specials", len(places)) * len(values.specials) * 1.3).astype(np.int64)
        is_special = kinds < len(values.specials)
        data[places[is_special]] = np.take(values.specials, kinds[is_special])
    data = _windowed(draw, label, data, neutral)
    if is_float:
        with np.errstate(over="ignore"):
            return data.astype(dtype.numpy)
    stored = (data + zero_point).astype(dtype.numpy)
    if max(bounds) > 2**53:  # Set the low bits, which a detour through floats would lose.
        stored |= np.where(np.abs(data) > 2**53, np.arange(count) % 256, 0).astype(dtype.numpy)
    return stored


def _windowed(draw: Draw, label: str, data: Array, neutral: float) -> Array:
    """Lets the shrinker blank the values on both sides of those that matter."""
    stop = draw.extent(f"{label} values from the start", len(data))
    start = stop - draw.extent(f"{label} values up to there", stop)
    data[:start] = data[stop:] = neutral
    return data


def bounds_of(draw: Draw, label: str, dtype: DataType, values: Values, zero_point: int = 0) -> tuple[float, float]:
    """The bounds for `stored_values`."""
    if dtype in FLOATS or dtype in (DataType.BOOL, DataType.COMPLEX64):
        high = draw.pick(f"{label} reach", values.reaches)
        low = -high
    else:
        low, high = (end - zero_point for end in dtype.range)
        if dtype.numpy.itemsize > 2 or values.share_of_bits < 1:
            bits = max(int(int(high).bit_length() * values.share_of_bits), 1)
            bits = draw.pick(f"{label} bits", (min(bits, 3), min(bits, 10), bits), (1, 1, 2))
            high = 2**bits - (1 if bits < 53 else 2 ** (bits - 50))
            low = max(low, -high)
    return (0 if values.positive else low), high


def scale_near(draw: Draw, label: str, scale: float, dyadic: bool) -> float:
    """At least `scale`, and under twice that. With powers of two, many results fall exactly between two steps."""
    fraction, exponent = math.frexp(scale)
    return math.ldexp(1, exponent - (fraction == 0.5)) if dyadic else scale * (1 + draw.integer(label, 0, 400) / 1009)


def input_quantization(draw: Draw, label: str, dtype: DataType, values: Values, dyadic: bool) -> Quantization:
    low, high = dtype.range
    zero_point = 0
    if dtype not in SYMMETRIC:
        middle, top = (low + high + 1) // 2, low + 100 if values.positive else high
        place = draw.pick(f"{label} zero", ("middle", "any", "lowest", "highest"), (1, 6, 2, 0.0 + (top == high)))
        if place == "any":
            zero_point = draw.integer(f"{label} zero point", low, top)
        else:
            zero_point = {"middle": middle, "lowest": low, "highest": top}[place]
    reach = draw.pick(f"{label} reach", values.reaches)
    scale = reach / max(high + 1 - zero_point, zero_point - low)
    return Quantization(scale_near(draw, f"{label} scale", scale, dyadic), zero_point)


def calibrated(draw: Draw, dtype: DataType, results: Array, dyadic: bool, least_scale: float) -> Quantization:
    """A quantisation under which the results spread over many steps, though some may saturate."""
    results = results[np.isfinite(results)]
    sizes = np.abs(results[np.abs(results) > 1e-9])
    if sizes.size:  # A few outliers, as of a quotient, would leave no steps for the rest.
        reach = 5 * np.partition(sizes, sizes.size * 3 // 4)[sizes.size * 3 // 4]
        results = np.clip(results, -reach, reach)
    least, most = _coarse(results.min(initial=0)), _coarse(results.max(initial=0))
    low, high = dtype.range
    margin = draw.pick("output range", (1, 0.5, 2.3), (6, 2, 2))
    place = draw.pick("output zero", ("middle", "fitted", "lowest", "highest"), (2, 6, 1, 1))
    if dtype in SYMMETRIC or place == "middle" or least == most:
        zero_point, scale = (low + high + 1) // 2, max(most, -least) / ((high - low) // 2)
    elif place == "lowest" and most > -least / 2:
        zero_point, scale = low, most / (high - low)
    elif place == "highest" and -least > most / 2:
        zero_point, scale = high, -least / (high - low)
    else:
        zero_point, scale = low + round((high - low) * -least / (most - least)), (most - least) / (high - low)
    scale = min(max(scale * margin, least_scale), 2.0**100)  # A long product can pass the range of a float32 scale.
    return Quantization(scale_near(draw, "output scale", scale, dyadic), zero_point)


def _coarse(value: float) -> float:
    """Drops the last bits, which depend on the machine's BLAS. The odd offset keeps round numbers off the edges."""
    if abs(value) < 1e-9:
        return 0.0
    fraction, exponent = math.frexp(abs(value))
    return math.copysign(math.ldexp(math.floor(fraction * 64 + 0.6180339) / 64, exponent), value)
