"""The Markov chain distribution and priors for its transition matrix."""

__all__: list[str] = []
