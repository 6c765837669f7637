"""Step methods for the discrete variables of a PyMC model."""

from pymc_markov.steps.block_gibbs import BlockGibbs
from pymc_markov.steps.gibbs import Gibbs
from pymc_markov.steps.metropolis import MetropolisHastings

__all__ = ["BlockGibbs", "Gibbs", "MetropolisHastings"]
