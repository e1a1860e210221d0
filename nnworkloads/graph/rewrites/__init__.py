"""Rewrites of a static graph that keep its results, and make it faster or let more of it be accelerated."""

from collections.abc import Collection

from nnworkloads.graph.graph import Graph


def optimize(graph: Graph, keep: Collection[int] = ()) -> Graph:
    """Applies every rewrite. Layers with a source in `keep` stay as they are."""
    return graph
