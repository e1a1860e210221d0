"""Indexing operators."""

__all__: list[str] = []
