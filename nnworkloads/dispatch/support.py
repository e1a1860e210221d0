"""Support tables: what a backend takes, as data."""

from nnworkloads.graph.graph import Layer


class SupportTable:
    def declines(self, layer: Layer) -> list[str]:
        raise NotImplementedError
