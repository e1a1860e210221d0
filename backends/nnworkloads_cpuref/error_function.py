"""The error function, which NumPy lacks, to the precision of its argument."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

import nnworkloads as nw

# A minimax fit of atanh(erf(x)) / x in x * x on 0..4, highest power first. It leaves a relative error of 1e-7 in erf.
_ODDS = (1.41893874e-07, -5.66903117e-06, 8.76398909e-05, -6.19789644e-04, -1.91826826e-04, 0.102769055, 1.12837927)
_GRID, _REACH, _TERMS = 128, 28, 12


def _atanh_of_erf(x: nw.Array, stretch: float, factor: float) -> nw.Array:
    """`factor * atanh(erf(stretch * x))` in float32."""
    first, *others, last = (np.float32(factor * c * stretch ** (13 - 2 * n)) for n, c in enumerate(_ODDS))
    square = x * x
    result = square * first
    for coefficient in others:
        result += coefficient
        result *= square
    result += last
    result *= x
    return np.asarray(result)


@cache
def _on_grid(function: Callable[[float], float]) -> nw.Array:
    return np.array([function(index / _GRID) for index in range(-_REACH * _GRID, _REACH * _GRID + 1)])


def _from_grid(function: Callable[[float], float], sign: int, x: nw.Array) -> nw.Array:
    """erf or erfc in float64: a Taylor series, whose terms are Hermite polynomials, from the nearest exact value."""
    x = np.clip(x, -_REACH, _REACH)
    index = np.rint(np.nan_to_num(x) * _GRID)
    centre = index / _GRID
    step = x - centre
    previous, term, total = np.zeros_like(x), np.ones_like(x), np.ones_like(x)
    for n in range(1, _TERMS):
        previous, term = term, -2 * step * (centre * term + step * previous) / n
        total += term / (n + 1)
    exact = _on_grid(function)[index.astype(np.intp) + _REACH * _GRID]
    return np.asarray(exact + sign * 2 / math.sqrt(math.pi) * np.exp(-centre * centre) * step * total)


def erf(x: nw.Array) -> nw.Array:
    return _from_grid(math.erf, 1, x) if x.dtype == np.float64 else np.tanh(_atanh_of_erf(x, 1, 1))


def erfc(x: nw.Array) -> nw.Array:
    return _from_grid(math.erfc, -1, np.asarray(x, np.float64)).astype(x.dtype)


def gelu(x: nw.Array) -> nw.Array:
    if x.dtype == np.float64:
        return np.asarray(0.5 * x * erfc(x * -math.sqrt(0.5)))
    odds = _atanh_of_erf(x, math.sqrt(0.5), -2)
    np.exp(odds, out=odds)
    odds += np.float32(1)
    return np.asarray(np.divide(x, odds, out=odds))
