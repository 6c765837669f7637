"""Time one sweep of each step beside PyMC's default step for the same variable.

    python -m benchmarks.steps            # the comparison
    python -m benchmarks.steps scaling    # time per site, set-up and memory, up to 1e6 sites
    python -m benchmarks.steps chain      # BlockGibbs beside pymc-extras, which must be installed

Continuous variables change before every call, as they do beside NUTS, so tables are recomputed.
"""

import resource
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from time import perf_counter

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt

import pymc_markov as pmk
from benchmarks import workloads
from benchmarks.workloads import Workload

STEPS = pmk.Gibbs, pmk.MetropolisHastings, pmk.BlockGibbs


def opaque(size=100):
    """Bits that drive a recurrence, which no dependence rule looks into."""
    with pm.Model() as model:
        level = pytensor.scan(
            lambda x, level, a: pt.tanh(a * level + x),
            sequences=pm.Bernoulli("x", 0.3, shape=size),
            outputs_info=pt.zeros(()),
            non_sequences=pm.Normal("a"),
            return_updates=False,
        )
        pm.Normal("y", level, observed=np.random.default_rng(0).normal(size=size))
    return Workload(model, "x", [], {}, {})


MODELS = {
    "mixture": workloads.mixture,
    "mixture, sigma[z]": partial(workloads.mixture, emission="indexed scale"),
    "mixture, MvNormal": partial(workloads.mixture, emission="bivariate"),
    "ising": workloads.ising,
    "spike_slab": workloads.spike_slab,
    "nmixture": workloads.nmixture,
    "opaque": opaque,
}


def default_step(latent, model):
    """Return the step that ``pm.sample`` would choose."""
    _, chosen = pm.sampling.mcmc.assign_step_methods(model)
    [method] = [method for method, values in chosen.items() if latent in [v.name for v in values]]
    return method([model[latent]], model=model)


def measure(make_step, workload, seconds=0.5):
    """Return the seconds until the first sweep is done, and the median seconds per sweep."""
    model = workload.model
    point = model.initial_point() | workload.start
    began = perf_counter()
    step = make_step(workload.latent, model=model)
    point, _ = step.step(point)
    set_up, times = perf_counter() - began, []
    while len(times) < 3 or sum(times) < seconds:
        point |= {v.name: np.asarray(point[v.name] + 1e-9) for v in model.continuous_value_vars}
        began = perf_counter()
        point, _ = step.step(point)
        times.append(perf_counter() - began)
    return set_up, np.median(times)


def comparison():
    for name, build in MODELS.items():
        workload = build()
        peer_set_up, peer = measure(default_step, workload)
        row = {"model": name, "PyMC ms": 1e3 * peer, "PyMC set-up s": peer_set_up}
        for step in STEPS:
            set_up, sweep = measure(step, workload)
            if step is pmk.Gibbs:
                row |= {"Gibbs ms": 1e3 * sweep, "Gibbs set-up s": set_up}
            row[f"{step.__name__} ratio"] = peer / sweep
        yield row


def _at_size(name, n_sites, step):
    workload = workloads.WORKLOADS[name](round(n_sites**0.5) if name == "ising" else n_sites)
    set_up, sweep = measure(step, workload, seconds=0.2)
    return {
        "model": name,
        "sites": n_sites,
        "step": step.__name__,
        "ns per site": 1e9 * sweep / n_sites,
        "set-up s": set_up,
        "peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
    }


def scaling():
    """Each row has a process of its own, so its set-up is that of a second process."""
    cases = {"mixture": pmk.Gibbs, "ising": pmk.Gibbs, "hmm": pmk.BlockGibbs}
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, step in cases.items():
            for n_sites in 10**4, 10**6:
                yield pool.submit(_at_size, name, n_sites, step).result()


def chain():
    from pymc_extras.distributions import DiscreteMarkovChain

    peer_set_up, peer = measure(default_step, workloads.hmm(chain=DiscreteMarkovChain))
    set_up, sweep = measure(default_step, workloads.hmm())
    yield {"step": "pymc-extras", "ms": 1e3 * peer, "set-up s": peer_set_up, "ratio": 1}
    yield {"step": "BlockGibbs", "ms": 1e3 * sweep, "set-up s": set_up, "ratio": peer / sweep}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rows = {"comparison": comparison, "scaling": scaling, "chain": chain}
    table = pd.DataFrame(rows[sys.argv[1] if sys.argv[1:] else "comparison"]())
    print(table.to_string(index=False, float_format="{:.3g}".format))
