"""Small chains described path by path, with none of the package's code."""

import itertools
from dataclasses import dataclass

import numpy as np

P2 = np.array([[0.9, 0.1], [0.2, 0.8]])


def evaluate(x, inputs=None):
    return x.eval(inputs, mode="FAST_COMPILE")


def all_paths(k, length):
    return np.array(list(itertools.product(range(k), repeat=length)))


@dataclass
class Chains:
    """Random tables for chains of order `n_lags`, for two sequences if `batched`."""

    batched: bool
    n_lags: int
    time_varying: bool
    staggered: bool = False
    k: int = 2
    length: int = 4
    seed: int = 0

    def __post_init__(self):
        rng = np.random.default_rng(self.seed)
        self.batch = (2,) * self.batched
        self.shape = (*self.batch, self.length)
        times = (self.length - self.n_lags,) * self.time_varying
        self.P = rng.dirichlet(np.ones(self.k), (*self.batch, *times, *(self.k,) * self.n_lags))
        self.init = rng.dirichlet(np.ones(self.k), self.batch)
        self.start = (np.array([0, 1]) if self.batched else np.array(1)) * self.staggered
        self.paths = all_paths(self.k, self.length)

    @property
    def arguments(self):
        return {
            "P": self.P,
            "init_dist": self.init,
            "n_lags": self.n_lags,
            "time_varying_P": self.time_varying,
            "start": self.start if self.staggered else None,
        }

    def probability(self, path, sequence=()):
        start = self.start[sequence]
        if any(path[:start]):
            return 0.0
        probability = np.prod(self.init[sequence][path[start : start + self.n_lags]])
        for t in range(start + self.n_lags, len(path)):
            table = self.P[sequence][t - self.n_lags] if self.time_varying else self.P[sequence]
            probability *= table[tuple(path[t - self.n_lags : t + 1])]
        return probability

    def law(self):
        """Return the probabilities of all paths, of shape `(*batch, paths)`."""
        rows = [[self.probability(x, at) for x in self.paths] for at in np.ndindex(self.batch)]
        return np.reshape(rows, (*self.batch, -1))


FORMS = list(itertools.product([False, True], [1, 2], [False, True]))
