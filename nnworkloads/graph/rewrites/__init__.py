"""Rewrites that keep a graph's results, and make it faster or let more of it be accelerated."""

import math
from collections.abc import Callable, Collection

from nnworkloads.graph.graph import Graph, Layer
from nnworkloads.graph.rewrites import activations, affine, dynamic_quantization, layout, movement, quantization, signs
from nnworkloads.graph.rewrites.sweep import merged, sweep

_SIMPLIFYING = merged(movement.RULES, activations.RULES, affine.RULES, dynamic_quantization.RULES)
_QUANTIZING = merged(_SIMPLIFYING, quantization.RULES)


def optimize(graph: Graph, keep: Collection[int] = (), rank: Callable[[Layer], float] | None = None) -> Graph:
    """Applies every rewrite. Layers with a source in `keep` stay as they are.

    `rank` says how many backends decline a layer before one takes it: infinitely many if none does. A layer that
    a rewrite would take from its backend then stays as it is too.
    """
    if len(graph.layers) < 2:  # A lone workload reaches its backend as it was described.
        return graph
    result = _rewritten(graph, keep)
    if rank is None or result is graph:
        return result
    originals = {source: layer for layer in graph.layers for source in layer.sources}
    fallen = [(layer, place) for layer in result.layers if (place := rank(layer))]
    if lost := {source for layer, place in fallen for source in layer.sources if rank(originals[source]) < place}:
        result = _rewritten(graph, {*keep, *lost})
    return graph if fallen and math.inf in map(rank, result.layers) else result


def _rewritten(graph: Graph, keep: Collection[int]) -> Graph:
    rules = _QUANTIZING if any(map(quantization.rounds_as_onnx, graph.layers)) else _SIMPLIFYING
    graph = sweep(graph, keep, rules)
    if any(map(signs.mixes_signs, graph.layers)):
        graph = sweep(graph, keep, signs.RULES, revisit=False)
    if any(map(layout.wants_channels_last, graph.layers)):
        graph = sweep(sweep(graph, keep, layout.RULES, revisit=False), keep, rules)
    return graph
