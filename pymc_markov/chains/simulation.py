"""Simulation by Walker's alias method: one uniform and one table look-up per step."""

import numba
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from pymc_markov.chains.arrays import Floats, Ints, index_arrays

# One record per possible move, so that a step touches one cache line.
_SLOT = np.dtype([("threshold", np.float64), ("ends", np.int32, 2)], align=True)


class AliasTable:
    """Each row of a transition matrix as equally likely slots, each holding two destinations."""

    def __init__(self, graph: sparse.csr_array) -> None:
        self.indptr, indices = index_arrays(graph)
        self.slots = np.empty(graph.nnz, dtype=_SLOT)
        _fill_slots(self.indptr, indices, graph.data, self.slots)

    def simulate(self, start: Floats, chains: int, length: int, rng: np.random.Generator) -> Ints:
        """Return ``(chains, length)`` positions, the first of each row drawn from ``start``."""
        uniforms = rng.random((chains, length))
        # Each state overwrites the uniform that chose it, which halves the memory.
        paths = uniforms.view(np.int64)
        cumulative = np.cumsum(start)
        paths[:, :1] = np.searchsorted(cumulative / cumulative[-1], uniforms[:, :1], side="right")
        if length > 1:
            _walk(self.indptr, self.slots, uniforms, paths)
        return paths


@numba.njit(cache=True)
def _fill_slots(
    indptr: Ints, indices: NDArray[np.int32], entries: Floats, slots: NDArray[np.void]
) -> None:
    # Underfull slots stack up from the front of `pending`, overfull ones from its back.
    pending = np.empty(indptr.size, dtype=np.int64)
    for state in range(indptr.size - 1):
        width = indptr[state + 1] - indptr[state]
        n_under, first_over = 0, width
        for entry in range(indptr[state], indptr[state + 1]):
            slots[entry]["threshold"] = entries[entry] * width
            slots[entry]["ends"][0] = slots[entry]["ends"][1] = indices[entry]
            is_under = entries[entry] * width < 1
            pending[n_under] = pending[first_over - 1] = entry
            n_under += is_under
            first_over -= 1 - is_under
        while n_under > 0 and first_over < width:
            under, over = slots[pending[n_under - 1]], slots[pending[first_over]]
            under["ends"][1] = over["ends"][0]
            over["threshold"] -= 1 - under["threshold"]
            if over["threshold"] < 1:
                pending[n_under - 1] = pending[first_over]
                first_over += 1
            else:
                n_under -= 1


@numba.njit(cache=True)
def _walk(indptr: Ints, slots: NDArray[np.void], uniforms: Floats, paths: Ints) -> None:
    for chain in range(paths.shape[0]):
        state = np.uint64(paths[chain, 0])
        for step in range(1, paths.shape[1]):
            first = indptr[state]
            # A uniform is at most 1 - 2**-53, so the product rounds to less than the width.
            scaled = uniforms[chain, step] * (indptr[state + np.uint64(1)] - first)
            offset = int(scaled)
            slot = slots[np.uint64(first + offset)]
            state = np.uint64(slot["ends"][np.uint64(scaled - offset >= slot["threshold"])])
            paths[chain, step] = state
