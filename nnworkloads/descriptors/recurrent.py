"""Recurrent operators."""

__all__: list[str] = []
