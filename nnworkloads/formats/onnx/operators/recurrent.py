"""LSTM, GRU and RNN: one layer for each direction."""

from collections.abc import Callable, Sequence

from nnworkloads.descriptors import catalog as d
from nnworkloads.formats.onnx.compose import (
    binary,
    broadcast_to,
    cast,
    compare,
    concat,
    count_up,
    drop_axis,
    fill,
    insert_axis,
    pad,
    reshape,
    select,
    shared,
    split,
    transpose,
)
from nnworkloads.formats.onnx.reading import Node, Results, reads
from nnworkloads.formats.onnx.sizes import extremes
from nnworkloads.graph.graph import Tensor
from nnworkloads.shapes.dims import Size
from nnworkloads.shapes.dtypes import DataType

# The number of gates, and the activations that the descriptors compute.
_KINDS = {"LSTM": (4, ["sigmoid", "tanh", "tanh"]), "GRU": (3, ["sigmoid", "tanh"]), "RNN": (1, ["tanh"])}
_SATURATED = 1e4  # A bias at which a sigmoid is exactly 0 or 1.

# From the input, the states, and the weights of one direction, to the new states and the output of every step.
_Cell = Callable[[Tensor, list[Tensor], list[Tensor]], Sequence[Tensor]]


@reads("LSTM", since=7)
def lstm(
    node: Node,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    cell: Tensor | None = None,
    peepholes: Tensor | None = None,
) -> Results:
    if node.flag("input_forget"):
        node.refuse("input_forget=1")
    op = shared(d.UnidirectionalSequenceLstmQueueDescriptor, time_major=True, peephole_enabled=peepholes is not None)

    def gates(stacked: Tensor, count: int = 4) -> list[Tensor]:
        """ONNX stacks the input, output, forget and cell gates. The descriptor takes the output gate last."""
        first, output, *others = split(node, stacked, 0, count)
        return [first, *others, output]

    def run(x: Tensor, states: list[Tensor], weights: list[Tensor]) -> Sequence[Tensor]:
        w, r, b, *p = weights
        bias = binary(node, "add", *split(node, b, 0, 2))
        return node.add_layer(op, [x, *states, *gates(w), *gates(r), *(gates(p[0], 3) if p else ()), *gates(bias)])

    return _recur(node, run, x, w, r, b, lengths, [hidden, cell], peepholes)


@reads("GRU", "RNN", since=7)
def _gru_or_rnn(
    node: Node,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
) -> Results:
    is_rnn = node.op_type == "RNN"
    op = shared(
        d.GruQueueDescriptor, time_major=True, linear_before_reset=not is_rnn and node.flag("linear_before_reset")
    )

    def run(x: Tensor, states: list[Tensor], weights: list[Tensor]) -> Sequence[Tensor]:
        w, r, b = weights
        first, second = split(node, b, 0, 2)
        if is_rnn:  # It is a GRU whose update gate is shut and whose reset gate is open.
            units = r.info.shape[0]
            w, r, second = (pad(node, tensor, 0, 2 * units, 0) for tensor in (w, r, second))
            first = pad(node, pad(node, first, 0, units, 0, _SATURATED), 0, units, 0, -_SATURATED)
        return node.add_layer(op, [x, *states, w, r, first, second])

    return _recur(node, run, x, w, r, b, lengths, [hidden])


def _recur(
    node: Node,
    cell: _Cell,
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None,
    lengths: Tensor | None,
    initial: list[Tensor | None],
    peepholes: Tensor | None = None,
) -> Results:
    gates, usual = _KINDS[node.op_type.removeprefix("DynamicQuantize")]
    direction = node.choice("direction", "forward", "reverse", "bidirectional")
    backwards = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    if (functions := [name.lower() for name in node.words("activations", usual)]) not in (usual, usual * 2):
        node.refuse(f"activations={functions}")
    for tensor in (x, w, r):
        node.need.rank(tensor.info, 3)
    order = (1, 0, 2) if (is_batch_first := node.flag("layout")) else (0, 1, 2)
    x = transpose(node, x, order)
    (steps, batch, depth), count, dtype = x.info.shape, len(backwards), x.info.dtype
    units = node.integer("hidden_size", r.info.shape[2])
    b = b or fill(node, (count, 2 * gates * units), dtype)
    states = [fill(node, (count, batch, units), dtype) if s is None else transpose(node, s, order) for s in initial]
    weights = [w, r, b, *filter(None, [peepholes])]
    shapes: list[tuple[Size, ...]] = [
        (gates * units, depth),
        (gates * units, units),
        (2 * gates * units,),
        (3 * units,),
    ]
    for tensor, shape in (*zip(weights, shapes), *((state, (batch, units)) for state in states)):
        node.need.shape(tensor.info, (count, *shape))
    if lengths is not None:
        node.need.shape(lengths.info, (batch,))
        lengths = None if extremes(node.scope.draft, lengths) == (steps, steps) else cast(node, lengths, DataType.INT64)
    node.need.stop_if_failed()
    if lengths is not None:
        node.refuse_if_read(2, "the output Y_c together with sequence_lens")
    parts = [[drop_axis(node, part, 0) for part in split(node, tensor, 0, count)] for tensor in (*states, *weights)]
    results = []
    for is_backwards, own in zip(backwards, map(list, zip(*parts))):
        *last, y = cell(_reversed(node, x, lengths) if is_backwards else x, own[: len(states)], own[len(states) :])
        if lengths is not None:
            y, last = _ended(node, y, lengths)
        y = _reversed(node, y, lengths) if is_backwards else y
        results.append([insert_axis(node, y, 1), *(insert_axis(node, state, 0) for state in last)])
    y, *last = (concat(node, each, 0 if number else 1) for number, each in enumerate(zip(*results)))
    return transpose(node, y, (2, 0, 1, 3)) if is_batch_first else y, *(transpose(node, state, order) for state in last)


def _reversed(node: Node, x: Tensor, lengths: Tensor | None) -> Tensor:
    if lengths is None:
        return node.add(shared(d.ReverseV2QueueDescriptor, axes=(0,)), x)
    return node.add(shared(d.ReverseSequenceQueueDescriptor, sequence_axis=0, batch_axis=1), x, lengths)


def _ended(node: Node, y: Tensor, lengths: Tensor) -> tuple[Tensor, list[Tensor]]:
    """The outputs with zeros after each sequence's end, and its last output."""
    steps, batch, units = y.info.shape
    ends = reshape(node, lengths, (1, batch, 1))
    y = select(node, compare(node, "less", reshape(node, count_up(node, 0, steps), (steps, 1, 1)), ends), y, 0)
    last = broadcast_to(node, binary(node, "sub", ends, 1), (1, batch, units))
    return y, [drop_axis(node, node.add(shared(d.GatherElementsQueueDescriptor, negative_indices=True), y, last), 0)]
