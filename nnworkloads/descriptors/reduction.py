"""Reduction operators."""

__all__: list[str] = []
