"""Chains on which ordinary linear algebra is silently wrong, dense and sparse."""

import math
from fractions import Fraction

import numpy as np
import pytest
from scipy import sparse

import pymc_markov as pmk
from pymc_markov import MarkovChain
from tests.chains import reference
from tests.chains.reference import assert_close, birth_death


@pytest.fixture(params=["dense", "sparse"])
def make(request):
    def make(P):
        P = sparse.csr_array(P if sparse.issparse(P) else np.array(P, dtype=float))
        return MarkovChain(P if request.param == "sparse" else P.toarray())

    return make


def coupled(e):
    return [[0.5, 0.5, 0, 0], [0.5, 0.5 - e, e, 0], [0, 2 * e, 0.5 - 2 * e, 0.5], [0, 0, 0.5, 0.5]]


@pytest.mark.parametrize("e", [1e-14, 1e-17, 1e-200])
def test_weakly_coupled_blocks(make, e):
    chain = make(coupled(e))
    assert_close(chain.stationary(), [1 / 3, 1 / 3, 1 / 6, 1 / 6])
    # To first order in e, mass moves between the blocks at the rates e / 2 and e.
    assert_close(chain.spectral_gap, 1.5 * e)
    assert_close(chain.mixing_time(), math.log(8 / 3) / (1.5 * e))
    assert_close(chain.distribution(int(1 / e), 0)[2:].sum(), -math.expm1(-1.5) / 3)
    assert_close(chain.asymptotic_variance([0, 0, 1, 1]), 2 * (2 / 9) / (1.5 * e))


@pytest.mark.parametrize("size", [101, 151, 700])
@pytest.mark.parametrize("order", [1, -1])
def test_geometric_tail_keeps_its_digits_until_it_underflows(make, size, order):
    chain = make(birth_death(*[0.0005, 0.5][::order], size))
    assert_close(chain.stationary()[::order], 0.999 * 1e-3 ** np.arange(size), atol=1e-320)


@pytest.mark.parametrize("slope", [1, 40])
def test_double_well(make, slope):
    heights = slope * np.abs(np.arange(81) - 40.0)
    chain = make(pmk.metropolize(heights, birth_death(0.5, 0.5, 81), log=True).P)
    weights = np.exp(heights - heights.max())
    assert_close(chain.stationary(), weights / weights.sum(), atol=1e-320)


def test_two_absorbing_states(make):
    chain = make([[1, 0, 0], [0.3, 0.4, 0.3], [0, 0, 1]])
    assert_close(chain.stationary_distributions(), [[1, 0, 0], [0, 0, 1]])
    assert_close(chain.hitting_times(0), [0, np.inf, np.inf])
    assert_close(make([[1, 0, 0], [1, 0, 0], [0, 0, 1]]).hitting_times(0), [0, 1, np.inf])


@pytest.mark.parametrize("size", [20, 30, 40, 400])
def test_uphill_passage_time(make, size):
    chain = make(birth_death(0.1, 0.4, size))
    exact = sum(Fraction(10 * (4 ** (k + 1) - 1), 3) for k in range(size - 1))
    assert_close(chain.hitting_times(size - 1)[0], exact)
    assert_close(chain.passage_times().iloc[0, -1], exact)


def test_a_time_beyond_floating_point_is_refused(make):
    chain = make(birth_death(0.1, 0.4, 600))
    for ask in (lambda: chain.hitting_times(599), chain.passage_times, chain.return_times):
        with pytest.raises(ValueError, match="beyond floating point"):
            ask()
    assert_close(chain.hitting_times(0)[1], 1 / 0.3)


@pytest.mark.parametrize("e", [1e-9, 1e-14, 1e-17])
def test_rare_exit(make, e):
    assert_close(make([[1 - e, e], [0.5, 0.5]]).hitting_times(1), [1 / e, 0])


def test_slow_cycle_is_not_reversible(make):
    chain = make((1 - 1e-9) * np.eye(3) + 1e-9 * pmk.ring_chain(3).P)
    assert not chain.is_reversible
    assert not chain.is_reversible_for([1, 1, 1])
    assert_close(chain.spectral_gap, -math.expm1(math.log1p(-3e-9 * (1 - 1e-9)) / 2))


def test_nearly_periodic_chain_has_a_tiny_gap(make):
    assert_close(make([[1e-15, 1], [1, 2e-15]]).spectral_gap, 3e-15)


def test_stored_zeros_are_not_moves():
    stored = sparse.csr_array(([1.0, 0.0, 0.0, 1.0], [0, 1, 0, 1], [0, 2, 4]))
    assert_close(MarkovChain(stored).stationary_distributions(), np.eye(2))
    assert stored.nnz == 4


def test_one_state(make):
    chain = make([[1]])
    assert (chain.period, chain.spectral_gap, chain.mixing_time()) == (1, 1, 0)
    assert (chain.stationary()[0], chain.kemeny_constant(), chain.entropy_rate()) == (1, 0, 0)


def test_slow_switch_mixes_when_the_formula_says(make):
    chain = make(birth_death(1e-6, 1e-6, 2))
    exact = math.ceil(math.log(0.5) / math.log1p(-2e-6))
    assert chain.mixing_time() == chain.mixing_time(start=1) == exact


def test_large_grid_stays_sparse_and_keeps_its_tail():
    path = birth_death(0.26, 0.24, 316)
    chain = MarkovChain(sparse.kronsum(path, path) - sparse.eye_array(316**2))
    weights = np.outer(*[(13 / 12) ** np.arange(316)] * 2).ravel()
    assert_close(chain.stationary(), weights / weights.sum())
    assert sparse.issparse(chain.P)
    for ask in (chain.to_frame, chain.passage_times, chain.asymptotic_covariance):
        with pytest.raises(ValueError, match="GiB"):
            ask()


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("decay", [0.9, 1e-3, 1e-12])
def test_non_reversible_grid(make, decay, order):
    P, law = reference.whirling_grid(25, decay)
    chain = make(P[::order, ::order])
    assert not chain.is_reversible
    assert_close(chain.stationary()[::order], law, atol=1e-300)


def test_non_reversible_wells_beyond_floating_point_are_refused(make):
    well, _ = reference.whirling_grid(25, 1e-12)
    rates = sparse.block_diag([well, well], format="lil")
    rates[624, 1249] = rates[1249, 624] = 0.1
    with pytest.raises(ValueError, match="beyond floating point"):
        make(MarkovChain.from_counts(rates).P).stationary()


def test_variance_of_a_function_that_ignores_the_slow_mode(make):
    assert_close(make(coupled(1e-14)).asymptotic_variance([1, -1, -1, 1]), 1, rtol=1e-10)
    with pytest.raises(ValueError, match="cannot be trusted"):
        make(coupled(1e-40)).asymptotic_variance([0.1, 0.3, 0.3, 0.1])


@pytest.mark.parametrize("heights", [[0, -800, 0], [0, -800, -100, 5], [0, -740, 0.5]])
def test_metropolis_refuses_a_barrier_that_underflows(heights):
    with pytest.raises(ValueError, match="underflows"):
        pmk.metropolize(heights, birth_death(0.5, 0.5, len(heights)), log=True)


def test_metropolis_on_a_target_whose_tails_underflow():
    heights = -0.5 * np.arange(-60.0, 61) ** 2
    chain = pmk.metropolize(heights, np.full((121, 121), 1 / 121), log=True)
    assert chain.is_reversible
    assert_close(chain.stationary(), np.exp(heights) / np.exp(heights).sum(), atol=1e-300)
