"""Compare pmk.sample with pm.sample and with a tuned NumPyro, in effective draws per second.

    python -m benchmarks.sample [WORKLOAD ...] [--peers pymc numpyro] [--size N] [--seed S]

Each sampler runs one chain, in a new process with empty compile caches. Times are CPU seconds.
"""

import argparse
import logging
import multiprocessing
import os
import resource
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import arviz as az
import numpy as np
import pandas as pd

WORKLOAD_NAMES = ["mixture", "hmm", "ising", "spike_slab", "changepoint", "nmixture", "cjs"]
_FEW = 10
_MOST_MONITORED = 40
clock = time.process_time


def _workload(options):
    from benchmarks.unusual_models import MODELS
    from benchmarks.workloads import WORKLOADS

    size = {} if options.size is None else {"size": options.size}
    return (WORKLOADS | MODELS)[options.name](seed=options.seed, **size)


def _arguments(workload, options):
    return {
        "model": workload.model,
        "initvals": workload.start,
        "var_names": workload.monitored,
        "random_seed": options.seed,
        "chains": 1,
        "cores": 1,
        "quiet": True,
        "compute_convergence_checks": False,
    }


def run_markov(workload, options):
    """Time from outside: sampling is what a long call takes beyond a very short one."""
    import pymc_markov as pmk

    def timed(draws, tune=1000):
        began = clock()
        idata = pmk.sample(draws, tune=tune, **_arguments(workload, options))
        return idata.posterior, clock() - began

    set_up, short = timed(1, tune=1)[1], timed(_FEW)[1]
    draws = 2000
    while (result := timed(draws + _FEW))[1] - short < options.seconds / 2:
        draws *= 4
    posterior, seconds = result
    return {name: x.values[0, _FEW:] for name, x in posterior.items()}, set_up, seconds - short


def run_pymc(workload, options):
    """Run PyMC's default steps, which for our chain is BlockGibbs. Slow ones are tuned less."""
    import pymc as pm

    def timed(tune, seconds):
        times = []

        def stop_in_time(trace, draw):
            times.append(clock())
            if len(times) > tune + 4 and times[-1] - times[tune] > seconds:
                raise KeyboardInterrupt

        began = clock()
        arguments = _arguments(workload, options) | {"nuts_sampler": "pymc"}
        idata = pm.sample(50_000, tune=tune, callback=stop_in_time, **arguments)
        return idata.posterior, times[0] - began, np.array(times[tune:])

    _, set_up, times = timed(0, 0.3)
    tune = int(np.clip(3 * options.seconds / np.diff(times).mean(), 20, 1000))
    posterior, _, times = timed(tune, options.seconds)
    return {name: x.values[0, 1:] for name, x in posterior.items()}, set_up, times[-1] - times[0]


def run_numpyro(workload, options):
    from benchmarks.numpyro_models import sample_for

    return sample_for(options.seconds, options.name, workload, options.seed, clock)


SAMPLERS = {"markov": run_markov, "pymc": run_pymc, "numpyro": run_numpyro}


def measure(sampler, options):
    warnings.simplefilter("ignore")
    logging.disable()
    workload = _workload(options)
    draws, set_up, seconds = SAMPLERS[sampler](workload, options)
    series = {
        (name, index): column[None].astype(float)
        for name in workload.monitored
        if name in draws
        for index, column in enumerate(draws[name].reshape(len(draws[name]), -1).T)
        if index < _MOST_MONITORED
    }
    # ArviZ scores a constant series as perfectly mixed; here it counts as one draw.
    ess = min(float(az.ess(x)) if np.ptp(x) else 1.0 for x in series.values())
    moments = pd.DataFrame({key: [x.mean(), float(az.mcse(x))] for key, x in series.items()})
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"set-up s": set_up, "ESS": ess, "ESS/s": ess / seconds, "peak MB": megabytes}, moments


def in_new_process(sampler, options):
    with tempfile.TemporaryDirectory() as folder:
        if not options.warm:
            os.environ.update(PYTENSOR_FLAGS=f"base_compiledir={folder}", NUMBA_CACHE_DIR=folder)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(measure, sampler, options).result()


def compare(options):
    ours, our_moments = in_new_process("markov", options)
    rows = {"pmk.sample": ours}
    for peer in options.peers:
        row, moments = in_new_process(peer, options)
        errors = np.hypot(moments.iloc[1], our_moments.iloc[1])
        row["ratio"] = ours["ESS/s"] / row["ESS/s"]
        row["max z"] = ((moments.iloc[0] - our_moments.iloc[0]).abs() / errors).max()
        rows[peer] = row
    return pd.DataFrame(rows).T.rename_axis(options.name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=WORKLOAD_NAMES, help="also unusual_models.py")
    parser.add_argument("--peers", nargs="*", default=["numpyro", "pymc"])
    parser.add_argument("--size", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=10, help="of sampling, after tuning")
    parser.add_argument("--warm", action="store_true", help="use the usual compile caches")
    options = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    for name in options.names:
        options.name = name
        print(compare(options).round(1).to_string(), flush=True)
