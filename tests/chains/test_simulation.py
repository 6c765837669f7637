import numpy as np
import pytest
from scipy import sparse, stats

import pymc_markov as pmk
from pymc_markov import MarkovChain
from pymc_markov.chains.simulation import AliasTable, _step, _uniform, _walk
from tests.chains.reference import assert_close

P = np.array([[0.5, 0.5, 0, 0], [0.1, 0.2, 0.3, 0.4], [0, 0, 0, 1], [0.97, 0.01, 0, 0.02]])


@pytest.mark.parametrize("concentration", [0.02, 1, 1e12])
def test_alias_slots_add_up_to_the_matrix(concentration):
    graph = sparse.csr_array(np.random.default_rng(0).dirichlet([concentration] * 30, 30))
    slots, widths = AliasTable(graph).slots, np.diff(graph.indptr)
    rows, own = np.repeat(np.arange(30), widths), np.minimum(slots["threshold"], 1)
    total = np.zeros((30, 30))
    np.add.at(total, (rows[:, None], slots["ends"]), np.column_stack([own, 1 - own]))
    assert_close(total / widths[:, None], graph.toarray(), atol=1e-15)


@pytest.mark.parametrize("uniform", [0.0, np.nextafter(1, 0)])
def test_extreme_uniforms_make_only_possible_moves(uniform):
    table = AliasTable(sparse.csr_array(P))
    assert all(P[state, _step(table.indptr, table.slots, state, uniform)] for state in range(4))


def test_uniforms_are_the_published_splitmix64_stream():
    outputs = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]
    assert [_uniform(np.uint64(0), n) for n in (1, 2, 3)] == [(x >> 11) / 2**53 for x in outputs]


@pytest.mark.parametrize("length", [4097, 4113, 9000])
@pytest.mark.parametrize(
    "matrix", [P, np.eye(3)[[1, 2, 0]], pmk.ehrenfest_chain(40).P, MarkovChain(P).lazy(0.999).P]
)
def test_segments_join_into_the_path_of_one_pass(matrix, length):
    table = AliasTable(sparse.csr_array(matrix))
    joined, plain = np.ones((2, 3, length), dtype=np.int64)
    _walk(table.indptr, table.slots, np.uint64(7), (length - 1) // 16, joined)
    _walk(table.indptr, table.slots, np.uint64(7), 0, plain)
    assert np.array_equal(joined, plain)


def p_value(paths, start, matrix):
    """Compare the frequencies of whole three-step paths with their probabilities."""
    expected = np.einsum("i,ij,jk->ijk", start, matrix, matrix).ravel() * len(paths)
    counts = np.bincount(paths @ [16, 4, 1], minlength=64)
    assert not counts[expected == 0].any()
    return stats.chisquare(counts[expected > 0], expected[expected > 0]).pvalue


def test_paths_follow_the_chain_and_not_a_nearby_one():
    """False alarms have probability 1e-6."""
    start, nearby = [0.3, 0.3, 0, 0.4], P.copy()
    nearby[0, :2] = 0.48, 0.52
    paths = MarkovChain(P).simulate(3, start, chains=200_000, random_seed=0)
    assert p_value(paths, start, P) > 1e-6
    assert p_value(paths, start, nearby) < 1e-6


def test_shapes_labels_and_seeds():
    chain = MarkovChain(sparse.csr_array(P), list("abcd"))
    assert [chain.simulate(n).shape for n in (0, 1, 5)] == [(0,), (1,), (5,)]
    assert chain.simulate(2, "c", chains=1).tolist() == [["c", "d"]]
    first, again, other = (chain.simulate(99, random_seed=seed).tolist() for seed in (1, 1, 2))
    assert first == again != other
    assert MarkovChain(pmk.ring_chain(2).P, range(1, 3)).simulate(3, 2).tolist() == [2, 1, 2]
