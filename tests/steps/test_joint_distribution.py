"""Geweke's test of the steps beside NUTS.

Drawing data given the parameters, and parameters given the data by one pass of the samplers, leaves
the prior invariant. Many short runs from the prior give independent draws, so each statistic has a
z-test, and a correct sampler fails a model with probability under 1e-4.
"""

import numpy as np
import pymc as pm
import pytest

import pymc_markov as pmk

RUNS, ROUNDS, SIZE = 500, 3, 4
P = np.array([[0.8, 0.2], [0.3, 0.7]])


def normal_emissions(draw_states):
    def draw(rng, given=None):
        point = given or {"a": np.array(rng.normal()), "z": draw_states(rng)}
        return point | {"y": rng.normal(point["a"] * point["z"] + point["z"])}

    return draw


def mixture():
    z = pm.Categorical("z", [0.3, 0.7], shape=SIZE)
    pm.Normal("y", pm.Normal("a") * z + z)
    return normal_emissions(lambda rng: rng.choice(2, SIZE, p=[0.3, 0.7]))


def hidden_chain():
    z = pmk.DiscreteMarkovChain("z", P=P, init_dist=[1.0, 0.0], shape=(SIZE,))
    pm.Normal("y", pm.Normal("a") * z + z)
    chain = pmk.MarkovChain(P)
    return normal_emissions(lambda rng: np.asarray(chain.simulate(SIZE, 0, random_seed=rng)))


def n_mixture():
    pm.Binomial("y", pm.Poisson("z", 5.0, shape=SIZE), logit_p=pm.Normal("a"))

    def draw(rng, given=None):
        point = given or {"a": np.array(rng.normal()), "z": rng.poisson(5.0, SIZE)}
        return point | {"y": rng.binomial(point["z"], 1 / (1 + np.exp(-point["a"])))}

    return draw


def statistics(point):
    a, z, y = point["a"], point["z"], point["y"]
    return [a, a**2, z.mean(), (z[1:] * z[:-1]).mean(), (z * y).mean(), a * z.mean(), a * y.mean()]


def largest_z(build, make_step):
    """Return the largest z-score of the change in a statistic, from the prior to after sampling."""
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        draw = build()
        step, nuts = make_step("z", rng=1), pm.NUTS([model["a"]], step_scale=0.4, rng=2)
    nuts.stop_tuning()
    changes = []
    for _ in range(RUNS):
        first = point = draw(rng)
        for _ in range(ROUNDS):
            point = nuts.step(step.step(draw(rng, point))[0])[0]
        changes.append(np.subtract(statistics(point), statistics(first)))
    return np.max(abs(np.mean(changes, axis=0)) / np.std(changes, axis=0) * np.sqrt(RUNS))


@pytest.mark.parametrize(
    ("build", "make_step"),
    [
        (mixture, pmk.Gibbs),
        (hidden_chain, pmk.BlockGibbs),
        (n_mixture, pmk.Gibbs),
        (n_mixture, pmk.MetropolisHastings),
    ],
)
def test_steps_beside_nuts_keep_the_joint_distribution(build, make_step):
    assert largest_z(build, make_step) < 4.5


def test_a_step_that_reads_a_wrong_parameter_is_caught():
    class Wrong(pmk.Gibbs):
        def step(self, point):
            new, stats = super().step(point | {"a": -point["a"]})
            return point | {"z": new["z"]}, stats

    assert largest_z(mixture, Wrong) > 4.5
