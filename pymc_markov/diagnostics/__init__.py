"""Hold draws against exact answers, summarise them and plot them."""

from pymc_markov.diagnostics.comparison import Comparison, assert_matches_exact, compare_to_exact

__all__ = ["Comparison", "assert_matches_exact", "compare_to_exact"]
