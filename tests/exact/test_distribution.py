import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import pymc_markov as pmk
from tests import brute_force, styles
from tests.networks import DATA, asia

STYLES = [
    "gather",
    "invalid_scale",
    "slices",
    "switch",
    "dot",
    "table_indexed_parents",
    "dependent_supports",
    "imputed",
    "named_dims",
    "multinomial",
    "hidden_chain",
    "scan",
    "custom_op",
]


def natural_values(model, point):
    """Return the continuous variables of a point on their own scales."""
    rvs = [model.values_to_rvs[value] for value in model.continuous_value_vars]
    point = {value: point[value.name] for value in model.value_vars}
    return {
        rv.name: graph.eval(point, mode="FAST_COMPILE", on_unused_input="ignore")
        for rv, graph in zip(rvs, model.replace_rvs_by_values(rvs), strict=True)
    }


@pytest.mark.parametrize("style", STYLES)
def test_joint_law_equals_brute_force(style):
    model, values, point = styles.build(style)
    states, expected = brute_force.distribution(model, values, point)
    joint = pmk.exact_distribution(model, given=natural_values(model, point)).joint(list(values))
    assert_allclose(joint.loc[list(map(tuple, states))], expected, rtol=1e-6)
    assert_allclose(joint.sum(), 1)


def test_asia_has_its_published_marginals():
    exact = pmk.exact_distribution(asia(xray=1, dysp=1))
    found = [exact.marginal(name).sel(state=1) for name in ("lung", "tub", "either", "smoke")]
    assert_allclose(found, [0.621253, 0.113933, 0.728725, 0.785610], atol=1e-6)
    assert_allclose(np.exp(exact.log_evidence), 0.0706701, atol=1e-7)


def test_given_discrete_values_count_as_evidence():
    observed = pmk.exact_distribution(asia(xray=1, dysp=1))
    given = pmk.exact_distribution(asia(), given={"xray": 1, "dysp": 1})
    assert_allclose(given.log_evidence, observed.log_evidence)
    assert_allclose(given.joint(), observed.joint())


def test_long_hidden_chain_matches_the_forward_algorithm():
    y = np.random.default_rng(0).normal(size=3000)
    means, P = np.array([-1.0, 0.0, 2.0]), styles.P
    with pm.Model() as model:
        z = pmk.DiscreteMarkovChain("z", P=P, init_dist=pm.Categorical.dist(P[0]), shape=y.shape)
        pm.Normal("y", pt.as_tensor(means)[z], pm.HalfNormal("sigma"), observed=y)
    law, log_evidence = np.eye(3)[0], 0.0
    for likelihood in stats.norm.pdf(y[:, None], means, 0.7):
        law = law @ P * likelihood
        log_evidence += np.log(law.sum())
        law /= law.sum()
    exact = pmk.exact_distribution(model, given={"sigma": 0.7})
    assert_allclose(exact.log_evidence, log_evidence, rtol=1e-10)
    assert_allclose(exact.marginal("z")[-1], law, rtol=1e-8)


def test_ising_tree_has_its_closed_form():
    children = np.arange(1, 255)
    with pm.Model() as model:
        s = 2 * pm.Bernoulli("x", 0.5, shape=255) - 1
        pm.Potential("bonds", 0.8 * (s[children] * s[(children - 1) // 2]).sum())
        pm.Potential("root", pt.log(s[0] > 0))
    exact = pmk.exact_distribution(model)
    depth = np.log2(np.arange(1, 256)).astype(int)
    assert_allclose(exact.marginal("x").sel(state=1), (1 + np.tanh(0.8) ** depth) / 2)
    assert_allclose(exact.log_evidence, 254 * np.log(np.cosh(0.8)) - np.log(2))
    assert exact.most_probable()["x"].all()


def test_network_of_forty_scalar_nodes():
    # Each node leans on its two predecessors, so pairs of nodes form a Markov chain.
    table = np.array([[0.1, 0.6], [0.7, 0.35]])
    with pm.Model() as model:
        nodes = [pm.Bernoulli("n0", 0.5), pm.Bernoulli("n1", 0.5)]
        for i in range(2, 40):
            nodes.append(pm.Bernoulli(f"n{i}", pt.as_tensor(table)[nodes[-2], nodes[-1]]))
    pair = np.full((2, 2), 0.25)
    for _ in range(38):
        pair = np.einsum("ab,abc->bc", pair, np.stack([1 - table, table], axis=-1))
    assert_allclose(pmk.exact_distribution(model).joint(["n38", "n39"]), pair.ravel())


def test_coal_change_point_at_given_rates():
    counts = pd.read_csv(DATA / "coal_disasters.csv").iloc[:, 1].to_numpy()
    years = 1851 + np.arange(counts.size)
    with pm.Model() as model:
        last = pm.DiscreteUniform("last", 1851, 1961)
        rates = pm.Exponential("rates", 1, shape=2)
        pm.Poisson("y", pt.switch(years <= last, rates[0], rates[1]), observed=counts)
    log_likelihood = stats.poisson.logpmf(counts, np.where(years <= years[:-1, None], 3, 1)).sum(1)
    marginal = pmk.exact_distribution(model, given={"rates": [3, 1]}).marginal("last")
    assert_allclose(marginal, special.softmax(log_likelihood), rtol=1e-8)
    assert marginal["state"].values.tolist() == years[:-1].tolist()


def test_marginal_keeps_dimensions_and_observed_elements():
    with pm.Model(coords={"day": list("abcd")}) as model, pytest.warns(UserWarning, match="imput"):
        pm.Binomial("x", 2, 0.5, observed=[2, np.nan, 0, np.nan], dims="day")
    marginal = pmk.exact_distribution(model).marginal("x")
    assert marginal.dims == ("day", "state")
    assert_allclose(marginal.sel(day=["a", "b"]), [[0, 0, 1], [0.25, 0.5, 0.25]])


def test_given_values_may_lie_on_a_boundary():
    with pm.Model() as model:
        pm.Categorical("z", pm.Dirichlet("w", np.ones(3)))
    exact = pmk.exact_distribution(model, given={"w": [0.5, 0, 0.5]})
    assert_allclose(exact.marginal("z"), [0.5, 0, 0.5])


def test_counts_are_summed_within_stated_bounds():
    with pm.Model() as model:
        pm.Binomial("y", pm.Poisson("n", 4.1), 0.3, observed=2)
    with pytest.raises(ValueError, match=r"'n' has no greatest value.*bounds="):
        pmk.exact_distribution(model)
    exact = pmk.exact_distribution(model, bounds={"n": (0, 60)})
    assert_allclose(exact.marginal("n"), stats.poisson.pmf(np.arange(61) - 2, 2.87), atol=1e-14)


def test_tangled_models_are_refused_with_their_size():
    with pm.Model() as grid:
        x = pm.Bernoulli("x", 0.5, shape=(50, 50))
        pm.Potential("bonds", pt.eq(x[1:], x[:-1]).sum() + pt.eq(x[:, 1:], x[:, :-1]).sum())
    with pytest.raises(ValueError, match=r"tables of .* entries.* has 2500 of them"):
        pmk.exact_distribution(grid)
    with pm.Model() as total:
        pm.Potential("tie", pt.sin(pm.Bernoulli("x", 0.5, shape=100).sum()))
    with pytest.raises(ValueError, match=r"'tie' ties together 100 sites, with about 10\^30"):
        pmk.exact_distribution(total)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, r"continuous \['p'\]"),
        ({"p_logodds__": 0.0}, "not a free variable"),
        ({"p": [0.1, 0.2]}, r"shape \(2,\)"),
        ({"p": np.nan}, "cannot be"),
        ({"p": "high"}, "cannot be"),
        ({"p": 1.5}, "the given values"),
        ({"p": 0.5, "x": 1}, "no unobserved discrete"),
    ],
)
def test_bad_given_values_are_named(given, message):
    with pm.Model() as model:
        pm.Bernoulli("x", pm.Beta("p", 1, 1))
    with pytest.raises(ValueError, match=message):
        pmk.exact_distribution(model, given=given)


@pytest.mark.parametrize("bounds", [{"m": (0, 9)}, {"n": 9}, {"n": (9, 0)}])
def test_bad_bounds_are_named(bounds):
    with pm.Model() as model:
        pm.Poisson("n", 4.0)
    with pytest.raises(ValueError, match="bounds"):
        pmk.exact_distribution(model, bounds=bounds)


def test_undefined_density_is_an_error():
    with pm.Model() as model:
        pm.Potential("root", pt.sqrt(pm.DiscreteUniform("x", -1, 1)))
    with pytest.raises(ValueError, match="'root' is NaN"):
        pmk.exact_distribution(model)
