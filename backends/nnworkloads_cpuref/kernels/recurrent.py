"""Kernels of the recurrent layers. Their only loop is over time."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import nnworkloads as nw
from nnworkloads_cpuref.dynamic_range import quantized_rows
from nnworkloads_cpuref.kernels.integer_lstm import GATES, Arrays, Ports, Step, bias_port, int8_step, uint8_step
from nnworkloads_cpuref.quantization import Function, dequantize, quantize, working_type
from nnworkloads_cpuref.table import kernel

_RealLstm = nw.LstmQueueDescriptor | nw.UnidirectionalSequenceLstmQueueDescriptor


def _sigmoid(x: nw.Array) -> nw.Array:
    return np.asarray(1 / (1 + np.exp(-x)))


_ACTIVATIONS: dict[str, Function] = {
    "none": lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "relu_n1_to_1": lambda x: x.clip(-1, 1),
    "relu6": lambda x: x.clip(0, 6),
    "tanh": np.tanh,
    "sigmoid": _sigmoid,
}


def _product(op: _RealLstm, ports: Ports, arrays: Arrays, names: Sequence[str]) -> Function:
    """Multiplies rows by the named matrices side by side. For int8 weights the rows are quantised first."""
    if ports[names[0]].dtype.numpy != np.int8 or any(ports[name].zero_point for name in names):
        matrix = np.vstack([dequantize(arrays[name], ports[name]) for name in names]).T
        matrix = matrix.astype(working_type(ports["input"]), copy=False)
        return lambda x: x @ matrix
    steps = np.vstack([arrays[name] for name in names]).T.astype(np.float64)
    scales = np.repeat(np.array([ports[name].scale for name in names], np.float32), len(arrays[names[0]]))

    def run(x: nw.Array) -> nw.Array:
        rows, row_scales = quantized_rows(x.astype(np.float32), (1,), asymmetric=op.asymmetric_quantize_inputs)
        return np.asarray((rows @ steps).astype(x.dtype) * (row_scales * scales))

    return run


def _clipped(x: nw.Array, clip: float) -> nw.Array:
    return x.clip(-clip, clip) if clip else x


def _real_step(op: _RealLstm, ports: Ports, arrays: Arrays) -> Step:
    gates, activate, (cell_clip, projection_clip) = GATES[op.cifg_enabled :], _ACTIVATIONS[op.activation_func], op.clips
    from_input = _product(op, ports, arrays, [f"input_to_{gate}_weights" for gate in gates])
    from_state = _product(op, ports, arrays, [f"recurrent_to_{gate}_weights" for gate in gates])
    project = _product(op, ports, arrays, ["projection_weights"]) if op.projection_enabled else None
    real, units = working_type(ports["input"]), len(arrays["cell_bias"])
    vectors = {name: dequantize(value, ports[name]).astype(real) for name, value in arrays.items() if value.ndim == 1}
    parts = {
        gate: (
            slice(number * units, (number + 1) * units),
            vectors.get(f"cell_to_{gate}_weights"),
            vectors.get(f"{gate}_layer_norm_weights"),
            vectors[bias_port(gate)],
        )
        for number, gate in enumerate(gates)
    }

    def gate(name: str, sums: nw.Array, cell: nw.Array) -> nw.Array:
        columns, peephole, norm, bias = parts[name]
        total = sums[:, columns] if peephole is None else sums[:, columns] + peephole * cell
        if norm is not None:
            total = total - total.mean(1, keepdims=True)
            total = total / np.sqrt((total * total).mean(1, keepdims=True) + 1e-8) * norm
        return np.asarray(total + bias)

    def step(x: nw.Array, hidden: nw.Array, cell: nw.Array) -> tuple[nw.Array, nw.Array]:
        sums = from_input(x) + from_state(hidden)
        forget = _sigmoid(gate("forget", sums, cell))
        admit = 1 - forget if op.cifg_enabled else _sigmoid(gate("input", sums, cell))
        cell = _clipped(forget * cell + admit * activate(gate("cell", sums, cell)), cell_clip)
        hidden = _sigmoid(gate("output", sums, cell)) * activate(cell)
        if project:
            hidden = _clipped(project(hidden) + vectors.get("projection_bias", 0), projection_clip)
        return hidden, cell

    return step


def _stepper(layer: nw.Layer, make: Callable[[Ports, Arrays], Step]) -> Callable[[Sequence[nw.Array]], Step]:
    """From the weights to the step. Constant weights are prepared only once."""
    ports = {layer.descriptor.port_name(index): info for index, info in enumerate(layer.input_infos)}
    names, constants = list(ports)[3:], [info.value for info in layer.input_infos[3:] if info.value is not None]
    if len(constants) < len(names):
        return lambda weights: make(ports, dict(zip(names, weights)))
    step = make(ports, dict(zip(names, constants)))
    return lambda _: step


def _over_time(step: Callable[..., Any], x: nw.Array, states: Sequence[nw.Array], time_major: bool) -> list[nw.Array]:
    """The last states, and the first state after every step."""
    output = np.empty((*x.shape[:2], states[0].shape[1]), states[0].dtype)
    inputs, outputs = (x, output) if time_major else (x.swapaxes(0, 1), output.swapaxes(0, 1))
    for time, row in enumerate(inputs):
        states = step(row, *states)
        outputs[time] = states[0]
    return [*states, output]


def _lstm(op: Any, layer: nw.Layer, run_steps: Callable[..., Sequence[nw.Array]]) -> Callable[..., list[nw.Array]]:
    """The kernel of `run_steps(step, input, states)`, which gives the two states and the output."""
    if layer.inputs[0].info.dtype.numpy == np.int8:
        integer = _stepper(layer, lambda ports, arrays: int8_step(op, ports, arrays))
        return lambda x, hidden, cell, *weights: list(run_steps(integer(weights), x, (hidden, cell)))
    stepper, infos = _stepper(layer, lambda ports, arrays: _real_step(op, ports, arrays)), layer.input_infos
    stored = infos[1], infos[2], infos[1]

    def run(*arrays: nw.Array) -> list[nw.Array]:
        x, *states = map(dequantize, arrays[:3], infos)
        return list(map(quantize, run_steps(stepper(arrays[3:]), x, states), stored))

    return run


def _once(step: Step, x: nw.Array, states: Sequence[nw.Array]) -> list[nw.Array]:
    hidden, cell = step(x, *states)
    return [hidden, cell, hidden]


@kernel(nw.UnidirectionalSequenceLstmQueueDescriptor)
def _sequence_lstm(op: nw.UnidirectionalSequenceLstmQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    return _lstm(op, layer, lambda step, x, states: _over_time(step, x, states, op.time_major))


@kernel(nw.QLstmQueueDescriptor)
def _q_lstm(op: nw.QLstmQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    return _lstm(op, layer, _once)


@kernel(nw.LstmQueueDescriptor)
def _single_lstm(op: nw.LstmQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    run, info = _lstm(op, layer, _once), layer.outputs[0].info
    scratch = np.full(info.static_shape, info.zero_point, info.dtype.numpy)
    return lambda *arrays: [scratch, *run(*arrays)]


@kernel(nw.QuantizedLstmQueueDescriptor)
def _quantized_lstm(op: nw.QuantizedLstmQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    stepper = _stepper(layer, uint8_step)
    return lambda x, cell, hidden, *weights: stepper(weights)(x, hidden, cell)[::-1]


@kernel(nw.GruQueueDescriptor)
def _gru(op: nw.GruQueueDescriptor, layer: nw.Layer) -> nw.Kernel:
    def run(*arrays: nw.Array) -> list[nw.Array]:
        x, start, weights, recurrent, bias, recurrent_bias = map(dequantize, arrays, layer.input_infos)
        units = start.shape[1]
        gates, rest = slice(2 * units), slice(2 * units, None)

        def step(sums: nw.Array, state: nw.Array) -> tuple[nw.Array]:
            opened = _sigmoid(sums[:, gates] + state @ recurrent[gates].T + recurrent_bias[gates])
            keep, reset = opened[:, :units], opened[:, units:]
            if op.linear_before_reset:
                recalled = reset * (state @ recurrent[rest].T + recurrent_bias[rest])
            else:
                recalled = (reset * state) @ recurrent[rest].T + recurrent_bias[rest]
            return ((1 - keep) * np.tanh(sums[:, rest] + recalled) + keep * state,)

        return list(map(quantize, _over_time(step, x @ weights.T + bias, [start], op.time_major), layer.output_infos))

    return run
