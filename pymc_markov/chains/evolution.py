"""How a law moves: after n steps, in the limit, and in its distance from the stationary law."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy import sparse

from pymc_markov.chains.arrays import (
    Floats,
    Matrix,
    normalize_rows,
    require_memory,
    submatrix,
    to_dense,
)
from pymc_markov.chains.solvers.killed import KilledChain, require_in_range
from pymc_markov.chains.stationary import NEGLIGIBLE
from pymc_markov.chains.structure import Structure

MAX_SQUARED_STATES = 5000
MAX_STEPPING_WORK = 2e10
"""In visits to a matrix entry; about 20 seconds."""
_WORK_PER_CALL = 5000
_BLAS_ADVANTAGE = 20
"""How many products a matrix multiplication does in the time that stepping takes for one."""


def multiply(first: Matrix, second: Matrix) -> Matrix:
    """Multiply stochastic matrices. Unless rescaled, row sums drift exponentially in squaring."""
    if not isinstance(first, np.ndarray):
        products = np.diff(second.indptr)[first.indices].sum()
        entries = min(int(products), first.shape[0] ** 2)
        require_memory((entries,), "This power of P", "Use distribution(n, start) instead.")
    return normalize_rows(first @ second)


def power(matrix: Matrix, steps: int) -> Matrix:
    size = matrix.shape[0]
    if steps == 0:
        return np.eye(size) if isinstance(matrix, np.ndarray) else sparse.eye_array(size).tocsr()
    result, taken = matrix, 1
    for bit in f"{steps:b}"[1:]:
        if not isinstance(result, np.ndarray) and result.nnz > size**2 / _BLAS_ADVANTAGE:
            matrix, result = to_dense(matrix), to_dense(result)
        earlier, result = result, multiply(result, result)
        if isinstance(result, np.ndarray) and np.allclose(result, earlier, rtol=1e-14, atol=0):
            # Every entry has settled, so further multiples of these steps change nothing.
            return multiply(result, power(matrix, steps % taken))
        taken *= 2
        if bit == "1":
            result, taken = multiply(result, matrix), taken + 1
    return result


def affordable_steps(matrix: Matrix, laws: int = 1) -> int:
    return int(MAX_STEPPING_WORK / (laws * matrix.size + _WORK_PER_CALL))


def prefers_squaring(matrix: Matrix, steps: int) -> bool:
    size = matrix.shape[0]
    squaring = steps.bit_length() * (size**3 // _BLAS_ADVANTAGE + 4 * _WORK_PER_CALL)
    return size <= MAX_SQUARED_STATES and squaring < steps * (matrix.size + _WORK_PER_CALL)


def advance(matrix: Matrix, law: Floats, steps: int) -> Floats:
    if prefers_squaring(matrix, steps):
        return law @ power(to_dense(matrix), steps)
    backward = matrix.T
    for _ in range(steps):
        law = backward @ law
    return law / law.sum()


def advance_until_settled(structure: Structure, laws: Floats, law: Floats, steps: int) -> Floats:
    """Advance by more steps than can be taken, if the law settles into its cycle in good time."""
    periods = np.maximum(structure.periods, 1)
    first_cell, period = (np.cumsum(periods) - periods)[structure.labels], periods[structure.labels]
    budget, taken, stride = affordable_steps(structure.matrix), 0, 32
    while taken + stride <= budget:
        masses = np.bincount(first_cell + structure.phases, law)
        settled = laws * period * masses[first_cell + structure.phases]
        if (np.abs(law - settled) <= 1e-11 * settled + NEGLIGIBLE).all():
            turns = np.array([(steps - taken) % int(each) for each in periods])[structure.labels]
            return laws * period * masses[first_cell + (structure.phases - turns) % period]
        law, taken = advance(structure.matrix, law, stride), taken + stride
        stride = max(stride, taken // 4)
    raise ValueError(
        f"The law has not settled after {taken} steps, and {structure.size} states are too many to "
        f"square the matrix. Ask for at most {budget} steps, or for limit(start)."
    )


def long_run_masses(structure: Structure, start: Floats, period: int) -> Floats:
    """Return the mass that ends in each closed class, by the phase that it has at multiples of
    ``period``, as an array of shape ``(classes, period)``."""
    transient = np.flatnonzero(structure.is_transient)
    recurrent = np.flatnonzero(~structure.is_transient)
    require_memory((period, structure.size), "Following every phase", "Pass average=True.")
    arrivals = np.zeros((period, recurrent.size))
    arrivals[0] = start[recurrent]
    if start[transient].any():
        moves = submatrix(structure.matrix, transient, transient)
        entries = submatrix(structure.matrix, transient, recurrent)
        if period > 1:
            # Follow the time modulo the period along with the state.
            tick = sparse.eye_array(period, k=1) + sparse.eye_array(period, k=1 - period)
            moves = sparse.csr_array(sparse.kron(tick, sparse.csr_array(moves), format="csr"))
        killed = KilledChain(moves, np.tile(entries.sum(axis=1), period))
        require_in_range(killed.durations)
        visits = killed.visits(np.pad(start[transient], (0, (period - 1) * transient.size)))
        arrivals += np.roll(visits.reshape(period, -1) @ entries, 1, axis=0)
    masses = np.zeros((structure.n_closed, period))
    phases = (structure.phases[recurrent] - np.arange(period)[:, None]) % period
    np.add.at(masses, (structure.closed_labels[recurrent], phases), arrivals)
    return masses


def oscillating_class(structure: Structure, start: Floats) -> int | None:
    """Return a closed class whose cyclic classes end up with unequal masses, if there is one."""
    periods = structure.periods[structure.is_closed]
    for period in np.unique(periods[periods > 1]):
        if start[structure.is_transient].any():
            masses = long_run_masses(structure, start, int(period))[periods == period]
        else:
            masses = _masses_by_phase(structure, start, periods == period, int(period))
        is_uneven = np.ptp(masses, axis=1) > 1e-10 * masses.max(axis=1)
        if is_uneven.any():
            return int(np.flatnonzero(periods == period)[is_uneven.argmax()])
    return None


def _masses_by_phase(structure: Structure, law: Floats, chosen: np.ndarray, period: int) -> Floats:
    inside = ~structure.is_transient & chosen[structure.closed_labels]
    rank = (np.cumsum(chosen) - 1)[structure.closed_labels[inside]]
    return np.bincount(rank * period + structure.phases[inside], law[inside]).reshape(-1, period)


def distances(matrix: Matrix, stationary: Floats, starts: Floats) -> Iterator[float]:
    """Yield the largest total variation from the stationary law among rows of laws, by step."""
    # Moving the difference, rather than the law, keeps its digits as it shrinks.
    backward, differences = matrix.T, (starts - stationary).T
    while True:
        yield float(np.abs(differences).sum(axis=0).max() / 2)
        differences = backward @ differences
        differences -= stationary[:, None] * differences.sum(axis=0)


def mixing_time(matrix: Matrix, stationary: Floats, start: Floats | None, eps: float) -> int:
    """Return the first step at which the distance, which never grows, is at most ``eps``."""
    size = matrix.shape[0]
    eps *= 1 + 1e-12  # An exact tie must not be lost to rounding.
    if start is not None:
        budget = affordable_steps(matrix) if size > MAX_SQUARED_STATES else size
        for step, distance in enumerate(islice(distances(matrix, stationary, start[None]), budget)):
            if distance <= eps:
                return step
    if size > MAX_SQUARED_STATES:
        remedy = "Pass start=, or use" if start is None else "It mixes too slowly to step; use"
        raise ValueError(
            f"The mixing time squares the matrix, for at most {MAX_SQUARED_STATES} states, and "
            f"this chain has {size}. {remedy} spectral_gap."
        )

    def is_mixed(laws: Floats) -> bool:
        return bool(np.abs(laws - stationary).sum(axis=1).max() <= 2 * eps)

    laws = np.eye(size) if start is None else start[None]
    if is_mixed(laws):
        return 0
    powers = [to_dense(matrix)]
    while not is_mixed(powers[-1] if start is None else laws @ powers[-1]):
        require_in_range(np.array(math.ldexp(1, len(powers))))
        require_memory((len(powers), size, size), "This mixing time", "Use spectral_gap.")
        powers.append(multiply(powers[-1], powers[-1]))
    unmixed_steps = 0
    for bit in reversed(range(len(powers) - 1)):
        if not is_mixed(later := laws @ powers[bit]):
            laws, unmixed_steps = later, unmixed_steps + 2**bit
    return unmixed_steps + 1
