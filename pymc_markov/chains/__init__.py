"""Exact analysis of finite Markov chains, and the encoding of observed sequences."""

__all__: list[str] = []
