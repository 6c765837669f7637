"""The checks that every step must pass, against brute force over the model's own log density."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import pymc_markov as pmk
from tests import brute_force

FALSE_ALARM_RATE = 1e-6
"""The most that a correct sampler fails one check of transition counts with, for any seed."""


def check_kernel(kernel, states, target):
    """The kernel is over the possible states, leaves the target invariant, and converges."""
    assert_array_equal(np.array(kernel.states.tolist()), states)
    assert_allclose(target @ kernel.P, target, rtol=0, atol=1e-12, err_msg="not invariant")
    assert kernel.is_irreducible, "reducible"
    assert kernel.period == 1, "periodic"


def chain_of(step, point, draws, seed=0):
    """Return consecutive states of the compiled sampler, untuned."""
    step.setup_chain(np.random.default_rng(seed), 0, draws)
    values, _ = step.run(point, draws)
    return np.concatenate([x.reshape(draws, -1) for x in values.values()], axis=1)


def positions(visited, states):
    """Return the row of ``states`` that each visited state is."""
    found, rows = np.unique(np.concatenate([states, visited]), axis=0, return_inverse=True)
    assert len(found) == len(states), "an impossible state was drawn"
    return rows[len(states) :]


def check_counts(visited, states, P):
    """Each transition is made as often as ``P`` says, by binomial tests with Bonferroni's rule."""
    path = positions(visited, states)
    counts = np.zeros(P.shape)
    np.add.at(counts, (path[:-1], path[1:]), 1)
    law = stats.binom(counts.sum(axis=1, keepdims=True), P.clip(0, 1))
    p_values = 2 * np.minimum(law.cdf(counts), law.sf(counts - 1))
    assert p_values.min() > FALSE_ALARM_RATE / P.size, "transition counts differ"


def check_step(step, states, target, point, given=None, draws=4000):
    kernel = pmk.exact_kernel(step, given=given)
    check_kernel(kernel, states, target)
    check_counts(chain_of(step, point, draws), states, kernel.to_frame().to_numpy())


def check_model(step, values, draws=4000):
    """Run the whole battery on a step whose model has only discrete variables."""
    states, target = brute_force.distribution(step.model, values)
    check_step(step, states, target, step.model.initial_point(), draws=draws)


def check_frequencies(visited, states, target, n_batches=40):
    """Check state frequencies by batch means, for a step that has no exact kernel.

    With batches much longer than the chain's memory, false alarms are rarer than 1e-4.
    """
    path = positions(visited, states)
    batches = np.array_split(path, n_batches)
    shares = np.array([np.bincount(batch, minlength=len(states)) / batch.size for batch in batches])
    independent = target * (1 - target) / path.size
    variance = np.maximum(shares.var(axis=0, ddof=1) / n_batches, independent)
    z = abs(shares.mean(axis=0) - target) / np.sqrt(variance + path.size**-2.0)
    assert z.max() < stats.t.isf(5e-5 / len(states), n_batches - 1), "frequencies differ"
