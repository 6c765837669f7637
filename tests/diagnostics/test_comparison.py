"""Every draw is seeded. A correct sampler would fail one "agrees" here for 1% of seeds."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose

import pymc_markov as pmk
from tests.diagnostics import samplers

LAW = np.array([0.1, 0.2, 0.7])
WEATHER = pmk.MarkovChain([[0.8, 0.2, 0], [0.1, 0.6, 0.3], [0.4, 0, 0.6]], ["晴", "rain", "fog"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def draws(rng):
    return samplers.sticky(LAW, 0.8, (4, 1000, 1), rng)[..., 0]


def test_table_matches_closed_forms(rng):
    draws = samplers.sticky(LAW, 0.8, (4, 50_000, 1), rng)[..., 0]
    result = pmk.compare_to_exact(draws, LAW)
    table, ess = result.table, draws.size / 9
    assert_allclose(table["exact"], LAW)
    assert_allclose(table["estimate"], np.bincount(draws.ravel()) / draws.size)
    assert_allclose(table["ess"], ess, rtol=0.1)
    assert_allclose(table["mcse"], np.sqrt(LAW * (1 - LAW) / ess), rtol=0.1)
    assert_allclose(table["r_hat"], 1, atol=1e-3)
    assert_allclose(result.total_variation, np.abs(table["estimate"] - LAW).sum() / 2)
    noise = np.sqrt(2 / np.pi * LAW * (1 - LAW) / ess).sum() / 2
    assert_allclose(result.noise_total_variation, noise, rtol=0.3)


def test_constant_draws_are_judged_by_the_exact_variance():
    zeros = np.zeros((4, 1000), int)
    assert pmk.compare_to_exact(zeros, [0.99999, 0.00001]).verdict == "agrees"
    stuck = pmk.compare_to_exact(zeros, [0.4, 0.6])
    assert stuck.verdict == "disagrees"
    assert "No chain ever changes x" in repr(stuck)
    assert (stuck.table["mcse"] > 0).all()


def test_chains_stuck_in_the_right_proportions_do_not_pass():
    draws = np.repeat([[0], [0], [1], [1]], 1000, axis=1)
    assert pmk.compare_to_exact(draws, [0.5, 0.5]).verdict == "inconclusive"


def test_one_impossible_draw_fails_outright(draws):
    draws[2, 500] = 3
    result = pmk.compare_to_exact(draws, [*LAW, 0])
    assert (result.verdict, result.p_value) == ("disagrees", 0)
    assert "impossible" in repr(result)


def test_missing_hastings_term_is_caught():
    proposal = np.array([[0, 0.8, 0.2], [0.2, 0, 0.8], [0.8, 0.2, 0]])
    moves = proposal * np.minimum(1, LAW / LAW[:, None])
    broken = pmk.MarkovChain(moves + np.diag(1 - moves.sum(axis=1)))
    result = pmk.compare_to_exact(broken.simulate(1000, chains=4, random_seed=0), LAW)
    assert result.verdict == "disagrees"
    assert "Hastings" in repr(result)
    right = pmk.metropolize(LAW, proposal).simulate(1000, chains=4, random_seed=0)
    assert pmk.compare_to_exact(right, LAW).verdict == "agrees"


def test_relabelling_changes_no_figure(rng):
    law = samplers.target(6, "skewed")
    draws, order = samplers.gaussian(law, 0.7, (4, 500, 3), rng), rng.permutation(6)
    names = np.array(list("qwerty"))
    first = pmk.compare_to_exact(draws, law)
    second = pmk.compare_to_exact(names[draws], dict(zip(names[order], law[order], strict=True)))
    for figure in ("p_value", "total_variation", "noise_total_variation", "detectable_error"):
        assert_allclose(getattr(first, figure), getattr(second, figure), rtol=1e-9)
    reordered = first.table.to_numpy().reshape(3, 6, -1)[:, order]
    assert_allclose(reordered.reshape(18, -1), second.table, rtol=1e-9)


@pytest.mark.parametrize(
    "hold",
    [
        lambda x: x.tolist(),
        lambda x: x.astype(float),
        lambda x: x.astype(np.uint8),
        lambda x: {"z": x},
        lambda x: xr.DataArray(x.T, dims=["draw", "chain"]),
        lambda x: xr.DataTree.from_dict({"posterior": xr.Dataset({"z": (("chain", "draw"), x)})}),
    ],
)
def test_any_container_gives_the_same_result(draws, hold):
    expected = pmk.compare_to_exact(draws, LAW).p_value
    assert pmk.compare_to_exact(hold(draws), LAW).p_value == expected


def test_result_converts_to_pandas_and_xarray(rng):
    draws = xr.DataArray(
        rng.choice(3, (2, 100, 2), p=LAW),
        {"city": ["Oslo", "東京"]},
        ["chain", "draw", "city"],
        "z",
    )
    result = pmk.compare_to_exact(draws, LAW)
    estimate = (draws.sel(city="東京") == 2).mean()
    assert_allclose(result.to_pandas().loc[("z[東京]", 2), "estimate"], estimate)
    assert_allclose(result.to_xarray()["z"]["estimate"].sel(city="東京", state=2), estimate)
    assert result.to_xarray().attrs["verdict"] == result.verdict


def test_transitions_are_tested_on_request():
    path = WEATHER.simulate(1000, chains=4, random_seed=0)
    assert pmk.compare_to_exact(path, WEATHER, transitions=True).verdict == "agrees"
    lazy = WEATHER.lazy(0.3).simulate(1000, chains=4, random_seed=0)
    assert pmk.compare_to_exact(lazy, WEATHER).verdict == "agrees"
    result = pmk.compare_to_exact(lazy, WEATHER, transitions=True)
    assert result.verdict == "disagrees"
    assert "moves between them do not" in repr(result)
    assert pmk.compare_to_exact(path[:, ::-1], WEATHER, transitions=True).p_value == 0


@pytest.mark.parametrize("n_draws", [999, 1000, 1001])
def test_periodic_chain_agrees_with_itself(n_draws):
    cycle = pmk.MarkovChain(np.roll(np.eye(3), 1, axis=1))
    path = cycle.simulate(n_draws, 0, chains=4)
    assert pmk.compare_to_exact(path, cycle, transitions=True).verdict == "agrees"


def test_each_run_of_a_reducible_chain_is_held_to_its_own_class():
    P = np.array([[0.5, 0.5, 0, 0], [0.2, 0.8, 0, 0], [0, 0, 0.1, 0.9], [0, 0, 0.6, 0.4]])
    chain = pmk.MarkovChain(P)
    paths = np.stack([chain.simulate(1000, start, random_seed=start) for start in (0, 1, 0, 3)])
    assert pmk.compare_to_exact(paths, chain, transitions=True).verdict == "agrees"
    paths[3] = 5 - paths[3]
    assert pmk.compare_to_exact(paths, chain).verdict == "disagrees"


def test_chain_over_tuples_is_matched_site_by_site():
    chain = pmk.MarkovChain(WEATHER.P, [(0, 0), (0, 1), (1, 1)])
    path = np.array(chain.simulate(1000, chains=2, random_seed=0).tolist())
    draws = {"a": path[..., 0], "b": path[..., 1]}
    assert pmk.compare_to_exact(draws, chain, transitions=True).verdict == "agrees"


def test_assertion_fails_unless_the_draws_agree(draws):
    assert pmk.assert_matches_exact(draws, LAW).verdict == "agrees"
    with pytest.raises(AssertionError, match="disagree"):
        pmk.assert_matches_exact(draws, LAW[::-1])
    with pytest.raises(AssertionError, match="inconclusive"):
        pmk.assert_matches_exact(draws[:, :3], LAW)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    arrays(int, st.tuples(st.integers(1, 3), st.integers(1, 9)), elements=st.integers(0, 2)),
    st.sampled_from([LAW, [1, 0, 0], [1e-300, 0.5, 0.5]]),
)
@pytest.mark.filterwarnings("error")
def test_few_draws_give_a_valid_answer(draws, law):
    result = pmk.compare_to_exact(draws, law)
    assert 0 <= result.p_value <= 1
    assert "nan" not in repr(result)
    assert result.table[["exact", "estimate", "mcse", "z"]].notna().all(axis=None)
    assert result.verdict != "agrees" or max(law) == 1


@pytest.mark.parametrize(
    ("draws", "exact", "message"),
    [
        ([[0, 1, 5]], LAW, "include 5, not among the states"),
        ([["a", "b"]], pd.Series({"a": 0.5, "c": 0.5}), "include 'b'"),
        ([[0.5, 1.2]], LAW, "'x' is continuous"),
        ([[0, np.nan]], LAW, "NaN, first at draw 1 of chain 0"),
        (np.empty((4, 0)), LAW, "holds no draws"),
        (xr.DataTree.from_dict({"posterior": xr.Dataset()}), LAW, "'posterior' holds no draws"),
        (xr.DataTree.from_dict({"prior": xr.Dataset()}), LAW, "no group 'posterior'"),
        ([[0, 1], [0]], LAW, "differ in length"),
        ({"a": [[0]], "b": [[1]]}, LAW, r"\['a', 'b'\].*var_names"),
        ([[0, 1]], [0.5, 0.6], "sum to 1.1"),
        ([[0, 1]], [1.5, -0.5], "-0.5"),
        ([[0, 1]], "uniform", "not str"),
        ([[0, 1]], np.eye(2), r"shape \(2, 2\)"),
    ],
)
def test_bad_input_is_named(draws, exact, message):
    with pytest.raises(ValueError, match=message):
        pmk.compare_to_exact(draws, exact)
