"""The leading eigenvalues of one communicating class.

Eigenvalues of a symmetric matrix are well conditioned, so a class in detailed balance is made
symmetric. Any other is solved twice with different rounding, and the answers must agree.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse import linalg as sparse_linalg

from pymc_markov.chains.arrays import Floats, Mask, Matrix, entry_rows, to_dense
from pymc_markov.chains.evolution import multiply
from pymc_markov.chains.solvers.killed import KilledChain
from pymc_markov.chains.stationary import NEGLIGIBLE

type Complexes = NDArray[np.complex128]

AGREEMENT = 1e-7
MIN_ITERATED_STATES = 500
MAX_SOLVED_STATES = 5000
_MAX_KRYLOV_WORK = 10**10
_MAX_LEVEL_WIDTH = 3000
_SHIFT = 1e-6


class UnconvergedError(ValueError):
    """Iteration did not find the leading eigenvalues."""


def by_modulus(values: Complexes) -> Complexes:
    return values[np.lexsort((-values.imag, -values.real, -np.abs(values).round(13)))]


def class_eigenvalues(block: Matrix, law: Floats, is_balanced: bool, count: int) -> Complexes:
    """Return at least the ``count`` eigenvalues of largest modulus, in any order."""
    size, moves = block.shape[0], block
    if is_balanced:
        roots = block**0.5
        block = roots * roots.T
    elif law.min() > NEGLIGIBLE:
        # In the stationary law's own norm the matrix is a contraction, and nearer to normal.
        block = sparse.diags_array(law**0.5) @ block @ sparse.diags_array(law**-0.5)
    if size > MIN_ITERATED_STATES and count < size // 20:
        if is_balanced and sparse.triu(block, 2).nnz == 0:
            return _by_bisection(block, count)
        if is_balanced and law.min() > NEGLIGIBLE and is_diffusive(moves, law):
            values = _by_inversion(moves, law, block, count)
        else:
            values = _by_iteration(block, count, is_balanced)
        if values is not None:
            return values
    if size > MAX_SOLVED_STATES:
        raise UnconvergedError(
            f"The {count} leading eigenvalues of a class of {size} states could not be found by "
            f"iteration, and a full solution is limited to {MAX_SOLVED_STATES}. Ask for fewer."
        )
    if is_balanced:
        return linalg.eigvalsh(to_dense(block)).astype(complex)
    return _by_schur_form(to_dense(block), count)


def is_diffusive(matrix: Matrix, law: Floats) -> bool:
    """Whether a sparse reversible chain is thin and slow, so that inversion beats iteration.

    The Rayleigh quotient of the distance from one state bounds the gap from above.
    """
    if isinstance(matrix, np.ndarray) or (np.diff(matrix.indptr) ** 2.0).mean() > 1000:
        return False
    distances = csgraph.dijkstra(matrix, indices=0, unweighted=True)
    if np.bincount(distances.astype(int)).max() > _MAX_LEVEL_WIDTH:
        return False
    origins = entry_rows(matrix)
    energy = (law[origins] * matrix.data) @ (distances[origins] - distances[matrix.indices]) ** 2
    return bool(energy / 2 < 2e-3 * (law @ (distances - law @ distances) ** 2))


def checked_eigenvalues(stack: Floats, count: int) -> tuple[Complexes, Mask]:
    """Return each matrix's eigenvalues, and whether the leading ones survive other rounding."""
    jitter = 1 + 1e-15 * np.random.default_rng(0).normal(size=stack.shape[-2:])
    values = np.linalg.eigvals(stack).astype(complex)
    others = np.linalg.eigvals(stack.swapaxes(-1, -2) * jitter).astype(complex)
    return values, _agree(values, others, count)


def _agree(first: Complexes, second: Complexes, count: int) -> Mask:
    moduli, others = (np.sort(np.abs(values))[..., -count:] for values in (first, second))
    return np.abs(moduli - others).max(axis=-1) < AGREEMENT


def _by_bisection(block: Matrix, count: int) -> Complexes:
    """Take both ends of a tridiagonal matrix's spectrum, however tightly they cluster."""
    size = block.shape[0]
    ends = [
        linalg.eigvalsh_tridiagonal(block.diagonal(), block.diagonal(1), "i", ranks)
        for ranks in ((0, count - 1), (size - count, size - 1))
    ]
    return np.concatenate(ends).astype(complex)


def _by_inversion(moves: Matrix, law: Floats, symmetric: Matrix, count: int) -> Complexes | None:
    """Spread out the eigenvalues that crowd near 1 and -1, by inverting a shifted ``I - P @ P``."""
    killed, weights = KilledChain(multiply(moves, moves), np.full(law.size, _SHIFT)), np.sqrt(law)
    killed.insist_on_elimination()
    inverse = sparse_linalg.LinearOperator(
        moves.shape, lambda vector: weights * killed.total(vector / weights), dtype=float
    )
    try:
        vectors = _iterate_with_repeats(inverse, count, True, 50 * moves.size)[1]
    except sparse_linalg.ArpackError:
        return None
    # Squaring mixes the eigenvectors of opposite eigenvalues, and one step parts them again.
    basis = linalg.orth(np.column_stack([vectors, symmetric @ vectors]))
    return linalg.eigvalsh(basis.T @ (symmetric @ basis)).astype(complex)


def _by_iteration(block: Matrix, count: int, is_symmetric: bool) -> Complexes | None:
    try:
        values = _iterate_with_repeats(block, count, is_symmetric, block.size)[0]
        is_sound = is_symmetric or _agree(
            values, _iterate_with_repeats(block.T, count, False, block.size)[0], count
        )
    except sparse_linalg.ArpackError:
        return None
    return values if is_sound else None


def _iterate_with_repeats(
    block: Matrix | sparse_linalg.LinearOperator, count: int, is_symmetric: bool, cost: int
) -> tuple[Complexes, Floats]:
    """Return leading eigenvalues, and a basis of their vectors; one product takes ``cost``.

    A Krylov space sees one copy of a repeated eigenvalue, so deflate until no more turn up.
    """
    size, rng = block.shape[0], np.random.default_rng(0)
    solver = sparse_linalg.eigsh if is_symmetric else sparse_linalg.eigs
    width = max(2 * count + 10, 40)
    restarts = int(np.clip(_MAX_KRYLOV_WORK // (width * (cost + size * width)), 3, 300))
    found, basis = np.empty(0, dtype=complex), np.empty((size, 0))

    def apply_deflated(vector: Floats) -> Floats:
        image = block @ vector
        return image - basis @ (basis.T @ image)

    operator = sparse_linalg.LinearOperator(block.shape, apply_deflated, dtype=float)
    while True:
        start = apply_deflated(rng.standard_normal((size,)))
        values, vectors = solver(operator, count, v0=start, ncv=width, maxiter=restarts, tol=1e-13)
        if found.size and np.abs(values).max() <= abs(by_modulus(found)[count - 1]) + 1e-12:
            return found, basis
        # The last value may have been parted from its conjugate.
        parted = values[(values.imag != 0) & ~np.isin(values.conj(), values)]
        found = np.r_[found, values, parted.conj()]
        basis = linalg.orth(np.column_stack([basis, vectors.real, vectors.imag]), rcond=1e-10)
        if count <= 2:  # The largest eigenvalue of a class is simple.
            return found, basis


def _by_schur_form(block: Floats, count: int) -> Complexes:
    for reduce in (np.asarray, _without_null_space):
        values, is_sound = checked_eigenvalues(reduce(block), count)
        if is_sound:
            return np.pad(values, (0, len(block) - len(values)))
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
