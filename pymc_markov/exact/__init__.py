"""A model's exact distribution and a step's exact transition matrix."""

from pymc_markov.exact.distribution import ExactDistribution, exact_distribution

__all__ = ["ExactDistribution", "exact_distribution"]
