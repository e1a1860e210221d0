"""Activation operators."""

__all__: list[str] = []
