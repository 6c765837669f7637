"""Run PyMC's own steps on small models that they get wrong, and print the verdicts.

    python -m benchmarks.known_failures

The last case runs only where pymc-extras is installed.
"""

import logging
from importlib.util import find_spec

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_markov as pmk
from tests.networks import asia


def proportional_proposal():
    with pm.Model() as model:
        x = pm.Categorical("x", [0.1, 0.2, 0.7])
        return model, {"step": pm.CategoricalGibbsMetropolis([x], proposal="proportional")}


def three_fair_coins():
    with pm.Model() as model:
        x = pm.Categorical("x", [0.5, 0.5], shape=3)
        return model, {"step": pm.CategoricalGibbsMetropolis([x])}


def fixed_sum():
    with pm.Model() as model:
        x = pm.Bernoulli("x", 0.5, shape=4)
        pm.Potential("total", pt.switch(pt.eq(x.sum(), 2), 0, -np.inf))
    return model, {"initvals": {"x": np.array([1, 1, 0, 0])}}


def two_modes():
    with pm.Model() as model:
        pm.Potential("alike", 0.1 * (2 * pm.Bernoulli("x", 0.5, shape=12) - 1).sum() ** 2)
    return model, {}


def asia_network():
    return asia(xray=1, dysp=1), {}


def fair_markov_chain():
    from pymc_extras.distributions import DiscreteMarkovChain

    with pm.Model() as model:
        start = pm.Categorical.dist([0.5, 0.5])
        DiscreteMarkovChain("x", P=np.full((2, 2), 0.5), init_dist=start, shape=(4,))
    return model, {}


def main():
    logging.getLogger("pymc").setLevel(logging.ERROR)
    cases = [proportional_proposal, three_fair_coins, fixed_sum, two_modes, asia_network]
    for case in cases + [fair_markov_chain] * bool(find_spec("pymc_extras")):
        model, options = case()
        idata = pm.sample(
            1000,
            tune=200,
            chains=4,
            cores=1,
            random_seed=1,
            progressbar=False,
            model=model,
            **options,
        )
        print(f"\n{case.__name__}\n{pmk.compare_to_exact(idata, model)}", flush=True)


if __name__ == "__main__":
    main()
