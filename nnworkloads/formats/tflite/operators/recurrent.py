"""LSTM and UNIDIRECTIONAL_SEQUENCE_LSTM."""

from typing import Any

import numpy as np

from nnworkloads.descriptors.recurrent import (
    BIASES,
    GATES,
    MATRICES,
    NORMS,
    PEEPHOLES,
    ActivatedLstm,
    LstmActivation,
    LstmFamily,
    LstmQueueDescriptor,
    QLstmQueueDescriptor,
    QuantizedLstmQueueDescriptor,
    UnidirectionalSequenceLstmQueueDescriptor,
)
from nnworkloads.errors import UnsupportedError
from nnworkloads.formats.tflite.lowering import Lowering, writes
from nnworkloads.formats.tflite.operators.moving import element, emit_into, fixed, reshaped, sizes_tensor, step
from nnworkloads.formats.tflite.reading import NotModelled, Operator, reads
from nnworkloads.graph.graph import Layer, Tensor
from nnworkloads.shapes.dtypes import DataType
from nnworkloads.shapes.tensor import TensorInfo

_STATES = ("output_state_in", "cell_state_in")
_PORTS = ("input", *MATRICES, *PEEPHOLES, *BIASES, "projection_weights", "projection_bias", *_STATES, *NORMS)
_BASIC_KERNEL = 1
_BASIC_GATES = (0, 2, 1, 3)  # It stacks the cell gate in front of the forget gate.


def _shared_parameters(op: Operator, tensors: dict[str, Tensor]) -> dict[str, Any]:
    parameters: dict[str, Any] = {
        "cifg_enabled": MATRICES[0] not in tensors,
        "peephole_enabled": PEEPHOLES[2] in tensors,
        "projection_enabled": "projection_weights" in tensors,
        "layer_norm_enabled": NORMS[1] in tensors,
    }
    if tensors["input"].info.dtype.numpy == np.int8:
        if len(op.node.intermediates) != 5:
            raise NotModelled("it is not the integer LSTM that has a 16-bit cell and five intermediates")
        *gates, hidden = op.intermediates
        parameters |= {"hidden_state_scale": hidden.scale, "hidden_state_zero_point": hidden.zero_point}
        if parameters["layer_norm_enabled"]:
            parameters |= {f"{gate}_intermediate_scale": info.scale for gate, info in zip(GATES, gates)}
    return parameters


@reads("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def _read_lstm(op: Operator) -> None:
    options = op.options
    if options.get("kernel_type") == _BASIC_KERNEL:
        _read_basic(op)
        return
    tensors = {name: tensor for at, name in enumerate(_PORTS) if (tensor := op.optional(at)) is not None}
    x, states = op[0].info, op.node.inputs[18:20]
    if x.dtype.numpy not in (np.float32, np.int8) or op[4].info.dtype.numpy == np.uint8:
        raise NotModelled(f"it has {x.dtype} activations and {op[4].info.dtype} weights")
    if len(states) != 2 or -1 in states or not all(op.scope.is_variable(index) for index in states):
        raise NotModelled("its state is not in two variable tensors")
    if options.get("diagonal_recurrent_tensors") or op[18].info.rank != 2 or op[19].info.rank != 2:
        raise NotModelled("its recurrent weights or its states are not matrices")
    if not 0 <= options["fused_activation_function"] <= LstmActivation.TANH.code:
        raise NotModelled(f"its activation ({options['fused_activation_function']}) is none that an LSTM has")
    parameters = _shared_parameters(op, tensors)
    lstm: LstmFamily
    indices: list[int | None] = [*states, *op.node.outputs]
    declared = [*(tensors[name].info.with_value(None) for name in _STATES), *op.outputs]
    if op.builtin == "LSTM" and x.dtype is not DataType.FLOAT32:
        lstm = QLstmQueueDescriptor(cell_clip=options["cell_clip"], projection_clip=options["proj_clip"], **parameters)
    else:
        parameters |= {
            "activation_func": options["fused_activation_function"],
            "clipping_thres_cell": options["cell_clip"],
            "clipping_thres_proj": options["proj_clip"],
            "asymmetric_quantize_inputs": options["asymmetric_quantize_inputs"],
        }
        if op.builtin == "LSTM":
            lstm = LstmQueueDescriptor(**parameters)
            indices, declared = [None, *indices], [x.with_shape(None), *declared]
        else:
            lstm = UnidirectionalSequenceLstmQueueDescriptor(time_major=options["time_major"], **parameters)
    emit_into(op, lstm, [tensors[name] for name in lstm.ports if name in tensors], indices, declared)


@writes(LstmQueueDescriptor, QLstmQueueDescriptor, UnidirectionalSequenceLstmQueueDescriptor)
def _write_lstm(out: Lowering, op: LstmFamily, layer: Layer) -> None:
    tensors, (*scratch, hidden, cell, y) = dict(zip(op.ports, layer.inputs)), layer.outputs
    options: dict[str, Any] = {"cell_clip": op.clips[0], "proj_clip": op.clips[1]}
    activation = op.activation_func if isinstance(op, ActivatedLstm) else LstmActivation.TANH
    if activation is LstmActivation.SIGMOID:
        raise UnsupportedError("TFLite's LSTM has no sigmoid activation")
    _check_types(tensors)
    options["fused_activation_function"] = activation.code
    options["asymmetric_quantize_inputs"] = isinstance(op, ActivatedLstm) and op.asymmetric_quantize_inputs
    intermediates = []
    if y.info.dtype is not DataType.FLOAT32:
        scales = op.intermediate_scales if op.layer_norm_enabled else {}
        intermediates = [TensorInfo((0,), "int16", scale=scales.get(gate, 2**-12)) for gate in GATES]
        intermediates.append(
            TensorInfo((0,), "int8", scale=op.hidden_state_scale, zero_point=op.hidden_state_zero_point)
        )
    builtin, table = "LSTM", "LSTMOptions"
    if isinstance(op, UnidirectionalSequenceLstmQueueDescriptor):
        builtin, table = "UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTMOptions"
        options["time_major"] = op.time_major
    inputs = [tensors.get(name) for name in _PORTS]
    out.operator(builtin, inputs, [y], table, intermediates=list(map(out.temporary, intermediates)), **options)
    for name, result in zip(_STATES, (hidden, cell)):
        out.update_in_place(tensors[name], result)
    for unused in scratch:
        step(out, "FILL", [sizes_tensor(out, unused.info.shape, y), element(0, unused.info)], unused)


def _check_types(tensors: dict[str, Tensor]) -> None:
    """LiteRT does not check every type, and would read the bytes of another one as its own."""
    x, weights = tensors["input"].info, tensors[MATRICES[3]].info
    if x.dtype.numpy == np.int8:
        return
    for name, tensor in tensors.items():
        like = weights.dtype.numpy if name in (*MATRICES, *PEEPHOLES, "projection_weights") else np.float32
        if tensor.info.dtype.numpy != like or like not in (np.float32, np.int8) or tensor.info.zero_point:
            raise UnsupportedError(f"TFLite's LSTM does not take {name} as {tensor.info.dtype} here")


def _read_basic(op: Operator) -> None:
    x, hidden, weights, bias, cell = (op[position] for position in range(5))
    if x.info.dtype is not DataType.QASYMM_U8 or weights.info.value is None or bias.info.value is None:
        raise NotModelled("it is a basic LSTM that is not uint8 with constant weights")
    if op.scope.is_variable(op.node.inputs[1]) or op.scope.is_variable(op.node.inputs[4]):
        raise NotModelled("it is a basic LSTM that updates variables")
    rows, biases, depth = np.split(weights.info.value, 4), np.split(bias.info.value, 4), x.info.shape[-1]
    parts = [
        element(rows[gate][:, columns], weights.info)
        for columns in (slice(depth), slice(depth, None))
        for gate in _BASIC_GATES
    ]
    parts += [element(biases[gate], bias.info) for gate in _BASIC_GATES]
    emit_into(op, QuantizedLstmQueueDescriptor(), [x, cell, hidden, *parts], op.node.outputs[1::-1], op.outputs[1::-1])


@writes(QuantizedLstmQueueDescriptor)
def _write_basic(out: Lowering, op: QuantizedLstmQueueDescriptor, layer: Layer) -> None:
    (x, cell, hidden, *parts), (new_cell, new_hidden) = layer.inputs, layer.outputs
    values = [part.info.value for part in parts if part.info.value is not None]
    if len(values) < len(parts):
        raise UnsupportedError("TFLite's basic LSTM needs constant weights")
    weights = element(np.block([[values[gate], values[4 + gate]] for gate in _BASIC_GATES]), parts[0].info)
    scale = parts[8].info.scale if parts[8].info.quantization else x.info.scale * weights.info.scale
    bias = element(np.concatenate([values[8 + gate] for gate in _BASIC_GATES]), TensorInfo((), "int32", scale=scale))
    batch, (rows, columns) = fixed(x.info.shape[0]), weights.info.shape
    # It overwrites the states that it is given, so it gets copies.
    hidden, cell = (reshaped(out, state, out.temporary(state.info)) for state in (hidden, cell))
    scratch = out.temporary(x.info.with_shape((batch, columns))), out.temporary(cell.info.with_shape((batch, rows)))
    options: dict[str, Any] = {"kernel_type": _BASIC_KERNEL, "fused_activation_function": LstmActivation.TANH.code}
    inputs = [x, hidden, weights, bias, cell]
    out.operator("LSTM", inputs, [new_hidden, new_cell, *scratch], "LSTMOptions", op_version=2, **options)
