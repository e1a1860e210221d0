"""Conversion operators."""

__all__: list[str] = []
