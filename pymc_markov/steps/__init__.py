"""PyMC step methods for discrete variables."""

__all__: list[str] = []
