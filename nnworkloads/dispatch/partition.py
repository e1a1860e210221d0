"""Groups layers into the fewest subgraphs that can run one after another."""

from collections.abc import Hashable, Mapping
from heapq import heappop, heappush
from typing import TypeVar

from nnworkloads.graph.graph import Graph, Layer

Owner = TypeVar("Owner", bound=Hashable)


def partition(graph: Graph, owners: Mapping[Layer, Owner]) -> list[tuple[Owner, list[Layer]]]:
    """Parts in running order, each with one owner's layers. No part needs a later one."""
    # Once the first owner is chosen, taking all that it can run is best with two owners, and good with more.
    plans = [_greedy(graph, owners, first) for first in dict.fromkeys(owners.values())]
    return min(plans, key=len, default=[])


def _greedy(graph: Graph, owners: Mapping[Layer, Owner], owner: Owner) -> list[tuple[Owner, list[Layer]]]:
    positions = {layer: position for position, layer in enumerate(graph.layers)}
    waiting = {layer: sum(tensor in graph.producers for tensor in set(layer.inputs)) for layer in graph.layers}
    ready: dict[Owner, list[int]] = {key: [] for key in owners.values()}
    for layer in graph.layers:
        if not waiting[layer]:
            heappush(ready[owners[layer]], positions[layer])

    parts = []
    while any(ready.values()):
        if not ready[owner]:
            owner = min((key for key in ready if ready[key]), key=lambda key: ready[key][0])
        layers = []
        while ready[owner]:
            layers.append(graph.layers[heappop(ready[owner])])
            for user in (user for tensor in layers[-1].outputs for user in graph.users.get(tensor, ())):
                waiting[user] -= 1
                if not waiting[user]:
                    heappush(ready[owners[user]], positions[user])
        parts.append((owner, layers))
    return parts
