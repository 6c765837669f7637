"""Time the exact distribution, the diagnostics and the plots, on a small and a large input.

    python -m benchmarks.diagnostics [CASE ...]

Each case runs in a new process, so the first time includes loading compiled kernels and fonts.
The memory is that process's peak, with the imports and the input.
"""

import argparse
import io
import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor
from time import perf_counter

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import pymc_markov as pmk
from benchmarks.chains import grid_chain

CASES = {}
rng = np.random.default_rng(0)


def case(small, large, unit):
    """Register a function that builds an input of some size, and returns the task to time."""

    def register(function):
        CASES[function.__name__] = function, small, large, unit
        return function

    return register


def bits(n_sites):
    return rng.integers(2, size=(4, 1000, n_sites), dtype=np.int8)


def hidden_chain(length):
    with pm.Model() as model:
        P, start = 0.05 + 0.8 * np.eye(4), pm.Categorical.dist(np.full(4, 0.25))
        z = pmk.DiscreteMarkovChain("z", P=P, init_dist=start, shape=(length,))
        pm.Normal("y", z, pm.HalfNormal("sigma"), observed=rng.uniform(0, 3, length))
    return model


def hidden_chain_draws(length):
    model = hidden_chain(length)
    draws = pmk.exact_distribution(model, given={"sigma": 1}).sample(1000, chains=4)
    return model, draws.assign(sigma=(("chain", "draw"), np.ones((4, 1000))))


def grid(side):
    with pm.Model() as model:
        x = pm.Bernoulli("x", rng.random((side, side)))
        pm.Potential("bonds", pt.eq(x[1:], x[:-1]).sum() + pt.eq(x[:, 1:], x[:, :-1]).sum())
    return model


def rendered(function, *arguments):
    return lambda: function(*arguments).viz["figure"].item().savefig(io.BytesIO())


def walk(n_states):
    chain = pmk.MarkovChain(grid_chain(round(n_states**0.5)))
    return chain.simulate(10_000, chains=4), chain


@case(100, 100_000, "steps")
def exact_hidden_chain(n):
    model = hidden_chain(n)
    return lambda: pmk.exact_distribution(model, given={"sigma": 1}).marginal("z")


@case(8, 200, "scalar nodes")
def exact_network(n):
    with pm.Model() as model:
        nodes = [pm.Bernoulli(f"n{i}", 0.5) for i in range(2)]
        for i in range(2, n):
            parents = tuple(nodes[j] for j in rng.choice(range(max(i - 8, 0), i), 2, replace=False))
            nodes.append(pm.Bernoulli(f"n{i}", pt.as_tensor(rng.random((2, 2)))[parents]))
    return lambda: pmk.exact_distribution(model).marginal("n0")


@case(4, 16, "rows")
def exact_grid(n):
    model = grid(n)
    return lambda: pmk.exact_distribution(model).marginal("x")


@case(10, 10_000, "binary sites")
def compare_with_table(n):
    with pm.Model() as model:
        pm.Bernoulli("x", 0.5, shape=n)
    draws = bits(n).astype(np.int64)
    return lambda: pmk.compare_to_exact(draws, model).table


@case(50, 2000, "steps")
def compare_conditionals(n):
    model, draws = hidden_chain_draws(n)
    return lambda: pmk.compare_to_exact(draws, model)


@case(9, 10_000, "states")
def compare_transitions(n):
    draws, chain = walk(n)
    return lambda: pmk.compare_to_exact(draws, chain, transitions=True).table


@case(10, 10_000, "binary sites")
def summary_of_bits(n):
    draws = bits(n)
    return lambda: pmk.summary(draws)


@case(10, 1000, "counts")
def summary_of_counts(n):
    draws = rng.poisson(rng.uniform(1, 500, n), (4, 1000, n))
    return lambda: pmk.summary(draws)


@case(50, 2000, "steps")
def rao_blackwell_chain(n):
    model, draws = hidden_chain_draws(n)
    return lambda: pmk.state_probabilities(draws, model=model)


@case(4, 64, "rows")
def rao_blackwell_grid(n):
    model, draws = grid(n), bits(n * n).reshape(4, -1, n, n)
    return lambda: pmk.state_probabilities(draws, model=model)


@case(10, 10_000, "binary sites")
def report(n):
    draws = bits(n)
    return lambda: pmk.report(draws, exact=[0.5, 0.5])


@case(100, 10_000, "steps")
def plot_regimes(n):
    return rendered(pmk.plot_regimes, bits(n), None, rng.random(n))


def _register_plot(function, choose):
    def build(n):
        return rendered(function, *choose(*walk(n)))

    CASES[function.__name__] = build, 9, 1024, "states"


for _plot in (pmk.plot_comparison, pmk.plot_total_variation, pmk.plot_autocorrelation):
    _register_plot(_plot, lambda draws, chain: (draws, chain))
_register_plot(pmk.plot_trace, lambda draws, _: (draws,))
for _plot in (pmk.plot_transition_matrix, pmk.plot_state_diagram, pmk.plot_spectrum):
    _register_plot(_plot, lambda _, chain: (chain,))


def measure(name):
    build, small, large, unit = CASES[name]
    seconds = []
    for size in (small, small, large):
        task = build(size)
        began = perf_counter()
        task()
        seconds.append(f"{perf_counter() - began:.2f}")
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"| {name} | {small}; {large:,} {unit} | {' | '.join(seconds)} | {megabytes:.0f} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    print("| Case | Sizes | Small, first (s) | Small, again (s) | Large (s) | Peak (MB) |")
    print("|---" * 6 + "|")
    for name in parser.parse_args().cases:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            print(pool.submit(measure, name).result(), flush=True)


if __name__ == "__main__":
    main()
