"""Estimates from counts and sequences, and the likelihood-ratio tests."""

from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse, special, stats

import pymc_markov as pmk
from pymc_markov import MarkovChain
from tests.chains.reference import assert_close

GEYSER = Path(__file__).parents[2] / "examples" / "data" / "geyser.csv"


def g_statistic(table):
    return stats.chi2_contingency(table, correction=False, lambda_="log-likelihood").statistic


@pytest.mark.filterwarnings("ignore:No move out of")
@pytest.mark.parametrize("size", [4, 1500])
def test_no_move_spans_a_gap_or_two_sequences(size):
    rng = np.random.default_rng(size)
    rows = [list(rng.choice([None, 0, 1, 2, size - 1], length)) for length in (50, 0, 1, 80)]
    expected = np.zeros((size, size))
    for pair, count in Counter(pair for row in rows for pair in pairwise(row)).items():
        if None not in pair:
            expected[pair] = count
    assert np.array_equal(pmk.count_transitions(rows, range(size)), expected)
    chain = MarkovChain.from_sequences(rows, range(size))
    assert sparse.issparse(chain.P) == (size > 1000)
    assert_close(chain.to_frame().loc[0], expected[0] / expected[0].sum())


def test_a_state_never_left_becomes_absorbing():
    with pytest.warns(UserWarning, match="No move out of 2 "):
        chain = MarkovChain.from_sequences([0, 1, 0, 2])
    assert_close(chain.P, [[0, 0.5, 0.5], [1, 0, 0], [0, 0, 1]])
    with pytest.raises(ValueError, match="no two observations in a row"):
        MarkovChain.from_sequences([0, None, 1])


def test_reversible_estimate_maximises_the_likelihood():
    counts = np.array([[5, 9, 1, 0], [2, 0, 7, 1], [8, 1, 3, 4], [0, 6, 0, 2]])
    upper = np.nonzero(np.triu(counts + counts.T))

    def from_log_flows(values):
        flows = np.zeros((4, 4))
        flows[upper] = flows.T[upper] = np.exp(values)
        return flows / flows.sum(axis=1, keepdims=True)

    best = optimize.minimize(
        lambda values: -special.xlogy(counts, from_log_flows(values)).sum(), np.zeros(8), tol=1e-9
    )
    chain = MarkovChain.from_counts(counts, reversible=True)
    assert chain.is_reversible
    assert_close(chain.P, from_log_flows(best.x), rtol=1e-5)


@pytest.mark.parametrize(
    "counts",
    [
        [[1, 1e9, 0], [1, 5, 1e-3], [0, 1e12, 1]],
        [[0, 3, 1], [2, 0, 0], [0, 0, 4]],
        [[1e12, 1e12, 0, 0], [3e12, 0, 1, 0], [0, 2, 0, 7e12], [0, 0, 1e12, 5]],
    ],
)
def test_reversibility_does_not_constrain_a_tree(counts):
    free = MarkovChain.from_counts(counts)
    assert_close(MarkovChain.from_counts(counts, reversible=True).P, free.P, rtol=1e-9)


def test_geyser_needs_second_order():
    is_long = pd.read_csv(GEYSER)["duration"] >= 3
    first, second = pmk.order_test(is_long, 0), pmk.order_test(is_long, 1)
    assert_close(first[:2], [g_statistic([[0, 104], [105, 89]]), 1])
    # A short eruption is always followed by a long one, which leaves nothing to test there.
    assert_close(second[:2], [g_statistic([[69, 35], [35, 54]]), 1])
    assert_close(second.p_value, stats.chi2.sf(second.statistic, 1))


def test_homogeneity_adds_one_table_per_origin():
    paths = MarkovChain([[0.7, 0.3], [0.4, 0.6]]).simulate(201, chains=4, random_seed=0)
    for options, parts in [
        ({}, paths),
        ({"groups": "xyxy"}, [paths[::2], paths[1::2]]),
        ({"periods": 2}, [paths[:, :101], paths[:, 100:]]),
    ]:
        counts = np.array([pmk.count_transitions(part) for part in parts])
        expected = [g_statistic(counts[:, 0]) + g_statistic(counts[:, 1]), 2 * (len(parts) - 1)]
        assert_close(pmk.homogeneity_test(paths, **options)[:2], expected, rtol=1e-9)


def test_p_values_are_uniform_under_the_null_and_small_otherwise():
    """The two uniformity checks together raise a false alarm about 2 times in 10,000."""
    chain = MarkovChain([[0.5, 0.5, 0], [0.2, 0.3, 0.5], [0.4, 0.3, 0.3]])
    paths = chain.simulate(1000, chains=150, random_seed=1)
    for test in (pmk.order_test, pmk.homogeneity_test):
        assert stats.kstest([test(path).p_value for path in paths], "uniform").pvalue > 1e-4
    assert pmk.order_test(paths[0], order=0).p_value < 1e-10
    assert pmk.homogeneity_test([paths[0], chain.lazy().simulate(1000, random_seed=2)])[2] < 1e-10


def test_too_little_data_is_pointed_out():
    with pytest.warns(UserWarning, match="too few"):
        pmk.order_test(np.random.default_rng(0).integers(4, size=40))
    with pytest.raises(ValueError, match="needs 3 observations in a row"):
        pmk.order_test([0, 1, None, 1, 0])
    with pytest.raises(ValueError, match="each of the 2 sequences"):
        pmk.homogeneity_test([[0, 1], [1, 0]], groups=[1])


@pytest.mark.parametrize("link", [1e-9, 1e-15])
def test_reversible_estimate_of_weakly_linked_blocks(link):
    """A circulation keeps the total of each row and each pair, and so the estimate."""
    rng = np.random.default_rng(0)
    blocks = np.arange(30) % 3
    flows = rng.uniform(1, 2, (30, 30)) * np.where(blocks[:, None] == blocks, 1, link)
    flows += flows.T
    balanced = flows * rng.lognormal(size=(30, 1))
    turn = np.roll(np.eye(30), 3, axis=1) * balanced[blocks[:, None] == blocks].min() / 2
    chain = MarkovChain.from_counts(balanced + turn - turn.T, reversible=True)
    assert_close(chain.P, flows / flows.sum(axis=1, keepdims=True), rtol=1e-10)


def test_groups_are_matched_to_sequences_by_id():
    paths = MarkovChain([[0.7, 0.3], [0.4, 0.6]]).simulate(50, chains=3, random_seed=0)
    expected = pmk.homogeneity_test(paths, groups=["x", "x", "y"])
    sites = {"c": "y", "a": "x", "b": "x"}
    long = pd.DataFrame(paths, list("abc")).stack().rename_axis(["who", "day"]).reset_index()
    long = long.assign(site=long["who"].map(sites)).sample(frac=1, random_state=0)
    columns = {"id": "who", "time": "day", "state": 0}
    for found in (
        pmk.homogeneity_test(dict(zip("abc", paths, strict=True)), groups=sites),
        pmk.homogeneity_test(pd.DataFrame(paths, list("abc")), groups=pd.Series(sites)),
        pmk.homogeneity_test(long, groups=sites, **columns),
        pmk.homogeneity_test(long, groups="site", **columns),
    ):
        assert_close(found, expected)
    with pytest.raises(ValueError, match="groups is keyed by 'c', 'a', 'b'"):
        pmk.homogeneity_test(paths, groups=sites)
    with pytest.raises(ValueError, match="Column 'day' changes within who 'a'"):
        pmk.homogeneity_test(long, groups="day", **columns)
