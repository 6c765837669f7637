"""Time the log density and gradient of a summed-out hidden Markov model, beside dynamax.

    python -m benchmarks.hmm_gradient [--steps 10000] [--states 4 50]

Ours is the function that NUTS calls, so it also covers the priors and the transforms.
"""

import argparse
import time
import timeit

import jax
import numpy as np
from dynamax.hidden_markov_model import hmm_filter
from pymc.initial_point import make_initial_point_fn

import pymc_markov as pmk
from benchmarks.workloads import hmm

jax.config.update("jax_enable_x64", True)


def ours(workload):
    model = pmk.marginalize(workload.model)
    point = model.initial_point()
    function = model.logp_dlogp_function(ravel_inputs=True, initial_point=point)
    function.set_extra_values({})
    position = np.concatenate([point[value.name].ravel() for value in model.value_vars])
    prior = model.compile_logp(model.free_RVs, mode="FAST_COMPILE")(point)
    return lambda: function(position)[0] - prior


def theirs(workload):
    @jax.jit
    @jax.value_and_grad
    def log_likelihood(at, y):
        first = jax.numpy.full(len(at["P"]), 1 / len(at["P"]))
        densities = jax.scipy.stats.norm.logpdf(y[:, None], at["mu"], at["tau"] ** -0.5)
        return hmm_filter(first, at["P"], densities).marginal_loglik

    point = make_initial_point_fn(model=workload.model, return_transformed=False)(0)
    arguments = jax.device_put(({k: point[k] for k in ("P", "mu", "tau")}, workload.data["y"]))
    return lambda: jax.block_until_ready(log_likelihood(*arguments))[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--states", type=int, nargs="+", default=[4, 50])
    options = parser.parse_args()
    for states in options.states:
        workload, medians = hmm(options.steps, states=states), []
        for name, build in ("pmk.marginalize", ours), ("dynamax", theirs):
            function = build(workload)
            value = float(function())
            times = timeit.repeat(function, number=1, repeat=51, timer=time.process_time)
            medians.append(1e3 * np.median(times))
            print(f"{states} states, {name}: {medians[-1]:.2f} ms, log likelihood {value:.6f}")
        print(f"{states} states, ratio: {medians[1] / medians[0]:.1f}", flush=True)
