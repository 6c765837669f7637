"""Find equal things among many: the steps of a chain, or whole components."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from pymc_markov.kernels.elimination.part import Factors
from pymc_markov.kernels.family import Floats, Ints

type Hashes = NDArray[np.uint64]


def fingerprints(n_owners: int, groups: Iterable[tuple[Ints, Sequence[Ints]]]) -> Hashes:
    """Hash what each owner holds to 128 bits, whatever the order in which it is listed.

    A group gives the owner of each of its items, and the items' integer fields.
    """
    totals = np.zeros((2, n_owners), np.uint64)
    for index, (owners, fields) in enumerate(groups):
        for lane, total in enumerate(totals):
            hashes = _scramble(np.full(1, 2 * index + lane, np.uint64))
            for field in fields:
                hashes = _scramble(hashes ^ field.astype(np.uint64))
            np.add.at(total, owners, hashes)
    return totals


def _scramble(bits: Hashes) -> Hashes:
    """Apply the output function of the SplitMix64 generator."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(multiplier)
    return bits


def distinct(hashes: Hashes) -> tuple[Ints, Ints]:
    """Return the first owner of each fingerprint, in rising order, and each owner's kind."""
    order = np.lexsort(hashes)
    is_new = np.r_[True, (np.diff(hashes[:, order]) != 0).any(axis=0)]
    first_equal = np.empty_like(order)
    first_equal[order] = order[is_new][is_new.cumsum() - 1]
    is_first = first_equal == np.arange(order.size)
    return np.flatnonzero(is_first), (is_first.cumsum() - 1)[first_equal]


def multiplicities(sizes: Ints, factors: Sequence[Factors], labels: Ints, ranks: Ints) -> Floats:
    """Return a weight per site: how many equal components its own stands for, or 0 for a copy.

    Components are equal if they read the same columns at the same ``ranks`` within them.
    """
    contents = [
        (labels[group.scopes[:, 0]], [group.columns, *ranks[group.scopes.T]]) for group in factors
    ]
    hashes = fingerprints(int(labels.max()) + 1, [(labels, [sizes, ranks]), *contents])
    first, kinds = distinct(hashes)
    weights = np.zeros(kinds.size)
    weights[first] = np.bincount(kinds)
    return weights[labels]
