"""Small factor graphs of every kind, and the answers that listing all their states gives."""

import itertools
import math

import numpy as np
from scipy.special import logsumexp

from pymc_markov.kernels.family import Family


def random_factors(sizes, scope_lists, rng, *, scale=1.0, zeros=0.0, columns=None):
    """Return families and tables. ``columns`` is how many distinct factors a family has."""
    families, tables = [], []
    for scopes in scope_lists:
        by_shape = {}
        for scope in scopes:
            by_shape.setdefault(tuple(sizes[site] for site in scope), []).append(scope)
        for shape, group in by_shape.items():
            chosen = rng.integers(columns, size=len(group)) if columns else np.arange(len(group))
            families.append(Family(np.array(group), shape, chosen, columns or len(group)))
            table = scale * rng.normal(size=(math.prod(shape), families[-1].n_columns))
            tables.append(np.where(rng.random(table.shape) < zeros, -np.inf, table))
    return families, tables


def windows(sites, width):
    return [tuple(sites[i : i + width]) for i in range(len(sites) - width + 1)]


def grid(rows, columns):
    index = np.arange(rows * columns).reshape(rows, columns)
    down = np.column_stack([index[:-1].ravel(), index[1:].ravel()])
    return [down, np.column_stack([index[:, :-1].ravel(), index[:, 1:].ravel()])]


def with_unary(sizes, *scope_lists):
    return sizes, [windows(range(len(sizes)), 1), *scope_lists]


GRAPHS = {
    "independent": with_unary([3, 2, 3, 1, 3], [(0,), (0,), (4,)]),
    "no factors": ([2, 3], []),
    "chain": with_unary([3] * 5, windows(range(5), 2)),
    "chain without evidence": ([3] * 4, [windows(range(4), 2)]),
    "scrambled chain": with_unary([2] * 6, windows([3, 0, 5, 1, 4, 2], 2), [(5, 0)]),
    "ragged chains": with_unary([2] * 10, [(0, 1), (2, 3), (4, 5), (5, 6), (6, 7), (9, 8)]),
    "second order": with_unary([3] * 6, windows(range(6), 3), [(0, 1)]),
    "third order by pairs": with_unary(
        [2] * 8, [(i, j) for i in range(8) for j in range(i) if i - j <= 3]
    ),
    "uneven chain": with_unary([2, 4, 1, 3, 2], windows(range(5), 2)),
    "twin stars": with_unary([2] * 8, [(0, 1), (0, 2), (0, 3), (4, 5), (4, 6), (4, 7)]),
    "grid": with_unary([2] * 9, *grid(3, 3)),
    "network": with_unary([2, 3, 2, 2, 4, 2, 3], [(0, 1, 2), (2, 4, 3), (5, 1, 3), (4, 0)]),
}


class Listing:
    """The law of a factor graph, by listing every state."""

    def __init__(self, sizes, families, tables):
        self.sizes = sizes
        self.states = np.array(list(itertools.product(*map(range, sizes))))
        self.cells = [
            (np.ravel_multi_index(self.states[:, one.scopes].T, one.shape).T, one.columns)
            for one in families
        ]
        self.tables = tables
        self.logp = np.zeros(len(self.states))
        for table, cells in zip(tables, self.cells, strict=True):
            self.logp += table[cells].sum(axis=1)
        self.log_normalizer = logsumexp(self.logp)

    @property
    def law(self):
        return np.exp(self.logp - self.log_normalizer)

    def index(self, states):
        return np.ravel_multi_index(states.T, self.sizes)

    def gradient(self):
        gradients = [np.zeros_like(table) for table in self.tables]
        for gradient, cells in zip(gradients, self.cells, strict=True):
            np.add.at(gradient, cells, self.law[:, None])
        return gradients

    def marginals(self):
        return np.array([np.bincount(one, self.law, max(self.sizes)) for one in self.states.T])
