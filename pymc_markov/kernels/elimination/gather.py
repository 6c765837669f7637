"""Add up the factors that belong together into one dense array, and send gradients back.

The kernels see all tables as one flat vector of *entries*. Factors mostly sit in their table in the
order in which a kernel wants them, so a gather is stored as runs of evenly spaced columns.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pymc_markov.kernels.elimination.numerics import kernel
from pymc_markov.kernels.family import Floats, Ints


class Term(NamedTuple):
    """Factors that add ``entries[rows[r] + columns[f]]`` to ``dense[r, targets[f]]``."""

    rows: Ints
    columns: Ints
    targets: Ints


class Gather(NamedTuple):
    """Terms, compressed."""

    runs: Ints
    """One row per run: its term, first target, length, first column and step between columns."""
    rows: Ints
    """``(terms, rows of the dense array)``."""


def compress(terms: Sequence[Term], n_rows: int) -> Gather:
    """Find the runs in each of the terms."""
    runs = [np.empty((0, 5), np.int64)]
    for index, term in enumerate(terms):
        order = np.argsort(term.targets, kind="stable")
        targets, columns = term.targets[order], term.columns[order]
        steps = np.diff(columns)
        step = np.sort(steps)[steps.size // 2] if steps.size else 0
        starts = np.flatnonzero(np.r_[True, (np.diff(targets) != 1) | (steps != step)])
        lengths = np.diff(starts, append=targets.size)
        fields = np.broadcast_arrays(index, targets[starts], lengths, columns[starts], step)
        runs.append(np.column_stack(fields))
    rows = np.array([term.rows for term in terms], np.int64).reshape(-1, n_rows)
    return Gather(np.concatenate(runs), rows)


@kernel
def gather(entries: Floats, runs: Ints, rows: Ints, dense: Floats) -> None:
    """Fill ``dense`` with the sum of the terms."""
    for row in range(dense.shape[0]):
        for i in range(dense.shape[1]):
            dense[row, i] = 0.0
        for run in range(runs.shape[0]):
            # Unsigned indices spare the check for negative ones, which would stop vectorisation.
            target, length = np.uint64(runs[run, 1]), np.uint64(runs[run, 2])
            source, step = np.uint64(rows[runs[run, 0], row] + runs[run, 3]), runs[run, 4]
            if step == 0:
                shared = entries[source]
                for j in range(length):
                    dense[row, target + j] += shared
            elif step == 1:
                for j in range(length):
                    dense[row, target + j] += entries[source + j]
            else:
                for j in range(length):
                    dense[row, target + j] += entries[source + j * np.uint64(step)]


@kernel
def scatter(dense: Floats, runs: Ints, rows: Ints, gradient: Floats) -> None:
    """Add each element of ``dense`` to the entries that `gather` would have put there."""
    for row in range(dense.shape[0]):
        for run in range(runs.shape[0]):
            target, length = np.uint64(runs[run, 1]), np.uint64(runs[run, 2])
            source, step = np.uint64(rows[runs[run, 0], row] + runs[run, 3]), runs[run, 4]
            if step == 0:
                total = 0.0
                for j in range(length):
                    total += dense[row, target + j]
                gradient[source] += total
            elif step == 1:
                for j in range(length):
                    gradient[source + j] += dense[row, target + j]
            else:
                for j in range(length):
                    gradient[source + j * np.uint64(step)] += dense[row, target + j]
