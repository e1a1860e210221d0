"""Normalization operators."""

__all__: list[str] = []
