"""Finds the floats whose last bit can decide a whole step of a later result, as in `floor(x / 3)`."""

from nnworkloads.descriptors import catalog as d
from nnworkloads.graph.graph import Graph, Layer, Tensor
from nnworkloads.graph.rewrites.patterns import DOT_PRODUCTS
from nnworkloads.shapes.dtypes import FLOATS

_STEPS = frozenset(["floor", "ceil", "round", "sign", "floor_div", "floor_mod", "truncate_mod"])


def brittle_tensors(graph: Graph) -> set[Tensor]:
    """The search ends at dot products, whose order of summation is open anyway."""
    found: set[Tensor] = set()
    for layer in reversed(graph.layers):
        if _jumps(layer) or not (found.isdisjoint(layer.outputs) or isinstance(layer.descriptor, DOT_PRODUCTS)):
            found.update(tensor for tensor in layer.inputs if tensor.info.dtype in FLOATS)
    return found


def _jumps(layer: Layer) -> bool:
    op = layer.descriptor
    if isinstance(op, d.QuantizeQueueDescriptor):  # TFLite defines its results to the bit. ONNX does not.
        return op.rounding is d.Rounding.HALF_AWAY_FROM_ZERO
    if isinstance(op, d.CastQueueDescriptor):
        return layer.outputs[0].info.dtype not in FLOATS
    return isinstance(op, d.ComparisonQueueDescriptor) or getattr(op, "operation", None) in _STEPS
