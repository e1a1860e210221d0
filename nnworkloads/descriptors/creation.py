"""Creation operators."""

__all__: list[str] = []
