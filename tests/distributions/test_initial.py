from fractions import Fraction

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

from pymc_markov import DiscreteMarkovChain
from pymc_markov.distributions.initial import stationary
from tests.distributions.paths import P2, all_paths, evaluate

MATRIX = pt.matrix()
LONG_RUN = pt.exp(stationary(MATRIX, 1))


def first_states(init_dist, n_lags=1, batch=()):
    P = np.full((2,) * (n_lags + 1), 0.5)
    chain = DiscreteMarkovChain.dist(P, init_dist=init_dist, n_lags=n_lags, shape=(*batch, n_lags))
    values = np.expand_dims(all_paths(2, n_lags), tuple(range(1, len(batch) + 1)))
    return np.exp(evaluate(pm.logp(chain, values))).T


def test_a_distribution_over_one_state_applies_to_each_lag():
    assert_allclose(first_states(pm.Bernoulli.dist(0.1), 2), [0.81, 0.09, 0.09, 0.01])
    assert_allclose(first_states(pm.Bernoulli.dist([0.1, 0.5]), 2), [0.45, 0.45, 0.05, 0.05])


@pytest.mark.parametrize("p", [P2, P2[:, None], pytensor.shared(P2), pytensor.shared(P2[:, None])])
def test_each_sequence_can_have_its_own_distribution(p):
    assert_allclose(first_states(pm.Categorical.dist(p), batch=(2,)), P2)


def test_a_distribution_over_vectors_gives_the_first_states_jointly():
    assert_allclose(first_states(pm.Multinomial.dist(1, [0.3, 0.7]), 2), [0, 0.7, 0.3, 0])


@pytest.mark.parametrize(
    "wrap",
    [
        lambda p: p,
        pm.Categorical.dist,
        lambda p: pm.CustomDist.dist(
            p, dist=lambda p, size: 1 - pm.Categorical.dist(p[::-1], size=size), signature="(k)->()"
        ),
    ],
)
def test_the_start_may_depend_on_other_variables(wrap):
    with pm.Model() as model:
        p = pm.Dirichlet("p", [1, 1], default_transform=None)
        DiscreteMarkovChain("x", P2, init_dist=wrap(p), observed=[1, 0])
    assert_allclose(np.exp(evaluate(model.observedlogp, {"p": [0.3, 0.7]})), 0.7 * 0.2)


def test_a_named_state_is_not_a_distribution():
    with pm.Model(), pytest.raises(ValueError, match="already registered"):
        DiscreteMarkovChain("x", P2, init_dist=pm.Bernoulli("first", 0.5), steps=2)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(arrays(float, (4, 4), elements=st.sampled_from([0, 0, 1e-30, 1e-9, 0.3, 1])))
def test_the_stationary_start_balances_the_flows_of_every_state(weights):
    weights[:, 2] += 1e-12  # every state reaches this one, so the recurrent class is unique
    P = weights / weights.sum(axis=1, keepdims=True)
    law = evaluate(LONG_RUN, {MATRIX: P})
    flows = law[:, None] * P * (1 - np.eye(4))
    assert_allclose(flows.sum(axis=0), flows.sum(axis=1), rtol=1e-12)
    assert_allclose(law.sum(), 1)


def test_the_stationary_start_survives_nearly_separate_classes():
    e = 1e-17
    P = [[0.5, 0.5, 0, 0], [0.5, 0.5, e, 0], [0, 2 * e, 0.5, 0.5], [0, 0, 0.5, 0.5]]
    assert_allclose(evaluate(LONG_RUN, {MATRIX: P}), [float(Fraction(n, 6)) for n in (2, 2, 1, 1)])


def test_with_lags_each_window_has_the_same_stationary_law():
    P = np.random.default_rng(0).dirichlet(np.ones(3), (2, 3, 3))
    chain = DiscreteMarkovChain.dist(P, init_dist="stationary", n_lags=2, steps=1)
    law = np.exp(evaluate(pm.logp(chain, all_paths(3, 3)[:, None]))).reshape(3, 3, 3, 2)
    assert_allclose(law.sum(axis=0), law.sum(axis=2))
    assert_allclose(law.sum(axis=(0, 1, 2)), 1)


@pytest.mark.parametrize("scale", [1, 1e-17])
def test_the_compiled_gradient_is_that_of_the_closed_form(scale):
    rates = pt.vector(shape=(2,))
    up, down = rates
    P = pt.stacklists([[1 - up, up], [down, 1 - down]])
    gradient = pytensor.grad(stationary(P, 1)[0], rates)  # of log(down / (up + down))
    assert_allclose(gradient.eval({rates: np.array([0.1, 0.3]) * scale}) * scale, [-2.5, 2.5 / 3])


def test_the_gradient_with_lags_matches_finite_differences():
    rng = np.random.default_rng(0)
    pytensor.gradient.verify_grad(
        lambda logits: stationary(pt.special.softmax(logits, axis=-1), 2),
        [rng.normal(size=(2, 2, 2, 2))],
        rng=rng,
        mode="FAST_COMPILE",
    )


def test_the_second_derivative_is_that_of_the_closed_form():
    leave = pt.scalar("leave")
    chain = DiscreteMarkovChain.dist([[1 - leave, leave], [0.2, 0.8]], None, 0, "stationary")
    slope = pt.grad(pm.logp(chain, [1]), leave)  # of log(leave / (leave + 0.2))
    assert_allclose(evaluate(pt.grad(slope, leave), {leave: 0.3}), 1 / 0.5**2 - 1 / 0.3**2)
