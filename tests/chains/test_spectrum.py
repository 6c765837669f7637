"""Eigenvalues and gaps where a plain eigensolver goes wrong, and on large sparse chains."""

from functools import reduce

import numpy as np
import pytest
from scipy import sparse

import pymc_markov as pmk
from pymc_markov import MarkovChain
from tests.chains import reference
from tests.chains.reference import assert_close


@pytest.mark.parametrize("size", [300, 3000])
def test_drifting_walk_is_far_from_normal(size):
    chain = pmk.birth_death_chain(0.1, 0.4, size)
    exact = 0.5 + 0.4 * np.cos(np.pi * np.arange(1, 4) / size)
    assert_close(chain.eigenvalues(4), [1, *exact])


@pytest.mark.parametrize("speed", [1, 1e-9])
def test_gap_of_a_drifting_walk_alone_and_among_draws(speed):
    chain = pmk.birth_death_chain(0.1 * speed, 0.4 * speed, 100)
    exact = speed * (0.5 - 0.4 * np.cos(np.pi / 100))
    assert_close(chain.spectral_gap, exact)
    assert_close(pmk.chain_quantities(chain.P[None])["spectral_gap"], exact)


@pytest.mark.parametrize("move", [0.25, 0.5])
def test_tiny_gap_of_a_long_path(move):
    chain = pmk.birth_death_chain(move, move, 20_000)
    assert_close(chain.spectral_gap, 4 * move * np.sin(np.pi / 40_000) ** 2, rtol=1e-10)


def shift_register():
    states = np.arange(64)
    P = np.zeros((64, 64))
    P[states, 2 * states % 64], P[states, (2 * states + 1) % 64] = 0.3, 0.7
    return MarkovChain(P)


def test_shift_register_forgets_in_finitely_many_steps():
    chain = shift_register()
    assert_close(chain.spectral_gap, 1)
    assert_close(chain.eigenvalues(), np.eye(64)[0], atol=1e-12)
    assert chain.mixing_time(1e-9) == 6


@pytest.mark.parametrize(("forward", "back"), [(0.3, 0.1), (0.2, 0.2)])
def test_repeated_eigenvalues_of_a_large_product_chain(forward, back):
    """Eight dials, of which a random one turns: each slow eigenvalue occurs eight times."""
    ring = pmk.ring_chain(3).P
    dial = sparse.csr_array((1 - forward - back) * np.eye(3) + forward * ring + back * ring.T)
    chain = MarkovChain(reduce(sparse.kronsum, [dial] * 8) / 8)
    slow = (7 + complex(0.4, (forward - back) * 3**0.5 / 2)) / 8
    assert_close(chain.spectral_gap, 1 - abs(slow))
    assert_close(np.abs(chain.eigenvalues(18)[1:17]), [abs(slow)] * 16)
    assert abs(chain.eigenvalues(18)[17]) < abs(slow) - 0.01


def test_eigenvalues_that_rounding_would_move_are_refused():
    """A lazy shift register has a Jordan block at 1/2, which rounding opens into a circle."""
    with pytest.raises(ValueError, match="cannot be trusted"):
        shift_register().lazy().eigenvalues(2)


def test_transient_states_may_set_the_gap():
    chain = MarkovChain([[0.5, 0.5, 0], [0.5, 0.5, 0], [1e-18, 0, 1]])
    assert_close(chain.spectral_gap, 1e-18)
    assert_close(MarkovChain(sparse.csr_array(chain.P)).eigenvalues(), [1, 1, 0], atol=1e-15)


def test_long_runs_of_a_large_periodic_chain():
    size = 6000
    layers = sparse.kron(pmk.ring_chain(3).P, reference.expander(size // 3)[0], format="csr")
    chain, law = MarkovChain(layers), reference.expander(size // 3)[1]
    assert_close(chain.distribution(10**12, 0), np.kron([0, 1, 0], law), rtol=1e-10)
    with pytest.raises(ValueError, match="Pass start="):
        chain.lazy().mixing_time()
    steps = chain.lazy().mixing_time(start=0)
    curve = chain.lazy().total_variation(steps, start=0)
    assert curve[steps] <= 0.25 < curve[steps - 1]
