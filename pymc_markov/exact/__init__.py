"""A model's exact distribution and a step's exact transition matrix."""

from pymc_markov.exact.distribution import ExactDistribution, exact_distribution
from pymc_markov.exact.kernel import exact_kernel

__all__ = ["ExactDistribution", "exact_distribution", "exact_kernel"]
