"""The Markov chain distribution and priors for its transition matrix."""

from pymc_markov.distributions.markov_chain import DiscreteMarkovChain
from pymc_markov.distributions.priors import TransitionMatrix

__all__ = ["DiscreteMarkovChain", "TransitionMatrix"]
