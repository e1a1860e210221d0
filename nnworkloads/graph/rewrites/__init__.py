"""Rewrites that keep a graph's results, and make it faster or let more of it be accelerated."""

from collections.abc import Collection

from nnworkloads.graph.graph import Graph
from nnworkloads.graph.rewrites import activations, affine, dynamic_quantization, layout, movement, quantization, signs
from nnworkloads.graph.rewrites.sweep import merged, sweep

_SIMPLIFYING = merged(movement.RULES, activations.RULES, affine.RULES, dynamic_quantization.RULES)
_QUANTIZING = merged(_SIMPLIFYING, quantization.RULES)


def optimize(graph: Graph, keep: Collection[int] = ()) -> Graph:
    """Applies every rewrite. Layers with a source in `keep` stay as they are."""
    if len(graph.layers) < 2:  # A lone workload reaches its backend as it was described.
        return graph
    rules = _QUANTIZING if any(map(quantization.rounds_as_onnx, graph.layers)) else _SIMPLIFYING
    graph = sweep(graph, keep, rules)
    if any(map(signs.mixes_signs, graph.layers)):
        graph = sweep(graph, keep, signs.RULES, revisit=False)
    if any(map(layout.wants_channels_last, graph.layers)):
        graph = sweep(sweep(graph, keep, layout.RULES, revisit=False), keep, rules)
    return graph
