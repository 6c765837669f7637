"""Move sites together where a constraint lets none of them move alone."""

from typing import NamedTuple

import numpy as np

from pymc_markov.kernels.family import Ints
from pymc_markov.kernels.sweeps.density import propose_together
from pymc_markov.kernels.sweeps.gibbs import Line, redraw_on_line
from pymc_markov.kernels.sweeps.metropolis import swap
from pymc_markov.kernels.sweeps.primitives import Stream, below, helper, inlined, uniform
from pymc_markov.kernels.sweeps.tables import Tables
from pymc_markov.kernels.sweeps.terms import Terms

_LINE_SCALE = 64.0


class Ties(NamedTuple):
    """Groups of sites that share a constraint, as a sparse matrix by site and by group."""

    sites: Ints
    """The sites that start a move in each draw."""
    totals_only: np.ndarray
    """Whether a site's only constraint is on a total, so that transfers are all it needs."""
    group_starts: Ints
    groups: Ints
    member_starts: Ints
    members: Ints
    """Each group's sites, ascending. There are at least two."""
    path: Ints
    """Scratch space for some sites and their values, in two rows."""


@inlined
def _partner(ties: Ties, site: int, rng: Stream) -> int:
    first = ties.group_starts[site]
    group = ties.groups[first + below(rng, ties.group_starts[site + 1] - first)]
    first = ties.member_starts[group]
    at = first + below(rng, ties.member_starts[group + 1] - first - 1)
    return ties.members[at + (ties.members[at] >= site)]


@helper
def _shift_path(tables: Tables, terms: Terms | None, ties: Ties, site: int, rng: Stream) -> None:
    """Add 1 or -1 to each site of a random path, mostly by turns, as a table's margins ask."""
    sites, values = ties.path[0], ties.path[1]
    sign, alternate, length = 2 * below(rng, 2) - 1, uniform(rng) < 0.5, 0
    while length < sites.size and (length < 3 or uniform(rng) < 0.7):
        is_new = True
        for k in range(length):
            is_new &= sites[k] != site
        if not is_new:
            break
        sites[length], values[length] = site, tables.state[site] + sign
        sign = -sign if alternate else 2 * below(rng, 2) - 1
        site, length = _partner(ties, site, rng), length + 1
    propose_together(tables, terms, sites[:length], values[:length], 0.0, rng, True)


@helper
def move_tied(tables: Tables, terms: Terms | None, ties: Ties, rng: Stream) -> None:
    """Let each tied site trade with a partner, follow it, swap with it, or start a path."""
    for k in range(ties.sites.size):
        site = ties.sites[k]
        partner, kind = _partner(ties, site, rng), 0 if ties.totals_only[site] else below(rng, 4)
        if kind < 2:
            line = Line(site, tables.state[site], partner, tables.state[partner], 2 * kind - 1)
            redraw_on_line(tables, terms, line, _LINE_SCALE, rng)
        elif kind == 2:
            swap(tables, terms, site, partner, ties.path, rng)
        else:
            _shift_path(tables, terms, ties, site, rng)
