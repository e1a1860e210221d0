"""The base of all descriptors: validation, checking and inference, derived from one rule."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from inspect import CO_VARARGS
from typing import Any, ClassVar, TypeVar

import attrs
from typing_extensions import Self, dataclass_transform

from nnworkloads.descriptors.findings import Code, Finding, Report
from nnworkloads.descriptors.limits import Limits
from nnworkloads.descriptors.parameters import bound, dims_in, explain_keywords, with_converters
from nnworkloads.descriptors.requirements import CannotInfer, Requirements
from nnworkloads.descriptors.tensor_rules import check_declared, check_quantization
from nnworkloads.errors import InvalidArgumentError
from nnworkloads.shapes.binding import dims_of, identify, keys_of
from nnworkloads.shapes.dims import Size, anonymous, bounds
from nnworkloads.shapes.tensor import TensorInfo, WorkloadInfo, as_infos, as_workload

Infos = tuple[TensorInfo, ...]
_Class = TypeVar("_Class", bound=type)


@dataclass_transform(kw_only_default=True, frozen_default=True, field_specifiers=(attrs.field,))
def descriptor(cls: _Class) -> _Class:
    """Makes a descriptor class: frozen, with its annotated fields as keyword parameters."""
    # Equality and repr are inherited, because generating them for each class would double the time of import.
    made = attrs.frozen(cls, kw_only=True, slots=False, eq=False, repr=False, field_transformer=with_converters)
    explain_keywords(made)
    return made


@descriptor
class QueueDescriptor:
    """An operator with its parameters.

    A subclass defines `rule(self, need, <one argument for each input port>)`, which states the requirements and
    returns the output info, or a tuple of them. A port with a default is optional, and `*ports` takes any number.
    """

    name: ClassVar[str]
    limits: ClassVar[Limits | None] = None  # None: Arm NN has no such operator.
    rule: ClassVar[Callable[..., TensorInfo | Infos]]

    __attrs_attrs__: ClassVar[Any]
    _ports: ClassVar[tuple[str, ...]]
    _more_ports: ClassVar[str | None]
    _required_ports: ClassVar[int]

    def __init_subclass__(cls) -> None:
        cls.name = cls.__name__.removesuffix("QueueDescriptor")
        if hasattr(cls, "rule"):
            code = cls.rule.__code__
            cls._ports = code.co_varnames[2 : code.co_argcount]
            cls._more_ports = code.co_varnames[code.co_argcount] if code.co_flags & CO_VARARGS else None
            cls._required_ports = len(cls._ports) - len(cls.rule.__defaults__ or ())

    @classmethod
    def port_names(cls) -> tuple[str, ...]:
        """Every named input port that the operator can have."""
        return cls._ports

    @classmethod
    def describe_ports(cls) -> str:
        names = cls.port_names()
        described = [name if index < cls._required_ports else f"[{name}]" for index, name in enumerate(names)]
        more = [f"{cls._more_ports}..."] if cls._more_ports and names == cls._ports else []
        return ", ".join([*described, *more]) or "none"

    def port_name(self, index: int) -> str:
        return self._ports[index] if index < len(self._ports) else f"{self._more_ports or 'input'}{index}"

    def general(self) -> "QueueDescriptor":
        """The descriptor that this one is a thin form of. Graphs, and so backends, hold only general forms."""
        return self

    def multiply_accumulates(self, inputs: Infos, outputs: Infos) -> Size:
        """The arithmetic in dot products, by which accelerated work is measured."""
        return 0

    @cached_property
    def parameters(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in attrs.fields(type(self))}

    def replace(self, **parameters: Any) -> Self:
        """This descriptor with other values for some parameters."""
        return type(self)(**self.parameters | parameters)

    def bind(self, sizes: Mapping[str, Size]) -> Self:
        """This descriptor with the given dims replaced in its parameters."""
        changes = {
            name: bound(value, sizes) for name, value in self.parameters.items() if any(True for _ in dims_in(value))
        }
        return self.replace(**changes) if changes else self

    def validate(self, info: WorkloadInfo, *, limits: bool = True) -> None:
        """Raises `InvalidArgumentError` for an error, and for what is beyond Arm NN's limits unless told not to."""
        _, findings, inputs = self._examine(as_workload(info).inputs, info.outputs)
        if findings:
            self._report(findings, inputs, info.outputs, limits).raise_if_invalid()

    Validate = validate

    def check(self, info: WorkloadInfo) -> Report:
        """Everything that is wrong with the workload, and the conditions on its dynamic dims."""
        _, findings, inputs = self._examine(as_workload(info).inputs, info.outputs)
        return self._report(findings, inputs, info.outputs)

    def infer(self, inputs: Iterable[TensorInfo]) -> Infos:
        """The outputs. Raises `InvalidArgumentError` for an error, but not for a limit."""
        outputs, findings, inputs = self._examine(as_infos(inputs), None)
        if findings:
            self._report(findings, inputs, ()).raise_if_invalid()
        assert outputs is not None
        return tuple(info if info.is_static else info.with_shape(map(anonymous, info.shape)) for info in outputs)

    def apply(self, inputs: Infos, declared: Infos | None = None) -> tuple[Infos | None, list[Finding]]:
        """Runs every rule on inputs whose dims have identities. The outputs are None if errors leave them unknown."""
        need = Requirements(self, inputs, declared or ())
        try:
            self._check_ports(need)
            result = self.rule(need, *inputs)
        except CannotInfer:
            return None, need.findings
        except InvalidArgumentError:
            if not need.findings:  # Otherwise the rule only stumbled over a fault that it has reported.
                raise
            return None, need.findings
        outputs = result if isinstance(result, tuple) else (result,)
        if declared is not None:
            if len(declared) != len(outputs):
                message = "the number of outputs must be {expected}, not {actual}"
                need.that(False, Code.OUTPUT_COUNT, message, expected=len(outputs), actual=len(declared))
                return None, need.findings
            for given, inferred in zip(declared, outputs):
                check_declared(need, given, inferred)
        if self.limits is None:
            need.limit(False, Code.NOT_IN_ARMNN, "Arm NN has no such operator")
        else:
            self.limits.apply(need, declared or outputs)
        return outputs, need.findings

    def _check_ports(self, need: Requirements) -> None:
        count, least, most = len(need.inputs), self._required_ports, len(self._ports)
        if count < least or (count > most and not self._more_ports):
            expected = f"at least {least}" if self._more_ports else least if least == most else f"{least} to {most}"
            message = "the number of inputs must be {expected} ({}), not {actual}"
            need.abandon(Code.INPUT_COUNT, message, self.describe_ports(), expected=expected, actual=count)
        for tensor in need.inputs:
            if not tensor.has_rank:
                need.abandon(Code.UNKNOWN_RANK, "nothing can be proved without the rank", tensor=tensor)
            if not tensor.is_static and any((bounds(size)[1] or 0) < 0 for size in tensor.shape):
                need.abandon(Code.EMPTY, "an axis is below zero at every size of its dims", tensor=tensor)
        for tensor in (*need.inputs, *need.declared):
            if tensor.quantization is not None:
                check_quantization(need, tensor, tensor.quantization)
        if need.findings:
            need.stop_if_failed()  # Rules may then compute with scales.

    def _examine(self, inputs: Infos, declared: Infos | None) -> tuple[Infos | None, list[Finding], Infos]:
        for info in inputs:
            if not info.is_static:
                break
        else:
            return *self.apply(inputs, declared), inputs
        inputs = tuple(identify(self.port_name(index), info) for index, info in enumerate(inputs))
        dims = dims_of([*inputs, *(declared or ()), self._parameter_dims()])
        inputs = tuple(info.bind(dims) for info in inputs)
        return *self.bind(dims).apply(inputs, declared and tuple(info.bind(dims) for info in declared)), inputs

    def _parameter_dims(self) -> TensorInfo:
        return TensorInfo(dims_in(tuple(self.parameters.values())), "bool")

    def _report(self, findings: Sequence[Finding], inputs: Infos, outputs: Infos, limits: bool = False) -> Report:
        ports = {self.port_name(index): info for index, info in enumerate(inputs)}
        return Report.of(findings, {**dims_of([*outputs, self._parameter_dims()]), **keys_of(ports)}, limits)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.parameters == other.parameters

    def __hash__(self) -> int:
        return hash((type(self), *self.parameters.values()))

    def __repr__(self) -> str:
        defaults = {field.name: field.default for field in attrs.fields(type(self))}
        given = [f"{name}={value!r}" for name, value in self.parameters.items() if value != defaults[name]]
        return f"{type(self).__name__}({', '.join(given)})"
