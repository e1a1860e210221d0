"""Convolution operators."""

__all__: list[str] = []
