"""Puts channels last, as engines want them. The transposes that this takes move downstream until they cancel."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nnworkloads.descriptors import catalog as d
from nnworkloads.descriptors.convolution import Convolution
from nnworkloads.graph.graph import Layer, Tensor
from nnworkloads.graph.rewrites.movement import reshaped
from nnworkloads.graph.rewrites.patterns import CONVOLUTIONS, inverse, permuted, transposed_info
from nnworkloads.graph.rewrites.sweep import Result, Rules, Sweep
from nnworkloads.shapes.dims import Shape, Size

RULES = Rules()

Order = tuple[int, ...]

_IMAGE_OPERATORS = (
    *CONVOLUTIONS,
    d.DepthToSpaceQueueDescriptor,
    d.Pooling2dQueueDescriptor,
    d.Pooling3dQueueDescriptor,
    d.ResizeQueueDescriptor,
    d.SpaceToDepthQueueDescriptor,
    d.TransposeConvolution2dQueueDescriptor,
)
_ELEMENTWISE = (
    d.ActivationQueueDescriptor,
    d.CastQueueDescriptor,
    d.ComparisonQueueDescriptor,
    d.DequantizeQueueDescriptor,
    d.ElementwiseBinaryQueueDescriptor,
    d.ElementwiseUnaryQueueDescriptor,
    d.FakeQuantizationQueueDescriptor,
    d.LogicalBinaryQueueDescriptor,
    d.PreluQueueDescriptor,
    d.QuantizeQueueDescriptor,
    d.SelectQueueDescriptor,
)
_ALONG_AN_AXIS = (
    d.ChannelShuffleQueueDescriptor,
    d.ConcatQueueDescriptor,
    d.CumSumQueueDescriptor,
    d.SplitterQueueDescriptor,
)
_BY_AXIS = "begin", "size", "pad_list", "multiples"


class _View(NamedTuple):
    """A tensor that exists as `stored`, whose axis i is the tensor's axis `order[i]`."""

    stored: Tensor
    order: Order
    transpose: Layer


def wants_channels_last(layer: Layer) -> bool:
    return isinstance(layer.descriptor, _IMAGE_OPERATORS) and layer.descriptor.data_layout.channels_first


def _view(graph: Sweep, tensor: Tensor) -> _View | None:
    layer = graph.maker(tensor, d.TransposeQueueDescriptor, shared=True)
    if layer is None or layer.inputs[0].info.quantization != tensor.info.quantization:
        return None
    return _View(layer.inputs[0], inverse(layer.descriptor.parameters["dim_mappings"]), layer)


def _transposed(graph: Sweep, x: Tensor, order: Order, origin: Layer | None = None) -> Tensor:
    """Takes the place of the transpose that makes `x`, or else of `origin`."""
    if view := _view(graph, x):
        x, order, origin = view.stored, permuted(inverse(view.order), order), origin or view.transpose
    if order == tuple(range(len(order))):
        return x
    info = transposed_info(x.info, order)
    if info.value is not None:
        return Tensor(x.name, info)
    if origin is not None:
        return graph.redo(origin, [x], info, dim_mappings=order)
    return graph.add(d.TransposeQueueDescriptor(dim_mappings=order), [x], info, extra=True)


def _run_in(
    graph: Sweep, layer: Layer, inputs: Sequence[Tensor], order: Order, view: _View | None, /, **parameters: Any
) -> Result:
    """The layer on inputs that make its outputs come in this order, and the transposes that put them back."""
    infos = [transposed_info(tensor.info, order) for tensor in layer.outputs]
    outputs = graph.redo_all(layer, inputs, infos, **parameters)
    return [_transposed(graph, y, inverse(order), view.transpose if view else None) for y in outputs]


def _channels_last(rank: int) -> Order:
    return 0, *range(2, rank), 1


@RULES.on(d.TransposeQueueDescriptor)
def _transpose(graph: Sweep, op: d.TransposeQueueDescriptor, layer: Layer) -> Result:
    return _transposed(graph, layer.inputs[0], op.dim_mappings, layer) if _view(graph, layer.inputs[0]) else None


@RULES.on(*_IMAGE_OPERATORS)
def _image_operator(graph: Sweep, op: Any, layer: Layer) -> Result:
    if not op.data_layout.channels_first:
        return None
    (x, *others), order = layer.inputs, _channels_last(len(op.data_layout))
    parameters: dict[str, Any] = {"data_layout": "".join(permuted(op.data_layout, order))}
    if isinstance(op, Convolution) and op.weight_order == order:
        others[0] = _transposed(graph, others[0], order)
    if len(shape := getattr(op, "output_shape", ())) == len(order):
        parameters["output_shape"] = permuted(shape, order)
    return _run_in(graph, layer, [_transposed(graph, x, order), *others], order, None, **parameters)


@RULES.on(d.BatchNormalizationQueueDescriptor, d.InstanceNormalizationQueueDescriptor, d.NormalizationQueueDescriptor)
def _normalization(graph: Sweep, op: Any, layer: Layer) -> Result:
    x, *others = layer.inputs
    if not op.data_layout.channels_first or (view := _view(graph, x)) is None:
        return None
    order = _channels_last(x.info.rank)
    return _run_in(graph, layer, [_transposed(graph, x, order), *others], order, view, data_layout="NHWC")


@RULES.on(*_ELEMENTWISE, *_ALONG_AN_AXIS)
def _follow_inputs(graph: Sweep, op: Any, layer: Layer) -> Result:
    """Runs in the order of an input, unless that takes more transposing than it saves."""
    y = layer.outputs[0].info
    if any(tensor.info.is_per_axis for tensor in (*layer.inputs, *layer.outputs)):
        return None
    is_elementwise = isinstance(op, _ELEMENTWISE)
    whole = [x for x in layer.inputs if x.info.value is None and (x.info.shape == y.shape or not is_elementwise)]
    views = [view for x in whole if (view := _view(graph, x))]
    if not views or 2 * len(views) < len(whole):
        return None
    order = views[0].order
    inputs = [_broadcasting(graph, x, order) for x in layer.inputs]
    parameters = {} if is_elementwise else {"axis": order.index(op.axis % y.rank)}
    return _run_in(graph, layer, inputs, order, views[0], **parameters)


def _broadcasting(graph: Sweep, x: Tensor, order: Order) -> Tensor:
    if x.info.size == 1 and x.info.rank < len(order):
        return x
    x = reshaped(graph, x, (1,) * (len(order) - x.info.rank) + x.info.shape, extra=True)
    return _transposed(graph, x, order)


def _on_view(*kinds: Any) -> Callable[[Callable[[Sweep, Any, Layer, _View], Result]], None]:
    """Registers a rule for layers whose first input is transposed."""

    def register(rule: Callable[[Sweep, Any, Layer, _View], Result]) -> None:
        @RULES.on(*kinds)
        def viewing(graph: Sweep, op: Any, layer: Layer) -> Result:
            view = _view(graph, layer.inputs[0])
            return None if view is None else rule(graph, op, layer, view)

    return register


@_on_view(d.PadQueueDescriptor, d.SliceQueueDescriptor, d.TileQueueDescriptor)
def _by_axis(graph: Sweep, op: Any, layer: Layer, view: _View) -> Result:
    parameters = {name: permuted(value, view.order) for name, value in op.parameters.items() if name in _BY_AXIS}
    return _run_in(graph, layer, [view.stored, *layer.inputs[1:]], view.order, view, **parameters)


@_on_view(d.StridedSliceQueueDescriptor)
def _strided_slice(graph: Sweep, op: d.StridedSliceQueueDescriptor, layer: Layer, view: _View) -> Result:
    if op.shrink_axis_mask or op.ellipsis_mask or op.new_axis_mask:
        return None
    given, order = len(op.begin), view.order
    lists = {"begin": op.begin, "end": op.end, "stride": op.stride or (1,) * given}
    parameters: dict[str, Any] = {name: permuted(own + (1,) * len(order), order) for name, own in lists.items()}
    for name, mask in (("begin_mask", op.begin_mask), ("end_mask", op.end_mask)):
        parameters[name] = sum(1 << place for place, axis in enumerate(order) if axis >= given or mask >> axis & 1)
    return _run_in(graph, layer, [view.stored], order, view, **parameters)


@_on_view(d.SoftmaxQueueDescriptor, d.LogSoftmaxQueueDescriptor)
def _softmax(graph: Sweep, op: Any, layer: Layer, view: _View) -> Result:
    """Engines have it only along the last axis."""
    is_last = view.order[-1] == op.axis % len(view.order)
    return _run_in(graph, layer, [view.stored], view.order, view, axis=-1) if is_last else None


@_on_view(d.ReduceQueueDescriptor, d.ArgMinMaxQueueDescriptor)
def _reduction(graph: Sweep, op: Any, layer: Layer, view: _View) -> Result:
    rank, is_reduce = len(view.order), isinstance(op, d.ReduceQueueDescriptor)
    axes = op.axes(rank) if is_reduce else (op.axis % rank,)
    kept = [axis for axis in view.order if op.keep_dims or axis not in axes]
    order = tuple(map(sorted(kept).index, kept)) or tuple(range(layer.outputs[0].info.rank))
    moved = tuple(sorted(map(view.order.index, axes)))
    return _run_in(graph, layer, [view.stored], order, view, **({"v_axis": moved} if is_reduce else {"axis": moved[0]}))


@_on_view(d.ReshapeQueueDescriptor)
def _reshape(graph: Sweep, op: Any, layer: Layer, view: _View) -> Result:
    """Runs of axes that split or merge among themselves stay where they are stored."""
    (x,), shape = layer.inputs, layer.outputs[0].info.shape
    if not (runs := _runs(x.info.shape, shape)):
        return None
    runs.sort(key=lambda run: min(map(view.order.index, run[0])))
    before, after = ([axis for run in runs for axis in run[side]] for side in (0, 1))
    for axes, rank in ((before, x.info.rank), (after, len(shape))):
        axes[:0] = [axis for axis in range(rank) if axis not in axes]
    is_stored = [axis for axis in view.order if x.info.shape[axis] != 1] == before[x.info.shape.count(1) :]
    x = view.stored if is_stored else _transposed(graph, x, tuple(before))
    return _run_in(graph, layer, [x], tuple(after), view, target_shape=permuted(shape, after), zero_copies=False)


def _runs(source: Shape, target: Shape) -> list[tuple[list[int], list[int]]] | None:
    """The shortest runs of axes that have the same product in both shapes. Axes of size 1 are left out."""
    left = [[axis for axis, size in enumerate(shape) if size != 1] for shape in (source, target)]
    runs: list[tuple[list[int], list[int]]] = []
    products: list[Size] = [1, 1]
    while left[0] or left[1]:
        if products[0] == products[1]:
            runs.append(([], []))
            products, side = [1, 1], 0
        else:
            side = 1 if not runs[-1][1] or _is_less(products[1], products[0]) else 0
        if not left[side]:
            return None
        runs[-1][side].append(axis := left[side].pop(0))
        products[side] *= (source, target)[side][axis]
    return runs if products[0] == products[1] else None


def _is_less(a: Size, b: Size) -> bool:
    """A wrong guess about dims only makes a run longer."""
    return a < b if isinstance(a, int) and isinstance(b, int) else b % a == 0
