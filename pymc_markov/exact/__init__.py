"""A model's exact distribution and a step's exact transition matrix."""

__all__: list[str] = []
