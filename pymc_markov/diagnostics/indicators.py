"""ArviZ's diagnostics of state indicators, which do not depend on how states are labelled."""

from collections.abc import Iterator
from typing import NamedTuple

import arviz_stats
import numpy as np

from pymc_markov.diagnostics.laws import Laws
from pymc_markov.kernels.family import Floats, Ints

MIN_DRAWS = 4
"""ArviZ's least number of draws in a chain."""
_CHUNK = 2**22


class Mixing(NamedTuple):
    """For each cell; NaN where an indicator is constant, which ArviZ would call perfect."""

    ess: Floats
    r_hat: Floats


def indicator_mixing(
    codes: np.ndarray, laws: Laws, counts: np.ndarray, wanted: np.ndarray | bool = True
) -> Mixing:
    """Return the ESS and split R-hat of the wanted cells of the single sites."""
    n_chains, n_draws, n_sites = codes.shape
    mixing = Mixing(*np.full((2, laws.n_site_cells), np.nan))
    if n_draws < MIN_DRAWS:
        return mixing
    site = laws.law_of_cell[: laws.n_site_cells]
    varies = (counts > 0) & (counts < n_chains * n_draws)
    cells = np.flatnonzero(varies & wanted)
    # Where a site takes two states, their indicators mirror each other.
    is_binary = np.bincount(site[varies], minlength=n_sites)[site[cells]] == 2
    is_mirror = is_binary & (np.diff(site[cells], prepend=-1) == 0)
    for chunk, indicators in _indicators(codes, laws, cells[~is_mirror]):
        axes = {"chain_axis": 1, "draw_axis": 2}
        mixing.ess[chunk] = arviz_stats.ess(indicators, method="mean", **axes)
        if n_chains > 1:
            with np.errstate(divide="ignore", invalid="ignore"):
                mixing.r_hat[chunk] = arviz_stats.rhat(indicators, method="split", **axes)
    for column in mixing:
        column[cells[is_mirror]] = column[cells[np.flatnonzero(is_mirror) - 1]]
    return mixing


def _indicators(codes: np.ndarray, laws: Laws, cells: Ints) -> Iterator[tuple[Ints, Floats]]:
    step = max(_CHUNK // codes[..., 0].size, 1)
    for chunk in np.split(cells, range(step, cells.size, step)) if cells.size else []:
        site = laws.law_of_cell[chunk]
        is_in_state = codes[..., site] == chunk - laws.starts[site]
        yield chunk, np.ascontiguousarray(np.moveaxis(is_in_state, 2, 0), float)
