"""The textbook facts about finite chains, on the textbook examples."""

import math
from itertools import product
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import pymc_markov as pmk
from pymc_markov import MarkovChain
from tests.chains.reference import assert_close

DATA = Path(__file__).parents[2] / "examples" / "data"
WEATHER = MarkovChain(
    [[0.6, 0.3, 0.1], [0.1, 0.4, 0.5], [0.7, 0.2, 0.1]], ["sunny", "cloudy", "rainy"]
)


def test_weather_after_n_steps():
    assert_close(WEATHER.distribution(0, "sunny"), [1, 0, 0])
    assert_close(WEATHER.distribution(1, "sunny"), [0.6, 0.3, 0.1])
    assert_close(WEATHER.distribution(2, "sunny"), [0.46, 0.32, 0.22])
    assert list(WEATHER.distribution(2, "sunny").index) == ["sunny", "cloudy", "rainy"]
    for start, n in product(["cloudy", "rainy", [0.2, 0.3, 0.5]], [100, 1e12, 10**30]):
        assert_close(WEATHER.distribution(n, start), np.array([44, 29, 21]) / 94)


@pytest.mark.parametrize("n", [-1, 1.5, np.nan, np.inf, "3"])
def test_steps_must_be_a_count(n):
    with pytest.raises(ValueError, match="n must be a whole number of at least 0"):
        WEATHER.distribution(n, "sunny")


def test_rows_and_columns_give_one_chain():
    rows = np.array([[0, 1, 0, 0], [0, 0, 1 / 2, 1 / 2], [1 / 3, 2 / 3, 0, 0], [0, 0, 1, 0]])
    for chain in (MarkovChain(rows), MarkovChain(rows.T, orientation="columns")):
        assert np.array_equal(chain.P, rows)
        assert_close(chain.stationary(), np.array([2, 6, 6, 3]) / 17)


def test_returns_to_a_transient_state_are_geometric():
    chain = MarkovChain(
        {"a": {"b": 0.6, "end": 0.4}, "b": {"a": 0.5, "end": 0.5}, "end": {"end": 1}}
    )
    assert (chain.transient_states, chain.recurrent_states) == (["a", "b"], ["end"])
    assert_close(chain.return_probabilities(), [0.3, 0.3, 1])
    assert_close(chain.expected_visits("a"), [1 / 0.7, 0.6 / 0.7])
    assert_close(chain.return_times(), [np.inf, np.inf, 1])


def test_disjoint_cycles_are_recurrent_but_reducible():
    chain = MarkovChain(np.eye(5)[[1, 0, 3, 4, 2]])
    assert not chain.is_irreducible
    assert chain.transient_states == []
    assert chain.recurrent_classes == [[0, 1], [2, 3, 4]]
    assert chain.periods.tolist() == [2, 2, 3, 3, 3]
    assert chain.period == 6


def test_one_self_loop_makes_a_ring_aperiodic():
    ring = pmk.ring_chain(5)
    assert ring.periods.tolist() == [5] * 5
    assert ring.cyclic_classes == [[0], [1], [2], [3], [4]]
    assert MarkovChain.from_counts(ring.P + np.diag([0, 0, 1, 0, 0])).periods.tolist() == [1] * 5


def test_ring_has_a_unique_law_but_no_limit():
    ring = pmk.ring_chain(5)
    assert_close(ring.stationary(), [0.2] * 5)
    assert_close(ring.limit([0.2] * 5), [0.2] * 5)
    assert_close(ring.limit(0, average=True), [0.2] * 5)
    assert_close(ring.distribution(10**12 + 2, 0), [0, 0, 1, 0, 0])
    assert ring.spectral_gap == 0
    for ask in (lambda: ring.limit(0), ring.mixing_time):
        with pytest.raises(ValueError, match="period 5"):
            ask()


def test_gamblers_ruin_has_a_law_for_each_end():
    chain, fortunes = pmk.gamblers_ruin_chain(10, p=0.4), np.arange(11)
    wins = (1.5**fortunes - 1) / (1.5**10 - 1)
    assert_close(chain.stationary_distributions(), np.eye(11)[[0, 10]])
    assert_close(chain.absorption_probabilities()[10], wins)
    assert_close(chain.limit(3)[[0, 10]], [1 - wins[3], wins[3]])
    assert_close(chain.absorption_times(), (fortunes - 10 * wins) / 0.2)
    with pytest.raises(ValueError, match="2 recurrent classes, those of 0, 10"):
        chain.stationary()


def test_detailed_balance_proves_neither_uniqueness_nor_convergence():
    frozen, flip = MarkovChain(np.eye(2)), pmk.ring_chain(2)
    assert frozen.is_reversible_for([0.3, 0.7])
    assert len(frozen.stationary_distributions()) == 2
    assert flip.is_reversible_for([1, 1])
    assert not flip.is_reversible_for([1, 2])
    assert not flip.converges


def test_doubly_stochastic_need_not_be_reversible():
    chain = MarkovChain([[0.1, 0.7, 0.2], [0.2, 0.1, 0.7], [0.7, 0.2, 0.1]])
    assert chain.is_doubly_stochastic
    assert not WEATHER.is_doubly_stochastic
    assert not chain.is_reversible
    assert_close(chain.stationary(), [1 / 3] * 3)
    assert_close(chain.reversed().P, chain.P.T)


def test_walks_on_graphs():
    graph = nx.Graph([("a", "b", {"weight": 7}), ("a", "c", {"weight": 3})])
    chain = MarkovChain.from_graph(graph)
    assert_close(chain.to_frame().loc["a"], [0, 0.7, 0.3])
    assert_close(chain.stationary(), [0.5, 0.35, 0.15])
    assert_close(MarkovChain.from_graph(graph, weight=None).P[0], [0, 0.5, 0.5])
    with pytest.warns(UserWarning, match="No move out of 2"):
        directed = MarkovChain.from_graph(nx.DiGraph([(0, 1), (0, 2), (1, 0)]))
    assert_close(directed.P, [[0, 0.5, 0.5], [1, 0, 0], [0, 0, 1]])
    assert_close(MarkovChain.from_graph(nx.grid_2d_graph(40, 40)).stationary()[0, 0], 2 / 6240)


@pytest.mark.parametrize("particles", [10, 49, 1500])
def test_ehrenfest_is_binomial_with_period_two(particles):
    chain = pmk.ehrenfest_chain(particles)
    exact = [math.comb(particles, i) / 2**particles for i in range(particles + 1)]
    assert_close(chain.stationary(), exact, atol=1e-305)
    assert chain.period == 2
    assert chain.is_reversible


def test_hypercube_lumps_to_ehrenfest():
    cube = MarkovChain.from_graph(nx.hypercube_graph(4))
    assert_close(cube.lump(sum).P, pmk.ehrenfest_chain(4).P)
    with pytest.raises(ValueError, match="do not form a Markov chain"):
        cube.lump(max)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_metropolis_hastings_follows_its_definition(form):
    rng = np.random.default_rng(1)
    target = rng.gamma(1, size=6)
    proposal = MarkovChain.from_counts(rng.random((6, 6)) * (rng.random((6, 6)) < 0.8)).P
    expected = np.zeros((6, 6))
    for i, j in zip(*proposal.nonzero(), strict=True):
        accept = min(1, target[j] * proposal[j, i] / (target[i] * proposal[i, j]))
        expected[i, j] += proposal[i, j] * accept
        expected[i, i] += proposal[i, j] * (1 - accept)
    chain = pmk.metropolize(target, form(proposal))
    assert_close(chain.to_frame(), expected)
    assert_close(pmk.metropolize(np.log(target) - 5e3, proposal, log=True).P, expected, rtol=1e-10)
    assert chain.is_reversible_for(target)
    assert_close(chain.stationary(), target / target.sum())


def test_metropolis_leaves_states_of_weight_zero():
    chain = pmk.metropolize({"a": 0, "b": 0, "c": 1, "d": 3}, pmk.birth_death_chain(0.5, 0.5, 4))
    assert chain.stationary().to_dict() == {"a": 0, "b": 0, "c": 0.25, "d": 0.75}
    assert chain.is_reversible


def test_a_balanced_proposal_is_left_as_it_is():
    urns = pmk.ehrenfest_chain(30)
    assert pmk.metropolize(lambda i: math.comb(30, i), urns).period == 2


def test_full_conditionals_are_always_accepted_and_make_gibbs_scans():
    joint = np.array([[0.1, 0.2, 0.05], [0.3, 0.05, 0.3]])
    states = list(product(range(2), range(3)))
    draw_x = np.array(
        [[joint[u, v] / joint[:, y].sum() * (v == y) for u, v in states] for _, y in states]
    )
    draw_y = np.array(
        [[joint[u, v] / joint[x].sum() * (u == x) for u, v in states] for x, _ in states]
    )
    assert_close(pmk.metropolize(joint.__getitem__, draw_x, states).P, draw_x)
    systematic, random = MarkovChain(draw_x @ draw_y), MarkovChain((draw_x + draw_y) / 2)
    assert_close(systematic.stationary(), joint.ravel())
    assert_close(random.stationary(), joint.ravel())
    assert (systematic.is_reversible, random.is_reversible) == (False, True)


def test_first_passage_law_and_entropy_rate():
    chain = pmk.birth_death_chain([0.3, 0.3, 0.3], 0.0)
    steps = np.arange(1, 41)
    assert_close(chain.first_passage_distribution(40, 0, 3), stats.nbinom.pmf(steps - 3, 3, 0.3))
    returns = WEATHER.first_passage_distribution(400, "rainy", "rainy")
    assert_close(returns @ returns.index, 94 / 21)
    assert_close(WEATHER.entropy_rate(), stats.entropy(WEATHER.P, axis=1) @ [44, 29, 21] / 94)
    assert_close(pmk.birth_death_chain(1e-20, 1e-20, 2).entropy_rate(), 1e-20 * (1 + np.log(1e20)))


def test_karate_club():
    graph = nx.from_pandas_edgelist(pd.read_csv(DATA / "karate_edges.csv"))
    chain = MarkovChain.from_graph(graph)
    assert_close(chain.stationary(), [degree / 156 for _, degree in graph.degree])
    eigenvalues, times = np.sort(chain.eigenvalues()), chain.passage_times()
    assert_close(eigenvalues[[-2, 0]], [0.867728, -0.714611], atol=5e-7)
    assert_close(chain.spectral_gap, 1 - 0.867728, atol=5e-7)
    assert_close([times.loc[0, 33], chain.hitting_times(0)[33]], [18.988081, 20.605077], atol=5e-7)
    assert_close(chain.kemeny_constant(), nx.kemeny_constant(graph))


def test_alofi_rain():
    rain = pd.read_csv(DATA / "alofi_rain.csv", dtype={"rain": str})["rain"]
    counts, chain = pmk.count_transitions(rain), MarkovChain.from_sequences(rain)
    assert counts.to_numpy().tolist() == [[362, 126, 60], [136, 90, 68], [50, 79, 124]]
    assert_close(np.sum(counts.to_numpy() * np.log(chain.P)), -1040.4185, atol=5e-5)
    assert_close(chain.stationary(), [0.5008871, 0.2693656, 0.2297473], atol=5e-8)
    times = chain.passage_times()
    assert_close([times.loc["0", "6+"], times.loc["6+", "0"]], [7.152826, 3.573243], atol=5e-7)
