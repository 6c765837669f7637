"""Closed forms at sizes where unscaled or carelessly scaled recursions fail."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pymc_markov.kernels.elimination import Elimination
from pymc_markov.kernels.family import Family


def two_state_plan(edges):
    n = len(edges) + 1
    links = Family(edges, (2, 2), np.zeros(n - 1, int), 1)
    return Elimination(np.full(n, 2), [links, Family(np.arange(n)[:, None], (2,), np.arange(n), n)])


def path(n):
    return np.column_stack([np.arange(n - 1), np.arange(1, n)])


def binary_tree(n):
    return np.column_stack([np.arange(n - 1) // 2, np.arange(1, n)])


@pytest.mark.parametrize(("shape", "n"), [(path, 1_000_000), (binary_tree, 100_000)])
def test_an_ising_model_without_cycles_has_independent_bonds(shape, n):
    edges, coupling = shape(n), 0.7
    plan = two_state_plan(edges)
    tables = [coupling * np.array([[1.0], [-1], [-1], [1]]), np.full((2, n), -30.0)]
    log_normalizer, (counts, marginals) = plan.gradient(tables)
    expected = np.log(2) + (n - 1) * np.log(2 * np.cosh(coupling)) - 30 * n
    agreement = 1 / (1 + np.exp(-2 * coupling))
    assert_allclose(log_normalizer, expected, rtol=1e-11)
    assert_allclose(counts[[0, 3]].sum() / (n - 1), agreement, rtol=1e-9)
    assert_allclose(marginals, 0.5, rtol=1e-9)
    [draw] = plan.sample(tables, np.random.default_rng(0))
    # Five standard errors: a false alarm has probability 6e-7.
    error = np.sqrt(agreement * (1 - agreement) / n)
    assert abs((draw[edges[:, 0]] == draw[edges[:, 1]]).mean() - agreement) < 5 * error


@pytest.mark.parametrize("shape", [path, binary_tree])
@pytest.mark.parametrize("sharpness", [0.01, 0.5, 80, 2000])
def test_a_state_that_falls_far_behind_can_still_win(shape, sharpness):
    """No switch is allowed, and the evidence is against state 1 at both ends but for it between."""
    n = 4000
    evidence = np.zeros((2, n))
    evidence[1] = sharpness * np.repeat([-1, 1, 1, -1], n // 4)
    evidence[1, n // 2] += np.log(3)
    tables = [np.array([[0], [-np.inf], [-np.inf], [0]]), evidence]
    plan = two_state_plan(shape(n))
    log_normalizer, (counts, marginals) = plan.gradient(tables)
    assert_allclose(log_normalizer, np.log(4), atol=1e-7)
    assert_allclose(marginals[1], 0.75, atol=1e-7)
    assert_allclose(counts[:, 0] / (n - 1), [0.25, 0, 0, 0.75], atol=1e-7)
    assert (plan.most_probable(tables) == 1).all()
    assert set(plan.sample(tables, np.random.default_rng(0), 80).sum(axis=1)) == {0, n}


def test_strong_evidence_for_an_unreachable_state_does_no_harm():
    n = 4000
    evidence = np.stack([np.zeros(n), np.ones(n)])
    evidence[1, 0] = -np.inf
    tables = [np.array([[0], [-np.inf], [-np.inf], [0]]), evidence]
    log_normalizer, (counts, marginals) = two_state_plan(path(n)).gradient(tables)
    assert_allclose(log_normalizer, 0, atol=1e-9)
    assert_allclose(counts[:, 0], [n - 1, 0, 0, 0])
    assert_allclose(marginals[0], 1)
