"""Reshaping operators."""

__all__: list[str] = []
