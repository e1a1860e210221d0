"""The steps of the integer LSTMs, bit for bit as in LiteRT. Qn here is an int16 with n integer bits."""

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

import nnworkloads as nw
from nnworkloads_cpuref.fixed_point import Multiplier, rounding_divide, rounding_shift_right, truncating_divide, wide
from nnworkloads_cpuref.integer_functions import inverse_sqrt
from nnworkloads_cpuref.quantization import Function
from nnworkloads_cpuref.unary import centred

# From the input, the output state and the cell state, to the two new states.
Step: TypeAlias = Callable[[nw.Array, nw.Array, nw.Array], tuple[nw.Array, nw.Array]]
Ports: TypeAlias = Mapping[str, nw.TensorInfo]
Arrays: TypeAlias = Mapping[str, nw.Array]

GATES = ("input", "forget", "cell", "output")
_ONE = 2**15 - 1


def bias_port(gate: str) -> str:
    return "cell_bias" if gate == "cell" else f"{gate}_gate_bias"


def _held(x: nw.Array, bits: int = 16) -> nw.Array:
    return np.asarray(np.minimum(np.maximum(x, -(2 ** (bits - 1))), 2 ** (bits - 1) - 1))


def _fixed(real: float, integer_bits: int = 0) -> int:
    return round(math.ldexp(real, 15 - integer_bits))


def _times(a: ArrayLike, b: ArrayLike) -> nw.Array:
    return _held((wide(a) * wide(b) + 2**14) >> 15)


def _two_over_one_plus_exp(magnitude: nw.Array, integer_bits: int) -> nw.Array:
    """`2 / (1 + exp(-magnitude))` in Q2: a Taylor series on the last quarter, a factor for each higher bit, Newton."""
    quarter = 2 ** (13 - integer_bits)
    fraction = (-magnitude & (quarter - 1)) - quarter
    d = (fraction << integer_bits) + 2**12
    d2 = _times(d, d)
    series = _times(rounding_shift_right(_times(d2, d2), 2) + _times(d2, d), _fixed(1 / 3)) + d2
    centre = _fixed(math.exp(-1 / 8))
    exp = _held(centre + _times(centre, d + rounding_shift_right(series, 1)))
    for bit in range(integer_bits + 2):
        exp = np.where((fraction + magnitude) & (quarter << bit), _times(exp, _fixed(math.exp(-(2**bit) / 4))), exp)
    half = (exp + _ONE + 1) >> 1
    estimate = _fixed(48 / 17, 2) + _times(half, _fixed(-32 / 17, 2))
    for _ in range(3):
        estimate = estimate + _held(4 * _times(estimate, 2**13 - _times(half, estimate)))
    return np.asarray(estimate)


@cache
def _table(tanh_of_integer_bits: int | None) -> nw.Array:
    """Q0 for every int16, at which it can be indexed: tanh of Qn, or for None the sigmoid of Q3."""
    x = wide(np.arange(2**16).astype(np.int16))
    if tanh_of_integer_bits is not None:
        return np.asarray(np.sign(x) * _held(4 * (_two_over_one_plus_exp(abs(x), tanh_of_integer_bits + 1) - 2**13)))
    upper = _held(2 * _two_over_one_plus_exp(abs(x), 3))
    return np.select([x > 0, x < 0], [upper, _ONE - upper], 2**14)


def _sigmoid(x: nw.Array) -> nw.Array:
    return np.asarray(_table(None)[x])


def _tanh(x: nw.Array, integer_bits: int = 3) -> nw.Array:
    return np.asarray(_table(integer_bits)[x])


def _factor(first: float, second: float, divisor: float) -> Multiplier:
    """LiteRT works these out in float32."""
    with np.errstate(all="ignore"):
        return Multiplier.of(np.nan_to_num(np.float32(first) * np.float32(second) / np.float32(divisor)))


def _with_ties_up(factor: Multiplier, lanes: int = 1) -> Function:
    """Where LiteRT has only a vectorised kernel, ties go up in its second rounding, but only in whole vectors."""
    bits, first = np.maximum(-factor.shift, 0), Multiplier(factor.mantissa, np.maximum(factor.shift, 0))

    def run(x: nw.Array) -> nw.Array:
        product, tail = first.times(x), slice(x.shape[1] // lanes * lanes, None)
        product[:, tail] -= (product[:, tail] < 0) & (bits > 0)
        return np.asarray((product + (1 << bits >> 1)) >> bits)

    return run


def _product(weights: nw.Array, bias: ArrayLike, scale: Function) -> Function:
    """Sums of 8-bit products are exact in float64, which has a fast matrix product."""
    matrix = weights.T.astype(np.float64)
    return lambda x: scale(wide(x @ matrix) + bias)


def _normalized(x: nw.Array, weights: nw.Array, bias: nw.Array, scale: float) -> nw.Array:
    count = x.shape[1]
    mean = truncating_divide(x.sum(1, keepdims=True) * 1024, wide(count))
    variance = ((x * x).sum(1, keepdims=True) * (2**20 // count) - mean * mean) >> 20
    variance = np.where(variance < 1, max(1, min(int(np.float32(10000) * np.float32(scale)), 2**31 - 1)), variance)
    scaled = inverse_sqrt(variance).times(1024 * x - mean) * weights + bias
    return _held(Multiplier.of(scale * 2**12).times(rounding_divide(scaled, 1024)))


def _gate(gate: str, scale: float, ports: Ports, arrays: Arrays) -> Function:
    """A gate in front of its activation, in Q3, from the centred input, the centred output state, and the cell."""
    norm, peephole, bias = f"{gate}_layer_norm_weights", f"cell_to_{gate}_weights", wide(arrays[bias_port(gate)])
    sums = scale if norm in ports else 2**-12

    def product(source: str, port: str, bias: ArrayLike) -> Function:
        name = f"{source}_to_{gate}_weights"
        return _product(arrays[name], bias, _factor(ports[name].scale, ports[port].scale, sums).times)

    from_input = product("input", "input", 0 if norm in ports else bias)
    from_state = product("recurrent", "output_state_in", 0)
    cell_scale = 2.0 ** round(math.log2(ports["cell_state_in"].scale))
    from_cell = _with_ties_up(_factor(ports[peephole].scale, cell_scale, sums), lanes=16) if peephole in ports else None

    def run(x: nw.Array, hidden: nw.Array, cell: nw.Array) -> nw.Array:
        total = _held(_held(from_input(x)) + from_state(hidden))
        if from_cell is not None:
            total = _held(total + from_cell(cell * arrays[peephole]))
        return _normalized(total, arrays[norm], bias, ports[norm].scale) if norm in ports else total

    return run


def _clip_steps(clip: float, info: nw.TensorInfo) -> int:
    with np.errstate(over="ignore"):
        return int(min(float(np.float32(clip) / np.float32(info.scale)), info.dtype.range[1]))


def _output(
    op: nw.QLstmQueueDescriptor | nw.UnidirectionalSequenceLstmQueueDescriptor, ports: Ports, arrays: Arrays
) -> Function:
    """The new output state, from the Q0 output gate times the Q0 tanh of the cell."""
    state, zero_point = ports["output_state_in"], op.hidden_state_zero_point
    hidden_scale = float(np.float32(op.hidden_state_scale))
    to_hidden = Multiplier.of(np.float32(2**-30 / hidden_scale))
    if not op.projection_enabled:
        return lambda product: _held(to_hidden.times(product) + zero_point, 8)
    factor = _factor(ports["projection_weights"].scale, hidden_scale, state.scale)
    clip = _clip_steps(op.clips[1], state)
    project = _product(arrays["projection_weights"], arrays.get("projection_bias", 0), factor.times)

    def run(product: nw.Array) -> nw.Array:
        # LiteRT stores this one hidden state with its zero point negated, and clips stored values.
        result = _held(project(_held(to_hidden.times(product) - zero_point, 8) + zero_point) + state.zero_point, 8)
        return result.clip(-clip, clip) if clip else result

    return run


def int8_step(
    op: nw.QLstmQueueDescriptor | nw.UnidirectionalSequenceLstmQueueDescriptor, ports: Ports, arrays: Arrays
) -> Step:
    gates = {gate: _gate(gate, scale, ports, arrays) for gate, scale in op.intermediate_scales.items()}
    exponent, output = round(math.log2(ports["cell_state_in"].scale)), _output(op, ports, arrays)
    clip = _clip_steps(op.clips[0], ports["cell_state_in"])

    def step(x: nw.Array, hidden: nw.Array, cell: nw.Array) -> tuple[nw.Array, nw.Array]:
        sources, cell = (centred(x, ports["input"]), centred(hidden, ports["output_state_in"])), wide(cell)
        forget = _sigmoid(gates["forget"](*sources, cell))
        admit = _ONE - forget if op.cifg_enabled else _sigmoid(gates["input"](*sources, cell))
        update = rounding_shift_right(admit * _tanh(gates["cell"](*sources, cell)), 30 + exponent)
        cell = _held(rounding_shift_right(forget * cell, 15) + update)
        cell = cell.clip(-clip, clip) if clip else cell
        hidden = output(_sigmoid(gates["output"](*sources, cell)) * _tanh(cell, 15 + exponent))
        return hidden.astype(np.int8), cell.astype(np.int16)

    return step


def uint8_step(ports: Ports, arrays: Arrays) -> Step:
    weights, bias = ports["input_to_input_weights"], ports["input_gate_bias"]
    rows = [[arrays[f"{source}_to_{gate}_weights"] for source in ("input", "recurrent")] for gate in GATES]
    scale = bias.scale if bias.quantization else ports["input"].scale * weights.scale
    biases = np.concatenate([arrays[bias_port(gate)] for gate in GATES])
    sums = _product(centred(np.block(rows), weights), biases, _with_ties_up(Multiplier.of(4096 * scale)))

    def step(x: nw.Array, hidden: nw.Array, cell: nw.Array) -> tuple[nw.Array, nw.Array]:
        admit, forget, update, output = np.split(_held(sums(wide(np.hstack([x, hidden])) - 128)), 4, 1)
        cell = _held(rounding_shift_right(_times(_sigmoid(admit), _tanh(update)), 4) + _times(_sigmoid(forget), cell))
        hidden = _held(rounding_shift_right(_times(_sigmoid(output), _tanh(_held(2 * cell))), 8), 8) + 128
        return hidden.astype(np.uint8), cell.astype(np.int16)

    return step
