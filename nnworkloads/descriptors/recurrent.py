"""Recurrent layers. They keep nothing between runs: state comes in as inputs, and goes out as outputs."""

import math
from collections.abc import Mapping
from enum import auto
from functools import cached_property
from typing import Any, ClassVar

from nnworkloads.descriptors.base import Infos, QueueDescriptor, descriptor
from nnworkloads.descriptors.findings import Code, Severity
from nnworkloads.descriptors.limits import Limits
from nnworkloads.descriptors.requirements import Requirements
from nnworkloads.shapes.choice import Choice
from nnworkloads.shapes.dims import Shape, Size, product
from nnworkloads.shapes.dtypes import FLOATS, DataType, types
from nnworkloads.shapes.tensor import TensorInfo

GATES = ("input", "forget", "cell", "output")
MATRICES = tuple(f"{source}_to_{gate}_weights" for source in ("input", "recurrent") for gate in GATES)
PEEPHOLES = ("cell_to_input_weights", "cell_to_forget_weights", "cell_to_output_weights")
BIASES = ("input_gate_bias", "forget_gate_bias", "cell_bias", "output_gate_bias")
NORMS = tuple(f"{gate}_layer_norm_weights" for gate in GATES)
_INPUT_GATE = (MATRICES[0], MATRICES[4], PEEPHOLES[0], BIASES[0], NORMS[0])
_STATES = ("output_state_in", "cell_state_in")

_INT8 = types("qasymm_s8 qsymm_s8")
_INT16 = types("qsymm_s16")
_INT32 = types("int32")


class LstmActivation(Choice):
    """The function on the cell's input and output. The numbers that Arm NN gives them are accepted too."""

    NONE = auto()
    RELU = auto()
    RELU_N1_TO_1 = auto()
    RELU6 = auto()
    TANH = auto()
    SIGMOID = auto()

    @property
    def code(self) -> int:
        return 6 if self is LstmActivation.SIGMOID else list(LstmActivation).index(self)

    @classmethod
    def _missing_(cls, value: object) -> Any:
        return next((member for member in cls if str(member.code) == str(value)), None) or super()._missing_(value)


@descriptor
class LstmFamily(QueueDescriptor):
    """The LSTMs whose flags choose their ports."""

    cifg_enabled: bool = False
    peephole_enabled: bool = False
    projection_enabled: bool = False
    layer_norm_enabled: bool = False
    input_intermediate_scale: float = 0.0
    forget_intermediate_scale: float = 0.0
    cell_intermediate_scale: float = 0.0
    output_intermediate_scale: float = 0.0
    hidden_state_zero_point: int = 0
    hidden_state_scale: float = 0.0

    is_sequence: ClassVar[bool] = False

    @classmethod
    def port_names(cls) -> tuple[str, ...]:
        return ("input", *_STATES, *MATRICES, *PEEPHOLES, *BIASES, "projection_weights", *NORMS, "projection_bias")

    @cached_property
    def ports(self) -> tuple[str, ...]:
        """The inputs that the flags ask for, in order. The projection's bias may be left out."""
        absent = {
            *(_INPUT_GATE if self.cifg_enabled else ()),
            *(() if self.peephole_enabled else PEEPHOLES),
            *(() if self.projection_enabled else ("projection_weights", "projection_bias")),
            *(() if self.layer_norm_enabled else NORMS),
        }
        return tuple(name for name in self.port_names() if name not in absent)

    def port_name(self, index: int) -> str:
        return self.ports[index] if index < len(self.ports) else f"input{index}"

    @property
    def intermediate_scales(self) -> dict[str, float]:
        """The scale of each gate in front of its layer normalisation."""
        return {gate: getattr(self, f"{gate}_intermediate_scale") for gate in GATES[self.cifg_enabled :]}

    @property
    def clips(self) -> tuple[float, float]:
        """The bounds on the magnitudes of the cell and of the projection. 0 is no bound."""
        raise NotImplementedError

    def multiply_accumulates(self, inputs: Infos, outputs: Infos) -> Size:
        steps = product(inputs[0].shape[:-1])
        return steps * sum(info.size for info in inputs[3:] if info.rank == 2)

    def _check(self, need: Requirements, batch_axis: int = 0) -> tuple[TensorInfo, TensorInfo, TensorInfo]:
        """Checks every port, and returns the two new states and the output."""
        most, count = len(self.ports), len(need.inputs)
        if not most - self.projection_enabled <= count <= most:
            message = "these flags need {expected} inputs ({}), not {actual}"
            need.abandon(Code.INPUT_COUNT, message, ", ".join(self.ports), expected=most, actual=count)
        ports = dict(zip(self.ports, need.inputs))
        x, hidden, cell = need.inputs[:3]
        need.that(all(clip >= 0 for clip in self.clips), Code.PARAMETER, "a clip must be 0 or more: {}", self.clips)
        need.rank(x, 2 + self.is_sequence)
        units, width = _check_shapes(need, ports, x.shape[batch_axis])
        need.per_tensor(*need.inputs, *need.declared)
        if x.dtype in _INT8:
            self._check_integer(need, ports)
        else:
            _check_real(need, ports)
        batch = x.shape[batch_axis]
        return (
            hidden.with_shape((batch, width)),
            cell.with_shape((batch, units)),
            hidden.with_shape((*x.shape[:-1], width)),
        )

    def _check_integer(self, need: Requirements, ports: Mapping[str, TensorInfo]) -> None:
        x, hidden, cell = need.inputs[:3]
        need.same_type(x, hidden)
        for name, info in list(ports.items())[2:]:
            narrow = name in MATRICES or name == "projection_weights"
            need.dtype(info, _INT8 if narrow else _INT32 if name.endswith("bias") else _INT16)
            message = "it must be symmetric, but its zero point is {actual}"
            need.that(not info.zero_point, Code.ZERO_POINT, message, tensor=info, expected=0, actual=info.zero_point)
        exponent = math.log2(cell.scale)
        message = "the cell's scale must be a power of two from 2^-15 to 2^-4, not {actual}"
        fits = abs(exponent - round(exponent)) < 1e-3 and -15 <= round(exponent) <= -4
        if need.that(fits, Code.SCALE, message, tensor=cell, actual=cell.scale):
            message = "LiteRT and Arm NN compute the cell's tanh only for scales up to 2^-9, not {actual}"
            need.warn(round(exponent) <= -9, Code.SCALE, message, tensor=cell, actual=cell.scale)
        scales = self.intermediate_scales if self.layer_norm_enabled else {}
        named = {f"{gate}_intermediate_scale": scale for gate, scale in scales.items()}
        for name, scale in {**named, "hidden_state_scale": self.hidden_state_scale}.items():
            message = "{} must be finite and positive, not {actual}"
            need.that(1e-38 < scale < 1e38, Code.SCALE, message, name, actual=scale)
        zero_point = self.hidden_state_zero_point
        message = "hidden_state_zero_point {actual} is outside int8's range"
        need.that(-128 <= zero_point <= 127, Code.ZERO_POINT, message, actual=zero_point)
        if not self.projection_enabled:
            same = math.isclose(self.hidden_state_scale, hidden.scale, rel_tol=1e-6) and zero_point == hidden.zero_point
            message = "without a projection the output is the hidden state, whose scale is {} and zero point {}"
            need.warn(same, Code.QUANTIZATION_MISMATCH, message, self.hidden_state_scale, zero_point, tensor=hidden)


def _check_shapes(need: Requirements, ports: Mapping[str, TensorInfo], batch: Size) -> tuple[Size, Size]:
    """Returns the number of cells and the width of the output, which the output gate's weights set."""
    need.rank(ports[MATRICES[3]], 2)
    need.rank(ports[MATRICES[7]], 2)
    units, width, depth = ports[MATRICES[3]].shape[0], ports[MATRICES[7]].shape[1], ports["input"].shape[-1]
    need.at_least(1, cells=units, features=depth, outputs=width)
    shapes: dict[str, Shape] = {
        **dict.fromkeys(MATRICES[:4], (units, depth)),
        **dict.fromkeys(MATRICES[4:], (units, width)),
        "input": ports["input"].shape,
        "output_state_in": (batch, width),
        "cell_state_in": (batch, units),
        "projection_weights": (width, units),
        "projection_bias": (width,),
    }
    for name, info in ports.items():
        need.shape(info, shapes.get(name, (units,)))
    if "projection_weights" not in ports:
        message = "without a projection, the output's width {actual} must be the number of cells, {expected}"
        need.equal(width, units, Code.SHAPE_MISMATCH, message, tensor=ports[MATRICES[7]])
    return units, width


def _check_real(need: Requirements, ports: Mapping[str, TensorInfo]) -> None:
    x, weights = ports["input"], ports[MATRICES[3]]
    need.dtype(x, FLOATS | _INT16)
    need.same_type(x, *(ports[name] for name in _STATES))
    need.dtype(weights, FLOATS | _INT8 | _INT16)
    need.same_type(weights, *(info for name, info in ports.items() if name in MATRICES))
    for name, info in list(ports.items())[3:]:
        if name.endswith("bias") and info.dtype is DataType.INT32 and x.dtype in _INT16:
            continue
        need.dtype(info, FLOATS | _INT16 if name in NORMS or name.endswith("bias") else FLOATS | _INT8 | _INT16)


@descriptor
class ActivatedLstm(LstmFamily):
    """The two LSTMs that share Arm NN's LstmDescriptor."""

    activation_func: LstmActivation = LstmActivation.TANH
    clipping_thres_cell: float = 0.0
    clipping_thres_proj: float = 0.0
    asymmetric_quantize_inputs: bool = False

    @property
    def clips(self) -> tuple[float, float]:
        return self.clipping_thres_cell, self.clipping_thres_proj

    def _check_activation(self, need: Requirements, x: TensorInfo) -> None:
        function = self.activation_func
        need.limit(function is not LstmActivation.RELU_N1_TO_1, Code.PARAMETER, "Arm NN has no {}", function)
        fits = function is LstmActivation.TANH or x.dtype not in _INT8
        need.warn(fits, Code.PARAMETER, "the integer LSTM computes tanh, and ignores activation_func {}", function)


@descriptor
class LstmQueueDescriptor(ActivatedLstm):
    """One step of an LSTM on `[batch, features]`.

    After the input and the two states come the weights that the flags ask for, in the order of the ports: CIFG has no
    input gate, and the projection's bias is optional. The outputs are Arm NN's: a scratch buffer (zeros), the two new
    states, and the output. With float activations and int8 weights, each row of activations is quantised on the fly.
    """

    limits = Limits(types=types("bfloat16 float16 float32 qsymm_s16"))

    def rule(self, need: Requirements, input: TensorInfo, *others: TensorInfo) -> Infos:
        if not need.dtype(input, FLOATS | _INT16, hint="8-bit steps are QLstm and QuantizedLstm"):
            need.stop_if_failed()
        self._check_activation(need, input)
        hidden, cell, output = self._check(need)
        batch, units = cell.shape
        return need.output((batch, units * (4 - self.cifg_enabled)), input), hidden, cell, output


@descriptor
class UnidirectionalSequenceLstmQueueDescriptor(ActivatedLstm):
    """An LSTM over `[batch, time, features]`, or with `time_major` over `[time, batch, features]`.

    The inputs are as in Lstm, or, with int8 activations, as in QLstm. The outputs are the two new states, and the
    output of every step.
    """

    time_major: bool = False

    is_sequence = True
    limits = Limits(types=types("float32 qasymm_s8"))

    def rule(self, need: Requirements, input: TensorInfo, *others: TensorInfo) -> Infos:
        self._check_activation(need, input)
        return self._check(need, batch_axis=int(self.time_major))


@descriptor
class QLstmQueueDescriptor(LstmFamily):
    """One step of an integer LSTM: int8 activations and weights, an int16 cell, int32 biases.

    The inputs are as in Lstm. Peephole and layer-normalisation weights are int16. The outputs are the two new states,
    and the output.
    """

    cell_clip: float = 0.0
    projection_clip: float = 0.0

    limits = Limits(
        types=types("qasymm_s8"), port_types=dict.fromkeys((*MATRICES, "projection_weights"), types("qsymm_s8"))
    )

    @property
    def clips(self) -> tuple[float, float]:
        return self.cell_clip, self.projection_clip

    def rule(self, need: Requirements, input: TensorInfo, *others: TensorInfo) -> Infos:
        if not need.dtype(input, _INT8):
            need.stop_if_failed()
        outputs = self._check(need)
        if not self.projection_enabled:
            output = (need.declared or outputs)[-1]
            same = output.zero_point == self.hidden_state_zero_point
            same = same or math.isclose(output.scale, self.hidden_state_scale, rel_tol=2**-25)
            need.limit(same, Code.QUANTIZATION_MISMATCH, "Arm NN needs the output quantised as the hidden state")
        return outputs


@descriptor
class QuantizedLstmQueueDescriptor(QueueDescriptor):
    """One step of the basic uint8 LSTM. The outputs are the new cell state and the new output state.

    Its fixed-point formats are set: activations have scale 1/128 and zero point 128, and the int16 cell has scale
    2^-11. All weights share one quantisation.
    """

    limits = Limits(types=types("qasymm_u8"))

    @classmethod
    def port_names(cls) -> tuple[str, ...]:
        return ("input", *reversed(_STATES), *MATRICES, *BIASES)

    def port_name(self, index: int) -> str:
        return (*self.port_names(), f"input{index}")[min(index, len(self.port_names()))]

    def multiply_accumulates(self, inputs: Infos, outputs: Infos) -> Size:
        return inputs[0].shape[0] * sum(info.size for info in inputs[3:11])

    def rule(self, need: Requirements, input: TensorInfo, *others: TensorInfo) -> Infos:
        names = self.port_names()
        if len(need.inputs) != len(names):
            message = "the number of inputs must be {expected} ({}), not {actual}"
            need.abandon(Code.INPUT_COUNT, message, ", ".join(names), expected=len(names), actual=len(need.inputs))
        cell, hidden, weights, biases = others[0], others[1], others[2:10], others[10:]
        need.per_tensor(*need.inputs, *need.declared)
        need.rank(input, 2)
        units, _ = _check_shapes(need, dict(zip(names, need.inputs)), input.shape[0])
        need.dtype(cell, _INT16)
        for info in (input, hidden, *weights):
            need.dtype(info, types("qasymm_u8"))
        message = "it has {actual}, and must have {expected}"
        for info, like in ((hidden, input), *((info, weights[0]) for info in weights)):
            details: dict[str, Any] = {"tensor": info, "expected": like.quantization, "actual": info.quantization}
            need.that(info.quantization == like.quantization, Code.QUANTIZATION_MISMATCH, message, **details)
        for info, scale, zero_point in ((input, 2**-7, 128), (cell, 2**-11, 0)):
            fits = math.isclose(info.scale, scale, rel_tol=1e-3) and info.zero_point == zero_point
            message = "it is computed as if it had scale {} and zero point {}"
            need.warn(fits, Code.QUANTIZATION_MISMATCH, message, scale, zero_point, tensor=info)
        for bias in biases:
            need.dtype(bias, _INT32)
            need.that(not bias.zero_point, Code.ZERO_POINT, "a bias's zero point must be 0", tensor=bias)
            scale = input.scale * weights[0].scale
            fits = bias.quantization is None or math.isclose(bias.scale, scale, rel_tol=1e-3)
            message = "its scale is {actual:.8g}, and should be input scale x weight scale = {expected:.8g}"
            need.warn(fits, Code.BIAS_SCALE, message, tensor=bias, expected=scale, actual=bias.scale)
        for declared, state in zip(need.declared, (cell, hidden)):
            same, message = declared.quantization == state.quantization, "Arm NN needs the old state's quantisation"
            need.that(same, Code.QUANTIZATION_MISMATCH, message, tensor=declared, severity=Severity.LIMIT)
        return cell.with_shape((input.shape[0], units)), hidden.with_shape((input.shape[0], units))


@descriptor
class GruQueueDescriptor(QueueDescriptor):
    """A GRU over `[batch, time, features]`, or with `time_major` over `[time, batch, features]`.

    Weights and biases stack the update, reset and hidden gates along their first axis, as in ONNX. With
    `linear_before_reset`, the reset gate scales the recurrent product and its bias, and not the state in front of it.
    The outputs are the new state, and the output of every step.
    """

    linear_before_reset: bool = False
    time_major: bool = False

    def multiply_accumulates(self, inputs: Infos, outputs: Infos) -> Size:
        return inputs[0].shape[0] * inputs[0].shape[1] * (inputs[2].size + inputs[3].size)

    def rule(
        self,
        need: Requirements,
        input: TensorInfo,
        state_in: TensorInfo,
        input_weights: TensorInfo,
        recurrent_weights: TensorInfo,
        input_bias: TensorInfo,
        recurrent_bias: TensorInfo,
    ) -> Infos:
        need.dtype(input, FLOATS)
        need.same_type(*need.inputs)
        need.rank(input, 3)
        need.rank(recurrent_weights, 2)
        batch, units = input.shape[self.time_major], recurrent_weights.shape[1]
        need.shape(state_in, (batch, units))
        need.shape(input_weights, (3 * units, input.shape[2]))
        need.shape(recurrent_weights, (3 * units, units))
        need.shape(input_bias, (3 * units,))
        need.shape(recurrent_bias, (3 * units,))
        return input.with_shape((batch, units)), input.with_shape((*input.shape[:2], units))
