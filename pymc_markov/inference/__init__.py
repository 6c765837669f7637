"""Whole analyses: plan, sample, marginalize, decode and forecast."""

from pymc_markov.inference.hidden import decode, forecast, log_likelihood, relabel
from pymc_markov.inference.marginal import marginalize
from pymc_markov.inference.planning import plan
from pymc_markov.inference.recovery import recover
from pymc_markov.inference.sampling import ChainError, sample

__all__ = [
    "ChainError",
    "decode",
    "forecast",
    "log_likelihood",
    "marginalize",
    "plan",
    "recover",
    "relabel",
    "sample",
]
