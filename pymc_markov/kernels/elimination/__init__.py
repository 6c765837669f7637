"""Variable elimination on plain arrays: exact sums, draws and maxima over discrete sites."""

from pymc_markov.kernels.elimination.blocks import cheap_blocks
from pymc_markov.kernels.elimination.plan import Elimination
from pymc_markov.kernels.elimination.structure import component_costs

__all__ = ["Elimination", "cheap_blocks", "component_costs"]
