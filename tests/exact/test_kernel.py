"""What can be read from a step's kernel. ``tests/steps/test_battery.py`` checks the matrices."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import pymc_markov as pmk


def test_two_linked_bits_have_a_known_gap_and_effective_sample_size():
    with pm.Model():
        x = pm.Bernoulli("x", 0.5, shape=2)
        pm.Potential("alike", pm.HalfNormal("strength") * pm.math.eq(x[0], x[1]))
        kernel = pmk.exact_kernel(pmk.Gibbs(), given={"strength": 1.5})
    # Each update keeps this correlation with the other bit, and a sweep makes two.
    rho = (2 * expit(1.5) - 1) ** 2
    assert kernel.states.names == ["x[0]", "x[1]"]
    assert_allclose(kernel.spectral_gap, 1 - rho)
    ess = kernel.effective_sample_size(lambda state: state[0], 1000)
    assert_allclose(ess, 1000 * (1 - rho) / (1 + rho))


def test_a_block_draw_forgets_where_it_was():
    with pm.Model():
        pmk.DiscreteMarkovChain("z", P=[[0.9, 0.1], [0.2, 0.8]], init_dist=[1.0, 0.0], steps=2)
        kernel = pmk.exact_kernel(pmk.BlockGibbs())
    assert_allclose(kernel.P, np.tile([0.81, 0.09, 0.02, 0.08], (4, 1)))


@pytest.mark.parametrize(
    ("name", "make_step", "message"),
    [
        ("x", lambda x: pmk.MetropolisHastings(x, proposal=lambda s, rng: (1 - s, 0)), "function"),
        ("x", lambda x: pmk.Gibbs(x, updates=1), "no one matrix"),
        ("x", lambda x: pm.BinaryGibbsMetropolis([x]), "BinaryGibbsMetropolis cannot be listed"),
        ("child", pmk.Gibbs, r"depend on \['p'\].*given="),
        ("count", pmk.Gibbs, "'count' has infinitely many states"),
        ("image", pmk.Gibbs, r"about 10\^30 joint values"),
        ("row", pmk.Gibbs, "8192 possible states"),
    ],
)
def test_what_cannot_be_listed_is_refused(name, make_step, message):
    with pm.Model() as model:
        pm.Bernoulli("x", 0.5, shape=2)
        pm.Bernoulli("child", pm.Beta("p", 1, 1))
        pm.Poisson("count", 3)
        pm.Bernoulli("image", 0.5, shape=(10, 10))
        pm.Bernoulli("row", 0.5, shape=13)
        step = make_step(model[name])
    with pytest.raises(ValueError, match=message):
        pmk.exact_kernel(step)
