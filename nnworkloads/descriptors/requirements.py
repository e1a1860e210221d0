"""The vocabulary in which a rule states what it needs."""

from collections.abc import Collection, Sequence, Sized
from typing import TYPE_CHECKING, Any, NoReturn

from nnworkloads.descriptors.findings import Code, Finding, Severity
from nnworkloads.shapes.conditions import Truth, at_most, broadcast_size, equal
from nnworkloads.shapes.dims import Shape, Size
from nnworkloads.shapes.dtypes import QUANTIZED, DataType
from nnworkloads.shapes.tensor import TensorInfo, format_shape

if TYPE_CHECKING:
    from nnworkloads.descriptors.base import QueueDescriptor


class CannotInfer(Exception):
    """Leaves a rule whose errors so far leave the outputs without meaning."""


class Requirements:
    """Collects a rule's findings. Each requirement works alike on ints and on symbolic dims.

    A message is a `str.format` template, filled only when the requirement is not proved. Its keywords are those of
    `that`. The methods that a rule cannot go on without (`rank`, `axis`, `one_per_axis`, `broadcast`, `abandon`) end
    it when they fail; after the others it continues, so that independent faults are reported together.
    """

    __slots__ = ("declared", "descriptor", "findings", "inputs")

    def __init__(
        self,
        descriptor: "QueueDescriptor | None" = None,
        inputs: Sequence[TensorInfo] = (),
        declared: Sequence[TensorInfo] = (),
    ) -> None:
        self.descriptor = descriptor
        self.inputs = inputs
        self.declared = declared  # The outputs that the user stated: empty while inferring.
        self.findings: list[Finding] = []

    def that(
        self,
        truth: Truth,
        code: Code,
        message: str,
        *values: Any,
        tensor: TensorInfo | None = None,
        expected: Any = None,
        actual: Any = None,
        hint: str | None = None,
        severity: Severity = Severity.ERROR,
    ) -> bool:
        """Requires a truth, and tells whether it can hold. The finding is about `tensor`, or else the first input."""
        if truth is True:
            return True
        unless = truth if not isinstance(truth, bool) and hasattr(truth, "holds") else None
        if unless is None and truth:  # A NumPy boolean.
            return True
        tensor = self.inputs[0] if tensor is None and self.inputs else tensor
        port, name = self._port_of(tensor)
        self.findings.append(
            Finding(
                code=code,
                severity=severity,
                message=message.format(*values, expected=expected, actual=actual),
                operator=self.descriptor.name if self.descriptor else None,
                tensor=name,
                tensor_info=tensor,
                port=port,
                expected=expected,
                actual=actual,
                hint=hint,
                unless=unless,
            )
        )
        return unless is not None

    def limit(self, truth: Truth, code: Code, message: str, *values: Any, **details: Any) -> None:
        """Something that only Arm NN requires."""
        if truth is not True:
            self.that(truth, code, message, *values, severity=Severity.LIMIT, **details)

    def warn(self, truth: Truth, code: Code, message: str, *values: Any, **details: Any) -> None:
        self.that(truth, code, message, *values, severity=Severity.WARNING, **details)

    def note(self, code: Code, message: str, *values: Any, **details: Any) -> None:
        self.that(False, code, message, *values, severity=Severity.NOTE, **details)

    def abandon(self, code: Code, message: str, *values: Any, **details: Any) -> NoReturn:
        self.that(False, code, message, *values, **details)
        raise CannotInfer

    def stop_if_failed(self) -> None:
        """Ends the rule if it has found an error, before arithmetic that relies on what was required."""
        for finding in self.findings:
            if finding.severity is Severity.ERROR and finding.unless is None:
                raise CannotInfer

    def equal(self, actual: Size, expected: Size, code: Code, message: str, *values: Any, **details: Any) -> Size:
        """Requires two sizes to be the same, and returns the plainer one."""
        if actual != expected:
            self.that(equal(actual, expected), code, message, *values, actual=actual, expected=expected, **details)
        return actual if isinstance(actual, int) and not isinstance(expected, int) else expected

    def at_most(self, actual: Size, expected: Size, code: Code, message: str, *values: Any, **details: Any) -> bool:
        truth = at_most(actual, expected)
        return truth is True or self.that(truth, code, message, *values, actual=actual, expected=expected, **details)

    def at_least(self, least: int, /, **parameters: Size | Sequence[Size]) -> None:
        """Requires each named parameter, or each of its items, to reach `least`."""
        for name, given in parameters.items():
            for value in given if isinstance(given, tuple | list) else (given,):
                if type(value) is not int or value < least:
                    message = "{} must be at least {expected}, not {actual}"
                    self.that(at_most(least, value), Code.PARAMETER, message, name, expected=least, actual=value)

    def rank(self, tensor: TensorInfo, *ranks: int, at_least: int | None = None) -> None:
        rank = len(tensor.shape)
        if rank not in ranks and (at_least is None or rank < at_least):
            expected = " or ".join(map(str, ranks)) or f"at least {at_least}"
            message = "the rank must be {expected}, not {actual}"
            self.abandon(Code.RANK, message, tensor=tensor, expected=expected, actual=rank)

    def axis(self, axis: int, rank: int, name: str = "axis") -> int:
        """The axis counted from the front."""
        if not -rank <= axis < rank:
            expected = f"{-rank}..{rank - 1}" if rank else "none"
            message = "{} {actual} does not exist at rank {} (axes: {expected})"
            self.abandon(Code.AXIS, message, name, rank, expected=expected, actual=axis)
        return axis % rank

    def one_per_axis(self, tensor: TensorInfo, /, **parameters: Sized) -> None:
        rank, complete = len(tensor.shape), True
        for name, values in parameters.items():
            if len(values) != rank:
                message = "{} has {actual} entries, and needs one for each of the {expected} axes"
                complete = self.that(
                    False, Code.PARAMETER_LENGTH, message, name, tensor=tensor, expected=rank, actual=len(values)
                )
        if not complete:
            raise CannotInfer

    def dtype(self, tensor: TensorInfo, allowed: Collection[DataType], **details: Any) -> bool:
        return tensor.dtype in allowed or self.that(
            False,
            Code.DATA_TYPE,
            "the type is {actual}, and {} takes {}",
            "Arm NN" if details.get("severity") is Severity.LIMIT else "the operator",
            ", ".join(expected := sorted(allowed)),
            tensor=tensor,
            expected=expected,
            actual=tensor.dtype,
            **details,
        )

    def same_type(self, first: TensorInfo, *others: TensorInfo) -> None:
        for other in others:
            if other.dtype is not first.dtype:
                message, name = "the type is {actual}, and must be {expected} like {}", self._port_of(first)[1]
                self.that(
                    False, Code.TYPE_MISMATCH, message, name, tensor=other, expected=first.dtype, actual=other.dtype
                )

    def per_tensor(self, *tensors: TensorInfo) -> None:
        for tensor in tensors:
            if tensor.is_per_axis:
                self.abandon(Code.PER_AXIS, "this port takes one scale, not one for each index", tensor=tensor)

    def shape(self, tensor: TensorInfo, expected: Shape, code: Code = Code.SHAPE_MISMATCH) -> bool:
        actual = tensor.shape
        if actual == expected:
            return True
        message, shapes = "the shape is {}, and must be {}", (format_shape(actual), format_shape(expected))
        details: dict[str, Any] = {"tensor": tensor, "expected": expected, "actual": actual}
        if len(actual) != len(expected):
            return self.that(False, code, message + ": the ranks differ", *shapes, **details)
        return all(
            self.that(equal(a, b), code, message + ": axis {} differs", *shapes, axis, **details)
            for axis, (a, b) in enumerate(zip(actual, expected))
        )

    def broadcast(self, first: Shape, *others: Shape) -> Shape:
        """The shape that these broadcast to, as in NumPy."""
        for other in others:
            if other == first:
                continue
            rank, sizes = max(len(first), len(other)), []
            for axis, (a, b) in enumerate(zip((1,) * (rank - len(first)) + first, (1,) * (rank - len(other)) + other)):
                size, truth = broadcast_size(a, b)
                sizes.append(size)
                if truth is not True and not self.that(
                    truth,
                    Code.BROADCAST,
                    "{} and {} do not broadcast: on axis {}, {expected} and {actual} must be equal, or one of them 1",
                    format_shape(first),
                    format_shape(other),
                    axis,
                    expected=a,
                    actual=b,
                ):
                    raise CannotInfer
            first = tuple(sizes)
        return first

    def output(self, shape: Shape, like: TensorInfo, index: int = 0) -> TensorInfo:
        """An output of `like`'s type whose quantisation is the user's to choose: the declared one, else `like`'s."""
        if like.dtype in QUANTIZED and index < len(self.declared) and self.declared[index].dtype is like.dtype:
            like = self.declared[index]
            self.per_tensor(like)
        return like.with_shape(shape)

    def _port_of(self, tensor: TensorInfo | None) -> tuple[tuple[str, int] | None, str | None]:
        for index, info in enumerate(self.inputs):
            if info is tensor and self.descriptor:
                return ("input", index), self.descriptor.port_name(index)
        for index, info in enumerate(self.declared):
            if info is tensor:
                return ("output", index), f"output{index}" if len(self.declared) > 1 else "output"
        return None, None
