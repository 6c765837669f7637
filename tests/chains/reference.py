"""Textbook linear algebra on exact fractions, and chains whose answers are known."""

from fractions import Fraction

import numpy as np
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse


def assert_close(actual, expected, rtol=1e-11, atol=0.0):
    """Each entry agrees to a relative error; zeros and infinities agree exactly."""
    assert_allclose(np.array(actual, float), np.array(expected, float), rtol=rtol, atol=atol)


def solve(matrix, right):
    table = np.column_stack([matrix, right]) + Fraction(0)
    size = len(table)
    for k in range(size):
        pivot = next(i for i in range(k, size) if table[i, k])
        table[[k, pivot]] = table[[pivot, k]]
        table[k] /= table[k, k]
        for i in set(range(size)) - {k}:
            table[i] -= table[i, k] * table[k]
    return table[:, size:].reshape(np.shape(right))


def identity(size):
    return np.eye(size, dtype=int).astype(object)


def reachable(P):
    return np.linalg.matrix_power((P > 0) | np.eye(len(P), dtype=bool), len(P))


def closed_classes(P):
    reach = reachable(P)
    closed = {tuple(np.flatnonzero(row)) for i, row in enumerate(reach) if reach[row, i].all()}
    return sorted(map(list, closed))


def class_law(P, members):
    system = (identity(len(members)) - P[np.ix_(members, members)]).T
    system[-1] = 1
    law = np.zeros(len(P), dtype=object)
    law[members] = solve(system, identity(len(members))[-1])
    return law


def total_while_in(P, inside, rewards):
    return solve(identity(inside.sum()) - P[np.ix_(inside, inside)], rewards[inside])


def hitting_probabilities(P, targets, avoid=()):
    stopped = P.copy()
    stopped[list(avoid)] = 0
    result = identity(len(P))[targets].sum(axis=0)
    inside = reachable(stopped)[:, targets].any(axis=1) & (result == 0)
    result[inside] = total_while_in(P, inside, P @ result)
    return result


def hitting_times(P, targets):
    inside = hitting_probabilities(P, targets) == 1
    inside[targets] = False
    times = np.full(len(P), np.inf, dtype=object)
    times[targets], times[inside] = 0, total_while_in(P, inside, np.ones(len(P), dtype=object))
    return times


def asymptotic_covariance(P, law, functions):
    centered = functions - law @ functions
    solution = solve(identity(len(P)) - P + law, centered)
    cross = (law[:, None] * centered).T @ (solution - centered / 2)
    return cross + cross.T


def from_weights(weights):
    weights = np.array(weights, dtype=object) + Fraction(0)
    return weights / weights.sum(axis=1, keepdims=True)


@st.composite
def fraction_chains(draw, weights=(1, 2, 7, Fraction(1, 10**9), Fraction(1, 10**20))):
    """Small chains: stiff or not, reducible or not, periodic or not."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    size, period = draw(st.integers(1, 7)), draw(st.sampled_from([1, 1, 2, 3]))
    phases = rng.permutation(size) % min(period, size)
    allowed = (phases[:, None] + 1) % min(period, size) == phases
    present = allowed & (rng.random((size, size)) < draw(st.sampled_from([0.1, 0.3, 0.7])))
    for row, choices in zip(present, allowed, strict=True):
        row[rng.choice(np.flatnonzero(choices))] = True
    return from_weights(present * rng.choice(np.array(weights, dtype=object), (size, size)))


def from_rates(rates):
    """Put the rest of each row on the diagonal."""
    return sparse.csr_array(rates + sparse.diags_array(1 - rates.sum(axis=1)))


def birth_death(up, down, size):
    return from_rates(sparse.diags_array([down, up], offsets=[-1, 1], shape=(size, size)))


def circulation(cycles, flows, law):
    """A non-reversible chain with a chosen stationary law, made of flows around cycles."""
    origins, ends = cycles.ravel(), np.roll(cycles, -1, axis=1).ravel()
    rates = np.repeat(flows, cycles.shape[1]) / law[origins]
    rates = sparse.csr_array((rates, (origins, ends)), shape=(law.size, law.size))
    return from_rates(rates / (1.5 * rates.sum(axis=1).max()))


def whirling_grid(side, decay):
    """Flows around each square of a grid, whose law falls by ``decay`` with each step."""
    cells = np.arange(side * side).reshape(side, side)
    corners = [cells[:-1, :-1], cells[:-1, 1:], cells[1:, 1:], cells[1:, :-1]]
    heights = np.add.outer(np.arange(side), np.arange(side)).ravel()
    cycles = np.stack([corner.ravel() for corner in corners], axis=1)
    strengths = np.random.default_rng(side).uniform(0.5, 1, (len(cycles), 1))
    rates = 0.2 * strengths * decay ** (heights[cycles[:, 2:3]] - heights[cycles])
    moves = (cycles.ravel(), np.roll(cycles, -1, axis=1).ravel())
    law = float(decay) ** heights
    return from_rates(sparse.csr_array((rates.ravel(), moves))), law / law.sum()


def expander(size, seed=0):
    """A well-connected sparse chain, with its stationary law."""
    rng = np.random.default_rng(seed)
    law = rng.uniform(1, 2, size)
    cycles = np.array([rng.permutation(size) for _ in range(3)])
    return circulation(cycles, np.array([1.0, 2.0, 3.0]), law), law / law.sum()
