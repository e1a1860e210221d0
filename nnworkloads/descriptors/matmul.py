"""Matmul operators."""

__all__: list[str] = []
