"""Joining operators."""

__all__: list[str] = []
