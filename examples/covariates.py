"""Fit, decode and forecast a hidden chain whose moves depend on a covariate.

A simulated machine runs well or badly. Heat makes it likelier to go wrong and slower to recover,
and all that we see is each day's count of faulty parts.

    python examples/covariates.py
"""

import arviz as az
import numpy as np
import pymc as pm
from scipy.special import expit

import pymc_markov as pmk

BASE, EFFECT, RATE = np.array([-2.5, -1.5]), np.array([1.0, -1.0]), np.array([2.0, 7.0])


def simulate(days, rng):
    """Return each night's heat, each day's state and each day's faults."""
    heat = np.sin(np.arange(days - 1) / 10) + rng.normal(0, 0.5, days - 1)
    states = [0]
    for leave in expit(BASE + EFFECT * heat[:, None]):
        states.append(states[-1] ^ (rng.random() < leave[states[-1]]))
    return heat, np.array(states), rng.poisson(RATE[states])


def build(heat, faults):
    with pm.Model(coords={"day": range(len(faults)), "state": ["well", "badly"]}) as model:
        # A covariate in pm.Data can be given future values. Entry t leads from day t to day t + 1.
        heat = pm.Data("heat", heat)
        base = pm.Normal("base", -2, 1.5, dims="state")
        effect = pm.Normal("effect", 0, 1, dims="state")
        leave = base + effect * heat[:, None]
        running = pmk.DiscreteMarkovChain(
            "running",
            logit_P=leave[:, :, None] * (1 - np.eye(2)),  # staying put has logit 0
            time_varying_P=True,
            init_dist=[0.5, 0.5],
            dims="day",
        )
        rate = pm.Gamma("rate", 2, 0.5, dims="state")
        pm.Poisson("faults", rate[running], observed=faults, dims="day")
    return model


def main(days=1000, draws=1000):
    heat, states, faults = simulate(days, np.random.default_rng(0))
    with build(heat, faults):
        idata = pmk.sample(draws, chains=4, random_seed=0, quiet=True)
        idata = pmk.relabel(idata, "running", by="rate")
        print(az.summary(idata, var_names=["base", "effect", "rate"], round_to=2))

        right = float((pmk.decode(idata, "running")["viterbi"] == states).mean())
        print(f"The best path is right on {right:.0%} of days.")

        expected = {}
        for week, value in {"cool": -1.5, "hot": 1.5}.items():
            future = pmk.forecast(idata, "running", 7, data={"heat": [value] * 7}, random_seed=0)
            expected[week] = float(future["faults"].sum("day").mean())
            print(f"A {week} week would bring {expected[week]:.0f} faults.")
    return idata, right, expected


if __name__ == "__main__":
    main()
