"""Eigenvalues and the spectral gap.

Eigenvalues of a symmetric matrix are well conditioned, so a class in detailed balance is made
symmetric. Any other is solved twice with different rounding, and the answers must agree.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse
from scipy.sparse import linalg as sparse_linalg

from pymc_markov.chains.arrays import Floats, Matrix, submatrix, to_dense
from pymc_markov.chains.balance import balancing_law
from pymc_markov.chains.evolution import MAX_SQUARED_STATES, multiply, power
from pymc_markov.chains.solvers.killed import KilledChain, OutOfRangeError, max_iterations
from pymc_markov.chains.stationary import NEGLIGIBLE
from pymc_markov.chains.structure import Structure

type Complexes = NDArray[np.complex128]

AGREEMENT = 1e-7
SMALL_GAP = 1e-4
"""A gap below this has lost digits in ``1 - |eigenvalue|``."""
_ALWAYS_DENSE = 500


class UnconvergedError(ValueError):
    """Iteration did not find the leading eigenvalues."""


def leading_eigenvalues(structure: Structure, laws: Floats, count: int) -> Complexes:
    """Return the ``count`` eigenvalues of largest modulus, which are those of the classes."""
    matrix = structure.matrix
    found = [matrix.diagonal()[structure.is_alone].astype(complex)]
    for label in np.unique(structure.labels[~structure.is_alone]):
        members = structure.classes[label]
        block = matrix if structure.n_classes == 1 else submatrix(matrix, members, members)
        found.append(_class_eigenvalues(block, laws[members], min(count, members.size)))
    return _by_modulus(np.concatenate(found))[:count]


def _by_modulus(values: Complexes) -> Complexes:
    return values[np.lexsort((-values.imag, -values.real, -np.abs(values).round(13)))]


def _class_eigenvalues(block: Matrix, law: Floats, count: int) -> Complexes:
    is_symmetric = balancing_law(block, 1e-12) is not None
    if is_symmetric:
        roots = block**0.5
        block = roots * roots.T
    elif law.min() > NEGLIGIBLE:
        # In the stationary law's own norm the matrix is a contraction, and nearer to normal.
        block = sparse.diags_array(law**0.5) @ block @ sparse.diags_array(law**-0.5)
    size = block.shape[0]
    if size > _ALWAYS_DENSE and count < size // 20:
        values = _by_iteration(block, count, is_symmetric)
        if values is not None:
            return values
    if size > MAX_SQUARED_STATES:
        raise UnconvergedError(
            f"The {count} leading eigenvalues of a class of {size} states could not be found by "
            f"iteration, and a full solution is limited to {MAX_SQUARED_STATES}. Ask for fewer."
        )
    if is_symmetric:
        return linalg.eigvalsh(to_dense(block)).astype(complex)
    return _by_schur_form(to_dense(block), count)


def _agree(first: Complexes, second: Complexes, count: int) -> bool:
    moduli = [np.sort(np.abs(values))[::-1][:count] for values in (first, second)]
    return bool(np.abs(moduli[0] - moduli[1]).max() < AGREEMENT)


def _by_iteration(block: Matrix, count: int, is_symmetric: bool) -> Complexes | None:
    size, rng = block.shape[0], np.random.default_rng(0)
    solver = sparse_linalg.eigsh if is_symmetric else sparse_linalg.eigs
    basis = max(2 * count + 10, 40)
    restarts = max(min(max_iterations(block), 4 * 10**8 // (size * basis) * 10) // basis, 3)
    options = {"k": count + (0 if is_symmetric else 3), "ncv": basis, "maxiter": restarts}
    try:
        first, second = (
            solver(each, v0=rng.normal(size=size), tol=1e-13, return_eigenvectors=False, **options)
            for each in (block, block.T)
        )
    except sparse_linalg.ArpackError:
        return None
    return first.astype(complex) if _agree(first, second, count) else None


def _by_schur_form(block: Floats, count: int) -> Complexes:
    size, rng = len(block), np.random.default_rng(0)
    for reduce in (np.asarray, _without_null_space):
        core = reduce(block)
        jittered = core.T * (1 + 1e-15 * rng.normal(size=core.shape))
        first, second = (np.pad(linalg.eigvals(x), (0, size - len(x))) for x in (core, jittered))
        if _agree(first, second, count):
            return first
    raise ValueError(
        f"Among the {count} leading eigenvalues, some change by more than {AGREEMENT:g} when P "
        "changes by rounding, so they cannot be trusted. Ask for fewer, or use mixing_time."
    )


def _without_null_space(block: Floats) -> Floats:
    """Drop the zero eigenvalues. Rounding would scatter a Jordan block of them far from zero."""
    while True:
        left, singular, right = linalg.svd(block)
        rank = max(int((singular > 1e-14).sum()), 1)
        if rank == len(block):
            return block
        block = singular[:rank, None] * right[:rank] @ left[:, :rank]


def spectral_gap(structure: Structure, laws: Floats) -> float:
    """Return one minus the second largest modulus, for a chain that converges."""
    if structure.size == 1:
        return 1.0
    try:
        modulus = abs(leading_eigenvalues(structure, laws, 2)[1])
    except UnconvergedError:
        modulus = 1.0
    if 1 - modulus > SMALL_GAP:
        return float(1 - modulus)
    if not isinstance(structure.matrix, np.ndarray) and structure.size > _ALWAYS_DENSE:
        if structure.n_classes == 1 and balancing_law(structure.matrix, 1e-12) is not None:
            return _reversible_gap(structure.matrix, laws)
        if structure.size > MAX_SQUARED_STATES:
            raise ValueError(
                f"The gap of this non-reversible chain of {structure.size} states could not be "
                f"resolved by iteration, and squaring is limited to {MAX_SQUARED_STATES} states. "
                "Use total_variation(n, start) or hitting_times to see how fast it mixes."
            )
    return float(gaps_by_squaring(to_dense(structure.matrix)[None])[0])


def gaps_by_squaring(stack: Floats) -> Floats:
    """Return tiny gaps to many digits, from powers of each matrix that have a gap of order 1."""
    gaps, pending = np.empty(len(stack)), np.arange(len(stack))
    for squarings in range(4, 1000, 4):
        stack = power(stack, 2**4)
        # The rows of a power draw together at the rate of its second eigenvalue.
        spread = np.abs(stack - stack[:, :1]).sum(axis=-1).max(axis=-1)
        moduli = np.ones(len(stack))
        if squarings % 12 == 0 or (spread < 0.5).any():
            moduli = second_moduli(stack)
        is_done = moduli < 1 - 10 * SMALL_GAP
        gaps[pending[is_done]] = -np.expm1(np.log(moduli[is_done]) / 2.0**squarings)
        stack, pending = stack[~is_done], pending[~is_done]
        if pending.size == 0:
            return gaps
    raise OutOfRangeError


def second_moduli(stack: Floats) -> Floats:
    return np.sort(np.abs(np.linalg.eigvals(stack)), axis=-1)[:, -2]


def _reversible_gap(matrix: sparse.csr_array, law: Floats) -> float:
    """Find the gap from the largest eigenvalue of the pseudo-inverse of ``I - P @ P``."""
    # Two steps have the squared moduli as eigenvalues, so that one near -1 is seen too.
    twice, root = multiply(matrix, matrix), int(law.argmax())
    killed = KilledChain.at_root(twice, root)

    def apply_inverse(function: Floats) -> Floats:
        solution = killed.total(function - law @ function)
        return solution - law @ solution

    weights = np.sqrt(np.maximum(law, NEGLIGIBLE))
    if law.min() < NEGLIGIBLE:
        raise OutOfRangeError
    operator = sparse_linalg.LinearOperator(
        twice.shape, lambda vector: weights * apply_inverse(vector / weights), dtype=float
    )
    start = np.random.default_rng(0).normal(size=law.size)
    largest = sparse_linalg.eigsh(operator, k=1, v0=start, tol=1e-12, return_eigenvectors=False)[0]
    return float(-np.expm1(np.log1p(-1 / largest) / 2))
