"""Statistical checks. Each raises a false alarm at most once in a million."""

import arviz as az
import numpy as np
from scipy.stats import binom


def assert_follows(draws, states, probabilities):
    """Check independent draws, whose last axis is the sites, against each state's probability."""
    draws = draws.reshape(-1, draws.shape[-1])
    counts = np.array([(draws == state).all(axis=1).sum() for state in states])
    assert counts.sum() == len(draws)
    tails = np.minimum(
        binom.cdf(counts, len(draws), probabilities),
        binom.sf(counts - 1, len(draws), probabilities),
    )
    assert tails.min() > 1e-6 / (2 * len(states))


def assert_mean(draws, exact):
    """Check correlated draws of shape (chain, draw, ...), within six standard errors."""
    draws = np.asarray(draws, float)
    errors = np.apply_along_axis(
        lambda x: az.mcse(x.reshape(draws.shape[:2])), 0, draws.reshape(-1, *draws.shape[2:])
    )
    np.testing.assert_array_less(np.abs(draws.mean((0, 1)) - exact), 6 * errors + 1e-3)
