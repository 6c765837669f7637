"""Expected visits between returns to a root state, from which a stationary law follows."""

import numba
import numpy as np

from pymc_markov.kernels.family import Floats


@numba.njit(cache=True)
def visits_before_root(moves: Floats) -> tuple[Floats, Floats]:
    """Pick a recurrent root for each of ``(n, k, k)`` matrices and count visits before reaching it.

    Returns the roots as ``(n, k)`` indicators and, for each pair of states, the expected visits to
    the second from the first. Diagonals are never read and nothing is subtracted, so rare moves
    keep their relative accuracy. The visits are NaN where a chain has several recurrent classes.
    """
    n, k, _ = moves.shape
    roots, visits = np.ones((n, k)), np.zeros((n, k, k))
    for chain in range(n):
        move, visit, kept = moves[chain].copy(), visits[chain], roots[chain]
        for state in range(k):
            move[state, state], visit[state, state] = 0.0, 1.0
        for _ in range(k - 1):
            # Removing the state that is left most readily keeps a recurrent one for the end.
            pivot, leaving = 0, 0.0
            for state in range(k):
                rate = move[state].sum()
                if kept[state] and rate > leaving:
                    pivot, leaving = state, rate
            if leaving == 0:
                visit[:] = np.nan
                break
            kept[pivot] = 0.0
            for target in range(k):
                move[pivot, target] /= leaving
                visit[pivot, target] /= leaving
            for state in range(k):
                through, move[state, pivot] = move[state, pivot], 0.0
                for target in range(k if through else 0):
                    move[state, target] += through * move[pivot, target]
                    visit[state, target] += through * visit[pivot, target]
                move[state, state] = 0.0
        visit[kept.argmax()] *= 0.0
    return roots, visits
