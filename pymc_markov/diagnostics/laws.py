"""The categorical series that are tested: single sites, pairs of sites and the joint state."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from pymc_markov.kernels.family import Ints

KINDS = ("marginal", "pair", "joint")


class Laws:
    """Number the states of some groups of sites consecutively, as *cells*.

    Each group is one *law*. The single sites come first, so law ``i`` is site ``i``. A law's cells
    are its sites' joint states in C order.
    """

    def __init__(self, site_sizes: Ints, pairs: Ints | None = None, joint: bool = False) -> None:
        self.site_sizes = site_sizes
        self.n_sites = site_sizes.size
        sites = np.arange(self.n_sites)
        self.pairs = np.empty((0, 2), np.int64) if pairs is None else pairs
        self.has_joint = joint
        self._groups = [sites[:, None], self.pairs, *[sites[None]] * joint]
        self.sizes = np.concatenate([site_sizes[group].prod(axis=1) for group in self._groups])
        self.kinds = np.repeat(range(len(self._groups)), [len(group) for group in self._groups])
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.law_of_cell = np.repeat(np.arange(self.sizes.size), self.sizes)
        self.n_cells = self.law_of_cell.size
        self.n_site_cells = int(site_sizes.sum())

    @property
    def is_mirror(self) -> NDArray[np.bool_]:
        """Whether each cell is the first of a law's two, and so says what the second does."""
        is_mirror = np.zeros(self.n_cells, bool)
        is_mirror[self.starts[self.sizes == 2]] = True
        return is_mirror

    def count(self, codes: NDArray[np.integer]) -> Ints:
        """Return how many of the draws, of shape ``(draws, sites)``, fall in each cell."""
        return np.bincount(np.hstack([*self._cells(codes)]).ravel(), minlength=self.n_cells)

    def total(self, by_cell: NDArray) -> NDArray:
        """Sum the last axis over each law's cells."""
        return np.add.reduceat(by_cell, self.starts, axis=-1)

    def largest(self, by_cell: NDArray) -> NDArray:
        """Take the maximum of the last axis over each law's cells."""
        return np.maximum.reduceat(by_cell, self.starts, axis=-1)

    def over_members(self, combine: np.ufunc, by_law: NDArray) -> NDArray:
        """Combine, for each law, the values of the single sites that it is made of."""
        return np.concatenate([combine.reduce(by_law[group], axis=1) for group in self._groups])

    def locate(self, cell: int) -> tuple[Ints, Ints]:
        """Return a cell's sites and the index of the state of each."""
        law = self.law_of_cell[cell]
        kind = self.kinds[law]
        sites = self._groups[kind][law - np.searchsorted(self.kinds, kind)]
        return sites, (cell - self.starts[law]) // self._strides(sites) % self.site_sizes[sites]

    def _strides(self, sites: Ints) -> Ints:
        return self.site_sizes[sites].prod() // self.site_sizes[sites].cumprod()

    def _cells(self, codes: NDArray[np.integer]) -> Iterator[Ints]:
        yield codes + self.starts[: self.n_sites]
        first, second = self.pairs.T
        starts = self.starts[self.n_sites : self.n_sites + first.size]
        yield codes[:, first] * self.site_sizes[second] + codes[:, second] + starts
        if self.has_joint:
            yield (codes @ self._strides(np.arange(self.n_sites)) + self.starts[-1])[:, None]
