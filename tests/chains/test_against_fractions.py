"""Every quantity on random small chains, against exact rational arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import sparse

from pymc_markov import MarkovChain
from tests.chains import reference
from tests.chains.reference import assert_close, fraction_chains

examples = settings(max_examples=120, derandomize=True, deadline=None, database=None)
forms = st.sampled_from([np.asarray, sparse.csr_array])
mild_chains = fraction_chains(weights=(1, 2, 3))


def make(P, form):
    return MarkovChain(form(P.astype(float)))


def unique_law(P):
    classes = reference.closed_classes(P)
    assume(len(classes) == 1)
    return reference.class_law(P, classes[0])


@examples
@given(fraction_chains(), forms)
def test_classes_and_periods(P, form):
    chain, reach = make(P, form), reference.reachable(P)
    assert chain.recurrent_classes == reference.closed_classes(P)
    classes = sorted({tuple(np.flatnonzero(row)) for row in reach & reach.T})
    assert chain.communicating_classes == list(map(list, classes))
    assert sorted(chain.transient_classes + chain.recurrent_classes) == chain.communicating_classes
    assert chain.absorbing_states == [i for i in range(len(P)) if P[i, i] == 1]
    returns = np.array([np.linalg.matrix_power(P > 0, n).diagonal() * n for n in range(1, 30)])
    assert chain.periods.tolist() == [math.gcd(*column) for column in returns.T]


@examples
@given(fraction_chains(), forms)
def test_stationary_laws_and_absorption(P, form):
    chain, classes = make(P, form), reference.closed_classes(P)
    laws = np.array([reference.class_law(P, members) for members in classes])
    ends = np.array([reference.hitting_probabilities(P, members) for members in classes]).T
    assert_close(chain.stationary_distributions(), laws)
    assert_close(chain.absorption_probabilities(), ends)
    assert_close(chain.absorption_times(), reference.hitting_times(P, np.concatenate(classes)))
    assert_close(chain.limit(0, average=True), ends[0] @ laws)


@examples
@given(fraction_chains(), forms, st.data())
def test_hitting_sets_and_committors(P, form, data):
    chain, states = make(P, form), st.sets(st.integers(0, len(P) - 1), min_size=1, max_size=2)
    target = data.draw(states)
    assert_close(chain.hitting_probabilities(target), reference.hitting_probabilities(P, [*target]))
    assert_close(chain.hitting_times(target), reference.hitting_times(P, [*target]))
    if source := data.draw(states) - target:
        exact = reference.hitting_probabilities(P, [*target], source)
        assert_close(chain.committor(source, target), exact)


@examples
@given(fraction_chains(), forms)
def test_passages_returns_and_visits(P, form):
    chain, states = make(P, form), range(len(P))
    times = np.array([reference.hitting_times(P, [j]) for j in states]).T
    returns = np.array([P[j] @ reference.hitting_probabilities(P, [j]) for j in states])
    assert_close(chain.passage_times(), times)
    assert_close(chain.return_probabilities(), returns)
    waits = [1 + P[j, P[j] > 0] @ times[P[j] > 0, j] for j in states]
    assert_close(chain.return_times(), waits)
    transient = returns < 1
    visits = reference.total_while_in(P, transient, reference.identity(len(P))[:, transient])
    assert_close(chain.expected_visits(), visits)


@examples
@given(fraction_chains(), forms)
def test_kemeny_constant_and_reversal(P, form):
    law = unique_law(P)
    inside = law > 0
    chain, P, law = make(P, form).restrict(inside), P[np.ix_(inside, inside)], law[inside]
    fundamental = reference.solve(reference.identity(len(P)) - P + law, reference.identity(len(P)))
    assert_close(chain.kemeny_constant(), np.trace(fundamental) - 1)
    backward = P.T * law / law[:, None]
    assert_close(chain.reversed().to_frame(), backward)
    if len(P) > 1:
        exact = reference.hitting_probabilities(backward, [0], [1])
        assert_close(chain.committor(*chain.states[:2], backward=True), exact)


@examples
@given(mild_chains, forms)
def test_reversibility(P, form):
    flows = [
        reference.class_law(P, members)[:, None] * P for members in reference.closed_classes(P)
    ]
    assert make(P, form).is_reversible == all((flow == flow.T).all() for flow in flows)
    assert MarkovChain.from_counts(form((P + P.T).astype(float))).is_reversible


@examples
@given(fraction_chains(), forms, st.integers(0, 12))
def test_powers(P, form, n):
    exact = np.linalg.matrix_power(P, n)
    assert_close(make(P, form).power(n).to_frame(), exact)
    assert_close(make(P, form).distribution(n, 0), exact[0])


@examples
@given(mild_chains, forms)
def test_limit_exists_just_when_late_laws_agree(P, form):
    start = np.resize([1.0, 1.0, 0.0], len(P))
    start /= start.sum()
    late = start @ np.linalg.matrix_power(P.astype(float), 2**14)
    if np.allclose(late, late @ P.astype(float), atol=1e-9, rtol=0):
        assert_close(make(P, form).limit(start), late, atol=1e-9)
    else:
        with pytest.raises(ValueError, match="There is no limit"):
            make(P, form).limit(start)


@examples
@given(fraction_chains(), forms)
def test_asymptotic_variance_and_covariance(P, form):
    law, chain = unique_law(P), make(P, form)
    values = np.array([3, -1, 4, 1, -5, 9, 2][: len(P)], dtype=object)
    exact = reference.asymptotic_covariance(P, law, values[:, None])[0, 0]
    variance = law @ (values - law @ values) ** 2
    assert_close(chain.asymptotic_variance(values), exact, 1e-10, atol=1e-14 * float(variance))
    exact = reference.asymptotic_covariance(P, law, reference.identity(len(P))).astype(float)
    scales = np.sqrt(exact.diagonal() + 1e-4 * (law * (1 - law)).astype(float))
    errors = np.abs(chain.asymptotic_covariance().to_numpy() - exact)
    assert (errors <= 1e-10 * np.outer(scales, scales)).all()


@examples
@given(mild_chains, forms)
def test_distance_curve_mixing_time_and_autocorrelation(P, form):
    law, chain = unique_law(P), make(P, form)
    powers = [np.linalg.matrix_power(P, n) for n in range(12)]
    curves = np.array([np.abs(power - law).sum(axis=1) / 2 for power in powers])
    assert_close(chain.total_variation(11), curves.max(axis=1), atol=1e-15)
    assert_close(chain.total_variation(11, start=0), curves[:, 0], atol=1e-15)
    if chain.converges and curves[-1].max() <= Fraction(1, 4):
        assert chain.mixing_time() == np.argmax(curves.max(axis=1) <= Fraction(1, 4))
        assert chain.mixing_time(start=0) == np.argmax(curves[:, 0] <= Fraction(1, 4))
    values = np.arange(len(P)) - law @ np.arange(len(P))
    if variance := law @ values**2:
        exact = [(law * values) @ power @ values / variance for power in powers]
        assert_close(chain.autocorrelation(range(len(P)), 11), exact, atol=1e-14)


@examples
@given(mild_chains, forms)
def test_eigenvalues_have_the_right_power_sums(P, form):
    chain = make(P, form)
    values = chain.eigenvalues()
    for n in range(1, len(P) + 1):
        assert_close((values**n).sum().real, np.trace(np.linalg.matrix_power(P, n)), atol=1e-11)
    assert_close(chain.spectral_gap, 1 - abs(np.r_[values, 0][1]), atol=1e-7)
