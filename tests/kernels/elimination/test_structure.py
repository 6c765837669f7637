import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pymc_markov.kernels.elimination import Elimination, cheap_blocks, component_costs
from pymc_markov.kernels.elimination.chains import CHAINS
from pymc_markov.kernels.elimination.independent import INDEPENDENT
from tests.kernels.elimination.graphs import GRAPHS, grid, random_factors, windows


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("independent", INDEPENDENT),
        ("chain", CHAINS),
        ("scrambled chain", CHAINS),
        ("ragged chains", CHAINS),
        ("second order", CHAINS),
        ("third order by pairs", CHAINS),
    ],
)
def test_tuned_kernels_are_found_from_the_structure(name, method):
    sizes, scopes = GRAPHS[name]
    families, _ = random_factors(sizes, scopes, np.random.default_rng(0))
    assert {part.method for part in Elimination(sizes, families).merged_parts} == {method}


def test_a_tree_costs_one_table_per_edge():
    n = 30_000
    edges = np.column_stack([np.arange(1, n), np.random.default_rng(0).integers(np.arange(1, n))])
    assert_array_equal(component_costs(np.full(n, 3), [edges])[1], [9 * (n - 1) + 3])


@pytest.mark.parametrize("shape", [(8, 300), (300, 8), (14, 14)])
def test_a_grid_costs_about_what_its_shorter_side_demands(shape):
    [cost] = component_costs(np.full(np.prod(shape), 2), grid(*shape))[1]
    assert cost <= np.prod(shape) * 2 ** (min(shape) + 2)  # a diagonal front is one site wider


def test_only_the_hopeless_components_cost_infinity():
    wide, pair, unbounded = np.arange(40_000, 40_100)[None], [40_100, 40_101], [40_102, 40_103]
    sizes = np.r_[np.full(40_103, 2), 0]
    labels, costs = component_costs(sizes, [*grid(200, 200), wide, np.array([pair, unbounded])])
    assert_array_equal(np.bincount(labels), [40_000, 100, 2, 2])
    assert_array_equal(costs, [np.inf, np.inf, 8, np.inf])


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("time_first", [False, True])
def test_a_factorial_model_is_cut_into_its_chains(time_first, order):
    chains = np.arange(600).reshape(100, 6).T if time_first else np.arange(600).reshape(6, 100)
    transitions = np.array([scope for chain in chains for scope in windows(chain, order + 1)])
    blocks = cheap_blocks(np.full(600, 3), [chains.T, transitions], 30)
    assert sorted(block.tolist() for block in blocks) == chains.tolist()


@pytest.mark.parametrize("scopes", [grid(40, 40), [np.concatenate(grid(40, 40))]])
def test_a_grid_is_cut_into_a_few_cheap_blocks(scopes):
    sizes = np.full(1603, 2)
    whole, *blocks = cheap_blocks(sizes, [*scopes, np.array([[1600, 1602]])], 16)
    assert_array_equal(whole, [1600, 1601, 1602])
    assert_array_equal(np.sort(np.concatenate(blocks)), np.arange(1600))
    assert len(blocks) <= 3
    edges = np.concatenate(scopes)
    for block in blocks:
        induced = np.searchsorted(block, edges[np.isin(edges, block).all(axis=1)])
        assert component_costs(sizes[block], [induced])[1].sum() <= 16 * block.size
