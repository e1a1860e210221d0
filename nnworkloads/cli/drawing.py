"""Lays a graph out as rows and lanes, as version histories are drawn: that stays legible at any number of layers."""

from collections.abc import Sequence
from itertools import count

from attrs import frozen

import nnworkloads as nw

ROW = 26
LANE = 12


@frozen
class Drawing:
    nodes: list[tuple[int, int]]  # The centre of each row's node.
    edges: str  # An SVG path.
    width: int
    height: int


def draw(rows: Sequence[tuple[Sequence[nw.Tensor], Sequence[nw.Tensor]]]) -> Drawing:
    """Each row reads and writes tensors. A tensor keeps one lane from the row that writes it to its last reader."""
    last_reader = {tensor: row for row, (reads, _) in enumerate(rows) for tensor in reads}
    lanes: dict[nw.Tensor, int] = {}
    nodes, edges, widest = [], [], 0
    for row, (reads, writes) in enumerate(rows):
        y = row * ROW + ROW // 2
        sources = [lanes[tensor] for tensor in dict.fromkeys(reads) if tensor in lanes]
        lanes = {tensor: lane for tensor, lane in lanes.items() if last_reader[tensor] > row}
        edges += [f"M{_x(lane)} {y - ROW // 2}v{ROW}" for lane in lanes.values()]
        taken = set(lanes.values())
        free = (lane for lane in count() if lane not in taken)
        own = next(free)
        edges += [f"M{_x(lane)} {y - ROW // 2}Q{_x(lane)} {y} {_x(own)} {y}" for lane in sources]
        for number, tensor in enumerate(tensor for tensor in writes if tensor in last_reader):
            lanes[tensor] = lane = next(free) if number else own
            edges.append(f"M{_x(own)} {y}Q{_x(lane)} {y} {_x(lane)} {y + ROW // 2}")
        nodes.append((_x(own), y))
        widest = max(widest, own, *lanes.values())
    return Drawing(nodes, "".join(edges), _x(widest) + LANE, len(rows) * ROW)


def _x(lane: int) -> int:
    return (lane + 1) * LANE
