"""A descriptor with its tensors, and the question that puts the same workload to Arm NN."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import nnworkloads as nw

Infos = tuple[nw.TensorInfo, ...]

_TYPE_NAMES = {"int32": "Signed32", "int64": "Signed64", "bool": "Boolean"}
# These take so many inputs in Arm NN, which keeps the rest of our ports as members of the descriptor.
_TRUE_INPUTS = {
    "BatchNormalization": 1,
    "Constant": 0,
    "DetectionPostProcess": 2,
    "Lstm": 3,
    "QLstm": 3,
    "QuantizedLstm": 3,
    "TransposeConvolution2d": 1,
    "UnidirectionalSequenceLstm": 3,
}
_MEMBER_NAMES = {"weights": "weight"}
_UNSIGNED_AXIS = ("Concat", "Mean", "Splitter", "Stack")
# Arm NN has these members, and they mean nothing to the operator.
_UNREAD = {"Lstm": {"time_major": False}}
_AFTER_23_08 = ("gelu", "floor_div")


class Inexpressible(Exception):
    """Arm NN's TensorInfo cannot hold one of the tensors, which is as good as a rejection."""


class Workload(NamedTuple):
    op: nw.QueueDescriptor
    inputs: Infos
    outputs: Infos

    @classmethod
    def inferred(cls, op: nw.QueueDescriptor, *inputs: nw.TensorInfo) -> "Workload":
        return cls(op, inputs, op.infer(inputs))

    @property
    def needs_newer_armnn(self) -> bool:
        """Whether it asks for a function that Arm NN gained after 23.08."""
        return any(value in _AFTER_23_08 for value in self.op.parameters.values())

    def faults(self) -> tuple[nw.Finding, ...]:
        """Why `validate` rejects it: errors first, then limits. Empty if it accepts."""
        try:
            self.op.validate(nw.WorkloadInfo(self.inputs, self.outputs))
        except nw.ValidationError as error:
            return error.report.errors + error.report.limits
        return ()

    def question(self) -> str:
        """The line for the oracle."""
        fields = {
            **_UNREAD.get(self.op.name, {}),
            **self.op.parameters,
            "inputs": list(self.inputs),
            "outputs": self.outputs,
        }
        first_member = _TRUE_INPUTS.get(self.op.name, len(self.inputs))
        for index in reversed(range(first_member, len(self.inputs))):
            port = self.op.port_name(index)
            if not port[-1].isdigit():  # A numbered port is a surplus input, and stays one.
                fields[_MEMBER_NAMES.get(port, port)] = fields["inputs"].pop(index)
        self._spell_out(fields)
        words = (f"{name.title().replace('_', '')}={_text(value)}" for name, value in fields.items())
        name = "Floor" if fields.get("operation") == "floor" else self.op.name  # Arm NN keeps it apart.
        return " ".join([name, *words])

    def _spell_out(self, fields: dict[str, Any]) -> None:
        """Adds what we derive and Arm NN must be told, as a converter would."""
        name, inputs, outputs = self.op.name, self.inputs, self.outputs
        shape = inputs[0].shape if inputs else ()
        derived = {
            "bias_enabled": len(inputs) > 2,
            "input_shape": shape,
            "num_inputs": len(inputs),
            "stride": (1,) * len(fields.get("begin", ())),
        }
        fields |= {key: value for key, value in derived.items() if fields.get(key, ...) is None}
        if name in _UNSIGNED_AXIS:
            fields["axis"] = _from_front(fields["axis"], len(shape) + (name == "Stack"))
        if name in ("Concat", "Splitter"):
            fields["view_origins"] = _origins(inputs if name == "Concat" else outputs, fields["axis"])
        elif name == "Constant" and fields["values"] is not None and outputs:
            fields["layer_output"] = outputs[0]
        elif name == "Fill" and fields["shape"] is not None:
            fields["inputs"].append(nw.TensorInfo((len(fields["shape"]),), "int32"))
        elif name == "ReverseV2" and fields["axes"] is not None:
            fields["inputs"].append(nw.TensorInfo((len(fields["axes"]),), "int32"))

    def __str__(self) -> str:
        op = repr(self.op).replace("QueueDescriptor", "", 1)
        inputs, outputs = (", ".join(map(_described, infos)) or "nothing" for infos in (self.inputs, self.outputs))
        return f"{op} on {inputs} -> {outputs}"


def _from_front(axis: Any, rank: int) -> Any:
    if isinstance(axis, tuple):
        return tuple(_from_front(one, rank) for one in axis)
    return axis + rank if -rank <= axis < 0 else axis


def _origins(views: Infos, axis: int) -> list[tuple[int, ...]]:
    """Where each view starts, when they follow one another along the axis."""
    starts = accumulate((view.static_shape[axis] if 0 <= axis < view.rank else 0 for view in views), initial=0)
    return [tuple(start * (a == axis) for a in range(view.rank or 1)) for view, start in zip(views, starts)]


def _text(value: Any) -> str:
    if isinstance(value, nw.TensorInfo):
        return _tensor_text(value)
    if isinstance(value, tuple | list):
        nested = value and isinstance(value[0], tuple | nw.TensorInfo)
        return ("/" if nested else ",").join(map(_text, value))
    return str(int(value) if isinstance(value, bool) else value).replace(" ", "")


def _tensor_text(info: nw.TensorInfo) -> str:
    if any(size >= 2**32 for size in info.static_shape):
        raise Inexpressible("a dim has 32 bits")
    parts: Sequence[Any] = [_TYPE_NAMES.get(info.dtype, info.dtype), info.shape]
    if quantization := info.quantization:
        if len(set(quantization.zero_points)) > 1:
            raise Inexpressible("a tensor has one zero point")
        axis = [quantization.axis] if info.is_per_axis and quantization.axis is not None else []
        parts = [*parts, quantization.scales, quantization.zero_points[0], *axis]
    return ":".join(map(_text, parts))


def _described(info: nw.TensorInfo) -> str:
    details = [str(info.quantization)] if info.quantization else []
    if info.value is not None and info.value.size <= 4 and info.dtype in nw.INTEGERS:
        details.append(f"values {info.value.tolist()}")
    return f"{info} ({', '.join(details)})" if details else str(info)
