"""Shapes and types for converter authors, from the descriptors' own rules, without building a graph."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from attrs import evolve

from nnworkloads.descriptors import catalog as ops
from nnworkloads.descriptors.base import Infos, QueueDescriptor
from nnworkloads.descriptors.findings import Finding, Report, Severity
from nnworkloads.descriptors.requirements import CannotInfer, Requirements
from nnworkloads.shapes.binding import dims_of, identify
from nnworkloads.shapes.conditions import Condition
from nnworkloads.shapes.dims import Dim, Shape, SizeLike
from nnworkloads.shapes.dtypes import DataType
from nnworkloads.shapes.tensor import TensorInfo, as_infos


class Inference:
    """Infers one operation after another, and records the conditions on dynamic dims that the results rely on.

    An operation that is invalid, alone or with those before it, raises `ValidationError` and is not recorded. Arm NN's
    limits play no part. An unnamed dim is known in conditions by the place where it came in, such as `step0.a[1]`.
    """

    def __init__(self) -> None:
        self.report = Report()
        self._open: dict[Condition | None, Finding] = {}
        self._dims: dict[str, Dim] = {}
        self._steps = 0

    @property
    def conditions(self) -> tuple[Condition, ...]:
        """What the results so far rely on, simplified."""
        return self.report.conditions

    def apply(self, op: QueueDescriptor, *inputs: TensorInfo) -> Infos:
        """The outputs of any descriptor."""
        infos, dims = self._identified(map(op.port_name, range(len(inputs))), inputs)
        outputs, findings = op.bind(dims).apply(infos)
        self._record(findings, dims)
        assert outputs is not None
        return outputs

    def broadcast(self, *shapes: Iterable[SizeLike]) -> Shape:
        """The shape that these broadcast to, as in NumPy."""
        names = (f"shape{index}" for index in range(len(shapes)))
        infos, dims = self._identified(names, [TensorInfo(shape, DataType.BOOL) for shape in shapes])
        need, result = Requirements(), Shape()
        with suppress(CannotInfer):
            result = need.broadcast((), *(info.shape for info in infos if info.rank))
        self._record(need.findings, dims)
        return result

    def unary(self, operation: ops.UnaryOperation | str, x: TensorInfo) -> TensorInfo:
        return self.apply(ops.ElementwiseUnaryQueueDescriptor(operation=ops.UnaryOperation(operation)), x)[0]

    def binary(self, operation: ops.BinaryOperation | str, a: TensorInfo, b: TensorInfo) -> TensorInfo:
        return self.apply(ops.ElementwiseBinaryQueueDescriptor(operation=ops.BinaryOperation(operation)), a, b)[0]

    def comparison(self, operation: ops.ComparisonOperation | str, a: TensorInfo, b: TensorInfo) -> TensorInfo:
        return self.apply(ops.ComparisonQueueDescriptor(operation=ops.ComparisonOperation(operation)), a, b)[0]

    def matmul(self, a: TensorInfo, b: TensorInfo) -> TensorInfo:
        """As in NumPy: leading axes broadcast, and an operand of rank 1 is a vector."""
        return self.apply(ops.BatchMatMulQueueDescriptor(), a, b)[0]

    def gemm(
        self,
        a: TensorInfo,
        b: TensorInfo,
        c: TensorInfo | None = None,
        *,
        transpose_a: bool = False,
        transpose_b: bool = False,
    ) -> TensorInfo:
        """The product of two matrices, plus a `c` that stretches to its shape."""
        op = _Gemm(transpose_x=transpose_a, transpose_y=transpose_b)
        return self.apply(op, a, b, *([] if c is None else [c]))[0]

    def reduce(
        self,
        operation: ops.ReduceOperation | str,
        x: TensorInfo,
        axes: Sequence[int] | None = None,
        *,
        keep_dims: bool = False,
    ) -> TensorInfo:
        """Reduces the given axes. None means all of them and, as in NumPy, an empty list means none."""
        kind = ops.ReduceOperation(operation)
        op = ops.ReduceQueueDescriptor(v_axis=() if axes is None else axes, keep_dims=keep_dims, reduce_operation=kind)  # type: ignore[arg-type]
        (result,) = self.apply(op, x)
        return result if axes is None or op.v_axis else result.with_shape(x.shape)

    def reshape(self, x: TensorInfo, shape: Iterable[SizeLike], *, allow_zero: bool = False) -> TensorInfo:
        """As in ONNX: a -1 is whatever size fits, and a 0 is the input's size on that axis, unless `allow_zero`."""
        return self.apply(ops.ReshapeQueueDescriptor(target_shape=shape, zero_copies=not allow_zero), x)[0]  # type: ignore[arg-type]

    def _identified(self, ports: Iterable[str], infos: Iterable[TensorInfo]) -> tuple[Infos, dict[str, Dim]]:
        """The infos with an identity for each unnamed dim, and with every bound declared for their dims so far."""
        named = [identify(f"step{self._steps}.{port}", info) for port, info in zip(ports, as_infos(infos))]
        dims = dims_of([TensorInfo(self._dims.values(), DataType.BOOL), *named])
        return tuple(info.bind(dims) for info in named), dims

    def _record(self, findings: Iterable[Finding], dims: dict[str, Dim]) -> None:
        errors = [f for f in findings if f.severity is Severity.ERROR and f.unless not in self._open]
        if errors:
            report = Report.of([*self._open.values(), *errors], dims)
            report.raise_if_invalid()
            self.report = report
            self._open.update((error.unless, error) for error in errors)
        self.report, self._dims = evolve(self.report, dims=dims), dims
        self._steps += 1


class _Gemm(ops.BatchMatMulQueueDescriptor):
    def rule(self, need: Requirements, a: TensorInfo, b: TensorInfo, c: TensorInfo | None = None) -> TensorInfo:
        need.rank(a, 2)
        need.rank(b, 2)
        product = super().rule(need, a, b)
        if c is not None:
            need.rank(c, 0, 1, 2)
            need.same_type(a, c)
            ops.BroadcastToQueueDescriptor(broadcast_to_shape=product.shape).rule(need, c)
        return product


_Gemm.name = "Gemm"
