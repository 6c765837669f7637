import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from pymc_markov.kernels.elimination import Elimination
from pymc_markov.kernels.family import Family
from tests.kernels.elimination.graphs import GRAPHS, Listing, grid, random_factors

TABLES = {
    "mild": {},
    "shared": {"columns": 1},
    "few distinct": {"columns": 2, "zeros": 0.1},
    "zeros": {"zeros": 0.25},
    "sharp": {"scale": 40, "zeros": 0.2},
    "beyond underflow": {"scale": 900, "zeros": 0.2},
}


def assert_matches_listing(sizes, families, tables):
    plan, listing = Elimination(sizes, families), Listing(sizes, families, tables)
    log_normalizer, gradient = plan.gradient(tables)
    assert_allclose([log_normalizer, plan.log_normalizer(tables)], listing.log_normalizer, 0, 1e-10)
    if log_normalizer == -np.inf:
        assert not any(part.any() for part in gradient)
        for method in plan.marginals, plan.most_probable:
            with pytest.raises(ValueError, match="No joint state is feasible"):
                method(tables)
        return
    for ours, expected in zip(gradient, listing.gradient(), strict=True):
        assert_allclose(ours, expected, atol=1e-10)
    assert_allclose(plan.marginals(tables), listing.marginals(), atol=1e-10)
    assert_allclose(listing.logp[listing.index(plan.most_probable(tables))], listing.logp.max())
    draws = plan.sample(tables, np.random.default_rng(0), 20)
    assert (listing.law[listing.index(draws)] > 1e-12).all()


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("name", GRAPHS)
def test_answers_equal_those_from_listing_every_state(name, kind):
    sizes, scopes = GRAPHS[name]
    for seed in range(5):
        rng = np.random.default_rng(seed)
        assert_matches_listing(sizes, *random_factors(sizes, scopes, rng, **TABLES[kind]))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.data())
def test_random_graphs_equal_listing(data):
    sizes = data.draw(st.lists(st.integers(1, 3), min_size=1, max_size=7))
    scope = st.lists(st.integers(0, len(sizes) - 1), min_size=1, max_size=3, unique=True)
    scopes, kind = data.draw(st.lists(scope, max_size=9)), data.draw(st.sampled_from(list(TABLES)))
    rng = np.random.default_rng(data.draw(st.integers(0, 1000)))
    assert_matches_listing(sizes, *random_factors(sizes, [scopes], rng, **TABLES[kind]))


def fit_p_value(draws, listing):
    """Pearson's test, with the rare states pooled."""
    counts = np.bincount(listing.index(draws), minlength=len(listing.law))
    expected = len(draws) * listing.law
    rare = expected <= np.sort(expected)[np.searchsorted(np.sort(expected).cumsum(), 20)]
    rare |= expected < 20
    pooled = [np.r_[values[~rare], values[rare].sum()] for values in (counts, expected)]
    return stats.chisquare(*pooled).pvalue


@pytest.mark.parametrize("name", [name for name in GRAPHS if name != "no factors"])
@pytest.mark.parametrize("underflow", [False, True])
def test_draws_follow_the_joint_law(name, underflow):
    """False alarms: 1e-6 per case. Draws from slightly different tables must fail."""
    sizes, scopes = GRAPHS[name]
    rng = np.random.default_rng(1)
    families, tables = random_factors(sizes, scopes, rng, scale=0.7)
    if underflow:
        tables[-1][:: families[-1].shape[-1], 0] = -500
    plan, listing = Elimination(sizes, families), Listing(sizes, families, tables)
    assert fit_p_value(plan.sample(tables, rng, 50_000), listing) > 1e-6
    assert fit_p_value(plan.sample([0.8 * t for t in tables], rng, 50_000), listing) < 1e-6


@pytest.mark.parametrize("name", ["independent", "ragged chains", "network"])
def test_each_draw_can_have_its_own_tables(name):
    sizes, scopes = GRAPHS[name]
    families, tables = random_factors(sizes, scopes, np.random.default_rng(0))
    plan = pickle.loads(pickle.dumps(Elimination(sizes, families)))
    firsts = np.random.default_rng(1).normal(size=(30, *tables[0].shape))
    rng = np.random.default_rng(2)
    one_by_one = [plan.sample([first, *tables[1:]], rng)[0] for first in firsts]
    together = plan.sample([firsts, *tables[1:]], np.random.default_rng(2), 30)
    assert_array_equal(together, one_by_one)


@pytest.mark.parametrize("name", ["independent", "chain", "network"])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_an_undefined_entry_is_never_passed_over(name, bad):
    sizes, scopes = GRAPHS[name]
    families, tables = random_factors(sizes, scopes, np.random.default_rng(0))
    tables[0][1, 0] = bad
    plan = Elimination(sizes, families)
    assert not np.isfinite(plan.log_normalizer(tables))
    with pytest.raises(ValueError, match="NaN"):
        plan.sample(tables, np.random.default_rng(0))


def test_equal_components_are_computed_once():
    sizes, scopes = GRAPHS["twin stars"]
    families, _ = random_factors(sizes, scopes, np.random.default_rng(0), columns=1)
    [part] = Elimination(sizes, families).merged_parts
    assert sorted(part.sites) == [0, 1, 2, 3]


def test_a_wide_grid_is_refused_with_its_size():
    families = [Family(edges, (2, 2), np.zeros(len(edges), int), 1) for edges in grid(200, 200)]
    with pytest.raises(ValueError, match=r"tables of more than \S+e\+\d+ entries.* 40000 of them"):
        Elimination(np.full(40_000, 2), families)


def test_tables_of_the_wrong_shape_are_refused():
    families, tables = random_factors(*GRAPHS["chain"], np.random.default_rng(0))
    with pytest.raises(ValueError, match="must have shapes"):
        Elimination([3] * 5, families).log_normalizer([table.T for table in tables])
