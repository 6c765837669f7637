"""Whole analyses: plan, sample, marginalize, decode and forecast."""

from pymc_markov.inference.marginal import marginalize, recover
from pymc_markov.inference.planning import plan
from pymc_markov.inference.sample import ChainError, sample

__all__ = ["ChainError", "marginalize", "plan", "recover", "sample"]
