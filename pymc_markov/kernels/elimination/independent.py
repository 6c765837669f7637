"""Sites that share no factor: one softmax each, with every loop running across the sites."""

from collections.abc import Sequence

import numpy as np

from pymc_markov.kernels.elimination.gather import Gather, compress, gather, scatter
from pymc_markov.kernels.elimination.numerics import LOG_SMALLEST, exponentiate, kernel, log
from pymc_markov.kernels.elimination.part import Factors, Method, Part, positions, unary_terms
from pymc_markov.kernels.family import Floats, Ints


def independent_part(sites: Ints, size: int, factors: Sequence[Factors], weights: Floats) -> Part:
    """Lay out independent sites that all have ``size`` states."""
    scores = compress(unary_terms(factors, positions(sites), size), size)
    return Part(INDEPENDENT, sites, (weights[sites], scores))


@kernel
def _softmax(entries: Floats, weights: Floats, scores: Gather) -> tuple:
    """Return the states' odds, each site's total odds, and the weighted log normaliser."""
    size, n_sites = scores.rows.shape[1], weights.size
    odds, totals = np.empty((size, n_sites)), np.empty(n_sites)
    gather(entries, scores, odds)
    exponentiate(odds, totals, LOG_SMALLEST, 0.0)
    log_normalizer = 0.0
    for i in range(n_sites):
        log_normalizer += weights[i] * totals[i]
        totals[i] = 0.0
    for state in range(size):
        for i in range(n_sites):
            totals[i] += odds[state, i]
    for i in range(n_sites):
        log_normalizer += weights[i] * (log(totals[i]) if totals[i] > 0 else totals[i])
    return odds, totals, log_normalizer


@kernel
def _gradient(entries: Floats, out: Floats, weights: Floats, scores: Gather) -> float:
    odds, totals, log_normalizer = _softmax(entries, weights, scores)
    if out.size:
        for i in range(totals.size):
            totals[i] = weights[i] / totals[i]
        for state in range(odds.shape[0]):
            for i in range(totals.size):
                odds[state, i] *= totals[i]
        scatter(odds, scores, out)
    return log_normalizer


@kernel
def _sample(
    entries: Floats,
    uniforms: Floats,
    maximize: bool,
    states: Ints,
    sites: Ints,
    weights: Floats,
    scores: Gather,
) -> bool:
    repeats = states.shape[0] // entries.shape[0]
    for batch in range(entries.shape[0]):
        odds, _, log_normalizer = _softmax(entries[batch], weights, scores)
        if not abs(log_normalizer) < np.inf:
            return False
        for state in range(odds.shape[0]):
            for i in range(sites.size):
                # The best state has odds of exactly 1.
                own = 0.0 if maximize and odds[state, i] < 1 else odds[state, i]
                odds[state, i] = own + odds[state - 1, i] if state else own
        for draw in range(batch * repeats, (batch + 1) * repeats):
            for i in range(sites.size):
                threshold = uniforms[draw, sites[i]] * odds[-1, i]
                chosen = 0
                for state in range(odds.shape[0] - 1):
                    chosen += odds[state, i] <= threshold
                states[draw, sites[i]] = chosen
    return True


INDEPENDENT = Method(_gradient, _sample)
