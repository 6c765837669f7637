"""Models unlike the tuned workloads. Each takes a ``size``, by default a realistic one."""

from collections.abc import Callable

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_markov as pmk
from benchmarks.workloads import Workload


def many_scalars(size=300, seed=0):
    """A Bayesian network with one named variable per node, each with a noisy reading."""
    rng = np.random.default_rng(seed)
    with pm.Model() as model:
        signal = pm.Gamma("signal", 8, 4)
        nodes, truth = [pm.Bernoulli("x0", 0.5)], [rng.integers(2)]
        for i in range(1, size):
            a, b = rng.integers(max(0, i - 4), i, 2)
            chances = rng.uniform(0.1, 0.9, (2, 2))
            nodes.append(pm.Bernoulli(f"x{i}", pt.as_tensor(chances)[nodes[a], nodes[b]]))
            truth.append(int(rng.random() < chances[truth[a], truth[b]]))
        x = pt.stack(nodes)
        pm.Normal("y", signal * x, observed=rng.normal(2.0 * np.array(truth)))
        pm.Deterministic("n_active", x.sum())
    return Workload(model, "x0", ["signal", "n_active"], {}, {})


def many_categories(size=1000, seed=0, categories=200):
    """Assign noisy readings to the rungs of a ladder, whose spacing and tilt are unknown."""
    rng = np.random.default_rng(seed)
    rungs = np.linspace(-1, 1, categories)
    weights = np.exp(0.8 * rungs)
    y = rng.normal(3 * rng.choice(rungs, size, p=weights / weights.sum()), 0.5)
    with pm.Model() as model:
        z = pm.Categorical("z", logit_p=pm.Normal("tilt") * rungs, shape=size)
        pm.Normal(
            "y",
            pm.Gamma("reach", np.float64(9), np.float64(3)) * pt.as_tensor(rungs)[z],
            0.5,
            observed=y,
        )
    return Workload(model, "z", ["tilt", "reach"], {}, {})


def irregular_graph(size=1000, seed=0):
    """Three noisy labels that neighbours tend to share, on a random graph of mean degree 6."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=size)
    pairs = rng.integers(size, size=(8 * size, 2))
    alike = labels[pairs[:, 0]] == labels[pairs[:, 1]]
    chosen = (pairs[:, 0] != pairs[:, 1]) & (rng.random(len(pairs)) < np.where(alike, 0.7, 0.2))
    one, other = pairs[chosen].T
    with pm.Model() as model:
        z = pm.Categorical("z", np.full(3, 1 / 3), shape=size)
        agreement = pt.eq(z[one], z[other])
        pm.Potential("smoothness", 0.4 * agreement.sum())
        pm.Normal("y", pm.Gamma("gap", 8, 4) * (z - 1), observed=rng.normal(2.0 * (labels - 1)))
        pm.Deterministic("agreement", agreement.mean())
    return Workload(model, "z", ["gap", "agreement"], {}, {})


def hierarchical_hmm(size=20, seed=0, steps=100):
    """Each subject switches between two regimes at its own rates, and has its own baseline."""
    rng = np.random.default_rng(seed)
    rates = 1 / (1 + np.exp(-rng.normal(-2, 0.5, (size, 1))))
    regimes = (rng.random((size, steps)) < rates).cumsum(axis=1) % 2
    y = rng.normal(rng.normal(0, 0.3, (size, 1)) + 2 * regimes)
    with pm.Model() as model:
        odds = pm.Normal("centre", -2, 1) + pm.HalfNormal("spread", 0.5) * pm.Normal(
            "own", shape=size
        )
        rate = pm.math.sigmoid(odds)[:, None, None]
        P = pt.where(np.eye(2, dtype=bool), 1 - rate, rate)
        z = pmk.DiscreteMarkovChain("z", P=P, init_dist=[0.5, 0.5], shape=y.shape)
        baseline = pm.Normal("baseline", 0, 0.3, shape=(size, 1))
        pm.Normal("y", baseline + pm.Gamma("gap", 8, 4) * z, observed=y)
    return Workload(model, "z", ["centre", "spread", "gap"], {}, {})


def latent_class(size=1000, seed=0, items=10, classes=3):
    """Yes-or-no answers from a few classes of respondent."""
    rng = np.random.default_rng(seed)
    profiles = 0.25 + 0.5 * (np.arange(items) % classes == np.arange(classes)[:, None])
    y = rng.random((size, items)) < profiles[rng.integers(classes, size=size)]
    with pm.Model() as model:
        z = pm.Categorical("z", pm.Dirichlet("w", np.full(classes, 4.0)), shape=size)
        chances = pm.Beta("chances", 8 * profiles, 8 * (1 - profiles))
        pm.Bernoulli("y", chances[z], observed=y)
    return Workload(model, "z", ["w", "chances"], {}, {})


def topic_model(size=50, seed=0, length=80, words=60, topics=3):
    """Latent Dirichlet allocation, with some words known to lean to each topic."""
    rng = np.random.default_rng(seed)
    leaning = 1.0 + 7 * (np.arange(words) % topics == np.arange(topics)[:, None])
    usage = np.array([rng.dirichlet(row) for row in leaning])
    laws = rng.dirichlet(np.ones(topics), size) @ usage
    y = np.concatenate([rng.choice(words, length, p=law) for law in laws])
    with pm.Model() as model:
        shares = pm.Dirichlet("shares", np.ones((size, topics)))
        z = pm.Categorical("z", shares[np.repeat(np.arange(size), length)])
        pm.Categorical("y", pm.Dirichlet("usage", leaning)[z], observed=y)
    return Workload(model, "z", ["shares", "usage"], {}, {})


def block_model(size=100, seed=0, blocks=3):
    """Communities in an undirected network."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(blocks, size=size)
    one, other = np.triu_indices(size, 1)
    y = rng.random(one.size) < np.where(labels[one] == labels[other], 0.25, 0.08)
    with pm.Model() as model:
        z = pm.Categorical("z", np.full(blocks, 1 / blocks), shape=size)
        within, between = pm.Beta("within", 3, 7), pm.Beta("between", 1, 9)
        pm.Bernoulli("y", pt.switch(pt.eq(z[one], z[other]), within, between), observed=y)
    return Workload(model, "z", ["within", "between"], {"z": labels}, {})


def occupancy(size=500, seed=0, visits=4):
    """Presence and imperfect detection, each with a covariate."""
    rng = np.random.default_rng(seed)
    cover, wind = rng.normal(size=size), rng.normal(size=(size, visits))
    present = rng.logistic(size=size) < 0.3 + cover
    y = present[:, None] & (rng.logistic(size=wind.shape) < -0.5 - 0.7 * wind)
    with pm.Model() as model:
        a, b = pm.Normal("a", shape=2), pm.Normal("b", shape=2)
        z = pm.Bernoulli("z", logit_p=a[0] + a[1] * cover)
        pm.Bernoulli("y", z[:, None] * pm.math.sigmoid(b[0] + b[1] * wind), observed=y)
    return Workload(model, "z", ["a", "b"], {"z": np.ones(size, int)}, {})


def panel(size=10_000, seed=0, steps=50, states=3):
    """Ragged sequences of observed states, a fifth of them missing."""
    rng = np.random.default_rng(seed)
    jumps = rng.integers(1, states, (size, steps)) * (rng.random((size, steps)) < 0.2)
    paths = (rng.integers(states, size=(size, 1)) + jumps.cumsum(axis=1)) % states
    ended = np.arange(steps) >= rng.integers(2, steps, (size, 1), endpoint=True)
    observed = np.ma.masked_where(ended | (rng.random(paths.shape) < 0.2), paths)
    with pm.Model() as model:
        P = pm.Dirichlet("P", np.ones((states, states)))
        pmk.DiscreteMarkovChain("x", P=P, init_dist=np.full(states, 1 / states), observed=observed)
    return Workload(model, "x_unobserved", ["P"], {}, {})


MODELS: dict[str, Callable[..., Workload]] = {
    model.__name__: model
    for model in (
        many_scalars,
        many_categories,
        irregular_graph,
        hierarchical_hmm,
        latent_class,
        topic_model,
        block_model,
        occupancy,
        panel,
    )
}
