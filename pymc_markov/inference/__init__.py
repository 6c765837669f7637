"""Whole analyses: plan, sample, marginalize, decode and forecast."""

__all__: list[str] = []
